"""The one loop that runs an ascent, owns its limits and says why it stopped."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


class Stopping(NamedTuple):
    """Stop once a step gains less than `absolute + relative * |objective|`."""

    absolute: float
    relative: float = 0.0


class Ascent(NamedTuple):
    """The last state, the objective after each step, and whether the steps had become small."""

    state: Any
    objective: np.ndarray
    converged: bool


def ascend(
    step: Callable[[Any], tuple[Any, Array]], state: Any, stop: Stopping, limit: int
) -> tuple[Any, Array, Array, Array]:
    """Apply `step`, which returns a state and its objective, inside compiled code."""

    def unfinished(carry: tuple[Any, Array, Array, Array]) -> Array:
        _, trace, count, converged = carry
        return (count == 0) | ((count < limit) & ~converged & jnp.isfinite(trace[count - 1]))

    def advance(carry: tuple[Any, Array, Array, Array]) -> tuple[Any, Array, Array, Array]:
        state, trace, count, _ = carry
        state, value = step(state)
        small = value - trace[count - 1] < stop.absolute + stop.relative * jnp.abs(value)
        return state, trace.at[count].set(value), count + 1, small & (count > 0)

    start = (state, jnp.zeros(limit), jnp.array(0), jnp.array(False))
    return lax.while_loop(unfinished, advance, start)


def collect(result: tuple[Any, Array, Array, Array]) -> Ascent:
    """Bring the result of `ascend` back to NumPy."""
    state, trace, count, converged = jax.tree.map(np.asarray, result)
    return Ascent(state, trace[:count].copy(), bool(converged))


def best(ascents: list[Ascent]) -> Ascent:
    """The start that ended highest."""
    finite = [a for a in ascents if np.isfinite(a.objective[-1])]
    if not finite:
        raise FloatingPointError("the objective was not finite from any start")
    return max(finite, key=lambda a: a.objective[-1])
