"""The views with the covariates taken out, by unit: what tests and refits both work on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pcca.inference.data.sample import Sample
from pcca.inference.evidence.filling import Doubt, from_itself
from pcca.inference.linalg import basis, without


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of a sample, with an orthonormal basis for their covariates."""

    known: np.ndarray
    unit: np.ndarray
    weight: np.ndarray

    @cached_property
    def n_rows(self) -> int:
        return round(self.weight.sum())

    @property
    def df(self) -> int:
        return self.n_rows - self.known.shape[1]

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many real rows each unit has."""
        return np.bincount(self.unit, self.weight)

    @property
    def are_units(self) -> bool:
        """Whether each row is a unit by itself."""
        return len(self.sizes) == len(self.unit)

    def subset(self, keep: np.ndarray) -> "Rows":
        if keep.all():
            return self
        known = basis(self.known[keep]) if keep.any() else np.zeros((0, 0))
        return Rows(known, np.unique(self.unit[keep], return_inverse=True)[1], self.weight[keep])

    def merged(self, most: int) -> "Rows":
        """With neighbouring units joined, if there are more than `most`."""
        count = len(self.sizes)
        return self if count <= most else replace(self, unit=self.unit * most // count)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Of the rows of each unit."""
        if self.are_units and np.all(self.unit[1:] > self.unit[:-1]):
            return values
        order = np.argsort(self.unit, kind="stable")
        starts = np.searchsorted(self.unit[order], np.arange(len(self.sizes)))
        return np.add.reduceat(values[order], starts)

    def members(self) -> list[np.ndarray]:
        """The rows of each unit."""
        return np.split(
            np.argsort(self.unit, kind="stable"), np.cumsum(np.bincount(self.unit))[:-1]
        )

    def cross_products(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """`left.T @ right` within each unit."""
        if self.are_units:
            return self.sums(left)[:, :, None] * self.sums(right)[:, None, :]
        return np.stack([left[rows].T @ right[rows] for rows in self.members()])


@dataclass(frozen=True, eq=False)
class Adjusted:
    """Residuals, which are zero in the rows where a view is not `present`.

    Scattered gaps are filled from their own view. `doubts` says what that leaves unknown, and
    `shares` how much of each column was there, in the rows that have its view.
    """

    rows: Rows
    views: tuple[np.ndarray, ...]
    present: tuple[np.ndarray, ...]
    doubts: tuple[Doubt | None, ...]
    shares: tuple[np.ndarray, ...]

    def common(self, a: int, b: int) -> tuple[np.ndarray, Rows]:
        """Which rows have both of two views."""
        keep = self.present[a] & self.present[b]
        return keep, self.rows.subset(keep)

    @cached_property
    def dfs(self) -> list[int]:
        """Each view's residual degrees of freedom."""
        return [self.rows.subset(present).df for present in self.present]


def adjust(sample: Sample) -> Adjusted:
    rows, parts = Rows(basis(sample.x), sample.unit, sample.weight), []
    for y in sample.ys:
        gaps = np.isnan(y)
        present, doubt = ~gaps.all(axis=1), None
        own, gaps = (y, gaps) if present.all() else (y[present], gaps[present])
        weight, shares = sample.weight[present], np.ones(y.shape[1])
        if gaps.any():
            alone = Sample(sample.x[present], (own,), sample.unit[present], weight)
            (own, doubt), shares = from_itself(alone), 1 - weight @ gaps / weight.sum()
        residuals = without(rows.subset(present).known, own)
        if not present.all():
            residuals, own = np.zeros(y.shape), residuals
            residuals[present] = own
        parts.append((residuals, present, doubt, shares))
    return Adjusted(rows, *map(tuple, zip(*parts, strict=True)))
