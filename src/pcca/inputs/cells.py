"""What cells of text mean: numbers, gaps or labels."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pcca.errors import InputError, listed
from pcca.inputs.grids import TRUE_POINT

ERRORS = ["#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"]
_NEVER_LABELS = ["", "nan", "null", "<na>", *ERRORS]
GAPS = [*_NEVER_LABELS, "na", "n/a", "n.a.", "none", ".", "-", "--", "?", "\u2013", "\u2014"]
_COMMON = 0.1  # a mark in this share of the rows, and in no column of numbers, is a category
_SAMPLE = 200_000  # cells that settle the decimal mark, at a small cost in a large file
_SPACES = " '\u2019\u00a0\u2009\u202f"
_NUMBER = (
    r"^[-+]?((\d+{point}?\d*|{point}\d+)([eE][-+]?\d+)?"
    r"|[1-9]\d{{0,2}}({group}\d{{3}})+({point}\d*)?|(?i:inf|infinity))$"
)
_SIGN = "[%$\u00a2-\u00a5\u20a0-\u20bf]"  # per cent, and the currencies
_SPACED_SIGN = f"[{_SPACES}]*{_SIGN}[{_SPACES}]*"
_SIGNED = f"^(?:([-+(\u2212]?){_SPACED_SIGN}([-(.,]*[0-9].*)|(.*[0-9]){_SPACED_SIGN}([)]?))$"
_OTHER = {".": ",", ",": "."}
_PATTERNS = {
    mark: _NUMBER.format(point=f"[{mark}{TRUE_POINT}]", group=f"[{other}{_SPACES}]")
    for mark, other in _OTHER.items()
}
_EITHER = re.compile("|".join(_PATTERNS.values()))


def sign(cell: str) -> str:
    """The % or currency beside a number, if any."""
    return re.findall(_SIGN, cell)[0] if re.match(_SIGNED, cell) else ""


def is_number(cell: str) -> bool:
    cell = re.sub(_SIGNED, r"\1\2\3\4", cell)
    return bool(_EITHER.match(cell.strip("()").replace("\u2212", "-")))


def clean(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip()).replace(TRUE_POINT, ".")


class Cells(NamedTuple):
    """A block of cells in one array, row after row, so that width costs no more than length."""

    flat: pa.Array
    width: int

    @property
    def height(self) -> int:
        return len(self.flat) // self.width

    def take(self, rows: np.ndarray, columns: np.ndarray) -> "Cells":
        return Cells(self.flat.take((rows[:, None] * self.width + columns).ravel()), len(columns))

    def column(self, j: int) -> pd.Series:
        cells = self.flat.take(np.arange(j, len(self.flat), self.width))
        column = pd.Series(cells.to_numpy(zero_copy_only=False), dtype=object)
        return column if pc.all(pc.string_is_ascii(cells)).as_py() else column.map(clean)

    def grid(self, values: pa.Array) -> np.ndarray:
        return values.to_numpy(zero_copy_only=False).reshape(-1, self.width)

    def matches(self, pattern: str) -> np.ndarray:
        return self.grid(pc.match_substring_regex(self.flat, pattern))

    def sample(self, columns: np.ndarray) -> "Cells":
        count = min(self.height, max(_SAMPLE // self.width, 10))
        return self.take(np.linspace(0, self.height - 1, count).astype(int), columns)


def _gaps(cells: pa.Array, codes: Collection[str]) -> pa.Array:
    return pc.is_in(pc.ascii_lower(cells), pa.array([*GAPS, *map(str.lower, codes)]))


def signs(cells: Cells, columns: np.ndarray, codes: Collection[str]) -> dict[int, str]:
    """Of these columns, those whose every value has the same sign, such as % or $."""
    found: dict[int, str] = {}
    for j in (
        columns[cells.sample(columns).matches(_SIGNED).any(0)].tolist() if len(columns) else ()
    ):
        own = cells.take(np.arange(cells.height), np.array([j])).flat
        own = own.filter(pc.invert(_gaps(own, codes)))
        if len(own) and (mark := sign(own[0].as_py())):
            same = pc.and_(pc.match_substring(own, mark), pc.match_substring_regex(own, _SIGNED))
            found |= {j: mark} if pc.all(same).as_py() else {}
    return found


def unsigned(file: str, cells: Cells, known: Mapping[int, str], codes: Collection[str]) -> Cells:
    """The cells without their columns' signs, which every piece of a file must keep to."""
    if not known:
        return cells
    columns = np.array(list(known))
    part = cells.take(np.arange(cells.height), columns)
    filled = columns[~part.grid(_gaps(part.flat, codes)).all(0)]
    if signs(cells, filled, codes) != {j: known[j] for j in filled}:
        raise InputError(
            f"{file} has {listed(set(known.values()))} beside only some numbers of a column; "
            "write it beside all or none"
        )
    bare = pc.replace_substring_regex(part.flat, _SIGNED, r"\1\2\3\4")
    where = np.tile(np.isin(np.arange(cells.width), columns), cells.height)
    return Cells(pc.replace_with_mask(cells.flat, where, bare), cells.width)


