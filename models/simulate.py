"""Data with a known truth, as in the paper's experiments."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, solve_discrete_lyapunov


class Case(NamedTuple):
    """The sizes of a model-selection experiment; `n_components` is the paper's bound K."""

    widths: tuple[int, ...]
    n_covariates: int
    n_shared: int
    n_components: int


LOW = Case((5, 4), 3, 2, 5)
HIGH = Case((50, 50), 5, 5, 10)


class Simulation(NamedTuple):
    """Rows, and the W_x, W_z and Psi of each view that made them."""

    views: list[np.ndarray]
    covariates: np.ndarray
    coefficients: list[np.ndarray]
    loadings: list[np.ndarray]
    noise: list[np.ndarray]

    def correlations(self) -> np.ndarray:
        """The true partial canonical correlations of the first two views."""
        a, b = (
            np.linalg.solve(np.linalg.cholesky(w @ w.T + psi), w)
            for w, psi in zip(self.loadings[:2], self.noise[:2], strict=True)
        )
        return np.linalg.svd(a @ b.T, compute_uv=False)


def model_selection(case: Case, n_rows: int, seed: int, n_private: int | None = None) -> Simulation:
    """x, z and W are N(0, 1); Psi is I plus `n_private` outer products (default: n_shared // 2).

    `noise` is left empty for views of over 5,000 columns.
    """
    rng = np.random.default_rng(seed)
    n_private = case.n_shared // 2 if n_private is None else n_private
    x = rng.standard_normal((n_rows, case.n_covariates))
    z = rng.standard_normal((n_rows, case.n_shared))
    out = Simulation([], x, [], [], [])
    for width in case.widths:
        w_x, w_z, private = (
            rng.standard_normal((width, k)) for k in (case.n_covariates, case.n_shared, n_private)
        )
        y = rng.standard_normal((n_rows, width))
        factors = np.hstack([x, z, rng.standard_normal((n_rows, n_private))])
        y += factors @ np.hstack([w_x, w_z, private]).T
        out.views.append(y)
        out.coefficients.append(w_x)
        out.loadings.append(w_z)
        if width <= 5000:
            out.noise.append(np.eye(width) + private @ private.T)
    return out


class Series(NamedTuple):
    """A driving series, a driven one, and the lag-1 transfer entropy in bits; none flows back."""

    source: np.ndarray
    target: np.ndarray
    bits: float


def coupled_series(length: int, noise: float, seed: int, width: int = 20) -> Series:
    """x_n = x_(n-1) / 2 + e drives v_n = v_(n-1) / 2 + W x_(n-1) + e'; y is v twice, plus noise."""
    rng = np.random.default_rng(seed)
    step = 0.5 * np.eye(2 * width)
    step[width:, :2] = rng.normal(0, np.sqrt(0.5), (width, 2))
    stationary = solve_discrete_lyapunov(step, np.eye(2 * width))
    states = rng.standard_normal((length, 2 * width))
    states[0] = np.linalg.cholesky(stationary) @ states[0]
    for t in range(1, length):
        states[t] += step @ states[t - 1]
    target = np.tile(states[:, width:], 2) + rng.normal(0, np.sqrt(noise), (length, 2 * width))

    # The mean of the two copies holds all that y says of v, and has half the noise.
    now = stationary + block_diag(np.zeros((width, width)), noise / 2 * np.eye(width))
    joint = np.block([[now, step @ stationary], [stationary @ step.T, now]])
    _, v, x_past, v_past = np.arange(4 * width).reshape(4, width)

    def logdet(*blocks: np.ndarray) -> float:
        index = np.concatenate(blocks)
        return float(np.linalg.slogdet(joint[np.ix_(index, index)])[1])

    nats = logdet(v, v_past) + logdet(v_past, x_past) - logdet(v_past) - logdet(v, v_past, x_past)
    return Series(states[:, :width], target, nats / 2 / np.log(2))
