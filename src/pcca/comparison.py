"""`pcca.compare`: several methods, or priors, on one data set."""

import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats

from pcca.errors import InputError, listed
from pcca.fitted import Fit
from pcca.fitting import carry_out, plan
from pcca.inference.data.digest import Digest
from pcca.inference.posterior import Draws
from pcca.inference.summaries.conditional import condition
from pcca.inference.summaries.mixing import r_hat_and_ess
from pcca.inputs import dataset
from pcca.inputs.dataset import Rows
from pcca.results.export import identified
from pcca.results.prediction import log_scales
from pcca.spec import Request, methods_for
from pcca.timing import compiling

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DRAW = ("chain", "draw")
_SETTINGS = ("model", "method", "n_components", "prior", "options")


@dataclass(frozen=True)
class Comparison:
    """`table` has a row for each method; `fits` holds their fits of the training rows."""

    table: pd.DataFrame
    fits: dict[str, Fit]
    reference: str

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.5g}".format, na_rep="")
        return f"{table}\n\nErrors and ratios are relative to {self.reference}."

    def _repr_html_(self) -> str:
        return self.table.to_html(float_format="{:.5g}".format, na_rep="")

    def plot(self) -> "Figure":
        """The methods' own draws of the leading correlations and coefficients, overlaid."""
        from pcca.display.plots import overlay

        draws = {name: _quantities(fit, _draws(fit)) for name, fit in self.fits.items()}
        return overlay(draws, self.reference)


def compare(
    views: Any,
    covariates: Any = None,
    *,
    model: str | Callable[..., Any] = "auto",
    methods: Iterable[str] | Mapping[str, Mapping[str, Any]] | None = None,
    reference: str | None = None,
    holdout: float = 0.2,
    seed: int = 0,
    formula: str | None = None,
    id_column: str | None = None,
    missing: str = "drop",
    missing_values: Any = None,
    progress: bool = True,
    **settings: Any,
) -> Comparison:
    """Fit by each method, and measure its cost and its distance from a reference.

    Args:
        methods: Names of methods (default: all that suit the model). Or a dict from a label to
            that fit's own `model`, `method`, `n_components`, `prior` and `options`.
        reference: The label to measure against (default: NUTS, else Gibbs, else the first).
        holdout: The share of rows kept from every fit, to score them on.
        settings: `n_components`, `prior` and `options` for all the fits.

    The other arguments are those of `pcca.fit`.
    """
    fixed = {"missing": missing, "seed": seed, "progress": progress}
    runs = _runs(methods, {"model": model, **settings}, fixed)
    reference = reference or next((n for n in ("nuts", "gibbs") if n in runs), next(iter(runs)))
    if reference not in runs or not 0 <= holdout <= 0.5:
        raise InputError(f"reference must be one of {listed(runs)}, and holdout at most 0.5")
    how: dict = {"formula": formula, "id_column": id_column, "missing_values": missing_values}
    source = dataset.read(views, covariates, drop_incomplete=missing == "drop", **how)
    if (rows := source.rows) is None:
        raise InputError("compare needs every row in memory; pass a subset of the rows")
    held = np.random.default_rng(seed).permutation(len(rows.values)) < holdout * len(rows.values)
    train, test = rows.subset(~held), rows.subset(held)
    source = source._replace(digest=Digest(train.values), rows=train)
    plans = {label: plan(source, request) for label, request in runs.items()}

    fits, draws, costs = {}, {}, {}
    for label, planned in plans.items():
        with compiling() as spent:
            start = time.perf_counter()
            fits[label] = carry_out(planned, 0.9)
            draws[label] = _draws(fits[label])
            seconds = time.perf_counter() - start
        costs[label] = {"seconds": seconds - spent.seconds, "compile_seconds": spent.seconds}
    standard = _quantities(fits[reference], draws[reference])
    table = {name: _row(fits[name], draws[name], costs[name], standard, test) for name in fits}
    return Comparison(pd.DataFrame.from_dict(table, "index").rename_axis("method"), fits, reference)


def _runs(methods: Any, shared: dict[str, Any], fixed: dict[str, Any]) -> dict[str, Request]:
    methods = [methods] if isinstance(methods, str) else methods or methods_for(shared["model"])
    named = methods if isinstance(methods, Mapping) else {m: {"method": m} for m in methods}
    if unknown := {key for own in (shared, *named.values()) for key in own} - set(_SETTINGS):
        raise InputError(f"compare does not take {listed(unknown)}; it takes {listed(_SETTINGS)}")
    return {label: Request(**{**shared, **own}, **fixed) for label, own in named.items()}


def _draws(fit: Fit) -> Draws:
    return fit._result.posterior.distribution.draws()


def _quantities(fit: Fit, draws: Draws) -> xr.DataArray:
    """Draws of the supported correlations and all coefficients: (chain, draw, quantity)."""
    layout, shown = fit._layout, [np.arange(max(n, 1)) for n in fit.n_shared_by_pair.values()]
    variables, coords = identified(layout, draws.params, shown)
    labels = [f"correlation {pair}" for pair in coords["pair"]]
    terms = layout.effects.features
    labels += [f"{v.name}: {f} on {x}" for v in layout.views for f in v.features for x in terms]
    kept = [v for name, (_, v) in variables.items() if not name.startswith("residual_sd_")]
    values = np.concatenate([v.reshape(*v.shape[:2], -1) for v in kept], axis=-1)
    return xr.DataArray(values, {"quantity": labels}, ("chain", "draw", "quantity"))


def _row(fit: Fit, draws: Draws, cost: dict, standard: xr.DataArray, test: Rows) -> dict[str, Any]:
    own, stats, bound = _quantities(fit, draws), draws.stats, fit._result.posterior.bound
    spread = standard.std(_DRAW)
    row = {"model": fit.settings["model"], "converged": fit.converged, **cost}
    row["bound"] = np.nan if bound is None else bound - fit._layout.log_scale
    errors = (own.mean(_DRAW) - standard.mean(_DRAW)) / spread
    row["mean_error"] = float(np.sqrt((errors**2).mean()))
    row["sd_ratio"] = float((own.std(_DRAW) / spread).median())
    row |= dict.fromkeys(["r_hat", "ess_per_second", "divergences", "pareto_k", "held_out"], np.nan)
    if fit.settings["method"] in ("gibbs", "nuts"):
        row["r_hat"], ess = r_hat_and_ess(own.values)
        row["ess_per_second"] = ess / cost["seconds"]
    if "log_ratio" in stats and np.ptp(stats["log_ratio"]) > 0:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # the table itself shows a large Pareto k
            # psislw negates its input, as leave-one-out weights need.
            row["pareto_k"] = float(array_stats.psislw(-stats["log_ratio"].ravel())[1])
    if "diverging" in stats:
        row["divergences"] = stats["diverging"].sum()
    if len(test.values) and not fit.settings["own_likelihood"]:
        x, ys = fit._layout.standardise(test.values)
        density = condition(fit._result.predictive, x, ys).predictive_density()
        row["held_out"] = np.mean(density - log_scales(fit._layout, ys))
    return row
