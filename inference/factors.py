"""The factors of the variational posterior, and their expectations.

A symmetric matrix over a view's d columns (a precision, a scatter) is stored as what the noise
model needs of it: all of it (d, d), its diagonal (d, 1), or one number (1, 1).
"""

from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import digamma, gammaln

NoiseKind = Literal["isotropic", "diagonal", "full"]


def inverse_root(precision: Array) -> tuple[Array, Array]:
    """R with R R' = precision^-1, and log det R, for one matrix or a stack.

    Cholesky compiles and runs much faster than the pivoted LU behind `jnp.linalg.inv`.
    """
    lower = jnp.linalg.cholesky(precision, symmetrize_input=False)
    eye = jnp.broadcast_to(jnp.eye(lower.shape[-1]), lower.shape)
    logdet = -jnp.log(jnp.diagonal(lower, axis1=-2, axis2=-1)).sum(axis=-1)
    return solve_triangular(lower, eye, lower=True).mT, logdet


def invert(positive: Array) -> Array:
    root, _ = inverse_root(positive)
    return root @ root.mT


def times(matrix: Array, other: Array) -> Array:
    """`matrix @ other`, for a matrix in any of the three forms."""
    return matrix * other if matrix.shape[1] == 1 else matrix @ other


def outer(a: Array, b: Array, kind: NoiseKind) -> Array:
    """`a @ b.T`, its diagonal or its trace."""
    if kind == "full":
        return a @ b.T
    return jnp.sum(a * b, axis=1 if kind == "diagonal" else None, keepdims=True)


def over_rows(values: Array, width: Array) -> Array:
    """The sum over a view's rows of W, where a single row stands for all of them."""
    return width * values[0] if len(values) == 1 else values.sum(axis=0)


class Gamma(NamedTuple):
    """q(alpha) or q(tau)."""

    concentration: Array
    rate: Array

    def precision(self) -> Array:
        return self.concentration / self.rate

    def estimate(self) -> Array:
        """The variance 1 / <tau>."""
        return self.rate / self.concentration

    def log_precision(self) -> Array:
        return digamma(self.concentration) - jnp.log(self.rate)

    def kl(self, shape: float, rate: float) -> Array:
        a, b = self
        terms = (a - shape) * digamma(a) - gammaln(a) + gammaln(shape)
        return jnp.sum(terms + shape * jnp.log(b / rate) + a * (rate - b) / b)


class InverseWishart(NamedTuple):
    """q(Psi)."""

    df: Array
    scale: Array

    def precision(self) -> Array:
        return self.df * invert((self.scale + self.scale.T) / 2)

    def estimate(self) -> Array:
        """The covariance <Psi^-1>^-1."""
        return self.scale / self.df

    def log_precision(self) -> Array:
        """<log det Psi^-1> for each column: shape (1, 1), like isotropic noise."""
        d = len(self.scale)
        logdet = self._logdet()
        return jnp.full((1, 1), digamma(self._halves(self.df)).mean() + jnp.log(2) - logdet / d)

    def kl(self, df: Array, scale: float) -> Array:
        d, own = len(self.scale), self._halves(self.df)
        gammas = (self.df - df) / 2 * digamma(own) - gammaln(own) + gammaln(self._halves(df))
        logdets = self._logdet() - d * jnp.log(scale)
        return gammas.sum() + (df * logdets + scale * jnp.trace(self.precision()) - self.df * d) / 2

    def _logdet(self) -> Array:
        return -2 * inverse_root((self.scale + self.scale.T) / 2)[1]

    def _halves(self, df: Array) -> Array:
        return (df - jnp.arange(len(self.scale), dtype=float)) / 2


class Loadings(NamedTuple):
    """q(W): W = mean + mixing @ (sqrt(variance) * E) @ basis.T, with E standard normal.

    `mean` is (d, Q) and `basis` (Q, Q). `variance` is (d, Q), or (1, Q) if the rows are alike.
    `mixing` is (d, d), or None if the rows are independent.
    """

    mean: Array
    basis: Array
    variance: Array
    mixing: Array | None = None

    def gram(self, width: Array, precision: Array | None = None) -> Array:
        """<W' L W>, or <W'W> without a precision L."""
        precision = jnp.ones((1, 1)) if precision is None else precision
        if self.mixing is not None:
            weight = jnp.sum(self.mixing * times(precision, self.mixing), axis=0)[:, None]
        else:
            weight = precision if precision.shape[1] == 1 else jnp.diag(precision)[:, None]
        spread = over_rows(weight * self.variance, width)
        return self.mean.T @ times(precision, self.mean) + (self.basis * spread) @ self.basis.T

    def excess(self, uu: Array, width: Array, kind: NoiseKind) -> Array:
        """<W S W'> - <W> S <W>', in the form that the noise needs."""
        rows = self.variance @ jnp.sum(self.basis * (uu @ self.basis), axis=0)
        if kind == "isotropic":
            return jnp.full((1, 1), over_rows(rows, width))
        if kind == "diagonal":
            return rows[:, None]
        return jnp.diag(rows) if self.mixing is None else (self.mixing * rows) @ self.mixing.T

    def entropy(self, width: Array) -> Array:
        columns = len(self.basis)
        total = over_rows(jnp.log(2 * jnp.pi * jnp.e * self.variance), width).sum() / 2
        total += width * jnp.linalg.slogdet(self.basis)[1]
        if self.mixing is not None:
            total += columns * jnp.linalg.slogdet(self.mixing)[1]
        return total

    def draw(self, normal: Any) -> Any:
        """W for standard normal input, NumPy or JAX, of shape (..., d, Q)."""
        error = (self.variance**0.5 * normal) @ self.basis.T
        return self.mean + (error if self.mixing is None else self.mixing @ error)


class View(NamedTuple):
    """One view's factors."""

    loadings: Loadings
    ard: Gamma
    noise: Gamma | InverseWishart


class Latent(NamedTuple):
    """q(z) of a row: N(x @ from_x + sum_m y_m @ from_ys[m], covariance)."""

    from_x: Array
    from_ys: tuple[Array, ...]
    covariance: Array

    def mean(self, x: Array, ys: tuple[Array, ...]) -> Array:
        return x @ self.from_x + sum(y @ h for y, h in zip(ys, self.from_ys, strict=True))


class Statistics(NamedTuple):
    """All that the other factors need of q(Z): <U'U>, <Y_m'U>, <Y_m'Y_m> and its entropy.

    With gaps, `by_view` holds <U'U> over the rows that have each view.
    """

    uu: Array
    yu: tuple[Array, ...]
    yy: tuple[Array, ...]
    entropy: Array
    by_view: tuple[Array, ...] = ()

    def uu_of(self, m: int) -> Array:
        return self.by_view[m] if self.by_view else self.uu
