"""Numbers such as -999 that stand for a missing value."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from pcca.errors import InputError, listed
from pcca.inputs.sparse import Sparse, blanked
from pcca.inputs.tables import Table, as_table, named_views

Codes = list[float | str] | None

# What surveys, statistics packages and instruments write for "missing", "refused" and the like.
_NINES = [10.0**n - 1 for n in range(2, 10)]
_USUAL = [*_NINES, 999.9, 9999.9, 998, 9998, 888, 8888, 777, 7777]
_USUAL += [-9, -99.9, -99.99, -999.25, -999.99, -32768, *(-code for code in _USUAL)]
_GAP = 3  # in ranges of the other values: heavy tails seldom leave so wide a one
_FEWEST_OTHERS = 8  # fewer say too little of a column's range
_SCANNED_CELLS = 1_000_000  # enough evenly spaced cells to clear a column, in some milliseconds
_CACHED_CELLS = 50_000  # 400 kB, which a core's cache holds
_SCANNED_ROWS = 100  # at least, however wide the table
_DECLARE = (
    "declare it to the fit with missing_values=[{code}] (--missing-values={code}), or pass "
    "missing_values=[] (--missing-values '') if it was measured"
)


def declared(values: Any) -> Codes:
    """The user's codes, as numbers where they read as numbers."""
    if values is None:
        return None
    several = isinstance(values, Iterable) and not isinstance(values, str)
    out: list[float | str] = []
    for value in values if several else [values]:
        if not isinstance(value, str | int | float | np.number):
            raise InputError(f"missing_values must list numbers or text, not {value!r}")
        number = float(pd.to_numeric(value, errors="coerce"))
        out.append(number if np.isfinite(number) else str(value))
    return out


def spelt(code: float | str) -> str:
    return code if isinstance(code, str) else f"{code:.15g}"


def numeric_if_possible(column: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce")
    return numbers if numbers.count() == column.count() else column


def blank_frame(frame: pd.DataFrame, codes: Codes) -> pd.DataFrame:
    """Covariates without the codes, whether they are held as numbers or as text."""
    if not codes:
        return frame
    texts = map(spelt, codes)
    singles = [float(np.float32(code)) for code in codes if not isinstance(code, str)]
    found = frame.isin([*codes, *texts, *singles])
    frame = frame.copy()
    for name in frame.columns[found.any().to_numpy(bool)]:
        column = frame[name].mask(found[name])
        frame[name] = numeric_if_possible(column) if column.dtype == object else column
    return frame


def blank_views(views: Any, id_column: str | None, codes: Codes) -> dict[str, Table]:
    """The views without the codes. The user's arrays are never written to."""
    tables = {}
    for name, view in named_views(views).items():
        table = as_table(view, name, id_column, codes or ())
        for code in codes or ():
            if not isinstance(code, str):
                table = table._replace(values=blanked(table.values, code))
        tables[name] = table
    return tables


def refuse_undeclared(
    values: np.ndarray | Sparse,
    columns: Sequence[str],
    what: str,
    codes: Codes = None,
    advice: str = _DECLARE,
) -> None:
    """Refuse a usual code that lies far outside its column, unless none was said to exist."""
    if codes == [] or not values.size or values.dtype.kind not in "fiu":
        return
    some = values[:: 1 + min(values.size // _SCANNED_CELLS, len(values) // _SCANNED_ROWS)]
    usual = np.array(_USUAL, values.dtype if values.dtype.kind == "f" else float)
    # The whole table's extremes show a code too rare for `some`. In pieces, they cost one reading.
    extremes = np.fmin.reduce, np.fmax.reduce
    stored = values.matrix.data if isinstance(values, Sparse) else values
    overall = np.array([[extreme(p, axis=None) for extreme in extremes] for p in _pieces(stored)])
    for extreme, own in zip(extremes, overall.T, strict=False):
        parts = _pieces(values) if extreme(own) in usual else [some]
        ends = reduce(lambda a, b: extreme([a, b]), map(extreme, parts))
        suspects = np.flatnonzero(np.isin(ends, usual))
        for j in suspects[_stand_apart(ends[suspects], some[:, suspects], usual)].tolist():
            count = int(np.sum(values[:, j] == ends[j]))
            if _stand_apart(ends[[j]], values[:, [j]], usual)[0] and (
                count > 1 or not _may_be_chance(float(ends[j]), some, usual)
            ):
                code = f"{ends[j]:.7g}" if ends[j] % 1 else f"{ends[j]:.0f}"
                raise InputError(
                    f"column {listed([columns[j]])} of {what} holds {code} in {count:,} "
                    f"row{'s' * (count > 1)}, far from its other values, like a code for missing; "
                    + advice.format(code=code)
                )


def _pieces(values: np.ndarray | Sparse) -> Iterator[np.ndarray]:
    step = 1 + _CACHED_CELLS * len(values) // max(values.size, 1)
    return (values[start : start + step] for start in range(0, len(values), step))


def _stand_apart(ends: np.ndarray, cells: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Whether each column's end is far from its other values, or the only negative one."""
    rest = np.where(np.isin(cells, usual), np.nan, cells.astype(float))
    low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
    with np.errstate(over="ignore", invalid="ignore"):
        far = (np.maximum(low - ends, ends - high) > _GAP * (high - low)) & (high > low)
    return (far | ((ends < 0) & (low >= 0))) & (np.sum(~np.isnan(rest), axis=0) >= _FEWEST_OTHERS)


def _may_be_chance(code: float, table: np.ndarray, usual: np.ndarray) -> bool:
    """One cell may be, if it is small or the table has others of about its size."""
    near = table[(table / code > 0.5) & (table / code < 2)]
    return code in (-9, 99) or not np.isin(near, usual).all()
