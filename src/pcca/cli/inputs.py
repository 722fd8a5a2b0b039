"""From files and column patterns to the views and covariates that `pcca.fit` takes."""

import os
import re
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from pcca import examples
from pcca.cli import ids
from pcca.errors import InputError, RowNote, listed
from pcca.inputs import dates, formulas
from pcca.inputs.codes import numeric_if_possible
from pcca.inputs.digests import Digest
from pcca.inputs.files import (
    OBS,
    Format,
    Sheet,
    from_frame,
    read_pieces,
    read_sheets,
    spelling,
    stem,
)
from pcca.inputs.join import join_frames
from pcca.inputs.streaming import CELLS_A_BATCH, Pieces, digest, is_read_once
from pcca.inputs.typed import ANNOTATED
from pcca.models.priors import Prior

Column = tuple[str, str]
_LARGE_FILE = 500_000_000  # bytes: beyond this, a file's text may not fit in memory


class Files:
    """Tables by file name, without its suffix. A column is a (file, name) pair.

    `id_names` are what the files call their ids, and `read` tells how each was read. Tables
    named in `annotations` describe the samples, and make no view unless asked to.
    """

    def __init__(
        self,
        tables: dict[str, pd.DataFrame],
        id_column: str | None,
        id_names: Sequence[str] = (),
        read: Sequence[str] = (),
        annotations: Sequence[str] = (),
    ) -> None:
        self.tables, self.id_column, self.id_names = tables, id_column, id_names
        self.read, self.annotations = list(read), annotations
        self.columns = [(file, name) for file, table in tables.items() for name in table.columns]

    def match(self, patterns: list[str]) -> list[Column]:
        """The columns that names, patterns or FILE:PATTERN pick out. An exact name wins."""
        found: dict[Column, None] = {}
        for pattern in patterns:
            file, _, rest = pattern.partition(":")
            pool = (
                [c for c in self.columns if c[0] == file] if file in self.tables and rest else None
            )
            hits = _matching(pattern, self.columns) or _matching(rest, pool or [])
            if not hits:
                raise InputError(
                    f"no column matches {pattern!r}; the columns are "
                    f"{listed((name for _, name in self.columns), 12)}"
                )
            if len({name for _, name in hits}) < len(hits):
                raise InputError(
                    f"several files have a column that matches {pattern!r}; say which, as in "
                    f"'{hits[0][0]}:{pattern}'"
                )
            found |= dict.fromkeys(hits)
        return list(found)

    def is_id(self, name: str) -> bool:
        return name.casefold() in map(str.casefold, self.id_names)

    def column(self, name: str) -> pd.Series:
        """One column, which may be the id."""
        if self.is_id(name):
            labels = self.take(self.columns).index
            return numeric_if_possible(pd.Series(labels, labels, name=name))
        return self.take([self.one(name)]).iloc[:, 0]

    def one(self, name: str) -> Column:
        if len(found := self.match([name])) > 1:
            raise InputError(f"{name!r} matches {listed(c for _, c in found)}; name one column")
        return found[0]

    def take(self, columns: list[Column]) -> pd.DataFrame:
        files = dict.fromkeys(file for file, _ in columns)
        parts = {f: self.tables[f][[name for file, name in columns if file == f]] for f in files}
        return join_frames(parts)


def _matching(pattern: str, columns: list[Column]) -> list[Column]:
    spelt, folded = spelling(pattern), pattern.casefold()
    return (
        [c for c in columns if c[1] == pattern]
        or [c for c in columns if c[1].casefold() == folded]
        or [c for c in columns if "*" not in pattern and spelling(c[1]) == spelt]
        or [c for c in columns if fnmatchcase(c[1], pattern)]
        or [c for c in columns if fnmatchcase(c[1].casefold(), folded)]
    )


def file_format(args: Namespace, *text: str | None) -> Format:
    given = vars(args)
    in_formula = re.findall(r"\w+", given.get("formula") or "")
    named = [
        pattern.rpartition(":")[2]
        for pattern in [*given.get("covariates", []), *given.get("outcomes", [])]
    ]
    used = tuple(filter(None, [*named, *in_formula, given.get("time")]))
    codes = tuple(args.missing_values or ())
    picked = bool(given.get("view") or given.get("group")) or args.command == "predict"
    form = Format(args.encoding, args.decimal, args.sheet, tuple(filter(None, text)), used, codes)
    return form._replace(hidden=args.hidden, picked=picked)


