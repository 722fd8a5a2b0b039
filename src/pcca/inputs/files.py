"""Reading CSV, TSV, Parquet and Excel files as people save them."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pcca.errors import InputError, listed

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", ".", "-", "?", "\u2013", "\u2014"]
_TEXT_MISSING = ["", "NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL", "null", ".", "-", "?"]
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
_HEADER_SEARCH = 30
_NUMBER = r"^[-+]?\d*{point}?\d+([eE][-+]?\d+)?$|^[-+]?\d{{1,3}}({group}\d{{3}})+({point}\d*)?$"
_PATTERNS = {
    ".": _NUMBER.format(point=r"\.", group="[, '\u00a0\u202f]"),
    ",": _NUMBER.format(point=",", group="[. '\u00a0\u202f]"),
}


class Format(NamedTuple):
    """What a file cannot say for itself. `text` names columns to keep as text, in any case."""

    encoding: str = "utf-8"
    decimal: str | None = None
    sheet: str | None = None
    text: tuple[str, ...] = ()


def read_table(path: str | PathLike, form: Format) -> pd.DataFrame:
    """A whole file, with its columns of numbers as floats."""
    (table,) = read_batches(path, form, None)
    return table


def read_batches(path: str | PathLike, form: Format, cells: int | None) -> Iterator[pd.DataFrame]:
    """A file in pieces of about so many cells, or in one."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"there is no file {str(path)!r}; check the path")
    if path.suffix.lower() in (".parquet", ".pq"):
        yield from _parquet(path, cells)
        return
    grids = _sheet(path, form) if path.suffix.lower() in _SPREADSHEETS else _text(path, form, cells)
    names = None
    for grid in grids:
        columns = [pc.utf8_trim_whitespace(pc.fill_null(column, "")) for column in grid.columns]
        if names is None:
            start, names = _header(path, columns)
            grid, columns = grid[start + 1 :], [column[start + 1 :] for column in columns]
        _check_rows(path, grid, columns, names)
        named = {name: column for name, column in zip(names, columns, strict=True) if name}
        form = form._replace(decimal=form.decimal or _decimal_mark(path, named, form))
        yield _typed(named, form)
    if names is None:
        raise InputError(f"{path.name} is empty")


def _check_rows(
    path: Path, grid: pa.Table, columns: list[pa.ChunkedArray], names: list[str]
) -> None:
    """Refuse rows with too few cells, and rows that sum up the others."""
    last = max(j for j, name in enumerate(names) if name)
    short = grid.filter(pc.is_null(grid.column(last))) if grid.column(last).null_count else grid[:0]
    for row in zip(*(column.to_pylist() for column in short.columns), strict=True):
        if text := " ".join(filter(None, row)).strip():
            raise InputError(
                f"{path.name} has a row with fewer cells than the header or the longest row "
                f"({text[:40]!r}); give every row the same number"
            )
    first = next(column for column, name in zip(columns, names, strict=True) if name)
    final = first.filter(pc.not_equal(first, ""))[-1:].to_pylist()
    if final and final[0].casefold().rstrip(":") in _TOTALS:
        raise InputError(
            f"{path.name} ends in a {final[0]!r} row, which is not a sample; remove it"
        )


def _parquet(path: Path, cells: int | None) -> Iterator[pd.DataFrame]:
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16) as file:
            size = max(1, (cells or 0) // len(file.schema_arrow))
            for batch in file.iter_batches(size, use_threads=False) if cells else [file.read()]:
                frame = batch.to_pandas()
                yield frame.reset_index(
                    drop=frame.index.names == [None] and frame.index.dtype != object
                )
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path.name} cannot be read as Parquet: {error}") from None


def _sheet(path: Path, form: Format) -> Iterator[pa.Table]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(path)
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names
        }
    except CalamineError as error:
        raise InputError(f"{path.name} cannot be read as a spreadsheet: {error}") from None
    filled = [name for name, sheet in sheets.items() if sheet.height]
    if len(filled) > 1 and form.sheet not in filled:
        raise InputError(f"{path.name} has the sheets {listed(filled)}; choose one with --sheet")
    for name in [form.sheet] if form.sheet in filled else filled:
        columns = zip(*sheets[str(name)].to_python(), strict=True)
        mark = form.decimal or "."
        yield pa.table({str(j): [_cell(v, mark) for v in cells] for j, cells in enumerate(columns)})


def _cell(value: object, mark: str) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value!r}".replace(".", mark)
    return str(value)


