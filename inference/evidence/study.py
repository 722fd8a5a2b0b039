"""Finding a study's independent units, and testing on them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pcca.inference.arrays import threads_for
from pcca.inference.data.sample import Sample
from pcca.inference.evidence import count, cycles, serial, taming
from pcca.inference.evidence.adjusted import Adjusted, adjust
from pcca.inference.evidence.count import Count
from pcca.inference.evidence.serial import Clock
from pcca.inference.evidence.tests import LEVEL, PairTest, Tester
from pcca.inference.spec import Spec
from pcca.inference.summaries.canonical import pairs

_CLEAR = 0.005  # so that the order of independent rows hardly ever changes a limit
_MEMORIES_A_RUN = 3  # a sandwich over such runs then misses about a sixth of the variance at worst
_FEWEST_RUNS = 8
_FLIPPED_RUNS = 50  # flips of so many lose next to no power
_MOST_DATES = 2000


class Design(NamedTuple):
    """What is known of the rows: each one's group, their order in time, and the blocks within
    which they may be permuted. With `robust`, gross rows are left out."""

    groups: np.ndarray | None = None
    clock: Clock | None = None
    blocks: np.ndarray | None = None
    robust: bool = False


class Timing(NamedTuple):
    """What was allowed for in time: the views that depend on their past, the columns of a trend,
    and the cycles' periods. Where rows are too persistent to form runs, the coefficients are of
    their changes by a filter's `phi`, and the components may be `of_changes` too."""

    dependent: tuple[int, ...] = ()
    trend: int = 0
    periods: tuple[float, ...] = ()
    phi: float = 0.0
    of_changes: bool = False


class Study(NamedTuple):
    """The `sample` with its units, the views that refits work on, and the tests' verdict.

    `gross` lists the rows that tests and refits leave out.
    """

    sample: Sample
    design: Design
    adjusted: Adjusted
    timing: Timing
    gross: np.ndarray
    tests: list[PairTest]
    count: Count

    @property
    def is_dependent(self) -> bool:
        return self.design.groups is not None or bool(self.timing.dependent)

    def filtered(self, rows: np.ndarray) -> np.ndarray:
        """As the coefficients see them."""
        if not (self.timing.phi and self.design.clock):
            return rows
        order = self.design.clock.order
        return serial.changes(rows[order], self.timing.phi)[np.argsort(order)]


def examine(sample: Sample, spec: Spec, design: Design) -> Study:
    with threads_for(sum(y.size for y in sample.ys)):
        sample = sample if design.groups is None else sample._replace(unit=design.groups)
        adjusted, gross, timing = adjust(sample), np.zeros(0, int), Timing()
        if design.robust:
            adjusted, gross = taming.without_gross_rows(adjusted, sample.ys)
        tested = adjusted
        if design.clock and design.groups is not None:
            tested, timing = _panel(adjusted, design.clock)
            adjusted = tested
        elif design.clock and (dependent := _dependent(sample, adjusted, design.clock)):
            adjusted, tested, unit, timing = _series(adjusted, design.clock, dependent)
            sample = sample._replace(unit=unit)
        every = pairs(len(sample.ys))
        # With many pairs, each is tested at a level that takes more rearrangements to reach.
        spec = spec._replace(rearrangements=max(spec.rearrangements, 60 * (len(every) - 1)))
        tester = Tester(spec, LEVEL / len(every), sample.simulated, design.groups is not None)
        blocks, found = design.blocks, []
        for pair in every:
            own = None if blocks is None else blocks[tested.common(*pair)[0]]
            found.append(tester.test(tested.pair(*pair), own))
        shared = count.by_tests(found, tested.views, tester.level)
    tests = [own.test for own in found]
    return Study(sample, design, replace(adjusted), timing, gross, tests, shared)


