"""An order of the rows that depends on their values alone, so that a study has one answer."""

from collections.abc import Sequence

import numpy as np

_DIGITS = 9  # a change of units moves only later ones


def by_value(
    views: np.ndarray,
    name_order: np.ndarray,
    others: np.ndarray,
    labels: Sequence[np.ndarray] = (),
) -> np.ndarray:
    """The rows' positions, by the rank of their distance from the `views`' means, then shuffled.

    That rank ignores the columns' units, signs and order. Ties go by the columns in `name_order`,
    then by the `others`, and then by what else the rows with the same `labels` hold.
    """
    distance = _distances(views)
    order = np.argsort(distance)
    steps = np.diff(distance[order]) > 10.0**-_DIGITS * distance.mean()
    if len(tied := np.flatnonzero(~(np.append(True, steps) & np.append(steps, True)))):
        rows, run = order[tied], np.append(0, np.cumsum(steps))[tied]
        cells = _in_range(np.hstack([views[np.ix_(rows, name_order)], others[rows]]))
        keys = np.vstack([np.nan_to_num(cells, nan=2).round(_DIGITS).T[::-1], run])
        within = np.lexsort(keys)
        order[tied] = rows[within]
        steps[tied[:-1]] |= np.diff(keys[:, within]).any(axis=0)
    rng = np.random.default_rng(0)
    if labels:
        rank = np.append(0, np.cumsum(steps))[np.argsort(order)]
        # Whole numbers add up alike in any order, and random ones differ for different sets.
        marks = rng.integers(2**24, size=len(rank))[rank]
        order = np.lexsort([*labels, *(np.bincount(own, marks)[own] for own in labels), rank])
    # Neighbours are flipped together in large studies, so they must not be alike.
    return order[rng.permutation(len(order))]


def _in_range(values: np.ndarray) -> np.ndarray:
    """Each column from 0 to 1, so that none overflows and a constant one is exactly 0."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    with np.errstate(over="ignore", invalid="ignore"):
        out = values - low
        out /= np.where(high > low, high - low, 1)
    return out


def _distances(values: np.ndarray) -> np.ndarray:
    """Each row's sum of squared standard scores."""
    gaps = np.isnan(scores := _in_range(values))
    scores[gaps] = 0
    scores -= scores.sum(axis=0) / np.maximum(len(scores) - gaps.sum(axis=0), 1)
    scores[gaps] = 0
    squares = np.square(scores, out=scores)
    return squares @ (1 / np.maximum(squares.sum(axis=0), 10.0**-_DIGITS))
