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
    # An estimate of 0 is one within its standard error of that, and must still leave scores.
    strong = strengths(np.fmax(correlations, 1 / max(adjusted.rows.df, 1) ** 0.5), own.parts()[0])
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
        views, kept = zip(folds.views, own.weights, strict=True), folds.kept[fit]
        scores = unit_columns(np.stack([kept * (w[fit].T @ y.T) for y, w in views], axis=1).mT)
        out.append(
            strengths((scores.mT @ scores).T[np.triu_indices(len(own.weights), 1)], parts[fit])
        )
    return np.array(out)


def jackknife(
    folds: Folds, m: int, weights: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A view's loadings' standard errors, from each fit's `weights` and the refits' strengths; and
    each component's stability, which is the cosine expected between two studies' loadings."""
    adjusted, scores = folds.adjusted, unit_columns(folds.variates(m, weights))
    rows = adjusted.rows.weight * adjusted.present[m]
    dfs = np.maximum(adjusted.dfs[m] * (folds.kept[1:] @ rows) / rows.sum(), 1)[:, None]
    refitted = folds.covariances(m, scores[1:]) * (scales / np.sqrt(dfs))[:, None]
    found = np.einsum("fnk,nk->fk", scores[1:], scores[0]) ** 2
    # A refit that found another component instead counts against stability, but says nothing of
    # this one's loadings.
    same = found >= np.minimum(np.median(found, axis=0), 1 / 2)
    variance = (folds.size - 1) * np.var(refitted, axis=0, where=same[:, None])
    wobble = (folds.size - 1) * np.var(unit_columns(refitted), axis=0).sum(axis=0)
    # A filled cell does not vary as the real one would have.
    return np.sqrt(variance) / adjusted.shares[m][:, None], 1 / (1 + wobble)
