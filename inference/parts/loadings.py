"""q(W), a Gaussian over a view's coefficients and loadings together."""

from typing import NamedTuple

import numpy as np

from pcca.inference.arrays import LOG_2PI, Array, namespace
from pcca.inference.parts import forms
from pcca.inference.parts.noise import Noise


class Loadings(NamedTuple):
    """W = mean + mixing @ (sqrt(variance) * E) @ basis.T, with E standard normal.

    `mean` is (d, Q) and `basis` (Q, Q). `variance` is (d, Q), or (1, Q) if the rows are alike.
    `mixing` is (d, d), or None if the rows are independent. Along each of the orthogonal
    (r, d, Q) directions that were `observed`, E has the precision 1 + that one's squared length.
    """

    mean: Array
    basis: Array
    variance: Array
    mixing: Array | None = None
    observed: Array | None = None

    @classmethod
    def at(cls, mean: Array, variance: float = 0.0) -> "Loadings":
        return cls(mean, np.eye(mean.shape[1]), np.full((1, mean.shape[1]), variance))

    def spread(self, normal: Array) -> Array:
        """W - mean, for E of shape (..., d, Q)."""
        error = (self.variance**0.5 * normal) @ self.basis.T
        return error if self.mixing is None else self.mixing @ error

    def _precisions(self) -> Array:
        return 1 + (self.observed**2).sum(axis=(1, 2))  # type: ignore[operator]

    def _lost(self) -> Array:
        """The F for which the observations take sum F F' from the covariance of W."""
        return self.spread(self.observed) / self._precisions()[:, None, None] ** 0.5

    def counts(self, width: int) -> Array:
        """How many entries of each column have its normal prior."""
        return width

    def moved(self, t: Array) -> "Loadings":
        """W T."""
        return self._replace(mean=self.mean @ t, basis=t.T @ self.basis)

    def gram(self, width: int, precision: Array | None = None) -> Array:
        """<W' L W>, or <W'W> without a precision L."""
        precision = np.ones((1, 1)) if precision is None else precision
        if self.mixing is None:
            weight = forms.diagonal(precision)
        else:
            weight = (self.mixing * forms.times(precision, self.mixing)).sum(axis=0)[:, None]
        spread = forms.over_rows(weight * self.variance, width)
        fixed = self.mean.T @ forms.times(precision, self.mean)
        if self.observed is not None:
            fixed -= ((lost := self._lost()).mT @ forms.times(precision, lost)).sum(axis=0)
        return fixed + (self.basis * spread) @ self.basis.T

    def excess(self, uu: Array, width: int, noise: Noise) -> Array:
        """<W S W'> - <W> S <W>', in the form that the noise needs."""
        if self.observed is not None:
            lost = self._lost()
            left, right = np.hstack(lost @ uu), np.hstack(lost)
            return self._replace(observed=None).excess(uu, width, noise) - noise.outer(left, right)
        rows = (self.variance @ (self.basis * (uu @ self.basis)).sum(axis=0))[:, None]
        if self.mixing is not None:
            return noise.outer(self.mixing * rows.T, self.mixing)
        if noise.correlated:
            return namespace(rows).diag(rows[:, 0])
        return noise.outer(rows, np.full(rows.shape, width / len(rows)))

    def entropy(self, width: int) -> Array:
        xp, columns = namespace(*self), len(self.basis)
        total = forms.over_rows(xp.log(self.variance) + LOG_2PI + 1, width).sum() / 2
        total += width * xp.linalg.slogdet(self.basis)[1]
        if self.mixing is not None:
            total += columns * xp.linalg.slogdet(self.mixing)[1]
        return total if self.observed is None else total - np.log(self._precisions()).sum() / 2

    def draw(self, normal: Array) -> Array:
        """W for standard normal input of shape (..., d, Q)."""
        if self.observed is not None:
            xp, root = namespace(normal, self.observed), self._precisions() ** 0.5
            along = xp.tensordot(normal, self.observed, ((-2, -1), (1, 2)))
            normal = normal - xp.tensordot(along / (root * (1 + root)), self.observed, 1)
        return self.mean + self.spread(normal)
