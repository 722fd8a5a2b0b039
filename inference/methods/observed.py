"""A likelihood of the user's own: the units that it sees, and the cells that it skips."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaln
from numpyro.primitives import Messenger

from pcca.inference.spec import Unsuitable
from pcca.models.generative import Views
from pcca.models.marginal import seen_root
from pcca.models.view import View


def in_units(
    likelihood: Callable, views: Sequence[View], x: Array, weights: Views, noises: Views, ys: Any
) -> None:
    """Priors speak of standardised columns, and the likelihood of the data as they were given."""
    ones = np.arange(weights[0].shape[1]) == x.shape[1] - 1
    weights = [
        w * view.scales[:, None] + np.outer(view.means, ones)
        for view, w in zip(views, weights, strict=True)
    ]
    noises = [
        noise * (np.outer(view.scales, view.scales) if noise.ndim == 2 else view.scales**2)
        for view, noise in zip(views, noises, strict=True)
    ]
    likelihood(x, weights, noises, ys)


def link_noise(y: np.ndarray) -> np.ndarray:
    """A discrete column's own noise on its link's scale: the logistic distribution's variance, or
    the log-normal one that matches a Poisson's (Nakagawa and Schielzeth, 2010)."""
    binary = np.nanmax(y, axis=0) <= 1
    return np.where(binary, np.pi**2 / 3, np.log1p(1 / np.nanmean(np.abs(y), axis=0)))


def holds_rows(site: dict, n_rows: int) -> bool:
    """Whether a site observes some of the views' columns."""
    observed = site["type"] == "sample" and site["is_observed"]
    shape = np.shape(site["value"]) if observed else ()
    return shape[:1] == (n_rows,) and 0 not in shape  # a factor's value is empty


class Seen(dist.Distribution):
    """A distribution of rows whose density is that of the cells which are `seen`."""

    pytree_data_fields = ("whole", "seen")

    def __init__(self, whole: dist.Distribution, seen: np.ndarray) -> None:
        self.whole, self.seen = whole, seen
        super().__init__(seen.shape[:1], seen.shape[1:], validate_args=False)

    @property
    def support(self) -> Any:
        return self.whole.support

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.whole.sample(key, sample_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        base, seen = self.whole, self.seen
        while isinstance(base, dist.Independent | dist.ExpandedDistribution):
            base = base.base_dist
        if not base.event_shape:
            harmless = jnp.where(seen, value, base.support.feasible_like(jnp.zeros(seen.shape)))
            return jnp.where(seen, base.log_prob(harmless), 0).reshape(len(seen), -1).sum(axis=1)
        if not isinstance(base, dist.MultivariateNormal | dist.MultivariateStudentT):
            raise Unsuitable(
                f"missing cells cannot be left out of a {type(base).__name__}; use independent "
                "cells, a multivariate normal or t, or missing='drop'"
            )
        root, count = seen_root(base.scale_tril @ base.scale_tril.mT, seen), seen.sum(axis=1)
        residual = jnp.where(seen, value - base.loc, 0)[..., None]
        squares = jnp.sum(solve_triangular(root, residual, lower=True) ** 2, axis=(1, 2))
        volume = jnp.log(jnp.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
        if isinstance(base, dist.MultivariateNormal):
            return -volume - (squares + count * np.log(2 * np.pi)) / 2
        power = (base.df + count) / 2
        constant = gammaln(power) - gammaln(base.df / 2) - count / 2 * jnp.log(base.df * np.pi)
        return constant - volume - power * jnp.log1p(squares / base.df)


class _Skip(Messenger):
    """Observed sites take the views' columns in turn."""

    def __init__(self, seen: np.ndarray) -> None:
        self.left = seen
        super().__init__()

    def process_message(self, msg: dict) -> None:
        if self.left.size and holds_rows(msg, len(self.left)):
            shape = np.shape(msg["value"])
            own, self.left = np.split(self.left, [int(np.prod(shape[1:]))], axis=1)
            if not own.all():
                msg["fn"] = Seen(msg["fn"], own.reshape(shape))


def skipping(model: Callable, seen: np.ndarray, *arguments: Any, **keywords: Any) -> None:
    """The model, with the cells that are not `seen` integrated out."""
    with _Skip(seen):
        model(*arguments, **keywords)
