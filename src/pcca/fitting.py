"""`pcca.fit`: tables in, a `Fit` out."""

import warnings
from collections.abc import Callable
from typing import Any

from pcca import checking, checks
from pcca.errors import CheckWarning, ConvergenceWarning, InputError
from pcca.fitted import Fit
from pcca.inference.posterior import Posterior
from pcca.inference.result import Result, analyse
from pcca.inference.spec import Spec
from pcca.inputs import codes, dataset, likelihoods, streaming, structure
from pcca.inputs.digests import Digest
from pcca.inputs.join import describe
from pcca.inputs.source import Source
from pcca.models.priors import Prior
from pcca.options import Options, check_level
from pcca.planning import Plan, plan
from pcca.progress import track
from pcca.spec import Request, settings


def fit(
    views: Any,
    covariates: Any = None,
    *,
    model: str | Callable[..., Any] = "auto",
    method: str = "auto",
    n_components: int | str | None = None,
    prior: Prior | None = None,
    seed: int = 0,
    formula: str | None = None,
    id_column: str | None = None,
    missing: str = "model",
    missing_values: Any = None,
    test: str = "auto",
    blocks: Any = None,
    groups: Any = None,
    time: Any = "auto",
    outliers: str = "auto",
    likelihood: Any = "auto",
    offset: Any = "auto",
    sparse: Any = "auto",
    level: float = 0.9,
    init: Fit | None = None,
    options: Options | None = None,
    progress: bool = True,
) -> Fit:
    """Find what the views share once the covariates are accounted for.

    Args:
        views: A dict of name to table, or a list of tables, with a row for each sample.
            Or a `pcca.Digest`.
        covariates: A table of numbers, booleans and categories. With AnnData or MuData, also
            a list of columns of `obs`, where `formula`, `groups` and `time` look too.
        model: "auto", "ppcca", "bpcca", "gspcca", "gspcca-diag", or a NumPyro model.
        method: "auto", "exact", "em", "cavi", "svi", "nuts" or "gibbs".
        n_components: For PPCCA, the dimension (default: all), "bic" or "cv". For the Bayesian
            models, a bound on the factors, shared and private together (default: as needed).
        prior: Hyperparameters, as a `pcca.Prior`. With one, the default method is Gibbs.
        seed: Fixes every random step.
        formula: Terms to make of the covariates, such as "age + C(site)".
        id_column: A column that holds the row labels, in the tables that have it.
        missing: "model" the missing cells of the views, or "drop" their rows.
        missing_values: Codes that mean missing, such as [-999], here and in new data. Usual
            codes far from a column's other values are refused unless listed; [] allows them.
        test: "auto", "wilks", "pillai" or "permutation".
        blocks: A covariate's name, or a column, within whose groups rows are permuted.
        groups: A label for each row, or the name of a column of the covariate table, which is
            then no covariate. Rows with one label, such as a family's, form one unit.
        time: Likewise, what orders the rows. True says that they, or each group's, are in time
            order and evenly spaced; None, that their order means nothing. "auto" takes labels
            that are dates or periods as times, and otherwise only checks the order.
        outliers: "drop" leaves out rows that lie far outside the rest, and names them. "keep" uses
            every row, and so does "auto", which also checks whether such rows decide the answer.
        likelihood: "gaussian", "binary" or "count", for all views or as a dict by view. "auto"
            recognises views of 0 and 1, and wide tables of reads or abundances.
        offset: A count view's log exposure: a value for each row or the name of a column of the
            covariate table, for all count views or as a dict by view. "auto" estimates each row's
            depth in tables of many columns, and None means that there is none.
        sparse: True for spike-and-slab loadings, for all views or as a dict by view.
        level: The share of the time that intervals should hold the truth.
        init: An earlier fit of these views to start from, as after a change of prior.
        options: Finer control, as a `pcca.Options`.
        progress: Show a line on standard error during long work, here and in the fit's methods.

    Raises:
        InputError: The input cannot be used; the message says why and what to do.

    Warns:
        CheckWarning: The answer hangs on something that was not declared; see `Fit.checks`.
    """
    check_level(level)
    given = {"blocks": blocks, "groups": groups}
    given = {what: value for what, value in given.items() if value is not None}
    if test in ("wilks", "pillai") and given:
        raise InputError(f"test={test!r} cannot respect {next(iter(given))}; use test='auto'")
    test = "permutation" if blocks is not None and test == "auto" else test
    how = (missing, test, seed, progress, likelihood, offset, sparse, outliers)
    request = Request(
        model, method, n_components, prior, options, *how, not structure.is_auto(time)
    )
    given |= likelihoods.offsets(offset)
    if structure.is_auto(time) and not (request.is_careful and test == "auto"):
        time = None  # a classical analysis was asked for by name
    with track("Examining the data", show=progress):
        source = _source(
            views, covariates, request, given, time, formula, id_column, missing_values
        )
        return carry_out(plan(source, request, init), level, checked=True)


