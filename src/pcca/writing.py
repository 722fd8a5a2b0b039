"""Writing a file whole or not at all, and never over one that is not ours."""

import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pcca.errors import InputError

_REPORT_MARK = b"<footer>Made with pcca."  # the reports of every release end with it
_TAIL = 4096  # bytes; ample for that footer


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder that is removed afterwards, even if the process is told to end."""
    with tempfile.TemporaryDirectory(dir=parent, prefix=".pcca") as folder:

        def end(number: int, _: object) -> None:
            shutil.rmtree(folder, ignore_errors=True)
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

        # Only the main thread may set handlers, and a program's own are left alone.
        is_main = threading.current_thread() is threading.main_thread()
        endings = [s for s in signal.Signals if is_main and s.name in ("SIGTERM", "SIGHUP")]
        endings = [s for s in endings if signal.getsignal(s) is signal.SIG_DFL]
        for number in endings:
            signal.signal(number, end)
        try:
            yield Path(folder)
        finally:
            for number in endings:
                signal.signal(number, signal.SIG_DFL)


def finish(part: Path, path: Path) -> None:
    """Make `part` ready to take the place of `path`: on the disk, and no more widely readable."""
    with part.open("r+b") as file:
        os.fsync(file.fileno())
    if path.exists():
        shutil.copymode(path, part)


@contextmanager
def replacing(path: str | os.PathLike, overwrite: bool) -> Iterator[Path]:
    """A scratch path that becomes `path` only if all goes well."""
    path = Path(path)
    if path.is_dir() or (path.exists() and not overwrite):
        raise InputError(f"{str(path)!r} exists; choose another name, or pass overwrite=True")
    if not path.parent.is_dir():
        raise InputError(f"the folder {str(path.parent)!r} does not exist; create it first")
    with scratch_folder(path.parent) as folder:
        yield (part := folder / "part")
        finish(part, path)
        part.replace(path)


def check_kind(path: str | os.PathLike, kind: str) -> None:
    """Refuse a path that holds anything but an empty file, or a pcca fit, digest or report."""
    path = Path(path)
    if path.exists() and not (path.is_file() and (not path.stat().st_size or _is(path, kind))):
        raise InputError(
            f"{str(path)!r} exists and is not a pcca {kind}, so it is never replaced; "
            "choose another name, or delete it first"
        )


def _is(path: Path, kind: str) -> bool:
    if kind == "report":
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - _TAIL, 0))
            return _REPORT_MARK in file.read()
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as saved:
            return saved.attrs.get("pcca_kind") in (kind, kind.encode())
    except OSError:
        return False
