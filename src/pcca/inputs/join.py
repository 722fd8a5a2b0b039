"""Lining up the rows of several tables."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pcca.errors import InputError, listed
from pcca.inputs.tables import Table, as_covariates, as_table, named_views

_COVARIATES = "the covariate table"


class Joined(NamedTuple):
    """Every row that some view has. `positions` says where it lies in each view: -1 for
    nowhere, and None if the view has just these rows in this order."""

    labels: pd.Index
    tables: dict[str, Table]
    positions: dict[str, np.ndarray | None]
    covariates: pd.DataFrame

    def values(self, name: str, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Some rows of one view, with NaN for those it lacks."""
        source, position = self.tables[name].values, self.positions[name]
        if position is None:
            return source[rows]
        wanted = position[rows]
        out = np.full((len(wanted), source.shape[1]), np.nan)
        out[wanted >= 0] = source[wanted[wanted >= 0]]
        return out

    def first_column(self, name: str) -> np.ndarray:
        column, position = self.tables[name].values[:, 0], self.positions[name]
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
    indexes = {f"view {name!r}": table.labels for name, table in tables.items()}
    lengths = {f"view {name!r}": len(table.values) for name, table in tables.items()}
    frame = None
    if covariates is not None:
        frame, indexes[_COVARIATES] = as_covariates(covariates, id_column)
        lengths[_COVARIATES] = len(frame)
    if not lengths:
        raise InputError("there is neither a view nor a covariate; pass at least one table")

    known = {what: index for what, index in indexes.items() if index is not None}
    for what, index in known.items():
        _check_labels(what, index)
    if len(known) < len(indexes) or all(map(_counts_rows, known.values())):
        labels = _by_position(lengths, known)
        found: list[np.ndarray | None] = [None] * len(indexes)
    else:
        labels = _union(known, max(len(tables), 1))
        found = [None if i.equals(labels) else i.get_indexer(labels) for i in known.values()]

    if frame is None:
        frame = pd.DataFrame(index=labels)
    frame = frame.set_axis(labels) if found[-1] is None or covariates is None else frame
    frame = frame if frame.index.equals(labels) else frame.reindex(labels)
    return Joined(labels, tables, dict(zip(tables, found, strict=False)), frame)


def _counts_rows(index: pd.Index) -> bool:
    """pandas' default index says nothing of which sample a row is."""
    return (
        index.name is None
        and isinstance(index, pd.RangeIndex)
        and index.start == 0
        and index.step == 1
    )


def _check_labels(what: str, index: pd.Index) -> None:
    if index.nlevels == 1 and index.hasnans:
        raise InputError(f"{what} has rows without a label; label or remove them")
    if index.has_duplicates:
        twice = listed(index[index.duplicated()].unique())
        raise InputError(f"{what} has several rows labelled {twice}; give each row its own label")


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


def _union(known: dict[str, pd.Index], n_views: int) -> pd.Index:
    indexes = list(known.values())
    for position, (what, index) in enumerate(known.items()):
        others = [other for at, other in enumerate(indexes[:n_views]) if at != position]
        if others and not any(index.isin(other).any() for other in others):
            raise InputError(
                f"{what} has no row label in common with the other tables: it has "
                f"{index[:3].tolist()} where they have {others[0][:3].tolist()}; "
                "index them by the same sample ids"
            )
    labels = indexes[0]
    for index in indexes[1:n_views]:
        labels = labels if index.equals(labels) else labels.append(index[~index.isin(labels)])
    return labels


def join_frames(frames: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Put the columns of named frames side by side, matching rows by label."""
    known = {repr(name): frame.index for name, frame in frames.items()}
    for what, index in known.items():
        _check_labels(what, index)
    labels = _union(known, len(known))
    return pd.concat([frame.reindex(labels) for frame in frames.values()], axis=1)
