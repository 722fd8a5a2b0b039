"""One spelling for NumPy and JAX, so that each update is written once."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

Array = Any
LOG_2PI = float(np.log(2 * np.pi))
_PLAIN = (np.ndarray, np.generic, float, int, type(None))
# Products of smaller tables end within milliseconds, which waking a second thread can outlast.
_WORTH_THREADS = 1_000_000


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
    lower = xp.linalg.cholesky(precision)
    many = xp is np and lower.ndim == 3 and len(lower) > 10 * lower.shape[-1]
    return (_lower_inverses if many else xp.linalg.inv)(lower).mT, -xp.log(
        lower.diagonal(axis1=-2, axis2=-1)
    ).sum(axis=-1)


def invert(positive: Array) -> Array:
    root, _ = inverse_root(positive)
    return root @ root.mT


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


@contextmanager
def threads_for(cells: int) -> Iterator[None]:
    """One BLAS thread for work on a small table, where more would only cost."""
    with _thread_pools().limit(limits=1 if cells < _WORTH_THREADS else None, user_api="blas"):
        yield
