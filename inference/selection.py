"""Choosing PPCCA's dimension by BIC or by cross-validation."""

import numpy as np

from pcca.inference import ppcca
from pcca.inference.compress import Compressed
from pcca.inference.conditional import condition
from pcca.inference.digest import compress
from pcca.inference.params import apply


def by_bic(data: Compressed, most: int) -> int:
    """`data.n` must count all N rows."""
    penalties = [ppcca.n_parameters(data.widths, k) * np.log(data.n) / 2 for k in range(most + 1)]
    return int(np.argmax([ppcca.solve(data, k)[1] - cost for k, cost in enumerate(penalties)]))


def by_cross_validation(
    x: np.ndarray, ys: list[np.ndarray], most: int, seed: int, folds: int = 5
) -> int:
    """The dimension with the best held-out likelihood. Everything is refitted in each fold."""
    fold = np.random.default_rng(seed).permutation(len(x)) % folds
    scores = np.zeros(most + 1)
    for held in (fold == number for number in range(folds)):
        train = compress(x[~held], [y[~held] for y in ys])._replace(n=int(np.sum(~held)))
        new_x, *new_ys = (a[held] - a[~held].mean(axis=0) for a in (x, *ys))
        for k in range(most + 1):
            params = apply(lambda a: a[None], ppcca.solve(train, k)[0])
            scores[k] += condition(params, new_x, new_ys).log_density.sum()
    return int(scores.argmax())
