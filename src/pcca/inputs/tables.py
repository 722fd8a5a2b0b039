"""Users' objects as plain tables: pandas, Polars, Arrow, Dask, xarray, NumPy, AnnData, MuData."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pcca.errors import InputError, listed
from pcca.inputs.labels import counts_rows
from pcca.inputs.sparse import Sparse, is_sparse

# As R, spreadsheets and pandas write them.
TRUTHS = {case(str(v)): float(v) for v in (False, True) for case in (str, str.upper, str.lower)}


class Table(NamedTuple):
    """A view's numbers, not copied where that can be avoided.

    `labels` is None if rows have only positions, and `named` is false if columns do.
    """

    values: np.ndarray | Sparse
    columns: tuple[str, ...]
    labels: pd.Index | None
    named: bool


def comes_from(value: Any, package: str) -> bool:
    """Tell an optional package's objects without importing it."""
    return any(cls.__module__.partition(".")[0] == package for cls in type(value).__mro__)


def as_frame(value: Any, what: str, id_column: str | None) -> tuple[pd.DataFrame, pd.Index | None]:
    """A DataFrame with distinct text column names, and its row labels if it came with any."""
    labelled = isinstance(value, pd.DataFrame | pd.Series)
    if comes_from(value, "anndata") and hasattr(value, "obs_names"):
        cells = _dense(_matrix(value, what), what)
        value, labelled = pd.DataFrame(cells, value.obs_names, value.var_names, copy=False), True
    elif comes_from(value, "dask"):
        return as_frame(value.compute(), what, id_column)
    elif comes_from(value, "polars"):
        value = (value.collect() if hasattr(value, "collect") else value).to_pandas()
    elif comes_from(value, "pyarrow"):
        value = value.to_pandas()
        labelled = not counts_rows(value.index)
    elif comes_from(value, "xarray"):
        value, labelled = _from_xarray(value, what)
    elif isinstance(value, Mapping):
        try:
            value = pd.DataFrame(dict(value))
        except ValueError as error:
            raise InputError(f"{what} cannot be made into a table: {error}") from None
        labelled = not value.index.equals(pd.RangeIndex(len(value)))
    elif not labelled:
        value = pd.DataFrame(_dense(value, what), copy=False)
    frame = value.to_frame() if isinstance(value, pd.Series) else value
    frame = frame.copy(deep=False)
    frame.columns = frame.columns.map(str).to_flat_index()
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()].unique()
        raise InputError(f"{what} has several columns named {listed(twice)}; rename them")
    if id_column in frame.columns:
        frame, labelled = frame.set_index(id_column), True
    return frame, frame.index if labelled else None


def _matrix(data: Any, what: str) -> Any:
    """An AnnData's X, or its only layer if it has no X."""
    if data.X is not None:
        return data.X
    if len(data.layers) != 1:
        raise InputError(
            f"{what} has no X, and its layers are [{listed(data.layers)}]; pass one as "
            "adata.to_df(layer)"
        )
    return next(iter(data.layers.values()))


def _from_xarray(value: Any, what: str) -> tuple[pd.DataFrame | pd.Series, bool]:
    is_set = isinstance(value, Mapping)
    if not 0 < len(value.sizes) <= (1 if is_set else 2):
        raise InputError(
            f"{what} has the dimensions {listed(value.sizes)}; pass one of samples by columns"
        )
    table = value.to_dataframe()[list(value)] if is_set else value.to_pandas()
    return table, next(iter(value.sizes)) in value.indexes


def _dense(value: Any, what: str) -> np.ndarray:
    if is_sparse(value):
        return Sparse(value, what)[:]
    if isinstance(value, np.ma.MaskedArray):
        return np.ma.filled(value.astype(float), np.nan)
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{what} has rows of unequal length; pass a rectangular table") from None
    if array.ndim not in (1, 2):
        raise InputError(
            f"{what} must be a table with a row for each sample, but is "
            f"a {type(value).__name__} with {array.ndim} dimensions"
        )
    # NumPy turns the numbers in a mixed list into text; objects keep them as they are.
    return np.asarray(value, object) if array.dtype.kind in "US" else array


