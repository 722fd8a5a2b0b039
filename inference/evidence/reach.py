"""What directions reach in and out of sample."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pcca.inference.evidence.adjusted import Adjusted, Rows
from pcca.inference.evidence.refits import Candidate
from pcca.inference.evidence.tests import LEAST_DF
from pcca.inference.linalg import TINY, unit_columns, without
from pcca.inference.summaries import canonical
from pcca.inference.summaries.estimates import Bracket, Reach, fisher
from pcca.inference.threads import side_by_side


def can_hold_out(rows: Rows) -> bool:
    """Whether, without its largest unit, there are still rows enough for a test."""
    return len(rows.sizes) > 1 and rows.df - rows.sizes.max() >= LEAST_DF


def reach(rows: Rows, first: np.ndarray, second: np.ndarray) -> Reach:
    """The scores' correlations given the covariates. Their errors are a sandwich over units,
    which is noisy and so is never taken below what Gaussian rows would give."""
    if rows.df < LEAST_DF or len(rows.sizes) < 2:
        return Reach.unknown(first.shape[1])
    # With each component's scores together in memory, the sums below take a third of the time.
    u, v = (unit_columns(np.asfortranarray(without(rows.known, own))) for own in (first, second))
    r = np.sum(u * v, axis=0)
    # As a jackknife would, it counts a unit for more the more of the scores' variance it holds.
    share = rows.sums(u * u + v * v) / 2
    influence = (rows.sums(u * v) - r * share) / np.maximum((1 - r**2) * (1 - share), 1e-12)
    df = max(min(rows.units - 1, rows.df - 1), 1)
    variance = np.sum(influence**2, axis=0) * max((rows.units - 1) / df, 1)
    error = np.sqrt(np.maximum(variance, 1 / (rows.df - 2)))
    return Reach(r, np.where(u.any(axis=0) & v.any(axis=0), error, np.nan), df)


class Measured(NamedTuple):
    """Directions in some views' own columns, and their reach for each pair of those views.

    `noise` is, for each view and component, the share of a variate that the jackknife puts down
    to chance. `reliability` is that of `_reliability`.
    """

    candidate: Candidate
    outside: list[Reach]
    inside: list[Reach]
    noise: np.ndarray
    reliability: list[np.ndarray]

    def middle(self) -> np.ndarray:
        """For each pair and component, midway on Fisher's scale between the two reaches."""
        ends = [[fisher(one.value) for one in side] for side in (self.outside, self.inside)]
        return np.tanh(np.mean(ends, axis=0))

    def shared(self) -> np.ndarray:
        """How much of each component each pair has. Views that have no part in one can still
        agree along it, since their variates then follow some other component."""
        return np.nan_to_num(self.middle()) * canonical.products(self.candidate.parts()[0])

    def brackets(self, supported: Sequence[np.ndarray]) -> list[Bracket]:
        """For each pair: midway in its `supported` components, and otherwise out of sample."""
        out, sides = [], combinations(self.reliability, 2)
        for (a, b), real, middle, outside, inside in zip(
            sides, supported, self.middle(), self.outside, self.inside, strict=True
        ):
            value = np.where(np.isin(np.arange(len(middle)), real), middle, outside.value)
            value = np.clip(value / (a * b)[1], 0, 1)
            # Heavy tails can put the held-out value above the other, which is then the lower end.
            usual = ~(outside.value > inside.value)
            ends = outside.where(usual, inside), inside.where(usual, outside)
            out.append(Bracket(value, *ends, np.min(a * b, axis=0)))
        return out


def measure(adjusted: Adjusted, views: Sequence[int], own: Candidate) -> Measured:
    def of_view(at: int) -> tuple[np.ndarray, ...]:
        m, weights = views[at], own.weights[at]
        scores = np.tensordot(weights, adjusted.views[m], (1, 1))
        sizes = np.sqrt(np.einsum("fkn,fkn->fk", scores, scores)) + TINY
        cosines = np.einsum("fkn,kn->fk", scores[1:], scores[0] / sizes[0, :, None]) / sizes[1:]
        # Without the refits' weights, a direction is taken for all noise.
        folds = len(cosines) // len(own.held_out[at])
        noise = (folds - 1) * np.mean(1 - np.abs(cosines), 0) if folds else np.ones(1)
        return scores[0].T.copy(), noise, _reliability(adjusted, m, weights[0])

    def of_pair(pair: tuple[int, int]) -> tuple[Reach, Reach]:
        both, rows = adjusted.common(*(views[at] for at in pair))
        keep = slice(None) if both.all() else both
        deals = zip(*(own.held_out[at][:, keep] for at in pair), strict=True)
        out = Reach.mean([reach(rows, *scores) for scores in deals])
        within = reach(rows, *(inside[at][keep] for at in pair))
        out = out._replace(error=out.error * met_twice(noise[pair[0]] + noise[pair[1]]))
        return out if can_hold_out(rows) else Reach.unknown(len(out.value)), within

    inside, noise, left = zip(
        *side_by_side(of_view, range(len(views)), adjusted.cells), strict=True
    )
    both = side_by_side(of_pair, canonical.pairs(len(views)), inside[0].size)
    return Measured(
        own, [one for one, _ in both], [one for _, one in both], np.array(noise), [*left]
    )


def met_twice(noise: np.ndarray) -> np.ndarray:
    """The factor on a standard error out of fold, where each two rows meet twice: once as teacher
    and once as pupil. That counts the part of a direction that is noise a second time."""
    return np.sqrt(1 + np.minimum(noise, 1))


def _reliability(adjusted: Adjusted, m: int, weights: np.ndarray) -> np.ndarray:
    """The correlation of variates with what a view's gaps leave of them: for these weights,
    and for those with the same loadings but less noise, which the gaps seem to cost less."""
    view, doubt = adjusted.views[m], adjusted.doubts[m]
    if doubt is None:
        return np.ones((2, weights.shape[1]))
    both = np.hstack([weights, canonical.solve_covariance(doubt.model, view.T @ (view @ weights))])
    seen = np.sum((view @ both) ** 2, axis=0) + TINY
    return np.sqrt(seen / (seen + np.sum(both * doubt.times(both), axis=0))).reshape(2, -1)
