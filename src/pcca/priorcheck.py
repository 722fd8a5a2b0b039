"""What a model and its prior expect before they see the data."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import xarray as xr
from numpyro.infer import Predictive

from pcca import fitting, limits
from pcca.errors import InputError
from pcca.inference.methods import climbing, declared, linked, sites
from pcca.inputs import dataset, likelihoods
from pcca.models.priors import Prior
from pcca.results import export
from pcca.results.declarative import linked_sample, with_names
from pcca.spec import Request


def prior_predictive(
    views: Any,
    covariates: Any = None,
    *,
    model: str | Callable[..., Any] = "auto",
    n_components: int | None = None,
    prior: Prior | None = None,
    draws: int = 200,
    seed: int = 0,
    formula: str | None = None,
    missing_values: Any = None,
    likelihood: Any = "auto",
    offset: Any = "auto",
) -> xr.DataTree:
    """Draws of the parameters and of whole data sets, as a DataTree for ArviZ.

    The views supply only names, likelihoods, offsets, means and scales.
    The groups are `prior`, `prior_predictive`
    and `observed_data`; the other arguments are those of `pcca.fit`.
    """
    request = Request(
        model,
        n_components=n_components,
        prior=prior,
        seed=seed,
        likelihood=likelihood,
        offset=offset,
    )
    given = {"formula": formula, "missing_values": missing_values, "search": request.is_careful}
    given |= likelihoods.offsets(offset)
    planned = fitting.plan(dataset.read(views, covariates, drop_incomplete=True, **given), request)
    layout, data, rows = planned.layout, planned.data, planned.source.rows
    spec, own = (
        with_names(planned.spec, layout),
        planned.own_rows and declared.Rows(*planned.own_rows),
    )
    if rows is None or not 0 < draws * rows.values.size <= limits.MAX_EXPORTED_VALUES:
        raise InputError(
            f"draws times cells must lie between 1 and {limits.MAX_EXPORTED_VALUES:,}; "
            "ask for fewer draws, or pass fewer rows"
        )
    x, ys = layout.standardise(rows.as_given())
    most = spec.most_components(data.widths, data.residual_df)
    k = n_components or (most if spec.model == "ppcca" else min(most, climbing.FIRST_BOUND))
    sample = linked_sample(layout, rows) if any(view.link for view in layout.views) else None
    generator = linked.model_of(sample, spec) if sample else declared.model_of(spec, own)
    arguments = (own.x if own else x, data.widths, k, None)
    with jax.enable_x64(True):
        drawn = Predictive(generator, num_samples=draws)(jax.random.key(seed), *arguments)
        drawn = {name: np.asarray(values)[None] for name, values in drawn.items()}
    names = ["y"] if "y" in drawn else [f"y_{m}" for m in range(len(ys))]
    fresh = np.concatenate([drawn[name] for name in names], axis=-1)
    if own:
        params = declared.standardised_params(drawn, own)
        fresh = declared.standardised_cells(fresh, own)
    elif sample:
        params, ys = linked.params_of(drawn, sample), linked.observations(sample)
    else:
        params = sites.to_params(drawn, len(ys), x.shape[1])
    if not all(np.all(np.abs(values) < 1e100) for view in params for values in view):
        raise InputError("this prior is so vague that draws overflow; raise its shape parameters")

    variables, coords = export.identified(
        layout, params, [np.arange(1)] * (len(ys) * (len(ys) - 1) // 2)
    )
    # Binary values and counts have their own units already.
    views = (v._replace(scale=np.ones(len(v.used))) if v.link else v for v in layout.views)
    units = layout._replace(views=tuple(views))
    groups = {"prior": variables, "prior_predictive": export.by_view(units, fresh)}
    groups["observed_data"] = export.by_view(units, np.hstack(ys))
    coords |= export.coordinates(layout, rows)
    return xr.DataTree.from_dict({name: export.dataset(g, coords) for name, g in groups.items()})
