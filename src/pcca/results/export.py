"""A fit as an xarray DataTree, for ArviZ."""

from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from pcca import limits
from pcca.errors import InputError, listed
from pcca.inference.parts import forms
from pcca.inference.posterior import Draws, Params, flatten
from pcca.inference.summaries import canonical, counted
from pcca.inference.summaries.conditional import log_density
from pcca.inference.summaries.estimates import Drawn
from pcca.inputs.layout import Block, Layout
from pcca.inputs.source import Rows
from pcca.results.prediction import Predictor, log_scales
from pcca.results.tables import Tables

GROUPS = ("log_likelihood", "observed_data", "posterior_predictive")
_DRAW = ("chain", "draw")
_ROW_DIMS = (*_DRAW, "row")
_COMPONENT = "component_number"  # ArviZ's psense has a "component" of its own


def _apart(names: Iterable[str], taken: Iterable[str]) -> dict[str, str]:
    """Distinct names for variables. A slash would make a path in the tree.

    Names that are usable as they are keep their spelling, and the others gain underscores.
    """
    names, taken = list(names), set(taken)
    out = {name: name for name in names if "/" not in name and name not in taken}
    for name in sorted(set(names) - set(out)):
        new = name.replace("/", "_")
        while new in taken or new in out.values():
            new += "_"
        out[name] = new
    return out


def _named(layout: Layout) -> list[tuple[str, Block]]:
    """Each view, with a name that is neither another's nor a dimension's."""
    features = [f"feature_{name}" for name in _apart(layout.names, _ROW_DIMS).values()]
    names = _apart(layout.names, [*_ROW_DIMS, *features])
    return [(names[view.name], view) for view in layout.views]


def dataset(variables: dict[str, Any], coords: dict[str, Any]) -> xr.Dataset:
    """With those coordinates that the variables use, and numbered chains and draws."""
    data = xr.Dataset(variables)
    coords = coords | {dim: np.arange(data.sizes[dim]) for dim in _DRAW if dim in data.dims}
    return data.assign_coords({dim: labels for dim, labels in coords.items() if dim in data.dims})


def coordinates(layout: Layout, rows: Rows | None) -> dict[str, Any]:
    coords: dict[str, Any] = {f"feature_{name}": view.features for name, view in _named(layout)}
    if rows is not None:
        labels = rows.labels[rows.order]
        plain = labels.dtype.kind in "iufM"
        coords["row"] = np.asarray(labels if plain else list(map(str, labels)))
    return coords | {"covariate": layout.effects.features}


def identified(
    layout: Layout, params: Params, numbers: list[np.ndarray], joint: list[np.ndarray] | None = None
) -> tuple[dict, dict]:
    """Correlations, coefficients and residual sds in the user's units, and their coordinates.

    Each pair's `numbers` are of its canonical correlations, or of components with `joint` loadings.
    """
    names, x = layout.names, layout.effects
    pairs = zip(canonical.pairs(len(names)), numbers, strict=True)
    labels = [f"{names[a]}~{names[b]} {k + 1}" for (a, b), own in pairs for k in own]
    values = np.concatenate(canonical.listed(params, joint, numbers), axis=-1)
    variables: dict[str, Any] = {"correlation": ((*_DRAW, "pair"), values)}
    for (name, view), own in zip(_named(layout), params, strict=True):
        dims = (*_DRAW, f"feature_{name}")
        if len(x.used):
            linear = own.coefficients[..., : len(x.used)]
            scaled = (linear * np.outer(view.scale, 1 / x.scale))[..., view.order, :]
            variables[f"coef_{name}"] = ((*dims, "covariate"), scaled[..., x.order])
        spread = np.sqrt(own.variance()) * view.scale
        variables[f"residual_sd_{name}"] = (dims, spread[..., view.order])
    return variables, {"pair": labels}


def by_view(layout: Layout, values: np.ndarray) -> dict[str, Any]:
    """Standardised rows (..., row, all columns) as a variable for each view, in its own units."""
    out, edges = {}, np.cumsum([len(view.used) for view in layout.views[:-1]])
    for (name, view), part in zip(_named(layout), np.split(values, edges, -1), strict=True):
        dims = (*_DRAW[: part.ndim - 2], "row", f"feature_{name}")
        out[name] = (dims, (part * view.scale + view.mean[view.used])[..., view.order])
    return out


