"""Choosing PPCCA's dimension by BIC or by cross-validation."""

import numpy as np

from pcca.inference.data.compressed import Compressed
from pcca.inference.data.sample import Sample
from pcca.inference.methods import ppcca, updates
from pcca.inference.methods.problem import pose
from pcca.inference.parts.full import Full

FOLDS = 5  # as in the paper


def n_parameters(widths: tuple[int, ...], k: int) -> int:
    """What `k` shared dimensions add to independent views."""
    if len(widths) == 2:
        return k * (sum(widths) - k)
    between = (sum(widths) ** 2 - sum(d * d for d in widths)) // 2
    return min(k * sum(widths) - k * (k - 1) // 2, between)


def by_bic(data: Compressed, most: int) -> int:
    """`data.n` must count all N rows."""
    penalties = [n_parameters(data.widths, k) * np.log(data.n) / 2 for k in range(most + 1)]
    return int(np.argmax([ppcca.solve(data, k)[1] - cost for k, cost in enumerate(penalties)]))


def by_cross_validation(sample: Sample, most: int, seed: int) -> int:
    """The dimension with the best held-out likelihood. Everything is refitted in each fold."""
    fold = np.random.default_rng(seed).permutation(sample.unit.max() + 1)[sample.unit] % FOLDS
    scores = np.zeros(most + 1)

    def part(rows: np.ndarray) -> Compressed:
        # The intercept is a covariate here, so that it too is learnt from the training rows.
        ys, n = tuple(y[rows] for y in sample.ys), round(sample.weight[rows].sum())
        return Compressed(sample.x[rows], ys, n).shortened()

    for number in range(FOLDS):
        train, test = part(fold != number), pose(part(fold == number), Full, ())
        for k in range(most + 1):
            params = ppcca.solve(train, k)[0]
            values = [view.weights() for view in params], [view.noise for view in params]
            scores[k] += updates.log_likelihood(test, *values)
    return int(scores.argmax())
