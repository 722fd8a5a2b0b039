"""Rows drop out: any F with F'F = A'A stands in for the centred data A = [X Y_1 ... Y_M]."""

from typing import NamedTuple

import numpy as np

from pcca.inference.data.sample import Sample
from pcca.inference.linalg import (
    RANK_TOLERANCE,
    TINY,
    grams,
    numbered,
    positions,
    pseudo_inverses,
    root,
    shortened,
)

_MOST_VALUES = 20_000_000  # 160 MB
# Of the rows that have its view. An iteration takes a column only that share of its way.
SCARCE = 1 / 2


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
    n = N, and `x` starts with the intercept's column.
    """

    x: np.ndarray
    ys: tuple[np.ndarray, ...]
    n: int
    gaps: Gaps | None = None
    narrowed_from: tuple[int, ...] = ()

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(y.shape[1] for y in self.ys)

    @property
    def true_widths(self) -> tuple[int, ...]:
        """If the views are principal components of wider ones, those ones' widths."""
        return self.narrowed_from or self.widths

    @property
    def intercepts(self) -> int:
        """1 if `x` starts with the intercept's column, and 0 if the data are centred."""
        return int(self.gaps is not None)

    @property
    def covariates(self) -> np.ndarray:
        return self.x[:, self.intercepts :]

    @property
    def residual_df(self) -> int:
        return self.n - self.x.shape[1]

    @property
    def cells(self) -> int:
        """The size of the table that the updates work on."""
        return len(self.x) * sum(self.widths)

    @property
    def view_rows(self) -> tuple[int, ...]:
        """How many of the `n` rows have each view."""
        if self.gaps is None:
            return (self.n,) * len(self.ys)
        return tuple(int(self.gaps.counts @ present) for present in self.gaps.present())

    @property
    def column_rows(self) -> list[np.ndarray]:
        """For each view, how many of the `n` rows have each column."""
        if self.gaps is None:
            return [np.full(width, self.n) for width in self.widths]
        return [self.gaps.counts @ ~missing for missing in self.gaps.missing]

    @property
    def scarcity(self) -> float:
        """1, or less by as much as the scarcest column falls short of `SCARCE`."""
        rows = zip(self.column_rows, self.view_rows, strict=True)
        return min(1, *(own.min() / max(of_view, 1) / SCARCE for own, of_view in rows))

    def shortened(self) -> "Compressed":
        """Complete data with fewer rows, if that is worthwhile."""
        rows = shortened(np.hstack([self.x, *self.ys]))
        x, *ys = np.split(rows, np.cumsum([self.x.shape[1], *self.widths[:-1]]), axis=1)
        return Compressed(x, tuple(ys), self.n)

    def regressions(self) -> list[Regression]:
        """Least squares for each view, each column on the rows that have it."""
        if self.gaps is None:
            inverse = np.linalg.pinv(self.x)
            fits = [(y, inverse @ y, np.full(y.shape[1], self.residual_df)) for y in self.ys]
            return [Regression(b.T, y - self.x @ b, df) for y, b, df in fits]
        views = zip(self.ys, self.gaps.missing, self.column_rows, strict=True)
        return [regress(self.x, y, missing[self.gaps.pattern], rows) for y, missing, rows in views]

    def residuals(self) -> tuple[np.ndarray, ...]:
        """The views with the covariates projected out; zero in missing cells."""
        return tuple(fit.residuals for fit in self.regressions())


def regress(x: np.ndarray, y: np.ndarray, missing: np.ndarray, counts: np.ndarray) -> Regression:
    """Least squares of each column of `y` on its present rows, which stand for `counts` rows."""
    scale, groups = np.maximum(np.linalg.norm(x, axis=0), TINY), numbered(missing.T)
    x, y = x / scale, _zeroed(y, missing)
    out = Regression(np.zeros((y.shape[1], x.shape[1])), y, np.array(counts, int))
    if 4 * groups.max(initial=-1) >= x.shape[1] and max(y.shape) * x.shape[1] ** 2 < _MOST_VALUES:
        # Many patterns and few covariates: all the normal equations at once, refined once.
        inverse, ranks = pseudo_inverses(grams(x, ~missing))
        for _ in range(2):
            step = np.einsum("dab,db->da", inverse, y.T @ x)
            y -= ~missing * (x @ step.T)
            out.coefficients[:] += step / scale
        return out._replace(df=out.df - ranks)
    for columns in positions(groups):
        present = ~missing[:, columns[0]]
        cells, own = np.ix_(present, columns), x[present]
        b, _, rank, _ = np.linalg.lstsq(own, y[cells], rcond=RANK_TOLERANCE)
        out.coefficients[columns] = b.T / scale
        y[cells] -= own @ b
        out.df[columns] -= rank
    return out


def contrasts(rows: np.ndarray) -> np.ndarray:
    """N - 1 rows with the centred cross-products of N; independent if those were Gaussian."""
    shifted = rows[1:] - rows[0]
    shifted -= shifted.sum(axis=0) / (len(rows) + np.sqrt(len(rows)))
    return shifted


def _zeroed(y: np.ndarray, missing: np.ndarray) -> np.ndarray:
    return np.where(missing, 0.0, y)


def by_pattern(sample: Sample) -> Compressed:
    """Every row of a sample, in order, with its pattern of missing cells."""
    missing = [np.isnan(y) for y in sample.ys]
    pattern = numbered(np.hstack(missing))
    first = np.unique(pattern, return_index=True)[1]
    counts = np.round(np.bincount(pattern, sample.weight)).astype(int)
    gaps = Gaps(tuple(mask[first] for mask in missing), pattern, counts)
    return Compressed(sample.x, tuple(map(_zeroed, sample.ys, missing)), sample.n_rows, gaps)


def by_row(sample: Sample) -> Compressed:
    """Real rows, each as a pattern of its own."""
    n, missing = len(sample.x), tuple(map(np.isnan, sample.ys))
    gaps = Gaps(missing, np.arange(n), np.ones(n, int))
    return Compressed(sample.x, tuple(map(_zeroed, sample.ys, missing)), n, gaps)


def compress(sample: Sample) -> Compressed:
    """The fewest rows that the updates can read. The sample must be centred."""
    p, widths = sample.x.shape[1], [y.shape[1] for y in sample.ys]
    if not any(np.isnan(y @ np.ones(y.shape[1])).any() for y in sample.ys):
        rows = np.hstack([sample.x[:, 1:], *sample.ys])
        # Cross-products of thousands of columns cost more than the iterations that they shorten.
        few = sample.is_real and len(rows) <= max(rows.shape[1] + 1, rows.shape[1] ** 2 / 500)
        rows = contrasts(rows) if few else root(rows.T @ rows)
        x, *ys = np.split(rows, np.cumsum([p - 1, *widths[:-1]]), axis=1)
        return Compressed(x, tuple(ys), sample.n_rows - 1)

    # Rows with the same pattern compress together.
    every = by_pattern(sample)
    assert every.gaps is not None
    pattern = every.gaps.pattern
    if not len(common := np.flatnonzero(np.bincount(pattern) > p + sum(widths))):
        return every
    rows = np.hstack([every.x, *every.ys])
    roots = [root((own := rows[pattern == number]).T @ own) for number in common]
    rare = ~np.isin(pattern, common)
    pattern = np.concatenate([pattern[rare], np.repeat(common, rows.shape[1])])
    x, *ys = np.split(np.concatenate([rows[rare], *roots]), np.cumsum([p, *widths[:-1]]), axis=1)
    return Compressed(x, tuple(ys), every.n, every.gaps._replace(pattern=pattern))
