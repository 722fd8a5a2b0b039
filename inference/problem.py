"""Data and priors, in the form that compiled code takes."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from pcca.inference.compress import Compressed
from pcca.inference.factors import NoiseKind
from pcca.models.priors import Hyper


class Patterns(NamedTuple):
    """`compress.Gaps` on the device.

    With full noise, `holes` lists each pattern's missing columns, padded with the view's width.
    Otherwise it is the mask, as ones and zeros. A view that is not `present` has no holes.
    """

    holes: tuple[Array, ...]
    present: tuple[Array, ...]
    pattern: Array
    counts: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """Only array shapes and `kind` are compiled in: `n`, the data and the priors are free."""

    x: Array
    ys: tuple[Array, ...]
    yy: tuple[Array, ...]
    n: Array
    widths: tuple[Array, ...]
    hyper: tuple[Hyper, ...]
    gaps: Patterns | None
    kind: NoiseKind = field(metadata={"static": True})

    def view_rows(self, m: int) -> Array:
        return self.n if self.gaps is None else self.gaps.counts @ self.gaps.present[m]


def pose(
    data: Compressed,
    kind: NoiseKind,
    hyper: tuple[Hyper, ...],
    widths: tuple[int, ...] | None = None,
) -> Problem:
    """Move a fit's inputs to the device. Call it with float64 enabled.

    `widths` are the views' true ones, if their columns were compressed.
    """
    squares = tuple(_squares(y, kind) for y in data.ys)
    x, ys = padded(data.x, data), tuple(padded(y, data) for y in data.ys)
    leaves = (x, ys, squares, data.n, widths or data.widths, hyper)
    gaps = None
    if data.gaps is not None:
        present = data.gaps.present()
        masks = zip(data.gaps.missing, present, strict=True)
        missing = [padded(mask & own[:, None], data) for mask, own in masks]
        holes = tuple(_listed(m) if kind == "full" else m.astype(float) for m in missing)
        gaps = (
            holes,
            tuple(padded(own, data).astype(float) for own in present),
            padded(data.gaps.pattern, data),
            padded(data.gaps.counts, data).astype(float),
        )
    leaves, gaps = jax.device_put((jax.tree.map(np.float64, leaves), gaps))
    x, ys, yy, n, sizes, hyper = leaves
    return Problem(x, ys, yy, n, sizes, hyper, gaps and Patterns(*gaps), kind)


def padded(rows: np.ndarray, data: Compressed, axis: int = 0) -> np.ndarray:
    """With gaps, the numbers of rows and patterns differ in every data set. Zeros change
    nothing, and round both up to a few sizes, so that compiled code is reused."""
    size = rows.shape[axis]
    step = 1 if data.gaps is None else 2 ** max(size.bit_length() - (2 if size < 128 else 4), 0)
    widths = [(0, -size % step * (a == axis)) for a in range(rows.ndim)]
    return np.pad(rows, widths) if size % step else rows


def _listed(missing: np.ndarray) -> np.ndarray:
    width = missing.shape[1]
    most = min(width, 4 * (missing.sum(axis=1).max() // 4 + 1))  # rounded, so that shapes recur
    return np.sort(np.where(missing, np.arange(width), width), axis=1)[:, :most]


def _squares(y: np.ndarray, kind: NoiseKind) -> np.ndarray:
    if kind == "full":
        return y.T @ y
    diagonal = np.einsum("nd,nd->d", y, y)[:, None]
    return diagonal if kind == "diagonal" else diagonal.sum(keepdims=True)
