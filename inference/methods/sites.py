"""Between a NumPyro model's sites and the parameters that the rest of the package reads."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.infer.util import compute_log_probs

from pcca.inference.methods.traced import PROGRAMS_KEPT, Traced, trace
from pcca.inference.parts import forms
from pcca.inference.posterior import Params, Posterior, Sites, ViewParams


def shapes(model: Callable, arguments: tuple) -> dict[str, tuple[int, ...]]:
    """Of the model's sites, without computing them."""

    def values() -> dict[str, Any]:
        sites = handlers.trace(handlers.seed(model, 0)).get_trace(*arguments)
        return {n: s["value"] for n, s in sites.items() if s["type"] in ("sample", "deterministic")}

    with jax.enable_x64(True):
        return {name: value.shape for name, value in jax.eval_shape(values).items()}


def to_params(
    sites: Sites, n_views: int, p: int, ones: bool = False, means: bool = False
) -> Params:
    """From `w_m`, and `noise_m` as a matrix or its diagonal. With `ones`, x ends in them;
    with `means`, those are the sites `mu_m`."""

    def view(m: int) -> ViewParams:
        w, noise = sites[f"w_{m}"], sites[f"noise_{m}"]
        w = np.concatenate([np.roll(w[..., :p], int(ones), axis=-1), w[..., p:]], axis=-1)
        noise = noise if noise.ndim == w.ndim else noise[..., None]
        own = ViewParams.from_weights(w, noise, p, int(ones))
        return own._replace(mean=sites[f"mu_{m}"]) if means else own

    return tuple(map(view, range(n_views)))


def from_fit(start: Posterior) -> Sites:
    """Starting values for the sites of the built-in parts."""
    sites = {}
    for m, view in enumerate(start.point):
        sites[f"w_{m}"], sites[f"mu_{m}"] = view.weights(), view.mean
        sites[f"psi_{m}"] = forms.times(view.noise, np.eye(len(view.mean)))
        if start.factors is not None:
            _, ard, noise = start.factors.views[m]
            sites[f"alpha_{m}"] = ard.free.precision()
            sites[f"{noise.site}_{m}"] = noise.site_value(view.noise)
    return sites


@lru_cache(PROGRAMS_KEPT)
def _mapped(function: Traced) -> Callable:
    return jax.jit(lambda data, each: jax.lax.map(lambda own: function.call(data, *own), each))


def _over_draws(function: Callable, sites: Sites) -> Any:
    """Map over (chain, draw), one draw at a time to spare memory."""
    shape = next(iter(sites.values())).shape[:2]
    flat = {name: own.reshape(np.prod(shape), *own.shape[2:]) for name, own in sites.items()}
    with jax.enable_x64(True):
        each = (np.arange(np.prod(shape)), flat)
        one, data = trace(function, *jax.tree.map(lambda a: a[0], each))
        out = _mapped(one)(data, each)
        return jax.tree.map(lambda a: np.asarray(a).reshape(*shape, *a.shape[1:]), out)


def log_prior(model: Callable, arguments: tuple, sites: Sites) -> Sites:
    """For each sampled site outside the rows' plate."""

    def one(_: jax.Array, values: dict) -> dict:
        densities, seen = compute_log_probs(model, arguments, {}, values)
        latent = [name for name in densities if not seen[name]["is_observed"]]
        return {name: densities[name] for name in latent if not seen[name]["cond_indep_stack"]}

    return _over_draws(one, sites)


def pointwise(model: Callable, arguments: tuple, sites: Sites, seed: int) -> tuple:
    """Each row's log density, and simulated rows with the views side by side."""
    n_rows = len(arguments[0])

    def one(index: jax.Array, values: dict) -> tuple:
        densities, seen = compute_log_probs(model, arguments, {}, values, sum_log_prob=False)
        observed = [name for name in densities if seen[name]["is_observed"]]
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), index), len(observed))
        fresh = [seen[name]["fn"].sample(key) for name, key in zip(observed, keys, strict=True)]
        density = sum(densities[name].reshape(n_rows, -1).sum(axis=1) for name in observed)
        return density, jnp.concatenate([own.reshape(n_rows, -1) for own in fresh], axis=1)

    return _over_draws(one, sites)


def from_guide(
    model: Callable, guide: Callable, params: dict, arguments: tuple, count: int, seed: int
) -> tuple[Sites, np.ndarray]:
    """Draws of all the model's unobserved sites as four chains, and log p - log q at each."""

    def one(index: jax.Array, _: dict) -> tuple:
        seeded = handlers.seed(guide, jax.random.fold_in(jax.random.key(seed), index))
        log_q, drawn = compute_log_probs(seeded, arguments, {}, params)
        log_p, seen = compute_log_probs(handlers.replay(model, drawn), arguments, {}, {})
        kept = {n: s for n, s in seen.items() if s["type"] != "plate" and not s.get("is_observed")}
        return {n: s["value"] for n, s in kept.items()}, sum(log_p.values()) - sum(log_q.values())

    return _over_draws(one, {"": np.zeros((4, count // 4))})
