"""`Fit`: the tables, with the ways to apply, show and save them. Heavy imports wait for use."""

import html
from collections.abc import Iterable
from os import PathLike
from typing import TYPE_CHECKING, Any

import pandas as pd

from pcca.display import summary
from pcca.errors import InputError
from pcca.inference.spec import silently
from pcca.options import check_level
from pcca.progress import Decorator, track, tracked
from pcca.results.prediction import Predictor
from pcca.results.tables import Tables
from pcca.writing import check_kind

if TYPE_CHECKING:
    import xarray

    from pcca.display.plots import Plots
    from pcca.results.declarative import NumPyroParts


def _tracked(label: str) -> Decorator:
    """A fit's methods show progress if the fit did."""
    return tracked(label, lambda fit, *_, **__: fit._result.track is not silently)


class Fit(Tables):
    """The result of `pcca.fit` or `pcca.load`. It is immutable.

    The refits behind its tables run when the first is read.
    """

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"

    @_tracked("Summarising")
    def summary(self) -> str:
        """A readable account."""
        return summary.summary(self)

    def with_level(self, level: float) -> "Fit":
        """The same fit with intervals of another level, such as 0.95."""
        check_level(level)
        return self._with(level, self._private)

    def with_private(self) -> "Fit":
        """The same fit, whose loadings, weights, scores and plots include private components."""
        return self._with(self.level, True)

    def _with(self, level: float, private: bool) -> "Fit":
        parts = self._layout, self._result, self._rows, self._settings, self._notes
        return Fit(*parts, level, private)

    @_tracked("Scoring")
    def transform(
        self, views: Any = None, covariates: Any = None, *, offset: Any = None
    ) -> pd.DataFrame:
        """Scores on the shared components, from any of the views (default: the fitted rows).

        Here and below, `offset` is as for `pcca.fit`, if that was given one.
        """
        return Predictor(self, views, covariates, offset).scores()

    @_tracked("Predicting")
    def predict(
        self, views: Any, covariates: Any = None, *, offset: Any = None
    ) -> dict[str, pd.DataFrame]:
        """The expected values of the views that are not given."""
        return Predictor(self, views, covariates, offset).absent_views()

    @_tracked("Filling gaps")
    def impute(
        self, views: Any = None, covariates: Any = None, *, offset: Any = None
    ) -> dict[str, pd.DataFrame]:
        """Every view with its gaps filled (default: the fitted rows)."""
        return Predictor(self, views, covariates, offset).filled()

    @_tracked("Predicting")
    def predict_interval(
        self, views: Any = None, covariates: Any = None, *, offset: Any = None
    ) -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
        """Lower and upper predictive limits for every view. Given cells are their own limits."""
        return Predictor(self, views, covariates, offset).limits(self.level)

    @_tracked("Scoring")
    def score(self, views: Any = None, covariates: Any = None, *, offset: Any = None) -> float:
        """The mean log predictive density of the rows, in the data's units."""
        return float(Predictor(self, views, covariates, offset).log_density().mean())

    @_tracked("Testing outcomes")
    def associate(
        self,
        outcomes: Any,
        views: Any = None,
        covariates: Any = None,
        *,
        groups: Any = None,
        time: Any = "auto",
        offset: Any = None,
    ) -> pd.DataFrame:
        """Each component's partial correlation with each outcome, given the covariates.

        Args:
            outcomes: A table or column of numbers, booleans and categories, joined by label.
                With `views` as AnnData or MuData, also a list of columns of `obs`.
            views: With `covariates`, `groups`, `time` and `offset` as for `pcca.fit`, the rows to
                score (default: the fitted ones).

        A category of three or more levels has a row with its test and multiple correlation, and
        then a row for each level against the rest. `note` says why a row has no test.
        """
        from pcca.results.association import Cohort

        cohort = Cohort(self, views, covariates, groups, time, offset)
        return cohort.associations(cohort.outcomes(outcomes))

    @_tracked("Annotating")
    def annotate(
        self, data: Any, views: Any = None, covariates: Any = None, *, offset: Any = None
    ) -> None:
        """Write into an AnnData or MuData: `obsm["X_pcca"]`, `varm["pcca_loadings"]`,
        `varm["pcca_q_values"]` and `uns["pcca"]`.

        The scores are those of `transform(views, covariates)`, joined by label. Rows and features
        that have none get NaN.
        """
        from pcca.results.annotation import annotate

        annotate(self, data, self.transform(views, covariates, offset=offset))

    @_tracked("Drawing")
    def to_arviz(self, groups: Iterable[str] | None = None) -> "xarray.DataTree":
        """The method's own draws for ArviZ. By default, every group that fits in memory."""
        from pcca.results.export import to_datatree

        return to_datatree(self, groups)

    def to_numpyro(self) -> "NumPyroParts":
        """The declarative model, this fit's guide for it, and their arguments."""
        from pcca.results.declarative import numpyro_parts

        return numpyro_parts(self)

    @property
    def plot(self) -> "Plots":
        """Figures: `components()`, `correlations()`, `variance()`, `loadings()`, `scores()`,
        `prior()` and `convergence()`."""
        from pcca.display.plots import Plots

        return Plots(self)

    @_tracked("Writing the report")
    def report(
        self, path: str | PathLike, outcomes: Any = None, *, overwrite: bool = False
    ) -> None:
        """Write a self-contained web page that opens with the finding.

        `outcomes` are as for `associate`. `overwrite` replaces an earlier report, and never
        another kind of file.
        """
        from pcca.display.report import write_report
        from pcca.results.association import Cohort

        check_kind(path, "report")
        found = None
        if outcomes is not None and not self._rows:
            raise InputError(
                "a report shows outcomes only if the fit holds its rows; save it with rows=True, "
                "or use associate(outcomes, views, covariates)"
            )
        if outcomes is not None:
            outcomes = (cohort := Cohort(self)).outcomes(outcomes)
            found = cohort.associations(outcomes)
        write_report(self, path, overwrite, outcomes, found)

    @_tracked("Saving")
    def save(self, path: str | PathLike, *, rows: bool = False, overwrite: bool = True) -> None:
        """Write one netCDF file for `pcca.load`. It holds the data's rows only if asked to.

        Without them it also lacks what is made of single rows, and predicts less well.
        It replaces an earlier fit, and never another kind of file.
        """
        from pcca.results.storage import save

        save(self, path, rows, overwrite)


@tracked("Opening the fit")
def load(path: str | PathLike, *, progress: bool = True) -> Fit:
    """Open a fit that `Fit.save` wrote. Nothing is unpickled. `progress` is as for `fit`."""
    from pcca.results.storage import read_fit

    fit = Fit(**read_fit(path))
    fit._result.track = track if progress else silently
    return fit
