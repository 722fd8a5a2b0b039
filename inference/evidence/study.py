"""Finding a study's independent units, and testing on them."""

from typing import NamedTuple

import numpy as np

from pcca.inference.data.sample import Sample
from pcca.inference.evidence import count, ordered, serial, taming
from pcca.inference.evidence.adjusted import Adjusted, adjust
from pcca.inference.evidence.count import Count
from pcca.inference.evidence.ordered import Timing
from pcca.inference.evidence.serial import Clock
from pcca.inference.evidence.tests import LEVEL, PairTest, Tester
from pcca.inference.spec import Spec
from pcca.inference.summaries.canonical import pairs
from pcca.inference.threads import threads_for


class Design(NamedTuple):
    """What is known of the rows: each one's group, their order in time, and the blocks within
    which they may be permuted. With `robust`, gross rows are left out. With `runs`, the
    order may matter though no clock gives it: that of packed runs of rows, or within groups."""

    groups: np.ndarray | None = None
    clock: Clock | None = None
    blocks: np.ndarray | None = None
    robust: bool = False
    runs: bool = False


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
    shared: Count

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
    with threads_for(max(y.size for y in sample.ys)):
        sample = sample if design.groups is None else sample._replace(unit=design.groups)
        adjusted, gross, timing = adjust(sample), np.zeros(0, int), Timing()
        if design.robust:
            adjusted, gross = taming.without_gross_rows(adjusted, sample.ys, sample.bounded)
        plain = tested = adjusted
        if design.groups is not None and (design.clock or design.runs):
            tested, timing = (
                ordered.of_panel(adjusted, design.clock)
                if design.clock
                else ordered.of_visits(adjusted)
            )
            adjusted = tested
        elif design.clock and (
            dependent := ordered.dependent_views(sample, adjusted, design.clock)
        ):
            adjusted, tested, unit, timing = ordered.of_series(
                sample, adjusted, design.clock, dependent
            )
            sample = sample._replace(unit=unit)
        elif design.runs and not sample.simulated:
            tested, timing = ordered.of_runs(sample, adjusted)
            adjusted = tested
        every = pairs(len(sample.ys))
        tester = Tester(
            spec, LEVEL / len(every), sample.simulated, design.groups is not None, sample.bounded
        )
        tests, shared = _tested(tester, tested, design.blocks)
        if shared.total and tested is not plain and design.clock and design.clock.time is None:
            # Rows sorted by something that both views feed are linked given their place, so an
            # order that nobody vouched for may explain a link away, but not make one.
            as_given, without_order = _tested(tester, plain, design.blocks)
            if without_order.total < shared.total:
                adjusted, tests, shared = plain.in_units(sample.unit), as_given, without_order
                timing = Timing(timing.dependent, phi=timing.phi)
    return Study(sample, design, adjusted.trimmed(), timing, gross, tests, shared)


def _tested(
    tester: Tester, views: Adjusted, blocks: np.ndarray | None
) -> tuple[list[PairTest], Count]:
    found = tester.test(views, blocks)
    return [own.test for own in found], count.by_tests(found, views, tester.level)
