"""Using several cores: BLAS's threads for large tables, and our own for independent pieces."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from threading import Event
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

# Products of smaller tables end within milliseconds. On a busy machine, BLAS can wait ten times
# as long for each of its threads, so those get one, and independent pieces run side by side.
_WORTH_THREADS = 4_000_000
_LEAST_PIECE = 30_000  # cells; with fewer, threads would only take turns at Python's lock
_MOST_WORKERS = 4  # each holds a piece's arrays, and Python's own share leaves little for a fifth
_T = TypeVar("_T")

# In a worker, what says that nobody waits for its piece any more.
_abandoned: ContextVar[Event | None] = ContextVar("abandoned", default=None)
# BLAS has one setting for the process, and users' threads need not end in the order they began.
# So each block in progress is listed, with the user's setting and its own.
_blocks: list[tuple[int, int]] = []


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _allowed() -> int:
    """As many threads as the user lets BLAS have."""
    for usual, _ in _blocks[:1]:
        return usual
    return min((own["num_threads"] for own in _blas().info()), default=1)


@contextmanager
def threads_for(cells: float) -> Iterator[None]:
    """One BLAS thread, unless the largest single table has so many `cells` that more pay."""
    usual = _allowed()
    _blocks.append(own := (usual, 1 if cells < _WORTH_THREADS or _abandoned.get() else usual))
    try:
        _blas().limit(limits=own[1])
        yield
    finally:
        # By identity, since equal blocks may lie further out.
        _blocks[:] = left = [block for block in _blocks if block is not own]
        _blas().limit(limits=left[-1][1] if left else usual)


def stop_if_abandoned() -> None:
    """Ctrl-C reaches only the main thread, so long work in a piece asks here."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise CancelledError


def side_by_side(function: Callable[..., _T], items: Iterable[Any], cells: float) -> list[_T]:
    """`map` over pieces of work of about so many `cells`, on threads where that pays."""
    stop_if_abandoned()
    items, abandoned = list(items), Event()
    if cells >= _WORTH_THREADS:  # such pieces would hold much memory
        with threads_for(cells):
            return list(map(function, items))
    if len(items) < 2 or cells < _LEAST_PIECE or _abandoned.get() or _allowed() < 2:
        return list(map(function, items))

    def piece(item: Any) -> _T:
        _abandoned.set(abandoned)
        stop_if_abandoned()
        return function(item)

    with threads_for(0), ThreadPoolExecutor(min(_allowed(), _MOST_WORKERS)) as pool:
        try:
            # Each runs in the caller's context, which holds NumPy's handling of errors.
            started = [pool.submit(copy_context().run, piece, item) for item in items]
            return [own.result() for own in started]
        finally:
            abandoned.set()
