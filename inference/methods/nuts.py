"""NumPyro's No-U-Turn sampler, compiled once, with a thread for each chain."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from threading import Event
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer import init_to_value
from numpyro.infer.hmc import hmc
from numpyro.infer.util import constrain_fn, potential_energy

from pcca.inference.methods.traced import PROGRAMS_KEPT, Traced, trace
from pcca.inference.posterior import Sites
from pcca.inference.spec import Advance, Sampling

_BATCH = 10
_TRIES = 100  # at a start with a finite density, as in NumPyro


def _unconstrained(model: Callable, arguments: tuple, key: jax.Array, start: Sites) -> dict:
    started = handlers.substitute(
        handlers.seed(model, key), substitute_fn=init_to_value(values=start)
    )
    return {
        name: biject_to(site["fn"].support).inv(site["value"])
        for name, site in handlers.trace(started).get_trace(*arguments).items()
        if site["type"] == "sample" and not site["is_observed"]
    }


@lru_cache(PROGRAMS_KEPT)
def _sampler(first: Traced, energy: Traced, constrain: Traced, warmup: int, accept: float) -> tuple:
    """What begins a chain and what advances it. Each takes the three functions' data."""
    init, sample = hmc(potential_fn_gen=lambda data: partial(energy.call, data), algo="NUTS")

    def begin(data: tuple, key: jax.Array, start: Sites) -> tuple[Any, jax.Array]:
        initial, scatter, last = jax.random.split(key, 3)
        flat, unravel = ravel_pytree(first.call(data[0], initial, start))
        z = unravel(flat + 0.1 * jax.random.normal(scatter, flat.shape))
        state = init(z, warmup, target_accept_prob=accept, model_args=(data[1],), rng_key=last)
        return state, jnp.isfinite(ravel_pytree((state.potential_energy, state.z_grad))[0]).all()

    def advance_once(data: tuple, state: Any, _: None) -> tuple[Any, tuple[dict, dict]]:
        state = sample(state, model_args=(data[1],))
        stats = {"diverging": state.diverging, "energy": state.energy, "n_steps": state.num_steps}
        stats |= {"lp": -state.potential_energy, "acceptance_rate": state.accept_prob}
        stats |= {"step_size": state.adapt_state.step_size}
        return state, (constrain.call(data[2], state.z), stats)

    def batch(data: tuple, state: Any) -> Any:
        return lax.scan(partial(advance_once, data), state, length=_BATCH)

    return jax.jit(begin), jax.jit(batch)


def _begun(begin: Callable, data: tuple, key: jax.Array, start: Sites) -> Any:
    for attempt in range(_TRIES):
        state, finite = begin(data, jax.random.fold_in(key, attempt) if attempt else key, start)
        if finite:
            return state
    raise FloatingPointError("the model's density is not finite at any start tried")


def run(
    model: Callable, arguments: tuple, start: Sites, how: Sampling, seed: int, advance: Advance
) -> tuple[Sites, Sites]:
    """The sites' draws and the sampler's statistics, with leading axes (chain, draw).

    Chains begin scattered around `start`; sites that it leaves out begin at random. The same
    model with other data of the same shapes is not compiled again.
    """
    warmup, total = how.warmup, how.warmup + (how.draws or 0)
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(seed), how.chains)
        first = trace(partial(_unconstrained, model, arguments), keys[0], start)
        z = jax.eval_shape(first[0].call, first[1], keys[0], start)
        energy = trace(partial(potential_energy, model, arguments, {}), z)
        constrain = trace(partial(constrain_fn, model, arguments, {}, return_deterministic=True), z)
        functions, data = zip(first, energy, constrain, strict=True)
        begin, scan = _sampler(*functions, warmup, how.target_accept)
        states = [_begun(begin, data, key, start) for key in keys]
        batch, stop = partial(scan.lower(data, states[0]).compile(), data), Event()

    def chain(state: Any) -> tuple[Sites, Sites]:
        parts = []
        with jax.enable_x64(True):
            for done in range(0, total, _BATCH):
                state, path = jax.block_until_ready(batch(state))
                kept = slice(max(warmup - done, 0), total - done)
                parts.append(jax.tree.map(lambda a, kept=kept: np.array(np.asarray(a)[kept]), path))
                advance(min(_BATCH, total - done))
                if stop.is_set():
                    break
        return jax.tree.map(lambda *a: np.concatenate(a), *parts)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        try:
            return jax.tree.map(lambda *a: np.stack(a), *pool.map(chain, states))
        finally:
            stop.set()  # so that an interrupt does not wait for the chains to finish
