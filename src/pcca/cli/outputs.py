"""Writing a command's results into a folder, all or nothing."""

import re
import tempfile
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from pcca.errors import InputError, listed

_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")


def check_free(args: Namespace, names: Iterable[str]) -> None:
    """Refuse to replace earlier results unasked. Call it before the work, too."""
    if args.out is None:
        return
    if args.out.exists() and not args.out.is_dir():
        raise InputError(f"--out {args.out} is a file; name a folder")
    if not args.overwrite and (found := [name for name in names if (args.out / name).exists()]):
        raise InputError(
            f"{args.out} already holds {listed(found, 3)}; choose another or pass --overwrite"
        )


@contextmanager
def staged(args: Namespace) -> Iterator[Path]:
    """A scratch folder whose files move into `--out` once all are written."""
    args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.out, prefix=".pcca") as scratch:
        yield Path(scratch)
        files = sorted(Path(scratch).iterdir())
        check_free(args, (file.name for file in files))
        for file in files:
            file.replace(args.out / file.name)
    print(f"\nWrote {', '.join(file.name for file in files)} in {args.out}")


def write_csv(table: pd.DataFrame, path: Path, index: bool = False) -> None:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    if index:
        names = [name or "row" for name in table.index.names]
        table = table.reset_index(names=names, allow_duplicates=True)
    parts = [c if c.dtype.kind in "fiub" else c.map(_as_text) for _, c in table.items()]
    table = pd.concat(parts, axis=1).rename(columns=_as_text)
    table.to_csv(path, index=False)


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA_START.match(value) else value
