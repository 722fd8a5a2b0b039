"""Cheap signs of trouble that only the user can settle. None of them changes a fit."""

import numpy as np
from scipy.special import gammaln

from pcca.inference.evidence import confounding, ordered
from pcca.inference.evidence.adjusted import Adjusted, Rows
from pcca.inference.evidence.serial import Clock
from pcca.inference.evidence.study import Study
from pcca.inference.linalg import basis, remainder, unit_columns

_HIGHLY_SKEWED = 1  # Bulmer's rule of thumb; a lognormal then loses 0.01 of a correlation
_MANY_ZEROS = 1 / 20  # of the cells: fewer are stray ones, and would not carry a component
_COPY = 0.999  # a correlation that rounding leaves of a copy, and that measuring twice does not
_PROBED = 200  # rows, which tell nearly every column from a copy


def alike_in_order(study: Study, order: np.ndarray) -> tuple[int, ...]:
    """The views whose rows resemble their neighbours in this order, if two do: one alone cannot
    make a link. Within groups, those whose rows follow their place in the group."""
    sample, plain = study.sample, study.plain
    if study.design.groups is not None:
        place = places_in_groups(study.design.groups, order)
        terms = np.vander(place / max(place.max(), 1), 4)
        shown = confounding.confounds(plain.rows, plain.views, terms)
        return tuple(range(len(sample.ys))) if shown else ()
    return _alike(plain, sample.x[order], [y[order] for y in sample.ys], order)


def drifting(study: Study) -> tuple[int, ...]:
    """The same for the means of packed runs of rows."""
    sample, rows = study.sample, study.plain.rows

    def means(values: np.ndarray) -> np.ndarray:
        return rows.sums(sample.x[:, :1] * values) / rows.sizes[:, None]

    count, root = len(rows.sizes), np.sqrt(rows.sizes)[:, None]
    runs = Rows(basis(root), np.arange(count), np.ones(count))
    residuals = Adjusted.of(runs, [root * means(view) for view in study.plain.views])
    return _alike(residuals, means(sample.x), list(map(means, sample.ys)), runs.unit)


def places_in_groups(groups: np.ndarray, order: np.ndarray) -> np.ndarray:
    """How many rows of its group come before each row in this order."""
    rows, counts = order[np.argsort(groups[order], kind="stable")], np.bincount(groups)
    return (np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts))[np.argsort(rows)]


def _alike(views: Adjusted, x: np.ndarray, ys: list[np.ndarray], order: np.ndarray) -> tuple:
    """Sorted rows look dependent too, but not once the column that sorts them is given."""
    clock = Clock.even(order)
    if len(found := ordered.clearly_dependent(views, clock)) > 1:
        keys = _sorted_by(x[:, 1:], ys)
        if 0 < keys.shape[1] < views.rows.df / 2:
            found = ordered.clearly_dependent(views.given(keys[np.argsort(order)]), clock)
    return found if len(found) > 1 else ()


def _sorted_by(x: np.ndarray, ys: list[np.ndarray]) -> np.ndarray:
    """Cubics of the columns that the rows are sorted by, wholly or within runs of another."""
    tables = (x, *ys)
    steps = [np.diff(table, axis=0) for table in tables]
    # Runs must be long enough that a column is not in order within them by chance.
    runs = [np.count_nonzero(own, axis=0) < 0.1 * len(own) for own in steps]
    runs[1:] = [run & _is_monotone(own) for run, own in zip(runs[1:], steps[1:], strict=True)]
    within = ~np.hstack([own[:, run] for own, run in zip(steps, runs, strict=True)]).any(axis=1)
    found = []
    for table, own, run in zip(tables, steps, runs, strict=True):
        # A column of runs is in order over the whole table, and the others within its runs.
        keys = run & _is_monotone(own) | _is_monotone(own[within] if within.mean() > 0.8 else own)
        found += list(unit_columns(np.nan_to_num(table[:, keys])).T)
    # A row without the column comes last, and has only that in common with its neighbours.
    return np.reshape([c**power for c in found for power in (1, 2, 3)], (-1, len(x))).T


def _is_monotone(steps: np.ndarray) -> np.ndarray:
    return np.any(steps > 0, axis=0) != np.any(steps < 0, axis=0)


