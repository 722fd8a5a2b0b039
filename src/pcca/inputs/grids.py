"""Text files and spreadsheets as rows of text."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from pcca.errors import InputError, listed

Row = list[str]
HEAD = 100  # lines that show a file's layout: more than any usual preamble
TRUE_POINT = "\u2396"  # the point of a spreadsheet's numeric cell, which never marks thousands
_SEPARATORS = "\t;|, "  # in a tie the earlier wins, as the later also occur inside cells


def text_rows(path: Path, encoding: str) -> tuple[Iterator[Row], str]:
    """The rows, and what separates their cells."""
    # Bytes of another encoding become escapes, so labels that differ stay different.
    file = io.TextIOWrapper(pa.input_stream(path), encoding, errors="backslashreplace")
    head = [line.removeprefix("\ufeff") for line in islice(file, HEAD)]
    if head and head[0].count("\0") > 1:
        file.close()
        raise InputError(
            f"{path.name} is not {encoding} text; pass --encoding utf-16, or save it as CSV"
        )
    sample = [line for line in head if not line.startswith("#")][-HEAD // 4 :] or head
    shapes = {mark: _shape(sample, mark) for mark in _SEPARATORS if mark in "".join(sample)}
    separator = max(shapes, key=lambda mark: shapes[mark][1], default=",")
    width = shapes.get(separator, (0, 0))[0]

    def rows() -> Iterator[Row]:
        reader, line = csv.reader(chain(head, file), delimiter=separator, skipinitialspace=True), 0
        with file:
            try:
                for row in reader:
                    if reader.line_num > line + 1 and any(
                        "\n" in cell and cell.count(separator) >= width - 1 for cell in row
                    ):
                        raise csv.Error
                    line = reader.line_num
                    yield row
            except csv.Error:
                raise InputError(
                    f"{path.name} has a quotation mark in line {line + 1:,} that swallows the "
                    "rows after it; close or remove it"
                ) from None

    return rows(), separator


def _shape(lines: list[str], separator: str) -> tuple[int, int]:
    """The usual number of cells in a line, and how many lines have it."""
    widths: Counter[int] = Counter()
    for line in lines:
        try:
            widths[len(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))] += 1
        except csv.Error:  # a wide line that this mark does not split
            continue
    return next(((width, count) for width, count in widths.most_common() if width > 1), (0, 0))


def sheet_rows(path: Path, wanted: str | None, notes: list[str]) -> tuple[str, list[Row]]:
    """The name and rows of the sheet asked for, or of the only visible one with a table."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_path(path) as book:
            every = book.sheet_names
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            names = [str(wanted)] if wanted in every else shown
            merged = path.suffix.lower() != ".ods"  # calamine finds no merged cells there
            sheets = {n: _cells(book.get_sheet_by_name(n, load_merged_cells=merged)) for n in names}
    except CalamineError as error:
        raise InputError(f"{path.name} cannot be read as a spreadsheet: {error}") from None
    filled = [name for name in names if sheets[name]]
    tables = [name for name in filled if _has_table(sheets[name])] or filled
    if len(tables) > 1 or (wanted and wanted not in every and len(every) > 1):
        raise InputError(f"{path.name} has the sheets {listed(every)}; choose one with --sheet")
    if others := [name for name in every if name not in tables]:
        notes.append(f"the sheets {listed(others)} were not read")
    return (tables[0], sheets[tables[0]]) if tables else ("", [])


def _has_table(rows: list[Row]) -> bool:
    """Notes and covers have few lines with both a second cell and a figure."""
    return sum(sum(map(bool, r)) > 1 and any(c[:1].isdigit() for c in r) for r in rows[:HEAD]) > 2


def _cells(sheet: Any) -> list[Row]:
    rows = [list(map(_cell, row)) for row in sheet.to_python(False, preserve_errors=True)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
        for row in rows[top + 1 : bottom + 1]:  # a cell merged downwards holds for each row
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else repr(value).replace(".", TRUE_POINT)
    return str(getattr(value, "value", value))  # an error has its text as a value
