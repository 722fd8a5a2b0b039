"""The prior on a view's W: column k is N(0, I / alpha_k)."""

from typing import NamedTuple

import numpy as np

from pcca.inference.arrays import Array, namespace
from pcca.inference.parts.gamma import Gamma
from pcca.models.priors import WIDE, Hyper


class Ard(NamedTuple):
    """The leading columns have `fixed` precisions, and the rest a distribution of theirs."""

    fixed: Array
    free: Gamma

    @classmethod
    def prior(cls, hyper: Hyper, n_known: int, intercepts: int) -> "Ard":
        """For W_x of `n_known` columns. An intercept among them is never shrunk."""
        n_fixed = intercepts if hyper.effect_sd is None else n_known
        fixed = np.full(n_fixed, (hyper.effect_sd or WIDE) ** -2.0)
        return cls(fixed, Gamma(hyper.ard_shape, hyper.ard_rate))

    def given(self, count: Array, ww: Array) -> "Ard":
        """q(alpha_k) = Gamma(a0 + d / 2, b0 + <W'W>_kk / 2). `count` is d, or each column's own."""
        free = slice(len(self.fixed), None)
        count = count[free] if np.ndim(count) else count
        return Ard(self.fixed, self.free.updated(count, ww.diagonal()[free]))

    def precision(self) -> Array:
        return namespace(*self.free).concat([self.fixed, self.free.precision()])

    def log_precision(self) -> Array:
        xp = namespace(self.fixed, *self.free)
        return xp.concat([xp.log(self.fixed), self.free.mean_log()])

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return np.concatenate([self.fixed, self.free.sample(rng)])
