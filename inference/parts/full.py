"""A full Psi, with an inverse Wishart distribution."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from pcca.inference.arrays import Array, inverse_root, namespace, special
from pcca.inference.linalg import bartlett
from pcca.models.priors import Hyper


class _InverseWishart(NamedTuple):
    df: Array
    scale: Array


class Full(_InverseWishart):
    site: ClassVar[str] = "psi"
    correlated: ClassVar[bool] = True
    pooled: ClassVar[bool] = False

    @classmethod
    def prior(cls, hyper: Hyper, width: int) -> Self:
        return cls(width + hyper.wishart_df, hyper.wishart_scale * np.eye(width))

    @staticmethod
    def outer(a: Array, b: Array) -> Array:
        return a @ b.T

    def given(self, n: int, width: int, scatter: Array) -> Self:
        """q(Psi) = InverseWishart(nu0 + N, K0 + E)."""
        return type(self)(self.df + n, self.scale + (scatter + scatter.T) / 2)

    @cached_property
    def _inverse(self) -> tuple[Array, Array]:
        """The scale's inverse, and its own log determinant."""
        root, logdet = inverse_root((self.scale + self.scale.T) / 2)
        return root @ root.T, -2 * logdet

    @property
    def _halves(self) -> Array:
        return (self.df - np.arange(len(self.scale))) / 2

    def precision(self) -> Array:
        return self.df * self._inverse[0]

    def log_precision(self, width: int) -> Array:
        digamma = special(namespace(*self)).digamma
        return digamma(self._halves).sum() + width * np.log(2) - self._inverse[1]

    def kl(self, prior: Self) -> Array:
        functions, own = special(namespace(*self)), self._halves
        gammas = (self.df - prior.df) / 2 * functions.digamma(own)
        gammas += functions.gammaln(prior._halves) - functions.gammaln(own)
        logdets = prior.df * (self._inverse[1] - prior._inverse[1])
        trace = (prior.scale * self.precision()).sum()
        return gammas.sum() + (logdets + trace - self.df * len(own)) / 2

    def draw(self, rng: np.random.Generator, *batch: int) -> np.ndarray:
        triangles = bartlett(rng, self.df, len(self.scale), *batch)
        half = np.linalg.solve(triangles.mT, np.linalg.cholesky(self.scale).T)
        return half.mT @ half

    def site_value(self, covariance: np.ndarray) -> np.ndarray:
        return covariance

    def log_density(self, value: np.ndarray) -> np.ndarray:
        d, trace = len(self.scale), np.sum(np.linalg.inv(value) * self.scale, axis=(-2, -1))
        logdets = self.df * (self._inverse[1] - d * np.log(2))
        logdets -= (self.df + d + 1) * np.linalg.slogdet(value)[1]
        return (logdets - trace) / 2 - special(np).multigammaln(self.df / 2, d)

    @staticmethod
    def declare(view: int, width: int, hyper: Hyper) -> Array:
        from pcca.models.generative import full_noise

        return full_noise(view, width, hyper)

    def trainable(self, param: Callable[..., Any], name: str) -> Self:
        """By its centre and its concentration, which gradients can move separately."""
        from pcca.inference.parts.distributions import positive, triangle

        least = len(self.scale) - 1
        df = least + positive(param, f"{name}_df", self.df - least)
        root = triangle(param, f"{name}_root", self.scale / self.df)
        return type(self)(df, df * root @ root.T)

    def distribution(self) -> Any:
        from pcca.inference.parts.distributions import QuickInverseWishart

        return QuickInverseWishart(self.df, self.scale)
