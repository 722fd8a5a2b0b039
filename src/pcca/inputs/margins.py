"""Telling samples from what surrounds them: titles, headers, units, comments and totals."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from pcca.errors import InputError, RowNote, listed
from pcca.inputs import totals
from pcca.inputs.cells import ERRORS, GAPS, Cells, clean, is_number, sign
from pcca.inputs.grids import Row
from pcca.inputs.labels import ID_NAME

FEATURE_NAME = re.compile(
    r"(?i)(feature|gene|protein|probe|otu|asv|taxon|metabolite|lipid|variable|transcript|analyte)"
    r"s?[\W_]?(id|name|symbol)?"
)
_PROBED = 200  # columns that show what kind of row a row is


def _is_comment(row: Row) -> bool:
    return bool(row) and row[0].startswith("#") and row[0].strip().lower() not in ERRORS


def header(file: str, head: list[Row], notes: list[str]) -> tuple[Row, int]:
    """The columns' names, empty for unnamed ones, and where among the first rows the data start."""
    rows = {i: row for i, raw in enumerate(head) if any(row := [cell.strip() for cell in raw])}
    # pandas leaves the corner above its index empty.
    filled = {i: sum(map(bool, row)) + (len(row) == 2 and not row[0]) for i, row in rows.items()}
    body = [i for i in rows if filled[i] > 1 and not _is_comment(rows[i])]
    if len(body) < 2:  # a header or ids that start with #
        body = [i for i in rows if filled[i] > 1]
    if len(body) < 2:
        raise InputError(
            f"{file} holds no table: it needs a header and rows of two or more cells, "
            "the same number in each"
        )
    late = [rows[i] for i in body[len(body) // 2 :]]
    width = Counter(map(len, late)).most_common(1)[0][0]
    late = [row for row in late if len(row) == width]
    columns = list(zip(*late, strict=True))
    used = [j for j, column in enumerate(columns) if any(column)]
    numeric = [j for j in used[:_PROBED] if _balance(columns[j]) > 0]

    def aligned(i: int) -> Row:
        """R writes no name above its row names."""
        under = next((rows[k] for k in body if k > i), [])
        short = (
            len(rows[i]) == width - 1 == used[-1] == len(under) - 1
            and _balance(under[j] for j in numeric) >= 0
            and len(set(columns[0])) == len(late)
        )
        return [""] * short + rows[i] + [""] * (width - len(rows[i]) - short)

    def balance(i: int) -> int:
        row = aligned(i)
        return _balance([row[j] for j in numeric])

    def names_all(i: int) -> bool:
        row = aligned(i)
        return all(names := [row[j] for j in used[1:]]) and len(set(names)) == len(names)

    # Titles name few columns, and a row of group names repeats itself or leaves blanks.
    enough = min(len(used) - (len(used) > 3), max(filled[i] for i in body))
    start = next(i for i in body if filled[i] >= enough or names_all(i) or balance(i) < -2)
    data = next((i for i in body if i > start and balance(i) > 0), start + 1)
    start = next((i for i in body if start <= i < data and names_all(i)), start)
    # A blank line parts a title as wide as the table from the header, which touches its data.
    last = max(i for i in body if start <= i < data)
    start = last if last - 1 not in rows and last + 1 == data and names_all(last) else start
    if balance(start) > 0 and not _numbers_are_names(aligned(start), columns, numeric):
        above = [i for i in rows if i < start and balance(i) < 0 and filled[i] > 1]
        if not above:
            raise InputError(
                f"{file} seems to have no header, as it starts with {listed(rows[start], 3)}; "
                "add a first row that names the columns"
            )
        start = above[-1]
    names = list(map(clean, aligned(start)))
    names[0] = names[0].removeprefix("#").strip() or names[0]
    if titles := [" ".join(filter(None, rows[i]))[:40] for i in rows if i < start]:
        notes.append(RowNote.of("set aside what is above the header{}", f": {listed(titles, 3)}"))
    below = [i for i in body if i > start]
    for i in below[:-1][:2]:
        row = aligned(i)
        # A sample has an id with a figure in it, or some value such as 3 or <0.1.
        has_value = any(is_number(row[j].lstrip("<> ")) and row[j] != "1" for j in numeric)
        if balance(i) >= 0 or has_value or re.search(r"^(?!#).*\d", row[used[0]]):
            break
        units = listed(map(clean, filter(None, row)), 4)
        notes.append(RowNote.of("set aside a row of units or types{}", f": {units}"))
        start = i
    return names, start + 1


def _balance(cells: Iterable[str]) -> int:
    """How many more cells are numbers than text."""
    return sum(1 if is_number(cell) else -1 for cell in cells if cell.lower() not in GAPS)


def _numbers_are_names(row: Row, columns: list[tuple[str, ...]], numeric: list[int]) -> bool:
    """Whether numbers in the first row are names, as years, wavelengths and sample ids are."""
    corner = row[0].lstrip("#")
    if ID_NAME.fullmatch(corner) or FEATURE_NAME.fullmatch(corner):
        return True
    if all(sign(row[j]) and not any(map(sign, columns[j])) for j in numeric if is_number(row[j])):
        return True  # quantiles, such as 25%
    if not re.search(r"\d", corner) and all(re.search(r"\d", cell) for cell in columns[0]):
        return len(set(row)) == len(row)
    cells = pd.DataFrame({j: [row[j], *columns[j]] for j in numeric}).map(clean)
    values = cells.apply(lambda c: pd.to_numeric(c.str.replace(",", "."), errors="coerce"))
    names, rest = values.iloc[0], values[1:]
    if len(names) > 1 and names.tolist() == list(range(len(names))):
        return True
    unlike = (names - rest.mean()).abs() > rest.max() - rest.min()
    is_orderly = names.is_monotonic_increasing or names.is_monotonic_decreasing
    is_round = len(names) > 1 and (names % 1 == 0).all() and (rest % 1 > 0).mean(axis=None) > 0.5
    return names.is_unique and (not corner or (is_orderly and (is_round or unlike.mean() > 0.5)))


def samples(file: str, rows: Iterable[Row], names: Row, aside: list[str]) -> Iterator[Row]:
    """The rows that have a cell for each column. Comments and notes are put aside."""
    width, first = len(names), next(j for j, name in enumerate(names) if name)
    probe = min(first + 1, width - 1)
    hashed = plain = 0
    for row in rows:
        if len(row) == width and row[probe].strip() not in ("", names[probe]) and row[0][:1] != "#":
            plain += 1
            yield row
            continue
        cells = [cell.strip() for cell in row]
        if not (text := " ".join(filter(None, cells))):
            continue
        fits = len(row) >= width - names[::-1].index(next(filter(None, names[::-1])))
        fits &= not any(cells[width:])
        is_prose = not any(map(is_number, cells))
        is_lone = text in cells[: first + 1] and not re.fullmatch(r"\S*\d\S*|\d[\d\WT]+", text)
        if (
            (is_prose and (is_lone or _is_comment(row)))
            or (not fits and is_prose and " " in cells[0])
            or (not fits and (_is_comment(row) or re.search(r"[^\W\d]:( |$)", cells[0])))
            or text == " ".join(filter(None, names))
        ):
            aside.append(clean(text)[:40])
        elif not fits:
            raise InputError(
                f"{file} has a row with {'more' if len(row) > width else 'fewer'} cells than the "
                f"header ({text[:40]!r}); give every row the same number"
            )
        else:
            hashed += _is_comment(row)
            yield (row + [""] * width)[:width]
    if 0 < hashed < plain:
        raise InputError(
            f"{file} has full rows that start with #, which could be samples or comments; "
            "remove those rows, or their #"
        )


def summaries(cells: Cells, values: np.ndarray, is_text: np.ndarray, whole: bool) -> dict[int, str]:
    """The rows that sum up the others, with their labels, which may stand in any column."""
    labels, start = cells.column(0).copy(), max(len(values) - totals.FOOTER_ROWS, 0)
    for j in np.flatnonzero(is_text[start:].any(0))[: totals.FOOTER_ROWS]:
        column = cells.column(j)
        for i, label in column[start:].items():
            if totals.STATISTIC.fullmatch(label) and (column == label).sum() == 1:
                labels[i] = label if labels[i] == "" or not is_text[i, 0] else labels[i]
    return {i: labels[i] or "unlabelled" for i in totals.find(values, labels, whole)}
