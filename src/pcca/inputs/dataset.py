"""The one way in for tables: whole ones, and the chunks of a stream."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pcca import limits
from pcca.errors import InputError
from pcca.inference.data.digest import Digest, digest
from pcca.inference.data.terms import Added
from pcca.inference.evidence import confounding
from pcca.inference.threads import threads_for
from pcca.inputs import annotations, codes, screening, structure
from pcca.inputs import covariates as encoder
from pcca.inputs.covariates import Encoding
from pcca.inputs.join import Joined
from pcca.inputs.structure import OFFSET


class Rows(NamedTuple):
    """A private copy of the rows [X Y_1 ... Y_M], in the user's units.

    They are sorted by label, so that their order cannot reach an estimate. `order` undoes that.
    `offsets` are the log exposures that the user gave, by view or for `structure.ALL`.
    """

    values: np.ndarray
    labels: pd.Index
    order: np.ndarray
    offsets: Mapping[str, np.ndarray] = {}

    def as_given(self) -> np.ndarray:
        return self.values[self.order]

    def offsets_as_given(self) -> dict[str, np.ndarray]:
        return {name: own[self.order] for name, own in self.offsets.items()}

    def subset(self, keep: np.ndarray) -> "Rows":
        order, offsets = np.argsort(np.argsort(self.order)[keep]), self.offsets.items()
        return Rows(self.values[keep], self.labels[keep], order, {k: v[keep] for k, v in offsets})


class Source(NamedTuple):
    """Rows [X Y_1 ... Y_M] as a digest, with what their columns are.

    `rows` is None unless all are kept. `dropped` counts those left out for each fault, and
    `structure` holds the rows' groups, time or blocks. Once `searched` for terms that would
    confound, the digest has any that were `added` after X. `read` tells what was joined.
    """

    digest: Digest
    rows: Rows | None
    columns: Mapping[str, tuple[str, ...]]
    named: Mapping[str, bool]
    encoding: Encoding
    dropped: dict[str, int]
    id_column: str | None = None
    notes: tuple[str, ...] = ()
    structure: Mapping[str, np.ndarray] = MappingProxyType({})
    added: Added | None = None
    searched: bool = False
    read: tuple[str, ...] = ()
    missing_values: codes.Codes = None
    from_digest: bool = False

    def with_terms(self, order: np.ndarray | None, working: list | None = None) -> "Source":
        """After a search, if it still needs one and has the rows. `order` puts them in time, and
        `working` values may stand for the views."""
        if self.searched or self.rows is None:
            return self
        values, p = self.rows.values, len(self.encoding.names)
        some = confounding.some_rows(len(values))
        ys = [y[some] for y in working] if working else self.split(values[some, p:])
        added = self.search(values[:, :p], some, ys, order)
        whole = Digest(added.inserted(values)) if added else self.digest
        return self._replace(digest=whole, added=added, searched=True)

    def split(self, cells: np.ndarray) -> list[np.ndarray]:
        return np.split(cells, np.cumsum(list(map(len, self.columns.values())))[:-1], axis=1)

    def search(
        self, x: np.ndarray, some: np.ndarray, ys: list[np.ndarray], order: np.ndarray | None
    ) -> Added | None:
        """`ys` are the views in `some` rows. Values too large to square are refused later."""
        if len(ys) < 2 or not all(
            np.fmax.reduce(np.abs(y), axis=None, initial=0) < 1e150 for y in ys
        ):
            return None
        groups = self.structure["groups"][some] if "groups" in self.structure else None
        order = None if order is None else np.argsort(np.argsort(order)[some])
        with threads_for(max(y.size for y in ys)):
            return confounding.choose(x, self.encoding.positions(), ys, some, groups, order)


def read(
    views: Any,
    covariates: Any,
    *,
    formula: str | None = None,
    id_column: str | None = None,
    drop_incomplete: bool = False,
    search: bool = False,
    missing_values: Any = None,
    **given: Any,
) -> Source:
    """Join, encode and digest whole tables. `given` are any of groups, time, blocks, and the
    views' offsets under `OFFSET` and their names.

    Rows too many to keep are read once, so any `search` for terms to add must be made here.
    """
    known = codes.declared(missing_values)
    covariates = annotations.covariates(views, covariates, formula)
    joined = screening.screened(views, covariates, id_column, known)
    given = {what: annotations.column(views, v, joined.covariates) for what, v in given.items()}
    marks = structure.columns(given, joined, id_column)
    # The names of groups and time say where to find them, and do not make them covariates.
    aside = [name for what, name in given.items() if isinstance(name, str) and what != "blocks"]
    if formula is None:
        joined = joined._replace(covariates=joined.covariates.drop(columns=aside, errors="ignore"))
    used = joined.covariates[encoder.wanted(joined.covariates, formula)]
    screening.refuse_codes(joined, used, known)
    source = gather(joined, formula, drop_incomplete, True, marks, search)
    notes = (*joined.notes, *source.notes)
    return source._replace(id_column=id_column, notes=notes, read=joined.read, missing_values=known)


def gather(
    joined: Joined,
    formula: str | None,
    drop_incomplete: bool,
    whole: bool,
    marks: Mapping[str, pd.Series] = MappingProxyType({}),
    search: bool = False,
) -> Source:
    """The usable rows. Unless `whole` they are one chunk of many, which cannot know a category's
    reference, so every level gets a column."""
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
    used, width = np.flatnonzero(keep), x.shape[1] + len(cells)
    limits.check_table(len(used), width)
    named = {name: table.named for name, table in joined.tables.items()}
    source = Source(
        Digest(np.zeros((0, width))), None, columns, named, encoding, dropped, None, notes
    )
    source = source._replace(searched=formula is not None)
    if whole and limits.keeps_rows(len(used), width, bool(marks)):
        used = used[_sorter(joined.labels[used])]
        (values,), labels = checked(joined.chunks(x, used, len(used)), cells), joined.labels[used]
        known = {
            what: structure.numbers(what, own.iloc[used], labels) for what, own in marks.items()
        }
        offsets = {
            k.removeprefix(OFFSET): known.pop(k) for k in list(known) if k.startswith(OFFSET)
        }
        rows = Rows(values, labels, np.argsort(used), offsets)
        return source._replace(digest=Digest(values), rows=rows, structure=known)
    if search and not source.searched:
        some = confounding.some_rows(len(used))
        (values,) = checked(joined.chunks(x, used[some], len(some)), cells)
        added = source.search(x[used], some, source.split(values[:, x.shape[1] :]), None)
        source, x = source._replace(added=added, searched=True), added.inserted(x) if added else x
    with np.errstate(over="ignore", invalid="ignore"):
        chunks = checked(joined.chunks(x, used, limits.chunk_rows(width)), cells)
        return source._replace(digest=digest(chunks)) if len(used) else source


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
        present |= ~np.isnan(joined.column(name, 0))
        doubtful = np.flatnonzero(~present)
        present[doubtful] = ~np.isnan(joined.values(name, doubtful)).all(axis=1)
    require(present, "no value in any view")
    if drop_incomplete:
        for name in joined.tables:
            missing = joined.gaps(name)
            missing = missing[:, ~missing.all(axis=0)] if whole else missing
            require(missing.sum(axis=1) == 0, f"a missing value in {name!r}")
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
