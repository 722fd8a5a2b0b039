"""A fit as an xarray DataTree, for ArviZ."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from pcca import limits
from pcca.dataset import Rows
from pcca.errors import InputError, listed
from pcca.estimates import Estimates
from pcca.inference import canonical
from pcca.inference.conditional import condition
from pcca.inference.params import Params, flatten
from pcca.layout import Block, Layout
from pcca.prediction import log_scales

GROUPS = ("log_likelihood", "observed_data", "posterior_predictive")
_DRAW = ("chain", "draw")


def _name(view: Block) -> str:
    return view.name.replace("/", "_")  # a slash would make a path in the tree


def dataset(variables: dict[str, Any], coords: dict[str, Any]) -> xr.Dataset:
    """With those coordinates that the variables use, and numbered chains and draws."""
    data = xr.Dataset(variables)
    coords = coords | {dim: np.arange(data.sizes[dim]) for dim in _DRAW if dim in data.dims}
    return data.assign_coords({dim: labels for dim, labels in coords.items() if dim in data.dims})


def coordinates(layout: Layout, rows: Rows | None) -> dict[str, Any]:
    coords: dict[str, Any] = {f"feature_{_name(view)}": view.features for view in layout.views}
    if rows is not None:
        labels = rows.labels[rows.order]
        coords["row"] = np.asarray(
            labels if labels.dtype.kind in "iufM" else list(map(str, labels))
        )
    return coords | {"covariate": layout.covariates.features}


def identified(layout: Layout, params: Params, shown: list[int]) -> tuple[dict, dict]:
    """Correlations, coefficients and residual sds in the user's units, and their coordinates."""
    names, x = layout.names, layout.covariates
    pairs = list(
        zip(canonical.pairs(len(names)), canonical.correlations(params), shown, strict=True)
    )
    labels = [f"{names[a]}~{names[b]} {k + 1}" for (a, b), _, n in pairs for k in range(n)]
    values = np.concatenate([rho[..., :n] for _, rho, n in pairs], axis=-1)
    variables: dict[str, Any] = {"correlation": ((*_DRAW, "pair"), values)}
    for view, own in zip(layout.views, params, strict=True):
        dims = (*_DRAW, f"feature_{_name(view)}")
        if len(x.used):
            scaled = (own.coefficients * np.outer(view.scale, 1 / x.scale))[..., view.order, :]
            variables[f"coef_{_name(view)}"] = ((*dims, "covariate"), scaled[..., x.order])
        spread = np.sqrt(own.variance()) * view.scale
        variables[f"residual_sd_{_name(view)}"] = (dims, spread[..., view.order])
    return variables, {"pair": labels}


def by_view(layout: Layout, rows: Rows, values: np.ndarray) -> dict[str, Any]:
    """Standardised rows (..., row, all columns) as a variable for each view, in its own units."""
    parts = np.split(values[..., rows.order, :], np.cumsum([len(v.used) for v in layout.views]), -1)
    return {
        _name(view): (
            (*_DRAW[: part.ndim - 2], "row", f"feature_{_name(view)}"),
            (part * view.scale + view.mean[view.used])[..., view.order],
        )
        for view, part in zip(layout.views, parts, strict=False)
    }


def to_datatree(
    estimates: Estimates, rows: Rows | None, settings: dict[str, Any], groups: Iterable[str] | None
) -> xr.DataTree:
    layout, draws = estimates.layout, estimates.results.own
    variables, coords = identified(layout, draws.params, estimates.shown())
    coords |= coordinates(layout, rows) | {"component": np.arange(estimates.n_components) + 1}
    if estimates.n_components:
        for view, values in zip(layout.views, estimates.aligned(draws.params), strict=True):
            dims = (*_DRAW, f"feature_{_name(view)}", "component")
            variables[f"loading_{_name(view)}"] = (
                dims,
                (values * view.scale[:, None])[..., view.order, :],
            )

    shape = draws.params[0].mean.shape[:2]
    stats = draws.stats | {"log_prior": sum(draws.log_prior.values(), np.zeros(shape))}
    tree = {"posterior": variables, "sample_stats": {k: (_DRAW, v) for k, v in stats.items()}}
    if draws.log_prior:
        tree["log_prior"] = {site: (_DRAW, values) for site, values in draws.log_prior.items()}
    if wanted := _row_groups(estimates, rows, groups, int(np.prod(shape))):
        assert rows is not None
        tree |= _rows(estimates, rows, wanted, settings["seed"])
    attrs = {"model": settings["model"], "method": settings["method"], "draws": draws.kind}
    datasets = {name: dataset(group, coords).assign_attrs(attrs) for name, group in tree.items()}
    return xr.DataTree.from_dict(datasets).copy(deep=True)


def _row_groups(
    estimates: Estimates, rows: Rows | None, groups: Iterable[str] | None, n_draws: int
) -> list[str]:
    possible = rows is not None and rows.whole
    # A saved fit cannot keep the user's own likelihood, which is code.
    known = estimates.gaussian or hasattr(estimates.results, "outcome")
    available = [group for group in GROUPS if possible and (known or group == "observed_data")]
    if groups is not None:
        groups = [groups] if isinstance(groups, str) else list(groups)
        if unknown := [group for group in groups if group not in available]:
            raise InputError(
                f"this fit cannot make {listed(unknown)}; the optional groups are "
                f"{listed(GROUPS)}, and they need a fit that holds all its rows"
            )
        return groups
    n_rows, width = rows.values.shape if rows else (0, 0)
    work = n_draws * n_rows * width
    fits = {
        "log_likelihood": max(n_draws * n_rows, work / 100) <= limits.MAX_EXPORTED_VALUES,
        "observed_data": True,
        "posterior_predictive": work <= limits.MAX_EXPORTED_VALUES,
    }
    return [group for group in available if fits[group]]


def _rows(estimates: Estimates, rows: Rows, wanted: list[str], seed: int) -> dict[str, Any]:
    layout, params = estimates.layout, estimates.results.own.params
    (x, ys), out = layout.standardise(rows.values), {}
    if "observed_data" in wanted:
        out["observed_data"] = by_view(layout, rows, np.hstack(ys))
    own = getattr(getattr(estimates.results, "outcome", None), "pointwise", None)
    density, fresh = own() if own and wanted != ["observed_data"] else (None, None)
    shape = params[0].mean.shape[:2]
    if "log_likelihood" in wanted:
        density = condition(flatten(params), x, ys).log_density if density is None else density
        density = density.reshape(*shape, len(x)) - log_scales(layout, ys)
        out["log_likelihood"] = {"y": ((*_DRAW, "row"), density[..., rows.order])}
    if "posterior_predictive" in wanted:
        if fresh is None:
            rng = np.random.default_rng([seed, 2])
            z = rng.standard_normal((*shape, len(x), params[0].loadings.shape[-1]))
            fresh = np.concatenate([v.fitted(x.T).mT + v.simulate(z, rng) for v in params], axis=-1)
        out["posterior_predictive"] = by_view(layout, rows, fresh)
    return out
