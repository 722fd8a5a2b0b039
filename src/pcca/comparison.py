"""`pcca.compare`: several methods, or priors, on one data set."""

import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats

from pcca.errors import InputError, listed
from pcca.fitted import Fit
from pcca.fitting import carry_out, plan
from pcca.inference.posterior import Draws, Sites
from pcca.inference.summaries.mixing import r_hat_and_ess
from pcca.inputs import dataset, likelihoods
from pcca.inputs.source import Rows, Source
from pcca.progress import tracked
from pcca.results.prediction import Predictor
from pcca.results.quantities import effective_draws, quantities
from pcca.spec import Request, methods_for
from pcca.timing import compiling

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DRAW = ("chain", "draw")
_SETTINGS = ("model", "method", "n_components", "prior", "options", "sparse")


@dataclass(frozen=True)
class Comparison:
    """`table` has a row for each method; `fits` holds their fits of the training rows.

    `by_quantity` has a row for each correlation, coefficient or residual sd, and method. Its
    `error` is the distance from the reference's mean in the reference's sds, and `_mcse` marks a
    Monte Carlo standard error.
    """

    table: pd.DataFrame
    fits: dict[str, Fit]
    reference: str
    by_quantity: pd.DataFrame

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.5g}".format, na_rep="")
        return f"{table}\n\nErrors and ratios are relative to {self.reference}."

    def _repr_html_(self) -> str:
        return self.table.to_html(float_format="{:.5g}".format, na_rep="")

    def plot(self) -> "Figure":
        """The methods' own draws of the leading correlations and coefficients, overlaid."""
        from pcca.display.workbench import overlay

        draws = {
            name: quantities(fit._layout, _draws(fit).params) for name, fit in self.fits.items()
        }
        return overlay(draws, self.reference)

    def to_arviz(self, groups: Iterable[str] | None = None) -> dict[str, xr.DataTree]:
        """Each fit's `to_arviz()` by label, as ArviZ's `compare` and its plots take them.

        Those plots need the same chains and draws in each, so longer runs are thinned.
        """
        groups = groups if groups is None or isinstance(groups, str) else list(groups)
        trees = {name: fit.to_arviz(groups) for name, fit in self.fits.items()}
        chains, length = (min(t["posterior"].sizes[dim] for t in trees.values()) for dim in _DRAW)

        def thinned(group: xr.Dataset) -> xr.Dataset:
            if "draw" not in group.dims:
                return group
            step = group.sizes["draw"] // length
            kept = group.isel(chain=slice(chains), draw=slice(0, step * length, step))
            return kept.assign_coords(draw=np.arange(length))

        return {name: tree.map_over_datasets(thinned) for name, tree in trees.items()}


@tracked("Comparing")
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
    likelihood: Any = "auto",
    offset: Any = "auto",
    progress: bool = True,
    **settings: Any,
) -> Comparison:
    """Fit by each method, and measure its cost and its distance from a reference.

    Args:
        methods: Names of methods (default: all that suit the model and the likelihoods). Or a dict
            from a label to that fit's own `model`, `method` and `settings`.
        reference: The label to measure against (default: NUTS, else Gibbs, else the first).
        holdout: The share of rows kept from every fit, to score them on.
        likelihood: One for all the fits, or their scores could not be compared. So "auto" leaves a
            view Gaussian if one of the `methods` named cannot have its likelihood.
        settings: `n_components`, `prior`, `options` and `sparse` for all the fits.

    The other arguments are those of `pcca.fit`.
    """
    fixed = {"missing": missing, "seed": seed, "progress": progress, "offset": offset}
    runs = _runs(methods, {"model": model, **settings}, fixed)
    likelihoods.check_size(likelihood, views, covariates)
    how: dict = {"formula": formula, "id_column": id_column, "missing_values": missing_values}
    how |= likelihoods.offsets(offset)
    source = dataset.read(views, covariates, drop_incomplete=missing == "drop", **how)
    if (rows := source.rows) is None:
        raise InputError("compare needs every row in memory; pass a subset of the rows")
    runs = _alike(runs, likelihood, source, bool(methods))
    reference = reference or next((n for n in ("nuts", "gibbs") if n in runs), next(iter(runs)))
    if reference not in runs or not 0 <= holdout <= 0.5:
        raise InputError(f"reference must be one of {listed(runs)}, and holdout at most 0.5")
    held = np.random.default_rng(seed).permutation(len(rows.values)) < holdout * len(rows.values)
    source, test = source.subset(~held), rows.subset(held)
    plans = {label: plan(source, request) for label, request in runs.items()}

    fits, draws, costs = {}, {}, {}
    for label, planned in plans.items():
        with compiling() as spent:
            start = time.perf_counter()
            fits[label] = carry_out(planned, 0.9)
            draws[label] = _draws(fits[label])
            seconds = time.perf_counter() - start
        costs[label] = {"seconds": seconds - spent.seconds, "compile_seconds": spent.seconds}
    values = {name: quantities(fit._layout, draws[name].params) for name, fit in fits.items()}
    by_quantity = _by_quantity(fits, values, reference)
    densities = {name: _held_out(fit, test) for name, fit in fits.items()}
    table = {}
    for name, fit in fits.items():
        main = values[name].isel(quantity=_is_main(fit, values[name]))
        table[name] = (
            {"model": fit.settings["model"], "converged": fit.converged, **costs[name]}
            | _errors(by_quantity.xs(name, level="method"), main.quantity.values)
            | _diagnostics(fit, draws[name].stats, main.values, costs[name]["seconds"])
            | _scores(densities[name], densities[reference])
        )
    frame = pd.DataFrame.from_dict(table, "index").rename_axis("method")
    return Comparison(frame, fits, reference, by_quantity)


