"""Independent Gamma distributions of precisions."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from pcca.inference.arrays import Array, namespace, special
from pcca.inference.linalg import TINY


class Gamma(NamedTuple):
    """One concentration, and any number of rates."""

    concentration: Array
    rate: Array

    def updated(self, count: float, squares: Array) -> Self:
        """Gamma(a0 + count / 2, b0 + squares / 2), after `count` normal values."""
        return type(self)(self.concentration + count / 2, self.rate + squares / 2)

    def precision(self) -> Array:
        return self.concentration / self.rate

    def mean_log(self) -> Array:
        xp = namespace(*self)
        return special(xp).digamma(self.concentration) - xp.log(self.rate)

    def kl(self, prior: Self) -> Array:
        (a, b), (a0, b0), xp = self, prior, namespace(*self)
        digamma, gammaln = special(xp).digamma, special(xp).gammaln
        terms = (a - a0) * digamma(a) - gammaln(a) + gammaln(a0)
        return xp.sum(terms + a0 * xp.log(b / b0) + a * (b0 - b) / b)

    def sample(self, rng: np.random.Generator, *batch: int) -> np.ndarray:
        standard = rng.standard_gamma(self.concentration, (*batch, *np.shape(self.rate)))
        return np.maximum(standard, TINY) / self.rate  # a tiny concentration can underflow

    def log_density(self, value: np.ndarray) -> np.ndarray:
        """Of values with one leading axis."""
        a, b, x = self.concentration, np.ravel(self.rate), value.reshape(len(value), -1)
        return np.sum(a * np.log(b * x) - np.log(x) - b * x - special(np).gammaln(a), axis=-1)

    def trainable(self, param: Callable[..., Any], name: str) -> Self:
        """By its centre and its concentration, which gradients can move separately."""
        from pcca.inference.parts.distributions import positive

        shape = positive(param, f"{name}_shape", self.concentration)
        return type(self)(shape, shape / positive(param, f"{name}_mean", self.precision()))

    def distribution(self) -> Any:
        from pcca.inference.parts.distributions import QuickGamma

        return QuickGamma(self.concentration, self.rate.ravel()).to_event(1)
