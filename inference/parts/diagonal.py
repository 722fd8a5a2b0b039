"""Psi = diag(1 / tau), with a Gamma distribution of each column's tau."""

from typing import ClassVar, Self

import numpy as np

from pcca.inference.arrays import Array, namespace
from pcca.inference.parts.forms import over_rows
from pcca.inference.parts.gamma import Gamma
from pcca.models.priors import Hyper


class Diagonal(Gamma):
    site: ClassVar[str] = "tau"
    correlated: ClassVar[bool] = False
    pooled: ClassVar[bool] = False

    @classmethod
    def prior(cls, hyper: Hyper, width: int) -> Self:
        return cls(hyper.noise_shape, hyper.noise_rate)

    @staticmethod
    def outer(a: Array, b: Array) -> Array:
        return namespace(a, b).einsum("dk,dk->d", a, b)[:, None]

    def given(self, n: int, width: int, scatter: Array) -> Self:
        """q(tau_j) = Gamma(a0 + N / 2, b0 + E_jj / 2)."""
        return self.updated(n, scatter)

    def log_precision(self, width: int) -> Array:
        return over_rows(self.mean_log(), width)[0]

    def draw(self, rng: np.random.Generator, *batch: int) -> np.ndarray:
        return 1 / self.sample(rng, *batch)

    def site_value(self, covariance: np.ndarray) -> np.ndarray:
        return 1 / covariance[..., 0]

    @staticmethod
    def declare(view: int, width: int, hyper: Hyper) -> Array:
        from pcca.models.generative import diagonal_noise

        return diagonal_noise(view, width, hyper)
