"""What a model and its prior expect before they see the data."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import xarray as xr
from numpyro.infer import Predictive

from pcca import choose, dataset, export, limits, reference
from pcca.errors import InputError
from pcca.fitting import plan
from pcca.inference import sites
from pcca.inference.compress import Compressed
from pcca.models.priors import Prior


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
) -> xr.DataTree:
    """Draws of the parameters and of whole data sets, as a DataTree for ArviZ.

    The views supply only names, means and scales. The groups are `prior`, `prior_predictive`
    and `observed_data`; the other arguments are those of `pcca.fit`.
    """
    choose.check_names(model, "auto")
    source, rows = dataset.read(views, covariates, formula=formula, drop_incomplete=True)
    job, layout, _ = plan(source, model, "auto", n_components, prior, None, seed, False)
    if not 0 < draws * rows.values.size <= limits.MAX_EXPORTED_VALUES:
        raise InputError(
            f"draws times cells must lie between 1 and {limits.MAX_EXPORTED_VALUES:,}; "
            "ask for fewer draws, or pass fewer rows"
        )
    x, ys = layout.standardise(rows.values)
    declared, k = reference.declared(job), n_components or _default_bound(job.model, job.data)
    arguments = (x, job.data.widths, k, None)
    reference.check_sites(declared, arguments)
    with jax.enable_x64(True):
        drawn = Predictive(declared, num_samples=draws)(jax.random.key(seed), *arguments)
        drawn = {name: np.asarray(values)[None] for name, values in drawn.items()}
    fresh = np.concatenate(
        [v for name, v in sorted(drawn.items(), key=_by_view) if _is_data(name)], -1
    )
    params = sites.to_params(drawn, len(ys), x.shape[1])
    if not all(
        np.isfinite(a).all() and np.abs(a).max(initial=0) < 1e100 for v in params for a in v
    ):
        raise InputError(
            "this prior is so vague that its draws overflow; raise its shape parameters"
        )

    variables, coords = export.identified(layout, params, [1] * (len(ys) * (len(ys) - 1) // 2))
    groups = {
        "prior": variables,
        "prior_predictive": export.by_view(layout, rows, fresh),
        "observed_data": export.by_view(layout, rows, np.hstack(ys)),
    }
    coords |= export.coordinates(layout, rows)
    return xr.DataTree.from_dict({name: export.dataset(g, coords) for name, g in groups.items()})


def _default_bound(model: str, data: Compressed) -> int:
    most = choose.most_components(model, data)
    return most if model == "ppcca" else min(most, 10)


def _is_data(name: str) -> bool:
    return name == "y" or (name.startswith("y_") and name[2:].isdigit())


def _by_view(item: tuple[str, Any]) -> tuple[int, str]:
    return len(item[0]), item[0]
