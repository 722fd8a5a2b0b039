"""Wilks's and Pillai's sequential tests of partial canonical correlations."""

from typing import Any, NamedTuple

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
    p_wilks, p_pillai = fdtrc(df1, df2, f), fdtrc(df1, pillai_df, pillai_f)
    return Tests(correlations, np.exp(log_wilks), f, df1, df2, p_wilks, pillai, p_pillai)


def _leading(tests: Tests) -> int:
    """Components past the first that plainly fails its test need no second opinion."""
    return min(int(np.cumprod(tests.p_wilks < 0.5).sum()) + 1, len(tests.correlation))


def heavy_tailed(tests: Tests, a: np.ndarray, b: np.ndarray, df: int) -> np.ndarray:
    """P-values for rows that are extreme in both views at once; zero where there is no sign of it.

    Such rows inflate the statistic by kappa = E|a|^2 |b|^2 / (E|a|^2 E|b|^2) (Muirhead and
    Waternaux, 1980). `a` and `b` hold rows of all the canonical variates, in order.
    """
    size = _leading(tests)
    tails = [(v * v) @ np.tri(v.shape[1], size) for v in (a, b)]
    tail_a, tail_b = (t / np.maximum(t.mean(axis=0), 1e-300) for t in tails)
    pillai, cells, p_values = tests.pillai[:size], tests.df1[:size], np.zeros(len(tests.pillai))
    kappa = np.mean(tail_a * tail_b, axis=0) - 2 * pillai / cells
    far = kappa > 1 + _FAR_FROM_GAUSSIAN * 2 / np.sqrt(cells * len(a))
    p_values[:size] = np.where(far, chdtrc(cells, df * pillai / np.maximum(kappa, 1)), 0.0)
    return p_values


def interval_stretch(tests: Tests, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """How many times the Gaussian standard error each correlation's really is, judged by the
    rows' influence on it; 1 without a clear sign of heavy tails. Arguments as above."""
    u, v = (w[:, : _leading(tests)].T.copy() for w in (a, b))
    u, v = (w / np.maximum(w.std(axis=1, keepdims=True), 1e-300) for w in (u, v))
    rho = np.mean(u * v, axis=1)
    ratio = (
        np.var(u * v - rho[:, None] * (u * u + v * v) / 2, axis=1)
        / np.maximum(1 - rho**2, 1e-6) ** 2
    )
    return np.sqrt(np.where(ratio > 1 + _FAR_FROM_GAUSSIAN * np.sqrt(8 / len(a)), ratio, 1.0))
