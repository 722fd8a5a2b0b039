"""Writing a command's results into a folder, all or nothing."""

import re
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from pcca.errors import InputError, listed
from pcca.writing import check_kind, finish, scratch_folder

_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")
_KINDS = {"fit.nc": "fit", "report.html": "report"}  # the results that can be told from other files


def check_free(args: Namespace, names: Iterable[str]) -> None:
    """Before the work: refuse an `--out` that cannot take the files that the command may write."""
    if args.out is None:
        return
    args.results = list(names)
    try:
        out = args.out.resolve()
        nearest = next(folder for folder in (out, *out.parents) if folder.exists())
        if not nearest.is_dir():
            raise InputError(f"--out {args.out}: {nearest.name} is a file; name a folder")
        with scratch_folder(nearest) as trial:
            (trial / out.relative_to(nearest)).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot write in --out {args.out} ({error.strerror}); choose another folder"
        ) from None
    _check_replaceable(args, args.results)


def _check_replaceable(args: Namespace, names: Iterable[str]) -> None:
    found = [path for name in names if (path := args.out / name).exists()]
    given = [v if isinstance(v, list) else [v] for k, v in vars(args).items() if k != "out"]
    inputs = [path for own in given for path in own if isinstance(path, Path) and path.exists()]
    for path in filter(Path.exists, [args.out, *found]):
        if any(map(path.samefile, inputs)):
            raise InputError(f"{path} is an input, which is never replaced; choose another --out")
    if found and not args.overwrite:
        shown = listed((path.name for path in found), 3)
        raise InputError(f"{args.out} already holds {shown}; choose another or pass --overwrite")
    for path in found:
        if not path.is_file():
            raise InputError(f"{path} is not a file of results; move it, or choose another --out")
        if path.name in _KINDS:
            check_kind(path, _KINDS[path.name])


@contextmanager
def staged(args: Namespace) -> Iterator[Path]:
    """A scratch folder whose files move into `--out` once all are written.

    Earlier results that this run has no counterpart of are removed, lest they pass for its own.
    """
    args.out.resolve().mkdir(parents=True, exist_ok=True)
    with scratch_folder(args.out) as scratch:
        yield scratch
        names = sorted(file.name for file in scratch.iterdir())
        stale = [name for name in args.results if name not in names and (args.out / name).exists()]
        _check_replaceable(args, names + stale)
        for name in names:
            finish(scratch / name, args.out / name)
        for name in names:
            (scratch / name).replace(args.out / name)
        for name in stale:
            (args.out / name).unlink()
    print(f"\nWrote {', '.join(names)} in {args.out}")
    if stale:
        print(f"Removed the earlier {', '.join(stale)}")


def write_csv(table: pd.DataFrame, path: Path, index: bool = False) -> None:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    if index:
        names = [name or "row" for name in table.index.names]
        table = table.reset_index(names=names, allow_duplicates=True)
    names, columns = list(map(_as_text, table.columns)), [_cells(c) for _, c in table.items()]
    texts = [pa.array(names, pa.string()), *(c for c in columns if c.type == pa.string())]
    # Arrow quotes all text or none.
    plain = not any(pc.any(pc.match_substring_regex(c, '[,"\r\n]')).as_py() for c in texts)
    style = "none" if plain else "needed"
    options = csv.WriteOptions(quoting_style=style, quoting_header=style)
    with path.open("wb") as file:
        csv.write_csv(pa.Table.from_arrays(columns, names), file, options)


def _cells(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "fiu":
        return pa.array(column, from_pandas=True)
    codes, values = pd.factorize(column)
    texts = values.astype(str) if values.dtype.kind in "mM" else map(_as_text, values.tolist())
    return pa.array(list(texts), pa.string()).take(pa.array(codes, mask=codes < 0))


def _as_text(value: object) -> str:
    return f"'{value}" if isinstance(value, str) and _FORMULA_START.match(value) else str(value)
