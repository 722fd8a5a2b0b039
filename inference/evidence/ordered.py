"""Allowing for time, where the user has declared it: series, panels and packed runs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pcca.inference.data.sample import Sample
from pcca.inference.evidence import confounding, serial, trends
from pcca.inference.evidence.adjusted import Adjusted
from pcca.inference.evidence.serial import Clock
from pcca.inference.evidence.tests import LEVEL
from pcca.inference.linalg import basis

_CLEAR = 0.005  # so that the order of independent rows hardly ever changes a limit
_MEMORIES_A_RUN = 3  # a sandwich over such runs then misses about a sixth of the variance at worst
_FEWEST_RUNS = 8  # Student's limits are then at most 15% wider than normal ones
_FLIPPED_RUNS = 20  # flips of fewer would lose over five points of power
_MOST_DATES = 2000  # each is a column, so as many as the covariates may have
_MOST_CELLS = 10_000_000  # of the batches' columns, which then take 80 MB a copy
_SHORT = 50  # with fewer rows, even an autocorrelation of 0.5 can go unseen


class Timing(NamedTuple):
    """What was allowed for in time: the views that depend on their past, the columns of a trend,
    and the cycles' periods. Where rows are too persistent to form runs, the coefficients are of
    their changes by a filter's `phi`, and the components may be `of_changes` too. Rows were divided
    by a scale that changes by a factor of `growth`, batches with levels of their own have these
    `starts` after the first, and the covariates' effects may `drift`."""

    dependent: tuple[int, ...] = ()
    trend: int = 0
    periods: tuple[float, ...] = ()
    phi: float = 0.0
    of_changes: bool = False
    growth: float = 1.0
    starts: tuple[int, ...] = ()
    drift: bool = False


def clearly_dependent(adjusted: Adjusted, clock: Clock) -> tuple[int, ...]:
    """The views whose rows depend on their neighbours: one clearly, and any others faintly."""
    p_values, views = serial.dependence(adjusted, clock), len(adjusted.views)
    faint = p_values < 2 * LEVEL / (views - 1)
    return tuple(map(int, np.flatnonzero(faint))) if p_values.min() < _CLEAR / views else ()


def dependent_views(adjusted: Adjusted, clock: Clock) -> tuple[int, ...]:
    """The same, or all of them in a series too short to show it."""
    short = len(clock.order) < _SHORT
    return tuple(range(len(adjusted.views))) if short else clearly_dependent(adjusted, clock)


def of_runs(sample: Sample, adjusted: Adjusted) -> tuple[Adjusted, Timing]:
    """Runs bear short memory, and a level for each takes out any drift."""
    count = len(adjusted.rows.sizes)
    levels = sample.x[:, :1] * (adjusted.rows.unit[:, None] == np.arange(count))
    return adjusted.given(levels), Timing(tuple(range(len(sample.ys))), count)


def of_panel(adjusted: Adjusted, clock: Clock) -> tuple[Adjusted, Timing]:
    """Flips of groups allow for all within them, but not for what they share at a time."""
    time = clock.time[back := np.argsort(clock.order)]
    dates, date = np.unique(time, return_inverse=True)
    if len(dates) <= min(adjusted.rows.df / 2 + 1, _MOST_DATES):
        return adjusted.given(date[:, None] == np.arange(1, len(dates))), Timing(trend=len(dates))
    periods, waves = serial.rhythm(
        np.hstack(adjusted.views)[clock.order], clock.steps(), adjusted.rows.df
    )
    adjusted, order = adjusted.given(waves[back]), np.lexsort((time, adjusted.rows.unit))
    series = [view[order] for view in adjusted.views]
    terms = trends.trend(series, adjusted.rows.known[order], time[order])[np.argsort(order)]
    return adjusted.given(terms), Timing(trend=terms.shape[1], periods=periods)


