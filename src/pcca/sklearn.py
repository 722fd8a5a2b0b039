"""A scikit-learn estimator. It needs the `sklearn` extra."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from pcca.errors import InputError, listed
from pcca.fitting import fit


class PartialCCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turns the columns of one table into scores on what its views share.

    Covariates are columns of the same table, so each fold learns its own adjustment from its
    training rows alone. `result_` is the `pcca.Fit`.

    Args:
        views: View name to its columns, by name or by position.
        covariates: The covariates' columns.
        offset: The column of the counts' log exposure, "auto" or None; or a dict of these by view.
        time: True if the rows are in time order, None if they are not, or "auto" to check.

    The other arguments are those of `pcca.fit`.
    """

    def __init__(
        self,
        views: Mapping[str, Sequence[Any]],
        covariates: Sequence[Any] = (),
        *,
        model: Any = "auto",
        method: str = "auto",
        n_components: int | None = None,
        prior: Any = None,
        formula: str | None = None,
        missing_values: Any = None,
        likelihood: Any = "auto",
        offset: Any = "auto",
        sparse: Any = "auto",
        time: bool | str | None = "auto",
        outliers: str = "auto",
        seed: int = 0,
    ) -> None:
        self.views, self.covariates, self.formula = views, covariates, formula
        self.model, self.method, self.n_components = model, method, n_components
        self.prior, self.missing_values, self.seed = prior, missing_values, seed
        self.likelihood, self.offset, self.sparse = likelihood, offset, sparse
        self.time, self.outliers = time, outliers

    def _split(self, table: Any, reset: bool) -> dict[str, Any]:
        if isinstance(table, pd.DataFrame):  # as an array, it would lose its categories
            validate_data(self, table, reset=reset, skip_check_array=True)
            # A resampled fold repeats its labels, and one table needs no joining.
            frame = table.reset_index(drop=True)
        else:
            checks: dict[str, Any] = {"dtype": None, "ensure_min_samples": 2 if reset else 1}
            checks["ensure_all_finite"] = (
                "allow-nan" if get_tags(self).input_tags.allow_nan else True
            )
            values = validate_data(self, table, reset=reset, **checks)
            frame = pd.DataFrame(values, columns=getattr(table, "columns", None)).infer_objects()

        def take(columns: Sequence[Any]) -> pd.DataFrame:
            if all(isinstance(column, int | np.integer) for column in columns):
                if beyond := [j for j in columns if not -frame.shape[1] <= j < frame.shape[1]]:
                    raise InputError(
                        f"the table has {frame.shape[1]} feature(s), so no column at "
                        f"{listed(beyond)}; positions count from 0"
                    )
                return frame.iloc[:, list(columns)]
            if absent := [column for column in columns if column not in frame]:
                raise InputError(f"the table has no column {listed(absent)}")
            return frame[list(columns)]

        def offset(own: Any) -> Any:
            if isinstance(own, Mapping):
                return {name: offset(column) for name, column in own.items()}
            if np.ndim(own):  # its values could not follow a fold's rows
                raise InputError("offset must name a column of the table, or give its position")
            return own if own in ("auto", None) else take([own]).iloc[:, 0]

        views = {name: take(columns) for name, columns in self.views.items()}
        return {"views": views, "covariates": take(self.covariates), "offset": offset(self.offset)}

    def fit(self, X: Any, y: Any = None) -> "PartialCCA":
        self.result_ = fit(**self.get_params(False) | self._split(X, reset=True), progress=False)
        self._n_features_out = max(self.result_.loadings.component.nunique(), 1)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The scores. If nothing is shared, one column of zeros, so that later steps still run."""
        check_is_fitted(self)
        scores = self.result_.transform(**self._split(X, reset=False)).to_numpy()
        return scores if scores.shape[1] else np.zeros((len(scores), 1))

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log predictive density."""
        check_is_fitted(self)
        return self.result_.score(**self._split(X, reset=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.allow_nan = self.model != "ppcca"
        return tags
