"""The loadings that go with some weights, and their spread over the refits."""

import numpy as np

from pcca.inference.evidence.adjusted import Adjusted
from pcca.inference.evidence.folds import Folds
from pcca.inference.evidence.refits import Candidate
from pcca.inference.linalg import TINY, unit_columns
from pcca.inference.summaries.canonical import products
from pcca.inference.summaries.components import Components


def strengths(correlations: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Each variate's (views, k) correlation with its component: its view's part, times the factor
    that best explains the variates' (pairs, k) correlations. For two views it is their root."""
    both = products(parts)
    factor = np.sum(np.nan_to_num(correlations) * both, axis=0) / (np.sum(both**2, axis=0) + TINY)
    return np.minimum(parts * np.sqrt(np.maximum(factor, 0)), 1)


def of_variates(adjusted: Adjusted, m: int, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights for variates of variance 1 in complete rows, and the columns' covariances."""
    rows, doubt = adjusted.views[m], adjusted.doubts[m]
    covariance = (rows.T @ (rows @ w) + (doubt.times(w) if doubt else 0)) / adjusted.dfs[m]
    scale = np.sqrt(np.maximum(np.sum(w * covariance, axis=0), TINY))
    return w / scale, covariance / scale


def components(adjusted: Adjusted, own: Candidate, correlations: list[np.ndarray]) -> Components:
    """A loading is a column's covariance with its view's variate, times that one's strength."""
    strong = strengths(np.array(correlations), own.parts()[0])
    found = Components([], [], own.penalty, strong)
    for m, w in enumerate(own.weights):
        weights, covariance = of_variates(adjusted, m, w[0])
        found.weights.append(weights)
        found.loadings.append(covariance * strong[m])
    return found


def refitted_strengths(folds: Folds, own: Candidate) -> np.ndarray:
    """(fold, views, k), each on the refit's own rows."""
    out, parts = [], own.parts()
    for fit in range(1, len(folds.held) + 1):
        views = zip(folds.views, own.weights, strict=True)
        scores = np.stack([unit_columns(folds.kept(fit) * (y @ w[fit])) for y, w in views])
        out.append(
            strengths((scores.T.mT @ scores.T).T[np.triu_indices(len(scores), 1)], parts[fit])
        )
    return np.array(out)


def jackknife(
    folds: Folds, m: int, weights: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A view's loadings' standard errors, from each fit's `weights` and the refits' strengths; and
    each component's stability, which is the cosine expected between two studies' loadings."""
    y, adjusted, refitted, found = folds.views[m], folds.adjusted, [], []
    rows, whole = adjusted.rows.weight * adjusted.present[m], unit_columns(y @ weights[0])
    for fit, (w, scale) in enumerate(zip(weights[1:], scales, strict=True), 1):
        kept = folds.kept(fit)
        df = adjusted.dfs[m] * (rows @ kept[:, 0]) / rows.sum()
        scores = unit_columns(kept * (y @ w))
        refitted.append(y.T @ scores * scale / np.sqrt(max(df, 1)))
        found.append(np.sum(scores * whole, axis=0) ** 2)
    # A refit that found another component instead counts against stability, but says nothing of
    # this one's loadings.
    same = found >= np.minimum(np.median(found, axis=0), 1 / 2)
    variance = (len(found) - 1) * np.var(refitted, axis=0, where=same[:, None])
    wobble = (len(found) - 1) * np.var(unit_columns(np.array(refitted)), axis=0).sum(axis=0)
    # A filled cell does not vary as the real one would have.
    return np.sqrt(variance) / adjusted.shares[m][:, None], 1 / (1 + wobble)
