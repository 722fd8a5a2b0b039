"""What in a view is no measurement: a footer, a code for missing, or an id."""

import re
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from pcca.errors import InputError, RowNote, listed
from pcca.inputs import codes, totals
from pcca.inputs.join import Joined, join
from pcca.inputs.labels import ID_NAME, may_count_rows
from pcca.inputs.sparse import without
from pcca.inputs.tables import Table

_COUNTER = re.compile(r"row[\W_]?(id|no|number)?|index|unnamed: 0", re.I)
_ROUNDING = 0.01  # a summary is printed to three digits or so
_FEWEST_ROWS = 10  # in fewer, chance makes columns agree
_NEARBY = 20_000  # rows, beyond whose range one table in 200 ends by chance
_PROBED_CELLS = 4_000_000  # 32 MB
_GLANCE = 64  # rows, which tell nearly every column from an id at no cost


def screened(views: Any, covariates: Any, id_column: str | None, known: codes.Codes) -> Joined:
    """Join whole tables for a fit, setting aside or refusing what would fake a link."""
    tables = {}
    notes: list[str] = []
    for name, table in codes.blank_views(views, id_column, known).items():
        labels = table.labels
        # A total shows in a score of columns, so a tall table need not be copied whole.
        probed = max(20, _PROBED_CELLS // max(len(table.values), 1))
        if (
            labels is not None
            and labels.dtype.kind == "O"
            and labels.nlevels == 1
            and (
                found := totals.find(
                    table.values[:, : min(probed, totals.PROBED)],
                    labels.to_series().map(str).astype(object),
                )
            )
        ):
            rows = f": rows {listed(labels[found])}"
            notes.append(RowNote.of(f"Set aside from {name!r}, as summaries{{}}.", rows))
            table = table._replace(
                values=without(table.values, found, 0), labels=labels.delete(found)
            )
        tables[name] = table
    joined = join(tables, covariates, id_column)
    for name, table in joined.tables.items():
        _refuse_footer(table, name)
    joined = joined._replace(covariates=codes.blank_frame(joined.covariates, known))
    return _without_ids(joined._replace(notes=(*notes, *joined.notes)))


def refuse_codes(joined: Joined, covariates: pd.DataFrame, known: codes.Codes) -> None:
    for name, table in joined.tables.items():
        codes.refuse_undeclared(table.values, table.columns, f"view {name!r}", known)
    numbers = covariates.select_dtypes("number", exclude=["timedelta", "complex"])
    values = numbers.to_numpy(np.float64, na_value=np.nan)
    codes.refuse_undeclared(values, list(numbers), "the covariates", known)


def _refuse_footer(table: Table, name: str) -> None:
    """Without its label, a footer shows as an outlying row that sums up those above it."""
    most = min(totals.FOOTER_ROWS, len(table.values) - _FEWEST_ROWS)
    if most < 1:
        return
    columns = table.values[:, :4].T  # four agree by no accident
    body, tail = columns[:, -_NEARBY:-most].astype(float), columns[:, -most:].T.astype(float)
    outlying = ((tail < np.fmin.reduce(body, 1)) | (tail > np.fmax.reduce(body, 1))).any(axis=1)
    for count in range(1, most + 1) if outlying.any() else ():
        above, rows = columns[:, :-count].astype(float), tail[-count:][outlying[-count:]]
        with np.errstate(all="ignore"):
            n, total = np.sum(~np.isnan(above), axis=1), np.nansum(above, axis=1)
            squares = np.nansum((above - (total / n)[:, None]) ** 2, axis=1)
            sd = np.sqrt(squares / (n - 1))
            known = [("total", total), ("SD", sd), ("SD", np.sqrt(squares / n))]
            for word, value in [*known, ("standard error", sd / np.sqrt(n))]:
                same, telling = np.abs(rows / value - 1) < _ROUNDING, ~np.isnan(rows) & (sd > 0)
                if np.any((same | ~telling).all(axis=1) & ((same & telling).sum(axis=1) > 1)):
                    means = np.all(np.abs(tail - total / n) <= 5 * _ROUNDING * sd, axis=1)
                    length = max(count, most - means.argmax() if means.any() else 0)
                    raise InputError(
                        f"view {name!r} ends in a footer, with the {word} of the rows above; "
                        f"remove the footer from every table, as with .iloc[:-{length}]"
                    )


def _without_ids(joined: Joined) -> Joined:
    """An id in two views would be a perfect link between them."""
    ids: dict[str, set[int]] = {name: set() for name in joined.tables}
    for a, b in combinations(joined.tables, 2):
        for i, j in _common_ids(joined, a, b):
            ids[a].add(i)
            ids[b].add(j)
    tables, notes = dict(joined.tables), list(joined.notes)
    for name, found in ids.items():
        table = tables[name]
        if not found:
            continue
        names = listed(table.columns[j] for j in sorted(found))
        if not table.named or len(found) == len(table.columns):
            raise InputError(
                f"column {names} of view {name!r} is an id that another view has too, which would "
                "make them agree; leave it out"
            )
        kept = [j for j in range(len(table.columns)) if j not in found]
        columns = tuple(table.columns[j] for j in kept)
        tables[name] = table._replace(values=without(table.values, list(found), 1), columns=columns)
        notes.append(f"Set aside from {name!r}, as an id that another view has too: {names}.")
    return joined._replace(tables=tables, notes=tuple(notes))


def _common_ids(joined: Joined, a: str, b: str) -> list[tuple[int, int]]:
    both = np.ones(len(joined.labels), bool)
    for position in (joined.positions[a], joined.positions[b]):
        both &= True if position is None else position >= 0
    rows = np.flatnonzero(both)
    if len(rows) < _FEWEST_ROWS:
        return []
    (named_a, whole_a), (named_b, whole_b) = (_id_like(joined, n, rows[:_GLANCE]) for n in (a, b))
    pairs = {(whole_a[cells], whole_b[cells]) for cells in whole_a.keys() & whole_b.keys()}
    found = []
    for i, j in sorted(pairs | {(i, j) for i in named_a for j in named_b}):
        x, y = joined.column(a, i)[rows], joined.column(b, j)[rows]
        if np.array_equal(x, y, equal_nan=True):
            # The first rows were only a glance, and must not decide it.
            is_id = (i in named_a and j in named_b) or len(np.unique(x[x % 1 == 0])) == len(x)
            found += [(i, j)] * is_id
        elif i in named_a and j in named_b and len(np.intersect1d(x, y)) > len(x) / 2:
            own, other = joined.tables[a].columns[i], joined.tables[b].columns[j]
            if may_count_rows(joined.labels) and "Unnamed: 0" not in (own, other):
                raise InputError(
                    f"{own!r} of view {a!r} and {other!r} of view {b!r} hold the same ids in "
                    f"different orders; join by them, with id_column={own!r} or set_index"
                )
            found.append((i, j))
    return found


def _id_like(joined: Joined, name: str, rows: np.ndarray) -> tuple[list[int], dict[bytes, int]]:
    """Columns of whole numbers: those named like ids, and by their cells those without ties."""
    cells, columns = joined.values(name, rows).astype(float), joined.tables[name].columns
    whole = np.flatnonzero(((cells == np.round(cells)) & np.isfinite(cells)).all(axis=0))
    distinct = whole[(np.diff(np.sort(cells[:, whole], axis=0), axis=0) != 0).all(axis=0)]
    named = [int(j) for j in whole if any(p.fullmatch(columns[j]) for p in (ID_NAME, _COUNTER))]
    return named, {cells[:, j].tobytes(): int(j) for j in distinct}
