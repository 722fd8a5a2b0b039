"""Psi = I / tau, with a Gamma distribution of tau."""

from typing import Any, ClassVar, Self

import numpy as np

from pcca.inference.arrays import Array
from pcca.inference.parts.diagonal import Diagonal
from pcca.models.priors import Hyper


class Isotropic(Diagonal):
    pooled: ClassVar[bool] = True

    @staticmethod
    def outer(a: Array, b: Array) -> Array:
        return Diagonal.outer(a, b).sum(keepdims=True)

    def given(self, n: int, width: int, scatter: Array) -> Self:
        """q(tau) = Gamma(a0 + N d / 2, b0 + tr E / 2)."""
        return self.updated(n * width, scatter)

    def site_value(self, covariance: np.ndarray) -> np.ndarray:
        return 1 / covariance[..., 0, 0]

    @staticmethod
    def declare(view: int, width: int, hyper: Hyper) -> Array:
        from pcca.models.generative import isotropic_noise

        return isotropic_noise(view, width, hyper)

    def distribution(self) -> Any:
        from pcca.inference.parts.distributions import QuickGamma

        return QuickGamma(self.concentration, self.rate[0, 0])
