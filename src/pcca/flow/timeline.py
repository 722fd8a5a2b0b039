"""Putting series on one clock, with a blank step wherever a lag must not reach across."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pcca.errors import InputError, listed
from pcca.flow.trials import stacked
from pcca.inference.series.rhythm import Rhythm
from pcca.inputs import covariates as encoder
from pcca.inputs.codes import refuse_undeclared
from pcca.inputs.join import Joined, join
from pcca.inputs.structure import since_start

MAX_TRIALS = 2000
_NO_CODES = "empty those cells, as --missing-values={code} does, or rescale it if it was measured"


class Timeline(NamedTuple):
    """Arrays with a row for each step. `rhythm` has their times and trials."""

    values: dict[str, np.ndarray]
    channels: dict[str, list[str]]
    covariates: np.ndarray
    rhythm: Rhythm
    notes: list[str]


def build(series: Mapping[str, Any], covariates: Any, needed: int) -> Timeline:
    """Each series is a table indexed by time, a list or 3-D array of trials, or a table indexed
    by (trial, time). Constant and empty channels are set aside, and so are series with no
    other, unless they are among the first `needed`."""
    tables = {name: stacked(value, name) for name, value in series.items()}
    joined = join(tables, None if covariates is None else stacked(covariates, "covariates"), None)
    if len(joined.labels) < 2:
        raise InputError("the series have fewer than two time steps; pass longer ones")
    order, position, time, trial, notes = _clock(joined.labels)

    def placed(rows: np.ndarray, fill: float = np.nan) -> np.ndarray:
        out = np.full((position[-1] + 1, *rows.shape[1:]), fill)
        out[position] = rows
        return out

    values: dict[str, np.ndarray] = {}
    channels = {}
    for name, table in joined.tables.items():
        rows = joined.values(name)[order].astype(np.float64)
        if np.isinf(rows).any():
            channel = table.columns[np.isinf(rows).any(axis=0).argmax()]
            raise InputError(
                f"channel {channel!r} of {name!r} holds an infinity; correct or empty it"
            )
        refuse_undeclared(rows, table.columns, repr(name), advice=_NO_CODES)
        varies = np.fmax.reduce(rows) > np.fmin.reduce(rows)
        if not varies.any() and len(values) < needed:
            raise InputError(f"every channel of {name!r} is constant or empty; leave it out")
        if not varies.all():
            idle = listed(np.array(table.columns)[~varies])
            notes.append(f"Set aside from {name!r}, as constant or empty: {idle}.")
        # In order of name, so that the order in the input cannot reach the random numbers.
        used = [j for j in np.argsort(table.columns, kind="stable") if varies[j]]
        if used:
            values[name], channels[name] = placed(rows[:, used]), [table.columns[j] for j in used]
    if len(values) < 2:
        raise InputError("fewer than two of the groups vary; pass others")
    x = placed(_encoded(joined)[order])
    rhythm = Rhythm(placed(time, 0).astype(int), placed(trial, 0).astype(int))
    return Timeline(values, channels, x, rhythm, [*joined.notes, *notes])


def _encoded(joined: Joined) -> np.ndarray:
    frame = joined.covariates
    return encoder.learn(frame[encoder.complete_rows(frame)], None).encode(frame)


def _clock(labels: pd.Index) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, list[str]]:
    """The order that sorts the rows; then each sorted row's place, time and trial; and notes."""
    if labels.nlevels > 2:
        raise InputError("an index of several levels must be (trial, time)")
    trial = np.zeros(len(labels), int)
    if labels.nlevels == 2:
        trial, labels = (
            pd.factorize(labels.get_level_values(0), sort=True)[0],
            labels.get_level_values(1),
        )
    if trial.max() >= MAX_TRIALS:
        raise InputError(f"there are over {MAX_TRIALS:,} trials; the index must be (trial, time)")
    if labels.hasnans:
        raise InputError("some rows have no time; give them one or remove them")
    times = since_start(labels.to_series())
    order = np.lexsort((times, trial))
    times, trial, notes = times[order], trial[order], []
    same_trial, steps = np.diff(trial) == 0, np.diff(times)
    if np.any(same_trial & (np.diff(order) < 0)):
        notes.append("Sorted the rows by time.")
    step = np.median(steps[same_trial]) if same_trial.any() else 1.0
    if (close := same_trial & (steps <= 0.6 * step)).any():
        pair = listed(labels[order[[close.argmax(), close.argmax() + 1]]])
        raise InputError(
            f"the times {pair} are much closer than the usual step; remove duplicates, or resample "
            "to an even step with empty cells where nothing was measured"
        )
    gap = same_trial & (steps >= 1.4 * step)
    if gap.any():
        notes.append(f"No lag reaches across the gaps in time ({gap.sum():,}).")
    position = np.append(0, np.cumsum(1 + (gap | ~same_trial)))
    # Whole steps, though months differ in length. Trials whose times all overlap share a clock.
    first, last = np.searchsorted(trial, trial), np.searchsorted(trial, trial, "right") - 1
    time = np.append(0, np.cumsum(np.rint(steps / (step or 1))))
    late = np.rint(times[first] / (step or 1)) * (times[first].max() < times[last].min())
    return order, position, time - time[first] + late, trial, notes
