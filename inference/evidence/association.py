"""Scores against an outcome, as a study of two narrow views."""

from typing import NamedTuple

import numpy as np

from pcca.inference.data.sample import uncentred
from pcca.inference.evidence.reach import reach
from pcca.inference.evidence.study import Design, examine
from pcca.inference.evidence.tests import NO_TEST
from pcca.inference.linalg import TINY, basis, remainder, unit_columns
from pcca.inference.parts import NOISES
from pcca.inference.spec import Spec
from pcca.inference.summaries.estimates import Spread, fisher


class Association(NamedTuple):
    """A test of the whole outcome, with its `multiple` correlation less what chance gives; and
    each column's partial correlation, on Fisher's scale. NaN is what the rows cannot tell."""

    p_value: float
    multiple: float
    columns: Spread
    n_rows: int

    def correlations(self, level: float) -> np.ndarray:
        """Each column's estimate and limits."""
        return np.tanh(np.vstack([self.columns.value, self.columns.limits(level)])).T


def left_over(x: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """What the covariates leave of an outcome's complete rows; zero where they determine it."""
    known = basis(np.column_stack([np.ones(len(x)), x]))
    return remainder(known, outcome - outcome.mean(axis=0))


def repeats(outcome: np.ndarray, view: np.ndarray) -> bool:
    """Whether a column of the view is the outcome in other units, over most of its rows."""
    there = ~np.isnan(view)
    counts, y = there.sum(axis=0), outcome - outcome.mean()
    view = np.where(there, view - np.nansum(view, axis=0) / np.maximum(counts, 1), 0)
    squares = y**2 @ there - (y @ there) ** 2 / np.maximum(counts, 1)
    fit = (y @ view) ** 2 / np.maximum(squares * np.sum(view**2, axis=0), TINY)
    return bool(np.any((fit > 1 - 1e-9) & (counts > len(y) / 2)))


def associate(
    x: np.ndarray, score: np.ndarray, outcome: np.ndarray, design: Design, seed: int
) -> Association:
    """`outcome` is one column, or one for each category. Either may be NaN in whole rows."""
    ys = [y - np.nanmean(y, axis=0) for y in (score[:, None], outcome)]
    sample = uncentred(x, ys)
    test = "flips" if design.blocks is None else "permutation"
    study = examine(sample, Spec("gspcca", NOISES["gspcca"], (), test=test, seed=seed), design)
    pair, (tested,) = study.adjusted.pair(0, 1), study.tests
    (own, columns), df = pair.views, pair.rows.df
    found = reach(pair.rows, np.repeat(own, columns.shape[1], axis=1), columns)
    z = np.where(np.isnan(found.error), np.nan, fisher(found.value))
    # A rare category's error rests on its few units, which Satterthwaite's rule counts.
    shares = pair.rows.sums(unit_columns(columns) ** 2) if pair.rows.n_rows else columns
    each = Spread(z, z, found.error, np.minimum(found.df, 1 / (np.sum(shares**2, axis=0) + TINY)))
    if tested.name == NO_TEST or np.isnan(z).all():
        return Association(np.nan, np.nan, each, pair.rows.n_rows)
    span = basis(columns)
    left = 1 - np.sum((span.T @ own) ** 2) / np.sum(own**2)
    multiple = np.sqrt(max(1 - left * df / max(df - span.shape[1], TINY), 0))
    return Association(tested.p_value(0), float(multiple), each, pair.rows.n_rows)
