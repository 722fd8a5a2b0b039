"""The views with the covariates taken out, by unit: what tests and refits both work on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pcca.inference.data.sample import Sample
from pcca.inference.data.scarce import substudies
from pcca.inference.evidence.filling import Doubt, from_itself
from pcca.inference.linalg import (
    TINY,
    basis,
    count_spikes,
    positions,
    principal,
    remainder,
    unit_columns,
    without,
)
from pcca.inference.threads import side_by_side

MOST_FLIPPED = 200  # each flip costs the cube of a view's width
_STACK = 128  # units at a time: enough to outweigh Python's time, and few enough to stay in cache
FEW = 5  # a weak factor can lie among the first few components of noise


class Space(NamedTuple):
    """A view's principal components: all if `complete`. The `leading` stand clear of its noise."""

    vectors: np.ndarray
    values: np.ndarray
    leading: int
    complete: bool

    @classmethod
    def of(cls, residuals: np.ndarray, df: int) -> "Space":
        """This looks at one view alone, so it takes nothing from a test's validity."""
        rows, wide = unit_columns(residuals), residuals.shape[1] > 2 * df
        vectors, values = principal(rows, MOST_FLIPPED if wide else None)
        spikes = count_spikes(values, (df, rows.shape[1]), np.einsum("nd,nd->", rows, rows))
        # Two views' leading components must leave rows to spare.
        leading = min(max(spikes, FEW), max(1, int(0.45 * df)), MOST_FLIPPED, len(values))
        return cls(vectors, values, leading, not wide or len(values) < min(df, MOST_FLIPPED))


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of a sample, with an orthonormal basis for their covariates."""

    known: np.ndarray
    unit: np.ndarray
    weight: np.ndarray
    _merged: dict[int, "Rows"] = field(default_factory=dict, init=False)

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

    @property
    def units(self) -> float:
        """How many units of equal size these are worth."""
        return self.sizes.sum() ** 2 / np.sum(self.sizes**2)

    @property
    def are_real(self) -> bool:
        """Whether each row is one of the data's, and no stand-in for several."""
        return len(self.unit) == self.n_rows

    def subset(self, keep: np.ndarray) -> "Rows":
        if keep.all():
            return self
        known = basis(self.known[keep]) if keep.any() else np.zeros((0, 0))
        return Rows(known, np.unique(self.unit[keep], return_inverse=True)[1], self.weight[keep])

    def merged(self, most: int) -> "Rows":
        """With neighbouring units joined, if there are more than `most`."""
        if (count := len(self.sizes)) > most and most not in self._merged:
            self._merged[most] = replace(self, unit=self.unit * most // count)
        return self._merged.get(most, self)

    @cached_property
    def _by_size(self) -> list[tuple[np.ndarray, np.ndarray]]:
        order, counts = np.argsort(self.unit, kind="stable"), np.bincount(self.unit)
        starts = np.cumsum(counts) - counts
        alike = ((np.flatnonzero(counts == size), np.arange(size)) for size in np.unique(counts))
        return [(units, order[starts[units, None] + places]) for units, places in alike]

    def stacks(self, most: int = _STACK) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """At `most` so many units with equal numbers of rows, and their (units, size) rows."""
        for units, rows in self._by_size:
            for at in range(0, len(units), most):
                yield units[at : at + most], rows[at : at + most]

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Of the rows of each unit."""
        if self.are_units:
            return values if self._places is None else values[self._places]
        if values.ndim == 1:
            return np.bincount(self.unit, values)
        out = np.empty((len(self.sizes), *values.shape[1:]))
        for units, rows in self.stacks():
            out[units] = np.einsum("us...->u...", values[rows], dtype=float)
        return out

    @cached_property
    def _places(self) -> np.ndarray | None:
        return None if np.all(self.unit[1:] > self.unit[:-1]) else np.argsort(self.unit)

    def members(self) -> list[np.ndarray]:
        """The rows of each unit."""
        return positions(self.unit)

    def cross_products(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """`left.T @ right` within each unit."""
        if self.are_units:
            return self.sums(left)[:, :, None] * self.sums(right)[:, None, :]
        out = np.empty((len(self.sizes), left.shape[1], right.shape[1]))
        for units, rows in self.stacks():
            out[units] = left[rows].mT @ right[rows]
        return out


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
    _spaces: list[list[Space]] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self._spaces.extend([] for _ in self.views)

    @classmethod
    def of(cls, rows: Rows, views: Sequence[np.ndarray]) -> "Adjusted":
        """Residuals that have no gaps."""
        present, shares = np.ones(len(rows.unit), bool), (np.ones(y.shape[1]) for y in views)
        return cls(rows, tuple(views), (present,) * len(views), (None,) * len(views), tuple(shares))

    def common(self, a: int, b: int) -> tuple[np.ndarray, Rows]:
        """Which rows have both of two views."""
        keep = self.present[a] & self.present[b]
        return keep, self.rows.subset(keep)

    @property
    def cells(self) -> int:
        """Of the largest view."""
        return max(view.size for view in self.views)

    def space(self, m: int) -> Space:
        if not self._spaces[m]:
            self._spaces[m][:] = [Space.of(self.views[m], self.dfs[m])]
        return self._spaces[m][0]

    def trim(self) -> None:
        """Keep only the leading components of the spaces found so far, to spare memory."""
        for found in filter(None, self._spaces):
            if len((own := found[0]).values) > MOST_FLIPPED:
                vectors, values = own.vectors[:, :MOST_FLIPPED].copy(), own.values[:MOST_FLIPPED]
                found[0] = Space(vectors, values, own.leading, False)

    def weights(self, m: int, variates: np.ndarray) -> np.ndarray:
        """What combines a view's columns into variates in the span of its components."""
        vectors, values, *_ = self.space(m)
        solved = self.views[m].T @ (vectors @ (vectors.T @ variates / values[:, None] ** 2))
        return solved / (np.einsum("nd,nd->d", self.views[m], self.views[m])[:, None] + TINY)

    def pair(self, a: int, b: int) -> "Adjusted":
        """Two views on the rows that have both, adjusted on those rows."""
        keep, rows = self.common(a, b)
        if not keep.all():
            return self.of(rows, [remainder(rows.known, self.views[m][keep]) for m in (a, b)])
        return self.only([a, b])

    def only(self, views: Sequence[int]) -> "Adjusted":
        """Some views that all rows have. Their spaces are found once, here or there."""
        out = self.of(self.rows, [self.views[m] for m in views])
        out._spaces[:] = [self._spaces[m] for m in views]
        return out

    def mapped(
        self,
        source: "Adjusted",
        function: Callable[..., np.ndarray],
        order: np.ndarray | None = None,
    ) -> "Adjusted":
        """With the views of `source` passed through `function(m, rows, known)`, on the rows that
        have them and in some order, and then adjusted for these covariates."""
        every = np.arange(len(self.rows.unit)) if order is None else order

        def passed(m: int) -> np.ndarray:
            view, present = source.views[m], self.present[m]
            if order is None and present.all():
                return remainder(self.rows.known, function(m, view, self.rows.known))
            rows, out = every[present[every]], np.zeros(view.shape)
            known = self.rows.known[rows] if present.all() else basis(self.rows.known[rows])
            out[rows] = remainder(known, function(m, view[rows], known))
            return out

        return replace(self, views=tuple(side_by_side(passed, range(len(self.views)), self.cells)))

    def given(self, columns: np.ndarray) -> "Adjusted":
        """Adjusted for more covariates."""
        rows = replace(self.rows, known=basis(np.hstack([self.rows.known, columns])))
        return replace(self, rows=rows).mapped(self, lambda m, view, known: view)

    def muted(self, columns: Sequence[np.ndarray]) -> "Adjusted":
        """With zeros in each view's marked `columns`."""
        if not any(own.any() for own in columns):
            return self
        views = (view * ~own for view, own in zip(self.views, columns, strict=True))
        return replace(self, views=tuple(views))

    def in_units(self, unit: np.ndarray) -> "Adjusted":
        return replace(self, rows=replace(self.rows, unit=unit))

    @cached_property
    def dfs(self) -> list[int]:
        """Each view's residual degrees of freedom."""
        return [self.rows.subset(present).df for present in self.present]


def adjust(sample: Sample) -> Adjusted:
    rows = Rows(basis(sample.x), sample.unit, sample.weight)

    def of_view(y: np.ndarray) -> tuple:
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
        return residuals, present, doubt, shares

    parts = side_by_side(of_view, sample.ys, max(y.size for y in sample.ys))
    whole = Adjusted(rows, *map(tuple, zip(*parts, strict=True)))
    # Any misfit of the effects on scarce columns lies in their rows, alike in every view that has
    # some there. So a substudy gets effects of its own, as far as half of the rows allow.
    own = [rows.known * some[:, None] for some in substudies(sample)]
    own = own[: rows.df // (2 * rows.known.shape[1])]
    return whole.given(np.hstack(own)) if own else whole
