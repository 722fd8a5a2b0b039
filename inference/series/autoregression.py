"""Each channel's own dynamics: surrogate series, and signs of trends and unit roots."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import fdtrc

from pcca.inference.data.compressed import regress

_BURN_IN = 50
_MARGIN = 0.5


def lagged(values: np.ndarray, lags: range, rows: np.ndarray) -> np.ndarray:
    """For values (..., time, d), the chosen rows' earlier values side by side, nearest first."""
    empty = np.empty((*values.shape[:-2], len(rows), 0))
    return np.concatenate([empty, *(values[..., rows - lag, :] for lag in lags)], axis=-1)


def products(columns: np.ndarray, values: np.ndarray, lags: range, rows: np.ndarray) -> np.ndarray:
    """`columns.T @ lagged(values, lags, rows)` for values without gaps. It shifts the columns,
    which are few, and copies no values if time is their last axis in memory."""
    *stack, length, width = values.shape
    shifted = np.zeros((length, columns.shape[1], len(lags)))
    for position, lag in enumerate(lags):
        shifted[rows - lag, :, position] = columns
    out = values.mT.reshape(-1, length) @ shifted.reshape(length, -1)
    return out.reshape(*stack, width, -1).mT.reshape(*stack, columns.shape[1], -1)


def with_history(present: np.ndarray, lags: range) -> np.ndarray:
    """Which times have a value at each of these lags."""
    out = np.ones(len(present), bool)
    for lag in lags:
        out &= np.concatenate([np.zeros(lag, bool), present])[: len(present)]
    return out


def _fit(values: np.ndarray, order: int, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each channel on its own lags and the `terms`: coefficients (d, order), and residuals."""
    rows = np.flatnonzero(with_history(~np.isnan(values).any(axis=1), range(order + 1)))
    both = lagged(values, range(order + 1), rows)
    rest = regress(terms[rows], both, np.zeros(both.shape, bool), np.zeros(both.shape[1])).residuals
    rest = rest.reshape(len(rows), order + 1, -1).T
    now, past = rest[:, 0], rest[:, 1:]
    coefficients = (np.linalg.pinv(past @ past.mT, hermitian=True) @ (past @ now[..., None]))[
        ..., 0
    ]
    return coefficients, (now - np.sum(coefficients[..., None] * past, axis=1)).T


def surrogates(
    values: np.ndarray, terms: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Gaussian series with each channel's autocorrelation and the channels' joint innovations.

    Least squares understates persistence by about (1 + 3 phi) / n, and more with a trend among
    the `terms`. That is added back with half a standard error to spare, up to a unit root.
    """
    complete = ~np.isnan(values).any(axis=1)
    order = 2 if with_history(complete, range(3)).sum() >= 40 else 1
    coefficients, residuals = _fit(values, order, terms)
    total = coefficients.sum(axis=1)
    bias = (terms.shape[1] * (1 + total) + 2 * total) / len(residuals)
    bias += _MARGIN * np.sqrt(np.maximum(1 - total**2, 0) / len(residuals))
    coefficients[:, 1:] = np.clip(coefficients[:, 1:], -0.99, 0.9)
    second = coefficients[:, 1:].sum(axis=1)
    coefficients[:, 0] = np.clip(total + bias - second, second - 0.99, 1 - second)
    root = np.linalg.qr(residuals, mode="r") / np.sqrt(len(residuals))
    out = rng.standard_normal((count, _BURN_IN + len(values), len(root))) @ root
    for channel, phi in enumerate(coefficients):
        out[..., channel] = lfilter([1.0], [1.0, *-phi], out[..., channel], axis=1)
    return out[:, _BURN_IN:]


class Signs(NamedTuple):
    """Which channels show a linear trend, a unit root, or levels that differ between trials."""

    trend: np.ndarray
    unit_root: np.ndarray
    offsets: np.ndarray


def signs(values: np.ndarray, time: np.ndarray, trials: np.ndarray) -> Signs:
    """`time` counts from each trial's start, and `trials` has an indicator column for each."""
    ones, threshold = np.ones((len(time), 1)), 1e-3 / values.shape[1]
    phi, plain = _fit(values, 1, ones)

    def improves(terms: np.ndarray) -> np.ndarray:
        extra, df = terms.shape[1] - 1, len(plain) - terms.shape[1] - 1
        if extra < 1 or df < 1:
            return np.zeros(values.shape[1], bool)
        left = np.sum(_fit(values, 1, terms)[1] ** 2, axis=0) + 1e-12
        gain = np.maximum(np.sum(plain**2, axis=0) - left, 0)
        return fdtrc(extra, df, gain / extra / left * df) < threshold

    # n (1 - phi) is under 8 for three random walks in four (Dickey and Fuller, 1979).
    unit_root = (len(plain) * (1 - phi[:, 0]) < 8) & (phi[:, 0] > 0.85)
    return Signs(improves(np.column_stack([ones, time])), unit_root, improves(trials))
