"""One set of leave-a-fold-out refits for each kind of direction: the model's, and ridge's."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pcca.inference.data.compressed import Compressed
from pcca.inference.evidence import ridge
from pcca.inference.evidence.adjusted import Adjusted
from pcca.inference.evidence.folds import Folds, Training
from pcca.inference.linalg import principal
from pcca.inference.methods import cavi
from pcca.inference.posterior import Params, Posterior, stack
from pcca.inference.spec import Spec, silently
from pcca.inference.summaries import canonical

# With under three rows a column, any useful penalty all but removes the later components.
_MOST_AXES = 300


class Candidate(NamedTuple):
    """Directions for some views: each one's `weights` from all rows, and (fold, d, k) from the
    refits; the refits' `loadings`; and each row's scores under the refit that left it out.

    `penalty` is None for the model's. Ridge's are in the coordinates of `Ridge.axes`.
    """

    weights: list[np.ndarray]
    refitted: list[np.ndarray]
    loadings: list[np.ndarray]
    held_out: list[np.ndarray]
    penalty: float | None


class Ridge:
    """Penalties do not care how a view's columns are turned, so a wide view is replaced by its
    principal components, which takes no information from another view."""

    def __init__(self, adjusted: Adjusted, seed: int) -> None:
        total, views = sum(view.shape[1] for view in adjusted.views), []
        self.axes: list[np.ndarray | None] = []
        for view, df in zip(adjusted.views, adjusted.dfs, strict=True):
            if view.shape[1] > min(df, _MOST_AXES) and df < 3 * total:
                vectors, values = principal(view, _MOST_AXES)
                views.append(vectors * values)
                self.axes.append(view.T @ (vectors / values))
            else:
                views.append(view)
                self.axes.append(None)
        self.folds, self.effects, self.trainings = Folds(adjusted, views, seed), [], []
        for training in [self.folds.training(None), *self.folds]:
            self.trainings.append(list(map(ridge.Whitened.of, training.views, training.dfs)))
            self.effects.append(training.effects)

    def allows_plain(self, views: Sequence[int]) -> bool:
        """Whether every refit has more rows than the views have dimensions."""
        return all(
            sum(len(own[m].values) for m in views) < min(own[m].df for m in views)
            for own in self.trainings
        )

    def candidates(
        self, views: Sequence[int], penalties: Sequence[float], k: int, supported: int
    ) -> list[Candidate]:
        fits = [
            ridge.directions([own[m] for m in views], np.array(penalties), k, supported)
            for own in self.trainings
        ]
        weights, covariances = (
            [np.stack(v) for v in zip(*(f[at] for f in fits), strict=True)] for at in (0, 1)
        )
        strengths = ridge.strengths(np.stack([correlations for *_, correlations in fits]))
        scores = [
            self.folds.scores(m, w[1:], [own[m] for own in self.effects[1:]])
            for m, w in zip(views, weights, strict=True)
        ]
        return [
            Candidate(
                [w[0, at] for w in weights],
                [w[1:, at] for w in weights],
                [c[1:, at] * strengths[1:, at, None, j] for j, c in enumerate(covariances)],
                [own[at] for own in scores],
                penalty,
            )
            for at, penalty in enumerate(penalties)
        ]

    def in_columns(self, candidate: Candidate, views: Sequence[int]) -> Candidate:
        def restored(blocks: list[np.ndarray]) -> list[np.ndarray]:
            axes = (self.axes[m] for m in views)
            return [b if own is None else own @ b for own, b in zip(axes, blocks, strict=True)]

        return Candidate(*map(restored, candidate[:3]), *candidate[3:])  # type: ignore[call-overload, arg-type]


class Model:
    """Coordinate ascent under the fit's prior. Each refit starts afresh, since one that started
    from the whole fit would remember the rows left out."""

    def __init__(self, adjusted: Adjusted, spec: Spec, posterior: Posterior, needed: int) -> None:
        self.adjusted, self.point = adjusted, posterior.point
        climbing = spec.climbing._replace(starts=1, random_starts=False)
        self.spec, self.track = spec._replace(climbing=climbing, track=silently), spec.track
        # Factors that the whole fit left unused would only cost time.
        self.k = min(posterior.n_components, max(posterior.factors.active().sum(), needed) + 1)
        self.folds = Folds(adjusted, adjusted.views, spec.seed)

    def _refit(self, training: Training) -> Params:
        # A view's absent rows are zero here, so it is scaled back up to its own variance.
        n = max(training.dfs)
        views = tuple(y * np.sqrt(n / df) for y, df in zip(*training[:2], strict=True))
        return cavi.run(Compressed(views[0][:, :0], views, round(n)), self.spec, int(self.k)).point

    @cached_property
    def _refits(self) -> tuple[Params, list[list[np.ndarray]]] | None:
        points, effects = [], []
        with self.track("Refitting", len(self.folds.held)) as advance:
            for training in self.folds:
                try:
                    points.append(self._refit(training))
                except (FloatingPointError, np.linalg.LinAlgError):
                    return None
                effects.append(training.effects)
                advance(1)
        return stack(points), effects

    def candidates(self, views: Sequence[int], k: int) -> list[Candidate]:
        """None if the model broke down on some fold."""
        if self._refits is None:
            return []
        refits, effects = self._refits
        refitted, loadings = model_directions(refits, views, k)
        scores = [
            self.folds.scores(m, w, [own[m] for own in effects])
            for m, w in zip(views, refitted, strict=True)
        ]
        return [
            Candidate(model_directions(self.point, views, k)[0], refitted, loadings, scores, None)
        ]


def model_directions(params: Params, views: Sequence[int], k: int) -> tuple[list[np.ndarray], ...]:
    """The weights and loadings of some views; zero past the model's number of factors."""
    own = tuple(params[m] for m in views)
    size = min(k, own[0].loadings.shape[-1])
    padding = [(0, 0)] * (own[0].loadings.ndim - 1) + [(0, k - size)]
    loadings = [np.pad(block, padding) for block in canonical.loadings(own, size)]
    return canonical.weights(own, loadings), loadings
