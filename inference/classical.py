"""Wilks's and Pillai's sequential tests of partial canonical correlations."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

_FAR_FROM_GAUSSIAN = 3.0


class Tests(NamedTuple):
    """Entry k tests that correlation k and all later ones are zero."""

    correlation: np.ndarray
    wilks: np.ndarray
    f: np.ndarray
    df1: np.ndarray
    df2: np.ndarray
    p_wilks: np.ndarray
    pillai: np.ndarray
    p_pillai: np.ndarray


def sequential(correlations: np.ndarray, rank_a: int, rank_b: int, df: int) -> Tests:
    """Rao's F for Wilks's lambda, and Pillai's F. `df` is N - 1 less the covariates' rank.

    `correlations` may have leading axes, for many pairs of the same shape.
    """
    squares = np.minimum(correlations**2, 1 - 1e-16)
    k = np.arange(squares.shape[-1])
    a, b = rank_a - k, rank_b - k
    log_wilks = np.cumsum(np.log1p(-squares)[..., ::-1], axis=-1)[..., ::-1]
    several = a**2 + b**2 > 5
    s = np.sqrt(np.where(several, (a * a * b * b - 4.0) / np.maximum(a * a + b * b - 5, 1), 1))
    df1, df2 = a * b, (df - (rank_a + rank_b + 1) / 2) * s - a * b / 2 + 1
    f = np.expm1(-log_wilks / s) * df2 / df1

    pillai, size = np.cumsum(squares[..., ::-1], axis=-1)[..., ::-1], np.minimum(a, b)
    pillai_df = size * (df - max(rank_a, rank_b))
    pillai_f = pillai / np.maximum(size - pillai, 1e-300) * pillai_df / df1
    p_wilks, p_pillai = fdtrc(df1, df2, f), fdtrc(df1, pillai_df, pillai_f)
    return Tests(correlations, np.exp(log_wilks), f, df1, df2, p_wilks, pillai, p_pillai)


def heavy_tailed(tests: Tests, a: np.ndarray, b: np.ndarray, df: int) -> np.ndarray:
    """P-values for rows that are extreme in both views at once; zero where there is no sign of it.

    Such rows inflate the statistic by kappa = E|a|^2 |b|^2 / (E|a|^2 E|b|^2) (Muirhead and
    Waternaux, 1980). `a` and `b` hold rows of all the canonical variates, in order.
    """
    size = len(tests.correlation)
    tails = [np.cumsum(v[:, ::-1] ** 2, axis=1)[:, ::-1][:, :size] for v in (a, b)]
    tail_a, tail_b = (t / np.maximum(t.mean(axis=0), 1e-300) for t in tails)
    kappa = np.mean(tail_a * tail_b, axis=0) - 2 * tests.pillai / tests.df1
    far = kappa > 1 + _FAR_FROM_GAUSSIAN * 2 / np.sqrt(tests.df1 * len(a))
    return np.where(far, chdtrc(tests.df1, df * tests.pillai / np.maximum(kappa, 1)), 0.0)
