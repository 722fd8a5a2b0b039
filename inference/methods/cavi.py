"""Coordinate ascent for BPCCA and GSPCCA (supplements B and C)."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pcca.inference.arrays import Array, invert, namespace
from pcca.inference.data.compressed import Compressed
from pcca.inference.linalg import principal
from pcca.inference.methods import latent, reparam, sparse, updates
from pcca.inference.methods.bound import View, bound, residual_scatter
from pcca.inference.methods.mean_field import MeanField
from pcca.inference.methods.problem import Problem, chunked, pose
from pcca.inference.methods.start import starts
from pcca.inference.methods.updates import Given, Statistics
from pcca.inference.parts import forms
from pcca.inference.parts.columns import Spikes
from pcca.inference.parts.gamma import Gamma
from pcca.inference.parts.loadings import Loadings
from pcca.inference.spec import Scheme, Spec


class State(NamedTuple):
    views: tuple[View, ...]
    stats: Statistics


def init(problem: Problem, z: np.ndarray) -> State:
    """From a guess at Z: broad priors on W, and noise at a tenth of each view's variance."""
    stats, views = latent.guess(problem, z, 1e-3 * np.eye(z.shape[1])), []
    for m, (yu, yy, ard) in enumerate(zip(stats.yu, stats.yy, problem.ards, strict=True)):
        n, width, uu = problem.rows[m], problem.widths[m], stats.uu_of(m)
        variance = forms.diagonal(yy).sum() / (n * width)
        mean = yu @ invert(uu + 1e-6 * np.diag(np.diag(stats.uu)))
        loadings = Loadings(mean, np.eye(len(uu)), np.ones((len(yy), len(uu))))
        broad = ard._replace(free=Gamma(1.0, np.full(len(uu) - len(ard.fixed), variance)))
        views.append(View(loadings, broad, problem.noises[m].given(n, width, yy / 10)))
    return State(tuple(views), stats)


def expectations(problem: Problem, views: tuple[View, ...]) -> Given:
    precisions = [view.noise.precision() for view in views]
    grams = [v.loadings.gram(problem.widths[m], precisions[m]) for m, v in enumerate(views)]
    return Given([view.loadings.mean for view in views], precisions, grams)


def update_latent(problem: Problem, state: State) -> State:
    return state._replace(stats=latent.expect(problem, expectations(problem, state.views)))


def update_loadings(problem: Problem, state: State, by_row: bool = False) -> State:
    def update(m: int, view: View) -> View:
        stats = state.stats
        given = (stats.uu_of(m), stats.yu[m], view.ard.precision(), view.noise.precision())
        if isinstance(w := view.loadings, Spikes):
            uu, yu, _, tau = given
            return view._replace(loadings=w.updated(uu[None], tau[:, 0], tau * yu, view.ard))
        if by_row:
            return view._replace(loadings=updates.loadings_by_row(*given, view.loadings.mean))
        w, known = updates.loadings(*given), problem.known[m]
        return view._replace(loadings=known.update(w) if known else w)

    return state._replace(views=tuple(update(m, view) for m, view in enumerate(state.views)))


def update_noise(problem: Problem, state: State) -> State:
    def update(m: int, view: View) -> View:
        scatter, prior = residual_scatter(problem, state.stats, m, view), problem.noises[m]
        return view._replace(noise=prior.given(problem.rows[m], problem.widths[m], scatter))

    return state._replace(views=tuple(update(m, view) for m, view in enumerate(state.views)))


def reparametrise(problem: Problem, state: State, shift: bool, rotate: bool) -> State:
    """The B and R moves, and then q(alpha), which R counts on."""
    grams = [v.loadings.gram(d) for v, d in zip(state.views, problem.widths, strict=True)]
    frame = reparam.identity(state.stats.uu, grams)
    if shift:
        alpha = namespace(frame.ww).stack([view.ard.precision() for view in state.views])
        known = reparam.known_moments(problem, (view.loadings for view in state.views))
        frame = reparam.shift(frame, alpha, problem.x.shape[1], known=known)
    if rotate:
        frame = reparam.rotate(frame, problem)
    elif any(isinstance(view.loadings, Spikes) for view in state.views):
        frame = sparse.rescaled(frame, problem, state.views)

    def move(m: int, view: View) -> View:
        w = view.loadings.moved(frame.forward)
        return View(w, problem.ards[m].given(w.counts(problem.widths[m]), frame.ww[m]), view.noise)

    views = tuple(move(m, view) for m, view in enumerate(state.views))
    return State(views, frame.carry(state.stats, problem.n))


def step(problem: Problem, scheme: Scheme, state: State) -> tuple[State, Array]:
    """One iteration, and the bound after it."""
    state = update_loadings(problem, state, scheme.by_row)
    state = update_noise(problem, state)
    state = reparametrise(problem, state, scheme.shift, scheme.rotate)
    state = update_latent(problem, state)
    return state, bound(problem, *state)


class Engine(NamedTuple):
    """The `states` to start from; a `step(scheme, state)`; a state `resumed` with other views;
    and the `q` of a state."""

    states: Iterator[Any]
    step: Callable[[Scheme, Any], tuple]
    resumed: Callable[[Any, tuple[View, ...]], Any]
    q: Callable[[Any], MeanField]


def conjugate(data: Compressed, spec: Spec, k: int) -> Engine:
    how, (narrow, widen), widths = spec.climbing, _narrowed(data, spec), data.true_widths
    problem = chunked(pose(narrow, spec.noise, spec.hyper, widths))

    def q(state: State) -> MeanField:
        return MeanField.of(tuple(map(_widened, state.views, widen)), data, spec)

    def resumed(_: State | None, views: tuple[View, ...]) -> State:
        return State(views, latent.expect(problem, expectations(problem, views)))

    if spec.init:
        states: Iterator[State] = iter([resumed(None, spec.init.factors(data, problem, k))])
    else:
        whiten, columns = spec.noise.correlated, sum(widths)
        zs = starts(narrow, k, how.starts, spec.start_seed, whiten, how.random_starts, columns)
        states = map(partial(init, problem), zs)
    return Engine(states, partial(step, problem), resumed, q)


def _narrowed(data: Compressed, spec: Spec) -> tuple[Compressed, list[tuple]]:
    """Noise of one level sees a view only through Y Y', so columns compress just as rows do.

    Also returns, for each view, the matrices that map the narrow view's W back.
    """
    ys = list(data.ys)
    widen: list[tuple] = [()] * len(ys)
    for m, y in enumerate(data.ys):
        by_column = data.intercepts or spec.init or spec.hyper[m].known or any(spec.sparse)
        if spec.noise.pooled and not by_column and y.shape[1] > 2 * len(y):
            vectors, values = principal(y)
            ys[m], widen[m] = vectors * values, (y.T, vectors / values)
    return data._replace(ys=tuple(ys)), widen


def _widened(view: View, maps: tuple) -> View:
    if not maps:
        return view
    mean = maps[0] @ (maps[1] @ view.loadings.mean)
    return view._replace(loadings=view.loadings._replace(mean=mean))
