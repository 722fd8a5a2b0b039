"""The one loop that runs an ascent, owns its limits and says why it stopped."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pcca.inference.threads import stop_if_abandoned


class Stopping(NamedTuple):
    """Stop once a step gains less than `absolute + relative * |objective|`."""

    absolute: float
    relative: float = 0.0


class Ascent(NamedTuple):
    """The last state, the objective after each step, and whether the steps had become small."""

    state: Any
    objective: np.ndarray
    converged: bool


def path(step: Callable[[Any], tuple], state: Any, stop: Stopping, limit: int) -> Iterator[Ascent]:
    """Apply `step`, which returns a state and its objective. A breakdown ends in NaN."""
    trace, small = np.array([-np.inf]), False
    while len(trace) <= limit and not small and not np.isnan(trace[-1]):
        stop_if_abandoned()
        try:
            with np.errstate(divide="raise", over="raise", invalid="raise"):
                state, value = step(state)
        except (np.linalg.LinAlgError, FloatingPointError):
            value = np.nan
        small = value - trace[-1] < stop.absolute + stop.relative * abs(value)
        yield Ascent(state, (trace := np.append(trace, value))[1:], bool(small))


def ascend(step: Callable[[Any], tuple], state: Any, stop: Stopping, limit: int) -> Ascent:
    """The end of the `path`."""
    return deque(path(step, state, stop, limit), maxlen=1)[0]


def best(ascents: list[Ascent]) -> Ascent:
    """The start that ended highest."""
    finite = [a for a in ascents if np.isfinite(a.objective[-1])]
    if not finite:
        raise FloatingPointError("the objective was not finite from any start")
    return max(finite, key=lambda a: a.objective[-1])
