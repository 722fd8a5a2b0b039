"""Functions that are equal when they do the same sums, so that compiled code can be reused.

A model is traced anew for each fit. Knowing it by its identity would be quicker, but would miss a
change in a variable that it reads, such as a notebook's slider.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax

# Enough for a few models under comparison; each program holds megabytes.
PROGRAMS_KEPT = 8


@dataclass(frozen=True)
class Traced:
    """`call(data, *arguments)`, known by the text of its program."""

    key: tuple
    call: Callable[..., Any] = field(compare=False)


def trace(function: Callable[..., Any], *example: Any) -> tuple[Traced, list]:
    """The function without the arrays that it closes over, and those arrays as its `data`."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*example)
    program, tree = closed.jaxpr, jax.tree.structure(shapes)

    def call(data: list, *arguments: Any) -> Any:
        return jax.tree.unflatten(
            tree, jax.core.eval_jaxpr(program, data, *jax.tree.leaves(arguments))
        )

    text = jax.jit(call, keep_unused=True).lower(closed.consts, *example).as_text()
    return Traced((text, jax.tree.structure(example), tree), call), jax.device_put(closed.consts)
