"""What directions reach in and out of sample, and which do best."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pcca.inference.evidence import refits, ridge
from pcca.inference.evidence.adjusted import Adjusted, Rows
from pcca.inference.evidence.count import Count
from pcca.inference.evidence.refits import Candidate
from pcca.inference.evidence.tests import LEAST_DF
from pcca.inference.linalg import TINY, shortened, unit_columns, without
from pcca.inference.posterior import Posterior
from pcca.inference.spec import Spec
from pcca.inference.summaries import canonical
from pcca.inference.summaries.components import Components
from pcca.inference.summaries.estimates import Bracket, Reach, Spread, fisher


def reach(rows: Rows, first: np.ndarray, second: np.ndarray) -> Reach:
    """The scores' correlations given the covariates. Their errors are a sandwich over units,
    which is noisy and so is never taken below what Gaussian rows would give."""
    if rows.df < LEAST_DF or len(rows.sizes) < 2:
        return Reach.unknown(first.shape[1])
    u, v = (unit_columns(without(rows.known, scores)) for scores in (first, second))
    r = np.sum(u * v, axis=0)
    influence = rows.sums(u * v - r * (u * u + v * v) / 2) / np.maximum(1 - r**2, 1e-12)
    units = rows.sizes.sum() ** 2 / np.sum(rows.sizes**2)
    df = max(min(units - 1, rows.df - 1), 1)
    variance = np.sum(influence**2, axis=0) * max(units / df, 1)
    return Reach(r, np.sqrt(np.maximum(variance, 1 / (rows.df - 2))), df)


class Measured(NamedTuple):
    """A candidate in the views' own columns, and its reach for each pair of those views."""

    candidate: Candidate
    outside: list[Reach]
    inside: list[Reach]
    agreement: list[np.ndarray]


