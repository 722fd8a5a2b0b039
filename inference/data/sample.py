"""The data as rows that belong to independent units, whether or not the real rows are at hand.

Any rows with the cross-products of a block of real ones, [1 X Y], can stand in for it. So what
follows never asks how the data came.
"""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from pcca.inference.data.digest import KEPT_CELLS, Digest, Moments, most_blocks
from pcca.inference.data.links import Linked
from pcca.inference.linalg import bartlett, basis, root, triangle


class Sample(NamedTuple):
    """`x` starts with the intercept's column, and NaN marks a missing cell of a view.

    Each row belongs to a `unit`, numbered from 0, and stands for `weight` real rows. If the rows
    were `simulated` from a total, they say nothing of the real ones beyond their cross-products.
    A view that is `linked` is binary or counts, and has its working residuals in `ys`.
    """

    x: np.ndarray
    ys: tuple[np.ndarray, ...]
    unit: np.ndarray
    weight: np.ndarray
    simulated: bool = False
    linked: tuple[Linked | None, ...] = ()

    @property
    def n_rows(self) -> int:
        return round(self.weight.sum())

    @property
    def is_real(self) -> bool:
        """Whether these are the data's own rows."""
        return self.n_rows == len(self.x) and not self.simulated

    @property
    def bounded(self) -> list[bool]:
        """Which views are working residuals."""
        return [own is not None for own in self.linked] or [False] * len(self.ys)

    @property
    def observed(self) -> list[np.ndarray]:
        """The views, with a linked one's own values in place of its residuals."""
        return [own.outcomes.y if own else y for y, own in zip_longest(self.ys, self.linked)]

    @property
    def scales(self) -> tuple[np.ndarray | None, ...]:
        """What takes each linked view from its link's scale to the standardised one."""
        return tuple(own.scale if own else None for own in self.linked)

    def subset(self, rows: np.ndarray) -> "Sample":
        """Some of the real rows, as independent ones."""
        linked = tuple(
            own and own._replace(outcomes=own.outcomes.subset(rows)) for own in self.linked
        )
        ys, n = tuple(y[rows] for y in self.ys), len(rows)
        return Sample(self.x[rows], ys, np.arange(n), np.ones(n), linked=linked)


def uncentred(x: np.ndarray, ys: Sequence[np.ndarray]) -> Sample:
    """Independent rows, as they are."""
    ones = np.ones(len(x))
    return Sample(np.column_stack([ones, x]), tuple(ys), np.arange(len(x)), ones)


def from_arrays(x: np.ndarray, ys: Sequence[np.ndarray]) -> Sample:
    """Independent rows, centred."""
    whole = Digest(np.hstack([x, *ys], dtype=np.float64))
    return from_digest(whole, x.shape[1], [y.shape[1] for y in ys])[0]


def from_digest(whole: Digest, p: int, widths: Sequence[int]) -> tuple[Sample, np.ndarray]:
    """The centred sample, and the column means that were taken off."""
    packed, loose = whole.packed, whole.loose
    origin = packed[0].origin if packed else np.nan_to_num(np.fmin.reduce(loose))
    rows, means = loose - origin, [(part.origin - origin) + part.offset for part in packed]
    total, counts = np.ones(len(rows)) @ rows, np.full(len(origin), whole.n_rows)
    if (gappy := np.isnan(total)).any():
        total[gappy] = np.nansum(rows[:, gappy], axis=0)
        counts[gappy] -= np.isnan(rows[:, gappy]).sum(axis=0)
    total += sum(part.n_rows * mean for part, mean in zip(packed, means, strict=True))
    offset = total / np.maximum(counts, 1)
    rows -= offset

    ones, unit, weight = np.ones(len(rows)), np.arange(len(rows)), np.ones(len(rows))
    if packed:
        blocks = zip(whole.blocks, means, strict=False)
        units = [(block.n_rows, _stand_in(block, mean - offset)) for block, mean in blocks]
        units += _dealt(whole.pooled, means[-1] - offset) if whole.pooled else []
        # Loose rows join into runs as long as the blocks, so that units stay few.
        runs = -(-len(rows) * len(units) // (whole.n_rows - len(rows)))
        pieces = np.array_split(np.column_stack([ones, rows]), min(runs, len(rows))) if runs else []
        units += [(len(piece), piece) for piece in pieces]
        sizes, lengths = np.array([(size, len(own)) for size, own in units]).T
        joined = np.concatenate([own for _, own in units])
        ones, rows = joined[:, 0], joined[:, 1:]
        unit = np.repeat(np.arange(len(units)), lengths)
        weight = (sizes / lengths)[unit]
    ys = tuple(np.split(rows[:, p:], np.cumsum(widths[:-1], dtype=int), axis=1))
    x = np.column_stack([ones, rows[:, :p]])
    return Sample(x, ys, unit, weight, whole.pooled is not None), origin + offset


def _stand_in(block: Moments, mean: np.ndarray) -> np.ndarray:
    """Rows with the cross-products of [1 rows]."""
    first, spread = np.sqrt(block.n_rows) * np.append(1.0, mean), triangle(block.scatter)
    return np.vstack([first, np.pad(spread[: block.n_rows - 1], ((0, 0), (1, 0)))])


def _dealt(total: Moments, mean: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Blocks as independent Gaussian rows would give them, given their total.

    Such rows are F turned by a uniformly random frame, whose blocks are normalised Wisharts.
    """
    rng, width = np.random.default_rng(0), len(mean) + 1
    n_rows, count = total.n_rows, min(most_blocks(width), total.n_rows)
    sizes = np.diff(np.linspace(0, n_rows, count + 1).astype(int))
    if n_rows * width <= KEPT_CELLS:
        frames = np.split(rng.standard_normal((n_rows, width)), np.cumsum(sizes[:-1]))
    else:
        frames = [bartlett(rng, size, width)[:size] for size in sizes]
    spread = np.pad(root(total.scatter), ((0, 0), (1, 0)))
    whole = np.vstack([np.sqrt(n_rows) * np.append(1.0, mean), spread])
    rows = np.split(basis(np.concatenate(frames)) @ whole, np.cumsum(list(map(len, frames))))
    return list(zip(sizes, rows, strict=False))
