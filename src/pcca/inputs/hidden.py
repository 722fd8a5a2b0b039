"""The rows and columns that a workbook hides, which may or may not be meant as data."""

import re
import warnings
from pathlib import Path
from zipfile import ZipFile, is_zipfile

from pcca.errors import InputError, listed

_HIDES = re.compile(rb"""hidden=["'](1|true)""")


def _find(path: Path, name: str) -> tuple[set[int], set[int]]:
    """Rows and columns, from 0. calamine cannot tell, and openpyxl is too slow to ask always."""
    if path.suffix.lower() not in (".xlsx", ".xlsm") or not is_zipfile(path):
        return set(), set()
    with ZipFile(path) as book:
        parts = [part for part in book.namelist() if part.startswith("xl/worksheets/")]
        if not any(_HIDES.search(book.read(part)) for part in parts):
            return set(), set()
    from openpyxl import load_workbook

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of styles and extensions that it drops
        sheet = load_workbook(path, keep_links=False)[name]
    spans = [range(c.min - 1, c.max) for c in sheet.column_dimensions.values() if c.hidden]
    rows = {i - 1 for i, row in sheet.row_dimensions.items() if row.hidden}
    return rows, {j for span in spans for j in span}


def settle(
    path: Path, name: str, grid: list[list[str]], choice: str | None, picked: bool, notes: list[str]
) -> list[list[str]]:
    """A sheet with or without them. Hidden columns are no question if columns are `picked`."""
    rows, columns = _find(path, name)
    rows = {i for i in rows if i < len(grid) and sum(map(bool, grid[i])) > 1}
    columns = {j for j in columns if j < len(grid[0]) and any(row[j] for row in grid)}
    if not (rows or columns):
        return grid
    from openpyxl.utils import get_column_letter

    letters = listed(get_column_letter(j + 1) for j in sorted(columns))
    parts = [f"{len(rows):,} hidden or filtered row{'s' * (len(rows) > 1)}"] if rows else []
    parts += [f"the hidden column{'s' * (len(columns) > 1)} {letters}"] if columns else []
    what = " and ".join(parts)
    if choice is None and (rows or not picked):
        raise InputError(
            f"{path.name} has {what}; pass --hidden read to use all its cells, or --hidden skip "
            "to use only those that show"
        )
    notes.append(f"{'set aside' if choice == 'skip' else 'read'} {what}")
    if choice != "skip":
        return grid
    shown = (row for i, row in enumerate(grid) if i not in rows)
    return [[cell for j, cell in enumerate(row) if j not in columns] for row in shown]
