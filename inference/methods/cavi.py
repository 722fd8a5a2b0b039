"""Coordinate ascent for BPCCA and GSPCCA (supplements B and C)."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pcca.inference.arrays import Array, invert, namespace
from pcca.inference.data.compressed import Compressed
from pcca.inference.linalg import count_spikes, principal
from pcca.inference.methods import latent, reparam, updates
from pcca.inference.methods.bound import View, bound, residual_scatter
from pcca.inference.methods.iterate import Stopping, ascend, best
from pcca.inference.methods.mean_field import MeanField
from pcca.inference.methods.problem import Problem, pose
from pcca.inference.methods.start import starts
from pcca.inference.methods.updates import Given, Statistics
from pcca.inference.parts import forms
from pcca.inference.parts.gamma import Gamma
from pcca.inference.parts.loadings import Loadings
from pcca.inference.posterior import Posterior
from pcca.inference.spec import Scheme, Spec

FIRST_BOUND = 10  # the paper's K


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
        if by_row:
            return view._replace(loadings=updates.loadings_by_row(*given, view.loadings.mean))
        return view._replace(loadings=updates.loadings(*given))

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
        frame = reparam.shift(frame, alpha, problem.x.shape[1])
    if rotate:
        frame = reparam.rotate(frame, problem)

    def move(m: int, view: View) -> View:
        w, t = view.loadings, frame.forward
        ard = problem.ards[m].given(problem.widths[m], frame.ww[m])
        return View(w._replace(mean=w.mean @ t, basis=t.T @ w.basis), ard, view.noise)

    views = tuple(move(m, view) for m, view in enumerate(state.views))
    return State(views, frame.carry(state.stats, problem.n))


def step(problem: Problem, scheme: Scheme, state: State) -> tuple[State, Array]:
    """One iteration, and the bound after it."""
    state = update_loadings(problem, state, scheme.by_row)
    state = update_noise(problem, state)
    state = reparametrise(problem, state, scheme.shift, scheme.rotate)
    state = update_latent(problem, state)
    return state, bound(problem, *state)


def run(
    data: Compressed, spec: Spec, k: int, go_on: Callable[[MeanField], bool] = lambda q: True
) -> Posterior:
    """Climb from each start with `k` factors, and keep the best.

    `go_on` sees each start's result, and can call off the rest.
    """
    how, columns = spec.climbing, sum(data.widths)
    absolute = Stopping(how.tolerance * data.n * columns)
    stop = Stopping(0.0, how.tolerance) if how.relative else absolute
    narrow, widen = _narrowed(data, spec)
    problem = pose(narrow, spec.noise, spec.hyper, data.widths)
    whiten, random = spec.noise.correlated, how.random_starts
    climb, ascents = partial(step, problem, how.scheme), []
    with spec.track(f"Fitting with up to {k} factors", how.starts) as advance:
        for z in starts(narrow, k, how.starts, spec.seed, whiten, random, columns):
            ascent = ascend(climb, init(problem, z), stop, how.max_iterations)
            q = MeanField.of(tuple(map(_widened, ascent.state.views, widen)), data, spec)
            ascents.append(ascent._replace(state=q))
            advance(1)
            if np.isfinite(ascent.objective[-1]) and not go_on(q):
                ascents = ascents[-1:]
                break
            ends = np.sort([-a.objective[-1] for a in ascents])
            if how.until_repeated and len(ends) > 1 and ends[1] - ends[0] < 10 * stop.absolute:
                break
    q, objective, converged = best(ascents)
    return q.posterior(objective, converged, objective[-1])


def fit(data: Compressed, spec: Spec, n_shared: int = 0) -> Posterior:
    """Without a bound on the factors, double one until some go unused.

    `n_shared` is how many the tests support. Under full noise, no others are needed.
    """
    if spec.n_components is not None:
        return run(data, spec, spec.n_components)
    most = spec.most_components(data.widths, data.residual_df)

    def has_room(q: MeanField) -> bool:
        return k == most or spec.noise.correlated or not q.active().all()

    def doubled(needed: int) -> int:
        return min(most, FIRST_BOUND * 2 ** max(0, int(np.ceil(np.log2(needed / FIRST_BOUND)))))

    k = doubled(n_shared + 1)
    while not has_room((posterior := run(data, spec, k, has_room)).factors):
        residuals = np.hstack(data.residuals())
        shape, values = (data.residual_df, residuals.shape[1]), principal(residuals, 10 * k)[1]
        k = doubled(max(k + 1, count_spikes(values, shape, np.sum(residuals**2)) // 2))
    return posterior


def _narrowed(data: Compressed, spec: Spec) -> tuple[Compressed, list[tuple]]:
    """Noise of one level sees a view only through Y Y', so columns compress just as rows do.

    Also returns, for each view, the matrices that map the narrow view's W back.
    """
    ys = list(data.ys)
    widen: list[tuple] = [()] * len(ys)
    for m, y in enumerate(data.ys):
        if spec.noise.pooled and not data.intercepts and y.shape[1] > 2 * len(y):
            vectors, values = principal(y)
            ys[m], widen[m] = vectors * values, (y.T, vectors / values)
    return data._replace(ys=tuple(ys)), widen


def _widened(view: View, maps: tuple) -> View:
    mean = maps[0] @ (maps[1] @ view.loadings.mean) if maps else view.loadings.mean
    return view._replace(loadings=view.loadings._replace(mean=mean))
