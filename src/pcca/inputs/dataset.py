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
from pcca.inputs import annotations, codes, dates, screening, structure
from pcca.inputs import covariates as encoder
from pcca.inputs.covariates import Encoding
from pcca.inputs.join import Joined
from pcca.inputs.source import Rows, Source
from pcca.inputs.structure import OFFSET


class Settled(NamedTuple):
    """The covariates' columns and added terms, which take one reading of a stream to know."""

    encoding: Encoding
    added: Added


def read(
    views: Any,
    covariates: Any,
    *,
    formula: str | None = None,
    id_column: str | None = None,
    drop_incomplete: bool = False,
    search: bool = False,
    missing_values: Any = None,
    time: Any = None,
    **given: Any,
) -> Source:
    """Join, encode and digest whole tables. `time` is as for `pcca.fit`, and `given` are any of
    groups, blocks, and the views' offsets under `OFFSET` and their names.

    Rows too many to keep are read once, so any `search` for terms to add must be made here.
    """
    known = codes.declared(missing_values)
    covariates = annotations.covariates(views, covariates, formula)
    joined = screening.screened(views, covariates, id_column, known)
    given |= {"time": time} if structure.is_column(time) else {}
    given = {what: annotations.column(views, v, joined.covariates) for what, v in given.items()}
    marks = structure.columns(given, joined, id_column)
    # The names of groups and time say where to find them, and do not make them covariates.
    aside = [name for what, name in given.items() if isinstance(name, str) and what != "blocks"]
    if formula is None:
        joined = joined._replace(covariates=joined.covariates.drop(columns=aside, errors="ignore"))
    used = joined.covariates[encoder.wanted(joined.covariates, formula)]
    screening.refuse_codes(joined, used, known)
    if structure.is_ordered(time):
        joined.check_one_order()
    dated = dates.of_labels(joined.labels) if structure.is_auto(time) else None
    source = gather(joined, formula, drop_incomplete, True, marks, search, dated)
    source = source.timed() if structure.is_ordered(time) else source
    notes = (*joined.notes, *source.notes)
    return source._replace(id_column=id_column, notes=notes, read=joined.read, missing_values=known)


def gather(
    joined: Joined,
    formula: str | None,
    drop_incomplete: bool,
    whole: bool,
    marks: Mapping[str, pd.Series] = MappingProxyType({}),
    search: bool = False,
    dated: pd.Series | None = None,
    settled: Settled | None = None,
) -> Source:
    """The usable rows, whose labels may be `dated`. Unless `whole` they are one chunk of many,
    which cannot know a category's reference, so every level gets a column; or, on a second
    reading, those that the first has `settled`."""
    frame = joined.covariates[encoder.wanted(joined.covariates, formula)]
    keep, dropped = usable_rows(joined, frame, drop_incomplete, whole)
    if whole and not keep.any():
        raise InputError(f"too few rows: none can be used. {' '.join(drop_notes(dropped))}".strip())
    frame = frame if keep.all() else frame[keep]
    encoding = encoder.learn(frame, formula) if keep.any() else Encoding()
    notes = encoder.lone_levels(frame, encoding) if whole and encoding.levels else ()
    if not whole:
        levels = {name: ["", *own] for name, own in encoding.levels.items()}
        encoding = settled.encoding if settled else encoder.plain(encoding.columns, levels)
    x = encoding.encode(frame)
    x = settled.added.inserted(x) if settled else x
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
    if not len(used):
        return source
    if dated is not None:
        notes += ("Took the rows' labels, which are dates, as their times.",)
        source = source._replace(notes=notes)
    if whole and limits.keeps_rows(len(used), width, bool(marks)):
        (values,), labels = checked(joined.chunks(x, used, len(used)), cells), joined.labels[used]
        known = {"place": joined.places()[used]} | {
            what: structure.numbers(what, own.iloc[used], labels)
            for what, own in {**marks, **({} if dated is None else {"time": dated})}.items()
        }
        offsets = {
            k.removeprefix(OFFSET): known.pop(k) for k in list(known) if k.startswith(OFFSET)
        }
        rows = Rows(values, labels, np.arange(len(used)), offsets)
        return source._replace(rows=rows, structure=known).sorted()
    if dated is not None:
        used = used[np.argsort(structure.since_start(dated.iloc[used]), kind="stable")]
    some = confounding.some_rows(len(used))
    (sample,) = checked(joined.chunks(x, used[some], len(some)), cells)
    source = source._replace(sample=sample, in_time=dated is not None)
    if search and not source.searched:
        added = source.search(x[used], some, source.split(sample), None)
        source, x = source._replace(added=added, searched=True), added.inserted(x) if added else x
    with np.errstate(over="ignore", invalid="ignore"):
        chunks = checked(joined.chunks(x, used, limits.chunk_rows(width)), cells)
        return source._replace(digest=digest(chunks))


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
