"""Binary and count views beside Gaussian ones, in NumPyro.

z ~ N(0, I),    eta_m = offset_m + mu_m + W_m [x; z]

binary    y ~ Bernoulli(1 / (1 + exp(-eta)))
count     y ~ NegativeBinomial(mean = exp(eta), variance = mean + dispersion mean^2)
gaussian  y ~ N(eta, Psi)
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike

from pcca.models.generative import Model, Views, ard, intercept, normal
from pcca.models.links import LOG_DISPERSION
from pcca.models.priors import Hyper


def bernoulli(eta: Array, _: Array) -> dist.Distribution:
    return dist.BernoulliLogits(eta).to_event(1)


def negative_binomial(eta: Array, dispersion: Array) -> dist.Distribution:
    logits = eta + jnp.log(dispersion)
    # Estimated counts have fractions, which NumPyro's check of the support would refuse.
    return dist.NegativeBinomialLogits(1 / dispersion, logits, validate_args=False).to_event(1)


def no_dispersion(view: int, width: int, hyper: Hyper) -> Array:
    return jnp.zeros(width)


def log_normal_dispersion(view: int, width: int, hyper: Hyper) -> Array:
    prior = dist.Normal(*LOG_DISPERSION).expand([width]).to_event(1)
    return jnp.exp(numpyro.sample(f"log_dispersion_{view}", prior))


class Family(NamedTuple):
    """The prior of a view's noise or dispersion, and the distribution of its `rows` given eta
    and that. The `offset` is a number, or a column with an entry for each row."""

    noise: Callable[[int, int, Hyper], Array]
    rows: Callable[[Array, Array], dist.Distribution] = normal
    offset: ArrayLike = 0.0


FAMILIES = {
    "binary": Family(no_dispersion, bernoulli),
    "count": Family(log_normal_dispersion, negative_binomial),
}


def linked(
    families: Sequence[Family],
    hyper: Sequence[Hyper],
    x: Array,
    weights: Views,
    noises: Views,
    ys: Views | None,
) -> None:
    """Each row has its own z; the views are independent given x and z."""
    means = [intercept(m, len(w), hyper[m]) for m, w in enumerate(weights)]
    with numpyro.plate("row", len(x)):
        z = numpyro.sample(
            "z", dist.Normal().expand([weights[0].shape[1] - x.shape[1]]).to_event(1)
        )
        u = jnp.concatenate([x, z], axis=1)
        for m, family in enumerate(families):
            eta = family.offset + means[m][None] + u @ weights[m].T
            numpyro.sample(f"y_{m}", family.rows(eta, noises[m]), obs=None if ys is None else ys[m])


def model(families: Sequence[Family], hyper: tuple[Hyper, ...]) -> Model:
    def noise(view: int, width: int, own: Hyper) -> Array:
        return families[view].noise(view, width, own)

    return Model(ard, noise, partial(linked, families, hyper), hyper)
