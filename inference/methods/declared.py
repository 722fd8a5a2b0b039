"""Fitting the declarative models, and users' own, with NumPyro's SVI and NUTS."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro.infer import autoguide, init_to_value

from pcca.inference.data.compressed import Compressed
from pcca.inference.methods import nuts, observed, sites, svi
from pcca.inference.methods.guide import starting_at
from pcca.inference.posterior import (
    Draws,
    Params,
    Posterior,
    Sites,
    ViewParams,
    average,
    flatten,
    with_mean_error,
)
from pcca.inference.spec import Spec
from pcca.models.generative import PPCCA, Model, ard, collapsed, gaussian, with_gaps
from pcca.models.view import View

_FULL_RANK_UP_TO = 200


class Rows(NamedTuple):
    """For a likelihood of the user's own: x, ending in ones, and ys with NaN for gaps.

    If there are `views`, then `ys` are `offsets + units *` the standardised values.
    """

    x: np.ndarray
    ys: list[np.ndarray]
    views: tuple[View, ...] = ()
    offsets: tuple[np.ndarray, ...] = ()
    units: tuple[np.ndarray, ...] = ()


class Declared(Draws):
    """Draws that remember their `model` and any `guide`. Those are code, so copies omit them."""

    model: Callable[..., Any]
    guide: Callable[..., Any] | None
    rows: Rows | None
    _make = Draws._make  # type: ignore[assignment]

    def __reduce__(self) -> tuple:
        return Draws, tuple(self)


def model_of(spec: Spec, rows: Rows | None = None) -> Callable[..., Any]:
    """The NumPyro model, with its hyperparameters, and in the units of any `rows`."""
    model = spec.custom or (PPCCA if spec.model == "ppcca" else Model(ard, spec.noise.declare))
    if not isinstance(model, Model):
        return model
    if not (rows and rows.views):
        return replace(model, hyper=model.hyper or spec.hyper)
    hyper = []
    for own, view, units in zip(spec.hyper, rows.views, rows.units, strict=True):
        by = units / view.scales
        hyper.append(
            own._replace(known=tuple((j, c, a * by[j], b * by[j]) for j, c, a, b in own.known))
        )
    likelihood = partial(observed.in_units, model.likelihood, rows.views)
    return replace(
        model, likelihood=likelihood, hyper=model.hyper or tuple(hyper), views=rows.views
    )


def needs_rows(model: Callable[..., Any]) -> bool:
    """Gaussian rows compress and their z integrates out; any other likelihood needs the rows."""
    return not (isinstance(model, Model) and model.likelihood is gaussian)


def posed(model: Any, data: Compressed, k: int, rows: Rows | None) -> tuple[Callable, tuple]:
    """The model as it is fitted to `rows`, or else to `data`, and its arguments."""
    if rows:
        seen = ~np.isnan(np.hstack(rows.ys))
        model = model if seen.all() else partial(observed.skipping, model, seen)
        return model, (rows.x, data.widths, k, rows.ys)
    likelihood = partial(collapsed, data.n)
    if data.gaps is not None:
        likelihood = partial(with_gaps, data.gaps, data.x[:, 0], model.hyper)
    return replace(model, likelihood=likelihood), (data.covariates, data.widths, k, list(data.ys))


def fit(data: Compressed, spec: Spec, start: Posterior, given: tuple | None) -> Posterior:
    """`start` supplies the number of factors and starting values. `given` are `Rows`, for a model
    that needs them."""
    rows, k = Rows(*given) if given else None, start.n_components
    plain: Any = model_of(spec, rows)
    special = spec.custom or spec.sampling.guide or data.gaps or any(h.known for h in spec.hyper)
    if spec.method == "svi" and start.factors and not special:
        return svi.fit(plain, data, spec, k, start.factors.views if spec.init else ())
    model, arguments = posed(plain, data, max(k, 1), rows)
    x, numbers = arguments[0], range(len(data.ys))
    values = starting_values(model, arguments, start, ones=bool(rows))
    fitter = FITTERS[spec.method]
    drawn, stats, objective, converged, kind, guide = fitter(spec, model, arguments, values)

    if rows:
        params = standardised_params(drawn, rows)
    else:
        params = sites.to_params(drawn, len(numbers), x.shape[1], means=bool(data.gaps))
    if not (rows or data.gaps):
        params = with_mean_error(params, data.n + 1, np.random.default_rng([spec.seed, 1]))
    held = [f"{name}_{m}" for m in numbers for name in ("noise", "w")[: 1 if rows else 2]]
    own = {name: value for name, value in drawn.items() if name not in [*held, "y"]}
    by_row = {name: own.pop(name) for name in list(own) if rows and len(x) in own[name].shape[2:]}
    pointwise = partial(_pointwise, model, arguments, drawn, spec.seed, rows) if rows else None
    log_prior = sites.log_prior(model, arguments, drawn)
    draws = Declared(params, kind, own, log_prior, stats, by_row, pointwise)
    draws.model, draws.guide, draws.rows = plain, guide, rows
    bound = float(stats["log_ratio"].mean()) if "log_ratio" in stats else None
    if rows and rows.views:
        objective = objective + (shift := _log_units(rows).sum())
        bound = bound and bound + shift
    factors = None if spec.custom else start.factors
    return Posterior(average(flatten(draws.params)), draws, k, objective, converged, bound, factors)


def standardised_params(drawn: Sites, rows: Rows) -> Params:
    """A discrete view's are scaled as its data would be, so that tables show its link's scale."""
    shape = drawn["w_0"].shape[:2]
    fixed = {
        m: view.fixed_noise for m, view in enumerate(rows.views) if view.fixed_noise is not None
    }
    noises = {f"noise_{m}": np.tile(noise, (*shape, 1)) for m, noise in fixed.items()}
    params = list(sites.to_params(noises | drawn, len(rows.ys), rows.x.shape[1], ones=True))
    for m in fixed:
        (mean, w_x, w_z, noise), by = params[m], 1 / rows.units[m][:, None]
        noise = noise * by * (by.T if noise.shape[-1] > 1 else by)
        params[m] = ViewParams((mean - rows.offsets[m]) * by[:, 0], w_x * by, w_z * by, noise)
    return tuple(params)


def standardised_cells(cells: np.ndarray, rows: Rows) -> np.ndarray:
    """From rows as the model makes them, with the views side by side."""
    return (cells - np.hstack(rows.offsets)) / np.hstack(rows.units) if rows.views else cells


def _log_units(rows: Rows) -> np.ndarray:
    """What turns each row's log density into that of its standardised cells."""
    return ~np.isnan(np.hstack(rows.ys)) @ np.log(np.hstack(rows.units))


