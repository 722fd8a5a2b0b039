"""`groups`, `time`, `blocks` and `offset`: what the user knows of the rows besides their values."""

from typing import Any

import numpy as np
import pandas as pd

from pcca.errors import InputError, listed
from pcca.inputs import calendars
from pcca.inputs.join import Joined, join

OFFSET, ALL = "the offset of ", "all the counts"
LABELS = ("groups", "blocks")
_WIDEST_OFFSET = 40  # exposures that differ more could not be added in floating point
_ONE = {"groups": "group", "time": "time", "blocks": "block"}


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def is_column(time: Any) -> bool:
    """Whether `time` gives each row's, and is not "auto", True, False or None."""
    return not (time is None or is_auto(time) or isinstance(time, bool | np.bool_))


def is_ordered(time: Any) -> bool:
    return isinstance(time, bool | np.bool_) and bool(time)


def columns(given: dict[str, Any], joined: Joined, id_column: str | None) -> dict[str, pd.Series]:
    """Each argument names a column of the covariate table, or is a column of its own."""
    out = {}
    for what, value in given.items():
        if not isinstance(value, str):
            rows = pd.DataFrame({"row": 0}, index=joined.labels)
            value = np.asarray(value) if isinstance(value, pd.Index | pd.Categorical) else value
            try:
                table = join({"rows": rows}, value, id_column).covariates
            except InputError as error:
                raise InputError(f"{what} must have an entry for each row: {error}") from None
            if table.shape[1] != 1:
                raise InputError(f"{what} must be one column, not {table.shape[1]}")
            out[what] = table.iloc[:, 0]
        elif value in joined.covariates:
            out[what] = joined.covariates[value]
        elif value in joined.labels.names:
            out[what] = joined.labels.get_level_values(value).to_series()
        else:
            raise InputError(
                f"{what}={value!r} is not among the covariates; pass the column itself"
            )
    return out


def numbers(what: str, column: pd.Series, labels: pd.Index) -> np.ndarray:
    """Times and offsets as numbers, and labels numbered from 0 as they first occur."""
    if what.startswith(OFFSET):
        values = pd.to_numeric(column, errors="coerce").to_numpy(float)
        if len(bad := labels[np.isinf(values) | (np.isnan(values) & column.notna().to_numpy())]):
            raise InputError(f"{what} is not a finite number in rows {listed(bad)}")
        if np.ptp(values[~np.isnan(values)] if column.notna().any() else [0]) > _WIDEST_OFFSET:
            raise InputError(f"{what} spans too much to be a log exposure; take its logarithm")
        return values
    if column.dtype.kind == "O" and not isinstance(column.dtype, pd.CategoricalDtype):
        column = column.map(
            lambda value: value.strip() or None if isinstance(value, str) else value
        )
    if len(lacking := labels[column.isna().to_numpy()]):
        raise InputError(
            f"{what} is missing in rows {listed(lacking)}; give every row a {_ONE[what]}"
        )
    if what != "time":
        return pd.factorize(column)[0]
    if not np.isfinite(times := since_start(column)).all() or not times.any():
        raise InputError("time must be finite, and differ between rows; correct it or leave it out")
    return times


def since_start(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        return column.cat.codes.to_numpy(float)
    column = column.astype(object).infer_objects() if column.dtype == "category" else column
    column = column.dt.to_timestamp() if isinstance(column.dtype, pd.PeriodDtype) else column
    if column.dtype.kind == "O" and column.astype(str).str.fullmatch(r"\d{6}").all():
        column = column.astype(int)
    column = calendars.as_dates(column)
    if column.dtype.kind not in "iufmM":
        try:
            column = pd.to_datetime(column, format="ISO8601", utc=True)
        except (ValueError, TypeError):
            raise InputError(
                f"values such as {listed(column.iloc[:2])} give no order in time; use numbers, "
                "dates or ordered categories"
            ) from None
    since = column - column.min()
    times = np.asarray(since.dt.total_seconds() if since.dtype.kind == "m" else since, float)
    return calendars.steps(times) if column.dtype.kind == "M" else times