def _centred(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With zeros in the gaps; and how many values each column has."""
    seen = ~np.isnan(y)
    y, counts = np.where(seen, y, 0), np.maximum(seen.sum(axis=0), 1)
    return (y - y.sum(axis=0) / counts) * seen, counts


def skewness(y: np.ndarray) -> np.ndarray:
    """Of each column."""
    centred, counts = _centred(y)
    scores = unit_columns(centred)
    return np.einsum("nd,nd,nd->d", scores, scores, scores) * np.sqrt(counts)


def many_zeros(y: np.ndarray, axis: int | None = None) -> np.ndarray:
    return np.sum(y == 0, axis) >= np.maximum(_MANY_ZEROS * np.sum(~np.isnan(y), axis), 3)


def skewed_columns(y: np.ndarray) -> np.ndarray:
    """Those that logs could straighten, if they are a quarter of the view: a few among many would
    not move its components."""
    low, high = np.fmin.reduce(y), np.fmax.reduce(y)
    own = y[:, columns := np.flatnonzero(low >= 0)]
    graded = np.any((low[columns] < own) & (own < high[columns]), axis=0)
    columns = columns[graded & (skewness(own) > _HIGHLY_SKEWED)]
    return columns if 4 * len(columns) >= y.shape[1] else columns[:0]


def logs(y: np.ndarray) -> np.ndarray:
    """A zero counts as half its column's least positive value."""
    return np.log(np.maximum(y, np.fmin.reduce(np.where(y > 0, y, np.nan)) / 2))


def floored_columns(y: np.ndarray) -> np.ndarray:
    """Those with many zeros below measurements, if they are a quarter of the view. Unlike counts
    and ratings, most of a measurement's values differ."""
    columns = np.flatnonzero(np.fmin.reduce(y) == 0)
    own = np.sort(y[:, columns], axis=0)
    distinct, positive = np.sum(np.diff(own, axis=0) > 0, axis=0), np.sum(own > 0, axis=0)
    # Counts of a few rows are distinct too, but they start at one.
    counted = np.any(own == 1, axis=0)
    columns = columns[many_zeros(own, 0) & (2 * distinct > positive) & ~counted]
    return columns if 4 * len(columns) >= y.shape[1] else columns[:0]


def copies(x: np.ndarray, ys: list[np.ndarray]) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    """Pairs of (view, column) in different views that are the same but for their units, even
    given the covariates `x`.

    Copies lie side by side once the columns are sorted by their size along any one direction, so
    the cost does not grow with the pairs of columns.
    """
    gaps = np.sum([np.isnan(y).sum(axis=1) for y in ys], axis=0)
    rows = np.argsort(gaps, kind="stable")[:_PROBED]
    # Whole rows, if there are enough for a test, or else a copy with other gaps would look unlike.
    rows = rows[gaps[rows] == 0] if np.sum(gaps == 0) >= _PROBED // 10 else rows
    probe = unit_columns(_centred(np.hstack([y[rows] for y in ys]))[0])
    view = np.repeat(np.arange(len(ys)), widths := [y.shape[1] for y in ys])
    column = np.concatenate([np.arange(width) for width in widths])
    order = np.argsort(np.abs(np.random.default_rng(0).standard_normal(len(rows)) @ probe))
    probe = probe[:, order]
    close = np.abs(np.einsum("nd,nd->d", probe[:, 1:], probe[:, :-1])) > _COPY
    found = []
    for a, b in np.sort([order[:-1][close], order[1:][close]], axis=0).T:
        pair = np.column_stack([ys[view[j]][:, column[j]] for j in (a, b)])
        both = ~np.isnan(pair).any(axis=1)
        if view[a] != view[b] and _is_copy(x[both], pair[both], len(view)):
            found.append(((int(view[a]), int(column[a])), (int(view[b]), int(column[b]))))
    return sorted(found)


def _is_copy(x: np.ndarray, pair: np.ndarray, width: int) -> bool:
    """Nor by chance, as two rare features among so many columns can be."""
    ties = np.unique(pair[:, 0], return_counts=True)[1]
    arrangements = gammaln(len(pair) + 1) - gammaln(ties + 1).sum()
    if arrangements < np.log(100 * width**2):
        return False
    u, v = unit_columns(remainder(basis(x - x.mean(axis=0)), pair - pair.mean(axis=0))).T
    return bool(abs(u @ v) > _COPY)
