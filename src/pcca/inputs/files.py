"""Reading files as people save them."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pcca.errors import InputError, RowNote, listed
from pcca.inputs import codes, grids, hidden, margins, typed
from pcca.inputs.cells import ERRORS, Cells, decimal_mark, marks_as_labels, numbers, signs, unsigned

_SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
OBS = "obs"  # the name of the table that describes the rows of AnnData and MuData
_CELLS_AT_ONCE = 200_000  # held as Python's strings, which take ten times the room
# What pandas and R call a column of row numbers, once it has been saved and read again.
_ROW_NUMBERS = re.compile(rf"{typed.UNNAMED}|Unnamed: 0(\.\d)?|\.\.\.1")


class Format(NamedTuple):
    """What a file cannot say for itself. Columns are named in any case, or by patterns.

    `text` names columns of labels, and `used` the covariates and times. `missing` has codes for
    gaps. `levels` has the categories of columns where they are known. `hidden` says whether
    to "read" or "skip" what a workbook hides, and `picked` that only named columns will be used.
    """

    encoding: str = "utf-8"
    decimal: str | None = None
    sheet: str | None = None
    text: tuple[str, ...] = ()
    used: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    levels: Mapping[str, Collection[str]] = {}
    hidden: str | None = None
    picked: bool = False


class Sheet(NamedTuple):
    """A table, and remarks on how it was read.

    `text` gives a column as it was written, as ids need. It also serves the `row_numbers`, which
    the table lacks. `is_view` is false for a table that only describes the samples.
    """

    table: pd.DataFrame
    text: Callable[[str], pd.Series]
    notes: list[str]
    row_numbers: tuple[str, ...] = ()
    is_view: bool = True


def stem(path: Path) -> str:
    return re.sub(r"(?i)(?<=.)(\.[^.]*)?(\.gz|\.bz2|\.zst)?$", "", path.name, count=1)


def read_table(path: str | PathLike, form: Format) -> pd.DataFrame:
    """A whole file, with its columns of numbers as floats."""
    (table,) = read_batches(path, form, None)
    return table


def read_batches(path: str | PathLike, form: Format, cells: int | None) -> Iterator[pd.DataFrame]:
    """A file in pieces of about so many cells, or in one."""
    return (sheet.table for sheet in read_pieces(Path(path), form, cells))


def read_sheets(path: Path, form: Format) -> dict[str, Sheet]:
    """A file's tables by name. Only AnnData and MuData have several."""
    if path.suffix.lower() not in typed.ANNOTATED or not path.exists():
        (sheet,) = read_pieces(path, form, None)
        return {stem(path): sheet}
    views, obs = typed.annotated(path)
    sheets = {name: from_frame(frame, form) for name, frame in views.items()}
    return sheets | {OBS: from_frame(obs, form)._replace(is_view=False)}


def read_pieces(path: Path, form: Format, cells: int | None) -> Iterator[Sheet]:
    """The pieces share one list of notes, which is complete after the last."""
    kind = path.suffix.lower()
    if not path.exists():
        raise InputError(f"there is no file {str(path)!r}; check the path")
    if kind in typed.ANNOTATED:
        raise InputError(f"{path.name} cannot be read as one table; save it as CSV or Parquet")
    if path.is_dir() or kind in (".parquet", ".pq"):
        yield from (from_frame(frame, form) for frame in typed.parquet(path, cells))
    elif kind in typed.SURVEYS:
        yield from_frame(typed.survey(path, lambda c: _is_in(c, form.text + form.used)), form)
    else:
        try:
            yield from _from_grid(path, form, cells)
        except UnicodeError as error:
            raise InputError(f"{path.name} cannot be read: {error}; check --encoding") from None


def spelling(name: str) -> str:
    """A name however its words are joined: Body Mass, bodyMass, body_mass, or R's body.mass."""
    return re.sub(r"(?<!\d)[ _.]|[ _.](?!\d)", "", unicodedata.normalize("NFKC", name).casefold())


def _is_in(name: str, patterns: tuple[str, ...]) -> bool:
    return any(
        spelling(name) == spelling(p) or fnmatchcase(name.casefold(), p.casefold())
        for p in patterns
    )


def _as_text(column: pd.Series) -> pd.Series:
    if column.dtype.kind == "f" and (column.dropna() % 1 == 0).all():
        return column.map("{:.0f}".format, na_action="ignore").astype(object)
    return column.astype(str).str.strip().where(column.notna()).astype(object)


def _codes(form: Format) -> list[float]:
    return [code for code in codes.declared(form.missing) or () if isinstance(code, float)]


def from_frame(frame: pd.DataFrame, form: Format) -> Sheet:
    table = codes.blank_frame(frame, codes.declared(form.missing))
    for name in [name for name in frame if _is_in(name, form.text)]:
        if table[name].dtype.kind in "iuf":  # to agree with the same labels in a text file
            table = table.assign(**{name: _as_text(table[name])})
    return _sheet(table, lambda name: _as_text(frame[name]), [], form)


def _sheet(
    table: pd.DataFrame, text: Callable[[str], pd.Series], notes: list[str], form: Format
) -> Sheet:
    counters = tuple(
        name
        for name in table.columns[:3]  # each round trip adds one
        if _ROW_NUMBERS.fullmatch(name)
        and not _is_in(name, form.text + form.used)
        and text(name).str.fullmatch(r"0|[1-9]\d*", na=False).all()
        and text(name).is_unique
    )
    return Sheet(table.drop(columns=list(counters)) if counters else table, text, notes, counters)


