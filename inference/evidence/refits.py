"""One set of leave-a-fold-out refits for each kind of direction: the model's, and ridge's."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pcca.inference.data.compressed import Compressed
from pcca.inference.evidence import ridge, sparse
from pcca.inference.evidence.adjusted import Adjusted
from pcca.inference.evidence.folds import Folds, Training
from pcca.inference.linalg import principal, unit_columns
from pcca.inference.methods import cavi
from pcca.inference.posterior import Params, Posterior, stack
from pcca.inference.spec import SETTLED, Climbing, Spec, silently
from pcca.inference.summaries import canonical

# With under three rows a column, any useful penalty all but removes the later components.
_MOST_AXES = 300
_REFIT = Climbing(starts=1, tolerance=SETTLED)
_BREAKDOWNS = (FloatingPointError, np.linalg.LinAlgError)


class Candidate(NamedTuple):
    """Directions for some views. Each view's `weights` are (fit, d, k): those from all rows, then
    each refit's. `held_out` are each row's scores under the refit that left it out.

    `penalty` is None for the model's. A view that has `axes` has its weights on those.
    """

    weights: list[np.ndarray]
    held_out: list[np.ndarray]
    penalty: float | None
    axes: dict[int, np.ndarray]

    def in_columns(self, views: Sequence[int]) -> "Candidate":
        own = zip(views, self.weights, strict=True)
        weights = [self.axes[m] @ w if m in self.axes else w for m, w in own]
        return self._replace(weights=weights, axes={})


class Ridge:
    """Penalties do not care how a view's columns are turned, so a wide view is replaced by its
    principal components, which takes no information from another view."""

    def __init__(self, adjusted: Adjusted, folds: list[np.ndarray]) -> None:
        total, views = sum(view.shape[1] for view in adjusted.views), list(adjusted.views)
        self.axes: dict[int, np.ndarray] = {}
        for m, (view, df) in enumerate(zip(adjusted.views, adjusted.dfs, strict=True)):
            if view.shape[1] > min(df, _MOST_AXES) and df < 3 * total:
                vectors, values = principal(view, _MOST_AXES)
                views[m], self.axes[m] = vectors * values, view.T @ (vectors / values)
        self.folds = Folds(adjusted, views, folds)
        self.trainings = [
            list(map(ridge.Whitened.of, *self.folds.training(left_out)))
            for left_out in (None, *range(len(folds)))
        ]

    def penalties(self, views: Sequence[int]) -> list[float]:
        """Those that leave every refit more rows than a pair of views has effective dimensions.

        With fewer, any two views agree perfectly in sample, and that would say nothing.
        """
        grid, allowed = np.array(ridge.PENALTIES), np.ones(len(ridge.PENALTIES), bool)
        for own in self.trainings:
            sizes = [np.sum(own[m].shrinkage(grid) ** 2, axis=(1, 2)) for m in views]
            allowed &= np.sort(sizes, axis=0)[-2:].sum(axis=0) < min(own[m].df for m in views)
        return grid[allowed].tolist() or [grid[-1]]

    def candidates(
        self, views: Sequence[int], penalties: Sequence[float], k: int, supported: int
    ) -> list[Candidate]:
        fits = [
            ridge.weights([own[m] for m in views], np.array(penalties), k, supported)
            for own in self.trainings
        ]
        weights = list(map(np.stack, zip(*fits, strict=True)))
        weights = _in_order(self.folds, views, weights)
        scores = [self.folds.scores(m, w[1:]) for m, w in zip(views, weights, strict=True)]
        return [
            Candidate([w[:, at] for w in weights], [own[at] for own in scores], penalty, self.axes)
            for at, penalty in enumerate(penalties)
        ]


class Model:
    """Coordinate ascent under the fit's prior. Each refit starts afresh, since one that started
    from the whole fit would remember the rows left out."""

    def __init__(
        self, adjusted: Adjusted, folds: list[np.ndarray], spec: Spec, whole: Posterior, needed: int
    ) -> None:
        self.point, self.folds = whole.point, Folds(adjusted, adjusted.views, folds)
        # Factors that the whole fit left unused would only cost time.
        k = min(whole.n_components, max(int(whole.factors.active().sum()), needed) + 1)
        quick = spec._replace(climbing=_REFIT._replace(scheme=spec.climbing.scheme), track=silently)

        def refit(training: Training) -> Params:
            # A view's absent rows are zero here, so it is scaled back up to its own variance.
            n = max(training.dfs)
            views = tuple(y * np.sqrt(n / df) for y, df in zip(*training, strict=True))
            advance(1)
            return cavi.run(Compressed(views[0][:, :0], views, round(n)), quick, k).point

        self.refits: Params | None = None
        with spec.track("Refitting", len(folds) + spec.compete) as advance, suppress(*_BREAKDOWNS):
            # A rival must be made as its refits are; the posterior saw the gaps themselves.
            self.point = refit(self.folds.training(None)) if spec.compete else self.point
            self.refits = stack([refit(self.folds.training(fold)) for fold in range(len(folds))])

    def candidates(self, views: Sequence[int], k: int) -> list[Candidate]:
        """One, unless the model broke down on some fold."""
        if self.refits is None:
            return []
        whole, refitted = (model_directions(one, views, k)[0] for one in (self.point, self.refits))
        weights = [np.concatenate([a[None], b]) for a, b in zip(whole, refitted, strict=True)]
        weights = _in_order(self.folds, views, weights)
        scores = [self.folds.scores(m, w[1:]) for m, w in zip(views, weights, strict=True)]
        return [Candidate(weights, scores, None, {})]


def _in_order(folds: Folds, views: Sequence[int], weights: list[np.ndarray]) -> list[np.ndarray]:
    """With each refit's joint components numbered as the whole fit's, judged on its own rows.

    Two views' components stay in order of strength: that is how a new fit would number them.
    """
    if len(views) == 2:
        return weights
    from scipy.optimize import linear_sum_assignment

    for fold in range(len(folds.held)):
        ys = folds.training(fold).views
        # Summed over the views, the variates of a component add up and those of noise do not.
        whole, refit = (
            unit_columns(np.sum([ys[m] @ w[at] for m, w in zip(views, weights, strict=True)], 0))
            for at in (0, fold + 1)
        )
        likeness = np.abs(whole.mT @ refit)
        for at in np.ndindex(likeness.shape[:-2]):
            order = linear_sum_assignment(likeness[at], maximize=True)[1]
            for w in weights:
                w[fold + 1][at] = w[fold + 1][at][:, order]
    return weights


def few_columns(
    adjusted: Adjusted, folds: list[np.ndarray], views: Sequence[int], linked: list[tuple], k: int
) -> Candidate:
    """Canonical directions among the columns that stand out by themselves in the `linked` pairs,
    picked anew in each refit."""
    own, fits = Folds(adjusted, adjusted.views, folds), []
    for left_out in (None, *range(len(folds))):
        ys, dfs = own.training(left_out)
        picked = {m: np.zeros(ys[m].shape[1], bool) for m in views}
        for a, b in linked:
            df, pairs = min(dfs[a], dfs[b]), ys[a].shape[1] * ys[b].shape[1]
            for m, r in zip((a, b), sparse.largest(ys[a], ys[b]), strict=True):
                # Those beyond what one pair reaches by chance, as far as rows can bear them.
                clear = int(
                    np.clip(np.sum(sparse.by_chance(r, df, pairs) < 1), 1, max(df // 10, 1))
                )
                picked[m][np.argsort(-r)[:clear]] = True
        whitened = [ridge.Whitened.of(ys[m][:, picked[m]], dfs[m]) for m in views]
        fits.append([np.zeros((ys[m].shape[1], k)) for m in views])
        for m, out, w in zip(
            views, fits[-1], ridge.weights(whitened, np.zeros(1), k, 0), strict=True
        ):
            out[picked[m]] = w[0]
    weights = list(map(np.stack, zip(*fits, strict=True)))
    return Candidate(
        weights, [own.scores(m, w[1:]) for m, w in zip(views, weights, strict=True)], 0.0, {}
    )


def model_directions(params: Params, views: Sequence[int], k: int) -> tuple[list[np.ndarray], ...]:
    """The weights and loadings of some views; zero past the model's number of factors."""
    own = tuple(params[m] for m in views)
    size = min(k, own[0].loadings.shape[-1])
    padding = [(0, 0)] * (own[0].loadings.ndim - 1) + [(0, k - size)]
    loadings = [np.pad(block, padding) for block in canonical.loadings(own, size)]
    if len(own) > 2 and k:
        grams = [
            w.mT @ canonical.solve_covariance(v, w) for v, w in zip(own, loadings, strict=True)
        ]
        turn = canonical.unmixing(np.stack(grams))
        loadings = [block @ turn for block in loadings]
    return canonical.weights(own, loadings), loadings
