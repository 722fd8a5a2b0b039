"""One group of channels, ready to be a source, a target or a condition."""

from functools import cached_property

import numpy as np

from pcca.errors import InputError, listed
from pcca.flow.timeline import Timeline
from pcca.inference.linalg import RANK_TOLERANCE, TINY, principal
from pcca.inference.series import autoregression

_SURROGATES = 40
_LEAST_STEPS = 8


class Series:
    """`values` are standardised channels less the rhythm, and `components` the same on their
    principal axes."""

    def __init__(self, timeline: Timeline, name: str, difference: bool, seed: int) -> None:
        raw = timeline.values[name]
        self.raw = np.diff(raw, axis=0, prepend=np.nan) if difference else raw
        self.name, self.channels, self.seed = name, timeline.channels[name], seed
        self.timeline, self.complete = timeline, np.asarray(~np.isnan(self.raw).any(axis=1))
        if autoregression.with_history(self.complete, range(2)).sum() < _LEAST_STEPS:
            gaps = np.isnan(raw).sum(axis=0) - np.isnan(raw).all(axis=1).sum()
            worst = [self.channels[j] for j in np.argsort(-gaps) if gaps[j]]
            raise InputError(
                f"{name!r} has under {_LEAST_STEPS} consecutive pairs of complete steps, too "
                "few for any number of lags; pass a longer series"
                + (
                    f", or leave out the channels with most gaps: {listed(worst, 3)}"
                    if worst
                    else ""
                )
            )
        kept = self.raw[self.complete]
        self.scale = np.maximum(kept.std(axis=0), TINY)
        self.values = steady(timeline, (self.raw - kept.mean(axis=0)) / self.scale)
        vectors, spread = principal(self.values[self.complete])
        self.axes = self.values[self.complete].T @ (vectors / spread)
        if not len(spread):
            self.axes = np.zeros((len(self.channels), 1))
        self.components = self.values @ self.axes
        self._surrogates: dict[tuple[bool, bool], np.ndarray] = {}
        self._scatter: tuple[tuple, np.ndarray] | None = None

    @property
    def rank(self) -> int:
        return self.components.shape[1]

    @cached_property
    def signs(self) -> autoregression.Signs:
        return autoregression.signs(
            self.values, self.timeline.rhythm.time, terms(self.timeline, False, True)
        )

    @cached_property
    def drifts(self) -> bool:
        return bool(np.any(self.signs.trend | self.signs.unit_root))

    def flagged(self, sign: str) -> list[str]:
        return [
            c for c, found in zip(self.channels, getattr(self.signs, sign), strict=True) if found
        ]

    def surrogates(self, trend: bool, offsets: bool) -> np.ndarray:
        """Two stacks of unrelated stand-ins for `components`, with the same autocorrelation.

        Modelling each channel by itself understates a persistent common factor, and modelling
        each principal component understates many independent slow channels. So both are used.
        """
        if (trend, offsets) not in self._surrogates:
            rng, known = np.random.default_rng(self.seed), terms(self.timeline, trend, offsets)
            stacks = [
                self.timeline.rhythm.remove(
                    autoregression.surrogates(values, known, _SURROGATES, rng) @ axes
                ).mT
                for values, axes in [(self.values, self.axes), (self.components, np.eye(self.rank))]
            ]
            self._surrogates[trend, offsets] = np.array(stacks, order="C").mT
        return self._surrogates[trend, offsets]

    def scatter(self, trend: bool, offsets: bool, lags: range, rows: np.ndarray) -> np.ndarray:
        """The cross-products of each surrogate's past, which most targets have in common."""
        key, stacks = (trend, offsets, lags, rows.tobytes()), self.surrogates(trend, offsets)
        if self._scatter and self._scatter[0] == key:
            return self._scatter[1]
        pasts = (autoregression.lagged(one, lags, rows) for stack in stacks for one in stack)
        found = np.array([past.T @ past for past in pasts])
        found = found.reshape(*stacks.shape[:2], *found.shape[1:])
        self._scatter = (key, found) if found.size <= stacks.size else None
        return found


def steady(timeline: Timeline, values: np.ndarray) -> np.ndarray:
    """Columns without the rhythm; zero, not rounding error, if they were nothing else."""
    rest = timeline.rhythm.remove(values)
    return rest * (np.nansum(rest**2, axis=0) > RANK_TOLERANCE**2 * np.nansum(values**2, axis=0))


def terms(timeline: Timeline, trend: bool, offsets: bool) -> np.ndarray:
    """A level, overall or for each trial, and perhaps a linear trend."""
    trial = timeline.rhythm.trial * offsets
    levels = trial[:, None] == np.arange(trial.max() + 1)
    return np.column_stack([levels, *[timeline.rhythm.time] * trend]).astype(float)
