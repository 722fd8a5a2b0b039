"""What a model's parts are told of their view."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np


class View(int):
    """A view's number, which also knows the view.

    `features` name the rows of its W, and `covariates` the columns of W_x. A feature is
    standardised as (value - means) / scales, and a covariate is centred and divided by its
    `covariate_scales`. A view that is not standardised because its likelihood is discrete has a
    `fixed_noise` for each feature.
    """

    name: str
    features: tuple[str, ...]
    means: np.ndarray
    scales: np.ndarray
    covariates: tuple[str, ...]
    covariate_scales: np.ndarray
    fixed_noise: np.ndarray | None = None

    @classmethod
    def unnamed(cls, number: int, width: int, n_covariates: int) -> Self:
        """For arrays that are used as they are."""
        return cls(number).having(
            name=f"view{number + 1}",
            features=tuple(map(str, range(width))),
            means=np.zeros(width),
            scales=np.ones(width),
            covariates=tuple(f"x{j}" for j in range(n_covariates)),
            covariate_scales=np.ones(n_covariates),
        )

    def having(self, **changes: Any) -> Self:
        copy = type(self)(self)
        vars(copy).update(vars(self) | changes)
        return copy

    def rows(self, features: Sequence[str]) -> np.ndarray:
        """Where these features lie in W."""
        if unknown := [name for name in features if name not in self.features]:
            raise LookupError(f"view {self.name!r} models no feature {unknown[0]!r}")
        return np.array([self.features.index(name) for name in features], int)
