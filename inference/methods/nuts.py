"""NumPyro's No-U-Turn sampler, compiled once, with a thread for each chain."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from numpyro.infer import init_to_value
from numpyro.infer.hmc import hmc
from numpyro.infer.util import constrain_fn, initialize_model, potential_energy

from pcca.inference.posterior import Sites
from pcca.inference.spec import Advance, Sampling

_BATCH = 10


def run(
    model: Callable, arguments: tuple, start: Sites, how: Sampling, seed: int, advance: Advance
) -> tuple[Sites, Sites]:
    """The sites' draws and the sampler's statistics, with leading axes (chain, draw).

    Chains begin scattered around `start`; sites that it leaves out begin at random.
    """
    warmup, total = how.warmup, how.warmup + (how.draws or 0)
    init, sample = hmc(partial(potential_energy, model, arguments, {}), algo="NUTS")
    constrain = partial(constrain_fn, model, arguments, {}, return_deterministic=True)

    @jax.jit  # run eagerly, each of its many small operations would compile by itself
    def begin(key: jax.Array) -> Any:
        first, scatter, last = jax.random.split(key, 3)
        strategy = init_to_value(values=start)
        info = initialize_model(first, model, init_strategy=strategy, model_args=arguments)
        flat, unravel = ravel_pytree(info.param_info.z)
        z = unravel(flat + 0.1 * jax.random.normal(scatter, flat.shape))
        return init(z, warmup, target_accept_prob=how.target_accept, rng_key=last)

    def advance_once(state: Any, _: None) -> tuple[Any, tuple[dict, dict]]:
        state = sample(state)
        stats = {"diverging": state.diverging, "energy": state.energy, "n_steps": state.num_steps}
        stats |= {"lp": -state.potential_energy, "acceptance_rate": state.accept_prob}
        return state, (constrain(state.z), stats | {"step_size": state.adapt_state.step_size})

    with jax.enable_x64(True):
        states = list(map(begin, jax.random.split(jax.random.key(seed), how.chains)))
        if not all(np.isfinite(state.potential_energy) for state in states):
            raise FloatingPointError("the model's density is not finite at any start tried")
        scan = jax.jit(lambda state: lax.scan(advance_once, state, length=_BATCH))
        batch, stop = scan.lower(states[0]).compile(), Event()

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