def as_table(value: Any, name: str, id_column: str | None, gaps: Sequence[object] = ()) -> Table:
    """One view, checked to hold only real numbers and gaps, which the words in `gaps` mean too."""
    if isinstance(value, Table):
        return value
    what = f"view {name!r}"
    if (
        type(value) in (np.ndarray, np.memmap)
        and value.ndim == 2
        and value.dtype.kind == "f"
        and value.size
    ):
        return Table(value, tuple(map(str, range(value.shape[1]))), None, False)
    if table := _as_sparse(value, what, id_column):
        return table
    frame, labels = as_frame(value, what, id_column)
    if frame.shape[1] == 0:
        raise InputError(f"{what} has no columns; give it at least one")
    dtypes = frame.dtypes
    plain = np.array([isinstance(d, np.dtype) and d.kind in "fiub" for d in dtypes.to_numpy()])
    if not plain.all():
        frame = frame.copy(deep=False)
        for column in frame.columns[~plain]:
            frame[column] = _numbers(frame[column], f"column {column!r} of {what}", gaps)
    values = frame.to_numpy() if dtypes.nunique() == 1 else frame.to_numpy(np.float64)
    return Table(values, tuple(frame.columns), labels, not numbered(frame))


def _as_sparse(value: Any, what: str, id_column: str | None) -> Table | None:
    annotated = comes_from(value, "anndata") and hasattr(value, "obs_names")
    matrix = _matrix(value, what) if annotated else value
    if not (is_sparse(matrix) and len(matrix.shape) == 2 and matrix.dtype.kind in "fiub"):
        return None
    names = value.var_names if annotated else range(matrix.shape[1])
    header = as_frame(pd.DataFrame(np.zeros((0, len(names))), columns=names), what, None)[0]
    if id_column in header.columns or not all(matrix.shape):
        return None
    labels = value.obs_names if annotated else None
    return Table(Sparse(matrix, what), tuple(header.columns), labels, not numbered(header))


def numbered(frame: pd.DataFrame) -> bool:
    """Whether the columns have only positions for names."""
    return all(name == str(j) for j, name in enumerate(frame.columns))


def _numbers(column: pd.Series, what: str, gaps: Sequence[object]) -> np.ndarray:
    if column.dtype.kind in "mMc":
        raise InputError(f"{what} holds {column.dtype} values; convert them to real numbers")
    values = column.astype(object).where(column.notna() & ~column.isin(gaps), np.nan)
    numbers = pd.to_numeric(values, errors="coerce")
    if not numbers.count():  # among numbers, a stray TRUE is a fault
        numbers = values.map(str).map(TRUTHS)
    text = values[numbers.isna() & values.notna()]
    if len(text):
        raise InputError(
            f"{what} holds text such as {str(text.iloc[0])!r} (row {text.index[0]}), but views "
            "take numbers; correct or empty those cells, list the text in missing_values, or make "
            "it a covariate or the id column"
        )
    return numbers.to_numpy(np.float64)


def named_views(views: Any) -> dict[str, Any]:
    """Views by name, from a dict, a list or a MuData. Those in a list are view1, view2, ..."""
    if comes_from(views, "mudata"):
        views = views.mod
    if isinstance(views, Mapping):
        named = {str(name): view for name, view in views.items()}
        if len(named) < len(views):
            raise InputError("two views have the same name as text; rename one")
        return named
    if isinstance(views, Sequence) and not isinstance(views, str):
        return {f"view{number}": view for number, view in enumerate(views, 1)}
    raise InputError(
        f"views must be a dict of name to table, or a list of tables, not a {type(views).__name__}"
    )


def as_covariates(value: Any, id_column: str | None) -> tuple[pd.DataFrame, pd.Index | None]:
    """The covariates, and their row labels if they have any."""
    frame, labels = as_frame(value, "the covariate table", id_column)
    if numbered(frame):
        frame.columns = [f"x{number}" for number in range(frame.shape[1])]
    return frame, labels
