"""The loadings that go with some weights, and their spread over the refits."""

import numpy as np

from pcca.inference.evidence.reach import Judge, Measured
from pcca.inference.linalg import TINY, unit_columns
from pcca.inference.summaries.canonical import membership
from pcca.inference.summaries.components import Components


def strengths(correlations: np.ndarray) -> np.ndarray:
    """Each variate's (views, k) correlation with the one factor that best explains their
    (k, views, views) correlations. For two views it is the root of theirs."""
    values, vectors = np.linalg.eigh(correlations * (1 - np.eye(correlations.shape[-1])))
    shares = vectors[..., -1].T ** 2
    return np.sqrt(np.clip(shares * values[:, -1] * membership(shares), 0, 1))


def components(judge: Judge, measured: Measured, k: int) -> Components:
    """A loading is a column's covariance with its view's variate, times that one's strength."""
    adjusted, candidate = judge.adjusted, measured.candidate
    matrix = np.zeros((k, len(adjusted.views), len(adjusted.views)))
    for (a, b), bracket in zip(judge.supported, judge.brackets(measured), strict=True):
        matrix[:, a, b] = matrix[:, b, a] = np.nan_to_num(bracket.value[:k])
    found = Components([], [], candidate.penalty, strong := strengths(matrix))
    for m, (rows, doubt) in enumerate(zip(adjusted.views, adjusted.doubts, strict=True)):
        w = candidate.weights[m][0, :, :k]
        covariance = (rows.T @ (rows @ w) + (doubt.times(w) if doubt else 0)) / adjusted.dfs[m]
        scale = np.sqrt(np.maximum(np.sum(w * covariance, axis=0), TINY))
        found.weights.append(w / scale)
        found.loadings.append(covariance / scale * strong[m])
    return found


def errors(judge: Judge, measured: Measured, k: int) -> list[np.ndarray]:
    """The jackknife's standard errors, with each refit's signs turned to the whole fit's."""
    adjusted, refitted = judge.adjusted, []
    signs = np.where(np.sum(measured.agreement, axis=0)[:, :k] < 0, -1, 1)
    for fold, held in enumerate(judge.folds):
        kept = np.ones((len(adjusted.rows.unit), 1))
        kept[held] = 0
        views = list(zip(adjusted.views, measured.candidate.weights, strict=True))
        scores = np.stack([unit_columns(kept * (y @ w[fold + 1, :, :k])) for y, w in views])
        scale = signs[fold] * strengths(scores.T.mT @ scores.T)
        # The refit's share of each view's degrees of freedom.
        dfs = [
            df * (1 - adjusted.rows.weight[held] @ own[held] / (adjusted.rows.weight @ own))
            for df, own in zip(adjusted.dfs, adjusted.present, strict=True)
        ]
        parts = zip(adjusted.views, scores, scale, dfs, strict=True)
        refitted.append([y.T @ s * r / np.sqrt(max(df, 1)) for y, s, r, df in parts])
    # A filled cell does not vary as the real one would have.
    return [
        np.sqrt((len(judge.folds) - 1) * np.var(own, axis=0)) / share[:, None]
        for own, share in zip(zip(*refitted, strict=True), adjusted.shares, strict=True)
    ]