def sites(layout: Layout, draws: Draws, taken: Iterable[str]) -> dict[str, Any]:
    """The model's own sites, on its standardised scale. Built-in ones take their view's name."""
    own, x = draws.sites | (draws.row_sites or {}), layout.covariates
    out: dict[str, Any] = {}
    for m, ((name, view), params) in enumerate(zip(_named(layout), draws.params, strict=True)):
        dims = (*_DRAW, f"feature_{name}")
        w, noise = own.pop(f"w_{m}", params.weights()), forms.select(params.noise, view.order)
        columns = np.append(x.order, np.arange(len(x.order), w.shape[-1]))
        out[f"w_{name}"] = ((*dims, "column"), w[..., view.order, :][..., columns])
        dense = ((*dims, f"other_{dims[-1]}"), noise)
        out[f"noise_{name}"] = dense if forms.is_dense(noise) else (dims, noise[..., 0])
        if (alpha := own.pop(f"alpha_{m}", None)) is not None:
            alpha = alpha[..., columns] if alpha.shape[2:] == columns.shape else alpha
            out[f"alpha_{name}"] = _unlabelled(f"alpha_{name}", alpha)
    names = _apart(own, [*taken, *out, *_DRAW, *(dim for dims, _ in out.values() for dim in dims)])
    return {names[site]: _unlabelled(names[site], values) for site, values in own.items()} | out


def _unlabelled(name: str, values: np.ndarray) -> tuple:
    return (*_DRAW, *(f"{name}_dim_{axis}" for axis in range(values.ndim - 2))), values


def to_datatree(fit: Tables, groups: Iterable[str] | None) -> xr.DataTree:
    layout, findings, settings = fit._layout, fit._result.findings, fit._settings
    draws, reported = fit._result.posterior.distribution.draws(), findings.components.loadings
    loadings = [own.draws for own in findings.loadings if isinstance(own, Drawn)]
    if (k := reported[0].shape[1]) and not loadings:
        loadings = canonical.aligned(canonical.loadings(draws.params, k), reported)
    joint = loadings if findings.numbers else None
    variables, coords = identified(layout, draws.params, findings.numbered(), joint)
    coords |= coordinates(layout, fit._rows) | {_COMPONENT: np.arange(k) + 1}
    if k:
        for (name, view), values in zip(_named(layout), loadings, strict=True):
            dims = (*_DRAW, f"feature_{name}", _COMPONENT)
            scaled = (values * view.scale[:, None])[..., view.order, :]
            variables[f"loading_{name}"] = (dims, scaled)
    variables |= sites(layout, draws, [*variables, *coords])

    shape = draws.params[0].mean.shape[:2]
    stats = draws.stats | {"log_prior": sum(draws.log_prior.values(), np.zeros(shape))}
    tree = {"posterior": variables, "sample_stats": {k: (_DRAW, v) for k, v in stats.items()}}
    if draws.log_prior:
        names = _apart(draws.log_prior, _DRAW)
        tree["log_prior"] = {names[site]: (_DRAW, own) for site, own in draws.log_prior.items()}
    if (wanted := _row_groups(fit, draws, groups)) and fit._rows:
        tree |= _rows(fit, draws, wanted)
    attrs = {"model": settings["model"], "method": settings["method"], "draws": draws.kind}
    datasets = {name: dataset(group, coords).assign_attrs(attrs) for name, group in tree.items()}
    datasets = {name: own.copy(deep=True) for name, own in datasets.items()}
    if set(GROUPS) <= set(datasets):
        datasets["log_likelihood"] = _with_cells(*(datasets[group] for group in GROUPS[:2]))
    return xr.DataTree.from_dict(datasets)


