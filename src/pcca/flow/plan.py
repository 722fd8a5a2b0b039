"""What `transfer_entropy` and `flow_network` share: checks, stationarity and the choice of lags."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from pcca.errors import InputError, listed
from pcca.flow import timeline
from pcca.flow.measure import Flows, Setup, measure
from pcca.flow.paper import paper_bits
from pcca.flow.series import Series, steady
from pcca.inference.linalg import basis, without
from pcca.inference.series import rhythm
from pcca.inference.series.autoregression import lagged

MODELS = ("auto", "ppcca", "gspcca")
TRENDS = ("auto", "difference", "ignore")
_MOST_LAGS_TRIED = 8
# Channels saved to four digits keep an exact relation only to about this share of their spread.
_ROUNDING = 1e-3
_SIGNS = {
    "trend": "a trend",
    "unit_root": "a unit root, or nearly",
    "offsets": "levels that differ by trial",
}


class Request(NamedTuple):
    """The user's choices. A lag count is a whole number or "auto".

    `relations` has each series' rows of the weights with which the channels sum to zero.
    """

    source_lags: Any
    target_lags: Any
    model: str
    trends: str
    seed: int
    relations: Mapping[str, np.ndarray] = {}

    def check(self) -> None:
        for lags in self[:2]:
            if lags != "auto" and not (isinstance(lags, Integral) and int(lags) >= 1):
                raise InputError(f"lags must be a whole number from 1 up, or 'auto', not {lags!r}")
        if self.model not in MODELS or self.trends not in TRENDS:
            raise InputError(
                f"model must be one of {listed(MODELS)}, and trends one of {listed(TRENDS)}"
            )

    def prepare(
        self, groups: Mapping[str, Any], covariates: Any, needed: int
    ) -> tuple["Request", list[Series], list[str]]:
        """The series on one clock, without their rhythm if the model allows for it; and notes."""
        clock, difference = timeline.build(groups, covariates, needed), self.trends == "difference"
        series, notes = [Series(clock, n, difference, self.seed) for n in clock.values], clock.notes
        found = clock.rhythm
        if self.trends != "ignore":
            found = rhythm.find([one.values for one in series], found, clock.covariates)
        periods = ", ".join(f"{1 / f:.3g}" for f in sorted(found.frequencies))
        words = [f"cycles of {periods} steps"] * bool(periods)
        text = " and ".join(words + ["a response locked to the trial"] * found.locked)
        if text and self.model == "auto":
            clock = clock._replace(rhythm=found)
            clock = clock._replace(covariates=steady(clock, clock.covariates))
            series = [Series(clock, name, difference, self.seed) for name in clock.values]
        notes += self._screen(series)
        if text and self.model == "auto":
            notes.append(f"Allowed for {text}.")
            if spent := [one.name for one in series if not one.axes.any()]:
                notes.append(f"Nothing else is left of {listed(spent)}; see trends='ignore'.")
        elif text:
            notes.append(f"Flow may be false: only model='auto' allows for {text}.")
        relations = _relations(series)
        if relations:
            notes.append(
                f"Channels of {listed(list(relations))} are combinations of each other, as after "
                "an average reference; what they repeat is counted once."
            )
        # Between just two series it is a copy, and a copy of what is given does add nothing.
        return self._replace(relations=relations if len(relations) > 2 else {}), series, notes

    def _others(self, given: tuple[Series, ...], steps: int) -> np.ndarray:
        """The given channels, less the sums of them that would give the source away."""
        free = [one.components for one in given if one.name not in self.relations]
        if tied := [one for one in given if one.name in self.relations]:
            # In the channels' own units, so that what is kept are their contrasts.
            sums = basis(np.vstack([self.relations[s.name] / s.scale[:, None] ** 2 for s in tied]))
            contrasts = np.linalg.qr(sums, mode="complete")[0][:, sums.shape[1] :]
            free.append(np.hstack([one.values for one in tied]) @ contrasts)
        return np.hstack([np.empty((steps, 0)), *free])

    def _screen(self, series: list[Series]) -> list[str]:
        """Notes on what would fake flow. The default model copes with it; the others refuse it."""
        found = [
            f"{words} in {one.name!r} ({listed(one.flagged(sign), 3)})"
            for one in series
            for sign, words in _SIGNS.items()
            if self.trends != "ignore" and one.flagged(sign)
        ]
        text = "; ".join(found[:4]) + (f"; and {len(found) - 4:,} more" if len(found) > 4 else "")
        if found and self.model != "auto":
            raise InputError(
                f"model {self.model!r} would see false flow, as there is {text}. Use "
                "model='auto' or trends='difference', or trends='ignore' if they are stationary"
            )
        return [f"Allowed for {text}."] if found else []

    def setup(self, source: Series, target: Series, given: tuple[Series, ...]) -> Setup:
        """With "auto", the target's lags are chosen here, and the source's are the most to try."""
        involved = () if self.trends == "ignore" else (source, target, *given)
        trend, offsets = (
            any(s.drifts for s in involved),
            any(s.signs.offsets.any() for s in involved),
        )
        others = self._others(given, len(target.values))
        setup = Setup(target, given, others, 1, 1, self.model != "ppcca", trend, offsets)
        if "auto" in self[:2]:
            most = max(1, min(setup.most_lags(source, 3 * _MOST_LAGS_TRIED) // 3, _MOST_LAGS_TRIED))
            setup = setup._replace(source_lags=most, target_lags=most)
        if self.source_lags != "auto":
            setup = setup._replace(source_lags=int(self.source_lags))
        if self.target_lags != "auto":
            setup = setup._replace(target_lags=int(self.target_lags))
        setup.check(source)
        return _own_order(setup, setup.rows(source)) if self.target_lags == "auto" else setup

    def run(self, setup: Setup, sources: list[Series], rows: np.ndarray) -> tuple[Flows, Setup]:
        """With the source's lags on "auto", there must be one source."""
        if self.source_lags == "auto":
            tried = [setup._replace(source_lags=lags + 1) for lags in range(setup.source_lags)]
            results = [(measure(one, sources, rows), one) for one in tried]
            flows, setup = min(
                results, key=lambda pair: (pair[0].p_values[0, 0], -pair[0].centre[0])
            )
            # Keeping the best of several tests costs a Bonferroni correction.
            flows = flows._replace(p_values=np.minimum(flows.p_values * len(tried), 1))
        else:
            flows = measure(setup, sources, rows)
        if self.model == "gspcca":
            flows = flows._replace(
                bits=np.array([paper_bits(setup, s, rows, self.seed) for s in sources])
            )
        return flows, setup


