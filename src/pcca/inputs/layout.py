"""The map between users' columns and units and the standardised arrays that methods see."""

from typing import NamedTuple

import numpy as np

from pcca.inference.data.terms import Added
from pcca.inputs.covariates import Encoding


class Block(NamedTuple):
    """A view or the encoded covariates. Standardised values are (value - mean) / scale.

    `used` gives the positions of the modelled columns, in the order that methods see them.
    A column that was set aside equals `mean + fixed @ x`, with a row of `fixed` for each such
    column and x standardised; its mean is NaN if it had too few values to say.
    """

    name: str
    columns: tuple[str, ...]
    named: bool
    used: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    fixed: np.ndarray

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
        """All the user's columns, in the user's units."""
        out = np.tile(self.mean, (len(values), 1))
        out[:, self.used] += values * self.scale
        out[:, np.setdiff1d(np.arange(len(self.columns)), self.used)] += x @ self.fixed.T
        return out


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
        x, *ys = self.split(rows)
        x = self.covariates.standardise(self.added.inserted(x) if self.added else x)
        return x, [view.standardise(y) for view, y in zip(self.views, ys, strict=True)]