def _with_cells(density: xr.Dataset, observed: xr.Dataset) -> xr.Dataset:
    """`loo` wants one variable, but `loo_pit` one with each view's name and shape. So each cell
    gets its row's density as a coordinate, which only `loo_pit` reads, to leave that row out."""

    def spread(view: xr.DataArray) -> xr.DataArray:
        cells = density.y.broadcast_like(view).transpose(*_DRAW, ...)  # a view, not a copy
        return cells.where(view.notnull()) if view.isnull().any() else cells

    # ArviZ 0.8 would give a missing cell a PIT of zero, so there such a view is left out.
    takes_gaps = not version("arviz-stats").startswith("0.")
    views = {name: v for name, v in observed.items() if takes_gaps or v.notnull().all()}
    renamed = density.rename(_apart(["y"], map(str, observed)))
    return renamed.assign_coords({name: spread(view) for name, view in views.items()})


def _row_groups(fit: Tables, draws: Draws, groups: Iterable[str] | None) -> list[str]:
    # A saved fit cannot keep the user's own likelihood, which is code.
    known = draws.pointwise or not fit._settings["own_likelihood"]
    available = [group for group in GROUPS if fit._rows and (known or group == "observed_data")]
    if groups is not None:
        groups = [groups] if isinstance(groups, str) else list(groups)
        if unknown := [group for group in groups if group not in available]:
            raise InputError(
                f"this fit cannot make {listed(unknown)}; the optional groups are "
                f"{listed(GROUPS)}, and they need a fit that holds all its rows"
            )
        return groups
    n_rows, width = fit._rows.values.shape if fit._rows else (0, 0)
    values = draws.params[0].mean[..., 0].size * n_rows
    # Binary and count cells are visited one by one, where Gaussian ones are multiplied at once.
    slow = sum(len(view.used) for view in fit._layout.views if view.link)
    cost = {"log_likelihood": max(1, width / 100 + slow), "posterior_predictive": width}
    return [g for g in available if values * cost.get(g, 0) <= limits.MAX_EXPORTED_VALUES]


def _rows(fit: Tables, draws: Draws, wanted: list[str]) -> dict[str, Any]:
    rows, layout, params = Predictor(fit), fit._layout, draws.params
    x, ys = rows.x, rows.ys
    out: dict[str, Any] = {group: {} for group in GROUPS if group in wanted}
    if "observed_data" in wanted:
        for (name, view), y in zip(_named(layout), layout.split(rows.values)[1:], strict=True):
            y = y[:, np.sort(view.used)]
            # ArviZ tells discrete data by their type, which cannot hold a gap.
            y = y.astype(int) if view.link and np.all(y % 1 == 0) else y
            out["observed_data"][name] = (("row", f"feature_{name}"), y)
    own = draws.pointwise if wanted != ["observed_data"] else None
    density, fresh = own() if own else (None, None)
    shape = params[0].mean.shape[:2]
    if "log_likelihood" in wanted:
        if density is None and any(rows.linked):
            point = fit._result.posterior.point
            density = counted.log_density(point, flatten(params), x, ys, rows.linked)
        elif density is None:
            density = log_density(flatten(params), x, ys)
        density = density.reshape(*shape, len(x)) - log_scales(layout, ys)
        out["log_likelihood"] = {"y": ((*_DRAW, "row"), density)}
    if "posterior_predictive" in wanted:
        out["posterior_predictive"] = (
            _replicated(rows, params) if fresh is None else by_view(layout, fresh)
        )
    return out


def _replicated(rows: Predictor, params: Params) -> dict[str, Any]:
    """New rows with the fitted ones' covariates and offsets."""
    rng, x, out = np.random.default_rng([rows.fit._settings["seed"], 2]), rows.x, {}
    z = rng.standard_normal((*params[0].mean.shape[:2], len(x), params[0].loadings.shape[-1]))
    for (name, view), own, linked in zip(_named(rows.layout), params, rows.linked, strict=True):
        if linked:
            cells = counted.simulate(linked, own, x, z, rng)
        else:
            cells = (own.fitted(x.T).mT + own.simulate(z, rng)) * view.scale + view.mean[view.used]
        out[name] = ((*_ROW_DIMS, f"feature_{name}"), cells[..., view.order])
    return out
