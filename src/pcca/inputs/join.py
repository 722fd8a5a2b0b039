"""Lining up the rows of several tables."""

from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pcca import limits
from pcca.errors import InputError, RowNote, listed
from pcca.inputs.labels import check, counts_rows, key, reconcile, union
from pcca.inputs.tables import Table, as_covariates, as_table, named_views

_COVARIATES = "the covariate table"


class Joined(NamedTuple):
    """Every row that some view has. `positions` says where it lies in each view: -1 for
    nowhere, and None if the view has just these rows in this order. `read` tells what was
    joined, and `notes` what did not match as it stood."""

    labels: pd.Index
    tables: dict[str, Table]
    positions: dict[str, np.ndarray | None]
    covariates: pd.DataFrame
    read: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def values(self, name: str, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Some rows of one view, with NaN for those it lacks."""
        source, position = self.tables[name].values, self.positions[name]
        if position is None:
            return source[rows]
        wanted = position[rows]
        out = np.full((len(wanted), source.shape[1]), np.nan)
        out[wanted >= 0] = source[wanted[wanted >= 0]]
        return out

    def gaps(self, name: str) -> np.ndarray:
        """Which cells of a view are missing. In pieces, so that a sparse one stays sparse."""
        size = limits.chunk_rows(len(self.tables[name].columns))
        starts = range(0, max(len(self.labels), 1), size)
        return np.vstack([np.isnan(self.values(name, slice(at, at + size))) for at in starts])

    def places(self) -> np.ndarray:
        """Where each row stands in the first view that has them all, if one does."""
        for position in self.positions.values():
            if position is None or position.min() >= 0:
                return np.arange(len(self.labels)) if position is None else position
        return np.arange(len(self.labels))

    def check_one_order(self) -> None:
        """For rows that are said to be in time order."""
        order = np.argsort(self.places())
        for name, position in self.positions.items():
            own = order if position is None else position[order]
            if np.any(np.diff(own[own >= 0]) < 0):
                raise InputError(
                    f"view {name!r} has its rows in another order than the rest, so they cannot "
                    "all be in time order; sort the views alike, or pass a column of times"
                )

    def column(self, name: str, number: int) -> np.ndarray:
        column, position = self.tables[name].values[:, number], self.positions[name]
        return column if position is None else np.append(column, np.nan)[position]

    def chunks(self, x: np.ndarray, rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
        """[X Y_1 ... Y_M] for the given rows, `size` at a time."""
        in_place = len(rows) == len(x) and bool(np.all(np.diff(rows) > 0))
        for start in range(0, len(rows), size):
            part = slice(start, start + size) if in_place else rows[start : start + size]
            blocks = [x[part], *(self.values(name, part) for name in self.tables)]
            yield np.concatenate(blocks, axis=1, dtype=np.float64)


def join(views: Any, covariates: Any, id_column: str | None) -> Joined:
    """Join labelled tables by label, and others by position where that is unambiguous."""
    tables = {name: as_table(view, name, id_column) for name, view in named_views(views).items()}
    frame, own = (None, None) if covariates is None else as_covariates(covariates, id_column)
    notes = []
    for name, table in tables.items():
        others = [other.labels for other in tables.values() if other is not table]
        if _lies_sideways(table, [index for index in [*others, own] if index is not None]):
            features = tuple(map(str, table.labels))  # type: ignore[arg-type]
            tables[name] = Table(table.values.T, features, pd.Index(table.columns), True)
            notes.append(f"Transposed view {name!r}, whose columns are the other tables' rows.")
    indexes = {f"view {name!r}": table.labels for name, table in tables.items()}
    lengths = {f"view {name!r}": len(table.values) for name, table in tables.items()}
    if frame is not None:
        indexes[_COVARIATES], lengths[_COVARIATES] = own, len(frame)
    if not lengths:
        raise InputError("there is neither a view nor a covariate; pass at least one table")

    known = {what: index for what, index in indexes.items() if index is not None}
    found: list[np.ndarray | None] = [None] * len(indexes)
    if len(known) == len(indexes) and not all(map(_is_default, known.values())):
        known, respelt = reconcile(known)
        labels = _union(known, max(len(tables), 1))
        found = [None if i.equals(labels) else i.get_indexer(labels) for i in known.values()]
        common = np.ones(len(labels), bool)
        for position in found:
            common &= True if position is None else position >= 0
        notes += respelt + _unmatched(known, labels[common])
        read = [
            *describe(lengths),
            f"Joined by {repr(labels.name) if labels.name else 'row label'}: "
            f"{common.sum():,} rows are in every table.",
        ]
    else:
        for what, index in known.items():
            check(what, index)
        labels, read = _by_position(lengths, known), describe(lengths)

    if frame is None:
        frame = pd.DataFrame(index=labels)
    elif found[-1] is None:
        frame = frame.set_axis(labels)
    else:
        frame = frame.set_axis(known[_COVARIATES]).reindex(labels)
    positions = dict(zip(tables, found, strict=False))
    return Joined(labels, tables, positions, frame, tuple(read), tuple(notes))


def describe(lengths: dict[str, int]) -> list[str]:
    if len(counts := set(lengths.values())) == 1:
        return [f"Read {counts.pop():,} rows of each table."]
    return [f"Read {', '.join(f'{n:,} rows of {what}' for what, n in lengths.items())}."]


def _is_default(index: pd.Index) -> bool:
    return isinstance(index, pd.RangeIndex) and counts_rows(index)


def _lies_sideways(table: Table, others: list[pd.Index]) -> bool:
    """Whether its columns, and none of its rows, are the samples of the other tables."""
    own = table.labels
    if own is None or not others or not table.named or counts_rows(own):
        return False
    if any(_overlap(own, index) for index in others):
        return False
    samples = {key(label) for index in others for label in index}
    share = np.mean([key(column) in samples for column in table.columns])
    return bool(share > 0.5) and samples.isdisjoint(map(key, own))


def _unmatched(known: dict[str, pd.Index], common: pd.Index) -> list[str]:
    lone = {what: i[~i.isin(common)] for what, i in known.items() if len(i) > len(common)}
    for what, index in known.items():
        name = index.name if isinstance(index.name, str) else ""
        if any(map(str.isdigit, name)) and any(key(name) in map(key, ids) for ids in lone.values()):
            raise InputError(
                f"the header of {what} is the row {name!r}, which only the other tables have; "
                "read it with header=None, or give it a header"
            )
    return [
        RowNote.of(
            f"Ids of {what} that another table lacks ({len(ids):,}){{}}.",
            f": {listed(ids[:4])}{' and others' * (len(ids) > 4)}",
        )
        for what, ids in lone.items()
    ]


def _by_position(lengths: dict[str, int], known: dict[str, pd.Index]) -> pd.Index:
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{what} has {count:,}" for what, count in lengths.items())
        raise InputError(
            f"the tables differ in their number of rows ({counts}) and lack labels to join them "
            "by; give them the same rows, or index each by a sample id"
        )
    first, *rest = known.values() or [pd.RangeIndex(next(iter(lengths.values())))]
    if not all(first.equals(index) for index in rest):
        bare = next(what for what in lengths if what not in known)
        raise InputError(
            f"{bare} has no row labels, and the other tables order theirs differently; "
            "index every table by a sample id"
        )
    return first


def _overlap(a: pd.Index, b: pd.Index) -> bool:
    return (len(a) > 0 and a.equals(b)) or bool(a.isin(b).any())


def _union(known: dict[str, pd.Index], n_views: int) -> pd.Index:
    indexes = list(known.values())
    for position, (what, index) in enumerate(known.items()):
        others = [other for at, other in enumerate(indexes[:n_views]) if at != position]
        if others and not any(_overlap(index, other) for other in others):
            raise InputError(
                f"{what} has no row label in common with the other tables: it has "
                f"{index[:3].tolist()} where they have {others[0][:3].tolist()}; "
                "index them by the same sample ids, with a row for each sample"
            )
    return reduce(union, indexes[:n_views])


def join_frames(frames: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Put the columns of named frames side by side, matching rows by label."""
    known, _ = reconcile({repr(name): frame.index for name, frame in frames.items()})
    labels = _union(known, len(known))
    parts = zip(frames.values(), known.values(), strict=True)
    return pd.concat([frame.set_axis(own).reindex(labels) for frame, own in parts], axis=1)
