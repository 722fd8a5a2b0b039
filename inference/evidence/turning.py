"""Putting a candidate's fits on the axes to report, each judged on its own rows alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pcca.inference.evidence.folds import Folds
from pcca.inference.evidence.refits import Candidate, like_the_whole
from pcca.inference.linalg import TINY, lengths, matching, unit_columns
from pcca.inference.summaries import axes
from pcca.inference.summaries.estimates import fisher


def _times(own: Candidate, folds: Folds, maps: Sequence[np.ndarray]) -> Candidate:
    """With each view's components mixed by its (fit, k, k) map."""
    held_out = [np.empty((*own.held_out[0].shape[:2], one.shape[-1])) for one in maps]
    for out, scores, one in zip(held_out, own.held_out, maps, strict=True):
        for place, turn in zip(folds.places, one[1:], strict=True):
            out[place] = scores[place] @ turn
    return own._replace(weights=list(map(np.matmul, own.weights, maps)), held_out=held_out)


def _turned(own: Candidate, folds: Folds, turn: np.ndarray) -> Candidate:
    grams = turn.mT[:, None] @ own.grams @ turn[:, None]
    return _times(own, folds, [turn] * len(own.weights))._replace(grams=grams)


def _joint(own: Candidate, folds: Folds, views: Sequence[int]) -> Any:
    """Each fit's. Summed over the views, a component's variates add up and noise's do not."""
    return sum(map(folds.variates, views, own.weights))


def uncorrelated(own: Candidate, folds: Folds, views: Sequence[int]) -> Candidate:
    """A penalty leaves components correlated, so take the earlier ones out of each."""
    upper = np.linalg.qr(_joint(own, folds, views), mode="r")
    inverse = np.linalg.pinv(upper * np.sign(np.einsum("fkk->fk", upper))[..., None])
    return _times(own, folds, [inverse] * len(views))


def stable(own: Candidate, folds: Folds) -> Candidate:
    """Of all the views. Components whose correlations cannot be told apart get simple loadings."""
    views = range(len(folds.views))
    joint = _joint(own := uncorrelated(own, folds, views), folds, views)
    # In sums of fourth powers, each view then weighs the same however wide it is.
    joined = np.hstack(
        [folds.covariances(m, joint) / folds.views[m].shape[1] ** 0.25 for m in views]
    )
    loadings = [one[np.argsort(-np.sum(one**2, axis=1))[: axes.MOST_COLUMNS]] for one in joined]
    correlation = own.parts().max(axis=1, keepdims=True) ** 2 + TINY
    # A penalty shrinks all the Grams alike, which would make any turn look cheap. So put the
    # strongest back at no less than it reaches out of fold.
    gain = np.maximum(own.first_correlation() / correlation.max(-1, keepdims=True), 1)
    stretch = np.sqrt(fisher(gain * correlation) / correlation)[..., None]
    turn = axes.turn(stretch * own.grams * stretch.mT, np.stack(loadings), min(folds.adjusted.dfs))
    return _turned(own, folds, turn)


def unmixed(own: Candidate, folds: Folds) -> Candidate:
    """On the axes that `canonical.components` gives a model."""
    return _turned(own, folds, axes.turn(own.grams))


def matched(own: Candidate, folds: Folds) -> Candidate:
    """Of all the views, with each refit's components numbered and signed as the whole fit's."""
    views, k = range(len(folds.views)), own.grams.shape[-1]
    joint, maps = unit_columns(_joint(own, folds, views)), [np.eye(k)]
    for likeness in joint[1:].mT @ joint[0]:
        maps.append(matching(np.abs(likeness)) * np.where(likeness < 0, -1, 1))
    return _turned(own, folds, np.stack(maps))


def signed(own: Candidate, folds: Folds) -> Candidate:
    """With each refit's components in its own order, but signed as the whole fit's."""
    signs = like_the_whole(own.weights)
    return _turned(own, folds, signs[:, None] * np.eye(signs.shape[1]))


def standardised(own: Candidate, folds: Folds, views: Sequence[int]) -> Candidate:
    """With variates of variance 1 on each fit's rows."""
    maps = []
    for m, weights in zip(views, own.weights, strict=True):
        variance = lengths(folds.variates(m, weights))[:, None] ** 2 / folds.dfs[:, m, None, None]
        maps.append(np.eye(variance.shape[-1]) * (variance > TINY) / np.sqrt(variance + TINY))
    return _times(own, folds, maps)
