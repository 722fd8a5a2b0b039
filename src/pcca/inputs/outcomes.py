"""Outcomes: numbers and categories that describe the rows, and that no fit has seen."""

from typing import Any

import numpy as np
import pandas as pd

from pcca.errors import InputError
from pcca.inputs import annotations, codes, covariates
from pcca.inputs.join import Joined, join
from pcca.inputs.labels import ID_NAME
from pcca.inputs.tables import as_frame, numbered


def aligned(
    table: Any, labels: pd.Index, id_column: str | None, what: str, whose: str = "the fit"
) -> Joined:
    """A table's rows at some labels, as the join's `covariates`. Messages call it `what`."""
    try:
        return join({"rows": pd.DataFrame({"row": 0}, labels)}, table, id_column)
    except InputError as error:
        message = str(error).replace("the covariate table", what).replace("view 'rows'", whose)
        raise InputError(message.replace("the other tables:", f"{whose}:")) from None


def read(
    given: Any, labels: pd.Index, id_column: str | None, known: codes.Codes, views: Any = None
) -> pd.DataFrame:
    """Floats and categories, with a row for each label. `given` may name the `views`' `obs`."""
    given = given if views is None else annotations.covariates(views, given)
    if isinstance(given, str) or (
        isinstance(given, list) and len(given) != len(labels) and set(map(type, given)) == {str}
    ):
        raise InputError(
            "outcomes can be named only if the views are passed too, as AnnData or MuData; "
            "otherwise pass the columns themselves"
        )
    given = np.asarray(given) if isinstance(given, pd.Index | pd.Categorical) else given
    own, _ = as_frame(given, "the outcome table", id_column)
    if not own.shape[1]:
        raise InputError("the outcome table has no columns; give it at least one")
    frame = aligned(given, labels, id_column, "the outcome table").covariates
    if numbered(own):
        frame = frame.set_axis([f"outcome {j + 1}" for j in range(own.shape[1])], axis=1)
    frame = codes.blank_frame(frame, known)
    try:
        frame = pd.DataFrame({name: _typed(frame[name]) for name in frame}, labels)
    except InputError as error:  # the same things can be wrong with them as with covariates
        raise InputError(str(error).replace("covariate", "outcome", 1)) from None
    numbers = frame.select_dtypes("number")
    codes.refuse_undeclared(numbers.to_numpy(), list(numbers), "the outcomes", known)
    return frame


def _typed(column: pd.Series) -> Any:
    name, frame = str(column.name), column.to_frame()
    if pd.api.types.infer_dtype(column, skipna=True) == "boolean":
        return pd.Categorical(column.map(str, "ignore"), ["False", "True"])
    if column.dtype.kind == "O" and is_id(column):
        return pd.Categorical(column.map(str, "ignore"))
    encoding = covariates.learn(frame, None)
    if name not in encoding.levels:
        return encoding.encode(frame)[:, 0]
    there = covariates.complete_rows(frame, whole=False)
    if not there.any():
        return np.full(len(frame), np.nan)
    return encoding.decode(encoding.encode(frame[there]))[name].set_axis(frame.index[there])


def is_id(column: pd.Series) -> bool:
    """Text of which most rows have their own, or such whole numbers under an id's name."""
    values = column.dropna()
    if values.nunique() <= max(len(values) / 2, 2):
        return False
    numbers = pd.to_numeric(values.astype(object), errors="coerce")
    named = bool(ID_NAME.fullmatch(str(column.name))) and bool((numbers % 1 == 0).all())
    return named or column.dtype == "category" or bool(numbers.isna().all())


def encoded(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Its columns and their levels: a number's own, the second of two categories, or each one."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column.to_numpy(float)[:, None], [""]
    levels, own = list(column.cat.categories), column.cat.codes.to_numpy()[:, None]
    first = int(len(levels) == 2)
    return np.where(own < 0, np.nan, own == np.arange(first, len(levels))), levels[first:]
