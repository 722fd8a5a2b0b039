"""Ranks, roots and principal directions of NumPy tables."""

from collections.abc import Callable

import numpy as np

from pcca.inference.arrays import invert, triangle_of
from pcca.inference.threads import stop_if_abandoned

# Cross-products resolve singular values down to about 1e-8 of the largest; keep clear of that.
RANK_TOLERANCE = 1e-6
TINY = 1e-300
EDGE_MARGIN = 1.1  # about how far the largest eigenvalue of noise strays, at 50 x 50
# Up to this size a whole eigendecomposition takes a few hundredths of a second.
_EXACT_UP_TO = 500
_SPARE, _DEPTH = 3, 8  # an eigenvalue a tenth clear of the spare ones is then within 1e-3


def root(scatter: np.ndarray) -> np.ndarray:
    """A square F with F'F = scatter, which follows any rescaling of the columns."""
    if len(scatter) > _EXACT_UP_TO:
        return np.pad(upper := triangle(scatter), ((0, len(scatter) - len(upper)), (0, 0)))
    scale = np.sqrt(np.maximum(np.diag(scatter), 0))
    divisor = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(scatter / divisor / divisor[:, None])
    values[values < values[-1] * 1e-15] = 0
    return (vectors * np.sqrt(values)) @ vectors.T * scale


def triangle(scatter: np.ndarray) -> np.ndarray:
    """Like `root`, but ten times as fast: Cholesky's factor with pivots, up to the rank."""
    from scipy.linalg.lapack import dpstrf

    scale = np.sqrt(np.maximum(np.diag(scatter), 0))
    divisor = np.where(scale > 0, scale, 1.0)
    upper, pivots, rank, _ = dpstrf(scatter / divisor / divisor[:, None])
    return np.triu(upper[:rank])[:, np.argsort(pivots)] * scale


def is_tall(n_rows: int, width: int) -> bool:
    """Whether a square of rows would at least halve them."""
    return n_rows > 2 * width > 0


def shortened(rows: np.ndarray) -> np.ndarray:
    """Rows with the same cross-products: a square of them, where they are tall."""
    return root(rows.T @ rows) if is_tall(*rows.shape) else rows


