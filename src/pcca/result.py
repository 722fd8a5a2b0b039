"""`Fit`: a thin, read-only front over a fit's results."""

import copy
import html
from collections.abc import Callable, Iterable
from os import PathLike
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from pcca import summary
from pcca.dataset import Rows
from pcca.errors import InputError
from pcca.estimates import Estimates
from pcca.inference import canonical
from pcca.layout import Layout
from pcca.prediction import Predictor

if TYPE_CHECKING:
    import xarray

    from pcca.analysis import Analysis
    from pcca.plots import Plots
    from pcca.reference import NumPyroParts
    from pcca.storage import Saved


class Fit:
    """The result of `pcca.fit`. It is immutable; costly parts are computed on first use."""

    level: float
    _layout: Layout
    _results: "Analysis | Saved"
    _rows: Rows | None
    _settings: dict[str, Any]
    _notes: tuple[str, ...]
    _estimates: Estimates
    _tables: dict[str, pd.DataFrame]

    def __init__(
        self,
        layout: Layout,
        results: "Analysis | Saved",
        rows: Rows | None,
        settings: dict[str, Any],
        notes: tuple[str, ...],
        level: float,
    ) -> None:
        vars(self).update(_layout=layout, _results=results, _rows=rows, _settings=settings)
        estimates = Estimates(layout, results, settings)
        vars(self).update(_notes=notes, level=level, _estimates=estimates, _tables={})

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Fit is immutable")

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"

    def _table(self, build: Callable[..., pd.DataFrame], *level: float) -> pd.DataFrame:
        if build.__name__ not in self._tables:
            self._tables[build.__name__] = build(*level)
        return self._tables[build.__name__].copy()

    @property
    def n_shared(self) -> int:
        """How many shared dimensions the data support; 0 is a normal answer."""
        return self._results.shared.total

    @property
    def n_shared_by_pair(self) -> dict[tuple[str, str], int]:
        """The same for each pair of views."""
        names, counts = self.view_names, self._results.shared.by_pair
        pairs = canonical.pairs(len(names))
        return {(names[a], names[b]): n for (a, b), n in zip(pairs, counts, strict=True)}

    @property
    def correlations(self) -> pd.DataFrame:
        """Partial canonical correlations, with intervals and p-values."""
        return self._table(self._estimates.correlations, self.level)

    @property
    def coefficients(self) -> pd.DataFrame:
        """The change in each feature for one unit of each covariate, with intervals."""
        return self._table(self._estimates.coefficients, self.level)

    @property
    def loadings(self) -> pd.DataFrame:
        """The change in each feature for one standard deviation of each shared component."""
        return self._table(self._estimates.loadings, self.level)

    @property
    def weights(self) -> pd.DataFrame:
        """Canonical weights, which combine adjusted features into variates of unit variance."""
        return self._table(self._estimates.weights)

    @property
    def variance_explained(self) -> pd.DataFrame:
        """Each view's variance by source, as shares averaged over its columns."""
        return self._table(self._estimates.variance)

    @property
    def tests(self) -> pd.DataFrame:
        """The tests behind `p_value`, with Wilks's and Pillai's statistics where they apply."""
        return self._table(self._estimates.tests)

    @property
    def objective(self) -> np.ndarray:
        """The kept start's bound or log-likelihood at each iteration, in the data's units."""
        return self._results.objective.copy()

    @property
    def converged(self) -> bool:
        """Whether the optimiser settled or, for a sampler, the chains agree."""
        return self._results.converged

    @property
    def settings(self) -> dict[str, Any]:
        """The model, method, bound, prior and options that were used."""
        return copy.deepcopy(self._settings)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was chosen, dropped or set aside, and any failure to converge."""
        return (*self._notes, *self._results.notes)

    @property
    def interval_method(self) -> str:
        """Which draws the intervals of correlations and loadings come from."""
        return self._results.calibrated.kind

    @property
    def n_rows(self) -> int:
        """How many rows were used."""
        return self._layout.n_rows

    @property
    def view_names(self) -> list[str]:
        return self._layout.names

    @property
    def covariate_names(self) -> list[str]:
        """The covariate columns that were read, before encoding."""
        return list(self._layout.encoding.columns)

    @property
    def features(self) -> dict[str, list[str]]:
        """Each view's modelled columns."""
        return {view.name: view.features for view in self._layout.views}

    def summary(self) -> str:
        """A readable account."""
        return summary.summary(self)

    def with_level(self, level: float) -> "Fit":
        """The same fit with intervals of another level, such as 0.95."""
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, as in 0.95, not {level!r}")
        return Fit(self._layout, self._results, self._rows, self._settings, self._notes, level)

    def transform(self, views: Any = None, covariates: Any = None) -> pd.DataFrame:
        """Scores on the shared components, from any of the views (default: the fitted rows)."""
        return Predictor(self._estimates, self._rows, views, covariates).scores()

    def predict(self, views: Any, covariates: Any = None) -> dict[str, pd.DataFrame]:
        """The expected values of the views that are not given."""
        return Predictor(self._estimates, self._rows, views, covariates).absent_views()

    def impute(self, views: Any = None, covariates: Any = None) -> dict[str, pd.DataFrame]:
        """Every view with its gaps filled (default: the fitted rows)."""
        return Predictor(self._estimates, self._rows, views, covariates).filled()

    def predict_interval(
        self, views: Any = None, covariates: Any = None
    ) -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
        """Lower and upper predictive limits for every view. Given cells are their own limits."""
        return Predictor(self._estimates, self._rows, views, covariates).limits(self.level)

    def score(self, views: Any = None, covariates: Any = None) -> float:
        """The mean log predictive density of the rows, in the data's units."""
        return float(Predictor(self._estimates, self._rows, views, covariates).log_density().mean())

    def to_arviz(self, groups: Iterable[str] | None = None) -> "xarray.DataTree":
        """The method's own draws for ArviZ. By default, every group that fits in memory."""
        from pcca.export import to_datatree

        return to_datatree(self._estimates, self._rows, self._settings, groups)

    def to_numpyro(self) -> "NumPyroParts":
        """The declarative model, this fit's guide for it, and their arguments."""
        from pcca.reference import numpyro_parts

        return numpyro_parts(self._results, self._layout, self._rows)

    @property
    def plot(self) -> "Plots":
        """Figures: `correlations()`, `variance()`, `loadings()`, `scores()`, `convergence()`."""
        from pcca.plots import Plots

        return Plots(self)

    def report(self, path: str | PathLike, *, overwrite: bool = False) -> None:
        """Write a self-contained web page that opens with the finding."""
        from pcca.report import write_report

        write_report(self, path, overwrite)

    def save(self, path: str | PathLike, *, rows: bool = False, overwrite: bool = True) -> None:
        """Write one netCDF file for `pcca.load`. It holds the data's rows only if asked to."""
        from pcca.storage import save

        save(self, path, rows, overwrite)