def _relations(series: list[Series]) -> dict[str, np.ndarray]:
    rows = np.flatnonzero(np.all([one.complete for one in series], axis=0))
    values = np.hstack([one.values[rows] for one in series])
    if len(rows) - series[0].timeline.rhythm.size(rows) < 2 * values.shape[1]:
        return {}  # so few rows would make any channels look related
    values -= values.mean(axis=0)
    squares, vectors = np.linalg.eigh(values.T @ values)
    weights = (
        vectors[:, squares < _ROUNDING**2 * len(rows)] * np.any(values, axis=0, keepdims=True).T
    )
    weights[np.abs(weights) < _ROUNDING] = 0
    parts = np.split(weights, np.cumsum([len(one.channels) for one in series])[:-1])
    return {one.name: part for one, part in zip(series, parts, strict=True) if part.any()}


def _own_order(setup: Setup, rows: np.ndarray) -> Setup:
    """By Akaike's criterion on the leading components. Too few own lags would fake flow."""
    n, scores = len(rows) - setup.target.timeline.rhythm.size(rows), []
    own = setup.target.components[:, : max(1, min(5, n // (5 * setup.target_lags)))]
    for lags in range(1, setup.target_lags + 1):
        known = np.hstack([setup.exogenous()[rows], lagged(own, range(1, lags + 1), rows)])
        span = basis(known)
        rest, df = without(span, own[rows]), max(n - span.shape[1] - own.shape[1], 1)
        scores.append(np.linalg.slogdet(rest.T @ rest)[1] + 2 * own.shape[1] * span.shape[1] / df)
    return setup._replace(target_lags=int(np.argmin(scores)) + 1)
