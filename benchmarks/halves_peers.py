"""The peers' components for benchmarks/halves.py.    Usage: halves_peers.py JOBS ANSWERS

A job is (views with gaps, the same filled, k), adjusted for the covariates and standardised.
An answer gives, by tool, each view's weights and loadings, with the leading components first.
"""

import contextlib
import io
import pickle
import sys
from itertools import combinations, product
from pathlib import Path

import numpy as np
from cca_zoo.linear import MCCA, RidgeCCA
from cca_zoo.probabilistic import GFA
from peer import K, mofa
from sklearn.model_selection import KFold

SHRINKAGES = (0.1, 0.5, 0.8, 0.95, 0.99)


def of_factors(loadings):
    """By variance explained. A view's weights give the factors' posterior means from it alone."""
    order = np.argsort(-sum(np.sum(w**2, axis=0) for w in loadings))
    loadings, weights = [w[:, order] for w in loadings], []
    for w in loadings:
        scaled = w / np.maximum(1 - np.sum(w**2, axis=1, keepdims=True), 0.05)
        weights.append(scaled @ np.linalg.inv(np.eye(w.shape[1]) + w.T @ scaled))
    return weights, loadings


def ridge_cca(views, k):
    """With the shrinkage that five-fold cross-validation prefers; of two views, one for each."""
    kind = RidgeCCA if len(views) == 2 else MCCA
    grid = product(SHRINKAGES, repeat=2) if len(views) == 2 else zip(*[SHRINKAGES] * len(views))  # noqa: B905

    def merit(shrinkage):
        total = 0
        for train, test in KFold(5, shuffle=True, random_state=0).split(views[0]):
            fit = kind(min(k, 3), shrinkage=shrinkage).fit([y[train] for y in views])
            scores = [y[test] @ w for y, w in zip(views, fit.weights_, strict=True)]
            scores = [s / np.linalg.norm(s, axis=0) for s in scores]
            total += sum(np.sum(a * b) for a, b in combinations(scores, 2))
        return total

    weights = kind(k, shrinkage=max(map(list, grid), key=merit)).fit(views).weights_
    scores = [y @ w for y, w in zip(views, weights, strict=True)]
    return weights, [y.T @ s / s.std(axis=0) / len(y) for y, s in zip(views, scores, strict=True)]


def answer(gappy, filled, k):
    z, loadings = mofa(gappy, max(K, k))
    gfa = GFA(max(K, k), random_state=0).fit(filled)
    return {
        "mofapy2": of_factors([w * z.std(axis=0) for w in loadings]),
        "cca-zoo GFA": of_factors([np.asarray(w) for w in gfa.weights_]),
        "ridge CCA": ridge_cca(filled, k),
    }


if __name__ == "__main__":
    with contextlib.redirect_stdout(io.StringIO()):
        answers = [answer(*job) for job in pickle.loads(Path(sys.argv[1]).read_bytes())]
    Path(sys.argv[2]).write_bytes(pickle.dumps(answers))
