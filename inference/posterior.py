"""What every method returns."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, Protocol

import numpy as np

from pcca.inference.parts import forms

# The Monte Carlo error of a predictive mean is then a tenth of the parameters' uncertainty.
PREDICTIVE_DRAWS = 100


class ViewParams(NamedTuple):
    """mu (..., d), W_x (..., d, p), W_z (..., d, K), and Psi (..., d, d) or its diagonal
    (..., d, 1). Leading axes, if any, count draws."""

    mean: np.ndarray
    coefficients: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray

    @classmethod
    def from_weights(cls, weights: Any, noise: Any, p: int, intercepts: int = 0) -> "ViewParams":
        """From W = [W_x W_z]. The `p` columns of W_x start with the intercept, if there is one."""
        weights = np.asarray(weights)
        noise = np.broadcast_to(noise, (*weights.shape[:-1], noise.shape[-1]))
        mean = weights[..., :intercepts].sum(axis=-1)
        return cls(mean, weights[..., intercepts:p], weights[..., p:], noise)

    def weights(self, intercepts: int = 0) -> np.ndarray:
        """W again."""
        mean = self.mean[..., None][..., :intercepts]
        return np.concatenate([mean, self.coefficients, self.loadings], axis=-1)

    def select(self, columns: np.ndarray) -> "ViewParams":
        """The parameters of some columns."""
        w_x, w_z = self.coefficients[..., columns, :], self.loadings[..., columns, :]
        return ViewParams(self.mean[..., columns], w_x, w_z, forms.select(self.noise, columns))

    def fitted(self, x: np.ndarray) -> np.ndarray:
        """mu + W_x x, with a column for each column of `x`."""
        return self.mean[..., None] + self.coefficients @ x

    def solve_noise(self, other: np.ndarray) -> np.ndarray:
        """Psi^-1 @ other."""
        return forms.solve(self.noise, other)

    def noise_variance(self) -> np.ndarray:
        """The diagonal of Psi."""
        return forms.diagonal(self.noise)[..., 0]

    def variance(self) -> np.ndarray:
        """Each column's variance, given the covariates."""
        return np.sum(self.loadings**2, axis=-1) + self.noise_variance()

    def simulate(self, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """W_z z + noise, for rows z of shape (..., n, K)."""
        signal = z @ self.loadings.mT
        return signal + forms.times(forms.root(self.noise), rng.standard_normal(signal.shape).mT).mT


Params = tuple[ViewParams, ...]
Sites = dict[str, np.ndarray]


class Draws(NamedTuple):
    """All arrays have leading axes (chain, draw).

    `sites` holds the model's sites that `params` does not, and `row_sites` those with a value
    for each row. `log_prior` has an entry for each sampled site. For a likelihood of the user's
    own, `pointwise` gives each draw's log density of each row, and its simulated rows.
    """

    params: Params
    kind: str
    sites: Sites
    log_prior: Sites
    stats: Sites
    row_sites: Sites | None = None
    pointwise: Callable[[], tuple[np.ndarray, np.ndarray]] | None = None

    def in_chains(self, chains: int = 4) -> "Draws":
        """From flat draws. Independent ones are dealt out too, as ArviZ's diagnostics need."""

        def deal(values: np.ndarray) -> np.ndarray:
            length = len(values) // chains
            return values[: chains * length].reshape(chains, length, *values.shape[1:])

        sites, log_prior, stats = ({k: deal(v) for k, v in group.items()} for group in self[2:5])
        return Draws(apply(deal, self.params), self.kind, sites, log_prior, stats)

    def draws(self) -> "Draws":
        return self

    def predictive(self) -> Params:
        return flatten(self.params, PREDICTIVE_DRAWS)


class Distribution(Protocol):
    """Draws that a sampler has made, or a closed form that makes the same ones when asked."""

    def draws(self) -> Draws: ...

    def predictive(self) -> Params:
        """A few flat draws to average predictions over."""


class Posterior(NamedTuple):
    """One model's answer under one prior. For PPCCA, a bootstrap stands in for a posterior.

    `point` is one parameter set at its centre, and `objective` the path to it. `bound` is an
    approximation's final bound. `factors` is the coordinate-ascent fit that it is or began at.
    """

    point: Params
    distribution: Distribution
    n_components: int
    objective: np.ndarray
    converged: bool
    bound: float | None = None
    factors: Any = None


def apply(function: Callable[[np.ndarray], Any], params: Params) -> Params:
    """Apply a function to every array, to select or reshape draws."""
    return tuple(ViewParams(*map(function, view)) for view in params)


def working(point: Params, linked: Sequence[Any]) -> Params:
    """For working residuals, which stand for the `linked` views and have the covariates out."""
    return tuple(
        view._replace(mean=0 * view.mean, coefficients=0 * view.coefficients) if own else view
        for view, own in zip_longest(point, linked)
    )


def stack(many: Sequence[Params]) -> Params:
    """Join parameter sets along a new first axis."""
    by_view = zip(*many, strict=True)
    return tuple(ViewParams(*map(np.stack, zip(*views, strict=True))) for views in by_view)


def with_mean_error(draws: Params, n_rows: int, rng: np.random.Generator) -> Params:
    """Restore the uncertainty of mu, which centring integrated out: N(0, covariance / N)."""
    *batch, _, k = draws[0].loadings.shape
    z = rng.standard_normal((*batch, 1, k))
    return tuple(v._replace(mean=v.simulate(z, rng)[..., 0, :] / np.sqrt(n_rows)) for v in draws)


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
