"""How many dimensions the views share."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pcca.inference.evidence.adjusted import Adjusted
from pcca.inference.evidence.tests import Found
from pcca.inference.linalg import principal, unit_columns
from pcca.inference.summaries.canonical import pairs

PAPER_THRESHOLD = 50
_ALIKE = 1 / 4  # misalignment gives under this share of an eigenvalue once a pair's test can pass


class Count(NamedTuple):
    """Supported components in each pair of views, and distinct shared dimensions in all."""

    by_pair: tuple[int, ...]
    total: int

    def at_most(self, k: int) -> "Count":
        return Count(tuple(min(count, k) for count in self.by_pair), min(self.total, k))


def by_tests(found: list[Found], views: Adjusted, level: float) -> Count:
    by_pair = tuple(own.test.count(level) for own in found)
    if np.count_nonzero(by_pair) < 2:
        return Count(by_pair, max(by_pair))
    return Count(by_pair, int(np.clip(_joint_rank(found, views), max(by_pair), sum(by_pair))))


def _joint_rank(found: list[Found], adjusted: Adjusted) -> int:
    """A dimension that three views share shows up in three pairs, but is one dimension.

    Each adds a positive eigenvalue to the supported cross-correlations, at least as large as the
    weakest of those. The pairs' slight misalignment adds some near zero, so cut halfway. Over many
    pairs that adds up, so strong dimensions are counted first and taken out of every pair.
    """
    views = adjusted.views
    linked = {pair: own for pair, own in zip(pairs(len(views)), found, strict=True) if len(own[2])}
    variates: list[dict] = [{} for _ in views]
    for pair, own in linked.items():
        for m, w in zip(pair, own.weights, strict=True):
            variates[m][pair] = unit_columns(views[m] @ w)
    spans = {m: principal(np.hstack([*own.values()]))[0] for m, own in enumerate(variates) if own}
    for m, span in spans.items():
        variates[m] = {pair: span.T @ one for pair, one in variates[m].items()}
    blocks = {
        (a, b): variates[a][a, b] * own.correlations @ variates[b][a, b].T
        for (a, b), own in linked.items()
    }
    blocks |= {
        (a, b): _bridge(adjusted, a, b, spans[a].T @ spans[b])
        for a, b in combinations(spans, 2)
        if (a, b) not in linked
    }
    edges = np.cumsum([0, *(max(map(len, own.values()), default=0) for own in variates)])
    weakest, rank = {pair: own.correlations.min() for pair, own in linked.items()}, 0
    while blocks.keys() & linked.keys():
        joint = np.zeros((edges[-1], edges[-1]))
        for (a, b), block in blocks.items():
            joint[edges[b] : edges[b + 1], edges[a] : edges[a + 1]] = block.T
        values, vectors = np.linalg.eigh(joint)
        strong = values > max(min(weakest.values()) / 2, values[-1] * _ALIKE)
        if not strong.any():
            break
        rank, rests = rank + int(strong.sum()), []
        parts = [
            np.linalg.svd(own, full_matrices=False)
            for own in np.split(vectors[:, strong], edges[1:-1])
        ]
        largest = max(own.S.max(initial=0) for own in parts)
        for span, sizes, _ in parts:
            span = span[:, sizes > largest * _ALIKE]
            rests.append(np.eye(len(span)) - span @ span.T)
        blocks = {(a, b): rests[a] @ block @ rests[b] for (a, b), block in blocks.items()}
        # A pair still has a dimension if over half of its weakest one's square is left.
        blocks = {
            pair: own
            for pair, own in blocks.items()
            if pair not in linked or 2 * np.linalg.norm(own, 2) ** 2 > weakest[pair] ** 2
        }
    return rank


def _bridge(adjusted: Adjusted, a: int, b: int, cross: np.ndarray) -> np.ndarray:
    """What stands clear of chance between the variates of two views whose own test failed.

    Other pairs chose those variates, so far less is enough here. Without it, a weak dimension of
    all the views would count once for each island of pairs that happened to pass.
    """
    df = max(adjusted.common(a, b)[1].df, 1)
    left, values, right = np.linalg.svd(cross, full_matrices=False)
    values *= np.sqrt(adjusted.dfs[a] * adjusted.dfs[b]) / df
    clear = values > np.sum(np.sqrt(cross.shape)) / np.sqrt(df)  # Marchenko and Pastur's edge
    return left * np.minimum(values, 1) * clear @ right


def listed(strengths: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    """For each pair, its `size` strongest joint components, given their (pairs, k) strengths.

    One that no pair then lists follows them, in the pair where it is strongest.
    """
    if len(sizes) == 1:
        return [np.arange(strengths.shape[1])]
    order = np.argsort(-strengths, axis=1, kind="stable")
    out = [own[:size] for own, size in zip(order, sizes, strict=True)]
    for one in np.setdiff1d(np.arange(strengths.shape[1]), np.concatenate(out)):
        pair = strengths[:, one].argmax()
        out[pair] = np.append(out[pair], one)
    return out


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
