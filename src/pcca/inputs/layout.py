"""The map between users' columns and units and the standardised arrays that methods see."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from pcca.inference.data.links import Link, Linked
from pcca.inference.data.terms import Added
from pcca.inputs.covariates import Encoding
from pcca.inputs.structure import ALL


class Block(NamedTuple):
    """A view or the encoded covariates. Standardised values are (value - mean) / scale.

    `used` gives the positions of the modelled columns, in the order that methods see them.
    A column that was set aside equals `mean + fixed @ x`, with a row of `fixed` for each such
    column and x standardised; its mean is NaN if it had too few values to say.

    A view that has a `link` is binary or counts. Its standardised values are working residuals,
    and its `scale` is on the link's scale.
    """

    name: str
    columns: tuple[str, ...]
    named: bool
    used: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    fixed: np.ndarray
    link: Link | None = None

    @property
    def order(self) -> np.ndarray:
        """Sorts the modelled columns back into the user's order."""
        return np.argsort(self.used)

    @property
    def modelled(self) -> list[str]:
        """The modelled columns, in the order that methods see them."""
        return [self.columns[j] for j in self.used]

    @property
    def features(self) -> list[str]:
        """The modelled columns, in the user's order."""
        return [self.columns[j] for j in np.sort(self.used)]

    def standardise(self, values: np.ndarray) -> np.ndarray:
        return (values[:, self.used] - self.mean[self.used]) / self.scale

    def restore(self, values: np.ndarray, x: np.ndarray) -> np.ndarray:
        """All the user's columns, in the user's units, which a linked view's `values` have."""
        order = np.append(self.used, np.setdiff1d(np.arange(len(self.columns)), self.used))
        parts = values if self.link else values * self.scale, x @ self.fixed.T
        return np.hstack(parts).take(np.argsort(order), axis=1) + self.mean


class Layout(NamedTuple):
    """`x_covariance` is that of the standardised covariates. `log_scale` sums the log scale
    over the modelled cells: take it from a log density to get one in the user's units.
    Any `added` terms are the last columns of `covariates`."""

    views: tuple[Block, ...]
    covariates: Block
    encoding: Encoding
    id_column: str | None
    x_covariance: np.ndarray
    n_rows: int
    log_scale: float
    added: Added | None = None

    @property
    def names(self) -> list[str]:
        return [view.name for view in self.views]

    @property
    def likelihoods(self) -> dict[str, str]:
        return {view.name: view.link.name if view.link else "gaussian" for view in self.views}

    @property
    def effects(self) -> Block:
        """The covariates that the user gave, which come first."""
        x, linear = self.covariates, self.covariates.used < len(self.encoding.names)
        return x._replace(used=x.used[linear], scale=x.scale[linear])

    def split(self, rows: np.ndarray) -> list[np.ndarray]:
        """[X Y_1 ... Y_M] as its blocks."""
        widths = [len(self.encoding.names), *(len(view.columns) for view in self.views[:-1])]
        return np.split(rows, np.cumsum(widths), axis=1)

    def standardise(self, rows: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """The x and ys of rows [X Y_1 ... Y_M] in the user's units."""
        return self.with_links(rows)[:2]

    def with_links(
        self, rows: np.ndarray, offsets: Mapping[str, np.ndarray] = MappingProxyType({})
    ) -> tuple[np.ndarray, list[np.ndarray], list[Linked | None]]:
        """Also the outcomes of each view that is binary or counts."""
        (x, *tables), ys, linked = self.split(rows), [], []
        x = self.covariates.standardise(self.added.inserted(x) if self.added else x)
        ones = np.column_stack([np.ones(len(x)), x])
        for view, y in zip(self.views, tables, strict=True):
            own = None
            if link := view.link:
                offset = offsets.get(view.name, offsets.get(ALL)) if link.needs_offset else None
                own = Linked(link, link.outcomes(ones, y[:, view.used], offset), view.scale)
                y = link.residuals(ones, own.outcomes)
            ys.append(y / view.scale if own else view.standardise(y))
            linked.append(own)
        return x, ys, linked
