"""The paper's generative models, in NumPyro.

    z ~ N(0, I),    y_m ~ N(W_m [x; z], Psi_m),    W_m = [W_x W_z]

A model is three parts: a prior on W_m, a prior on Psi_m and a likelihood. The means mu_m do
not appear in complete data, because centring those integrates them out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike

from pcca.models.marginal import log_likelihood, log_likelihood_with_gaps
from pcca.models.priors import WIDE, Hyper, default_hyper
from pcca.models.view import View

Views = Sequence[Array]


def ard(view: int, width: int, n_covariates: int, n_components: int, hyper: Hyper) -> Array:
    """Column k of W is N(0, I / alpha_k), so that a view can switch a column off.

    Given an `effect_sd`, the covariates' columns have that fixed spread instead, except for the
    entries that are `known`.
    """
    fixed = jnp.array([] if hyper.effect_sd is None else [hyper.effect_sd] * n_covariates)
    columns = n_covariates + n_components
    gamma = dist.Gamma(hyper.ard_shape, hyper.ard_rate)
    alpha = numpyro.sample(f"alpha_{view}", gamma.expand([columns - len(fixed)]).to_event(1))
    sd = jnp.tile(jnp.concatenate([fixed, alpha**-0.5]), (width, 1))
    return numpyro.sample(f"w_{view}", with_known(sd, hyper).to_event(2))


def with_known(sd: Array, hyper: Hyper) -> dist.Normal:
    """N(0, sd^2), but for the entries that have a prior of their own."""
    if not hyper.known:
        return dist.Normal(0.0, sd)
    rows, columns, means, sds = map(jnp.array, zip(*hyper.known, strict=True))
    return dist.Normal(
        jnp.zeros(sd.shape).at[rows, columns].set(means), sd.at[rows, columns].set(sds)
    )


def weak(view: int, width: int, n_covariates: int, n_components: int, hyper: Hyper) -> Array:
    """Stands in for PPCCA's free parameters: W_x ~ N(0, 100^2) and W_z ~ N(0, 1)."""
    scale = jnp.concatenate([jnp.full(n_covariates, 100.0), jnp.ones(n_components)])
    return numpyro.sample(f"w_{view}", with_known(jnp.tile(scale, (width, 1)), hyper).to_event(2))


def isotropic_noise(view: int, width: int, hyper: Hyper) -> Array:
    """Psi = I / tau, returned as its diagonal."""
    tau = numpyro.sample(f"tau_{view}", dist.Gamma(hyper.noise_shape, hyper.noise_rate))
    return jnp.full(width, 1 / tau)


def diagonal_noise(view: int, width: int, hyper: Hyper) -> Array:
    """Psi = diag(1 / tau), returned as its diagonal."""
    gamma = dist.Gamma(hyper.noise_shape, hyper.noise_rate)
    return 1 / numpyro.sample(f"tau_{view}", gamma.expand([width]).to_event(1))


def full_noise(view: int, width: int, hyper: Hyper) -> Array:
    """Psi ~ InverseWishart(nu0, K0)."""
    root = jnp.sqrt(hyper.wishart_scale) * jnp.eye(width)
    wishart = dist.InverseWishart(width + hyper.wishart_df, scale_tril=root)
    return numpyro.sample(f"psi_{view}", wishart)


def intercept(view: int, width: int, hyper: Hyper) -> Array:
    """mu, for data that centring cannot free of it. It is never shrunk."""
    prior = dist.Normal(0.0, hyper.effect_sd or WIDE)
    return numpyro.sample(f"mu_{view}", prior.expand([width]).to_event(1))


def normal(mean: Array, noise: Array) -> dist.Distribution:
    """Of rows, given Psi or its diagonal."""
    if noise.ndim == 2:
        return dist.MultivariateNormal(mean, noise)
    return dist.Normal(mean, jnp.sqrt(noise)).to_event(1)


def gaussian(x: Array, weights: Views, noises: Views, ys: Views | None) -> None:
    """Each row has its own z; the views are independent given x and z."""
    n_components = weights[0].shape[1] - x.shape[1]
    with numpyro.plate("row", len(x)):
        z = numpyro.sample("z", dist.Normal().expand([n_components]).to_event(1))
        u = jnp.concatenate([x, z], axis=1)
        for view, (w, noise) in enumerate(zip(weights, noises, strict=True)):
            numpyro.sample(
                f"y_{view}", normal(u @ w.T, noise), obs=None if ys is None else ys[view]
            )


def collapsed(n: int, x: Array, weights: Views, noises: Views, ys: Views | None) -> None:
    """`gaussian` with z integrated out, for rows that have the cross-products of `n` rows."""
    if ys is None:
        gaussian(x, weights, noises, ys)
    else:
        numpyro.factor("y", log_likelihood(x, weights, noises, ys, n))


def with_gaps(
    gaps: tuple,
    ones: ArrayLike,
    hyper: Sequence[Hyper],
    x: Array,
    weights: Views,
    noises: Views,
    ys: Views | None,
) -> None:
    """`collapsed` for rows with `gaps`. The means are sites here, and multiply the `ones`."""
    whole = [jnp.column_stack([intercept(m, len(w), hyper[m]), w]) for m, w in enumerate(weights)]
    if ys is None:
        gaussian(jnp.column_stack([jnp.ones(len(x)), x]), whole, noises, ys)
    else:
        x = jnp.column_stack([ones, x])
        numpyro.factor("y", log_likelihood_with_gaps(x, whole, noises, ys, gaps))


@dataclass(frozen=True)
class Model:
    """A NumPyro model made of three parts. Swap one with `dataclasses.replace`."""

    loadings: Callable[[View, int, int, int, Hyper], Array] = ard
    noise: Callable[[View, int, Hyper], Array] = diagonal_noise
    likelihood: Callable[[Array, Views, Views, Views | None], None] = gaussian
    hyper: tuple[Hyper, ...] | None = None
    views: tuple[View, ...] = ()

    def __call__(
        self, x: Array, widths: Sequence[int], n_components: int, ys: Views | None = None
    ) -> None:
        weights, noises = [], []
        for m, width in enumerate(widths):
            view = self.views[m] if self.views else View.unnamed(m, width, x.shape[1])
            hyper = self.hyper[m] if self.hyper else default_hyper(width)
            weights.append(self.loadings(view, width, x.shape[1], n_components, hyper))
            fixed = view.fixed_noise
            noise = self.noise(view, width, hyper) if fixed is None else jnp.asarray(fixed)
            noises.append(numpyro.deterministic(f"noise_{m}", noise))
        self.likelihood(x, weights, noises, ys)


PPCCA = Model(weak, full_noise)
BPCCA = Model(ard, full_noise)
GSPCCA = Model(ard, isotropic_noise)
GSPCCA_DIAG = Model(ard, diagonal_noise)
BUILT_IN = {"ppcca": PPCCA, "bpcca": BPCCA, "gspcca": GSPCCA, "gspcca-diag": GSPCCA_DIAG}
