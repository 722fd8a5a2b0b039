"""A fit as a NumPyro model and guide, and what a user's own model is told and must have."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro import handlers
from numpyro.infer.util import log_density

from pcca.errors import InputError
from pcca.inference.data.compressed import Compressed, by_pattern, contrasts
from pcca.inference.data.sample import Sample, uncentred
from pcca.inference.methods import cavi, checks, declared, latent, linked, observed, traced, updates
from pcca.inference.methods.bound import bound
from pcca.inference.methods.declared import Declared, Rows
from pcca.inference.methods.guide import Guide
from pcca.inference.methods.problem import pose
from pcca.inference.parts import NOISES
from pcca.inference.spec import Spec, Unsuitable
from pcca.inputs import source as sources
from pcca.inputs.layout import Layout
from pcca.inputs.source import Source
from pcca.models.generative import PPCCA, Model, ard
from pcca.models.view import View
from pcca.results.tables import Tables

_ONES = "intercept"


class NumPyroParts(NamedTuple):
    """`model(*arguments)` and `guide(*arguments)`, for `Trace_ELBO`, `SVI` and `Predictive`.

    `arguments` are (x, widths, n_components, ys), with the columns that `columns` names: N - 1
    contrasts of the standardised rows; with gaps, the N rows; for a likelihood of the user's own,
    the rows as it sees them. On them the guide's ELBO is `bound`, or with gaps a little more,
    since the model then integrates z out. Both are None if the fit has no guide.

    With binary or count views the arguments are the N rows, and those views are as they were
    given, with W on the link's scale. For counts, `bound` has Laplace's term for the dispersions,
    and so is only near the ELBO.
    """

    model: Callable[..., None]
    guide: Callable[..., None] | None
    arguments: tuple
    columns: dict[str, list[str]]
    bound: float | None


def numpyro_parts(fit: Tables) -> NumPyroParts:
    posterior, layout = fit._result.posterior, fit._layout
    q, draws, k = posterior.factors, posterior.distribution, max(posterior.n_components, 1)
    own = draws if isinstance(draws, Declared) and (draws.guide or q is None) else None
    if any(fit._settings.get("sparse", ())):
        raise InputError(
            "NumPyro has no gradient for spike-and-slab loadings; fit with sparse=False, or with "
            "pcca.models.extensions.horseshoe"
        )
    links = any(view.link for view in layout.views)
    if fit._rows is None or not (
        own or (q and (q.data or links)) or fit._settings["model"] == "ppcca"
    ):
        raise InputError("to_numpyro needs a fresh fit, to data that fit in memory; fit it again")
    columns = {b.name: b.modelled for b in (layout.covariates, *layout.views)}
    if links:
        name, sample = fit._settings["model"], linked_sample(layout, fit._rows)
        spec = Spec(name, NOISES[name], q.hyper)
        model, arguments = linked.posed(sample, spec, k)
        if own:
            return NumPyroParts(model, own.guide, arguments, columns, posterior.bound)
        by_row, ours = linked.guide_at(sample, spec, q.views)
        return NumPyroParts(model, by_row, arguments, columns, ours)
    data, rows = _every_row(*layout.standardise(fit._rows.values)), own and own.rows
    if own:
        model, arguments = declared.posed(own.model, data, k, rows)
        value = float(own.stats["log_ratio"].mean()) if own.guide else None
        columns["covariates"] += [_ONES] * bool(rows)
        return NumPyroParts(model, own.guide, arguments, columns, value)
    arguments = (data.x, data.widths, k, list(data.ys))
    if q is None:
        return NumPyroParts(PPCCA, None, arguments, columns, None)
    noise = type(q.views[0].noise)
    problem, model = pose(q.data, noise, q.hyper), Model(ard, noise.declare, hyper=q.hyper)
    given = cavi.expectations(problem, q.views)
    value = float(bound(problem, q.views, latent.expect(problem, given)))
    guide = Guide(q.views, None if data.gaps else updates.latent(given, q.shape.p))
    if data.gaps:
        model, arguments = declared.posed(model, data, k, None)
    return NumPyroParts(model, guide, arguments, columns, value)


def linked_sample(layout: Layout, rows: sources.Rows) -> Sample:
    """Of a fit with binary or count views, in the order given."""
    x, ys, links = layout.with_links(rows.as_given(), rows.offsets_as_given())
    return uncentred(x, ys)._replace(linked=tuple(links))


def _every_row(x: np.ndarray, ys: list[np.ndarray]) -> Compressed:
    if not np.isnan(np.hstack(ys)).any():
        return Compressed(contrasts(x), tuple(map(contrasts, ys)), len(x) - 1)
    return by_pattern(uncentred(x, ys))


def _views(layout: Layout, ones: bool = False) -> tuple[View, ...]:
    x = layout.covariates
    return tuple(
        View(m).having(
            name=block.name,
            features=tuple(block.modelled),
            means=block.mean[block.used],
            scales=block.scale.copy(),
            covariates=(*x.modelled, *[_ONES] * ones),
            covariate_scales=np.append(x.scale, [1.0] * ones),
        )
        for m, block in enumerate(layout.views)
    )


def with_names(spec: Spec, layout: Layout) -> Spec:
    """With the parts of a user's model told of their views."""
    if not isinstance(spec.custom, Model):
        return spec
    return spec._replace(custom=replace(spec.custom, views=_views(layout)))