def read_files(
    args: Namespace, form: Format, wanted: list[str], usual_id: str | None = None
) -> Files:
    """Read the files, each with a row for each sample and indexed by its ids, if it needs any.

    `wanted` are the columns that will be asked for, which show how a lone file lies.
    """
    sheets: dict[str, Sheet] = {}
    titles: dict[str, str] = {}
    for path in args.files:
        own = read_sheets(path, form)
        if OBS in own and OBS in sheets and not sheets[OBS].is_view:
            both = [sheet.table.set_index("obs_names") for sheet in (sheets.pop(OBS), own[OBS])]
            obs = both[0].combine_first(both[1]).reset_index()
            own[OBS] = from_frame(obs, form)._replace(is_view=False)
        if twice := sheets.keys() & own.keys():
            raise InputError(f"the files need distinct names, unlike {listed(twice)}; rename one")
        sheets |= own
        titles |= {
            name: path.name if name == stem(path) else f"{name} in {path.name}" for name in own
        }
    known = {}
    for name in args.transposed:
        if (file := name if name in sheets else stem(Path(name))) not in sheets:
            raise InputError(f"--transposed names {name!r}; choose among {listed(sheets)}")
        known[file] = ids.HEADER
    if len(sheets) == 1 and not known:
        known = ids.sideways(sheets, wanted, args.id)
    chosen = ids.choose(sheets, args.id, usual_id, known)
    sheets |= {file: ids.indexed(file, sheets[file], name) for file, name in chosen.items()}
    id_names = [str(sheets[file].table.index.name) for file in chosen]
    tables = {file: sheet.table for file, sheet in sheets.items()}
    read = [account(titles[file], len(sheet.table), sheet) for file, sheet in sheets.items()]
    if not chosen:
        return Files(tables, None, read=read)
    # The name must not be any table's column, which `pcca.fit` would take for its ids.
    free = [n for n in [*id_names, "row id"] if not any(n in table for table in tables.values())]
    tables = {file: table.rename_axis(free[0]) for file, table in tables.items()}
    annotations = [file for file, sheet in sheets.items() if not sheet.is_view]
    return Files(tables, free[0], id_names, read, annotations)


def account(title: str, rows: int, sheet: Sheet) -> str:
    """What was read. A fit saved without its rows keeps it without the cells that it quotes."""
    parts = [f"{rows:,} rows of {sheet.table.shape[1]:,} columns"]
    parts += [f"ids from {name!r}"] if (name := sheet.table.index.name) else []
    parts += ["set aside its row numbers"] if sheet.row_numbers else []
    unnamed = [note.unnamed if isinstance(note, RowNote) else note for note in sheet.notes]
    full, bare = ("; ".join(dict.fromkeys(parts + own)) for own in (sheet.notes, unnamed))
    note = RowNote(f"{title}: {full}.")
    note.unnamed = f"{title}: {bare}."
    return note


