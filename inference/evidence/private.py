"""What a view's columns have in common besides the shared components."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pcca.inference.evidence import loadings
from pcca.inference.evidence.adjusted import Adjusted
from pcca.inference.evidence.folds import Folds, deal
from pcca.inference.linalg import EDGE_MARGIN, RANK_TOLERANCE, TINY, lengths, matching, principal
from pcca.inference.summaries.canonical import signs
from pcca.inference.summaries.components import Components
from pcca.inference.summaries.estimates import Spread
from pcca.inference.threads import side_by_side, threads_for

_MOST = 5  # of each view: they are there to be looked at
_SPAN = 4 * _MOST  # a refit's axes mix with their neighbours, and hardly with any further down


class Private(NamedTuple):
    """One view's private components, on the standardised scale."""

    weights: np.ndarray
    loadings: Spread
    stability: np.ndarray


def find(adjusted: Adjusted, shared: Sequence[np.ndarray], seed: int) -> list[Private]:
    """The principal components that stand clear of noise, once the variates with each view's
    `shared` weights are taken out."""
    folds = Folds(adjusted, adjusted.views, deal(adjusted.rows, seed))
    with threads_for(adjusted.cells):
        return side_by_side(lambda own: _of_view(folds, *own), enumerate(shared), adjusted.cells)


def _of_view(folds: Folds, m: int, shared: np.ndarray) -> Private:
    adjusted, y = folds.adjusted, folds.views[m]
    slopes = np.linalg.lstsq(variates := y @ shared, y, rcond=RANK_TOLERANCE)[0]
    scale = lengths(y) + TINY
    vectors, values = principal(left := (y - variates @ slopes) / scale, _SPAN)
    # Horn's parallel analysis, by Marchenko and Pastur's edge for independent columns.
    edge = 1 + np.sqrt(y.shape[1] / max(adjusted.dfs[m], 1))
    k = min(int(np.sum(values**2 > EDGE_MARGIN * edge**2)), _MOST)
    axes = left.T @ (vectors / values) / np.maximum(scale, RANK_TOLERANCE * scale.max())[:, None]
    axes -= shared @ (slopes @ axes)
    weights, found = loadings.of_variates(adjusted, m, axes[:, :k])
    sign, refits = signs([found]), [axes[:, :k]]
    for fit in range(1, len(folds.held) + 1):
        scores = folds.kept[fit, :, None] * vectors * values
        turn = np.linalg.eigh(scores.T @ scores)[1]
        refits.append(axes @ turn @ (matching(np.abs(turn[:k].T)) * np.sign(turn[:k].T)))
    error, stability = loadings.jackknife(folds, m, np.array(refits), np.ones((len(folds.held), 1)))
    found = found * sign
    return Private(weights * sign, Spread(found, found, error, len(folds.held) - 1), stability)


def together(views: Sequence[Private]) -> Components:
    """All views' side by side, each with weights and loadings of zero in the other views."""
    owner = np.repeat(np.arange(len(views)), [len(view.stability) for view in views])
    places = [np.eye(len(owner))[owner == m] for m in range(len(views))]
    return Components(
        [view.weights @ place for view, place in zip(views, places, strict=True)],
        [view.loadings.value @ place for view, place in zip(views, places, strict=True)],
        strengths=np.array([place.sum(axis=0) for place in places]),
    )
