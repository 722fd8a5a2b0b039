"""What the clock alone predicts: cycles, and a response that every trial repeats.

Two series that share either predict each other, though nothing flows.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from pcca.inference.evidence.cycles import columns_used, lines, waves
from pcca.inference.linalg import TINY, basis, principal, without
from pcca.inference.series.autoregression import lagged, with_history

# The flow's own level: a missed rhythm fakes flow, and a false one costs only degrees of freedom.
_LEVEL = 0.05
# A line that is just missed at 1% (a gain of 14) moves the flow's z by 14 / sqrt(n). From here on
# that is under one, so false lines can be five times rarer.
_LONG = 200


class Rhythm(NamedTuple):
    """Each step's `time` in its `trial`, and what to take out. Each trial has its own phases."""

    time: np.ndarray
    trial: np.ndarray
    locked: bool = False
    frequencies: tuple[float, ...] = ()

    def size(self, rows: np.ndarray) -> int:
        """The degrees of freedom that it takes from these rows."""
        times = len(np.unique(self.time[rows])) - 1 if self.locked else 0
        trials = len(np.unique(self.trial[rows])) - self.locked if self.frequencies else 0
        return max(times + 2 * len(self.frequencies) * trials, 0)

    def remove(self, values: np.ndarray) -> np.ndarray:
        """Residuals of (..., step, d). Steps with a missing value stay as they are."""
        if not (self.locked or self.frequencies):
            return values
        out = np.moveaxis(values, -2, 0).copy()
        flat = out.reshape(len(out), -1)
        rows = np.flatnonzero(~np.isnan(flat).any(axis=1))
        if self.locked:
            flat[rows] = _centred(flat[rows], self.time[rows])
        starts = np.flatnonzero(np.diff(self.trial[rows])) + 1
        for own in np.split(rows, starts) if self.frequencies else []:
            cycles = waves(self.frequencies, self.time[own])
            flat[own] = without(principal(cycles - cycles.mean(axis=0))[0], flat[own])
        return np.moveaxis(out, 0, -2)


def find(series: list[np.ndarray], clock: Rhythm, covariates: np.ndarray) -> Rhythm:
    """Looks at all the series together and, if that cannot take in every channel, at each."""
    looks = [(np.hstack(series), _LEVEL / 2)]
    if looks[0][0].shape[1] > columns_used(len(clock.time)):
        looks += [(s, _LEVEL / 2 / len(series)) for s in series]
    if clock.trial.any():
        chances = (_unlocked(_beyond(covariates, s), clock) / level for s, level in looks)
        clock = clock._replace(locked=bool(min(chances) < 1))
    for values, level in looks:
        rest = _beyond(clock.remove(covariates), clock.remove(values))
        found = lines(*_side_by_side(rest, clock), level / (5 if len(rest) > _LONG else 1))
        clock = clock._replace(frequencies=(*clock.frequencies, *found))
    return clock


def _beyond(covariates: np.ndarray, values: np.ndarray) -> np.ndarray:
    both = np.column_stack([np.ones(len(values)), covariates, values])
    rows, out = ~np.isnan(both).any(axis=1), np.full(values.shape, np.nan)
    if rows.any():
        out[rows] = without(basis(both[rows, : -values.shape[1]]), values[rows])
    return out


def _centred(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), values.shape[1]))
    np.add.at(sums, labels, values)
    return values - (sums / counts[:, None])[labels]


def _unlocked(values: np.ndarray, clock: Rhythm) -> float:
    """The p-value of an analysis of variance of the innovations, by time in the trial."""
    rows = np.flatnonzero(with_history(~np.isnan(values).any(axis=1), range(3)))
    time = clock.time[rows]
    between, within = len(np.unique(time)) - 1, len(rows) - len(np.unique(time)) - 2
    if min(between, within) < 1:
        return 1.0
    steps = _centred(lagged(values, range(3), rows), clock.trial[rows]).reshape(len(rows), 3, -1)
    # Differences between trials show the dynamics whether or not there is a response.
    own = _centred(steps.reshape(len(rows), -1), time).reshape(steps.shape).T
    slopes = np.linalg.pinv(own[:, 1:] @ own[:, 1:].mT) @ (own[:, 1:] @ own[:, 0, :, None])
    whitened = principal(steps[:, 0] - np.einsum("nld,dl->nd", steps[:, 1:], slopes[..., 0]))[0]
    d, chances = whitened.shape[1], []
    # A slow response shows best in wide bins of time, and a sharp one in single steps.
    for width in 4 ** np.arange(max(1, int(np.log2(between) / 2))):
        bins, left = (
            len(np.unique(time // width)) - 1,
            np.sum(_centred(whitened, time // width) ** 2),
        )
        df = within + between - bins
        chances.append(fdtrc(d * bins, d * df, max(d - left, 0) / bins / max(left / df, TINY)))
    return min(chances) * len(chances) if d else 1.0


def _side_by_side(values: np.ndarray, clock: Rhythm) -> tuple[np.ndarray, np.ndarray]:
    """The longest trials as further columns, while there are more times than columns."""
    rows = np.flatnonzero(~np.isnan(values).any(axis=1))
    lengths = np.bincount(clock.trial[rows], minlength=1)
    longest = np.argsort(-lengths, kind="stable")[: max(1, lengths.max() // values.shape[1])]
    rows = rows[np.isin(clock.trial[rows], longest)]
    time, row = np.unique(clock.time[rows], return_inverse=True)
    out = np.zeros((len(time), len(longest), values.shape[1]))
    out[row, np.searchsorted(np.sort(longest), clock.trial[rows])] = values[rows]
    return out.reshape(len(time), len(longest) * values.shape[1]), time
