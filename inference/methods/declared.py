"""Fitting the declarative models, and users' own, with NumPyro's SVI and NUTS."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from numpyro.infer import autoguide, init_to_value

from pcca.inference.data.compressed import Compressed
from pcca.inference.methods import nuts, sites, svi
from pcca.inference.posterior import Draws, Posterior, Sites, average, flatten, with_mean_error
from pcca.inference.spec import Spec
from pcca.models.generative import PPCCA, Model, ard, collapsed, gaussian

_FULL_RANK_UP_TO = 200
Rows = tuple[np.ndarray, list[np.ndarray]]


def model_of(spec: Spec) -> Callable[..., Any]:
    """The NumPyro model, with its hyperparameters."""
    model = spec.custom or (PPCCA if spec.model == "ppcca" else Model(ard, spec.noise.declare))
    return replace(model, hyper=model.hyper or spec.hyper) if isinstance(model, Model) else model


def needs_rows(model: Callable[..., Any]) -> bool:
    """Gaussian rows compress and their z integrates out; any other likelihood needs the rows."""
    return not (isinstance(model, Model) and model.likelihood is gaussian)


def fit(data: Compressed, spec: Spec, start: Posterior, rows: Rows | None) -> Posterior:
    """`start` supplies the number of factors and starting values. `rows` are the x, ending in
    ones, and the ys for a model that needs them."""
    model: Any = model_of(spec)
    k = start.n_components
    if spec.method == "svi" and start.factors and not (spec.custom or spec.sampling.guide):
        return svi.fit(model, data, spec, k, start.factors.views if spec.init else ())
    if rows is None:
        model = replace(model, likelihood=partial(collapsed, data.n))
    x, ys = rows or (data.x, list(data.ys))
    arguments = (x, data.widths, max(k, 1), ys)
    values = _starting_values(model, arguments, start, ones=bool(rows))
    fitter = _nuts if spec.method == "nuts" else _autoguide
    drawn, stats, objective, converged, kind = fitter(spec, model, arguments, values)

    params = sites.to_params(drawn, len(ys), x.shape[1], ones=bool(rows))
    if not rows:
        params = with_mean_error(params, data.n + 1, np.random.default_rng([spec.seed, 1]))
    held = [f"noise_{m}" for m in range(len(ys))] + [f"w_{m}" for m in range(len(ys) * (not rows))]
    own = {name: value for name, value in drawn.items() if name not in [*held, "y"]}
    by_row = {name: own.pop(name) for name in list(own) if rows and len(x) in own[name].shape[2:]}
    pointwise = partial(sites.pointwise, model, arguments, drawn, spec.seed) if rows else None
    log_prior = sites.log_prior(model, arguments, drawn)
    draws = Draws(params, kind, own, log_prior, stats, by_row, pointwise)
    bound = float(stats["log_ratio"].mean()) if "log_ratio" in stats else None
    factors = None if spec.custom else start.factors
    return Posterior(average(flatten(draws.params)), draws, k, objective, converged, bound, factors)


def _starting_values(model: Callable, arguments: tuple, start: Posterior, ones: bool) -> Sites:
    """Those that suit the model's sites. With a column of `ones`, its coefficients start at 0."""
    shapes = sites.shapes(model, arguments)
    values, p = {}, start.point[0].coefficients.shape[1]
    for name, value in sites.from_fit(start).items():
        if ones and name.startswith("w_"):
            value = np.insert(value, p, 0.0, axis=-1)
        if name in shapes and np.prod(shapes[name]) in (1, value.size):
            fits = np.prod(shapes[name]) == value.size
            values[name] = (value if fits else value.mean()).reshape(shapes[name])
    return values


def _n_draws(spec: Spec, arguments: tuple, wanted: int) -> int:
    x, widths, k, _ = arguments
    return spec.affordable_draws(widths, x.shape[1] + k, wanted)


def _nuts(spec: Spec, model: Callable, arguments: tuple, values: Sites) -> tuple:
    chains, warmup, draws, *_ = spec.sampling
    draws = draws or max(4, _n_draws(spec, arguments, 4000) // chains)
    how = spec.sampling._replace(draws=draws)
    with spec.track("NUTS", chains * (warmup + draws)) as advance:
        drawn, stats = nuts.run(model, arguments, values, how, spec.seed, advance)
    return drawn, stats, stats["lp"][0], True, "NUTS"


def _autoguide(spec: Spec, model: Callable, arguments: tuple, values: Sites) -> tuple:
    x, widths, k, _ = arguments
    small = sum(widths) * (x.shape[1] + k) <= _FULL_RANK_UP_TO
    usual = autoguide.AutoMultivariateNormal if small else autoguide.AutoNormal
    make = spec.sampling.guide or usual
    automatic = isinstance(make, type) and issubclass(make, autoguide.AutoGuide)
    with jax.enable_x64(True):
        guide = make(model, init_loc_fn=init_to_value(values=values)) if automatic else make(model)
    params, trace = svi.optimise(model, guide, arguments, spec, rate=0.01)
    count = spec.sampling.draws or _n_draws(spec, arguments, 1000)
    drawn, log_ratio = sites.from_guide(model, guide, params, arguments, count, spec.seed)
    before, last = np.array_split(trace, min(10, len(trace) + 1))[-2:]
    settled = np.nanmean(last) - np.nanmean(before) < 0.5 + 3 * np.nanstd(last) / np.sqrt(len(last))
    kind = f"{type(guide).__name__} approximation, which may be too narrow"
    return drawn, {"log_ratio": log_ratio}, trace[np.isfinite(trace)], bool(settled), kind
