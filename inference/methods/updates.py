"""The conjugate updates of supplements B and C. Those of alpha and Psi are with their parts.

Each takes moments of the other variables and returns a distribution. Given expectations it is
a coordinate-ascent update; given draws it is a Gibbs conditional; given estimates, an E step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pcca.inference.arrays import LOG_2PI, Array, inverse_root, invert, namespace, trailing
from pcca.inference.methods.problem import Problem
from pcca.inference.parts import forms
from pcca.inference.parts.loadings import Loadings
from pcca.inference.parts.noise import Noise


class Given(NamedTuple):
    """What q(Z) needs of each view: <W>, L = <Psi^-1> and <W' L W>."""

    means: Sequence[Array]
    precisions: Sequence[Array]
    grams: Sequence[Array]

    @classmethod
    def values(cls, weights: Sequence[Array], noises: Sequence[Array]) -> "Given":
        """For known W and Psi."""
        precisions = [forms.inverse(noise) for noise in noises]
        grams = [w.T @ forms.times(lam, w) for w, lam in zip(weights, precisions, strict=True)]
        return cls(weights, precisions, grams)


class Latent(NamedTuple):
    """q(z) of a row: N(x @ from_x + sum_m y_m @ from_ys[m], covariance)."""

    from_x: Array
    from_ys: tuple[Array, ...]
    covariance: Array

    def mean(self, x: Array, ys: Sequence[Array]) -> Array:
        return x @ self.from_x + sum(y @ h for y, h in zip(ys, self.from_ys, strict=True))


class Statistics(NamedTuple):
    """All that the other factors need of q(Z): <U'U>, <Y_m'U>, <Y_m'Y_m> and its entropy.

    `by_view` holds <U'U> over the rows that have each view, unless they all do.
    """

    uu: Array
    yu: tuple[Array, ...]
    yy: tuple[Array, ...]
    entropy: Array
    by_view: tuple[Array, ...] = ()

    def uu_of(self, m: int) -> Array:
        return self.by_view[m] if self.by_view else self.uu


def latent(given: Given, p: int) -> Latent:
    """Sigma_z = (I + G_zz)^-1;  <Z> = (sum_m Y_m L_m <W_z> - X G_xz) Sigma_z.

    G is the sum of the <W_m' L_m W_m>, whose first `p` rows are the covariates'.
    """
    gram: Array = sum(given.grams)
    covariance = invert(np.eye(len(gram) - p) + gram[p:, p:])
    views = zip(given.means, given.precisions, strict=True)
    from_ys = tuple(forms.times(lam, w[:, p:]) @ covariance for w, lam in views)
    return Latent(-gram[:p, p:] @ covariance, from_ys, covariance)


def statistics(problem: Problem, z: Array, covariance: Array) -> Statistics:
    """Moments of U = [X Z], for rows of Z with means `z` and one covariance."""
    xp = namespace(z, covariance)
    u = xp.concat([problem.x, z], axis=1)
    uu = u.T @ u + trailing(problem.n * covariance, u.shape[1])
    entropy = problem.n / 2 * (xp.linalg.slogdet(covariance)[1] + z.shape[1] * (LOG_2PI + 1))
    return Statistics(uu, tuple((u.T @ y).T for y in problem.ys), problem.yy, entropy)


def loadings(uu: Array, yu: Array, alpha: Array, precision: Array) -> Loadings:
    """Sigma_j = (diag(alpha) + tau_j S)^-1;  <w_j> = tau_j Y_j'<U> Sigma_j.

    With full noise the same holds in the eigenbasis of the precision, giving the joint q(W).
    """
    taus, mixing = forms.eigen(precision)
    basis, variance = _row_covariances(uu, alpha, taus)
    mean = (taus * variance * ((yu if mixing is None else mixing.T @ yu) @ basis)) @ basis.T
    return Loadings(mean if mixing is None else mixing @ mean, basis, variance, mixing)


def loadings_by_row(uu: Array, yu: Array, alpha: Array, precision: Array, mean: Array) -> Loadings:
    """The paper's q(W): one sweep over independent rows, from `mean`.

    Sigma_j = (diag(alpha) + L_jj S)^-1;  <w_j> = (L_j: Y'<U> - sum_(l != j) L_jl <w_l> S) Sigma_j
    """
    if not forms.is_dense(precision):
        return loadings(uu, yu, alpha, precision)
    basis, variance = _row_covariances(uu, alpha, forms.diagonal(precision))
    for j, row in enumerate(np.eye(len(mean))):
        target = precision[j] @ yu - (precision[j] * (1 - row)) @ mean @ uu
        mean = mean + row[:, None] * ((variance[j] * (target @ basis)) @ basis.T - mean[j])
    return Loadings(mean, basis, variance)


def _row_covariances(uu: Array, alpha: Array, taus: Array) -> tuple[Array, Array]:
    """Diagonalise every (diag(alpha) + tau_j S)^-1 with one eigendecomposition.

    Whitening by a typical row's precision keeps that accurate however far apart the alphas are.
    """
    xp, typical = namespace(uu, alpha, taus), taus.mean()
    root, _ = inverse_root(xp.diag(alpha) + typical * uu)
    shares, vectors = xp.linalg.eigh(root.T @ (typical * uu) @ root)
    return root @ vectors, 1 / (1 + (taus / typical - 1) * shares.clip(0, 1))


def scatter(uu: Array, yu: Array, yy: Array, w: Array, noise: Noise | type[Noise]) -> Array:
    """<(Y - U W')'(Y - U W')> at a fixed W."""
    return yy + noise.outer(w @ uu - yu, w) - noise.outer(w, yu)


def log_likelihood(data: Problem, weights: Sequence[Array], noises: Sequence[Array]) -> float:
    """Of complete data with z integrated out, as p(y, z) / p(z | y) at z's mean; for NumPy."""
    given, p = Given.values(weights, noises), data.x.shape[1]
    q = latent(given, p)
    z = q.mean(data.x, data.ys)
    u, squares = np.hstack([data.x, z]), np.sum(z**2)
    logdet = sum(data.widths) * LOG_2PI - np.linalg.slogdet(q.covariance)[1]
    for y, w, lam, noise in zip(data.ys, weights, given.precisions, noises, strict=True):
        residual = y.T - w @ u.T  # no large terms cancel, however small the noise
        squares += np.sum(residual * forms.times(lam, residual))
        logdet += forms.logdet(noise) * len(w) / len(noise)
    return float(-(data.n * logdet + squares) / 2)