def _from_grid(path: Path, form: Format, size: int | None) -> Iterator[Sheet]:
    notes: list[str] = []
    aside: list[str] = []
    if path.suffix.lower() in _SPREADSHEETS:
        title, grid = grids.sheet_rows(path, form.sheet, notes)
        grid = grid and hidden.settle(path, title, grid, form.hidden, form.picked, notes)
        rows: Iterator[grids.Row] = iter(grid)
        separator = ""
    else:
        rows, separator = grids.text_rows(path, form.encoding)
    head = []
    for row in rows:  # comments above the header may be of any length
        head.append(row)
        if not "".join(row[:1]).startswith("#"):
            break
    head += islice(rows, grids.HEAD)
    header, start = margins.header(path.name, head, notes)
    rows = margins.samples(path.name, chain(head[start:], rows), header, aside)
    names = [name or f"column{j + 1}" for j, name in enumerate(header)]
    if len(twice := (index := pd.Index(names))[index.duplicated()].unique()):
        raise InputError(
            f"{path.name} has several columns named {listed(twice)}; give it one header row "
            "with a distinct name for each column"
        )
    form = form._replace(levels={spelling(name): own for name, own in form.levels.items()})
    height = size and max(size // len(names), grids.HEAD)
    kept = signed = None
    while (cells := _block(islice(rows, height), len(names))).height:
        if kept is None:
            kept = np.flatnonzero([n != "" or cells.column(j).any() for j, n in enumerate(header)])
            names = [names[j] for j in kept]
        if len(kept) < cells.width:
            cells = cells.take(np.arange(cells.height), kept)
        if signed is None:
            free = np.flatnonzero([not _is_in(name, form.text) for name in names])
            signed = signs(cells, free, form.missing)
        bare = unsigned(path.name, cells, signed, form.missing)
        if form.decimal is None:
            sample = bare.sample(free)
            mark = decimal_mark(path.name, sample, separator) if sample.width else "."
            form = form._replace(decimal=mark)
        sheet, form = _from_cells(cells, bare, signed, names, form, notes, size is None)
        if aside:
            notes.append(RowNote.of("set aside comments or notes{}", f": {listed(aside, 3)}"))
            aside.clear()
        yield sheet
    if kept is None:
        raise InputError(f"{path.name} has no rows under its header; check the export")


def _block(rows: Iterator[grids.Row], width: int) -> Cells:
    flat, parts = chain.from_iterable(rows), [pa.array([], pa.large_string())]
    while part := list(islice(flat, _CELLS_AT_ONCE)):
        parts.append(pc.utf8_trim_whitespace(pa.array(part, pa.large_string())))
    return Cells(pa.concat_arrays(parts), width)


def _from_cells(
    cells: Cells,
    bare: Cells,
    signed: dict[int, str],
    names: list[str],
    form: Format,
    notes: list[str],
    whole: bool,
) -> tuple[Sheet, Format]:
    """Columns that are all numbers become floats. The rest stay text, for later checks to judge.

    `bare` is the cells without the signs of the `signed` columns.
    The format that comes back holds what was decided, for the next piece of the file.
    """
    values, is_text = numbers(bare, form.decimal or ".", form.missing)
    values[np.isin(values, _codes(form))] = np.nan
    is_gap = np.isnan(values) & ~is_text
    keep = ~is_gap.all(1)
    if totals := margins.summaries(cells, values, is_text, whole):
        keep[list(totals)] = False
        named = f": {listed(totals.values())}"
        notes.append(RowNote.of("set aside summaries of the other rows{}", named))
    is_label = is_text[keep].any(0) | [_is_in(name, form.text) for name in names]
    if shares := [j for j, mark in signed.items() if mark == "%" and not is_label[j]]:
        values[:, shares] /= 100  # as a spreadsheet holds them, so that its export agrees with it
        notes.append(f"read percentages as fractions in {listed(names[j] for j in shares)}")
    marks = cells.flat.filter((is_gap & ~is_label & keep[:, None]).ravel()).unique().to_pylist()
    if errors := [mark for mark in marks if mark.lower() in ERRORS]:
        notes.append(RowNote.of("spreadsheet errors{} count as gaps", f" ({listed(errors)})"))

    def text(name: str) -> pd.Series:
        column = cells.column(names.index(name))[keep].reset_index(drop=True)
        return column.where(column != "")

    labels, levels = {}, dict(form.levels)
    for j in np.flatnonzero(is_label):
        column, key = text(names[j]), spelling(names[j])
        if key not in levels:
            own = marks_as_labels(column.fillna(""), marks) if is_gap[:, j].any() else []
            levels[key] = own = [mark for mark in own if mark not in form.missing]
            if own and _is_in(names[j], form.text + form.used):
                told = f"{names[j]!r} has a category that looks like a gap{{}}"
                notes.append(RowNote.of(told, f": {listed(own)}"))
        labels[names[j]] = column.mask(is_gap[keep, j] & ~column.isin(levels[key]))
    table = pd.DataFrame(values[keep][:, ~is_label], columns=pd.Index(names)[~is_label], copy=False)
    if labels:
        table = pd.concat([table, pd.DataFrame(labels)], axis=1)[names]
    return _sheet(table, text, notes, form), form._replace(levels=levels)
