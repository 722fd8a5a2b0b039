"""`pcca.transfer_entropy`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pcca.flow.measure import Flows, Setup
from pcca.flow.plan import Request
from pcca.flow.series import Series
from pcca.inference.linalg import without
from pcca.inference.series.autoregression import lagged
from pcca.options import check_level
from pcca.progress import tracked

REDUCED = (
    "The series are short for so many channels, so only their leading principal components were "
    "used; flow through the rest is not seen."
)


@dataclass(frozen=True)
class TransferEntropy:
    """What a source's past adds to the prediction of a target's present.

    Attributes:
        bits: The estimate, for each step, between `lower` and `upper`.
        p_value: Of the hypothesis that nothing flows.
        n_dimensions: How many dimensions carry the flow.
        channels: Each channel's correlation with each of those dimensions, strongest first.
        n_steps: How many time steps had every value needed.
    """

    bits: float
    lower: float
    upper: float
    p_value: float
    n_dimensions: int
    channels: pd.DataFrame
    source_lags: int
    target_lags: int
    n_steps: int
    level: float
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        head = (
            f"{self.bits:.3f} bits a step ({self.level:.0%} interval {self.lower:.3f} to "
            f"{self.upper:.3f}), p = {self.p_value:.2g}\nDimensions: {self.n_dimensions}. Steps: "
            f"{self.n_steps:,}. Lags: source {self.source_lags}, target {self.target_lags}."
        )
        return "\n".join([head, *self.notes])


@tracked("Measuring the flow")
def transfer_entropy(
    source: Any,
    target: Any,
    *,
    lags: int | str = 1,
    given: Any = None,
    model: str = "auto",
    seed: int = 0,
    source_lags: int | str | None = None,
    target_lags: int | str | None = None,
    covariates: Any = None,
    trends: str = "auto",
    level: float = 0.9,
    progress: bool = True,
) -> TransferEntropy:
    """Measure the information that flows from one group of channels to another.

    Args:
        source: A table with a row for each time step, or several trials: a list of tables, an
            array (trial, time, channel), or a table indexed by (trial, time).
        target: Likewise. Tables with an index are matched and ordered by it.
        lags: How many past steps to use, or "auto".
        given: A series, or a dict of them, whose past is conditioned on like the target's own.
        model: "auto"; "ppcca" for the classical plug-in; "gspcca" for the paper's measure.
        seed: Fixes the surrogates.
        source_lags: Overrides `lags` for the source.
        target_lags: Overrides `lags` for the target and `given`.
        covariates: Exogenous values whose present is conditioned on, such as the season.
        trends: "auto" looks for trends, unit roots, cycles and responses locked to the trial;
            "difference" does so in each step's change; "ignore" takes the series as they are.
        level: Of the interval.
        progress: Show a line on standard error during long work.
    """
    own = (lags if value is None else value for value in (source_lags, target_lags))
    request = Request(next(own), next(own), model, trends, seed)
    request.check()
    check_level(level)
    others = {} if given is None else {"given": given}
    if isinstance(given, Mapping):
        others = {f"given {name}": value for name, value in given.items()}
    groups = {"source": source, "target": target, **others}
    request, series, notes = request.prepare(groups, covariates, needed=2)
    setup = request.setup(series[0], series[1], tuple(series[2:]))
    rows = setup.rows(series[0])
    flows, setup = request.run(setup, series[:1], rows)
    lower, upper = limits(flows, level)
    p_values = flows.p_values[0]
    dimensions = int(np.cumprod(p_values <= np.where(np.arange(len(p_values)), 0.01, 0.05)).sum())
    return TransferEntropy(
        float(flows.bits[0]),
        float(lower[0]),
        float(upper[0]),
        float(p_values[0]),
        dimensions,
        _channels(setup, series[0], rows, flows, dimensions),
        setup.source_lags,
        setup.target_lags,
        len(rows),
        level,
        (*notes, *[REDUCED] * flows.reduced),
    )


def limits(flows: Flows, level: float) -> tuple[np.ndarray, np.ndarray]:
    """An interval about the unbiased value, stretched to hold the estimate."""
    half = ndtri((1 + level) / 2) * flows.sd
    upper = np.maximum(flows.centre, 0) + (half if flows.bounded else np.inf)
    return np.clip(flows.centre - half, 0, flows.bits), np.maximum(upper, flows.bits)


def _channels(
    setup: Setup, source: Series, rows: np.ndarray, flows: Flows, count: int
) -> pd.DataFrame:
    known, present = flows.target.known, flows.target.present
    left, _, right = np.linalg.svd(flows.bases[0].T @ present)
    # Each side is set against the other side's variate, which has no reason to favour a channel.
    sides = [
        ("source", source, range(1, setup.source_lags + 1), present @ right[:count].T),
        ("target", setup.target, range(1), flows.bases[0] @ left[:, :count]),
    ]
    records = []
    for side, series, lags, variates in sides:
        rest = without(known, lagged(series.values, lags, rows))
        values = rest.T @ variates / np.maximum(np.linalg.norm(rest, axis=0), 1e-6)[:, None]
        cells = [(channel, lag) for lag in lags for channel in series.channels]
        for k in range(count):
            records += [
                (k + 1, side, *cells[j], values[j, k]) for j in np.argsort(-np.abs(values[:, k]))
            ]
    table = pd.DataFrame(records, columns=["dimension", "side", "channel", "lag", "correlation"])
    return table.sort_values("dimension", kind="stable", ignore_index=True)