def _pointwise(model: Callable, arguments: tuple, drawn: Sites, seed: int, rows: Rows) -> tuple:
    density, fresh = sites.pointwise(model, arguments, drawn, seed)
    return density + (_log_units(rows) if rows.views else 0), standardised_cells(fresh, rows)


def starting_values(model: Callable, arguments: tuple, start: Posterior, ones: bool) -> Sites:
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


def _n_draws(spec: Spec, arguments: tuple, values: Sites, wanted: int) -> int:
    x, widths, k, _ = arguments
    rows = np.size(values.get("z", ())) // sum(widths)  # as so many more columns of W
    return spec.affordable_draws(widths, x.shape[1] + k + rows, wanted)


def _nuts(spec: Spec, model: Callable, arguments: tuple, values: Sites) -> tuple:
    chains, warmup, draws, *_ = spec.sampling
    draws = draws or max(4, _n_draws(spec, arguments, values, 4000) // chains)
    how = spec.sampling._replace(draws=draws)
    with spec.track("NUTS", chains * (warmup + draws)) as advance:
        drawn, stats = nuts.run(model, arguments, values, how, spec.seed, advance)
    return drawn, stats, stats["lp"][0], True, "NUTS", None


def _autoguide(spec: Spec, model: Callable, arguments: tuple, values: Sites) -> tuple:
    x, widths, k, _ = arguments
    small = sum(widths) * (x.shape[1] + k) <= _FULL_RANK_UP_TO
    usual = autoguide.AutoMultivariateNormal if small else autoguide.AutoNormal
    make = spec.sampling.guide or usual
    automatic = isinstance(make, type) and issubclass(make, autoguide.AutoGuide)
    with jax.enable_x64(True):
        guide = make(model, init_loc_fn=init_to_value(values=values)) if automatic else make(model)
    params, trace = svi.optimise(model, guide, arguments, spec, rate=0.01)
    count = spec.sampling.draws or _n_draws(spec, arguments, values, 1000)
    drawn, log_ratio = sites.from_guide(model, guide, params, arguments, count, spec.seed)
    before, last = np.array_split(trace, min(10, len(trace) + 1))[-2:]
    settled = np.nanmean(last) - np.nanmean(before) < 0.5 + 3 * np.nanstd(last) / np.sqrt(len(last))
    kind = f"{type(guide).__name__} approximation, which may be too narrow"
    fitted = partial(starting_at, guide, jax.tree.map(np.asarray, params))
    return drawn, {"log_ratio": log_ratio}, trace[np.isfinite(trace)], bool(settled), kind, fitted


FITTERS = {"nuts": _nuts, "svi": _autoguide}