def _text(path: Path, form: Format, cells: int | None) -> Iterator[pa.Table]:
    import duckdb

    # Only local files are read, so DuckDB has no need to fetch extensions.
    config: dict = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    # No cell matches `nullstr`, so nulls mark only the padding of short rows.
    options = "header=false, all_varchar=true, null_padding=true, nullstr=chr(1), comment=''"
    options += ", hive_partitioning=false, parallel=false"
    query = f"FROM read_csv(?, encoding=?, {options})"
    literal = "".join(f"[{c}]" if c in "*?[" else c for c in str(path.resolve()))
    try:
        with duckdb.connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false")
            result = connection.sql(query, params=[literal, form.encoding])
            if cells is None:
                yield result.to_arrow_table()
                return
            size = max(cells // len(result.description), 2 * _HEADER_SEARCH)
            yield from (pa.Table.from_batches([batch]) for batch in result.to_arrow_reader(size))
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        raise InputError(f"{path.name} cannot be read: {_reason(str(error))}") from None


def _reason(message: str) -> str:
    if any(sign in message for sign in ("Invalid unicode", "encoded", "BOM")):
        return "it is not in the expected encoding; pass --encoding latin-1 or --encoding utf-16"
    lines = [line for line in message.splitlines() if "Line:" in line or "Expected Number" in line]
    found = "; ".join(line.removeprefix("Invalid Input Error: ")[:100] for line in lines)
    cause = found or "no separator splits it evenly"
    return f"{cause}; give every row the header's number of cells and the same kind of line end"


def _header(path: Path, columns: list[pa.ChunkedArray]) -> tuple[int, list[str]]:
    """The first row that names nearly every used column. Titles and notes above it name few."""
    rows = list(zip(*(column[:_HEADER_SEARCH].to_pylist() for column in columns), strict=True))
    counts = [sum(map(bool, row)) for row in rows]
    if len(columns) < 2 or sum(map(bool, counts)) < 2:
        raise InputError(
            f"{path.name} holds no table: it needs a header and rows of two or more cells, "
            "the same number in each"
        )
    start = next(
        i
        for i, count in enumerate(counts)
        if count >= max(max(counts) - 1, 2) or count == max(counts)
    )
    names = list(rows[start])
    for j, column in enumerate(columns):
        if not names[j] and pc.any(pc.not_equal(column[start:], "")).as_py():
            names[j] = f"column{j + 1}"
    if len(twice := (index := pd.Index(list(filter(None, names))))[index.duplicated()].unique()):
        raise InputError(
            f"{path.name} has several columns named {listed(twice)}; give it one header row "
            "with a distinct name for each column"
        )
    return start, names


def _is_text(name: str, form: Format) -> bool:
    return name.casefold() in [column.casefold() for column in form.text]


def _present(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """With nulls for the usual spellings of a missing number, and ASCII minus signs."""
    absent = pc.is_in(pc.utf8_lower(column), pa.array(MISSING))
    return pc.if_else(absent, None, pc.replace_substring(column, "\u2212", "-"))


def _decimal_mark(path: Path, columns: dict[str, pa.ChunkedArray], form: Format) -> str:
    """The mark under which more cells are numbers. 1,234 alone could be either."""
    chunks = [
        c for name, column in columns.items() if not _is_text(name, form) for c in column.chunks
    ]
    cells = pa.chunked_array(chunks, next(iter(columns.values())).type)
    with_comma = cells.filter(pc.match_substring(cells, ","))
    if not pc.any(pc.match_substring_regex(with_comma, "|".join(_PATTERNS.values()))).as_py():
        return "."
    point, comma = (pc.match_substring_regex(cells, _PATTERNS[mark]) for mark in ".,")
    only_point, only_comma = (
        pc.sum(pc.and_not(a, b)).as_py() for a, b in ((point, comma), (comma, point))
    )
    if only_point == only_comma:
        raise InputError(
            f"{path.name} has numbers such as {with_comma[0].as_py()!r}, where the comma could "
            "mark decimals or thousands; say which with --decimal , or --decimal ."
        )
    return "." if only_point > only_comma else ","


def _typed(columns: dict[str, pa.ChunkedArray], form: Format) -> pd.DataFrame:
    """Columns that are all numbers become floats. The rest stay text, for later checks to judge."""
    out = {}
    for name, column in columns.items():
        numbers = None if _is_text(name, form) else _numbers(column, form.decimal or ".")
        text = None if numbers is not None else pc.is_in(column, pa.array(_TEXT_MISSING))
        out[name] = numbers if text is None else pc.if_else(text, None, column)
    frame = pa.table(out).to_pandas()
    return frame.dropna(how="all").reset_index(drop=True)


def _numbers(column: pa.ChunkedArray, mark: str) -> pa.ChunkedArray | None:
    def cast(values: pa.ChunkedArray) -> pa.ChunkedArray | None:
        try:
            return pc.cast(values, pa.float64())
        except pa.ArrowInvalid:
            return None

    if mark == "." and (numbers := cast(column)) is not None:
        return numbers
    column = _present(column)
    bare = pc.replace_substring_regex(column, f"[{',' if mark == '.' else '.'} '\u00a0\u202f]", "")
    valid = pc.match_substring_regex(column, _PATTERNS[mark])
    if mark == "," and pc.any(pc.and_not(pc.match_substring(column, "."), valid)).as_py():
        return None
    return cast(pc.if_else(valid, pc.replace_substring(bare, ",", "."), column))
