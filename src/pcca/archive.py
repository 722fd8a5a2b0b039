"""Nested plain data and arrays in one checked netCDF file, written atomically."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np

from pcca.errors import InputError

FORMAT_VERSION = 1


@contextmanager
def replacing(path: str | os.PathLike, overwrite: bool) -> Iterator[Path]:
    """A scratch path that becomes `path` only if all goes well."""
    path = Path(path)
    if path.is_dir() or (path.exists() and not overwrite):
        raise InputError(f"{str(path)!r} exists; choose another name, or pass overwrite=True")
    if not path.parent.is_dir():
        raise InputError(f"the folder {str(path.parent)!r} does not exist; create it first")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".pcca") as folder:
        yield (scratch := Path(folder) / "part")
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(path)


def write(path: str | os.PathLike, kind: str, content: Any, overwrite: bool) -> None:
    """Arrays become variables, and the rest one JSON text that refers to them by name."""
    arrays: dict[str, np.ndarray] = {}

    def plain(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name] = value.astype(np.int8) if value.dtype == bool else value
            return {"$array": name, "dtype": value.dtype.name, "shape": value.shape}
        value = value._asdict() if hasattr(value, "_asdict") else value
        if isinstance(value, dict):
            return {
                k: plain(v, f"{name}.{k if str(k).isidentifier() else i}")
                for i, (k, v) in enumerate(value.items())
            }
        if isinstance(value, list | tuple):
            return [plain(v, f"{name}.{i}") for i, v in enumerate(value)]
        return value.item() if isinstance(value, np.generic) else value

    text = json.dumps(plain(content, kind)).encode()
    stored = {"content": np.frombuffer(text, np.uint8)} | {
        k: a for k, a in arrays.items() if a.size
    }
    with replacing(path, overwrite) as scratch, h5netcdf.File(scratch, "w") as file:
        file.attrs.update(pcca_kind=kind, format_version=FORMAT_VERSION, sha256=_checksum(stored))
        for name, array in stored.items():
            sizes = {f"{name}:{axis}": size for axis, size in enumerate(array.shape)}
            file.dimensions.update(sizes)
            file.create_variable(name, tuple(sizes), data=array)


def read(path: str | os.PathLike, kind: str) -> Any:
    if not Path(path).is_file():
        raise InputError(f"there is no file {str(path)!r}; check the path")
    damaged = InputError(f"{str(path)!r} is damaged or is not a saved pcca {kind}; save it again")
    try:
        with h5netcdf.File(path, "r") as file:
            attrs = dict(file.attrs)
            stored = {name: np.asarray(variable[...]) for name, variable in file.variables.items()}
    except Exception as error:  # HDF5 reports damage through many exception types
        raise damaged from error
    if attrs.get("pcca_kind") != kind:
        raise damaged
    if (version := attrs.get("format_version", 0)) > FORMAT_VERSION:
        raise InputError(
            f"{str(path)!r} has format {version}, and this pcca reads up to {FORMAT_VERSION}; "
            "upgrade pcca"
        )
    if attrs.get("sha256") != _checksum(stored):
        raise damaged

    def restore(node: dict[str, Any]) -> Any:
        if not isinstance(node.get("$array"), str):
            return node
        return stored.get(node["$array"], np.zeros(0)).astype(node["dtype"]).reshape(node["shape"])

    return json.loads(stored["content"].tobytes(), object_hook=restore)


def _checksum(arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()