def of_series(
    sample: Sample, adjusted: Adjusted, clock: Clock, dependent: tuple[int, ...]
) -> tuple[Adjusted, Adjusted, np.ndarray, Timing]:
    """The views for refits and for tests, and the coefficients' units."""
    order, back, n = clock.order, np.argsort(clock.order), len(clock.order)
    steps = clock.steps()
    # A series may resume at any level after a break that is as long as a run can be.
    breaks = np.flatnonzero(np.diff(steps) > steps[-1] / _FEWEST_RUNS)
    adjusted = adjusted.given(back[:, None] > breaks) if len(breaks) and n >= _SHORT else adjusted

    def lagged(views: Adjusted, passes: int) -> np.ndarray:
        """Each pass of a filter mixes a row's covariates with those of the row before."""
        before = [views.rows.known[order[np.maximum(back - lag - 1, 0)]] for lag in range(passes)]
        return np.hstack(before)[:, : views.rows.df // 2]

    def runs(views: Adjusted, before: np.ndarray) -> tuple[float, float]:
        """A length for them, and a filter's phi if without one they would be too few."""
        series = np.hstack([serial.watched(views.views[m][order]) for m in dependent])
        phi, most = 0.0, max(n / _FEWEST_RUNS, 1)
        if _MEMORIES_A_RUN * serial.memory(series) > most:
            span = basis(np.hstack([views.rows.known, before]))[order]
            phi = float(serial.persistence(series, span).max())
        return min(_MEMORIES_A_RUN * serial.memory(serial.changes(series, phi)), most), phi

    # Coefficients are not adjusted for time, so their limits must bear a trend as well.
    length, phi = runs(adjusted, lagged(adjusted, 1))
    unit, timing = clock.runs(length), Timing(dependent, phi=phi)
    # Binary views and working residuals have no scale of their own: it follows their mean.
    graded = (np.any((np.fmin.reduce(y) < y) & (y < np.fmax.reduce(y))) for y in sample.ys)
    if searched := n >= _SHORT and not any(sample.bounded) and all(graded):
        adjusted, growth = _steadied(adjusted, clock, sample.x)
        timing = timing._replace(growth=growth)
    series = [adjusted.views[m][order] for m in dependent]
    periods, waves = serial.rhythm(np.hstack(series), steps, adjusted.rows.df)
    known = np.hstack([adjusted.rows.known[order], waves])
    trend = trends.trend(series, known, steps.astype(float))
    levels = adjusted.given((terms := np.hstack([trend, waves]))[back])
    timing = timing._replace(trend=trend.shape[1], periods=periods)
    if len(dependent) < 2:  # then the products of two views' rows are independent
        return levels, levels, unit, timing

    if searched and (drift := _drift(levels, clock, dependent, sample.x[:, 1:])).size:
        adjusted, levels = adjusted.given(drift), levels.given(drift)
        timing = timing._replace(drift=True)
    # Views that jump at the same rows have the same leading components, however they are filtered.
    leading = np.hstack([adjusted.space(m).vectors[order, : serial.LEADING] for m in dependent])
    starts = trends.batches(leading, terms) if searched else np.zeros(0, int)
    if 0 < len(starts) <= min(levels.rows.df / 2, _MOST_CELLS / n):
        adjusted, levels = (own.given(back[:, None] >= starts) for own in (adjusted, levels))
        timing = timing._replace(starts=tuple(starts))
        if len(dependent_views(levels, clock)) < 2:
            return levels, levels, unit, timing

    length, phi = runs(levels, lagged(adjusted, 1))
    passes = 1 + (phi == 1 and n >= _SHORT)  # the changes of a walk may wander in turn
    # A view's first rows have no past to be filtered by, and their misfit would spread to the rest.
    first = np.concatenate([np.flatnonzero(adjusted.present[m][order])[:passes] for m in dependent])
    starts = back[:, None] == np.unique(first)
    filterable = levels.given(np.hstack([lagged(adjusted, passes), starts]))

    def whitened(m: int, view: np.ndarray, known: np.ndarray) -> np.ndarray:
        return serial.whitened(view, known, passes) if m in dependent else view

    tested = filterable.mapped(adjusted, whitened, order)
    tested = tested.in_units(clock.runs(max(min(length, n / _FLIPPED_RUNS), 1)))
    if phi:
        wider = levels.given(lagged(adjusted, 1))
        levels = wider.mapped(adjusted, lambda m, view, _: serial.changes(view, phi), order)
    return levels.in_units(clock.runs(length)), tested, unit, timing._replace(of_changes=bool(phi))


def _steadied(adjusted: Adjusted, clock: Clock, x: np.ndarray) -> tuple[Adjusted, float]:
    """Growing views over their scale, and how many times that changes.

    The covariates `x` also enter as they are, since their effects may grow with the rest.
    """
    order, known = clock.order, adjusted.rows.known
    views, present = ([one[order] for one in of] for of in (adjusted.views, adjusted.present))
    scale = trends.growth(views, present, known[order], clock.course())[np.argsort(order)]
    if not np.ptp(scale):
        return adjusted, 1.0
    divided = replace(adjusted, views=tuple(view / scale for view in adjusted.views))
    span = basis(np.hstack([known / scale, x[:, : adjusted.rows.df // 2]]))
    steady = replace(adjusted, rows=replace(adjusted.rows, known=span))
    return steady.mapped(divided, lambda m, view, _: view), float(scale.max() / scale.min())


def _drift(levels: Adjusted, clock: Clock, dependent: tuple[int, ...], x: np.ndarray) -> np.ndarray:
    """The covariates `x` times powers of time, for as long as two views show the next."""
    order, known = clock.order, levels.rows.known[clock.order]
    series = [levels.views[m][order] for m in dependent]
    phi = float(np.mean([serial.persistence(own, known).mean() for own in series]))
    series, found = [serial.changes(own, phi) for own in series], x[:, :0]
    for power in (1, 2, 3):  # which together leave half of the rows
        terms = x[order, : levels.rows.df // 6] * clock.course()[:, None] ** power
        rows = replace(levels.rows, known=basis(serial.changes(np.hstack([known, found]), phi)))
        if not (terms.size and confounding.confounds(rows, series, serial.changes(terms, phi))):
            break
        found = np.hstack([found, terms])
    return found[np.argsort(order)]
