"""A fit as a NumPyro model and guide, and the sites that a user's own model must have."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pcca.errors import InputError
from pcca.inference.data.compressed import Compressed, contrasts
from pcca.inference.methods import cavi, declared, sites, updates
from pcca.inference.methods.bound import bound
from pcca.inference.methods.guide import Guide
from pcca.inference.methods.problem import pose
from pcca.inference.spec import Spec
from pcca.inputs.dataset import Source
from pcca.inputs.layout import Layout
from pcca.models.generative import Model, ard
from pcca.results.tables import Tables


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


def numpyro_parts(fit: Tables) -> NumPyroParts:
    posterior, layout = fit._result.posterior, fit._layout
    q = posterior.factors
    if q is None or q.data is None or q.data.intercepts or fit._rows is None:
        raise InputError(
            "a guide needs a built-in Bayesian model, freshly fitted to complete data "
            "that fit in memory; refit with method='cavi' and missing='drop'"
        )
    noise = type(q.views[0].noise)
    problem = pose(q.data, noise, q.hyper)
    latent = updates.latent(cavi.expectations(problem, q.views), q.shape.p)
    stats = updates.statistics(problem, latent.mean(problem.x, problem.ys), latent.covariance)
    x, ys = layout.standardise(fit._rows.values)
    return NumPyroParts(
        Model(ard, noise.declare, hyper=q.hyper),
        Guide(q.views, latent),
        (contrasts(x), q.data.widths, posterior.n_components, list(map(contrasts, ys))),
        {b.name: b.modelled for b in (layout.covariates, *layout.views)},
        float(bound(problem, q.views, stats)),
    )


def rows_for(spec: Spec, source: Source, layout: Layout, data: Compressed) -> tuple | None:
    """The x and ys for a likelihood of the user's own, once the model's sites are checked."""
    model, rows = declared.model_of(spec), None
    if declared.needs_rows(model):
        if source.rows is None:
            raise InputError("a likelihood of your own needs every row in memory; fit a subset")
        x, ys = layout.standardise(source.rows.as_given())
        rows = np.column_stack([x, np.ones(len(x))]), ys
    x, ys = rows or (data.x, list(data.ys))
    check_sites(model, (x, data.widths, spec.n_components or 2, ys))
    return rows


def check_sites(model: Callable, arguments: tuple) -> None:
    """A model's sites must include the weights and the noise."""
    x, widths, k, _ = arguments
    shapes = sites.shapes(model, arguments)
    for m, d in enumerate(widths):
        weights = (d, x.shape[1] + k)
        if shapes.get(f"w_{m}") != weights or shapes.get(f"noise_{m}") not in [(d,), (d, d)]:
            raise InputError(
                f"the model needs a site 'w_{m}' of shape {weights} and a site 'noise_{m}' of "
                f"shape {(d,)} or {(d, d)}; record them with numpyro.deterministic"
            )
