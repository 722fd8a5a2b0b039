"""Ridge-regularised canonical directions, for two views or more."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pcca.inference.linalg import TINY, principal, unit_columns
from pcca.inference.summaries.canonical import membership

# In units of a view's mean eigenvalue: half-decades, from nearly plain CCA to nearly PLS.
PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)
_EXACT_UP_TO = 400  # beyond this, Lanczos's method finds a few eigenvectors sooner


class Whitened(NamedTuple):
    """A view's training rows are `vectors * values @ axes.T`, with `df` degrees of freedom."""

    vectors: np.ndarray
    values: np.ndarray
    axes: np.ndarray
    df: float

    @classmethod
    def of(cls, rows: np.ndarray, df: float) -> "Whitened":
        vectors, values = principal(rows)
        return cls(vectors, values, rows.T @ (vectors / values), df)

    def shrinkage(self, penalties: np.ndarray) -> np.ndarray:
        """How much of each principal component a penalty lets through: (penalty, rank, 1)."""
        squares = self.values[:, None] ** 2
        return np.sqrt(
            squares / (squares + penalties[:, None, None] * squares.sum() / max(len(squares), 1))
        )


def _leading(matrix: np.ndarray, k: int) -> np.ndarray:
    """The eigenvectors of the `k` largest eigenvalues, for a stack; zeros if there are fewer."""
    size = matrix.shape[-1]
    if size > max(_EXACT_UP_TO, 10 * k):
        from scipy.sparse.linalg import eigsh

        start = np.random.default_rng(0).standard_normal(size)
        found = [eigsh(one + np.eye(size), k, which="LA", v0=start, tol=1e-8) for one in matrix]
        return np.stack([vectors[:, np.argsort(-values)] for values, vectors in found])
    vectors = np.linalg.eigh(matrix)[1][..., ::-1][..., :k]
    return np.pad(vectors, ((0, 0), (0, 0), (0, k - vectors.shape[-1])))


def directions(
    views: Sequence[Whitened], penalties: np.ndarray, k: int, supported: int
) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
    """For each penalty: each view's weights for variates of variance 1, its columns' covariances
    with those, and the variates' correlations (penalty, k, views, views)."""
    shrunk = [view.shrinkage(penalties) for view in views]
    if len(views) == 2:
        cross = views[0].vectors.T @ views[1].vectors
        turns = _pair(shrunk, cross, k)
        turns = _canonical_within(turns, cross, supported)
    else:
        joined, sizes = np.hstack([view.vectors for view in views]), [f.shape[1] for f in shrunk]
        owner, scale = np.repeat(np.arange(len(views)), sizes), np.concatenate(shrunk, axis=1)
        between = joined.T @ joined * (owner[:, None] != owner)
        top = np.concatenate([_leading((f * between * f.T)[None], k) for f in scale])
        turns = [unit_columns(t) for t in np.split(scale * top, np.cumsum(sizes[:-1]), axis=1)]
    pairs = list(zip(views, turns, strict=True))
    variates = np.stack([view.vectors @ turn for view, turn in pairs], axis=-1).swapaxes(1, 2)
    return (
        [view.axes / view.values @ turn * np.sqrt(view.df) for view, turn in pairs],
        [view.axes * view.values @ turn / np.sqrt(view.df) for view, turn in pairs],
        variates.mT @ variates,
    )


def _pair(shrunk: list[np.ndarray], cross: np.ndarray, k: int) -> list[np.ndarray]:
    """The shrunk cross-correlations' leading singular vectors, as variates in whitened axes."""
    if len(cross) > cross.shape[1]:
        return _pair(shrunk[::-1], cross.T, k)[::-1]
    product = shrunk[0] * cross * shrunk[1].mT
    left = _leading(product @ product.mT, k)
    return [unit_columns(shrunk[0] * left), unit_columns(shrunk[1] * (product.mT @ left))]


def _canonical_within(turns: list[np.ndarray], cross: np.ndarray, k: int) -> list[np.ndarray]:
    """A penalty leaves variates correlated. Turn the first `k` to the canonical axes of their
    span, and take that span out of the later ones."""
    if not 0 < k <= min(cross.shape):
        return turns
    spans = [np.linalg.qr(turn[..., :k])[0] for turn in turns]
    left, _, right = np.linalg.svd(spans[0].mT @ cross @ spans[1])
    return [
        np.concatenate([span @ own, unit_columns(rest - span @ (span.mT @ rest))], axis=-1)
        for span, own, rest in zip(
            spans, (left, right.mT), (t[..., k:] for t in turns), strict=True
        )
    ]


def strengths(correlations: np.ndarray) -> np.ndarray:
    """Each variate's correlation with the one factor that best explains theirs: (..., views, k),
    from (..., k, views, views). For two views it is the root of their correlation."""
    values, vectors = np.linalg.eigh(correlations * (1 - np.eye(correlations.shape[-1])))
    top = np.abs(vectors[..., -1]).mT
    squares = top**2 * np.maximum(values[..., None, :, -1], TINY) * membership(top**2)
    return np.sqrt(np.minimum(squares, 1))
