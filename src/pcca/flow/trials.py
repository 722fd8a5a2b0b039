"""Trials as one table indexed by (trial, time), whichever way their axes were given."""

from typing import Any

import numpy as np
import pandas as pd

from pcca.errors import InputError
from pcca.inputs.tables import as_frame, comes_from

_FAR = 8  # steps apart, against which neighbours are compared
_SMOOTH = 0.5  # neighbours differ by under this share of what far values do; noise gives 1
_GLANCE = 256  # values along each axis, which measure that to a few percent


def stacked(value: Any, name: str) -> Any:
    """A single series stays as it is."""
    if comes_from(value, "mne"):
        cells = np.swapaxes(value.get_data(), -1, -2)
        trials = cells if cells.ndim == 3 else [cells]
        value = [pd.DataFrame(trial, value.times, value.ch_names) for trial in trials]
    elif comes_from(value, "xarray") and "time" in value.dims and hasattr(value, "ndim"):
        others = [dim for dim in value.dims if dim != "time"]
        others.sort(key=lambda dim: str(dim).rstrip("s") not in ("trial", "epoch"))
        value = value.transpose(*others[:-1], "time", *others[-1:])
    several = isinstance(value, list | tuple) and len(value) and hasattr(value[0], "shape")
    if not (several and np.ndim(value[0])) and getattr(value, "ndim", 0) != 3:
        _check_axes(value, name, False)
        return value
    _check_axes(value[0], name, True)
    frames = [as_frame(trial, f"a trial of {name!r}", None)[0] for trial in value]
    if any(set(frame.columns) != set(frames[0].columns) for frame in frames):
        raise InputError(f"the trials of {name!r} have different channels; give each the same")
    return pd.concat(frames, keys=range(len(frames)))


def _check_axes(cells: Any, name: str, is_trial: bool) -> None:
    """Refuse a bare array whose time seems to run along its rows, as MNE's does."""
    if not isinstance(cells, np.ndarray) or cells.ndim != 2 or cells.dtype.kind not in "fiu":
        return
    some = np.array(cells[:_GLANCE, :_GLANCE], float)
    down, across = _roughness(some), _roughness(some.T)
    is_wide = is_trial and cells.shape[1] > cells.shape[0]
    if across < _SMOOTH * min(down, 1) or (is_wide and not down < _SMOOTH * min(across, 1)):
        raise InputError(
            f"{name!r} would be read as {cells.shape[0]:,} times of {cells.shape[1]:,} channels, "
            "but looks like channels by times, as MNE has them; pass np.swapaxes(data, -1, -2), "
            f"or, if the order is right, a DataFrame{' for each trial' * is_trial}"
        )


def _roughness(cells: np.ndarray) -> float:
    """How much neighbours down the columns differ, as a share of what far values do."""
    cells = cells[:, np.isfinite(cells).all(axis=0)]
    if len(cells) < 4 * _FAR or not cells.size:
        return 1.0
    # Without each row's level, or channels in order of size would seem smooth.
    cells = cells - cells.mean(axis=1, keepdims=True) * (cells.shape[1] >= 4 * _FAR)
    near, far = (np.mean((cells[lag:] - cells[:-lag]) ** 2) for lag in (1, _FAR))
    return float(near / far) if far > 0 else 1.0
