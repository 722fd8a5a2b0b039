"""Coordinate ascent for BPCCA and GSPCCA (supplements B and C)."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pcca.inference import gaps, reparam, updates
from pcca.inference.bound import bound, residual_scatter
from pcca.inference.compress import Compressed, principal
from pcca.inference.factors import Gamma, Latent, Loadings, NoiseKind, Statistics, View, invert
from pcca.inference.iterate import Ascent, Stopping, ascend, best, collect
from pcca.inference.params import Params, ViewParams
from pcca.inference.problem import Problem, padded, pose
from pcca.inference.start import starts
from pcca.models.priors import Hyper


class Scheme(NamedTuple):
    """Which steps an iteration takes. `by_row` is the paper's q(W) for full noise."""

    shift: bool = True
    rotate: bool = True
    by_row: bool = False


class Settings(NamedTuple):
    """`tolerance` is in nats for each cell of the views, or a share of the bound if `relative`.

    With `until_repeated`, restarts end once two have reached the same, highest bound.
    """

    starts: int = 3
    random_starts: bool = False
    tolerance: float = 1e-6
    relative: bool = False
    max_iterations: int = 5000
    scheme: Scheme = Scheme()
    until_repeated: bool = False


class State(NamedTuple):
    views: tuple[View, ...]
    stats: Statistics

    def params(self, p: int) -> Params:
        """W at its mean, and the noise at the inverse of its mean precision."""
        views = self.views
        return tuple(ViewParams.from_weights(v.loadings.mean, v.noise.estimate(), p) for v in views)

    def active(self, p: int, widths: tuple[int, ...]) -> np.ndarray:
        """Which latent columns some view uses: there, most of <w'w> comes from the mean."""
        shares = []
        for (w, _, _), width in zip(self.views, widths, strict=True):
            spread = w.basis**2 @ w.variance.mean(axis=0) * width
            shares.append(np.sum(w.mean**2, axis=0) / spread)
        return np.max(shares, axis=0)[p:] > 0.5


def init(problem: Problem, z: Array) -> State:
    """From a guess at Z: broad priors on W, and noise at a tenth of each view's variance."""
    covariance = 1e-3 * jnp.eye(z.shape[1])
    stats = updates.statistics(problem, z, covariance)
    if problem.gaps is not None:
        each = jnp.tile(covariance, (len(problem.gaps.counts), 1, 1))
        stats = stats._replace(by_view=gaps.second_moments(problem, z, each)[1:])
    views = []
    for m, (yu, yy) in enumerate(zip(stats.yu, stats.yy, strict=True)):
        n, width, uu = problem.view_rows(m), problem.widths[m], stats.uu_of(m)
        variance = (jnp.trace(yy) if problem.kind == "full" else yy.sum()) / (n * width)
        noise = updates.noise(problem.hyper[m], n, width, yy / 10, problem.kind)
        mean = yu @ invert(uu + 1e-6 * jnp.diag(jnp.diag(stats.uu)))
        loadings = Loadings(mean, jnp.eye(len(uu)), jnp.ones((len(yy), len(uu))))
        ard = Gamma(jnp.ones(()), jnp.full(len(uu), variance))
        views.append(View(loadings, ard, noise))
    return State(tuple(views), stats)


def expectations(problem: Problem, views: tuple[View, ...]) -> tuple[list, list, list]:
    """Each view's <W> and <Psi^-1>, and <W' Psi^-1 W>."""
    precisions = [view.noise.precision() for view in views]
    grams = [v.loadings.gram(problem.widths[m], precisions[m]) for m, v in enumerate(views)]
    return [view.loadings.mean for view in views], precisions, grams


def latent(problem: Problem, views: tuple[View, ...]) -> Latent:
    """The best q(z) of a complete row, given the other factors."""
    return updates.latent(*expectations(problem, views), problem.x.shape[1])


def update_latent(problem: Problem, state: State) -> State:
    if problem.gaps is not None:
        return state._replace(stats=gaps.expect(problem, *expectations(problem, state.views)))
    q = latent(problem, state.views)
    z = q.mean(problem.x, problem.ys)
    return state._replace(stats=updates.statistics(problem, z, q.covariance))


def update_loadings(problem: Problem, state: State, by_row: bool = False) -> State:
    def update(m: int, view: View) -> View:
        stats = state.stats
        given = (stats.uu_of(m), stats.yu[m], view.ard.precision(), view.noise.precision())
        if by_row and problem.kind == "full":
            return view._replace(loadings=updates.loadings_by_row(*given, view.loadings.mean))
        return view._replace(loadings=updates.loadings(*given))

    return state._replace(views=tuple(update(m, view) for m, view in enumerate(state.views)))


