"""q(W) where each of a view's columns has a Gaussian, or spikes and slabs, of its own."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, digamma, entr, expit, ndtr, ndtri

from pcca.inference.arrays import LOG_2PI, inverse_root
from pcca.inference.parts.ard import Ard
from pcca.inference.parts.noise import Noise


class Separate(NamedTuple):
    """Row j of W is N(mean_j, root_j root_j'). `mean` is (d, Q) and `root` (d, Q, Q)."""

    mean: np.ndarray
    root: np.ndarray
    logdet: float

    @classmethod
    def given(cls, precision: np.ndarray, linear: np.ndarray) -> "Separate":
        root, logdet = inverse_root(precision)
        return cls(
            np.einsum("dab,db->da", root, np.einsum("dab,da->db", root, linear)), root, logdet.sum()
        )

    def second_moments(self) -> np.ndarray:
        return self.root @ self.root.mT + self.mean[:, :, None] * self.mean[:, None, :]

    def counts(self, width: int) -> int:
        return width

    def gram(self, width: int, precision: np.ndarray | None = None) -> np.ndarray:
        """<W' L W> for a diagonal L."""
        scale = np.ones((width, 1)) if precision is None else np.sqrt(precision)
        parts = np.concatenate([self.root.mT, self.mean[:, None, :]], axis=1) * scale[:, None]
        return (flat := parts.reshape(-1, parts.shape[-1])).T @ flat

    def entropy(self, width: int) -> float:
        return self.logdet + self.mean.size * (LOG_2PI + 1) / 2

    def moved(self, t: np.ndarray) -> "Separate":
        """W T."""
        logdet = self.logdet + len(self.mean) * np.linalg.slogdet(t)[1]
        return Separate(self.mean @ t, t.T @ self.root, logdet)

    def draw(self, normal: np.ndarray) -> np.ndarray:
        return self.mean + np.einsum("dab,...db->...da", self.root, normal)


class Spikes(NamedTuple):
    """Each entry of W is N(slab, variance) with the probability `inclusion`, and otherwise zero
    (Carbonetto and Stephens, 2012). All are (d, Q).

    The first `p` columns are always in. Each of the rest has its own rate of inclusion, which is
    uniform a priori and integrated out.
    """

    slab: np.ndarray
    variance: np.ndarray
    inclusion: np.ndarray
    p: int

    @classmethod
    def near(cls, mean: np.ndarray, variance: np.ndarray, p: int) -> "Spikes":
        """A start from dense loadings with each column's `variance`: the further an entry lies
        beyond two standard errors, the more it is in."""
        inclusion = np.where(
            np.arange(len(variance)) < p, 1, (mean**2 / (mean**2 + 4 * variance)) ** 2
        )
        return cls(mean, np.tile(variance, (len(mean), 1)), inclusion, p)

    @property
    def mean(self) -> np.ndarray:
        return self.inclusion * self.slab

    def updated(
        self, precision: np.ndarray, scale: np.ndarray, linear: np.ndarray, ard: Ard
    ) -> "Spikes":
        """One sweep over the columns of W, whose rows have the log likelihood
        w' linear - scale w' precision w / 2. One `precision` (1, Q, Q) may serve all rows."""
        (slab, variance, inclusion), mean = (own.copy() for own in self[:3]), self.mean
        alpha, log_alpha = ard.precision(), ard.log_precision()
        for k, count in enumerate(self.counts(len(mean))):
            own = scale * precision[:, k, k]
            pull = linear[:, k] - scale * np.einsum(
                "dq,dq->d", np.broadcast_to(precision[:, k], mean.shape), mean
            )
            variance[:, k] = 1 / (own + alpha[k])
            slab[:, k] = variance[:, k] * (pull + own * mean[:, k])
            if k >= self.p:
                odds = digamma(1 + count) - digamma(1 + len(mean) - count) + log_alpha[k] / 2
                inclusion[:, k] = expit(
                    odds + (np.log(variance[:, k]) + slab[:, k] ** 2 / variance[:, k]) / 2
                )
            mean[:, k] = inclusion[:, k] * slab[:, k]
        return Spikes(slab, variance, inclusion, self.p)

    def _spread(self) -> np.ndarray:
        return self.inclusion * (self.variance + (1 - self.inclusion) * self.slab**2)

    def second_moments(self) -> np.ndarray:
        mean = self.mean
        return (
            self._spread()[:, :, None] * np.eye(mean.shape[1]) + mean[:, :, None] * mean[:, None, :]
        )

    def counts(self, width: int) -> np.ndarray:
        """How many entries of each column are under its slab."""
        return self.inclusion.sum(axis=0)

    def gram(self, width: int, precision: np.ndarray | None = None) -> np.ndarray:
        mean, weight = self.mean, 1 if precision is None else precision
        return mean.T @ (weight * mean) + np.diag(np.sum(weight * self._spread(), axis=0))

    def excess(self, uu: np.ndarray, width: int, noise: Noise) -> np.ndarray:
        return noise.outer(rows := self._spread() @ uu.diagonal()[:, None], np.ones(rows.shape))

    def log_rates(self, counts: np.ndarray) -> np.ndarray:
        """The log prior of which entries are in, from (..., Q) counts of them."""
        return betaln(1 + counts, 1 + len(self.slab) - counts)[..., self.p :].sum(axis=-1)

    def entropy(self, width: int) -> float:
        """With the prior of the inclusions, which has no factor of its own."""
        slabs = np.sum(self.inclusion * (np.log(self.variance) + LOG_2PI + 1)) / 2
        choices = np.sum(entr(self.inclusion) + entr(1 - self.inclusion))
        return float(slabs + choices + self.log_rates(self.counts(width)))

    def moved(self, t: np.ndarray) -> "Spikes":
        """W T, for a diagonal T."""
        return self._replace(
            slab=self.slab * t.diagonal(), variance=self.variance * t.diagonal() ** 2
        )

    def draw(self, normal: np.ndarray) -> np.ndarray:
        """The normals' quantiles say both whether an entry is in, and where."""
        place = ndtr(normal) / np.maximum(self.inclusion, np.finfo(float).tiny)
        return (place < 1) * (
            self.slab + np.sqrt(self.variance) * ndtri(place.clip(1e-16, 1 - 1e-16))
        )
