"""Ridge-regularised canonical directions, for two views or more."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pcca.inference.linalg import TINY, leading, principal, shortened, unit_columns
from pcca.inference.summaries.canonical import membership

# In units of a view's mean eigenvalue: plain CCA, then half-decades up to nearly PLS.
PENALTIES = (0.0, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)


class Whitened(NamedTuple):
    """A view's training rows times `axes` are the orthonormal `vectors`, with these `values`.
    Several fits' may be `stacked` along a first axis, without their vectors. The `floor` is
    added to every penalty."""

    vectors: np.ndarray
    values: np.ndarray
    axes: np.ndarray
    df: Any
    floor: float = 0.0

    @classmethod
    def of(cls, rows: np.ndarray, df: float, floor: float = 0.0) -> "Whitened":
        vectors, values = principal(rows)
        return cls(vectors, values, rows.T @ (vectors / values**2), df, floor)

    @classmethod
    def stacked(cls, fits: Sequence["Whitened"]) -> "Whitened":
        """Those of lower rank are padded with zeros."""
        rank = max(len(own.values) for own in fits)
        values, axes = np.zeros((len(fits), rank)), np.zeros((len(fits), len(fits[0].axes), rank))
        for at, own in enumerate(fits):
            values[at, : len(own.values)], axes[at, :, : len(own.values)] = own.values, own.axes
        dfs = np.array([own.df for own in fits])[:, None, None]
        return cls(np.zeros(0), values, axes, dfs, fits[0].floor)

    def shrinkage(self, penalties: np.ndarray) -> np.ndarray:
        """How much of each principal component a penalty lets through: (penalty, ..., rank, 1)."""
        squares = self.values**2
        mean = squares.sum(axis=-1) / np.maximum(np.count_nonzero(squares, axis=-1), 1)
        ridge = np.multiply.outer(penalties + self.floor, mean)[..., None]
        return np.sqrt(squares / (squares + ridge + TINY))[..., None]


def _for_all(matrix: np.ndarray, stack: np.ndarray) -> np.ndarray:
    """`matrix @ stack` as one product."""
    return np.tensordot(matrix, stack, (1, 1)).swapaxes(0, 1)


def weights(
    views: Sequence[Whitened], penalties: np.ndarray, k: int, cross: np.ndarray | None = None
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each view's (penalty, d, k) weights, scaled by its part in each component, and the
    (penalty, views, k, k) Grams of those parts. With two views both hold the correlations.

    Two stacked views need their vectors' `cross` products, and the fits then follow the penalty.
    """
    shrunk = [view.shrinkage(penalties) for view in views]
    if len(views) == 2:
        parts = _pair(shrunk, views[0].vectors.T @ views[1].vectors if cross is None else cross, k)
    else:
        joined, scales = shortened(np.hstack([view.vectors for view in views])), np.hstack(shrunk)

        def times(block: np.ndarray) -> np.ndarray:
            """By the shrunk correlations between views; within one they are the identity."""
            block = scales * block
            return scales * (_for_all(joined.T, _for_all(joined, block)) - block)

        top = leading(times, scales.shape[:2], k)
        values = np.sum(top * times(top), axis=1, keepdims=True)
        parts = np.split(top, np.cumsum([f.shape[1] for f in shrunk[:-1]]), axis=1)
        shares = np.stack([np.sum(part**2, axis=1) for part in parts], axis=1)
        parts = [part * np.sqrt(np.maximum(values, 0) * membership(shares)) for part in parts]
    own = zip(views, shrunk, parts, strict=True)
    return (
        [view.axes @ (f * part) * np.sqrt(view.df) for view, f, part in own],
        np.stack([part.mT @ part for part in parts], axis=-3),
    )


def _pair(shrunk: list[np.ndarray], cross: np.ndarray, k: int) -> list[np.ndarray]:
    """The shrunk cross-correlations' leading singular vectors, times their values' roots."""
    if cross.shape[-2] > cross.shape[-1]:
        return _pair(shrunk[::-1], cross.mT, k)[::-1]
    product, batch = shrunk[0] * cross * shrunk[1].mT, shrunk[0].shape[:-2]
    product = product.reshape(np.prod(batch), *product.shape[-2:])
    left = leading(lambda block: product @ (product.mT @ block), product.shape[:2], k)
    root = np.sqrt(np.linalg.norm(right := product.mT @ left, axis=1, keepdims=True))
    return [(own * root).reshape(*batch, -1, k) for own in (left, unit_columns(right))]
