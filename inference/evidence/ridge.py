"""Ridge-regularised canonical directions, for two views or more."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pcca.inference.linalg import principal, unit_columns
from pcca.inference.summaries.canonical import membership

# In units of a view's mean eigenvalue: plain CCA, then half-decades up to nearly PLS.
PENALTIES = (0.0, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)
_EXACT_UP_TO = 400  # beyond this, Lanczos's method finds a few eigenvectors sooner


class Whitened(NamedTuple):
    """A view's training rows times `axes` are the orthonormal `vectors`, with these `values`."""

    vectors: np.ndarray
    values: np.ndarray
    axes: np.ndarray
    df: float

    @classmethod
    def of(cls, rows: np.ndarray, df: float) -> "Whitened":
        vectors, values = principal(rows)
        return cls(vectors, values, rows.T @ (vectors / values**2), df)

    def shrinkage(self, penalties: np.ndarray) -> np.ndarray:
        """How much of each principal component a penalty lets through: (penalty, rank, 1)."""
        squares = self.values[:, None] ** 2
        ridge = penalties[:, None, None] * squares.sum() / max(len(squares), 1)
        return np.sqrt(squares / (squares + ridge))


def _leading(matrix: np.ndarray, k: int) -> np.ndarray:
    """The eigenvectors of the `k` largest eigenvalues; zeros if there are fewer."""
    size = len(matrix)
    if size > max(_EXACT_UP_TO, 10 * k):
        from scipy.sparse.linalg import eigsh

        start = np.random.default_rng(0).standard_normal(size)
        values, vectors = eigsh(matrix + np.eye(size), k, which="LA", v0=start, tol=1e-8)
        return vectors[:, np.argsort(-values)]
    vectors = np.linalg.eigh(matrix)[1][:, ::-1][:, :k]
    return vectors if k <= size else np.pad(vectors, ((0, 0), (0, k - size)))


def weights(
    views: Sequence[Whitened], penalties: np.ndarray, k: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each view's (penalty, d, k) weights, scaled by its part in each component, and the
    (penalty, views, k, k) Grams of those parts. With two views both hold the correlations."""
    shrunk = [view.shrinkage(penalties) for view in views]
    if len(views) == 2:
        parts = _pair(shrunk, views[0].vectors.T @ views[1].vectors, k)
    else:
        joined, sizes = np.hstack([view.vectors for view in views]), [f.shape[1] for f in shrunk]
        owner = np.repeat(np.arange(len(views)), sizes)
        between, scales = joined.T @ joined * (owner[:, None] != owner), np.hstack(shrunk)
        top = np.stack([_leading(f * between * f.T, k) for f in scales])
        values = np.sum(scales * top * (between @ (scales * top)), axis=1, keepdims=True)
        parts = np.split(top, np.cumsum(sizes[:-1]), axis=1)
        shares = np.stack([np.sum(part**2, axis=1) for part in parts], axis=1)
        parts = [part * np.sqrt(np.maximum(values, 0) * membership(shares)) for part in parts]
    own = zip(views, shrunk, parts, strict=True)
    return (
        [view.axes @ (f * part) * np.sqrt(view.df) for view, f, part in own],
        np.stack([part.mT @ part for part in parts], axis=1),
    )


def _pair(shrunk: list[np.ndarray], cross: np.ndarray, k: int) -> list[np.ndarray]:
    """The shrunk cross-correlations' leading singular vectors, times their values' roots."""
    if len(cross) > cross.shape[1]:
        return _pair(shrunk[::-1], cross.T, k)[::-1]
    product = shrunk[0] * cross * shrunk[1].mT
    left = np.stack([_leading(one @ one.T, k) for one in product])
    root = np.sqrt(np.linalg.norm(right := product.mT @ left, axis=1, keepdims=True))
    return [left * root, unit_columns(right) * root]