def grams(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """X' diag(w) X for each column w of the weights."""
    rows, columns, place = triangle_of(x.shape[1])
    return (weights.T @ (x[:, rows] * x[:, columns]))[:, place]


def pseudo_inverses(squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of a stack of cross-products, and their ranks. Only those that may be singular are given an
    eigendecomposition, which takes ten times as long as Cholesky's."""
    size, trace = squares.shape[-1], np.einsum("dqq->d", squares) + RANK_TOLERANCE**4
    out = invert(squares + (RANK_TOLERANCE**2 * trace)[:, None, None] * np.eye(size))
    doubtful = np.einsum("dqq->d", out) * trace > 1 / RANK_TOLERANCE
    (values, vectors), ranks = np.linalg.eigh(squares[doubtful]), np.full(len(squares), size)
    kept = values > RANK_TOLERANCE**2 * values[:, -1:]
    out[doubtful] = vectors * (kept / np.maximum(values, TINY))[:, None] @ vectors.mT
    ranks[doubtful] = kept.sum(axis=1)
    return out, ranks


def lengths(rows: np.ndarray) -> np.ndarray:
    """Of the columns. NumPy's norm squares a copy of the table, and is five times as slow."""
    return np.sqrt(np.einsum("...nd,...nd->...d", rows, rows))


def unit_columns(rows: np.ndarray) -> np.ndarray:
    """Columns of length one; those of zeros stay so."""
    return rows / np.maximum(lengths(rows), TINY)[..., None, :]


def principal(rows: np.ndarray, most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Left singular vectors and singular values, up to the numerical rank or the `most` leading."""
    stop_if_abandoned()
    if most is not None and min(rows.shape) > max(_EXACT_UP_TO, 3 * most):
        span = _leading_span(rows, most)
        vectors, values = principal(span.T @ rows, most)
        return span @ vectors, values
    wide = rows.shape[1] > len(rows)
    squares, vectors = np.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
    values = np.sqrt(np.maximum(squares[::-1], 0))
    values = values[values > RANK_TOLERANCE * values.max(initial=0)][:most]
    vectors = vectors[:, ::-1][:, : len(values)]
    return vectors if wide else rows @ (vectors / values), values


def _leading_span(rows: np.ndarray, count: int) -> np.ndarray:
    """Subspace iteration, with the oversampling that Halko, Martinsson and Tropp (2011) advise."""
    span = np.random.default_rng(0).standard_normal((len(rows), count + 10))
    for _ in range(3):
        span = np.linalg.qr(rows @ (rows.T @ span))[0]
    return span


def leading(
    times: Callable[[np.ndarray], np.ndarray], shape: tuple[int, int], k: int, exact: bool = False
) -> np.ndarray:
    """The eigenvectors of the `k` largest eigenvalues, or zeros if there are fewer, of a stack of
    symmetric matrices. `times` multiplies by them, and `shape` is their number and size. They
    are `exact` wherever that takes no more than a few hundredths of a second each."""
    (count, size), block = shape, k + _SPARE
    if size <= max(2 * block * _DEPTH, exact * _EXACT_UP_TO):
        vectors = np.linalg.eigh(times(np.tile(np.eye(size), (count, 1, 1))))[1][..., ::-1][..., :k]
        return vectors if k <= size else np.pad(vectors, ((0, 0), (0, 0), (0, k - size)))
    # A block Krylov space (Musco and Musco, 2015), for all the matrices at once.
    span, images = np.zeros((count, size, 0)), []
    fresh = np.tile(np.random.default_rng(0).standard_normal((size, block)), (count, 1, 1))
    for _ in range(_DEPTH):
        for _ in range(2):  # a second pass restores what rounding cost
            fresh = np.linalg.qr(fresh - span @ (span.mT @ fresh))[0]
        span = np.concatenate([span, fresh], axis=-1)
        images.append(fresh := times(fresh))
    return span @ np.linalg.eigh(span.mT @ np.concatenate(images, axis=-1))[1][..., ::-1][..., :k]


def basis(rows: np.ndarray) -> np.ndarray:
    """Orthonormal columns with the same span, whatever the columns' units."""
    vectors = principal(unit_columns(rows))[0]
    # A second pass restores the digits that forming cross-products cost.
    return vectors @ np.linalg.inv(np.linalg.cholesky(vectors.T @ vectors)).T


def without(span: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """What is left of `rows` outside an orthonormal `span`."""
    along = span @ (span.T @ rows)
    return np.subtract(rows, along, out=along)


def remainder(span: np.ndarray, rows: np.ndarray, size: np.ndarray | None = None) -> np.ndarray:
    """`without`, with zeros in the columns where just rounding error of their `size` is left."""
    left, size = without(span, rows), lengths(rows) if size is None else size
    left[:, lengths(left) <= RANK_TOLERANCE * size] = 0
    return left


def independent_columns(rows: np.ndarray) -> np.ndarray:
    """Which columns add something to the columns before them."""
    span, keep, rank = np.empty(rows.shape, order="F"), np.zeros(rows.shape[1], bool), 0
    for j, column in enumerate(rows.T):
        rest = without(span[:, :rank], without(span[:, :rank], column))
        keep[j] = np.linalg.norm(rest) > RANK_TOLERANCE * np.linalg.norm(column)
        if keep[j]:
            span[:, rank], rank = rest / np.linalg.norm(rest), rank + 1
    return keep


def numbered(masks: np.ndarray) -> np.ndarray:
    """A number for each distinct row of a boolean matrix, in order of appearance."""
    numbers: dict[bytes, int] = {}
    packed = np.ascontiguousarray(np.pad(np.packbits(masks, axis=1), ((0, 0), (0, 1))))
    rows = packed.view(f"V{packed.shape[1]}").ravel().tolist()
    return np.array([numbers.setdefault(row, len(numbers)) for row in rows], int)


def positions(numbers: np.ndarray) -> list[np.ndarray]:
    """Where each of the numbers from 0 stands."""
    return np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers)))[:-1]


def alike(masks: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct row of a boolean matrix."""
    return positions(numbered(masks))


def matching(likeness: np.ndarray) -> np.ndarray:
    """The permutation matrix that pairs rows with columns, the most alike first."""
    left, out = likeness.copy(), np.zeros(likeness.shape)
    for _ in range(min(left.shape)):
        row, column = np.unravel_index(np.argmax(left), left.shape)
        out[row, column], left[row], left[:, column] = 1, -np.inf, -np.inf
    return out


def count_spikes(
    values: np.ndarray,
    shape: tuple[int, int],
    total: float | None = None,
    margin: float = EDGE_MARGIN,
) -> int:
    """How many singular values stand clear of the Marchenko-Pastur edge of those below them.

    `total` is the sum of all their squares, if only the leading ones are given.
    """
    squares, k = values**2, np.arange(len(values))
    short, long = (np.maximum(side - k, 1) for side in sorted(shape))
    left = (squares.sum() if total is None else total) - np.cumsum(squares) + squares
    clear = squares > margin * left / (short * long) * (np.sqrt(short) + np.sqrt(long)) ** 2
    return int(np.max(k[clear & (2 * k < min(shape))] + 1, initial=0))


def bartlett(rng: np.random.Generator, df: float, size: int, *batch: int) -> np.ndarray:
    """Square upper triangles T with T'T ~ Wishart(df, I), which is singular if df < size."""
    left, diagonal = np.maximum(df - np.arange(size), 0), np.arange(size)
    out = np.triu(rng.standard_normal((*batch, size, size)), 1) * (left > 0)[:, None]
    out[..., diagonal, diagonal] = np.sqrt(2 * rng.standard_gamma(left / 2, (*batch, size)))
    return out
