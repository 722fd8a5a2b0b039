"""What `transfer_entropy` and `flow_network` share: checks, stationarity and the choice of lags."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from pcca.errors import InputError, listed
from pcca.flow.measure import Flows, Setup, measure
from pcca.flow.paper import paper_bits
from pcca.flow.series import Series
from pcca.inference.series import granger
from pcca.inference.series.autoregression import lagged

MODELS = ("auto", "ppcca", "gspcca")
TRENDS = ("auto", "difference", "ignore")
_MOST_LAGS_TRIED = 8
_SIGNS = {
    "trend": "a trend",
    "unit_root": "a unit root, or nearly",
    "offsets": "levels that differ by trial",
}


class Request(NamedTuple):
    """The user's choices. A lag count is a whole number or "auto"."""

    source_lags: Any
    target_lags: Any
    model: str
    trends: str
    seed: int

    def check(self) -> None:
        for lags in self[:2]:
            if lags != "auto" and not (isinstance(lags, Integral) and int(lags) >= 1):
                raise InputError(f"lags must be a whole number from 1 up, or 'auto', not {lags!r}")
        if self.model not in MODELS or self.trends not in TRENDS:
            raise InputError(
                f"model must be one of {listed(MODELS)}, and trends one of {listed(TRENDS)}"
            )

    def screen(self, series: Iterable[Series]) -> list[str]:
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
        setup = Setup(target, given, 1, 1, self.model != "ppcca", trend, offsets)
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


def _own_order(setup: Setup, rows: np.ndarray) -> Setup:
    """By Akaike's criterion on the leading components. Too few own lags would fake flow."""
    own, scores = (
        setup.target.components[:, : max(1, min(5, len(rows) // (5 * setup.target_lags)))],
        [],
    )
    for lags in range(1, setup.target_lags + 1):
        known = np.hstack([setup.exogenous()[rows], lagged(own, range(1, lags + 1), rows)])
        basis = granger.condition(own[rows], known).known
        rest = own[rows] - basis @ (basis.T @ own[rows])
        df = max(len(rows) - basis.shape[1] - own.shape[1], 1)
        scores.append(np.linalg.slogdet(rest.T @ rest)[1] + 2 * own.shape[1] * basis.shape[1] / df)
    return setup._replace(target_lags=int(np.argmin(scores)) + 1)
