"""One view's missing cells, given each row's z.

With L the noise precision and A the inverse of its missing block (zero elsewhere), the observed
cells have precision L - L A L, and the missing ones are N(y - A L (y - W u), A).
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from pcca.inference.arrays import LOG_2PI, Array, add_at, inverse_root, namespace, triangle_of
from pcca.inference.parts import forms
from pcca.inference.parts.noise import Noise


class Holes:
    """Each pattern's missing columns, as a `mask` of ones and zeros. Then each row's `pattern`,
    and the real rows that each pattern has."""

    def __init__(self, missing: np.ndarray, pattern: np.ndarray, counts: np.ndarray) -> None:
        self.mask, self.pattern, self.counts = missing.astype(float), pattern, counts
        self.are_none = not missing.any()

    @cached_property
    def columns(self) -> np.ndarray:
        """The missing ones of each pattern, padded with the view's width."""
        width, most = self.mask.shape[1], max(int(self.mask.sum(axis=1).max()), 1)
        return np.sort(np.where(self.mask, np.arange(width), width), axis=1)[:, :most].copy()

    @cached_property
    def cells(self) -> np.ndarray:
        """Each row's mask."""
        in_order = np.array_equal(self.pattern, np.arange(len(self.mask)))
        return self.mask if in_order else self.mask[self.pattern]

    @cached_property
    def totals(self) -> np.ndarray:
        """How many real rows lack each column, as a column."""
        return (self.counts @ self.mask)[:, None]


class Covariances:
    """Of z, for each pattern."""

    def __init__(self, each: Array, counts: np.ndarray) -> None:
        self.each, self.counts = each, counts

    @cached_property
    def summed(self) -> Array:
        """The distinct entries, summed over each pattern's rows."""
        rows, columns, _ = triangle_of(self.each.shape[-1])
        return self.each[:, rows, columns] * self.counts[:, None]


def by_pattern(matrices: Array, pattern: np.ndarray, rows: Array) -> Array:
    """Each row times its own pattern's matrix."""
    xp = namespace(matrices, rows)
    if len(matrices) < rows.shape[1]:  # then trying every matrix takes less memory than copying
        return xp.tensordot(rows, matrices, (1, 2))[np.arange(len(rows)), pattern]
    return xp.einsum("nab,nb->na", matrices[pattern], rows)


