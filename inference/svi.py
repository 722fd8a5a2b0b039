"""Stochastic variational inference with NumPyro, in the mean-field family or any other."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro import handlers, optim
from numpyro.infer import SVI, Trace_ELBO

from pcca.inference import cavi, updates
from pcca.inference.bound import bound
from pcca.inference.compress import Compressed
from pcca.inference.factors import Latent, NoiseKind, View
from pcca.inference.guide import Guide
from pcca.inference.problem import Problem, pose
from pcca.inference.start import starts
from pcca.models.generative import Model, gaussian

STEPS = 12_000
_BATCH = 250
_PARTICLES = 4
_ROWS = 64


class Result(NamedTuple):
    """The factors, the ELBO estimate at each step, the exact bound at the end, and what one
    iteration of coordinate ascent would still add to it."""

    state: cavi.State
    objective: np.ndarray
    bound: float
    shortfall: float


def optimise(
    model: Callable,
    guide: Callable,
    arguments: tuple,
    steps: int,
    seed: int,
    rate: float = 0.03,
    advance: Callable[[int], object] = lambda steps: None,
) -> tuple[dict[str, Any], np.ndarray]:
    """The guide's parameters after Adam with a falling step size, and the ELBO at each step."""

    def step_size(step: jax.Array) -> jax.Array:
        return rate * 0.003 ** ((step / steps) ** 2)

    svi = SVI(model, guide, optim.Adam(step_size, b2=0.99), Trace_ELBO(_PARTICLES, True))
    size = min(steps, _BATCH)

    @jax.jit
    def batch(state: Any) -> tuple[Any, jax.Array]:
        return lax.scan(lambda at, _: svi.stable_update(at, *arguments), state, length=size)

    def init(key: jax.Array) -> Any:
        return svi.init(key, *arguments)

    key = jax.random.key(seed, impl="unsafe_rbg")  # the default generator doubles compile time
    # An autoguide keeps what it sees on its first call, so only our own can start compiled.
    state, trace = (jax.jit(init) if isinstance(guide, Guide) else init)(key), []
    for _ in range(steps // size):
        state, losses = batch(state)
        trace.append(-np.asarray(losses))
        advance(size)
    return jax.jit(svi.get_params)(state), np.concatenate(trace)


def _state(problem: Problem, views: tuple[View, ...], latent: Latent) -> cavi.State:
    z = latent.mean(problem.x, problem.ys)
    return cavi.State(views, updates.statistics(problem, z, latent.covariance))


@jax.jit
def _cold(problem: Problem, z: jax.Array) -> tuple[tuple[View, ...], Latent]:
    """Coordinate ascent's starting point, before any update."""
    views = []
    for view in cavi.init(problem, z).views:
        w = view.loadings
        mixing = jnp.eye(len(w.mean)) if problem.kind == "full" else None
        views.append(
            view._replace(loadings=w._replace(variance=w.variance / problem.n, mixing=mixing))
        )
    return tuple(views), cavi.latent(problem, tuple(views))


def run(
    model: Model,
    data: Compressed,
    kind: NoiseKind,
    n_components: int,
    *,
    start: cavi.State | None = None,
    steps: int = STEPS,
    seed: int = 0,
    rate: float = 0.03,
    advance: Callable[[int], object] = lambda steps: None,
) -> Result:
    """Fit coordinate ascent's family to a conjugate model by gradients, from `start` or cold.

    q(z) is linear in the row, so the ELBO's mean depends only on cross-products. A few copies
    of the compressed rows, suitably weighted, therefore stand in for the data.
    """
    assert model.hyper is not None
    copies = max(1, _ROWS // len(data.x))
    weight = data.n / (copies * len(data.x))
    x, *ys = (np.tile(a, (copies, 1)) / np.sqrt(copies * weight) for a in (data.x, *data.ys))
    weighted = replace(model, likelihood=handlers.scale(gaussian, weight))
    with jax.enable_x64(True):
        problem = pose(data, kind, model.hyper)
        if start is None:
            z = next(starts(data, n_components, 1, seed, whiten=kind == "full"))
            views, latent = _cold(problem, z)
        else:
            views, latent = start.views, cavi.latent(problem, start.views)
        guide = Guide(views, latent, kind, weight)
        arguments = (x, data.widths, n_components, ys)
        params, trace = optimise(weighted, guide, arguments, steps, seed, rate, advance)
        state, value, better = _judge(problem, *guide.factors(lambda name, *_, **__: params[name]))
        return Result(jax.tree.map(np.asarray, state), trace, float(value), float(better - value))


@jax.jit
def _judge(problem: Problem, views: tuple[View, ...], latent: Latent) -> tuple:
    state = _state(problem, views, latent)
    better = cavi.step(problem, cavi.Scheme(rotate=False), state)[1]
    return state, bound(problem, *state), better
