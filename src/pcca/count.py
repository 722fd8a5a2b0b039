"""How many dimensions the views share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pcca.inference import canonical
from pcca.inference.cavi import State
from pcca.inference.params import Params
from pcca.significance import PairTest

LEVEL = 0.05
NOTABLE_CORRELATION = 0.21
_PAPER_THRESHOLD = 50


class Count(NamedTuple):
    """Supported components in each pair of views, and distinct shared dimensions in all."""

    by_pair: tuple[int, ...]
    total: int


def by_evidence(
    tests: list[PairTest],
    widths: tuple[int, ...],
    lower_bounds: Callable[[], list[np.ndarray]] | None = None,
) -> tuple[int, ...]:
    """Count each pair's components in order, stopping at the first that lacks support.

    The first must pass its test at 5%, shared among the pairs. Later ones face a level that
    falls as the data grow, so that chance extras die out. In small tables those tests have
    little power, so a near miss also counts if the posterior, through `lower_bounds`, is 95%
    sure of a notable correlation.
    """
    counts = []
    for pair, (test, (a, b)) in enumerate(zip(tests, canonical.pairs(len(widths)), strict=True)):
        cells = max(test.n_rows * (widths[a] + widths[b]), 1)
        later = np.clip(75 / cells, 0.005, 0.03)
        near_miss = min(200 / cells, 0.5) if test.classical else 0
        count = int(test.p_value(0) <= LEVEL / len(tests))
        while count and (p_value := test.step(count)) <= max(later, near_miss):
            if p_value > later:
                bounds = lower_bounds()[pair] if lower_bounds else np.zeros(0)
                if not np.any(bounds[count:] > NOTABLE_CORRELATION):
                    break
            count += 1
        counts.append(count)
    return tuple(counts)


def combined(by_pair: tuple[int, ...], estimate: Params) -> Count:
    """A dimension that three views share shows up in three pairs, but is one dimension."""
    most = estimate[0].loadings.shape[1]
    by_pair = tuple(min(count, most) for count in by_pair)
    if np.count_nonzero(by_pair) < 2:
        return Count(by_pair, max(by_pair))
    total = np.clip(canonical.joint_rank(estimate, by_pair), max(by_pair), min(sum(by_pair), most))
    return Count(by_pair, int(total))


def by_ard(state: State, p: int) -> Count:
    """The paper's rule, held to the most that a pair's cross-covariance can have."""
    on = np.array([view.ard.precision()[p:] < _PAPER_THRESHOLD for view in state.views])
    widths = [len(view.loadings.mean) for view in state.views]
    pairs = canonical.pairs(len(widths))
    by_pair = tuple(min(int(np.sum(on[a] & on[b])), widths[a], widths[b]) for a, b in pairs)
    return Count(by_pair, min(int(np.sum(on.sum(axis=0) >= 2)), sum(by_pair)))