def fit_arguments(args: Namespace) -> tuple[dict[str, Any], list[str], pd.DataFrame | None]:
    """Keywords for `pcca.fit` or `pcca.compare`, what was read from the files, and any outcomes."""
    if args.example:
        args.files = [examples.PATH]
        args.view = args.view or list(examples.VIEWS.items())
        args.covariates = args.covariates or ([] if args.formula else examples.COVARIATES)
    model = _model(args)
    if not args.files:
        raise InputError("name one or more files, or try --example")
    marks, asked = _marks(args), getattr(args, "outcomes", [])
    args.files += [
        p for p in _paths(asked) if not any(map(p.samefile, filter(Path.exists, args.files)))
    ]
    keys = ("model", "n_components", "seed", "missing_values")
    shared = {key: getattr(args, key) for key in keys} | {"progress": not args.quiet}
    shared |= model
    needs_rows = _offsets(args) or {"binary", "count"} & set(_each(args.likelihood))
    can_stream = len(args.files) == 1 and args.command == "fit"
    can_stream &= not (args.formula or marks or asked or needs_rows)
    can_stream &= not args.transposed and args.files[0].suffix.lower() not in ANNOTATED
    if getattr(args, "stream", False) and not can_stream:
        raise InputError(
            "--stream reads one table, without --formula, --groups, --time, --blocks, "
            "--outcomes, --transposed, an --offset column or a binary or count --likelihood"
        )
    if can_stream and (
        args.stream or (args.files[0].is_file() and args.files[0].stat().st_size > _LARGE_FILE)
    ):
        total, read = _streamed(args)
        codes = None if args.missing_values is None else ()  # the digest has taken them out
        return shared | {"views": total, "missing_values": codes}, read, None
    labels = [name for what, name in marks.items() if what != "time"]
    wanted = [pattern for _, patterns in args.view for pattern in patterns]
    files = read_files(args, file_format(args, *labels, *args.categorical), wanted)
    outcomes = _outcomes(files, args)
    views, covariates, notes = assign(files, args, outcomes)
    offsets = {name: files.one(name) for name in _offsets(args)}
    if both := [name for name, column in offsets.items() if column in covariates]:
        raise InputError(f"{listed(both)} is both a covariate and an offset; choose one")
    # By its name in the covariate table, an offset is found again in new rows.
    names = {name: column[1] for name, column in offsets.items()} | {"none": None}
    shared["offset"] = _mapped(args.offset or "auto", lambda name: names.get(name, name))
    covariates += dict.fromkeys(offsets.values())
    frame = files.take(covariates) if covariates else None
    arguments = {
        "views": {name: files.take(columns) for name, columns in views.items()},
        "covariates": None if frame is None else with_categories(frame, files, args.categorical),
        "id_column": files.id_column,
        "formula": args.formula,
        "missing": args.missing,
        **shared,
    }
    if args.date_format and files.id_column and args.command == "fit":
        labels = files.take(files.columns).index
        if pd.to_datetime(labels, format=args.date_format, errors="coerce", utc=True).notna().all():
            marks = {"time": files.id_names[0]} | marks
    for what, name in marks.items():
        column = files.column(name)
        column = dates.times(column, args.date_format) if what == "time" else column
        # Under the id's name, it would be taken for the row labels alone.
        arguments[what] = column.rename(None) if files.is_id(name) else column
    table = with_categories(files.take(outcomes), files, args.categorical) if outcomes else None
    return arguments, files.read + notes, table


def _model(args: Namespace) -> dict[str, Any]:
    """What --likelihood, --sparse and --effect ask for."""
    out: dict[str, Any] = {"likelihood": args.likelihood or "auto"}
    if args.sparse is not None:
        if paths := [name for name in args.sparse if Path(name).suffix and os.path.isfile(name)]:
            raise InputError(f"--sparse took {paths[0]} for a view; name the files before it")
        out["sparse"] = dict.fromkeys(args.sparse, True) or True
    if args.effect and len(dict(args.effect)) < len(args.effect):
        raise InputError("--effect is given twice for one coefficient; keep one")
    return out | ({"prior": Prior(effects=dict(args.effect))} if args.effect else {})


def _each(value: Any) -> list[str]:
    """Of a flag that is for all views, or by view."""
    return list(value.values()) if isinstance(value, dict) else [value] if value else []


def _mapped(value: Any, change: Callable[[str], Any]) -> Any:
    return {k: change(v) for k, v in value.items()} if isinstance(value, dict) else change(value)


def _offsets(args: Namespace) -> list[str]:
    """The columns that --offset names."""
    return [name for name in _each(getattr(args, "offset", None)) if name not in ("auto", "none")]


def _paths(names: list[str]) -> list[Path]:
    return [Path(name) for name in names if os.path.isfile(name)]


