"""One set of leave-a-fold-out refits for each kind of direction."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pcca.inference.data.compressed import Compressed
from pcca.inference.evidence import groups, ridge, sparse
from pcca.inference.evidence.adjusted import MOST_FLIPPED, Adjusted
from pcca.inference.evidence.folds import Folds, Training
from pcca.inference.linalg import TINY, principal, unit_columns
from pcca.inference.methods import climbing
from pcca.inference.methods.warm import Earlier
from pcca.inference.parts.isotropic import Isotropic
from pcca.inference.posterior import Params, Posterior, stack
from pcca.inference.spec import SETTLED, Climbing, Spec, silently
from pcca.inference.summaries import canonical
from pcca.inference.threads import side_by_side

# With under three rows a column, any useful penalty all but removes the later components.
MOST_AXES = MOST_FLIPPED
_ALL_AXES = 3 * MOST_AXES  # of many views together, whose shared components stand out the more
_REFIT = Climbing(starts=1, tolerance=SETTLED)
_BREAKDOWNS = (FloatingPointError, np.linalg.LinAlgError)


class Candidate(NamedTuple):
    """Directions for some views. Each view's `weights` are (fit, d, k): those from all rows, then
    each refit's. They are scaled by the view's part in each component, and `grams` are the
    (fit, views, k, k) cross-products of those parts. `held_out` are the (deal, n, k) scores of
    each row under the refit that left it out.

    `penalty` is None for the model's. A view that has `axes` has its weights on those.
    """

    weights: list[np.ndarray]
    grams: np.ndarray
    held_out: list[np.ndarray]
    penalty: float | None
    axes: dict[int, np.ndarray]

    @classmethod
    def of(
        cls, folds: Folds, views: Sequence[int], fits: tuple, penalty: float | None, first: int = 0
    ) -> "Candidate":
        """From the fits' weights and Grams, with the components from the `first` on."""
        weights, grams = [w[..., first:] for w in fits[0]], fits[1][..., first:, first:]
        signs = like_the_whole(weights)[:, None]
        weights, grams = [w * signs for w in weights], grams * (signs.mT * signs)[:, None]
        scores = [folds.scores(m, w[1:]) for m, w in zip(views, weights, strict=True)]
        return cls(weights, grams, scores, penalty, {})

    def parts(self) -> np.ndarray:
        """(fit, views, k): the size of each view's part in each component."""
        return np.sqrt(np.maximum(np.einsum("fmkk->fmk", self.grams), 0))

    def first_correlation(self, rows: np.ndarray | slice = slice(None)) -> float:
        """Out of fold, of the first component in the pair of views where it is highest."""
        first = unit_columns(np.column_stack([own[:, rows, 0].ravel() for own in self.held_out]))
        return np.triu(first.T @ first, 1).max()

    def in_columns(self, views: Sequence[int]) -> "Candidate":
        own = zip(views, self.weights, strict=True)
        weights = [self.axes[m] @ w if m in self.axes else w for m, w in own]
        return self._replace(weights=weights, axes={})


def like_the_whole(weights: Sequence[np.ndarray]) -> np.ndarray:
    """(fit, k): the signs that point each refit's components the way of the whole fit's. Held-out
    scores are adjusted together, so signs that hung on rounding would move them."""
    return np.where(sum(np.einsum("fdk,dk->fk", w, w[0]) for w in weights) < 0, -1.0, 1.0)


def composed(folds: Folds, rivals: Sequence[Candidate], choices: np.ndarray) -> Candidate:
    """Of all the views, with each fit from the rival of its choice."""
    chosen = {at: rivals[at].in_columns(range(len(folds.views))) for at in set(choices)}
    fits = [_only(chosen[at][:2], fit) for fit, at in enumerate(choices)]
    held_out = [np.empty(scores.shape) for scores in rivals[0].held_out]
    for place, at in zip(folds.places, choices[1:], strict=True):
        for out, scores in zip(held_out, chosen[at].held_out, strict=True):
            out[place] = scores[place]
    return Candidate(*_stacked(fits), held_out, chosen[choices[0]].penalty, {})


def _stacked(fits: Sequence[tuple]) -> tuple[list[np.ndarray], np.ndarray]:
    weights, grams = zip(*fits, strict=True)
    return list(map(np.stack, zip(*weights, strict=True))), np.stack(grams)


def _only(fit: tuple[list[np.ndarray], np.ndarray], at: int = 0) -> tuple:
    """One of several fits' weights and Grams."""
    return [w[at] for w in fit[0]], fit[1][at]


