"""Grouped rows as two studies: of the groups' means, and of the differences within groups.

Tested together, wide views would both single out the directions that tell groups apart, and
agree on those whatever their signs.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pcca.inference.arrays import Array
from pcca.inference.evidence.adjusted import Adjusted, Rows
from pcca.inference.linalg import RANK_TOLERANCE, TINY, basis, lengths, principal, remainder
from pcca.inference.threads import side_by_side


def between_and_within(whole: Adjusted, judged: int | None = None) -> dict[str, Adjusted]:
    """By an orthogonal change of rows. The means are independent, and so are groups' contrasts.

    The means are scaled to one variance, by how alike members are in the first `judged` views.
    """
    rows, root = whole.rows, np.sqrt(whole.rows.sizes)[:, None]
    first = np.unique(rows.unit, return_index=True)[1]
    rest = np.setdiff1d(np.arange(len(rows.unit)), first)

    def means(values: np.ndarray) -> np.ndarray:
        return rows.sums(values) / root

    def contrasts(values: np.ndarray) -> np.ndarray:
        return values[rest] - ((means(values) + values[first]) / (root + 1))[rows.unit[rest]]

    def part(change: Callable, unit: np.ndarray, least: float, scale: Array = 1.0) -> Adjusted:
        vectors, values, _ = np.linalg.svd(change(rows.known), full_matrices=False)
        known = basis(scale * vectors[:, values > least])
        views = side_by_side(
            lambda y: remainder(known, scale * change(y), lengths(y)), whole.views, whole.cells
        )
        return Adjusted.of(Rows(known, unit, np.ones(len(unit))), views)

    # The variance of a mean, over that of a row, is 1 + (size - 1) times the members' likeness.
    likeness = np.mean(
        [np.mean((lengths(means(y)) / (lengths(y) + TINY)) ** 2) for y in whole.views[:judged]]
    )
    likeness = np.clip((likeness * len(rows.unit) - len(root)) / max(len(rest), 1), 0, 1)
    # A covariate with under a tenth of its variance between groups takes next to nothing there.
    scale = (1 + (root**2 - 1) * likeness) ** -0.5
    parts = {"between groups": part(means, np.arange(len(root)), 0.1**0.5, scale)}
    if len(rest):
        unit = np.unique(rows.unit[rest], return_inverse=True)[1]
        parts["within groups"] = part(contrasts, unit, RANK_TOLERANCE)
    return parts


def centred(whole: Adjusted) -> Adjusted:
    """The same rows less their groups' means, so that each group counts for one row fewer."""
    rows = whole.rows

    def within(values: np.ndarray, present: np.ndarray) -> np.ndarray:
        means = rows.sums(values) / np.maximum(rows.sums(1.0 * present), 1)[:, None]
        return values - means[rows.unit] * present[:, None]

    vectors, values = principal(within(rows.known, np.ones(len(rows.unit), bool)))
    known = vectors[:, values > RANK_TOLERANCE]
    out = replace(whole, rows=Rows(known, rows.unit, 1 - 1 / rows.sizes[rows.unit]))
    source = replace(whole, views=tuple(map(within, whole.views, whole.present)))
    return out.mapped(source, lambda m, view, known: view)
