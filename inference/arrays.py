"""One spelling for NumPy and JAX, so that each update is written once."""

from functools import cache
from importlib import import_module
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from pcca.inference.threads import side_by_side

Array = Any
LOG_2PI = float(np.log(2 * np.pi))
_PLAIN = (np.ndarray, np.generic, float, int, type(None))
_IN_CACHE = 250_000  # values of a stack of small matrices to work on at a time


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
