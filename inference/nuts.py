"""NumPyro's No-U-Turn sampler, compiled once, with a thread for each chain."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Any

import jax
import numpy as np
from jax import lax
from numpyro.infer import init_to_value
from numpyro.infer.hmc import hmc
from numpyro.infer.util import initialize_model

Sites = dict[str, np.ndarray]
_BATCH = 10


def run(
    model: Callable,
    arguments: tuple,
    start: Sites,
    *,
    chains: int,
    warmup: int,
    draws: int,
    target_accept: float,
    seed: int,
    advance: Callable[[int], object] = lambda steps: None,
) -> tuple[Sites, Sites]:
    """The sites' draws and the sampler's statistics, with leading axes (chain, draw).

    Chains begin scattered around `start`; sites that it leaves out begin at random.
    """
    with jax.enable_x64(True):
        key = jax.random.key(seed)
        info = initialize_model(
            key, model, init_strategy=init_to_value(values=start), model_args=arguments
        )
        init, sample = hmc(info.potential_fn, algo="NUTS")
        rng = np.random.default_rng(seed)

        def begin(key: jax.Array) -> Any:
            z = jax.tree.map(lambda a: a + rng.normal(0, 0.1, a.shape), info.param_info.z)
            return init(z, warmup, target_accept_prob=target_accept, rng_key=key)

        def advance_once(state: Any, _: None) -> tuple[Any, tuple[dict, dict]]:
            state = sample(state)
            stats = {
                "diverging": state.diverging,
                "energy": state.energy,
                "lp": -state.potential_energy,
                "n_steps": state.num_steps,
                "acceptance_rate": state.accept_prob,
                "step_size": state.adapt_state.step_size,
            }
            return state, (info.postprocess_fn(state.z), stats)

        states = list(map(begin, jax.random.split(key, chains)))
        scan = jax.jit(lambda state: lax.scan(advance_once, state, length=_BATCH))
        batch, stop = scan.lower(states[0]).compile(), Event()

    def chain(state: Any) -> tuple[Sites, Sites]:
        parts = []
        with jax.enable_x64(True):
            for done in range(0, warmup + draws, _BATCH):
                state, path = jax.block_until_ready(batch(state))
                kept = slice(max(warmup - done, 0), warmup + draws - done)
                parts.append(jax.tree.map(lambda a, kept=kept: np.array(np.asarray(a)[kept]), path))
                advance(min(_BATCH, warmup + draws - done))
                if stop.is_set():
                    break
        return jax.tree.map(lambda *a: np.concatenate(a), *parts)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        try:
            return jax.tree.map(lambda *a: np.stack(a), *pool.map(chain, states))
        finally:
            stop.set()  # so that an interrupt does not wait for the chains to finish
