"""The Gaussian likelihood with z integrated out: y ~ N(W_x x, W_z W_z' + Psi)."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular


def log_likelihood(
    x: Array, weights: Sequence[Array], noises: Sequence[Array], ys: Sequence[Array], n: Array | int
) -> Array:
    """The log density of `n` rows that have the cross-products of `[x, *ys]`.

    A noise is a covariance matrix or its diagonal. Woodbury's identity avoids the joint
    covariance, so with diagonal noise the cost is linear in the columns.
    """
    p = x.shape[1]
    whitened, logdet = [], jnp.zeros(())
    for w, noise, y in zip(weights, noises, ys, strict=True):
        both = jnp.concatenate([y.T - w[:, :p] @ x.T, w[:, p:]], axis=1)
        if noise.ndim == 2:
            root = jnp.linalg.cholesky(noise)
            whitened.append(solve_triangular(root, both, lower=True))
            logdet += 2 * jnp.log(jnp.diag(root)).sum()
        else:
            whitened.append(both * noise[:, None] ** -0.5)
            logdet += jnp.log(noise).sum()
    residual, w_z = jnp.split(jnp.concatenate(whitened), [len(x)], axis=1)
    root = jnp.linalg.cholesky(jnp.eye(w_z.shape[1]) + w_z.T @ w_z)
    explained = solve_triangular(root, w_z.T @ residual, lower=True)
    logdet += 2 * jnp.log(jnp.diag(root)).sum() + len(w_z) * jnp.log(2 * jnp.pi)
    return -(n * logdet + jnp.sum(residual**2) - jnp.sum(explained**2)) / 2
