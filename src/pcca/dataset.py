"""Reading tables that fit in memory, in one pass."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pcca import covariates as encoder
from pcca import limits
from pcca.errors import InputError
from pcca.inference.digest import Digest, digest
from pcca.join import Joined, join
from pcca.standardise import Source


class Rows(NamedTuple):
    """A private copy of the rows [X Y_1 ... Y_M], in the user's units and sorted by label.

    `order` restores the input's order. If not `whole`, they are an evenly spaced sample.
    `blocks` numbers the groups within which rows may be permuted.
    """

    values: np.ndarray
    labels: pd.Index
    order: np.ndarray
    whole: bool
    blocks: np.ndarray | None = None


def read(
    views: Any,
    covariates: Any,
    *,
    formula: str | None = None,
    id_column: str | None = None,
    drop_incomplete: bool = False,
    blocks: Any = None,
) -> tuple[Source, Rows]:
    """Join, encode and digest the tables."""
    joined = join(views, covariates, id_column)
    frame = joined.covariates[encoder.wanted(joined.covariates, formula)]
    keep, dropped = usable_rows(joined, frame, drop_incomplete)
    notes = drop_notes(dropped)
    if not keep.any():
        raise InputError(f"too few rows: none can be used. {' '.join(notes)}".strip())
    encoding = encoder.learn(frame if keep.all() else frame[keep], formula)
    notes += encoder.lone_levels(frame[keep], encoding) if encoding.levels else ()
    if keep.all():
        x = encoding.encode(frame)
    else:
        x = np.zeros((len(frame), len(encoding.names)))
        x[keep] = encoding.encode(frame[keep])

    order = np.flatnonzero(keep)
    order = order[_sorter(joined.labels[order])]
    width = x.shape[1] + sum(len(table.columns) for table in joined.tables.values())
    limits.check_table(len(order), width)
    stride = limits.sampling_stride(len(order), width)
    whole, copy = one_pass(joined, x, order, stride)

    kept = order[::stride]
    groups = None if blocks is None else _block_numbers(blocks, joined, id_column, kept)
    columns = {name: table.columns for name, table in joined.tables.items()}
    named = {name: table.named for name, table in joined.tables.items()}
    source = Source(whole, columns, named, encoding, id_column, notes)
    return source, Rows(copy, joined.labels[kept], np.argsort(kept), stride == 1, groups)


def usable_rows(
    joined: Joined, frame: pd.DataFrame, drop_incomplete: bool, whole: bool = True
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


def one_pass(
    joined: Joined, x: np.ndarray, rows: np.ndarray, stride: int
) -> tuple[Digest, np.ndarray]:
    """The digest of the given rows, and a copy of every `stride`-th."""
    cells = [(view, column) for view, table in joined.tables.items() for column in table.columns]
    copy = np.empty((len(rows[::stride]), x.shape[1] + len(cells)))
    if len(rows) == 0:
        return Digest(None, copy), copy
    in_place = len(rows) == len(x) and bool(np.all(np.diff(rows) > 0))
    chunks = joined.chunks(x, None if in_place else rows, limits.chunk_rows(copy.shape[1]))
    with np.errstate(over="ignore", invalid="ignore"):
        return digest(_copying(checked(chunks, cells), copy, stride)), copy


def _sorter(labels: pd.Index) -> np.ndarray:
    if labels.is_monotonic_increasing:
        return np.arange(len(labels))
    return (labels if labels.dtype.kind in "iufM" else labels.map(str)).argsort()


def checked(chunks: Iterator[np.ndarray], cells: list[tuple[str, str]]) -> Iterator[np.ndarray]:
    """Pass chunks through, refusing infinities. `cells` names the views' columns."""
    for chunk in chunks:
        if np.isinf(chunk).any():
            view, column = cells[np.isinf(chunk).any(axis=0).argmax() - chunk.shape[1]]
            raise InputError(
                f"column {column!r} of view {view!r} holds an infinity (the log of zero, "
                "perhaps); correct or empty those cells"
            )
        yield chunk


def _copying(chunks: Iterator[np.ndarray], copy: np.ndarray, stride: int) -> Iterator[np.ndarray]:
    seen = 0
    for chunk in chunks:
        part, start = chunk[-seen % stride :: stride], -(-seen // stride)
        copy[start : start + len(part)] = part
        seen += len(chunk)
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
