"""Wilks's and Pillai's sequential tests of partial canonical correlations."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import digamma, fdtrc, zeta

_CLOSE = 0.02  # standard deviations, which move a p-value near 5% by a twenty-fifth of itself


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


def sequential(correlations: np.ndarray, rank_a: Any, rank_b: int, df: int) -> Tests:
    """Rao's F for Wilks's lambda, and Pillai's F. `df` is N - 1 less the covariates' rank.

    `correlations` may have leading axes, for many pairs at once, and so may `rank_a`.
    """
    squares = np.minimum(correlations**2, 1 - 1e-16)
    k = np.arange(squares.shape[-1])
    a, b = np.maximum(rank_a - k, 1), rank_b - k
    log_wilks = np.cumsum(np.log1p(-squares)[..., ::-1], axis=-1)[..., ::-1]
    several = a**2 + b**2 > 5
    s = np.sqrt(np.where(several, (a * a * b * b - 4.0) / np.maximum(a * a + b * b - 5, 1), 1))
    df1, df2 = a * b, (df - (rank_a + rank_b + 1) / 2) * s - a * b / 2 + 1
    f = np.expm1(-log_wilks / s) * df2 / df1

    pillai, size = np.cumsum(squares[..., ::-1], axis=-1)[..., ::-1], np.minimum(a, b)
    pillai_df = size * (df - np.maximum(rank_a, rank_b))
    pillai_f = pillai / np.maximum(size - pillai, 1e-300) * pillai_df / df1
    p_pillai = fdtrc(df1, pillai_df, pillai_f)

    # Rao takes lambda^(1/s) for one Beta. As the columns near the rows in number, its mean falls
    # many standard deviations short, so there the statistic is moved onto his mean and spread.
    mean, variance = null_moments(rank_a, rank_b, df)[..., k]
    own_mean, own_variance = _log_gamma_moments(df2) - _log_gamma_moments(df1 + df2)
    with np.errstate(invalid="ignore", divide="ignore"):
        z = (-log_wilks - mean) / np.sqrt(variance)
        moved = np.expm1(np.maximum(own_mean + z * np.sqrt(own_variance), 0)) * df2 / df1
        far = np.abs(mean - s * own_mean) > _CLOSE * np.sqrt(variance)
    p_wilks = fdtrc(df1, df2, np.where(far, moved, f))
    return Tests(correlations, np.exp(log_wilks), f, df1, df2, p_wilks, pillai, p_pillai)


def _log_gamma_moments(df: np.ndarray) -> np.ndarray:
    """The mean and variance of minus the log of a Gamma(df / 2); NaN if there is none."""
    shape = np.where(df > 0, df / 2, np.nan)
    return np.stack([-digamma(shape), zeta(2, shape)])


def null_moments(rank_a: Any, rank_b: int, df: int) -> np.ndarray:
    """The exact mean and variance of -log lambda at each step. Lambda is a product of independent
    Betas, one for each column of b that is left, and a Beta's log cumulants are two Gammas'."""
    j = np.arange(rank_b)
    errors, totals = map(_log_gamma_moments, np.broadcast_arrays(df - rank_a - j, df - j))
    return (errors.cumsum(axis=-1) - totals[..., ::-1].cumsum(axis=-1))[..., ::-1]
