"""Grouped rows as two studies: of the groups' means, and of the differences within groups.

Tested together, wide views would both single out the directions that tell groups apart, and
agree on those whatever their signs.
"""

from collections.abc import Callable

import numpy as np

from pcca.inference.evidence.adjusted import Adjusted, Rows
from pcca.inference.linalg import RANK_TOLERANCE, without


def between_and_within(whole: Adjusted) -> dict[str, Adjusted]:
    """By an orthogonal change of rows. The means are independent, and so are groups' contrasts."""
    rows, root = whole.rows, np.sqrt(whole.rows.sizes)[:, None]
    first = np.unique(rows.unit, return_index=True)[1]
    rest = np.setdiff1d(np.arange(len(rows.unit)), first)

    def means(values: np.ndarray) -> np.ndarray:
        return rows.sums(values) / root

    def contrasts(values: np.ndarray) -> np.ndarray:
        return values[rest] - ((means(values) + values[first]) / (root + 1))[rows.unit[rest]]

    def part(change: Callable, unit: np.ndarray, least: float) -> Adjusted:
        vectors, values, _ = np.linalg.svd(change(rows.known), full_matrices=False)
        known, views = vectors[:, values > least], []
        for view in whole.views:
            left = without(known, change(view))
            # A column that is constant within groups leaves only rounding error there.
            real = np.linalg.norm(left, axis=0) > RANK_TOLERANCE * np.linalg.norm(view, axis=0)
            views.append(left * real)
        return Adjusted.of(Rows(known, unit, np.ones(len(unit))), views)

    # A covariate with under a tenth of its variance between groups takes next to nothing there.
    parts = {"between groups": part(means, np.arange(len(root)), 0.1**0.5)}
    if len(rest):
        unit = np.unique(rows.unit[rest], return_inverse=True)[1]
        parts["within groups"] = part(contrasts, unit, RANK_TOLERANCE)
    return parts
