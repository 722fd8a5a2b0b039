"""Stochastic variational inference with NumPyro, in the mean-field family or any other."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import lax
from numpyro import handlers, optim
from numpyro.infer import SVI, Trace_ELBO

from pcca.inference.data.compressed import Compressed
from pcca.inference.methods import cavi, updates
from pcca.inference.methods.bound import View, bound
from pcca.inference.methods.guide import Guide, MeanFieldByRow
from pcca.inference.methods.mean_field import MeanField
from pcca.inference.methods.problem import pose
from pcca.inference.methods.start import starts
from pcca.inference.posterior import Posterior
from pcca.inference.spec import Scheme, Spec
from pcca.models.generative import Model, gaussian

_BATCH = 250
_PARTICLES = 4
_ROWS = 64


def optimise(
    model: Callable, guide: Callable, arguments: tuple, spec: Spec, rate: float
) -> tuple[dict[str, Any], np.ndarray]:
    """The guide's parameters after Adam with a falling step size, and the ELBO at each step."""
    steps = spec.sampling.svi_steps

    def step_size(step: jax.Array) -> jax.Array:
        return rate * 0.003 ** ((step / steps) ** 2)

    svi = SVI(model, guide, optim.Adam(step_size, b2=0.99), Trace_ELBO(_PARTICLES, True))
    size = min(steps, _BATCH)

    @jax.jit
    def batch(state: Any) -> tuple[Any, jax.Array]:
        return lax.scan(lambda at, _: svi.stable_update(at, *arguments), state, length=size)

    def init(key: jax.Array) -> Any:
        return svi.init(key, *arguments)

    # An autoguide keeps what it sees on its first call, so only our own can start compiled.
    begin, trace = jax.jit(init) if isinstance(guide, Guide | MeanFieldByRow) else init, []
    with jax.enable_x64(True), spec.track("SVI", steps) as advance:
        # The default generator doubles compile time.
        state = begin(jax.random.key(spec.seed, impl="unsafe_rbg"))
        for _ in range(steps // size):
            state, losses = batch(state)
            trace.append(-np.asarray(losses))
            advance(size)
        return jax.jit(svi.get_params)(state), np.concatenate(trace)


def _cold(view: View, n: int) -> View:
    """From coordinate ascent's starting point, before any update."""
    w = view.loadings
    mixing = np.eye(len(w.mean)) if view.noise.correlated else None
    return view._replace(loadings=w._replace(variance=w.variance / n, mixing=mixing))


def fit(
    model: Model, data: Compressed, spec: Spec, k: int, start: tuple = (), rate: float = 0.03
) -> Posterior:
    """Fit coordinate ascent's family to a conjugate model by gradients, from `start` or cold.

    q(z) is linear in the row, so the ELBO's mean depends only on cross-products. A few copies
    of the compressed rows, suitably weighted, therefore stand in for the data.
    """
    copies, p = max(1, _ROWS // len(data.x)), data.x.shape[1]
    weight = data.n / (copies * len(data.x))
    x, *ys = (np.tile(a, (copies, 1)) / np.sqrt(copies * weight) for a in (data.x, *data.ys))
    weighted = replace(model, likelihood=handlers.scale(gaussian, weight))
    problem = pose(data, spec.noise, spec.hyper)
    z = next(starts(data, k, 1, spec.seed, whiten=spec.noise.correlated))
    views = start or tuple(_cold(view, data.n) for view in cavi.init(problem, z).views)
    guide = Guide(views, updates.latent(cavi.expectations(problem, views), p), weight)
    params, trace = optimise(weighted, guide, (x, data.widths, k, ys), spec, rate)
    with jax.enable_x64(True):
        found = jax.jit(lambda own: guide.factors(lambda name, *_, **__: own[name]))(params)
        views, q = jax.tree.map(np.asarray, found)

    state = cavi.State(views, updates.statistics(problem, q.mean(data.x, data.ys), q.covariance))
    value = bound(problem, *state)
    shortfall = cavi.step(problem, Scheme(rotate=False), state)[1] - value
    # Half a nat is one standard deviation's error in one parameter.
    converged = shortfall < 0.5 + 0.002 * sum(data.widths) * (p + k)
    return MeanField.of(views, data, spec).posterior(trace, bool(converged), value)
