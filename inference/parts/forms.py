"""A symmetric matrix over a view's d columns, stored as no more than it needs: all of it (d, d),
its diagonal (d, 1), or one number (1, 1). Leading axes, if any, count draws."""

import numpy as np

from pcca.inference.arrays import Array, invert, namespace


def is_dense(matrix: Array) -> bool:
    return matrix.shape[-1] != 1


def times(matrix: Array, other: Array) -> Array:
    """`matrix @ other`."""
    return matrix @ other if is_dense(matrix) else matrix * other


def inverse(matrix: Array) -> Array:
    return invert(matrix) if is_dense(matrix) else 1 / matrix


def diagonal(matrix: Array) -> Array:
    """As a column."""
    return matrix.diagonal(axis1=-2, axis2=-1)[..., None] if is_dense(matrix) else matrix


def eigen(matrix: Array) -> tuple[Array, Array | None]:
    """Eigenvalues as a column, and eigenvectors; None if they are the columns themselves."""
    if not is_dense(matrix):
        return matrix, None
    values, vectors = namespace(matrix).linalg.eigh(matrix)
    return values[..., None], vectors


def over_rows(values: Array, width: int) -> Array:
    """The sum over a view's columns, where a single row of `values` stands for all of them."""
    return width * values[0] if len(values) == 1 else values.sum(axis=0)


# The rest are for NumPy, and for a matrix that has a row for every column.


def solve(matrix: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.linalg.solve(matrix, other) if is_dense(matrix) else other / matrix


def logdet(matrix: np.ndarray) -> np.ndarray:
    return np.linalg.slogdet(matrix)[1] if is_dense(matrix) else np.log(matrix).sum((-2, -1))


def root(matrix: np.ndarray) -> np.ndarray:
    return np.linalg.cholesky(matrix) if is_dense(matrix) else np.sqrt(matrix)


def select(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    rows = matrix[..., columns, :]
    return rows[..., columns] if is_dense(matrix) else rows


def between(matrix: np.ndarray, rows: np.ndarray, others: np.ndarray) -> np.ndarray | None:
    """A block off the diagonal; None if it is zero."""
    return matrix[..., rows[:, None], others] if is_dense(matrix) else None


def unpredictable(matrix: np.ndarray, more: np.ndarray, less: np.ndarray) -> np.ndarray:
    """Each column's own variance. For a dense matrix, that is what the other columns cannot
    predict under `matrix + more more' - less less'`."""
    if not is_dense(matrix):
        return matrix[:, 0]
    return 1 / np.diag(np.linalg.inv(matrix + more @ more.T - less @ less.T))