def _dependent(sample: Sample, adjusted: Adjusted, clock: Clock) -> tuple[int, ...]:
    """The views whose rows depend on their neighbours: one clearly, and any others faintly."""
    order, views = clock.order, len(sample.ys)
    p_values = serial.dependence(adjusted, order)
    if p_values.min() < _CLEAR / views and clock.time is None:
        # Sorted rows look dependent too, but not once the column that sorts them is given.
        keys = serial.sorted_by(sample.x[order, 1:], [y[order] for y in sample.ys])
        if 0 < keys.shape[1] < adjusted.rows.df / 2:
            p_values = serial.dependence(adjusted.given(keys[np.argsort(order)]), order)
    faint = p_values < 2 * LEVEL / (views - 1)
    return tuple(map(int, np.flatnonzero(faint))) if p_values.min() < _CLEAR / views else ()


def _panel(adjusted: Adjusted, clock: Clock) -> tuple[Adjusted, Timing]:
    """Flips of groups allow for all within them, but not for what they share at a time."""
    assert clock.time is not None
    time = clock.time[np.argsort(clock.order)]
    dates, date = np.unique(time, return_inverse=True)
    if len(dates) <= min(adjusted.rows.df / 2 + 1, _MOST_DATES):
        terms = (date[:, None] == np.arange(1, len(dates))).astype(float)
    else:
        order = np.lexsort((time, adjusted.rows.unit))
        series = [serial.watched(view[order]) for view in adjusted.views]
        terms = serial.trend(series, adjusted.rows.known[order], time[order])[np.argsort(order)]
    return adjusted.given(terms), Timing(trend=terms.shape[1])


def _series(
    adjusted: Adjusted, clock: Clock, dependent: tuple[int, ...]
) -> tuple[Adjusted, Adjusted, np.ndarray, Timing]:
    """The views for refits and for tests, and the coefficients' units."""
    order, back, n = clock.order, np.argsort(clock.order), len(clock.order)

    def watched(views: Adjusted) -> list[np.ndarray]:
        return [serial.watched(views.views[m][order]) for m in dependent]

    def runs(series: np.ndarray) -> tuple[float, float]:
        """A length for them, and a filter's phi if without one they would be too few."""
        phi, most = 0.0, max(n / _FEWEST_RUNS, 1)
        if _MEMORIES_A_RUN * serial.memory(series) > most:
            phi = float(serial.persistence(series).max())
        return min(_MEMORIES_A_RUN * serial.memory(serial.changes(series, phi)), most), phi

    # Coefficients are not adjusted for time, so their limits must bear a trend as well.
    length, phi = runs(np.hstack(watched(adjusted)))
    unit = clock.runs(length)
    steps, known = clock.steps(), adjusted.rows.known[order]
    frequencies = cycles.lines(np.hstack([adjusted.views[m][order] for m in dependent]), steps)
    waves = cycles.waves(
        serial.with_harmonics(frequencies, steps[-1])[: adjusted.rows.df // 8], steps
    )
    trend = serial.trend(watched(adjusted), np.hstack([known, waves]), steps.astype(float))
    levels = adjusted.given(np.hstack([trend, waves])[back])
    timing = Timing(dependent, trend.shape[1], tuple(1 / f for f in frequencies), phi)
    if len(dependent) < 2:  # then the products of two views' rows are independent
        return levels, levels, unit, timing

    # A filter mixes each row's covariates with those of the row before.
    lagged = np.vstack([known[:1], known[:-1]])[back]
    wider = levels.given(lagged if 2 * lagged.shape[1] < levels.rows.df else lagged[:, :0])
    tested = wider.mapped(
        levels, lambda m, y, own: serial.whitened(y, own) if m in dependent else y, order
    )
    length, own_phi = runs(np.hstack(watched(levels)))
    tested = tested.in_units(clock.runs(max(min(length, n / _FLIPPED_RUNS), 1)))
    if own_phi:
        levels = wider.mapped(levels, lambda m, y, own: serial.changes(y, own_phi), order)
    timing = timing._replace(of_changes=bool(own_phi))
    return levels.in_units(clock.runs(length)), tested, unit, timing
