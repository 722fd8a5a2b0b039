"""Files that know their columns' types: Parquet, Stata, SPSS, AnnData and MuData."""

import warnings
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from pcca.errors import InputError
from pcca.inputs.tables import as_frame

UNNAMED = "column1"  # what a first column without a name is called
SURVEYS = {".dta": "read_dta", ".sav": "read_sav", ".zsav": "read_sav"}
ANNOTATED = {".h5ad": "anndata", ".h5mu": "mudata"}


def _library(name: str, path: Path) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise InputError(f"{path.name} needs another package: pip install {name}") from None


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """An index becomes the first columns, unless it only counts the rows."""
    if frame.index.names == [None]:
        if isinstance(frame.index, pd.RangeIndex) and frame.index.equals(pd.RangeIndex(len(frame))):
            return frame
        frame = frame.rename_axis(UNNAMED)
    return frame.reset_index(drop=all(name in frame for name in frame.index.names))


def parquet(path: Path, cells: int | None) -> Iterator[pd.DataFrame]:
    """A file, or a folder of parts whose subfolders may be named column=value."""
    import pyarrow.dataset as ds

    try:
        data = ds.dataset(path, format="parquet", partitioning="hive" if path.is_dir() else None)
        if not data.files:
            raise InputError(f"{path.name} is a folder without Parquet files; name a file")
        parts = [data.to_table()] if cells is None else _pieces(data, cells)
        for part in parts:
            frame = _with_index(part.to_pandas()).rename(columns=str)
            decimals = [field.name for field in part.schema if pa.types.is_decimal(field.type)]
            yield frame.astype(dict.fromkeys(decimals, float)) if decimals else frame
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path.name} cannot be read as Parquet: {error}") from None


def _pieces(data: Any, cells: int) -> Iterator[pa.RecordBatch]:
    """Read without looking ahead, which would hold whole row groups in memory."""
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq

    for fragment in data.get_fragments():
        keys = ds.get_partition_keys(fragment.partition_expression)
        with pq.ParquetFile(fragment.path, pre_buffer=False, buffer_size=1 << 16) as file:
            for batch in file.iter_batches(max(1, cells // len(data.schema)), use_threads=False):
                for name in keys.keys() - set(batch.schema.names):
                    batch = batch.append_column(name, pa.repeat(keys[name], len(batch)))
                yield batch


def survey(path: Path, is_covariate: Callable[[str], bool]) -> pd.DataFrame:
    """Value labels make a covariate a category. In a view, such as of ratings, the codes stay."""
    library = _library("pyreadstat", path)
    try:
        frame, about = getattr(library, SURVEYS[path.suffix.lower()])(str(path))
    except (library.ReadstatError, library.PyreadstatError) as error:
        raise InputError(f"{path.name} cannot be read: {error}; save it again") from None
    for name, labels in about.variable_value_labels.items():
        if is_covariate(name) and frame[name].dropna().isin(list(labels)).all():
            frame[name] = pd.Categorical(frame[name].map(labels), [*dict.fromkeys(labels.values())])
    return frame


def annotated(path: Path) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    """Each modality's X, and `obs`, with the names of the rows first."""
    kind = path.suffix.lower()
    library = _library(ANNOTATED[kind], path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # meant for the libraries' own users
            data = getattr(library, f"read_{kind[1:]}")(path)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path.name} cannot be read: {error}; save it again") from None
    views = dict(data.mod) if kind == ".h5mu" else {path.stem: data}
    obs = data.obs
    for view in views.values():
        obs = obs.join(view.obs[view.obs.columns.difference(obs.columns)])
    frames = {name: as_frame(view, path.name, None)[0] for name, view in views.items()}
    frames = {name: _with_index(frame.rename_axis("obs_names")) for name, frame in frames.items()}
    return frames, _with_index(obs.rename_axis("obs_names"))