class Judge:
    """Measures the directions of any subset of the views, from one set of refits."""

    def __init__(self, adjusted: Adjusted, spec: Spec, posterior: Posterior, count: Count) -> None:
        self.adjusted, self.spec, self.posterior, self.count = adjusted, spec, posterior, count
        self.supported = dict(zip(canonical.pairs(len(adjusted.views)), count.by_pair, strict=True))

    @cached_property
    def _ridge(self) -> refits.Ridge:
        return refits.Ridge(self.adjusted, self.spec.seed)

    @cached_property
    def _model(self) -> refits.Model:
        return refits.Model(self.adjusted, self.spec, self.posterior, self.count.total + 1)

    def _reaches(self, views: Sequence[int], scores: Sequence[np.ndarray]) -> list[Reach]:
        out = []
        for (a, first), (b, second) in combinations(zip(views, scores, strict=True), 2):
            keep, rows = self.adjusted.common(a, b)
            out.append(reach(rows, first[keep], second[keep]))
        return out

    def _merit(self, views: Sequence[int], candidate: Candidate, supported: int) -> float:
        """The held-out correlations of the supported components, over the pairs that share any."""
        pairs = zip(combinations(views, 2), self._reaches(views, candidate.held_out), strict=True)
        return sum(np.nansum(own.value[:supported]) for pair, own in pairs if self.supported[pair])

    def _measured(self, views: Sequence[int], candidate: Candidate) -> Measured:
        own = candidate if candidate.penalty is None else self._ridge.in_columns(candidate, views)
        inside = [self.adjusted.views[m] @ w for m, w in zip(views, own.weights, strict=True)]
        agreement = [
            np.sum(unit_columns(rows @ refitted) * unit_columns(rows @ w), axis=1)
            for m, w, refitted in zip(views, own.weights, own.refitted, strict=True)
            for rows in [self._short[m]]
        ]
        # Out of fold, each two rows meet twice, once as teacher and once as pupil. That counts
        # the part of a direction that is noise a second time; the jackknife says how large it is.
        noise = [np.minimum((len(c) - 1) * np.mean(1 - c**2, axis=0), 1) for c in agreement]
        outside = [
            one._replace(error=one.error * np.sqrt(1 + (a + b) / 2))
            for one, (a, b) in zip(
                self._reaches(views, own.held_out), combinations(noise, 2), strict=True
            )
        ]
        return Measured(own, outside, self._reaches(views, inside), agreement)

    @cached_property
    def _short(self) -> list[np.ndarray]:
        return [shortened(view) for view in self.adjusted.views]

    def best(self, views: Sequence[int], k: int, supported: int) -> Measured | None:
        """The model's own directions or, if they are to compete, the best out of fold."""
        if self.spec.model == "ppcca":
            (plain,) = self._ridge.candidates(views, [0.0], k, 0)
            own = refits.model_directions(self.posterior.point, views, k)[0]
            return self._measured(
                views, self._ridge.in_columns(plain, views)._replace(weights=own, penalty=None)
            )
        if not self.spec.compete:
            return next((self._measured(views, c) for c in self._model.candidates(views, k)), None)

        penalties = [0.0] * self._ridge.allows_plain(views) + list(ridge.PENALTIES)
        (freest,) = self._ridge.candidates(views, penalties[:1], k, supported)
        first = self._measured(views, freest)
        # With nothing to choose by, only the freest directions bound what could be there. And
        # if they lose less than their error out of fold, no others can be seen to do better.
        if not supported or all(
            np.all((fisher(i.value) - fisher(o.value) < i.error)[:supported])
            for pair, o, i in zip(combinations(views, 2), first.outside, first.inside, strict=True)
            if self.supported[pair]
        ):
            return first
        others = self._ridge.candidates(views, penalties[1:], k, supported)
        rivals = [freest, *others, *self._model.candidates(views, k)]
        return self._measured(views, max(rivals, key=lambda c: self._merit(views, c, supported)))

    def _reliability(self, views: Sequence[int], k: int) -> list[np.ndarray]:
        """The correlation of each view's canonical variates with what its gaps leave of them."""
        out = [np.ones(k)] * len(views)
        for at, m in enumerate(views):
            if doubt := self.adjusted.doubts[m]:
                w = refits.model_directions(self.posterior.point, views, k)[0][at]
                seen = np.sum((self._short[m] @ w) ** 2, axis=0) + TINY
                out[at] = np.sqrt(seen / (seen + np.sum(w * doubt.times(w), axis=0)))
        return out

    def brackets(self, views: Sequence[int], measured: Measured) -> list[Bracket]:
        """For each pair: midway if the tests support a component, and otherwise out of sample."""
        k, out = measured.candidate.weights[0].shape[1], []
        sides = combinations(zip(views, self._reliability(views, k), strict=True), 2)
        for ((a, r_a), (b, r_b)), outside, inside in zip(sides, *measured[1:3], strict=True):
            # A joint component belongs to a pair if it is plainly there out of fold.
            joint = (outside.limits(0.95)[0] > 0) & (self.supported[a, b] > 0)
            real = joint if len(views) > 2 else np.arange(k) < self.supported[a, b]
            middle = np.tanh((fisher(outside.value) + fisher(inside.value)) / 2)
            value = np.clip(np.where(real, middle, outside.value) / (r_a * r_b), 0, 1)
            out.append(Bracket(value, outside, inside, r_a * r_b))
        return out

    def components(self, measured: Measured | None, k: int) -> tuple[Components, list[Spread]]:
        """The first `k` components of all the views, and their loadings with the refits' spread."""
        point, views = self.posterior.point, range(len(self.adjusted.views))
        if measured is None or measured.candidate.penalty is None:
            found = Components.of_model(point, refits.model_directions(point, views, k)[1])
        else:
            found = self._of_ridge(measured, k)
        signs = canonical.signs(found.loadings)
        found = found._replace(
            weights=[w * signs for w in found.weights], loadings=[w * signs for w in found.loadings]
        )
        if measured is None:
            return found, [Spread(w, w, np.full(w.shape, np.nan), 1.0) for w in found.loadings]
        turned = np.where(sum(measured.agreement)[:, None, :k] < 0, -1, 1)  # type: ignore[index]
        spreads = []
        for w, refitted, share in zip(
            found.loadings, measured.candidate.loadings, self.adjusted.shares, strict=True
        ):
            df = len(refitted) - 1
            # The jackknife. A filled cell does not vary as the real one would have.
            error = np.sqrt(df * np.var(refitted[..., :k] * turned, axis=0)) / share[:, None]
            spreads.append(Spread(w, w, error, df))
        return found, spreads

    def _of_ridge(self, measured: Measured, k: int) -> Components:
        size = len(self.adjusted.views)
        matrix = np.zeros((k, size, size))
        for (a, b), bracket in zip(
            self.supported, self.brackets(range(size), measured), strict=True
        ):
            matrix[:, a, b] = matrix[:, b, a] = np.nan_to_num(bracket.value[:k])
        strengths, weights, loadings = ridge.strengths(matrix), [], []
        for m, (rows, doubt) in enumerate(zip(self._short, self.adjusted.doubts, strict=True)):
            w = measured.candidate.weights[m][:, :k]
            covariance = (
                rows.T @ (rows @ w) + (doubt.times(w) if doubt else 0)
            ) / self.adjusted.dfs[m]
            scale = np.sqrt(np.maximum(np.sum(w * covariance, axis=0), TINY))
            weights.append(w / scale)
            loadings.append(covariance / scale * strengths[m])
        return Components(weights, loadings, measured.candidate.penalty, strengths)
