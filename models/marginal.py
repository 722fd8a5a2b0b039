"""The Gaussian likelihood with z integrated out: y ~ N(W_x x, W_z W_z' + Psi)."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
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


def seen_root(covariance: Array, seen: np.ndarray) -> Array:
    """For each row of `seen`, the Cholesky factor of those cells; the identity's elsewhere."""
    both = seen[:, :, None] & seen[:, None, :]
    return jnp.linalg.cholesky(jnp.where(both, covariance, np.eye(seen.shape[1])))


def log_likelihood_with_gaps(
    x: Array, weights: Sequence[Array], noises: Sequence[Array], ys: Sequence[Array], gaps: tuple
) -> Array:
    """Likewise, with the missing cells integrated out too.

    `gaps` are each view's mask of missing cells for each pattern, each row's pattern, and the
    number of rows whose cross-products each pattern's rows have.
    """
    (missing, pattern, counts), p = gaps, x.shape[1]
    gram, linear = jnp.eye(weights[0].shape[1] - p), jnp.zeros(())
    total = jnp.zeros(())
    for w, noise, y, absent in zip(weights, noises, ys, missing, strict=True):
        seen, kind = np.unique(~absent, axis=0, return_inverse=True)
        own = kind[pattern]
        residual, w_z = jnp.where(seen[own], y - x @ w[:, :p].T, 0), seen[..., None] * w[:, p:]
        if noise.ndim == 2:
            inverse = jnp.linalg.inv(root := seen_root(noise, seen))
            residual, w_z = jnp.sum(inverse[own] * residual[:, None], axis=2), inverse @ w_z
            logdet = 2 * jnp.log(jnp.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
        else:
            residual, w_z = residual * noise**-0.5, w_z * noise[:, None] ** -0.5
            logdet = seen @ jnp.log(noise)
        total += counts @ (logdet + seen.sum(axis=1) * np.log(2 * np.pi))[kind]
        total += jnp.sum(residual**2)
        gram += (w_z.mT @ w_z)[kind]
        linear += jnp.sum(w_z[own] * residual[..., None], axis=1)
    return -(total + _integrated(gram, linear, pattern, counts)) / 2


def _integrated(gram: Array, linear: Array, pattern: np.ndarray, counts: np.ndarray) -> Array:
    """The sum over rows of log |G| - b' G^-1 b."""
    root = jnp.linalg.cholesky(gram)
    inverse = solve_triangular(
        root, jnp.broadcast_to(jnp.eye(root.shape[1]), root.shape), lower=True
    )
    explained = jnp.sum(inverse[pattern] * linear[:, None], axis=2)
    logdet = 2 * jnp.log(jnp.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
    return counts @ logdet - jnp.sum(explained**2)
