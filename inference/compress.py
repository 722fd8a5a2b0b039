"""Rows drop out: any F with F'F = A'A stands in for the centred data A = [X Y_1 ... Y_M]."""

from typing import NamedTuple

import numpy as np

# Cross-products resolve singular values down to about 1e-8 of the largest; keep clear of that.
RANK_TOLERANCE = 1e-6
# With gaps the mean is a covariate. So large a column makes its coefficient's prior a weak one.
INTERCEPT = 100.0


def root(scatter: np.ndarray) -> np.ndarray:
    """A square F with F'F = scatter, which follows any rescaling of the columns."""
    scale = np.sqrt(np.diag(scatter))
    divisor = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(scatter / divisor / divisor[:, None])
    values[values < values[-1] * 1e-15] = 0
    return (vectors * np.sqrt(values)) @ vectors.T * scale


def contrasts(rows: np.ndarray) -> np.ndarray:
    """N - 1 rows with the centred cross-products of N; independent if those were Gaussian."""
    shifted = rows[1:] - rows[0]
    shifted -= shifted.sum(axis=0) / (len(rows) + np.sqrt(len(rows)))
    return shifted


class Gaps(NamedTuple):
    """Patterns of missing cells: a (patterns, d) mask for each view, the pattern of each
    stand-in row, and how many of the data's rows have each pattern."""

    missing: tuple[np.ndarray, ...]
    pattern: np.ndarray
    counts: np.ndarray

    def present(self) -> tuple[np.ndarray, ...]:
        """For each view, which patterns have some of it."""
        return tuple(np.any(~missing, axis=1) for missing in self.missing)


class Regression(NamedTuple):
    """A view on the covariates: coefficients (d, p), residual rows, and each column's df."""

    coefficients: np.ndarray
    residuals: np.ndarray
    df: np.ndarray

    def scale(self) -> np.ndarray:
        """Each column's residual standard deviation."""
        squares = np.einsum("nd,nd->d", self.residuals, self.residuals)
        return np.sqrt(squares / np.maximum(self.df, 1))


class Compressed(NamedTuple):
    """Rows with the data's cross-products, which stand for `n` rows.

    Complete data are centred, which leaves n = N - 1. With `gaps`, missing cells hold zero,
    n = N, and the last column of `x` is the intercept's.
    """

    x: np.ndarray
    ys: tuple[np.ndarray, ...]
    n: int
    gaps: Gaps | None = None

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(y.shape[1] for y in self.ys)

    @property
    def view_rows(self) -> tuple[int, ...]:
        """How many of the `n` rows have each view."""
        if self.gaps is None:
            return (self.n,) * len(self.ys)
        return tuple(int(self.gaps.counts @ present) for present in self.gaps.present())

    @property
    def residual_df(self) -> int:
        return self.n - self.x.shape[1]

    def regressions(self) -> list[Regression]:
        """Least squares for each view, each column on the rows that have it."""
        if self.gaps is None:
            inverse = np.linalg.pinv(self.x)
            fits = [(y, inverse @ y, np.full(y.shape[1], self.residual_df)) for y in self.ys]
            return [Regression(b.T, y - self.x @ b, df) for y, b, df in fits]
        _, pattern, counts = self.gaps
        return [
            regress(self.x, y, missing[pattern], counts @ ~missing)
            for y, missing in zip(self.ys, self.gaps.missing, strict=True)
        ]

    def residuals(self) -> tuple[np.ndarray, ...]:
        """The views with the covariates projected out; zero in missing cells."""
        return tuple(fit.residuals for fit in self.regressions())


def regress(x: np.ndarray, y: np.ndarray, missing: np.ndarray, counts: np.ndarray) -> Regression:
    """Least squares of each column of `y` on its present rows, which stand for `counts` rows."""
    out = Regression(np.zeros((y.shape[1], x.shape[1])), np.zeros(y.shape), np.array(counts, int))
    for columns in alike(missing.T):
        present = ~missing[:, columns[0]]
        cells = np.ix_(present, columns)
        scale = np.maximum(np.linalg.norm(x, axis=0), 1e-300)
        b, _, rank, _ = np.linalg.lstsq(x[present] / scale, y[cells], rcond=RANK_TOLERANCE)
        out.coefficients[columns] = b.T / scale
        out.residuals[cells] = y[cells] - x[present] / scale @ b
        out.df[columns] -= rank
    return out


def alike(masks: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct row of a boolean matrix."""
    groups: dict[bytes, list[int]] = {}
    for position, mask in enumerate(np.packbits(masks, axis=1)):
        groups.setdefault(mask.tobytes(), []).append(position)
    return [np.array(group) for group in groups.values()]


def principal(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Left singular vectors and singular values, up to the numerical rank."""
    if rows.shape[1] > len(rows):
        squares, vectors = np.linalg.eigh(rows @ rows.T)
        vectors, values = vectors[:, ::-1], np.sqrt(np.maximum(squares[::-1], 0))
    else:
        vectors, values, _ = np.linalg.svd(rows, full_matrices=False)
    keep = values > RANK_TOLERANCE * values.max(initial=0)
    return vectors[:, keep], values[keep]


def independent_columns(rows: np.ndarray) -> np.ndarray:
    """Which columns add something to the columns before them."""
    basis = np.empty((len(rows), 0))
    keep = np.zeros(rows.shape[1], bool)
    for j, column in enumerate(rows.T):
        rest = column - basis @ (basis.T @ column)
        rest -= basis @ (basis.T @ rest)
        keep[j] = np.linalg.norm(rest) > RANK_TOLERANCE * np.linalg.norm(column)
        if keep[j]:
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
    return keep


def count_spikes(values: np.ndarray, longer_side: int, margin: float = 1.1) -> int:
    """How many singular values stand clear of the Marchenko-Pastur edge of those below them."""
    squares, k = values**2, np.arange(len(values))
    short, long = len(values) - k, longer_side - k
    noise = np.cumsum(squares[::-1])[::-1] / (short * long)
    clear = squares > margin * noise * (np.sqrt(short) + np.sqrt(long)) ** 2
    return int(np.max(k[clear & (2 * k < len(values))] + 1, initial=0))
