"""What is known of single effects. Each acts as one more observation, of that entry of W."""

from typing import NamedTuple

import numpy as np

from pcca.inference.parts.loadings import Loadings
from pcca.models.priors import WIDE, Hyper


class Known(NamedTuple):
    """Observations N(mean | W[row, column], sd^2), on top of the prior N(0, wide^2)."""

    rows: np.ndarray
    columns: np.ndarray
    means: np.ndarray
    sds: np.ndarray
    wide: float

    @classmethod
    def of(cls, hyper: Hyper, intercepts: int) -> "Known | None":
        if not hyper.known:
            return None
        rows, columns, means, sds = map(np.array, zip(*hyper.known, strict=True))
        wide = hyper.effect_sd or WIDE
        # What the observations must add, for the two together to be the prior asked for.
        share = 1 - (sds / wide) ** 2
        return cls(rows, columns + intercepts, means / share, sds / np.sqrt(share), wide)

    def update(self, w: Loadings) -> Loadings:
        """With W = mean + T(E), the observations say A E = b + N(0, I) of the normals E."""
        mixing = 1.0 * (self.rows[:, None] == np.arange(len(w.mean)))
        mixing = mixing if w.mixing is None else w.mixing[self.rows]
        a = (mixing / self.sds[:, None])[..., None] * w.variance**0.5 * w.basis[self.columns, None]
        values, vectors = np.linalg.eigh(np.tensordot(a, a, ((1, 2), (1, 2))))
        directions = np.tensordot(vectors.T, a, 1)
        b = vectors.T @ ((self.means - w.mean[self.rows, self.columns]) / self.sds)
        shift = w.spread(np.tensordot(b / (1 + values), directions, 1))
        return w._replace(mean=w.mean + shift, observed=directions)

    def moments(self, w: Loadings) -> dict[int, np.ndarray]:
        """For each column, the sum over its entries of <v v'> / sd^2, where v is the entry's row
        of W less what is known."""
        mean, out = w.mean.copy(), {}
        mean[self.rows, self.columns] -= self.means
        for column in np.unique(self.columns):
            own = self.columns == column
            precision = np.bincount(self.rows[own], self.sds[own] ** -2.0, len(mean))[:, None]
            out[column] = w._replace(mean=mean).gram(len(mean), precision)
        return out

    def log_factor(self, w: Loadings) -> float:
        """What these entries add to <log p(W)>."""
        squares = sum(moments[column, column] for column, moments in self.moments(w).items())
        both = self.sds**2 + self.wide**2
        return float(np.sum(np.log(both / self.sds**2) + self.means**2 / both) - squares) / 2
