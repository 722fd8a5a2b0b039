"""Sparse matrices, of which only the part that is asked for becomes dense."""

from typing import Any

import numpy as np

from pcca.errors import InputError

MAX_DENSE_CELLS = 500_000_000


def is_sparse(value: Any) -> bool:
    """SciPy's, or AnnData's on disk."""
    return hasattr(value, "tocsr") or hasattr(value, "to_memory")


class Sparse:
    """Indexed as an array is, and gives arrays. The user's matrix is never written to."""

    def __init__(self, matrix: Any, what: str) -> None:
        matrix = matrix.to_memory() if hasattr(matrix, "to_memory") else matrix
        self.matrix, self.what = matrix.tocsr(), what
        self.shape, self.dtype = matrix.shape, matrix.dtype
        self.size = int(np.prod(matrix.shape))

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, key: Any) -> np.ndarray:
        if isinstance(key, tuple) and isinstance(key[1], int | np.integer):
            return self[key[0], [key[1]]][:, 0]
        part = self.matrix[key]
        if np.prod(part.shape) > MAX_DENSE_CELLS:
            raise InputError(
                f"{self.what} is sparse and would have over {MAX_DENSE_CELLS:,} cells when dense; "
                "select fewer columns, or pass it in chunks to pcca.digest"
            )
        return part.toarray()

    @property
    def T(self) -> "Sparse":
        return Sparse(self.matrix.T, self.what)


def without(values: np.ndarray | Sparse, places: Any, axis: int) -> np.ndarray | Sparse:
    """Less some rows or columns."""
    if not isinstance(values, Sparse):
        return np.delete(values, places, axis)
    kept = np.delete(np.arange(values.shape[axis]), places)
    return Sparse(values.matrix[:, kept] if axis else values.matrix[kept], values.what)


def blanked(values: np.ndarray | Sparse, code: float) -> np.ndarray | Sparse:
    """With NaN for the code; a copy only if it occurs."""
    if not isinstance(values, Sparse) or code == 0:
        values = values[:]
        return np.where(found, np.nan, values) if (found := values == code).any() else values
    own = values.matrix
    cells = blanked(own.data, code), own.indices, own.indptr
    return Sparse(type(own)(cells, own.shape), values.what)
