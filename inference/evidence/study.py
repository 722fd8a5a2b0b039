"""Finding a study's independent units, and testing on them."""

from typing import NamedTuple

import numpy as np

from pcca.inference.data.sample import Sample
from pcca.inference.evidence import count, ordered, outliers, serial
from pcca.inference.evidence.adjusted import Adjusted, adjust
from pcca.inference.evidence.count import Count
from pcca.inference.evidence.ordered import Timing
from pcca.inference.evidence.serial import Clock
from pcca.inference.evidence.tests import LEVEL, PairTest, Tester
from pcca.inference.spec import Spec
from pcca.inference.summaries.canonical import pairs
from pcca.inference.threads import threads_for


class Design(NamedTuple):
    """What the user declared of the rows: each one's group, their order in time, and the blocks
    within which they may be permuted. With `runs`, packed runs of rows are in time order."""

    groups: np.ndarray | None = None
    clock: Clock | None = None
    blocks: np.ndarray | None = None
    runs: bool = False


class Study(NamedTuple):
    """The `sample` with its units, its views' residuals, and the tests' verdict.

    The `plain` views have the covariates out, and the `adjusted` ones time too. The `counted` ones
    are those without their one-off columns.
    """

    sample: Sample
    design: Design
    plain: Adjusted
    adjusted: Adjusted
    counted: Adjusted
    timing: Timing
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
        plain = adjusted = tested = adjust(sample)
        timing, clock = Timing(), design.clock
        if clock and design.groups is not None:
            adjusted, timing = ordered.of_panel(plain, clock)
            tested = adjusted
        elif clock and (dependent := ordered.dependent_views(plain, clock)):
            adjusted, tested, unit, timing = ordered.of_series(sample, plain, clock, dependent)
            sample = sample._replace(unit=unit)
        elif design.runs:
            adjusted, timing = ordered.of_runs(sample, plain)
            tested = adjusted
        classical = spec.model == "ppcca" or spec.test in ("wilks", "pillai")
        judged = sample.observed if sample.is_real and not classical else []
        counted = adjusted.muted(rare := [outliers.one_offs(y, plain.rows) for y in judged])
        tested = counted if tested is adjusted else tested.muted(rare)
        level = LEVEL / len(pairs(len(sample.ys)))
        tester = Tester(spec, level, sample.simulated, design.groups is not None, sample.bounded)
        found = tester.test(tested, design.blocks)
        shared = count.by_tests(found, tested, level)
    for own in (plain, adjusted, counted):
        own.trim()
    tests = [own.test for own in found]
    return Study(sample, design, plain, adjusted, counted, timing, tests, shared)