class Ridge:
    """Penalties do not care how a view's columns are turned, so a wide view is replaced by its
    principal components, which takes no information from another view. Of the views that are `cut`,
    only the leading ones are kept."""

    def __init__(self, folds: Folds) -> None:
        adjusted = folds.adjusted
        views, widest = list(adjusted.views), sorted(view.shape[1] for view in adjusted.views)[-2:]
        self.axes: dict[int, np.ndarray] = {}
        self.cut: set[int] = set()
        for m, (view, df) in enumerate(zip(adjusted.views, adjusted.dfs, strict=True)):
            most = min(_ALL_AXES // len(views), MOST_AXES)
            if view.shape[1] > min(df, most) and df < 3 * sum(widest):
                space = adjusted.space(m)
                most = min(max(most, 2 * space.leading), len(space.values))
                views[m] = space.vectors[:, :most] * space.values[:most] * np.sqrt(df)
                self.axes[m] = adjusted.weights(m, views[m])
                self.cut |= {m} if most < min(view.shape[1], df - 1) else set()
        self.folds = Folds(adjusted, views, folds.held) if self.axes else folds
        # Filling has a prior worth about a row. Directions with less in them, such as that between
        # a column and its copy, hold nothing but its errors.
        floors = [
            bool(own) / max(df, 1) for own, df in zip(adjusted.doubts, adjusted.dfs, strict=True)
        ]
        self.trainings = self.folds.each(lambda _, own: list(map(ridge.Whitened.of, *own, floors)))
        self.stacked = list(map(ridge.Whitened.stacked, zip(*self.trainings, strict=True)))

    def penalties(self, views: Sequence[int]) -> list[float]:
        """Those that leave every refit more rows than a pair of views has effective dimensions.

        With fewer, any two views agree perfectly in sample, and that would say nothing.
        """
        grid, own = np.array(ridge.PENALTIES), [self.stacked[m] for m in views]
        shrunk = [one._replace(floor=0).shrinkage(grid) for one in own]
        sizes = np.sort([np.sum(one**2, axis=(2, 3)) for one in shrunk], axis=0)
        allowed = sizes[-2:].sum(axis=0) < np.min([one.df.ravel() for one in own], axis=0)
        return grid[allowed.all(axis=1)].tolist() or [grid[-1]]

    def candidates(
        self, views: Sequence[int], penalties: Sequence[float], k: int, first: int = 0
    ) -> list[Candidate]:
        """One for each penalty, of the components from the `first` up to `k`."""
        grid = np.array(penalties)
        if len(views) == 2:
            pair = [self.stacked[m] for m in views]
            cross = self.folds.crosses(views, [own.axes for own in pair])
            each = [_only(ridge.weights(pair, one, k, cross)) for one in grid[:, None]]
        else:
            fits = side_by_side(
                lambda own: ridge.weights([own[m] for m in views], grid, k),
                self.trainings,
                max(self.trainings[0][m].vectors.size for m in views),
            )
            each = [_stacked([_only(fit, at) for fit in fits]) for at in range(len(grid))]
        return [
            Candidate.of(self.folds, views, own, penalty, first)._replace(axes=self.axes)
            for own, penalty in zip(each, penalties, strict=True)
        ]


def within_groups(folds: Folds, k: int) -> list[Candidate]:
    """Ridge's directions for all views, learnt from the differences within groups. Wide views
    agree perfectly on whatever tells a few dozen groups apart, which hides a link within them."""
    return _learnt_on(groups.centred(folds.adjusted), folds, k)


def on_whole_rows(folds: Folds, leader: Candidate) -> list[Candidate]:
    """The same from the rows that have every view, if the `leader` shows that those would help.

    Whitening a view on other rows than it is compared on adds r^2 times their share to the error
    of a direction, which is otherwise 1 - r^2. That matters once it adds half as much again.
    """
    adjusted, whole = folds.adjusted, np.all(folds.adjusted.present, axis=0)
    if whole.all():
        return []
    square = leader.first_correlation(whole) ** 2
    if square * np.average(~whole, weights=adjusted.rows.weight) <= (1 - square) / 2:
        return []
    inner = replace(adjusted, present=(whole,) * len(folds.views))
    inner = inner.mapped(adjusted, lambda m, view, _: view)
    return _learnt_on(inner, folds, leader.grams.shape[-1])


def _learnt_on(inner: Adjusted, folds: Folds, k: int) -> list[Candidate]:
    views = range(len(folds.views))
    if min(inner.dfs) <= k + folds.size or not all(view.any() for view in inner.views):
        return []
    ridges = Ridge(Folds(inner, inner.views, folds.held))
    found = ridges.candidates(views, ridges.penalties(views), k)
    return [Candidate.of(folds, views, own.in_columns(views)[:2], own.penalty) for own in found]


def reweighted(folds: Folds, earlier: Candidate, penalty: float) -> Candidate:
    """Ridge's directions for all views, with each column's prior variance in proportion to what
    it has in common with the other views' `earlier` variates. It is one step of ARD."""
    views = range(len(folds.views))
    earlier = earlier.in_columns(views)

    def refit(fit: int, training: Training) -> tuple:
        ys, dfs = training
        own = [unit_columns(y @ w[fit]) for y, w in zip(ys, earlier.weights, strict=True)]
        total, scales = np.sum(own, axis=0), []
        for y, variates in zip(ys, own, strict=True):
            scale = np.linalg.norm(y.T @ unit_columns(total - variates), axis=1)
            scales.append(scale / (scale.max() + TINY))
        whitened = list(map(ridge.Whitened.of, map(np.multiply, ys, scales), dfs))
        weights, grams = _only(ridge.weights(whitened, np.array([penalty]), total.shape[1]))
        return [w * scale[:, None] for w, scale in zip(weights, scales, strict=True)], grams

    return Candidate.of(folds, views, _stacked(folds.each(refit)), penalty)


class Model:
    """Coordinate ascent under the fit's prior. Each refit starts afresh, or from the same refit
    of an earlier fit: one that started from the whole fit would remember the rows left out."""

    def __init__(self, folds: Folds, spec: Spec, whole: Posterior, needed: int) -> None:
        # Factors that the whole fit left unused would only cost time.
        k = min(whole.n_components, max(int(whole.factors.active().sum()), needed) + 1)
        how = _REFIT._replace(scheme=spec.climbing.scheme)
        hyper = tuple(own._replace(known=()) for own in spec.hyper)  # the covariates are out
        quick = spec._replace(climbing=how, hyper=hyper, track=silently, seed=0, init=None)
        earlier = spec.init.refits if spec.init else ()

        self.axes: dict[int, np.ndarray] = {}
        widths = tuple(view.shape[1] for view in folds.views)
        if spec.compete and max(widths) > 2 * len(folds.views[0]):
            folds, quick = self._narrowed(folds, whole.point), quick._replace(noise=Isotropic)

        def refit(fit: int, training: Training) -> Earlier:
            init = earlier[fit - 1] if 0 < fit <= len(earlier) else None
            # A view's absent rows are zero here, so it is scaled back up to its own variance.
            n = max(training.dfs)
            views = tuple(y * np.sqrt(n / df) for y, df in zip(*training, strict=True))
            advance(1)
            data = Compressed(views[0][:, :0], views, round(n), narrowed_from=widths)
            own = climbing.run(data, quick._replace(init=None if self.axes else init), k)
            return Earlier(own.point, own.factors.views)

        self.folds, self.points, self.refits = folds, None, []
        count = len(folds.held)
        with spec.track("Refitting", count + spec.compete) as advance, suppress(*_BREAKDOWNS):
            # A rival must be made as its refits are; the posterior saw the gaps themselves.
            fits = folds.each(refit, first=0 if spec.compete else 1)
            point, self.refits = fits[0].point if spec.compete else whole.point, fits[-count:]
            self.points = point, stack([own.point for own in self.refits])

    def _narrowed(self, folds: Folds, point: Params) -> Folds:
        """Scaled by the whole fit's noise levels, a view has one level. Its principal components
        then stand for it, so a refit costs nothing in its width."""
        views = []
        for m, (y, own) in enumerate(zip(folds.views, point, strict=True)):
            sd = np.sqrt(own.noise_variance())
            vectors, values = principal(y := y / sd)
            self.axes[m] = y.T @ (vectors / values) / sd[:, None]
            views.append(vectors * values)
        return Folds(folds.adjusted, views, folds.held)

    def candidates(self, views: Sequence[int], k: int, first: int = 0) -> list[Candidate]:
        """One, unless the model broke down on some fold."""
        if self.points is None:
            return []
        whole, (weights, grams) = (parts(tuple(one[m] for m in views), k) for one in self.points)
        fits = [whole, *(_only((weights, grams), fold) for fold in range(len(grams)))]
        return [
            Candidate.of(self.folds, views, _stacked(fits), None, first)._replace(axes=self.axes)
        ]


def parts(params: Params, k: int) -> tuple[list[np.ndarray], np.ndarray]:
    """The model's weights and Grams, as a `Candidate` has them."""
    loadings = canonical.components(params, k)
    weights = list(map(canonical.solve_covariance, params, loadings))
    return weights, np.stack([a.mT @ b for a, b in zip(loadings, weights, strict=True)], axis=-3)


def few_columns(folds: Folds, linked: list[tuple], k: int) -> Candidate:
    """Canonical directions among the columns that stand out by themselves in the `linked` pairs,
    picked anew in each refit."""

    def refit(_: int, training: Training) -> tuple:
        ys, dfs = training
        picked = [np.zeros(y.shape[1], bool) for y in ys]
        for a, b in linked:
            df, pairs = min(dfs[a], dfs[b]), ys[a].shape[1] * ys[b].shape[1]
            for m, r in zip((a, b), sparse.largest(ys[a], ys[b]), strict=True):
                # Those beyond what one pair reaches by chance, as far as rows can bear them.
                clear = int(
                    np.clip(np.sum(sparse.by_chance(r, df, pairs) < 1), 1, max(df // 10, 1))
                )
                picked[m][np.argsort(-r)[:clear]] = True
        few = (y[:, own] for y, own in zip(ys, picked, strict=True))
        found, grams = _only(ridge.weights(list(map(ridge.Whitened.of, few, dfs)), np.zeros(1), k))
        weights = [np.zeros((y.shape[1], k)) for y in ys]
        for out, own, w in zip(weights, picked, found, strict=True):
            out[own] = w
        return weights, grams

    return Candidate.of(folds, range(len(folds.views)), _stacked(folds.each(refit)), 0.0)
