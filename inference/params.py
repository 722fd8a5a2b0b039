"""Parameter values in the one form that every method returns. NumPy only."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pcca.inference.compress import INTERCEPT


class ViewParams(NamedTuple):
    """mu (..., d), W_x (..., d, p), W_z (..., d, K), and Psi (..., d, d) or its diagonal
    (..., d, 1). Leading axes, if any, count draws."""

    mean: np.ndarray
    coefficients: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray

    @classmethod
    def from_weights(cls, weights: Any, noise: Any, p: int) -> "ViewParams":
        """From W = [W_x W_z], for centred data."""
        weights = np.asarray(weights)
        noise = np.broadcast_to(noise, (*weights.shape[:-1], noise.shape[-1]))
        return cls(np.zeros(weights.shape[:-1]), weights[..., :p], weights[..., p:], noise)

    @property
    def is_full(self) -> bool:
        return self.noise.shape[-1] != 1

    def select(self, columns: np.ndarray) -> "ViewParams":
        """The parameters of some columns."""
        noise = self.noise[..., columns, :]
        mean, w_x, w_z = self.mean[..., columns], self.coefficients, self.loadings
        noise = noise[..., columns] if self.is_full else noise
        return ViewParams(mean, w_x[..., columns, :], w_z[..., columns, :], noise)

    def fitted(self, x: np.ndarray) -> np.ndarray:
        """mu + W_x x, with a column for each column of `x`."""
        return self.mean[..., None] + self.coefficients @ x

    def solve_noise(self, other: np.ndarray) -> np.ndarray:
        """Psi^-1 @ other."""
        return np.linalg.solve(self.noise, other) if self.is_full else other / self.noise

    def noise_logdet(self) -> np.ndarray:
        return (
            np.linalg.slogdet(self.noise)[1] if self.is_full else np.log(self.noise).sum((-2, -1))
        )

    def noise_variance(self) -> np.ndarray:
        """The diagonal of Psi."""
        return np.diagonal(self.noise, axis1=-2, axis2=-1) if self.is_full else self.noise[..., 0]

    def variance(self) -> np.ndarray:
        """Each column's variance, given the covariates."""
        return np.sum(self.loadings**2, axis=-1) + self.noise_variance()

    def simulate(self, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """W_z z + noise, for rows z of shape (..., n, K)."""
        signal = z @ self.loadings.mT
        normal = rng.standard_normal(signal.shape)
        if not self.is_full:
            return signal + normal * np.sqrt(self.noise.mT)
        return signal + normal @ np.linalg.cholesky(self.noise).mT


Params = tuple[ViewParams, ...]


class Draws(NamedTuple):
    """What every method returns. All arrays have leading axes (chain, draw).

    `kind` says in words what the draws are. `log_prior` has an entry for each sampled site.
    """

    params: Params
    kind: str
    log_prior: dict[str, np.ndarray]
    stats: dict[str, np.ndarray]


def apply(function: Callable[[np.ndarray], Any], params: Params) -> Params:
    """Apply a function to every array, to select or reshape draws."""
    return tuple(ViewParams(*map(function, view)) for view in params)


def stack(many: Sequence[Params], join: Callable[..., np.ndarray] = np.stack) -> Params:
    """Join parameter sets along a first axis."""
    by_view = zip(*many, strict=True)
    return tuple(ViewParams(*map(join, zip(*views, strict=True))) for views in by_view)


def with_mean_error(draws: Params, n_rows: int, rng: np.random.Generator) -> Params:
    """Restore the uncertainty of mu, which centring integrated out: N(0, covariance / N)."""
    *batch, _, k = draws[0].loadings.shape
    z = rng.standard_normal((*batch, 1, k))
    return tuple(v._replace(mean=v.simulate(z, rng)[..., 0, :] / np.sqrt(n_rows)) for v in draws)


def with_intercept(params: Params) -> Params:
    """For data with gaps: turn the last covariate's coefficient into mu."""
    return tuple(
        v._replace(mean=INTERCEPT * v.coefficients[..., -1], coefficients=v.coefficients[..., :-1])
        for v in params
    )


def flatten(draws: Params, at_most: int | None = None) -> Params:
    """Merge the chain and draw axes, keeping evenly spaced draws if there are too many."""
    chains, length = draws[0].mean.shape[:2]
    step = 1 if at_most is None else -(-chains * length // at_most)
    return apply(lambda a: a.reshape(chains * length, *a.shape[2:])[::step], draws)


def average(draws: Params) -> Params:
    """One parameter set from flat draws: the mean, once each W_z is rotated toward the rest."""
    joined = np.concatenate([view.loadings for view in draws], axis=1)
    centre = joined[0]
    for _ in range(3):
        left, _, right = np.linalg.svd(joined.mT @ centre)
        centre = np.mean(joined @ (left @ right), axis=0)
    parts = np.split(centre, np.cumsum([view.mean.shape[1] for view in draws[:-1]]))
    means = apply(lambda a: a.mean(axis=0), draws)
    return tuple(view._replace(loadings=w) for view, w in zip(means, parts, strict=True))


def independent(params: Params, kind: str, log_prior: dict, stats: dict) -> Draws:
    """Independent draws, dealt into four chains, which ArviZ's diagnostics need."""

    def deal(values: np.ndarray) -> np.ndarray:
        length = len(values) // 4
        return values[: 4 * length].reshape(4, length, *values.shape[1:])

    log_prior, stats = ({k: deal(v) for k, v in group.items()} for group in (log_prior, stats))
    return Draws(apply(deal, params), kind, log_prior, stats)
