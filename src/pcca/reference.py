"""Fitting the declarative models, and users' own, with NumPyro's SVI and NUTS."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro.infer import autoguide, init_to_value

from pcca import methods
from pcca.analysis import Analysis
from pcca.dataset import Rows
from pcca.errors import InputError
from pcca.inference import cavi, nuts, sites, svi
from pcca.inference.compress import contrasts
from pcca.inference.guide import Guide
from pcca.inference.params import Draws, Params, average, flatten
from pcca.inference.problem import pose
from pcca.job import Job, Outcome
from pcca.layout import Layout
from pcca.models.generative import MODELS, Model, collapsed, gaussian

_FULL_RANK_UP_TO = 200


class NumPyroParts(NamedTuple):
    """`model(*arguments)` and `guide(*arguments)`, for `Trace_ELBO`, `SVI` and `Predictive`.

    `arguments` are (x, widths, n_components, ys): N - 1 contrasts of the standardised rows,
    with the columns that `columns` names. On them the guide's ELBO is `bound`.
    """

    model: Callable[..., None]
    guide: Callable[..., None]
    arguments: tuple
    columns: dict[str, list[str]]
    bound: float


def declared(job: Job) -> Callable[..., Any]:
    """The job's model, with its hyperparameters."""
    model = job.custom or MODELS[job.model]
    return replace(model, hyper=model.hyper or job.hyper) if isinstance(model, Model) else model


def numpyro_parts(results: Any, layout: Layout, rows: Rows | None) -> NumPyroParts:
    fresh = isinstance(results, Analysis) and rows is not None and rows.whole
    if not (fresh and rows and results.outcome.state) or results.job.data.gaps:
        raise InputError(
            "a guide needs a built-in Bayesian model, freshly fitted to complete data "
            "that fit in memory; refit with method='cavi' and missing='drop'"
        )
    job, state = results.job, results.outcome.state
    x, ys = layout.standardise(rows.values)
    with jax.enable_x64(True):
        latent = cavi.latent(pose(job.data, job.kind, job.hyper), state.views)
    guide = Guide(jax.tree.map(np.array, state.views), jax.tree.map(np.array, latent), job.kind)
    arguments = (
        contrasts(x),
        job.data.widths,
        results.outcome.n_components,
        list(map(contrasts, ys)),
    )
    columns = {b.name: [b.columns[j] for j in b.used] for b in (layout.covariates, *layout.views)}
    return NumPyroParts(declared(job), guide, arguments, columns, results.outcome.bound)


def run(job: Job, start: Outcome, layout: Layout, rows: Rows | None) -> Outcome:
    """`start` is a closed-form fit, which supplies the number of factors and starting values."""
    model, k = declared(job), start.n_components
    conjugate = job.model not in ("custom", "ppcca")
    if job.method == "svi" and conjugate and job.options.guide is None:
        return _mean_field(job, model, k)
    if job.custom and job.n_components is None and start.state is not None:
        k = min(k, int(start.state.active(job.p, job.data.widths).sum()) + 1)
        start = methods.ascend(job._replace(n_components=k))

    # Gaussian rows compress and their z integrates out; any other likelihood needs the rows.
    compresses = isinstance(model, Model) and model.likelihood is gaussian
    if isinstance(model, Model) and compresses:
        model = replace(model, likelihood=partial(collapsed, job.data.n))
        x, ys = job.data.x, list(job.data.ys)
    elif rows is not None and rows.whole:
        x, ys = layout.standardise(rows.values)
        x = np.column_stack([x, np.ones(len(x))])
    else:
        raise InputError("a likelihood of your own needs every row in memory; fit a subset")
    arguments = (x, job.data.widths, max(k, 1), ys)
    values = _starting_values(job, model, arguments, start, compresses)
    fitter = _nuts if job.method == "nuts" else _autoguide
    drawn, stats, objective, converged, kind = fitter(job, model, arguments, values)

    params = sites.to_params(drawn, len(ys), x.shape[1])
    draws = Draws(params, kind, sites.log_prior(model, arguments, drawn), stats)
    draws = (
        methods.with_means(job, draws)
        if compresses
        else draws._replace(params=_ones_as_mean(params))
    )
    return Outcome(
        average(flatten(draws.params)),
        objective,
        converged,
        k,
        start.state if conjugate else None,
        draws,
        bound=float(stats["log_ratio"].mean()) if "log_ratio" in stats else None,
        pointwise=None
        if compresses
        else partial(sites.pointwise, model, arguments, drawn, job.seed),
    )


