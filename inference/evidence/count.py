"""How many dimensions the views share."""

from typing import NamedTuple

import numpy as np

from pcca.inference.evidence.tests import LEVEL, PairTest
from pcca.inference.linalg import principal
from pcca.inference.summaries.canonical import pairs

PAPER_THRESHOLD = 50


class Count(NamedTuple):
    """Supported components in each pair of views, and distinct shared dimensions in all."""

    by_pair: tuple[int, ...]
    total: int

    def at_most(self, k: int) -> "Count":
        return Count(tuple(min(count, k) for count in self.by_pair), min(self.total, k))


def by_tests(tests: list[PairTest], variates: list[list[np.ndarray]], n_views: int) -> Count:
    """Each pair's components in order, up to the first that fails at the pairs' share of 5%."""
    by_pair = tuple(int(np.cumprod(test.p_values <= LEVEL / len(tests)).sum()) for test in tests)
    if np.count_nonzero(by_pair) < 2:
        return Count(by_pair, max(by_pair))
    supported = [[side[:, :k] for side in own] for own, k in zip(variates, by_pair, strict=True)]
    return Count(by_pair, int(np.clip(_joint_rank(supported, n_views), max(by_pair), sum(by_pair))))


def _joint_rank(variates: list[list[np.ndarray]], n_views: int) -> int:
    """A dimension that three views share shows up in three pairs, but is one dimension.

    Each adds a positive eigenvalue to the supported cross-correlations, at least as large as the
    weakest of those. The pairs' slight misalignment adds some near zero, so cut halfway.
    """
    sides: list[list[np.ndarray]] = [[] for _ in range(n_views)]
    for pair, own in zip(pairs(n_views), variates, strict=True):
        for m, side in zip(pair, own, strict=True):
            sides[m].append(side)
    spans = [principal(np.hstack(own))[0] for own in sides]
    edges, weakest = np.cumsum([0, *(span.shape[1] for span in spans)]), 1.0
    joint = np.zeros((edges[-1], edges[-1]))
    for (a, b), (first, second) in zip(pairs(n_views), variates, strict=True):
        rho = np.sum(first * second, axis=0)
        block = (spans[b].T @ second * rho) @ (first.T @ spans[a])
        joint[edges[b] : edges[b + 1], edges[a] : edges[a + 1]] = block
        weakest = rho.min(initial=weakest)
    return int(np.sum(np.linalg.eigvalsh(joint) > weakest / 2))


def by_ard(relevance: np.ndarray, widths: tuple[int, ...]) -> Count:
    """The paper's rule on <alpha>, held to the most that a pair's cross-covariance can have."""
    on = relevance < PAPER_THRESHOLD
    by_pair = tuple(
        min(int(np.sum(on[a] & on[b])), widths[a], widths[b]) for a, b in pairs(len(widths))
    )
    return Count(by_pair, min(int(np.sum(on.sum(axis=0) >= 2)), sum(by_pair)))


def by_dimension(k: int, widths: tuple[int, ...]) -> Count:
    """For a dimension that BIC or cross-validation chose."""
    return Count(tuple(min(k, widths[a], widths[b]) for a, b in pairs(len(widths))), k)
