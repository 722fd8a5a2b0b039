"""The parts as NumPyro distributions and parameters, for the guide. This file needs JAX."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from numpyro.distributions import constraints

from pcca.inference.parts.loadings import Loadings

_PROPOSALS = 5
_BOOST = 4


def positive(param: Callable[..., Any], name: str, start: Any) -> Array:
    return param(name, jnp.array(start, float), constraint=constraints.positive)


def triangle(param: Callable[..., Any], name: str, covariance: Any) -> Array:
    """A covariance's Cholesky factor."""
    root = jnp.linalg.cholesky(jnp.array(covariance))
    return param(name, root, constraint=constraints.scaled_unit_lower_cholesky)


def _standard_gamma(key: Any, shape: Array) -> Array:
    """Marsaglia and Tsang's sampler without a loop, differentiated as by Naesseth et al. (2017).

    JAX's own takes ten times as long to compile and to differentiate. Boosting the shape makes
    99% of proposals pass, so five suffice, and makes the gradient's bias negligible.
    """
    first, second = jax.random.split(key)
    normal = jax.random.normal(first, (*shape.shape, _PROPOSALS))
    log_u = jnp.log1p(-jax.random.uniform(second, (*shape.shape, _PROPOSALS + _BOOST)))
    d = shape[..., None] + _BOOST - 1 / 3
    v = jnp.maximum(1 + normal / jnp.sqrt(9 * d), 1e-6) ** 3
    passed = lax.stop_gradient(log_u[..., _BOOST:] < normal**2 / 2 + d * (1 - v + jnp.log(v)))
    boosted = jnp.take_along_axis(d * v, passed.argmax(axis=-1, keepdims=True), axis=-1)[..., 0]
    powers = shape[..., None] + jnp.arange(_BOOST)
    return boosted * jnp.exp(jnp.sum(log_u[..., :_BOOST] / powers, -1))


class QuickGamma(dist.Gamma):
    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        shape = jnp.broadcast_to(self.concentration, sample_shape + self.batch_shape)
        return _standard_gamma(key, shape) / self.rate


class QuickInverseWishart(dist.InverseWishart):
    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        size, shape = self.event_shape[0], sample_shape + self.event_shape
        halves = jnp.broadcast_to((self.concentration - jnp.arange(size)) / 2, shape[:-1])
        bartlett = jnp.tril(jax.random.normal(first, shape), -1)
        bartlett += jnp.eye(size) * jnp.sqrt(2 * _standard_gamma(second, halves))[..., None]
        half = solve_triangular(bartlett, jnp.broadcast_to(self.scale_tril.T, shape), lower=True)
        return half.mT @ half

    def sample_with_intermediates(self, key: Any, sample_shape: tuple[int, ...] = ()) -> tuple:
        return self.sample(key, sample_shape), []


class LoadingsNormal(dist.Distribution):
    """q(W), as `Loadings` describes it."""

    support = constraints.real_matrix
    pytree_data_fields = ("factor",)

    def __init__(self, factor: Loadings) -> None:
        self.factor = factor
        super().__init__(event_shape=factor.mean.shape)

    @property
    def has_rsample(self) -> bool:
        return True

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.factor.draw(jax.random.normal(key, sample_shape + self.event_shape))

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        w = self.factor
        error = value - w.mean if w.mixing is None else jnp.linalg.inv(w.mixing) @ (value - w.mean)
        error, sd = error @ jnp.linalg.inv(w.basis).T, jnp.sqrt(w.variance)
        total = dist.Normal(0.0, sd).log_prob(error).sum(axis=(-2, -1))
        if w.observed is not None:
            along = jnp.einsum("...dq,rdq->...r", error / sd, w.observed)
            total += jnp.sum(jnp.log1p(jnp.sum(w.observed**2, axis=(1, 2))) - along**2, axis=-1) / 2
        volume = len(w.mean) * jnp.linalg.slogdet(w.basis)[1]
        volume += 0 if w.mixing is None else len(w.basis) * jnp.linalg.slogdet(w.mixing)[1]
        return total - volume