def _outcomes(files: Files, args: Namespace) -> list[Column]:
    """The columns that --outcomes names, and those of its files that have no other use."""
    asked = getattr(args, "outcomes", [])
    paths = _paths(asked)
    if annotated := [path.name for path in paths if path.suffix.lower() in ANNOTATED]:
        raise InputError(f"--outcomes cannot take all of {annotated[0]}; name columns of its obs")
    named = files.match([name for name in asked if Path(name) not in paths])
    given = files.match([*args.covariates, *_in_formula(files, args)])
    if both := [name for file, name in named if (file, name) in given]:
        raise InputError(f"{listed(both)} is both a covariate and an outcome; choose one")
    used = {*given, *_marked(files, args), *files.match([p for _, own in args.view for p in own])}
    for file in map(stem, paths):
        if not (rest := [c for c in files.columns if c[0] == file and c not in used]):
            raise InputError(
                f"every column of {file!r} has another use; name the outcomes' columns"
            )
        named += rest
    return list(dict.fromkeys(named))


def _in_formula(files: Files, args: Namespace) -> list[str]:
    return formulas.variables(args.formula, (c[1] for c in files.columns)) if args.formula else []


def _marked(files: Files, args: Namespace) -> list[Column]:
    marks = [name for name in _marks(args).values() if not files.is_id(name)]
    return files.match(marks + _offsets(args))


def _marks(args: Namespace) -> dict[str, str]:
    """The columns that --groups, --time and --blocks name."""
    names = {what: getattr(args, what, None) for what in ("groups", "time", "blocks")}
    return {what: name for what, name in names.items() if name}


def _streamed(args: Namespace) -> tuple[Digest, list[str]]:
    form = file_format(args, *args.id, *args.categorical)
    pieces, lengths = read_pieces(args.files[0], form, CELLS_A_BATCH), list[int]()
    first = next(pieces)

    def tables() -> Iterator[pd.DataFrame]:
        again = bool(lengths)
        lengths.clear()
        for piece in (
            read_pieces(args.files[0], form, CELLS_A_BATCH) if again else chain([first], pieces)
        ):
            lengths.append(len(piece.table))
            yield piece.table

    files = Files({"": first.table}, None)
    named = [name for _, name in files.match(args.id)]
    views, covariates, _ = assign(Files({"": first.table.drop(columns=named)}, None), args)
    total = digest(
        tables() if is_read_once(args.files[0]) else Pieces(tables),
        [name for _, name in covariates],
        views={view: [name for _, name in columns] for view, columns in views.items()},
        categorical=[name for _, name in files.match(args.categorical)],
        missing=args.missing,
        missing_values=args.missing_values,
        progress=not args.quiet,
    )
    return total, [account(args.files[0].name, sum(lengths), first)]


def with_categories(frame: pd.DataFrame, files: Files, patterns: list[str]) -> pd.DataFrame:
    return frame.astype({name: "category" for _, name in files.match(patterns) if name in frame})


def assign(
    files: Files, args: Namespace, outcomes: Sequence[Column] = ()
) -> tuple[dict[str, list[Column]], list[Column], list[str]]:
    """Each view's columns, the covariates', and notes."""
    in_formula = _in_formula(files, args)
    covariates = files.match([*args.covariates, *in_formula, *args.categorical])
    covariates = [column for column in covariates if column not in outcomes]
    if args.formula and (unused := [name for _, name in covariates if name not in in_formula]):
        raise InputError(
            f"the formula leaves out the covariates {listed(unused)}; add or drop them"
        )
    taken = {*covariates, *outcomes, *_marked(files, args)}
    views, notes = {}, []
    for name, patterns in args.view:
        if name in views:
            raise InputError(f"--view {name} is given twice; list its columns in one")
        views[name] = [c for c in files.match(patterns) if c not in taken]
        if twice := [
            c[1] for other in list(views)[:-1] for c in set(views[other]) & set(views[name])
        ]:
            raise InputError(
                f"{listed(twice)} is in two views, which would make them agree; narrow --view"
            )
        if not views[name]:
            raise InputError(
                f"view {name!r} has no column but covariates or outcomes; give it its own"
            )
    for file, table in {} if args.view else files.tables.items():
        if file in files.annotations:
            continue
        rest = [name for name in table.columns if (file, name) not in taken]
        words = ids.without_numbers(table[rest])
        if measured := [(file, name) for name in rest if name not in words]:
            views[file] = measured
        if words:
            notes.append(f"Not used from {file!r}: {listed(words)}.")
    if len(views) < 2:
        raise InputError(
            "there must be two views or more; pass a file for each, or use --view NAME=COL,..."
        )
    return views, covariates, notes
