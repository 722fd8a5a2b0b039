"""Nested plain data and arrays in one checked netCDF file, written atomically."""

import hashlib
import io
import json
import os
from collections.abc import Callable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np

from pcca.errors import InputError
from pcca.writing import check_kind, replacing

FORMAT_VERSION = 5
_INLINE_UP_TO = 64  # a netCDF variable costs kilobytes and milliseconds, however small


def write(path: str | os.PathLike, kind: str, content: Any, overwrite: bool) -> None:
    """Large arrays become variables, and the rest one JSON text that refers to them by name.

    A named tuple is saved as its class's name and its fields.
    """
    check_kind(path, kind)
    arrays: dict[str, np.ndarray] = {}
    names: dict[int, str] = {}

    def plain(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            about = {"dtype": value.dtype.name, "shape": value.shape}
            if value.size <= _INLINE_UP_TO:
                return {"$values": value.ravel().tolist(), **about}
            name = names.setdefault(id(value), name)
            arrays[name] = value.astype(np.int8) if value.dtype == bool else value
            return {"$array": name, **about}
        if hasattr(value, "_fields"):
            fields = {k: plain(v, f"{name}.{k}") for k, v in value._asdict().items()}
            return {"$type": type(value).__name__, "fields": fields}
        if isinstance(value, dict):
            # As pairs, so that no name of a user's can be taken for one of these marks.
            return {"$dict": plain([list(pair) for pair in value.items()], name)}
        if isinstance(value, list | tuple):
            items = [plain(v, f"{name}.{i}") for i, v in enumerate(value)]
            return {"$tuple": items} if isinstance(value, tuple) else items
        return value.item() if isinstance(value, np.generic) else value

    text = json.dumps(plain(content, kind)).encode()
    stored = {"content": np.frombuffer(text, np.uint8)} | arrays
    # In memory, since HDF5 crashes the process when a write to the disk fails.
    with h5netcdf.File(image := io.BytesIO(), "w") as file:
        file.attrs.update(pcca_kind=kind, format_version=FORMAT_VERSION, sha256=_checksum(stored))
        file.attrs["pcca_version"] = metadata.version("pcca")
        for name, array in stored.items():
            sizes = {f"{name}:{axis}": size for axis, size in enumerate(array.shape)}
            file.dimensions.update(sizes)
            file.create_variable(name, tuple(sizes), data=array)
    with replacing(path, overwrite) as scratch:
        scratch.write_bytes(image.getbuffer())


def read(path: str | os.PathLike, kind: str, types: Mapping[str, Callable]) -> tuple[int, Any]:
    """The format and the content. Only the named tuples in `types` can be made."""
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
        if isinstance(node.get("$array"), str) or (version > 1 and "$values" in node):
            values = node["$values"] if "$values" in node else stored.get(node["$array"], [])
            return np.asarray(values, node["dtype"]).reshape(node["shape"])
        if version > 1 and "$type" in node:
            return types[node["$type"]](**node["fields"])
        if version > 1 and ("$dict" in node or "$tuple" in node):
            return dict(node["$dict"]) if "$dict" in node else tuple(node["$tuple"])
        return node

    try:
        return version, json.loads(stored["content"].tobytes(), object_hook=restore)
    except (KeyError, TypeError, ValueError) as error:
        raise damaged from error


def _checksum(arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()
