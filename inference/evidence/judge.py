"""Choosing directions out of fold, and measuring them, from one set of refits."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from pcca.inference.evidence import refits, turning
from pcca.inference.evidence.folds import Folds, deal, repeats_for
from pcca.inference.evidence.reach import Measured, measure
from pcca.inference.evidence.refits import Candidate
from pcca.inference.evidence.study import Study
from pcca.inference.evidence.tests import ROWS_A_COLUMN
from pcca.inference.linalg import TINY, basis, without
from pcca.inference.posterior import Posterior
from pcca.inference.spec import Spec
from pcca.inference.summaries import canonical
from pcca.inference.summaries.estimates import Reach

_MATTERS = 0.02  # of a correlation, which is reported to two digits
_MOST_REWEIGHTED = 300  # each refit then decomposes a view anew, at the cube of its shorter side
_REWEIGHTINGS = 3  # each doubles the power of a column's loading, so by then a few are left


class Judge:
    """It calls `fit` only if it needs the model, and leaves the model's refits in `kept`, for a
    later fit to start from."""

    def __init__(self, study: Study, spec: Spec, fit: Callable[[], Posterior], kept: dict) -> None:
        self.kept = kept
        self.adjusted, self.count = study.counted if spec.compete else study.adjusted, study.shared
        self.spec, self._fit = spec, fit
        held = deal(self.adjusted.rows, spec.seed, repeats_for(self.adjusted))
        self.folds = Folds(self.adjusted, self.adjusted.views, held)
        self.views = range(len(self.adjusted.views))
        pairs = zip(canonical.pairs(len(self.views)), study.tests, strict=True)
        self.grouped = study.design.groups is not None
        self.sparse = [pair for pair, test in pairs if test.sparse]

    @cached_property
    def _ridge(self) -> refits.Ridge:
        return refits.Ridge(self.folds)

    @cached_property
    def _model(self) -> refits.Model:
        model = refits.Model(self.folds, self.spec, self.posterior, self.count.total + 1)
        self.kept["refits"] = model.refits
        return model

    def _plain(self, views: Sequence[int], k: int, first: int = 0) -> Candidate | None:
        """The model's own directions, or if they are to compete, the least penalised ones."""
        if self.spec.model == "ppcca":  # whose directions are the plain canonical ones
            return self._ridge.candidates(views, [0.0], k, first)[0]
        if self.spec.compete:
            penalties = self._ridge.penalties(views)[:1]
            return self._ridge.candidates(views, penalties, k, first)[0]
        found = [] if self.spec.custom else self._model.candidates(views, k, first)
        return next(iter(found), None)

    def _measured(self, views: Sequence[int], own: Candidate) -> Measured:
        return measure(self.adjusted, views, turning.standardised(own, self.folds, views))

    def following(
        self, pair: tuple[int, int], joint: Measured | None, listed: np.ndarray
    ) -> Measured | None:
        """A pair's first component past those `listed`, which bounds what else it could share."""
        if (own := self._plain(pair, len(listed) + 1, len(listed))) is None:
            return None
        held_out = own.held_out
        if self.spec.compete and joint and len(listed):
            # These directions are not the listed ones, and may hold some of what those have.
            earlier = np.dstack([joint.candidate.held_out[m][..., listed] for m in pair])
            spans = list(map(basis, earlier))
            held_out = [np.stack(list(map(without, spans, scores))) for scores in held_out]
        own = own._replace(weights=[w[:1] for w in own.weights], held_out=held_out)
        found = measure(self.adjusted, pair, own.in_columns(pair))
        if self.spec.compete and self._ridge.cut & set(pair):  # then anything could lie in the rest
            return found._replace(inside=[Reach.unknown(1)])
        return found

    def joint(self, k: int) -> Measured | None:
        """The first `k` components of all the views."""
        if self.spec.compete:
            return self._best(k)
        if (own := self._plain(self.views, k)) is None:
            return None
        own = own.in_columns(self.views)
        if self.spec.model == "ppcca" and len(self.views) > 2:
            # Its refits are of the sample's covariance, and must be matched to the model's axes.
            own = turning.unmixed(own, self.folds)
            for weights, w in zip(
                own.weights, refits.parts(self.posterior.point, k)[0], strict=True
            ):
                weights[0] = w
        return self._matched(own)

    def _stable(self, own: Candidate) -> Measured:
        return self._matched(turning.stable(own.in_columns(self.views), self.folds))

    def _matched(self, own: Candidate) -> Measured:
        """Matching to the whole fit flatters the first of components that are nearly tied. So two
        views' are held out in each refit's own order, as a new fit would number them. With more
        views that would confuse components that different pairs share."""
        found = self._measured(self.views, turning.matched(own, self.folds))
        if len(self.views) == 2 and own.grams.shape[-1] > 1:
            unmatched = self._measured(self.views, turning.signed(own, self.folds))
            return found._replace(outside=unmatched.outside)
        return found

    def _loses_little(self, own: Candidate) -> bool:
        """Out of sample, less than its error or than matters, so that no rival could be seen to
        do better."""
        folds = self._ridge.folds if own.axes else self.folds
        scores = [folds.views[m] @ w[:1] for m, w in enumerate(own.weights)]
        inside, outside = (self._agreement(own, one)[0] for one in (scores, own.held_out))
        error = (1 - np.minimum(inside, 1) ** 2) / np.sqrt(self.adjusted.rows.df)
        return bool(np.all(inside - outside < np.maximum(error, _MATTERS * np.maximum(inside, 1))))

    def _best(self, k: int) -> Measured:
        """Each fit takes the candidate that does best out of fold, not counting its own fold."""
        penalties = self._ridge.penalties(self.views)
        rivals = self._ridge.candidates(self.views, [0.0], k) if penalties[0] == 0 else []
        whole = refits.on_whole_rows(self.folds, rivals[0]) if rivals else []
        if rivals and not whole and self._loses_little(rivals[0]):
            return self._stable(rivals[0])
        rivals += self._ridge.candidates(self.views, penalties[len(rivals) :], k)
        merits = list(map(self._merits, rivals))

        def enter(*more: Candidate) -> int:
            """The leader's place."""
            rivals.extend(more)
            merits.extend(map(self._merits, more))
            return int(np.argmax(merits, axis=0)[0])

        whole = whole or refits.on_whole_rows(self.folds, rivals[enter()])
        penalty = (leader := rivals[enter(*whole)]).penalty
        if self._loses_little(leader):
            return self._stable(leader)
        if self.grouped:
            enter(*refits.within_groups(self.folds, k))
        if self.sparse:
            enter(refits.few_columns(self.folds, self.sparse, k))
        best = enter(*self._model.candidates(self.views, k) if self._model_may_win() else [])
        if penalty and max(min(view.shape) for view in self.adjusted.views) <= _MOST_REWEIGHTED:
            for _ in range(_REWEIGHTINGS):
                best = enter(refits.reweighted(self.folds, rivals[best], penalty))
                if best < len(rivals) - 1:
                    break
        return self._stable(refits.composed(self.folds, rivals, np.argmax(merits, axis=0)))

    def _model_may_win(self) -> bool:
        """With rows to spare, or under full noise, its directions are all but the plain ones.
        Otherwise they win only where factors are all there is, as unused ones show."""
        widest = sorted(view.shape[1] for view in self.adjusted.views)[-2:]
        if self.spec.noise.correlated or min(self.adjusted.dfs) >= ROWS_A_COLUMN * sum(widest):
            return False
        return not self.posterior.factors.active().all()

    @cached_property
    def posterior(self) -> Posterior:
        return self._fit()

    def _agreement(self, own: Candidate, scores: list[np.ndarray]) -> np.ndarray:
        """For each fit's rows and each component, how well the views' parts of these scores agree:
        their correlation if there are two, and up to one less than the views that take part."""
        sizes = np.sqrt(np.einsum("mkk->m", own.grams[0]))
        parts = [without(self.adjusted.rows.known, one) for one in scores]
        parts = [
            p * size / (np.linalg.norm(p) + TINY) for p, size in zip(parts, sizes, strict=True)
        ]
        apart, together = (
            self.folds.sums(one.sum(axis=0))
            for one in (np.sum(np.square(parts), axis=0), np.sum(parts, axis=0) ** 2)
        )
        return (together - apart) / (apart + TINY)

    def _merits(self, own: Candidate) -> np.ndarray:
        """For each fit, the sum of the signed squares of the held-out agreements. It does not ask
        which refit's component is which.

        A fold adds to that twice, as pupil and as teacher, so it is taken out twice.
        """
        agreement = self._agreement(own, own.held_out)
        merits = np.sum(agreement * np.abs(agreement), axis=1)
        return 2 * merits - merits[0]
