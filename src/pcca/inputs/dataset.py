"""The one way in for tables: whole ones, and the chunks of a stream."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pcca import limits
from pcca.errors import InputError
from pcca.inference.data.digest import Digest, digest
from pcca.inputs import covariates as encoder
from pcca.inputs.covariates import Encoding
from pcca.inputs.join import Joined, join


class Rows(NamedTuple):
    """A private copy of the rows [X Y_1 ... Y_M], in the user's units.

    They are sorted by label, so that their order cannot reach an estimate. `order` undoes that.
    """

    values: np.ndarray
    labels: pd.Index
    order: np.ndarray

    def as_given(self) -> np.ndarray:
        return self.values[self.order]

    def subset(self, keep: np.ndarray) -> "Rows":
        return Rows(self.values[keep], self.labels[keep], np.argsort(np.argsort(self.order)[keep]))


class Source(NamedTuple):
    """Rows [X Y_1 ... Y_M] as a digest, with what their columns are.

    `rows` is None unless all are kept. `dropped` counts those left out for each fault, and
    `blocks` numbers the groups within which rows may be permuted.
    """

    digest: Digest
    rows: Rows | None
    columns: Mapping[str, tuple[str, ...]]
    named: Mapping[str, bool]
    encoding: Encoding
    dropped: dict[str, int]
    id_column: str | None = None
    notes: tuple[str, ...] = ()
    blocks: np.ndarray | None = None


def read(
    views: Any,
    covariates: Any,
    *,
    formula: str | None = None,
    id_column: str | None = None,
    drop_incomplete: bool = False,
    blocks: Any = None,
) -> Source:
    """Join, encode and digest whole tables."""
    joined = join(views, covariates, id_column)
    source, used = gather(joined, formula, drop_incomplete, whole=True)
    groups = None if blocks is None else _block_numbers(blocks, joined, id_column, used)
    return source._replace(id_column=id_column, blocks=groups)


def gather(
    joined: Joined, formula: str | None, drop_incomplete: bool, whole: bool
) -> tuple[Source, np.ndarray]:
    """The usable rows, and their positions in `joined`. Unless `whole` they are one chunk of
    many, which cannot know a category's reference, so every level gets a column."""
    frame = joined.covariates[encoder.wanted(joined.covariates, formula)]
    keep, dropped = usable_rows(joined, frame, drop_incomplete, whole)
    if whole and not keep.any():
        raise InputError(f"too few rows: none can be used. {' '.join(drop_notes(dropped))}".strip())
    frame = frame if keep.all() else frame[keep]
    encoding = encoder.learn(frame, formula) if keep.any() else Encoding()
    notes = encoder.lone_levels(frame, encoding) if whole and encoding.levels else ()
    if not whole:
        levels = {name: ["", *own] for name, own in encoding.levels.items()}
        encoding = encoder.plain(encoding.columns, levels)
    x = encoding.encode(frame)
    if not keep.all():
        x, own = np.zeros((len(keep), x.shape[1])), x
        x[keep] = own

    columns = {name: table.columns for name, table in joined.tables.items()}
    cells = [(view, column) for view, own in columns.items() for column in own]
    used, width, rows = np.flatnonzero(keep), x.shape[1] + len(cells), None
    limits.check_table(len(used), width)
    with np.errstate(over="ignore", invalid="ignore"):
        if len(used) == 0:
            packed = Digest(np.zeros((0, width)))
        elif whole and limits.keeps_rows(len(used), width):
            used = used[_sorter(joined.labels[used])]
            (values,) = checked(joined.chunks(x, used, len(used)), cells)
            packed, rows = Digest(values), Rows(values, joined.labels[used], np.argsort(used))
        else:
            packed = digest(checked(joined.chunks(x, used, limits.chunk_rows(width)), cells))
    named = {name: table.named for name, table in joined.tables.items()}
    return Source(packed, rows, columns, named, encoding, dropped, notes=notes), used


def usable_rows(
    joined: Joined, frame: pd.DataFrame, drop_incomplete: bool, whole: bool
) -> tuple[np.ndarray, dict[str, int]]:
    """Which rows to use, and how many are dropped for each fault. Not `whole` means a chunk."""
    keep, dropped = np.ones(len(frame), bool), {}

    def require(fine: np.ndarray, fault: str) -> None:
        if count := np.sum(keep & ~fine):
            dropped[fault] = int(count)
        keep[~fine] = False

    require(encoder.complete_rows(frame, whole), "a missing covariate")
    present = np.zeros(len(frame), bool)
    for name in joined.tables:
        # Look further only at rows whose first cell is empty, which are few.
        present |= ~np.isnan(joined.first_column(name))
        doubtful = np.flatnonzero(~present)
        present[doubtful] = ~np.isnan(joined.values(name, doubtful)).all(axis=1)
    require(present, "no value in any view")
    if drop_incomplete:
        for name in joined.tables:
            missing = np.isnan(joined.values(name))
            missing = missing[:, ~missing.all(axis=0)] if whole else missing
            require(~missing.any(axis=1), f"a missing value in {name!r}")
    return keep, dropped


def drop_notes(dropped: dict[str, int]) -> tuple[str, ...]:
    return tuple(f"Dropped {n:,} row{'s' * (n > 1)} with {fault}." for fault, n in dropped.items())


def _sorter(labels: pd.Index) -> np.ndarray:
    if labels.is_monotonic_increasing:
        return np.arange(len(labels))
    return (labels if labels.dtype.kind in "iufM" else labels.map(str)).argsort()


def checked(chunks: Iterator[np.ndarray], cells: list[tuple[str, str]]) -> Iterator[np.ndarray]:
    """Pass chunks through, refusing infinities. `cells` names the views' columns."""
    for chunk in chunks:
        with np.errstate(over="ignore", invalid="ignore"):
            sums = chunk @ np.ones(chunk.shape[1])
        if not np.isfinite(sums).all() and np.isinf(chunk).any():
            view, column = cells[np.isinf(chunk).any(axis=0).argmax() - chunk.shape[1]]
            raise InputError(
                f"column {column!r} of view {view!r} holds an infinity (the log of zero, "
                "perhaps); correct or empty those cells"
            )
        yield chunk


def _block_numbers(
    blocks: Any, joined: Joined, id_column: str | None, rows: np.ndarray
) -> np.ndarray:
    """`blocks` names a covariate column, or is a column of its own."""
    if isinstance(blocks, str):
        if blocks not in joined.covariates:
            raise InputError(
                f"blocks={blocks!r} is not among the covariates; pass the column itself"
            )
        column = joined.covariates[blocks]
    else:
        rows_only = pd.DataFrame({"row": 0}, index=joined.labels)
        try:
            column = join({"rows": rows_only}, blocks, id_column).covariates.iloc[:, 0]
        except InputError as error:
            raise InputError(f"blocks must have an entry for each row: {error}") from None
    numbers = pd.factorize(column.iloc[rows])[0]
    if (numbers < 0).any():
        raise InputError("blocks is missing for some rows; give every row a block")
    return numbers
