"""JAX hangs in a child that was forked after its threads had started. Say so instead."""

import os
import sys

from pcca.errors import InputError

_threads_lost = False


def _after_fork() -> None:
    global _threads_lost
    # JAX has no public way to ask this that does not also start it.
    bridge = sys.modules.get("jax._src.xla_bridge")
    _threads_lost = getattr(bridge, "backends_are_initialized", bool)()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def check_jax_can_run(method: str) -> None:
    if _threads_lost:
        raise InputError(
            f"method {method!r} would hang here, as this process was forked from one that had "
            "used JAX; start workers with multiprocessing.get_context('spawn'), or with joblib"
        )
