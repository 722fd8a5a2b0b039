"""Columns that most rows lack: which rows have them, and how little is known of their effects."""

from typing import NamedTuple

import numpy as np

from pcca.inference.data.compressed import SCARCE, regress
from pcca.inference.data.sample import Sample
from pcca.inference.linalg import grams, pseudo_inverses, unit_columns
from pcca.inference.parts.cells import through

_MOST_SUBSTUDIES = 50  # tried, from the smallest; each costs a pass over the scarce columns
_MOST_VALUES = 2_000_000  # 16 MB of a saved fit; past that, only the scarcest columns are kept


class Scarce(NamedTuple):
    """Some columns of a view, and for each the covariance of its regression on [1 x].

    Mean-field counts filled cells as seen, so by itself it would predict such a column as surely
    far from its rows as among them.
    """

    columns: np.ndarray
    covariances: np.ndarray

    def widened(self, variance: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The variances of the view's cells, with that of the regressions where `y` has gaps."""
        out, design = variance.copy(), np.column_stack([np.ones(len(x)), x])
        out[:, self.columns] += through(design, self.covariances).T * np.isnan(y[:, self.columns])
        return out


def _columns(sample: Sample, m: int) -> np.ndarray:
    """Those of a view that are scarce, the scarcest first."""
    if not (gaps := np.isnan(sample.ys[m])).any():
        return np.zeros(0, int)
    counts, rows = sample.weight @ ~gaps, sample.weight @ ~gaps.all(axis=1)
    return np.argsort(counts, kind="stable")[: np.sum(counts < SCARCE * rows)]


def substudies(sample: Sample) -> list[np.ndarray]:
    """Sets of rows that have the scarce columns of two views or more."""
    masks = [~np.isnan(y[:, _columns(sample, m)]) for m, y in enumerate(sample.ys)]
    view, seen, found = (
        np.repeat(range(len(masks)), [m.shape[1] for m in masks]),
        np.hstack(masks),
        [],
    )
    if len(set(view)) < 2:
        return []
    even, left = unit_columns(seen - seen.mean(axis=0)), np.argsort(seen.sum(axis=0), kind="stable")
    # Half alike, and beyond what chance gives among so many columns.
    least = max(1 / 2, np.sqrt(4 * np.log(seen.size) / len(seen)))
    for _ in range(_MOST_SUBSTUDIES):
        if len(left) > 1:
            alike = (even[:, left[0]] @ even)[left] > least
            found += [seen[:, left[alike]].max(axis=1)] * (len(set(view[left[alike]])) > 1)
            left = left[1:][~alike[1:]]
    return found


def of_view(sample: Sample, m: int) -> Scarce | None:
    """None if it has no such column. A binary or count view's own q already leaves gaps out."""
    x, y = sample.x, sample.ys[m]
    if sample.bounded[m] or not len(
        columns := _columns(sample, m)[: _MOST_VALUES // x.shape[1] ** 2]
    ):
        return None
    seen = ~np.isnan(y[:, columns])
    spread = regress(x, y[:, columns], ~seen, np.round(sample.weight @ seen)).scale()
    inverse = pseudo_inverses(squares := grams(x, seen))[0]
    # An effect that those rows cannot show at all is taken to be of the column's own size.
    unseen = np.eye(x.shape[1]) - inverse @ squares
    return Scarce(columns, (inverse + unseen @ unseen.mT) * spread[:, None, None] ** 2)
