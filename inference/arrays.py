"""One spelling for NumPy and JAX, so that each update is written once."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from importlib import import_module
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Array = Any
LOG_2PI = float(np.log(2 * np.pi))
_PLAIN = (np.ndarray, np.generic, float, int, type(None))
# Products of smaller tables end within milliseconds. On a busy machine, BLAS can wait ten times
# as long for each of its threads, so those get one, and independent pieces run side by side.
_WORTH_THREADS = 4_000_000
_LEAST_PIECE = 30_000  # cells; with fewer, threads would only take turns at Python's lock
_IN_CACHE = 250_000  # values of a stack of small matrices to work on at a time
_MOST_WORKERS = 4  # each holds a piece's arrays, and Python's own share leaves little for a fifth
_workers: ContextVar[int | None] = ContextVar("workers", default=None)
_T = TypeVar("_T")


def namespace(*arrays: Array) -> Any:
    """NumPy, unless one of the arrays is another library's."""
    for array in arrays:
        if not isinstance(array, _PLAIN):
            return array.__array_namespace__()
    return np


@cache
def special(xp: Any) -> Any:
    """The special functions that go with a namespace."""
    return import_module("scipy.special" if xp is np else "jax.scipy.special")


def _lower_inverses(lower: np.ndarray) -> np.ndarray:
    """A row of all of them at a time. LAPACK takes five times as long over many small ones."""
    out, inverse = np.zeros(lower.shape), 1 / lower.diagonal(axis1=1, axis2=2)
    for i in range(lower.shape[-1]):
        out[:, i, i] = 1
        out[:, i, :i] = -np.einsum("nj,njk->nk", lower[:, i, :i], out[:, :i, :i])
        out[:, i, : i + 1] *= inverse[:, i, None]
    return out


def inverse_root(precision: Array) -> tuple[Array, Array]:
    """R with R R' = precision^-1, and log det R, for one matrix or a stack."""
    xp = namespace(precision)
    if xp is np and precision.ndim == 3 and precision[1:].size > 2 * _IN_CACHE:
        parts = np.array_split(precision, min(precision.size // _IN_CACHE, len(precision)))
        roots, logdets = zip(*side_by_side(inverse_root, parts, parts[0].size), strict=True)
        return np.concatenate(roots), np.concatenate(logdets)
    lower = xp.linalg.cholesky(precision)
    many = xp is np and lower.ndim == 3 and len(lower) > 10 * lower.shape[-1]
    return (_lower_inverses if many else xp.linalg.inv)(lower).mT, -xp.log(
        lower.diagonal(axis1=-2, axis2=-1)
    ).sum(axis=-1)


def invert(positive: Array) -> Array:
    root, _ = inverse_root(positive)
    return root @ root.mT


@cache
def triangle_of(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows and columns of a symmetric matrix's distinct entries, and each entry's place among
    them. Sums of many such matrices then cost half."""
    (rows, columns), place = np.triu_indices(size), np.empty((size, size), int)
    place[rows, columns] = place[columns, rows] = np.arange(len(rows))
    return rows, columns, place


def trailing(block: Array, size: int) -> Array:
    """A square matrix of zeros that ends in `block`."""
    place = np.eye(size)[:, size - len(block) :]
    return place @ block @ place.T


def block_diag(*squares: np.ndarray) -> np.ndarray:
    """As SciPy's, which takes ten times as long on small matrices."""
    edges = [0, *accumulate(map(len, squares))]
    out = np.zeros((edges[-1], edges[-1]))
    for square, (start, stop) in zip(squares, pairwise(edges), strict=True):
        out[start:stop, start:stop] = square
    return out


def add_at(size: int, index: np.ndarray, values: Array) -> Array:
    """A vector with the sum of the values that have each index."""
    xp = namespace(values)
    if xp is np:
        return np.bincount(index.ravel(), values.ravel(), size)
    return xp.zeros(size).at[index].add(values)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _allowed() -> int:
    """As many threads as the user lets BLAS have."""
    blas = _thread_pools().select(user_api="blas").info
    return _workers.get() or min((own["num_threads"] for own in blas()), default=1)


@contextmanager
def threads_for(cells: float) -> Iterator[None]:
    """One BLAS thread, unless the largest single table has so many `cells` that more pay."""
    token = _workers.set(allowed := _allowed())
    try:
        with _thread_pools().limit(
            limits=1 if cells < _WORTH_THREADS else allowed, user_api="blas"
        ):
            yield
    finally:
        _workers.reset(token)


def side_by_side(function: Callable[..., _T], items: Iterable[Any], cells: float) -> list[_T]:
    """`map` over pieces of work of about so many `cells`, on threads where that pays."""
    items = list(items)
    if cells >= _WORTH_THREADS:  # such a piece would keep Ctrl-C waiting, and hold much memory
        with threads_for(cells):
            return list(map(function, items))
    if len(items) < 2 or cells < _LEAST_PIECE or (workers := min(_allowed(), _MOST_WORKERS)) < 2:
        return list(map(function, items))

    def alone(item: Any) -> _T:
        _workers.set(1)
        return function(item)

    with threads_for(0), ThreadPoolExecutor(workers) as pool:
        try:
            # Each runs in the caller's context, which holds NumPy's handling of errors.
            started = [pool.submit(copy_context().run, alone, item) for item in items]
            return [own.result() for own in started]
        finally:
            pool.shutdown(cancel_futures=True)
