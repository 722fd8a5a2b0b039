"""What directions reach in and out of sample, and which do best."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pcca.inference.evidence import refits
from pcca.inference.evidence.adjusted import Rows
from pcca.inference.evidence.folds import deal
from pcca.inference.evidence.refits import Candidate
from pcca.inference.evidence.study import Study
from pcca.inference.evidence.tests import LEAST_DF
from pcca.inference.linalg import TINY, unit_columns, without
from pcca.inference.posterior import Posterior
from pcca.inference.spec import Spec
from pcca.inference.summaries import canonical
from pcca.inference.summaries.estimates import Bracket, Reach, fisher


def reach(rows: Rows, first: np.ndarray, second: np.ndarray) -> Reach:
    """The scores' correlations given the covariates. Their errors are a sandwich over units,
    which is noisy and so is never taken below what Gaussian rows would give."""
    if rows.df < LEAST_DF or len(rows.sizes) < 2:
        return Reach.unknown(first.shape[1])
    u, v = (unit_columns(without(rows.known, scores)) for scores in (first, second))
    r = np.sum(u * v, axis=0)
    influence = rows.sums(u * v - r * (u * u + v * v) / 2) / np.maximum(1 - r**2, 1e-12)
    df = max(min(rows.units - 1, rows.df - 1), 1)
    variance = np.sum(influence**2, axis=0) * max(rows.units / df, 1)
    error = np.sqrt(np.maximum(variance, 1 / (rows.df - 2)))
    return Reach(r, np.where(u.any(axis=0) & v.any(axis=0), error, np.nan), df)


class Measured(NamedTuple):
    """Directions in some views' own columns, and their reach for each pair of those views.

    `agreement` has each view's (refit, k) correlations of a refit's scores with the whole fit's.
    """

    views: Sequence[int]
    candidate: Candidate
    outside: list[Reach]
    inside: list[Reach]
    agreement: list[np.ndarray]


class Judge:
    """Measures the directions of any subset of the views, from one set of refits."""

    def __init__(self, study: Study, spec: Spec, posterior: Posterior) -> None:
        self.adjusted, self.count, self.spec, self.posterior = (
            study.adjusted,
            study.shared,
            spec,
            posterior,
        )
        pairs, self.folds = (
            canonical.pairs(len(self.adjusted.views)),
            deal(self.adjusted.rows, spec.seed),
        )
        self.supported = dict(zip(pairs, self.count.by_pair, strict=True))
        self.sparse = [pair for pair, test in zip(pairs, study.tests, strict=True) if test.sparse]

    @cached_property
    def _ridge(self) -> refits.Ridge:
        return refits.Ridge(self.adjusted, self.folds)

    @cached_property
    def _model(self) -> refits.Model:
        needed = self.count.total + 1
        return refits.Model(self.adjusted, self.folds, self.spec, self.posterior, needed)

    def _reaches(self, views: Sequence[int], scores: Sequence[np.ndarray]) -> list[Reach]:
        out = []
        for (a, first), (b, second) in combinations(zip(views, scores, strict=True), 2):
            keep, rows = self.adjusted.common(a, b)
            out.append(reach(rows, first[keep], second[keep]))
        return out

    def _measured(self, views: Sequence[int], own: Candidate) -> Measured:
        own = own.in_columns(views)
        inside, agreement = [], []
        for m, weights in zip(views, own.weights, strict=True):
            scores = (unit_columns(self.adjusted.views[m] @ w) for w in weights)
            inside.append(next(scores))
            agreement.append(np.array([np.sum(one * inside[-1], axis=0) for one in scores]))
        # Out of fold, each two rows meet twice, once as teacher and once as pupil. That counts
        # the part of a direction that is noise a second time; the jackknife says how large it is.
        products = (a * b for a, b in combinations(agreement, 2))
        noise = [np.minimum((len(c) - 1) * np.mean(1 - c, axis=0), 1) for c in products]
        both = zip(self._reaches(views, own.held_out), noise, strict=True)
        outside = [one._replace(error=one.error * np.sqrt(1 + share)) for one, share in both]
        return Measured(views, own, outside, self._reaches(views, inside), agreement)

    def best(self, views: Sequence[int], k: int, supported: int) -> Measured | None:
        """The model's own directions or, if they are to compete, the best out of fold."""
        if self.spec.model == "ppcca":  # whose directions are the plain canonical ones
            return self._measured(views, *self._ridge.candidates(views, [0.0], k, 0))
        if not self.spec.compete:
            return next((self._measured(views, c) for c in self._model.candidates(views, k)), None)

        def shared(reaches: list[Reach]) -> np.ndarray:
            """The supported components' correlations and errors, in the pairs that share any."""
            pairs = zip(combinations(views, 2), reaches, strict=True)
            return np.array([r[:2] for pair, r in pairs if self.supported[pair]])[..., :supported]

        penalties = self._ridge.penalties(views)
        freest = self._measured(views, *self._ridge.candidates(views, penalties[:1], k, supported))
        if not supported:  # with nothing to choose by, these best bound what could be there
            return freest
        inside, outside = shared(freest.inside), shared(freest.outside)
        if np.all(fisher(inside[:, 0]) - fisher(outside[:, 0]) < inside[:, 1]):
            return freest  # it loses less than its error, so no rival can be seen to do better
        rivals = self._ridge.candidates(views, penalties, k, supported)
        # Under full noise the model's directions are all but the plain ones.
        rivals += [] if self.spec.noise.correlated else self._model.candidates(views, k)
        if linked := [pair for pair in self.sparse if set(pair) <= set(views)]:
            rivals.append(refits.few_columns(self.adjusted, self.folds, views, linked, k))
        merits = [np.nansum(shared(self._reaches(views, one.held_out))[:, 0]) for one in rivals]
        return self._measured(views, rivals[int(np.argmax(merits))])

    def _reliability(self, m: int, weights: np.ndarray) -> np.ndarray:
        """The correlation of variates with what a view's gaps leave of them: for these weights,
        and for those with the same loadings but less noise, which the gaps seem to cost less."""
        view, doubt = self.adjusted.views[m], self.adjusted.doubts[m]
        if doubt is None:
            return np.ones((2, weights.shape[1]))
        both = np.hstack(
            [weights, canonical.solve_covariance(doubt.model, view.T @ (view @ weights))]
        )
        seen = np.sum((view @ both) ** 2, axis=0) + TINY
        return np.sqrt(seen / (seen + np.sum(both * doubt.times(both), axis=0))).reshape(2, -1)

    def brackets(self, measured: Measured) -> list[Bracket]:
        """For each pair: midway if the tests support a component, and otherwise out of sample."""
        views, k, out = measured.views, len(measured.outside[0].value), []
        left = [
            self._reliability(m, w[0])
            for m, w in zip(views, measured.candidate.weights, strict=True)
        ]
        sides = combinations(zip(views, left, strict=True), 2)
        for ((a, r_a), (b, r_b)), outside, inside in zip(sides, *measured[2:4], strict=True):
            # A joint component belongs to a pair if it is plainly there out of fold.
            joint = (outside.limits(0.95)[0] > 0) & (self.supported[a, b] > 0)
            real = joint if len(views) > 2 else np.arange(k) < self.supported[a, b]
            middle = np.tanh((fisher(outside.value) + fisher(inside.value)) / 2)
            value = np.clip(np.where(real, middle, outside.value) / (r_a * r_b)[1], 0, 1)
            out.append(Bracket(value, outside, inside, np.min(r_a * r_b, axis=0)))
        return out
