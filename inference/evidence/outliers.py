"""Keeping a few rows from winning a test. This looks at one view alone, so it makes no link."""

from collections.abc import Callable, Sequence

import numpy as np

from pcca.inference.evidence.adjusted import Adjusted, Rows
from pcca.inference.linalg import RANK_TOLERANCE, TINY, without

_STEPS = 4  # each takes what a row has leaked into the others down by about its leverage
_GLANCE = 64  # rows, which tell nearly every column from a one-off at no cost


def scaled(
    known: np.ndarray, residuals: np.ndarray, weigh: Callable, judged: np.ndarray | float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """The rows times their weights, which `weigh` gives from their squared sizes over the median.
    Only the `judged` columns count toward a size.

    The covariates' effects are fitted again under those weights. Otherwise they would spread a
    large row over all the others, alike in every view, and no flip would reproduce that.
    """
    free = 1 - np.sum(known**2, axis=1)
    real, weight, left = free > RANK_TOLERANCE, np.ones(len(known)), residuals
    for _ in range(_STEPS):
        squares = left**2
        sizes = (squares @ (judged / (weight**2 @ squares + TINY)))[real] / free[real]
        weight[real] = weigh(sizes / (np.median(sizes) + 1e-9 * sizes.mean() + TINY))
        if np.all(weight == 1):
            return residuals, weight
        weighted = known.T * weight
        left = residuals - known @ np.linalg.lstsq(weighted @ known, weighted @ residuals)[0]
    return without(known, weight[:, None] * left), weight


def evened(adjusted: Adjusted, bounded: Sequence[bool]) -> Adjusted:
    """With no row larger than the median one, except in views whose residuals are `bounded`. There
    the rare large ones are what balances the many small ones at each value of the covariates.

    Small rows are not blown up, since a misfit of the covariates can be most of what they hold.
    """

    def even(m: int, view: np.ndarray, known: np.ndarray) -> np.ndarray:
        if bounded[m]:
            return view
        return scaled(known, view, lambda sizes: np.maximum(sizes, 1) ** -0.5)[0]

    return adjusted.mapped(adjusted, even)


def _gross(sizes: np.ndarray) -> np.ndarray:
    """Weights that take gross rows down to the median size, and leave the rest alone.

    A gross row is twice as far out as the median one, and beyond where a tail that falls half as
    fast as the bulk's would put any row, 99 times in 100.
    """
    tenth = np.quantile(sizes, 0.9)
    limit = max(4, tenth + 2 * (tenth - 1) * np.log(10 * len(sizes)) / np.log(5))
    return np.where(sizes > limit, np.maximum(sizes, 1) ** -0.5, 1)


def gross_rows(adjusted: Adjusted, ys: Sequence[np.ndarray], bounded: Sequence[bool]) -> np.ndarray:
    """Those that are gross in some view."""
    gross = np.zeros(len(adjusted.rows.unit), bool)
    every = zip(adjusted.views, ys, adjusted.present, bounded, adjusted.shares, strict=True)
    for view, y, there, safe, shares in every:
        rows, own = adjusted.rows.subset(there), view if there.all() else view[there]
        # A filled column's squares lie in the rows that have it, and do not make those gross.
        if not safe and np.any(scaled(rows.known, own, _gross, shares)[1] < 1):
            # The rarer of a column's two values is no error, however rare.
            judged = np.any((np.fmin.reduce(y) < y) & (y < np.fmax.reduce(y)), axis=0)
            far = scaled(rows.known, own, _gross, judged * shares)[1] < 1
            # More than a tenth of what the covariates leave is no longer a few.
            gross[there] |= far & (far.sum() <= rows.df / 10)
    return gross


def one_offs(y: np.ndarray, rows: Rows) -> np.ndarray:
    """The columns that are constant but for one or two units. However little those are weighed,
    they are all that such a column has, so two such columns could agree perfectly by chance."""
    out = np.zeros(y.shape[1], bool)
    tied = np.flatnonzero(~np.all(np.abs(np.diff(y[:_GLANCE], axis=0)) > 0, axis=0))
    if len(tied):
        own = y[:, tied]
        # Gaps sort last.
        median = np.sort(own, axis=0)[np.sum(~np.isnan(own), axis=0) // 2, np.arange(len(tied))]
        out[tied] = np.count_nonzero(rows.sums(np.abs(own - median) > 0), axis=0) <= 2
    return out
