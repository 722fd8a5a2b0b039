"""Pulling in a view's outsized rows. This looks at one view alone, so it cannot make a link."""

from collections.abc import Callable

import numpy as np

from pcca.inference.linalg import RANK_TOLERANCE, TINY, without

_STEPS = 4  # each takes what a row has leaked into the others down by about its leverage


def scaled(
    known: np.ndarray, residuals: np.ndarray, weigh: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The rows times their weights, which `weigh` gives from their squared sizes over the median.

    The covariates' effects are fitted again under those weights. Otherwise they would spread a
    large row over all the others, alike in every view, and no flip would reproduce that.
    """
    free = 1 - np.sum(known**2, axis=1)
    real, weight, left = free > RANK_TOLERANCE, np.ones(len(known)), residuals
    for _ in range(_STEPS):
        squares = left**2
        sizes = (squares @ (1 / (weight**2 @ squares + TINY)))[real] / free[real]
        weight[real] = weigh(sizes / (np.median(sizes) + 1e-9 * sizes.mean() + TINY))
        if np.all(weight == 1):
            return residuals, weight
        weighted = known.T * weight
        left = residuals - known @ np.linalg.lstsq(weighted @ known, weighted @ residuals)[0]
    return without(known, weight[:, None] * left), weight


def evened(known: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Scaled as Student's t with 4 degrees of freedom would (Lange, Little and Taylor, 1989).

    The more columns there are to measure a row's size, the more nearly equal all rows become.
    """
    width = residuals.shape[1]
    return scaled(known, residuals, lambda sizes: ((4 + width) / (4 + width * sizes)) ** 0.5)[0]
