"""From files and column patterns to the views and covariates that `pcca.fit` takes."""

from argparse import Namespace
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from pcca import examples
from pcca.cli.dates import times
from pcca.errors import InputError, listed
from pcca.inputs import formulas
from pcca.inputs.digests import Digest
from pcca.inputs.files import Format, read_batches, read_table
from pcca.inputs.join import join_frames
from pcca.inputs.streaming import CELLS_A_BATCH, digest

Column = tuple[str, str]
_LARGE_FILE = 500_000_000


class Files:
    """Tables by file name, without its suffix. A column is a (file, name) pair."""

    def __init__(self, tables: dict[str, pd.DataFrame], id_column: str | None) -> None:
        self.tables, self.id_column = tables, id_column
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
        return name.casefold() == (self.id_column or "").casefold()

    def column(self, name: str) -> pd.Series:
        """One column, which may be the id."""
        if self.is_id(name):
            labels = self.take(self.columns).index
            return _numeric_if_possible(pd.Series(labels, labels, name=name))
        if len(found := self.match([name])) > 1:
            raise InputError(f"{name!r} matches {listed(c for _, c in found)}; name one column")
        return self.take(found).iloc[:, 0]

    def take(self, columns: list[Column]) -> pd.DataFrame:
        files = dict.fromkeys(file for file, _ in columns)
        parts = {f: self.tables[f][[name for file, name in columns if file == f]] for f in files}
        return join_frames(parts)


def _numeric_if_possible(column: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce")
    return numbers if numbers.notna().all() else column


def _matching(pattern: str, columns: list[Column]) -> list[Column]:
    return (
        [c for c in columns if c[1] == pattern]
        or [c for c in columns if c[1].casefold() == pattern.casefold()]
        or [c for c in columns if fnmatchcase(c[1], pattern)]
        or [c for c in columns if fnmatchcase(c[1].casefold(), pattern.casefold())]
    )


def file_format(args: Namespace, *text: str | None) -> Format:
    return Format(args.encoding, args.decimal, args.sheet, tuple(filter(None, text)))


def read_files(
    paths: list[Path], form: Format, id_column: str | None, id_is_optional: bool = False
) -> Files:
    """Read the files, each indexed by the id column."""
    stems = [path.name.removesuffix(".gz").rpartition(".")[0] or path.name for path in paths]
    if len(set(stems)) < len(stems):
        raise InputError(f"the files need distinct names, unlike {listed(stems)}; rename one")
    form = form._replace(text=(*form.text, *filter(None, [id_column])))
    tables = {stem: read_table(path, form) for stem, path in zip(stems, paths, strict=True)}
    if id_column is None and len(tables) > 1:
        first = [table.columns[0] for table in tables.values()]
        if len({name.casefold() for name in first}) > 1:
            raise InputError(
                "the files start with different columns; name the one that joins them with --id"
            )
        return read_files(paths, form, first[0])
    files = Files(tables, None)
    lone = id_is_optional and len(tables) == 1
    if id_column is None or (lone and not _matching(id_column, files.columns)):
        return files
    for stem, table in tables.items():
        if len(hits := _matching(id_column, [(stem, name) for name in table.columns])) != 1:
            raise InputError(
                f"{stem!r} has no id column {id_column!r}; it has {listed(table.columns)}"
            )
        labels = table.pop(hits[0][1])
        table.index = pd.Index(labels.astype(str).where(labels.notna()), name=id_column)
    return Files(tables, id_column)


def fit_arguments(args: Namespace) -> tuple[dict[str, Any], list[str]]:
    """Keyword arguments for `pcca.fit` or `pcca.compare`, and notes on what was left out."""
    if args.example:
        args.files = [examples.PATH]
        args.view = args.view or list(examples.VIEWS.items())
        args.covariates = args.covariates or ([] if args.formula else examples.COVARIATES)
    if not args.files:
        raise InputError("name one or more files, or try --example")
    marks = _marks(args)
    shared = {key: getattr(args, key) for key in ("model", "n_components", "seed")} | {
        "progress": not args.quiet
    }
    can_stream = len(args.files) == 1 and not (args.formula or marks) and args.command == "fit"
    if getattr(args, "stream", False) and not can_stream:
        raise InputError("--stream reads one file, without --formula, --groups, --time or --blocks")
    if can_stream and (
        args.stream or (args.files[0].is_file() and args.files[0].stat().st_size > _LARGE_FILE)
    ):
        return shared | {"views": _streamed(args)}, []
    labels = [name for what, name in marks.items() if what != "time"]
    files = read_files(args.files, file_format(args, *labels, *args.categorical), args.id)
    views, covariates, notes = assign(files, args)
    frame = files.take(covariates) if covariates else None
    arguments = {
        "views": {name: files.take(columns) for name, columns in views.items()},
        "covariates": None if frame is None else with_categories(frame, files, args.categorical),
        "id_column": files.id_column,
        "formula": args.formula,
        "missing": args.missing,
        **shared,
    }
    for what, name in marks.items():
        arguments[what] = column = files.column(name)
        if what == "time":
            arguments[what] = times(column, args.date_format)
    return arguments, notes


def _marks(args: Namespace) -> dict[str, str]:
    """The columns that --groups, --time and --blocks name."""
    names = {what: getattr(args, what, None) for what in ("groups", "time", "blocks")}
    return {what: name for what, name in names.items() if name}


def _streamed(args: Namespace) -> Digest:
    batches = read_batches(
        args.files[0], file_format(args, args.id, *args.categorical), CELLS_A_BATCH
    )
    first = next(batches)
    files = Files({"": first}, None)
    ids = [name for _, name in files.match(list(filter(None, [args.id])))]
    views, covariates, _ = assign(Files({"": first.drop(columns=ids)}, None), args)
    return digest(
        chain([first], batches),
        [name for _, name in covariates],
        views={view: [name for _, name in columns] for view, columns in views.items()},
        categorical=[name for _, name in files.match(args.categorical)],
        missing=args.missing,
        progress=not args.quiet,
    )


def with_categories(frame: pd.DataFrame, files: Files, patterns: list[str]) -> pd.DataFrame:
    return frame.astype({name: "category" for _, name in files.match(patterns) if name in frame})


def assign(
    files: Files, args: Namespace
) -> tuple[dict[str, list[Column]], list[Column], list[str]]:
    """Each view's columns, the covariates', and notes."""
    in_formula = (
        formulas.variables(args.formula, (c[1] for c in files.columns)) if args.formula else []
    )
    covariates = files.match([*args.covariates, *in_formula, *args.categorical])
    if args.formula and (unused := [name for _, name in covariates if name not in in_formula]):
        raise InputError(
            f"the formula leaves out the covariates {listed(unused)}; add or drop them"
        )
    taken = {*covariates, *files.match([n for n in _marks(args).values() if not files.is_id(n)])}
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
            raise InputError(f"view {name!r} has no column but covariates; give it its own")
    for file, table in {} if args.view else files.tables.items():
        rest = [name for name in table.columns if (file, name) not in taken]
        if len(rest) == table.shape[1] or table[rest].select_dtypes("number").shape[1]:
            views[file] = [(file, name) for name in rest]
        elif rest:
            notes.append(f"Not used from {file!r}: {listed(rest)}.")
    if len(views) < 2:
        raise InputError(
            "there must be two views or more; pass a file for each, or use --view NAME=COL,..."
        )
    return views, covariates, notes