def decimal_mark(file: str, sample: Cells, separator: str) -> str:
    """The mark under which more cells are numbers. 1,234 or 1.234 alone could be either."""
    point, comma = (sample.matches(_PATTERNS[mark]) for mark in ".,")
    lead = int((point & ~comma).sum() - (comma & ~point).sum())
    mark = "." if lead > 0 else "," if lead < 0 or separator == ";" else "."
    doubtful = sample.matches(rf"^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$")
    # 3.809 beside 223, in a column that has no other decimals, looks like thousands.
    doubtful &= sample.matches(r"^[-+]?\d{3}$").any(0) & ~(point ^ comma).any(0)
    if not lead:
        doubtful |= sample.matches(rf"^[-+]?[\d{_OTHER[mark]}]*\d[{_OTHER[mark]}]\d+$") & (
            point & comma
        )
    if doubtful.any():
        raise InputError(
            f"{file} has numbers such as {sample.flat[int(doubtful.argmax())].as_py()!r}, where "
            "the mark could stand for decimals or thousands; name the decimal mark with "
            "--decimal , or --decimal ."
        )
    return mark


def numbers(cells: Cells, mark: str, codes: Collection[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's number, or NaN, and whether it is text instead."""
    gaps = _gaps(cells.flat, codes)
    present = Cells(pc.if_else(gaps, None, cells.flat), cells.width)
    values, rows = np.full((cells.height, cells.width), np.nan), np.arange(cells.height)
    # Columns that start plainly are most often plain throughout, and need no patterns.
    start = Cells(pc.fill_null(present.flat[: 3 * cells.width], "0"), cells.width)
    plain = start.matches(r"^[-+\d.e]*\d$").all(0) & ~start.matches(r"\d-").any(0) & (mark == ".")
    for columns in filter(len, map(np.flatnonzero, (plain, ~plain))):
        part = present.take(rows, columns)
        values[:, columns] = part.grid(_floats(part.flat, mark))
    return values, np.isnan(values) & ~cells.grid(gaps)


def _floats(cells: pa.Array, mark: str) -> pa.Array:
    if mark == ".":
        try:
            return pc.cast(cells, pa.float64())
        except pa.ArrowInvalid:
            pass
    wide = pc.match_substring_regex(cells, "^[-.\uff0b-\uff19]+$")  # East Asian digits
    cells = pc.if_else(wide, pc.utf8_normalize(cells, "NFKC"), cells)
    # Minus as typesetters and accountants write it.
    cells = pc.replace_substring_regex(cells, "^(?:\u2212(.+)|\\((.+)\\)|(.+)-)$", r"-\1\2\3")
    cells = pc.if_else(pc.match_substring_regex(cells, _PATTERNS[mark]), cells, None)
    cells = pc.replace_substring_regex(cells, f"[{_OTHER[mark]}{_SPACES}]", "")
    return pc.cast(pc.replace_substring_regex(cells, f"[,{TRUE_POINT}]", "."), pa.float64())


def marks_as_labels(column: pd.Series, gaps_in_numbers: Collection[str]) -> list[str]:
    """The marks, such as NA or -, that name a category in this column of text."""
    shares = column.value_counts(normalize=True)
    is_mark = shares.index.str.lower().isin(GAPS)
    others = shares.index[~is_mark]
    if all(map(is_number, others)):
        return []
    like_na = others.str.fullmatch("[A-Z]{2}").all()
    return [
        mark
        for mark, share in shares[is_mark].items()
        if mark.lower() not in _NEVER_LABELS
        and (
            mark.lower() == "none"
            or (mark in ("-", "--") and "+" in others)
            or (mark not in gaps_in_numbers and (share >= _COMMON or (mark == "NA" and like_na)))
        )
    ]
