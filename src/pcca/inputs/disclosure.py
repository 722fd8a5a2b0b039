"""Whether the sums of a digest would give a row away.

If some combination of the columns is 1 in one row and 0 in the rest, its cross-products with the
columns are that row. The row's leverage, among all the columns, is then 1.
"""

import numpy as np

from pcca.inference.data.digest import Digest, Moments
from pcca.inference.linalg import TINY

SMALLEST_GROUP = 5  # the usual floor for a published cell
_HIGHEST_LEVERAGE = 0.9  # beyond it, a row can be read to a third of a standard deviation
_ROUNDING = 1e-12  # of the largest eigenvalue: smaller ones are exact dependences


def rare_values(rows: Digest, count: int) -> np.ndarray:
    """Which of the first `count` columns have one value in all but a few rows."""
    if rows.pooled:
        # A total shows only two values that are one apart, by its mean and its variance.
        total = rows.total().packed[0].select(np.arange(count))
        share = (total.origin + total.offset) % 1
        is_flag = np.isclose(total.scatter.diagonal(), total.n_rows * share * (1 - share))
        others = is_flag * total.n_rows * np.minimum(share, 1 - share)
    else:
        blocks = [block.select(np.arange(count)) for block in rows.blocks]
        sizes = np.append(np.ones(len(rows.loose)), [block.n_rows for block in blocks])
        means = np.vstack([rows.loose[:, :count], *(b.origin + b.offset for b in blocks)])
        scatter = np.vstack([0 * rows.loose[:, :count], *(b.scatter.diagonal() for b in blocks)])
        off = means - np.median(means, axis=0)
        parts = np.count_nonzero(scatter + np.abs(off), axis=0)
        # There are no fewer other rows than parts that have some, nor than their sums imply.
        implied = (sizes @ off) ** 2 / (sizes @ off**2 + scatter.sum(axis=0) + TINY)
        others = np.maximum(parts, implied)
    return (others.round() > 0) & (others.round() < SMALLEST_GROUP)


def telling_columns(rows: Digest, total: Moments) -> np.ndarray:
    """The positions of the columns that most single out some row; none if no row is."""
    spread = np.sqrt(total.scatter.diagonal())
    scale = np.where(spread > 0, spread, np.inf)
    values, vectors = np.linalg.eigh(total.scatter / np.outer(scale, scale))
    kept = values > _ROUNDING * values[-1]
    weights = vectors[:, kept] / np.sqrt(values[kept])
    whiten = weights / scale[:, None]

    points = (rows.loose - total.origin - total.offset) @ whiten
    found = [points[1 / total.n_rows + np.sum(points**2, axis=1) > _HIGHEST_LEVERAGE]]
    found += [_confined(block, total, whiten) for block in rows.blocks]
    parts = np.abs(np.concatenate(found) @ weights.T)
    # Columns with under half the weight of the chief one are not worth naming.
    return np.flatnonzero((parts > parts.max(axis=1, keepdims=True) / 2).any(axis=0))


def _confined(block: Moments, total: Moments, whiten: np.ndarray) -> np.ndarray:
    """Whitened directions that vary in this block alone, and there in only a few rows.

    A packed row's leverage is at most the largest eigenvalue of its block's share of the products.
    """
    gap = (block.origin - total.origin) + (block.offset - total.offset)
    mean = np.append(total.n_rows**-0.5, gap @ whiten)
    share = block.n_rows * np.outer(mean, mean)
    share[1:, 1:] += whiten.T @ block.scatter @ whiten
    values, vectors = np.linalg.eigh(share)
    own = vectors[:, values > _HIGHEST_LEVERAGE]
    # A sorted table's small categories are confined too. This is the number of rows in them.
    size = np.round(total.n_rows * np.sum(own[0] ** 2))
    return own[1:].T if size < SMALLEST_GROUP * own.shape[1] else own[1:, :0].T
