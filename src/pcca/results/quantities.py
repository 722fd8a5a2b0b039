"""What is identified, as one labelled array on which methods can be set side by side."""

import numpy as np
import xarray as xr

from pcca.inference.posterior import Params
from pcca.inference.summaries.canonical import pairs
from pcca.inputs.layout import Layout
from pcca.results.export import identified


def quantities(layout: Layout, params: Params) -> xr.DataArray:
    """All correlations, coefficients and residual sds in the user's units, as (chain, draw,
    quantity). The coordinate `kind` says which each is."""
    sizes = [min(view.loadings.shape[-2:]) for view in params]
    numbers = [np.arange(min(sizes[a], sizes[b])) for a, b in pairs(len(params))]
    variables, coords = identified(layout, params, numbers)
    cells = [f"{view.name}: {feature}" for view in layout.views for feature in view.features]
    kinds = {
        "correlation": [f"correlation {pair}" for pair in coords["pair"]],
        "coef": [f"{cell} on {x}" for cell in cells for x in layout.effects.features],
        "residual_sd": [f"{cell} residual sd" for cell in cells],
    }
    parts = [v for kind in kinds for name, (_, v) in variables.items() if name.startswith(kind)]
    values = np.concatenate([v.reshape(*v.shape[:2], -1) for v in parts], axis=-1)
    kind, labels = zip(*((kind, label) for kind in kinds for label in kinds[kind]), strict=True)
    coords = {"quantity": list(labels), "kind": ("quantity", list(kind))}
    return xr.DataArray(values, coords, ("chain", "draw", "quantity"))


def effective_draws(values: np.ndarray, method: str) -> np.ndarray:
    """For the mean of each of (chain, draw, n). Only samplers' draws depend on each other."""
    from arviz_stats.base import array_stats

    if method not in ("gibbs", "nuts"):
        return np.full(values.shape[2], float(values[..., 0].size))
    return array_stats.ess(values, chain_axis=0, draw_axis=1, method="mean")
