"""The conjugate updates of supplements B and C.

Each takes moments of the other variables and returns a distribution. Given expectations it is
a coordinate-ascent update; given draws it is a Gibbs conditional; given estimates, an E step.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from pcca.inference.factors import (
    Gamma,
    InverseWishart,
    Latent,
    Loadings,
    NoiseKind,
    Statistics,
    invert,
    outer,
    times,
)
from pcca.inference.problem import Problem
from pcca.models.priors import Hyper


def latent(
    means: Sequence[Array], precisions: Sequence[Array], grams: Sequence[Array], p: int
) -> Latent:
    """Sigma_z = (I + G_zz)^-1;  <Z> = (sum_m Y_m L_m <W_z> - X G_xz) Sigma_z.

    G is the sum of the `grams` <W_m' L_m W_m>, whose first `p` rows are the covariates'.
    """
    gram = sum(grams[1:], grams[0])
    covariance = invert(jnp.eye(len(gram) - p) + gram[p:, p:])
    from_ys = (times(lam, w[:, p:]) @ covariance for w, lam in zip(means, precisions, strict=True))
    return Latent(-gram[:p, p:] @ covariance, tuple(from_ys), covariance)


def statistics(problem: Problem, z: Array, covariance: Array) -> Statistics:
    """Moments of U = [X Z], for rows of Z with means `z` and one covariance."""
    p = problem.x.shape[1]
    u = jnp.concatenate([problem.x, z], axis=1)
    uu = (u.T @ u).at[p:, p:].add(problem.n * covariance)
    entropy = problem.n / 2 * jnp.linalg.slogdet(2 * jnp.pi * jnp.e * covariance)[1]
    return Statistics(uu, tuple((u.T @ y).T for y in problem.ys), problem.yy, entropy)


def loadings(uu: Array, yu: Array, alpha: Array, precision: Array) -> Loadings:
    """Sigma_j = (diag(alpha) + tau_j S)^-1;  <w_j> = tau_j Y_j'<U> Sigma_j.

    With full noise the same holds in the eigenbasis of the precision, giving the joint q(W).
    """
    if precision.shape[1] > 1:
        taus, mixing = jnp.linalg.eigh(precision)
        rotated = loadings(uu, mixing.T @ yu, alpha, taus[:, None])
        return rotated._replace(mean=mixing @ rotated.mean, mixing=mixing)
    basis, variance = _row_covariances(uu, alpha, precision)
    return Loadings((precision * variance * (yu @ basis)) @ basis.T, basis, variance)


def loadings_by_row(uu: Array, yu: Array, alpha: Array, precision: Array, mean: Array) -> Loadings:
    """The paper's q(W) for full noise: one sweep over independent rows, from `mean`.

    Sigma_j = (diag(alpha) + L_jj S)^-1;  <w_j> = (L_j: Y'<U> - sum_(l != j) L_jl <w_l> S) Sigma_j
    """
    basis, variance = _row_covariances(uu, alpha, jnp.diag(precision)[:, None])

    def update(j: Array, w: Array) -> Array:
        target = precision[j] @ yu - precision[j].at[j].set(0) @ w @ uu
        return w.at[j].set((variance[j] * (target @ basis)) @ basis.T)

    return Loadings(lax.fori_loop(0, len(mean), update, mean), basis, variance)


def _row_covariances(uu: Array, alpha: Array, taus: Array) -> tuple[Array, Array]:
    """Diagonalise every (diag(alpha) + tau_j S)^-1 with one eigendecomposition."""
    scale = alpha[:, None] ** -0.5
    values, vectors = jnp.linalg.eigh(scale * uu * scale.T)
    return scale * vectors, 1 / (1 + taus * jnp.maximum(values, 0)[None, :])


def ard(hyper: Hyper, width: Array, ww: Array) -> Gamma:
    """q(alpha_k) = Gamma(a0 + d / 2, b0 + <W'W>_kk / 2)."""
    return Gamma(hyper.ard_shape + width / 2, hyper.ard_rate + jnp.diag(ww) / 2)


def scatter(uu: Array, yu: Array, yy: Array, w: Array, kind: NoiseKind) -> Array:
    """<(Y - U W')'(Y - U W')> at a fixed W."""
    return yy + outer(w @ uu - yu, w, kind) - outer(w, yu, kind)


def noise(
    hyper: Hyper, n: Array, width: Array, residual: Array, kind: NoiseKind
) -> Gamma | InverseWishart:
    """q(Psi) = InverseWishart(nu0 + N, K0 + E), or q(tau) = Gamma(a0 + cells / 2, b0 + E / 2)."""
    if kind == "full":
        scale = jnp.dot(hyper.wishart_scale, jnp.eye(len(residual))) + (residual + residual.T) / 2
        return InverseWishart(width + hyper.wishart_df + n, scale)
    cells = n * width if kind == "isotropic" else n
    return Gamma(hyper.noise_shape + cells / 2, hyper.noise_rate + residual / 2)
