"""`pcca.digest`: one pass over data that need not fit in memory."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import starmap
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from pcca.errors import InputError, listed
from pcca.inputs import codes, screening
from pcca.inputs.dataset import Settled
from pcca.inputs.digests import Digest, digest_chunk
from pcca.inputs.join import join
from pcca.inputs.tables import as_frame, comes_from, named_views
from pcca.progress import track, tracked

CELLS_A_BATCH = 2_000_000


class Pieces:
    """Tables that a function yields anew whenever they are wanted."""

    def __init__(self, read: Callable[[], Iterator[Any]]) -> None:
        self.read = read

    def __iter__(self) -> Iterator[Any]:
        return self.read()


@tracked("Reading")
def digest(
    data: Any,
    covariates: Any = None,
    *,
    views: Mapping[str, Sequence[str]] | None = None,
    categorical: Sequence[str] = (),
    missing: str = "model",
    missing_values: Any = None,
    progress: bool = True,
) -> Digest:
    """Reduce rows to what `pcca.fit` needs of them, a chunk at a time.

    With `views`, a dict of name to column names, `data` holds all the columns and `covariates`
    is a list of names. `data` may then be the path of a Parquet or CSV file, a pandas or Dask
    data frame, or a list or iterator of those. `categorical` names covariates that are labels.

    Without `views`, `data` and `covariates` are as for `pcca.fit`, and may be Dask arrays or
    data frames. Or `data` is an iterator of such (views, covariates) pairs.

    `missing` and `missing_values` are as for `pcca.fit`.

    Large data are read a second time if a sample of their rows shows curved effects or
    interactions of the covariates. An iterator cannot be, so its effects are taken as linear.
    """
    if missing not in ("model", "drop"):
        raise InputError(f"missing must be 'model' or 'drop', not {missing!r}")
    chunk = partial(_chunk, codes.declared(missing_values), missing == "drop")
    read = partial(_read, data, covariates, views, categorical)
    first = read(chunk)
    items = data if isinstance(data, list | tuple) and views is not None else [data]
    if first.sample is None or any(map(is_read_once, items)):
        return first
    source = first.finish()
    assert source.sample is not None
    x, every = source.sample[:, : len(source.encoding.names)], np.arange(len(source.sample))
    added = source.search(x, every, source.split(source.sample), None)
    source = source._replace(added=added, searched=True)
    if added:
        second = read(partial(chunk, settled=Settled(source.encoding, added)))
        if second.n_rows != first.n_rows:
            raise InputError("the data changed between two readings; pass them as an iterator")
        source = source._replace(digest=second.rows)
    return replace(first, searched=source)


def _read(
    data: Any, covariates: Any, views: Mapping | None, categorical: Sequence[str], chunk: Any
) -> Digest:
    if views is not None:
        given = [covariates] if isinstance(covariates, str) else covariates or ()
        known = list(dict.fromkeys([*given, *categorical]))
        split = partial(_from_table, dict(views), known, categorical, chunk)
        wanted = [*known, *(column for own in views.values() for column in own)]
        return total(_from_tables(data, split, wanted, tuple(categorical)))
    if isinstance(data, Iterator):
        pairs = (pair if isinstance(pair, tuple) else (pair, None) for pair in data)
        return total(starmap(chunk, pairs))
    if isinstance(data, str | PathLike):
        raise InputError(
            "say which of the file's columns make each view, with views={name: columns}"
        )
    if is_lazy(data):
        return _from_dask(named_views(data), covariates, chunk)
    return chunk(data, covariates)


def _chunk(
    known: codes.Codes,
    drop_incomplete: bool,
    views: Any,
    covariates: Any,
    aligned: bool = False,
    settled: Settled | None = None,
) -> Digest:
    tables = codes.blank_views(views, None, known)
    joined = join(tables, covariates, None)
    if aligned and joined.notes:
        raise InputError(
            "the tables' partitions hold different rows; join them into one data frame first"
        )
    frame = codes.blank_frame(joined.covariates, known)
    screening.refuse_codes(joined, frame, known)
    return digest_chunk(tables, frame if known else covariates, drop_incomplete, settled)


def is_read_once(data: Any) -> bool:
    return isinstance(data, Iterator) or (isinstance(data, str | PathLike) and Path(data).is_fifo())


def is_lazy(views: Any) -> bool:
    return any(comes_from(view, "dask") for view in named_views(views).values())


def total(parts: Iterable[Digest]) -> Digest:
    """Add neighbours of like size, so that loose rows are not copied again for every chunk."""
    stack: list[Digest] = []
    with track("Rows read") as advance:
        for part in parts:
            advance(part.n_rows)
            while stack and len(stack[-1].rows.loose) <= len(part.rows.loose):
                part = stack.pop() + part
            stack.append(part)
    if not stack:
        raise InputError("there are no chunks; if they come from a generator, it may be used up")
    return reduce(operator.add, stack)


def _from_table(
    views: dict, covariates: list[str], categorical: Sequence[str], chunk: Any, table: Any
) -> Digest:
    frame = as_frame(table, "a chunk", None)[0].reset_index(drop=True)
    columns = {name: list(map(str, own)) for name, own in views.items()}
    if absent := [c for own in (covariates, *columns.values()) for c in own if c not in frame]:
        raise InputError(f"a chunk lacks the columns {listed(absent)}; it has {listed(frame)}")
    x = frame[covariates].astype(dict.fromkeys(categorical, "category"))
    return chunk({name: frame[own] for name, own in columns.items()}, x)


def _from_tables(
    data: Any, split: Any, wanted: list[str], text: tuple[str, ...]
) -> Iterator[Digest]:
    if isinstance(data, str | PathLike):
        from pcca.inputs.files import Format, read_batches

        yield from map(split, read_batches(data, Format(text=text), CELLS_A_BATCH))
    elif comes_from(data, "dask"):
        import dask

        columns = [column for column in data.columns if str(column) in set(map(str, wanted))]
        yield _on_cluster([dask.delayed(split)(part) for part in data[columns].to_delayed()])
    elif isinstance(data, Iterator | list | tuple | Pieces):
        for item in data:
            yield from _from_tables(item, split, wanted, text)
    else:
        yield split(data)


def _from_dask(views: dict[str, Any], covariates: Any, chunk: Any) -> Digest:
    import dask

    tables = [*views.values(), *([] if covariates is None else [covariates])]
    if not all(comes_from(table, "dask") for table in tables):
        raise InputError("some tables are Dask's and some are not; make them all Dask's")
    if all(hasattr(table, "rechunk") for table in tables):
        if len({table.shape[0] for table in tables}) > 1:
            raise InputError(
                "the Dask arrays need the same, known number of rows; see compute_chunk_sizes"
            )
        tables = [table.rechunk((tables[0].chunks[0], -1)[: table.ndim]) for table in tables]
    parts = [list(getattr(delayed := table.to_delayed(), "flat", delayed)) for table in tables]
    if len(set(map(len, parts))) > 1:
        raise InputError("the Dask tables are partitioned differently; repartition them alike")
    known = [None] * len(parts[0]) if covariates is None else parts.pop()
    named = [dict(zip(views, row, strict=True)) for row in zip(*parts, strict=True)]
    task = partial(dask.delayed(chunk), aligned=True)
    return _on_cluster(list(map(task, named, known)))


def _on_cluster(parts: list[Any]) -> Digest:
    """A tree of pure tasks, so the scheduler can redo whatever a lost worker held."""
    import dask

    while len(parts) > 1:
        parts = [dask.delayed(sum)(parts[start : start + 8]) for start in range(0, len(parts), 8)]
    return parts[0].compute()