def _runs(methods: Any, shared: dict[str, Any], fixed: dict[str, Any]) -> dict[str, Request]:
    methods = [methods] if isinstance(methods, str) else methods or methods_for(shared["model"])
    named = methods if isinstance(methods, Mapping) else {m: {"method": m} for m in methods}
    if unknown := {key for own in (shared, *named.values()) for key in own} - set(_SETTINGS):
        raise InputError(f"compare does not take {listed(unknown)}; it takes {listed(_SETTINGS)}")
    return {label: Request(**{**shared, **own}, **fixed) for label, own in named.items()}


def _alike(runs: dict[str, Request], asked: Any, source: Source, named: bool) -> dict[str, Request]:
    """With the same likelihoods. Runs that were not `named` give way to what the data need."""
    choose = min if named else max
    links = choose((run.links for run in runs.values()), key=lambda own: len(own[0]))
    kinds = likelihoods.resolve(asked, source, *links)
    each = dict.fromkeys(source.columns, "gaussian") | kinds

    def suits(run: Request) -> bool:
        sparse = True in likelihoods.by_view(run.sparse, "sparse", list(each), False).values()
        return set(kinds.values()) <= set(run.links[0]) and (run.method == "cavi" or not sparse)

    suited = runs if named else {label: run for label, run in runs.items() if suits(run)} or runs
    return {label: replace(run, likelihood=each) for label, run in suited.items()}


def _draws(fit: Fit) -> Draws:
    return fit._result.posterior.distribution.draws()


def _is_main(fit: Fit, values: xr.DataArray) -> np.ndarray:
    """The coefficients and the supported correlations, or else each pair's first."""
    counts = fit.n_shared_by_pair.items()
    supported = [f"correlation {a}~{b} {k + 1}" for (a, b), n in counts for k in range(max(n, 1))]
    return (values.quantity.isin(supported) | (values.kind == "coef")).values


def _by_quantity(
    fits: dict[str, Fit], values: dict[str, xr.DataArray], reference: str
) -> pd.DataFrame:
    labels, tables = pd.Index(values[reference].quantity.values, name="quantity"), {}
    for name, own in values.items():
        mean, sd = own.mean(_DRAW).values, own.std(_DRAW).values
        mcse = sd / np.sqrt(effective_draws(own.values, fits[name].settings["method"]))
        table = pd.DataFrame({"mean": mean, "mean_mcse": mcse, "sd": sd}, own.quantity.values)
        # A fit with fewer factors than the reference says that the other correlations are zero.
        tables[name] = table.reindex(labels, fill_value=0.0)
    standard = tables[reference]
    spread = standard.sd.where(standard.sd > 0)
    for name, table in tables.items():
        table["error"] = (table["mean"] - standard["mean"]) / spread
        both = np.hypot(table.mean_mcse, standard.mean_mcse)
        table["error_mcse"] = (name != reference) * both / spread
        table["sd_ratio"] = table.sd / spread
    joined = pd.concat(tables, names=["method"]).swaplevel()
    return joined.reindex(pd.MultiIndex.from_product([labels, tables], names=joined.index.names))


def _errors(table: pd.DataFrame, main: np.ndarray) -> dict[str, Any]:
    """Averages over the `main` quantities, and the worst of them all."""
    usual, errors, ratios = table[table.index.isin(main)], table.error.abs(), table.sd_ratio
    return {
        "mean_error": np.sqrt((usual.error**2).mean()),
        "sd_ratio": usual.sd_ratio.median(),
        "worst_error": errors.max(),
        "worst_quantity": errors.idxmax() if errors.max() > 0 else "",
        "worst_sd_ratio": ratios.iloc[np.maximum(ratios, 1 / ratios).argmax()],
    }


def _diagnostics(fit: Fit, stats: Sites, main: np.ndarray, seconds: float) -> dict[str, Any]:
    bound = fit._result.posterior.bound
    row = {"bound": np.nan if bound is None else bound - fit._layout.log_scale}
    row |= dict.fromkeys(["r_hat", "ess_per_second", "divergences", "pareto_k"], np.nan)
    if fit.settings["method"] in ("gibbs", "nuts"):
        row["r_hat"], ess = r_hat_and_ess(main)
        row["ess_per_second"] = ess / seconds
    if "log_ratio" in stats and np.ptp(stats["log_ratio"]) > 0:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # the table itself shows a large Pareto k
            # psislw negates its input, as leave-one-out weights need.
            row["pareto_k"] = float(array_stats.psislw(-stats["log_ratio"].ravel())[1])
    if "diverging" in stats:
        row["divergences"] = stats["diverging"].sum()
    return row


def _held_out(fit: Fit, test: Rows) -> pd.Series:
    """Each row's log predictive density."""
    if not len(test.values) or fit.settings["own_likelihood"]:
        return pd.Series(dtype=float)
    others = Fit(fit._layout, fit._result, test, fit._settings, (), fit.level)
    return pd.Series(Predictor(others).log_density())


def _scores(own: pd.Series, standard: pd.Series) -> dict[str, Any]:
    """Both score the same rows, so their difference is far surer than either."""
    gain = own - standard
    return {"held_out": own.mean(), "held_out_diff": gain.mean(), "held_out_diff_se": gain.sem()}
