"""A link in a few of many columns, which their principal components would not show."""

from collections.abc import Iterator

import numpy as np
from scipy.special import betainc, ndtr

from pcca.inference.evidence.adjusted import Rows
from pcca.inference.linalg import TINY, unit_columns

_CELLS_A_STEP = 4_000_000
_MOST_UNITS = 100  # each costs a pass over all pairs of columns


def _parts(a: np.ndarray, b: np.ndarray) -> Iterator[np.ndarray]:
    """So that the matrix of all pairs of columns is never formed whole."""
    step = max(1, _CELLS_A_STEP // b.shape[1])
    return (a[:, start : start + step] for start in range(0, a.shape[1], step))


def largest(a: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
    """Each column's largest correlation with a column of the other view."""
    a, b = (unit_columns(view).astype(np.float32) for view in (a, b))
    first, second = [], np.zeros(b.shape[1])
    for part in _parts(a, b):
        cross = np.abs(part.T @ b)
        first.append(cross.max(axis=1))
        second = np.maximum(second, cross.max(axis=0))
    return [np.minimum(np.concatenate(first), 1.0, dtype=float), np.minimum(second, 1)]


def by_chance(r: np.ndarray | float, df: float, pairs: int) -> np.ndarray:
    """Bonferroni's bound on so large a correlation among so many pairs of Gaussian columns."""
    return pairs * betainc(max(df - 1, 1) / 2, 0.5, 1 - r**2)


def p_value(rows: Rows, a: np.ndarray, b: np.ndarray, top: float, level: float) -> float:
    """Of the `top` correlation. If Gaussian columns would not reach it, the same bound is taken
    under sign flips, where each pair of columns has a variance of its own."""
    if (gaussian := float(by_chance(top, rows.df, a.shape[1] * b.shape[1]))) > level:
        return min(gaussian, 1.0)
    a, b, total = unit_columns(a), unit_columns(b), 0.0
    for part in _parts(a, b):
        if rows.are_units:
            variance = (part**2).T @ b**2
        else:
            variance = sum(
                (part[own].T @ b[own]) ** 2 for own in rows.merged(_MOST_UNITS).members()
            )
        total += 2 * ndtr(-top / np.sqrt(variance * rows.n_rows / rows.df + TINY)).sum()
    return min(max(gaussian, total), 1.0)
