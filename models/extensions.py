"""Worked examples of swapping one part of a model. None is conjugate: use SVI or NUTS.

sparse = dataclasses.replace(GSPCCA_DIAG, loadings=horseshoe)
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.linalg import block_diag

from pcca.models.generative import Views, with_known
from pcca.models.priors import Hyper


def horseshoe(view: int, width: int, n_covariates: int, n_components: int, hyper: Hyper) -> Array:
    """Sparse loadings: the regularised horseshoe (Piironen and Vehtari, 2017) on W_z.

    Each factor has a global scale, and each loading a local one. Those that escape the global
    scale are N(0, 1), the size of a whole standardised column. W_x is N(0, 10^2).
    """
    shape = [width, n_components]
    overall = numpyro.sample(f"global_{view}", dist.HalfCauchy(0.1).expand(shape[1:]).to_event(1))
    local = numpyro.sample(f"local_{view}", dist.HalfCauchy(1.0).expand(shape).to_event(2))
    unit = numpyro.sample(f"unit_{view}", dist.Normal().expand(shape).to_event(2))
    scale = overall[None, :] * local
    effects = with_known(jnp.full((width, n_covariates), 10.0), hyper)
    w_x = numpyro.sample(f"w_x_{view}", effects.to_event(2))
    w_z = unit * scale / jnp.sqrt(1 + scale**2)
    return numpyro.deterministic(f"w_{view}", jnp.concatenate([w_x, w_z], axis=1))


def lkj_noise(view: int, width: int, hyper: Hyper) -> Array:
    """Full noise with separate priors on its scales and its correlations."""
    root = numpyro.sample(f"sd_{view}", dist.HalfNormal(1.0).expand([width]).to_event(1))[:, None]
    if width > 1:
        root *= numpyro.sample(f"correlation_root_{view}", dist.LKJCholesky(width, 2.0))
    return root @ root.T


def student_t(x: Array, weights: Views, noises: Views, ys: Views | None) -> None:
    """Heavy tails: each row's z and noise share one random scale, and both are integrated out."""
    w, p = jnp.concatenate(list(weights)), x.shape[1]
    noise = block_diag(*(n if n.ndim == 2 else jnp.diag(n) for n in noises))
    if ys is None:
        # Draws from a vague prior can be too large to square; QR is slower, but does not.
        upper = jnp.linalg.qr(jnp.concatenate([w[:, p:].T, jnp.linalg.cholesky(noise).T]), mode="r")
        root = upper.T * jnp.sign(jnp.diag(upper))[None, :]
    else:
        root = jnp.linalg.cholesky(w[:, p:] @ w[:, p:].T + noise)
    df = numpyro.sample("df", dist.Gamma(2.0, 0.1))
    with numpyro.plate("row", len(x)):
        observed = None if ys is None else jnp.concatenate(list(ys), axis=1)
        numpyro.sample("y", dist.MultivariateStudentT(df, x @ w[:, :p].T, root), obs=observed)