def update_ard(problem: Problem, state: State) -> State:
    def update(view: View, hyper: Hyper, width: Array) -> View:
        return view._replace(ard=updates.ard(hyper, width, view.loadings.gram(width)))

    return state._replace(views=tuple(map(update, state.views, problem.hyper, problem.widths)))


def update_noise(problem: Problem, state: State) -> State:
    def update(m: int, view: View) -> View:
        residual = residual_scatter(problem, state.stats, m, view)
        hyper, n, width = problem.hyper[m], problem.view_rows(m), problem.widths[m]
        return view._replace(noise=updates.noise(hyper, n, width, residual, problem.kind))

    return state._replace(views=tuple(update(m, view) for m, view in enumerate(state.views)))


def reparametrise(problem: Problem, state: State, shift: bool, rotate: bool) -> State:
    """The B and R moves. R counts on q(alpha) following it, so that is updated here too."""
    grams = [v.loadings.gram(d) for v, d in zip(state.views, problem.widths, strict=True)]
    frame = reparam.identity(state.stats.uu, grams)
    if shift:
        alpha = jnp.stack([view.ard.precision() for view in state.views])
        frame = reparam.shift(frame, alpha, problem.x.shape[1])
    if rotate:
        frame = reparam.rotate(frame, problem)

    def move(view: View) -> View:
        w, t = view.loadings, frame.forward
        return view._replace(loadings=w._replace(mean=w.mean @ t, basis=t.T @ w.basis))

    moved = State(tuple(map(move, state.views)), frame.carry(state.stats, problem.n))
    return update_ard(problem, moved)


def step(problem: Problem, scheme: Scheme, state: State) -> tuple[State, Array]:
    """One iteration, and the bound after it."""
    state = update_loadings(problem, state, scheme.by_row)
    state = update_noise(problem, state)
    state = reparametrise(problem, state, scheme.shift, scheme.rotate)
    state = update_latent(problem, state)
    return state, bound(problem, *state)


@partial(jax.jit, static_argnames=("scheme", "limit"))
def _climb(problem: Problem, z: Array, stop: Stopping, scheme: Scheme, limit: int) -> tuple:
    state = init(problem, z)
    if problem.kind == "full" and not scheme.by_row:
        state = update_loadings(problem, state)  # gives q(W) the mixing that the loop carries
    return ascend(partial(step, problem, scheme), state, stop, limit)


def run(
    data: Compressed,
    kind: NoiseKind,
    hyper: tuple[Hyper, ...],
    n_components: int,
    settings: Settings,
    seed: int = 0,
    go_on: Callable[[State], bool] = lambda state: True,
) -> Ascent:
    """Climb from each start, and keep the best. Its `state` is a `State` of NumPy arrays.

    `go_on` sees each start's result, and can call off the rest.
    """
    cells = data.n * sum(data.widths)
    tolerance = settings.tolerance
    stop = Stopping(0.0, tolerance) if settings.relative else Stopping(tolerance * cells)
    narrow, widen = _narrowed(data, kind)
    guesses = starts(
        narrow,
        n_components,
        settings.starts,
        seed,
        columns=sum(data.widths),
        whiten=kind == "full",
        random=settings.random_starts,
    )
    ascents = []
    with jax.enable_x64(True):
        problem = pose(narrow, kind, hyper, data.widths)
        for z in guesses:
            z = padded(z, data)
            ascents.append(
                collect(_climb(problem, z, stop, settings.scheme, settings.max_iterations))
            )
            if not go_on(ascents[-1].state):
                ascents = ascents[-1:]
                break
            ends = np.sort([-a.objective[-1] for a in ascents])
            if settings.until_repeated and len(ends) > 1 and ends[1] - ends[0] < 10 * stop.absolute:
                break
    top = best(ascents)
    views = [
        view._replace(loadings=view.loadings._replace(mean=back(view.loadings.mean)))
        for view, back in zip(top.state.views, widen, strict=True)
    ]
    yu = tuple(back(own) for own, back in zip(top.state.stats.yu, widen, strict=True))
    return top._replace(state=State(tuple(views), top.state.stats._replace(yu=yu)))


def _narrowed(data: Compressed, kind: NoiseKind) -> tuple[Compressed, list[Callable]]:
    """Isotropic noise sees a view only through Y Y', so columns compress just as rows do.

    Also returns, for each view, the map from the narrow view's W back to the real one's.
    """
    ys = list(data.ys)
    widen: list[Callable] = [np.asarray] * len(ys)
    for m, y in enumerate(data.ys):
        if kind == "isotropic" and data.gaps is None and y.shape[1] > 2 * len(y):
            vectors, values = principal(y)
            ys[m], widen[m] = vectors * values, partial(_widen, y, vectors / values)
    return data._replace(ys=tuple(ys)), widen


def _widen(y: np.ndarray, inverse: np.ndarray, narrow: np.ndarray) -> np.ndarray:
    return y.T @ (inverse @ narrow)