def _ones_as_mean(params: Params) -> Params:
    return tuple(
        v._replace(mean=v.coefficients[..., -1], coefficients=v.coefficients[..., :-1])
        for v in params
    )


def check_sites(model: Callable, arguments: tuple) -> dict[str, Any]:
    """The shapes of a model's sites, which must include the weights and the noise."""
    x, widths, k, _ = arguments
    shapes = {name: site.shape for name, site in sites.trace(model, arguments).items()}
    for m, d in enumerate(widths):
        weights = (d, x.shape[1] + k)
        if shapes.get(f"w_{m}") != weights or shapes.get(f"noise_{m}") not in [(d,), (d, d)]:
            raise InputError(
                f"the model needs a site 'w_{m}' of shape {weights} and a site 'noise_{m}' of "
                f"shape {(d,)} or {(d, d)}; record them with numpyro.deterministic"
            )
    return shapes


def _starting_values(
    job: Job, model: Callable, arguments: tuple, start: Outcome, compresses: bool
) -> sites.Sites:
    shapes, values = check_sites(model, arguments), {}
    for name, value in sites.from_fit(start.estimate, start.state).items():
        if not compresses and name.startswith(("w_", "alpha_")):
            value = np.insert(value, job.p, name.startswith("alpha_"), axis=-1)
        if name in shapes and np.prod(shapes[name]) in (1, value.size):
            fits = np.prod(shapes[name]) == value.size
            values[name] = (value if fits else value.mean()).reshape(shapes[name])
    return values


def _mean_field(job: Job, model: Any, k: int) -> Outcome:
    steps = job.options.max_iterations or svi.STEPS
    with job.bar("SVI", steps) as bar:
        result = svi.run(
            model, job.data, job.kind, k, steps=steps, seed=job.seed, advance=bar.update
        )
    # Half a nat is one standard deviation's error in one parameter.
    converged = result.shortfall < 0.5 + 0.002 * sum(job.data.widths) * (job.p + k)
    state = result.state
    return Outcome(state.params(job.p), result.objective, converged, k, state, bound=result.bound)


def _nuts(job: Job, model: Callable, arguments: tuple, values: sites.Sites) -> tuple:
    options, chains = job.options, job.options.chains or 4
    warmup = 500 if options.warmup is None else options.warmup
    draws = options.draws or max(4, job.affordable_draws(arguments[2], 4000) // chains)
    with job.bar("NUTS", chains * (warmup + draws)) as bar:
        drawn, stats = nuts.run(
            model,
            arguments,
            values,
            chains=chains,
            warmup=warmup,
            draws=draws,
            target_accept=options.target_accept,
            seed=job.seed,
            advance=bar.update,
        )
    return drawn, stats, stats["lp"][0], True, "NUTS"


def _autoguide(job: Job, model: Callable, arguments: tuple, values: sites.Sites) -> tuple:
    small = sum(job.data.widths) * (job.p + arguments[2]) <= _FULL_RANK_UP_TO
    make = job.options.guide or (
        autoguide.AutoMultivariateNormal if small else autoguide.AutoNormal
    )
    steps = job.options.max_iterations or svi.STEPS
    with jax.enable_x64(True), job.bar("SVI", steps) as bar:
        automatic = isinstance(make, type) and issubclass(make, autoguide.AutoGuide)
        guide = make(model, init_loc_fn=init_to_value(values=values)) if automatic else make(model)
        params, trace = svi.optimise(model, guide, arguments, steps, job.seed, 0.01, bar.update)
    count = job.options.draws or job.affordable_draws(arguments[2], 1000)
    drawn, log_ratio = sites.from_guide(model, guide, params, arguments, count, job.seed)
    before, last = np.array_split(trace, min(10, len(trace) + 1))[-2:]
    settled = np.nanmean(last) - np.nanmean(before) < 0.5 + 3 * np.nanstd(last) / np.sqrt(len(last))
    kind = f"{type(guide).__name__} approximation, which may be too narrow"
    return drawn, {"log_ratio": log_ratio}, trace[np.isfinite(trace)], bool(settled), kind