def rows_for(spec: Spec, source: Source, layout: Layout, data: Compressed) -> Rows | None:
    """The rows for a likelihood of the user's own, once the model's sites are checked."""
    # Unless it is given, the number of factors is not yet known, and two rule out a coincidence.
    counts = [spec.n_components] if spec.n_components else [2, 3]
    spec, rows = with_names(spec, layout), None
    try:
        if declared.needs_rows(declared.model_of(spec)):
            rows = _own_rows(spec, source, layout, counts[0])
        model = declared.model_of(spec, rows)
        fixed = [view.fixed_noise is not None for view in (rows.views if rows else _views(layout))]
        for k in counts:
            checks.check(*declared.posed(model, data, k, rows), fixed)
        if any(hyper.known for hyper in spec.hyper) and not _heeds_known(model, data, k, rows):
            raise InputError(
                "this model ignores the prior on single effects; in its loadings part, draw W from "
                "pcca.models.generative.with_known(sd, hyper)"
            )
    except Unsuitable as error:
        raise InputError(str(error)) from error.__cause__
    return rows


def _heeds_known(model: Any, data: Compressed, k: int, rows: Rows | None) -> bool:
    if not (isinstance(model, Model) and model.hyper):
        return False

    def program(own: Model) -> traced.Traced:
        posed, arguments = declared.posed(own, data, k, rows)
        return traced.trace(lambda: log_density(handlers.seed(posed, 0), arguments, {}, {})[0])[0]

    without = replace(model, hyper=tuple(hyper._replace(known=()) for hyper in model.hyper))
    with jax.enable_x64(True):
        return program(model) != program(without)


def _own_rows(spec: Spec, source: Source, layout: Layout, k: int) -> Rows:
    """A likelihood that is a part gets the data as they were given. A whole model gets them
    standardised, but for its discrete views."""
    if source.rows is None:
        raise InputError("a likelihood of your own needs every row in memory; fit a subset")
    values, views = source.rows.as_given(), _views(layout, ones=True)
    x, standard = layout.standardise(values)
    x = np.column_stack([x, np.ones(len(x))])
    ys = [y[:, view.used] for view, y in zip(layout.views, layout.split(values)[1:], strict=True)]
    offsets, units = [view.means for view in views], [view.scales for view in views]
    model = declared.model_of(spec, Rows(x, ys, views, tuple(offsets), tuple(units)))
    discrete, told = checks.discrete_views(model, (x, tuple(map(len, units)), k, ys)), list(views)
    for m, width in enumerate(map(len, units)):
        zeros, ones = np.zeros(width), np.ones(width)
        if discrete[m]:
            told[m] = views[m].having(
                means=zeros, scales=ones, fixed_noise=observed.link_noise(ys[m])
            )
        elif not isinstance(model, Model):
            ys[m], offsets[m], units[m] = standard[m], zeros, ones
    return Rows(x, ys, tuple(told), tuple(offsets), tuple(units))