def _source(
    views: Any,
    covariates: Any,
    request: Request,
    given: dict[str, Any],
    time: Any,
    formula: str | None,
    id_column: str | None,
    missing_values: Any,
) -> Source:
    missing = request.missing
    if not isinstance(views, Digest):
        likelihoods.check_size(request.likelihood, views, covariates)
    if not (isinstance(views, Digest) or streaming.is_lazy(views)):
        given |= {"formula": formula, "id_column": id_column, "drop_incomplete": missing == "drop"}
        given |= {"search": request.is_careful, "missing_values": missing_values, "time": time}
        return dataset.read(views, covariates, **given)
    if formula or id_column or given or structure.is_column(time):
        raise InputError(
            "formula, id_column, groups, blocks, offset and a column of times need tables in memory"
        )
    if not isinstance(views, Digest):
        views = streaming.digest(views, covariates, missing=missing, missing_values=missing_values)
    elif covariates is not None or missing == "drop" or codes.declared(missing_values):
        raise InputError("a digest holds its covariates and gaps already; set them in pcca.digest")
    read = describe({"the digest": views.n_rows + sum(views.dropped.values())})
    source = views.searched if views.searched and request.is_careful else views.finish()
    source = source.timed() if structure.is_ordered(time) else source
    return source._replace(
        read=tuple(read), from_digest=True, missing_values=codes.declared(missing_values)
    )


def carry_out(
    planned: Plan, level: float, reached: Posterior | None = None, checked: bool = False
) -> Fit:
    """With the posterior that a step of coordinate ascent has `reached`, or else by fitting."""
    request, (*_, source, layout, study, data, _), spec, notes, own_rows = planned
    result, faults = analyse(study, data, spec, len(layout.effects.used), own_rows, reached)
    result.kept["examined"] = planned.examined
    posterior, notes = result.posterior, list(notes)
    k, most = posterior.n_components, spec.most_components(data.widths, data.residual_df)
    if spec.model != "ppcca" and k < most and _is_limiting(result, spec):
        notes.append(f"All {k} factors are in use, so n_components may be limiting the answer.")
    if not (posterior.converged or reached):
        stopped = (
            f"it stopped after {len(posterior.objective):,} steps; raise Options(max_iterations)"
        )
        mixed = f"{' and '.join(faults)}; raise Options(draws, target_accept)"
        notes.append(f"NOT CONVERGED: {mixed if faults else stopped}.")
        warnings.warn(notes[-1], ConvergenceWarning, stacklevel=3)
    result.checks = checking.check(planned, result) if checked else []
    for check in result.checks:
        if check.matters:
            warnings.warn(checks.caution(check), CheckWarning, stacklevel=3)
        else:
            notes.append(checks.note(check))
    # Maximum likelihood counts all N rows, where a Bayesian fit counts N - 1.
    counted = (data.n + 1) / data.n if spec.method in ("exact", "em") else 1
    result.posterior = posterior._replace(
        objective=posterior.objective - counted * layout.log_scale
    )
    used = settings(request, spec, data, k) | {
        "read": list(source.read),
        "missing_values": source.missing_values,
        "likelihood": layout.likelihoods,
        "offset": likelihoods.offset_columns(request.offset, layout),
        "own_likelihood": own_rows is not None,
        "own_discrete": [
            view.name
            for view in (own_rows.views if own_rows else ())
            if view.fixed_noise is not None
        ],
        "groups": 0 if study.design.groups is None else int(study.design.groups.max()) + 1,
        "added_terms": layout.added.labels if layout.added else [],
        "serially_dependent": [layout.names[m] for m in study.timing.dependent],
    }
    return Fit(layout, result, source.rows, used, tuple(notes), level)


def _is_limiting(result: Result, spec: Spec) -> bool:
    factors = result.posterior.factors
    if result.count.total == result.posterior.n_components:
        return True
    if factors is None or spec.noise.correlated or (spec.forecasts and not spec.n_components):
        return False
    return bool(factors.active().all())