def through(w: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """The (patterns, d) variances of W z, for each pattern's covariance of z."""
    if len(covariances) < w.shape[1]:
        return np.sum(w @ covariances * w, axis=-1)
    rows, columns, _ = triangle_of(w.shape[1])
    return covariances[:, rows, columns] @ (w[:, rows] * w[:, columns] * (1 + (rows < columns))).T


class Whole:
    """A view without holes, beside others that have some."""

    def __init__(self, holes: Holes, w_z: Array) -> None:
        self.holes, self.shape, self.entropy = holes, w_z.shape, np.zeros(len(holes.mask))

    def lost(self) -> tuple[None, float]:
        return None, 0.0

    def filled(self, y: Array, u: Array, w: Array) -> Array:
        """`y` with its missing cells, which hold zero, at their means given W u."""
        return y

    def noise(self, normal: Array) -> float:
        return 0.0

    def spread(self, z: Covariances, noise: Noise) -> tuple[Array, float]:
        return np.zeros(self.shape), 0.0

    def variances(self, covariance: np.ndarray) -> np.ndarray:
        return self.holes.mask

    def multiplier(self, covariance: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return np.zeros_like


class Independent:
    """Under noise that is not correlated, where A = diag(mask / tau)."""

    def __init__(self, holes: Holes, w_z: Array, precision: Array) -> None:
        xp = namespace(w_z, precision)
        self.holes, self.w_z = holes, w_z
        self.variance = xp.broadcast_to(1 / precision, (len(w_z), 1))
        # The same sums either way; with few patterns, this order needs far less memory.
        self.few = len(holes.mask) < w_z.shape[1]
        self.scaled = precision * w_z
        self.entropy = holes.mask @ (xp.log(self.variance[:, 0]) + LOG_2PI + 1) / 2

    def lost(self) -> tuple[Array | None, Array]:
        """The information on z that each pattern lacks, W_z' L A L W_z: as the weights of some
        matrices' distinct entries, or without weights, as each pattern's own matrix."""
        if self.few:
            return None, (self.holes.mask[:, None, :] * self.w_z.T) @ self.scaled
        rows, columns, _ = triangle_of(self.w_z.shape[1])
        return self.holes.mask, self.w_z[:, rows] * self.scaled[:, columns]

    def filled(self, y: Array, u: Array, w: Array) -> Array:
        whole = u @ w.T
        whole *= self.holes.cells
        whole += y
        return whole

    def noise(self, normal: Array) -> Array:
        return self.holes.cells * self.variance.T**0.5 * normal

    def spread(self, z: Covariances, noise: Noise) -> tuple[Array, Array]:
        """Cov(y, z) and Cov(y, y), summed over the rows."""
        xp, mask = namespace(z.each), self.holes.mask
        if self.few:
            weight = (mask.T * self.holes.counts)[:, :, None]
            yz = (weight * xp.tensordot(self.w_z, z.each, (1, 1))).sum(axis=1)
        else:
            sums = (z.summed.T @ mask)[triangle_of(self.w_z.shape[1])[2]]
            yz = xp.einsum("abd,bd->da", sums, self.w_z.T)
        return yz, noise.outer(yz, self.w_z) + noise.outer(self.holes.totals, self.variance)

    def variances(self, covariance: np.ndarray) -> np.ndarray:
        """Each pattern's, of its missing cells."""
        return self.holes.mask * (self.variance.T + through(self.w_z, covariance))

    def multiplier(self, covariance: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """What multiplies by Cov(y, y), summed over the rows."""
        return partial(self._times, covariance)

    def _times(self, covariance: np.ndarray, weights: np.ndarray) -> np.ndarray:
        mask, counts = self.holes.mask, self.holes.counts[:, None, None]
        slopes = covariance @ np.tensordot(mask, self.w_z[:, :, None] * weights[:, None, :], 1)
        through_z = np.einsum("da,dak->dk", self.w_z, np.tensordot(mask.T, counts * slopes, 1))
        return through_z + self.holes.totals * self.variance * weights


class Correlated:
    """The same under a dense precision. Padding points at one extra, dummy column."""

    def __init__(self, holes: Holes, w_z: Array, precision: Array) -> None:
        xp, index = namespace(w_z, precision), holes.columns
        self.holes, self.width, self.precision = holes, len(w_z), precision
        real = index < self.width
        block = xp.pad(precision, (0, 1))[index[:, :, None], index[:, None, :]]
        self.root, logdet = inverse_root(block + ~real[:, None, :] * np.eye(index.shape[1]))
        self.inverse = self.root @ self.root.mT
        self.half = self.root.mT @ xp.pad(precision @ w_z, ((0, 1), (0, 0)))[index]
        self.entropy = logdet + real.sum(axis=1) * (LOG_2PI + 1) / 2

    def lost(self) -> tuple[None, Array]:
        return None, self.half.mT @ self.half

    def _apply(self, matrices: Array, rows: Array) -> Array:
        padded = namespace(rows).pad(rows, ((0, 0), (0, 1)))
        cells = np.arange(len(rows))[:, None] * (self.width + 1)
        cells = cells + self.holes.columns[self.holes.pattern]
        values = by_pattern(matrices, self.holes.pattern, padded.ravel()[cells])
        return add_at(padded.size, cells, values).reshape(padded.shape)[:, :-1]

    def filled(self, y: Array, u: Array, w: Array) -> Array:
        return y - self._apply(self.inverse, (y - u @ w.T) @ self.precision)

    def noise(self, normal: Array) -> Array:
        return self._apply(self.root, normal)

    def spread(self, z: Covariances, noise: Noise | None = None) -> tuple[Array, Array]:
        slope, counts = self.root @ self.half, self.holes.counts[:, None, None]
        cross, size, k = slope @ z.each, self.width + 1, z.each.shape[-1]
        index = self.holes.columns[:, :, None]
        yz = add_at(size * k, index * k + np.arange(k), counts * cross)
        yy = add_at(size**2, index * size + index.mT, counts * (cross @ slope.mT + self.inverse))
        return yz.reshape(size, k)[:-1], yy.reshape(size, size)[:-1, :-1]

    def variances(self, covariance: np.ndarray) -> np.ndarray:
        slope, out = self.root @ self.half, np.zeros((len(self.root), self.width + 1))
        own = np.sum(slope @ covariance * slope, axis=-1) + np.einsum("pjj->pj", self.inverse)
        np.put_along_axis(out, self.holes.columns, own, axis=1)
        return out[:, :-1]

    def multiplier(self, covariance: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return partial(np.matmul, self.spread(Covariances(covariance, self.holes.counts))[1])


Cells = Whole | Independent | Correlated


def missing_cells(holes: Holes, w_z: Array, precision: Array) -> Cells:
    if holes.are_none:
        return Whole(holes, w_z)
    return (Correlated if forms.is_dense(precision) else Independent)(holes, w_z, precision)
