"""What a kind of noise must provide."""

from collections.abc import Callable
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from pcca.inference.arrays import Array
from pcca.models.priors import Hyper


class Noise(Protocol):
    """A tuple of arrays: a distribution over one view's Psi, be it the prior, q or a conditional.

    Matrices over the view's columns come and go in the smallest of the `forms` that will do.
    """

    site: ClassVar[str]
    """The name of its NumPyro site, less the view's number."""
    correlated: ClassVar[bool]
    """Whether it absorbs what is private to a view, so that factors are only for sharing."""
    pooled: ClassVar[bool]
    """Whether the columns have one level, so that they must keep their relative units."""

    @classmethod
    def prior(cls, hyper: Hyper, width: int) -> Self: ...

    @staticmethod
    def outer(a: Array, b: Array) -> Array:
        """What the update needs of `a @ b.T`."""

    def given(self, n: int, width: int, scatter: Array) -> Self:
        """This prior, updated by `n` residual rows."""

    def precision(self) -> Array:
        """<Psi^-1>."""

    def log_precision(self, width: int) -> Array:
        """<log det Psi^-1>."""

    def kl(self, prior: Self) -> Array: ...

    def draw(self, rng: np.random.Generator, *batch: int) -> np.ndarray:
        """Draws of Psi."""

    def site_value(self, covariance: np.ndarray) -> np.ndarray:
        """Psi as its NumPyro site holds it."""

    def log_density(self, value: np.ndarray) -> np.ndarray:
        """Of site values with one leading axis."""

    @staticmethod
    def declare(view: int, width: int, hyper: Hyper) -> Array:
        """The prior, as a part of `generative.Model`."""

    def trainable(self, param: Callable[..., Any], name: str) -> Self:
        """The same q, with each number passed through NumPyro's `param`."""

    def distribution(self) -> Any:
        """q, as a NumPyro distribution of the site."""
