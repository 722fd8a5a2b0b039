"""`pcca.fit`: tables in, a `Fit` out."""

from collections.abc import Callable
from dataclasses import asdict
from numbers import Integral
from typing import Any

import numpy as np

from pcca import choose, dataset, streaming
from pcca.analysis import Analysis
from pcca.dataset import Rows
from pcca.errors import InputError, listed
from pcca.job import Job
from pcca.layout import Layout
from pcca.models.priors import Prior
from pcca.options import Options
from pcca.partial import Digest
from pcca.result import Fit
from pcca.significance import TESTS
from pcca.standardise import Scaling, Source, standardise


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
    test: str = "auto",
    blocks: Any = None,
    level: float = 0.9,
    options: Options | None = None,
    progress: bool = True,
) -> Fit:
    """Find what the views share once the covariates are accounted for.

    Args:
        views: A dict of name to table, or a list of tables, with a row for each sample.
            Or a `pcca.Digest`.
        covariates: A table of numbers, booleans and categories.
        model: "auto", "ppcca", "bpcca", "gspcca", "gspcca-diag", or a NumPyro model.
        method: "auto", "exact", "em", "cavi", "svi", "nuts" or "gibbs".
        n_components: For PPCCA, the dimension (default: all), "bic" or "cv". For the Bayesian
            models, a bound on the factors, shared and private together (default: as needed).
        prior: Hyperparameters, as a `pcca.Prior`.
        seed: Fixes every random step.
        formula: Terms to make of the covariates, such as "age + C(site)".
        id_column: A column that holds the row labels, in the tables that have it.
        missing: "model" the missing cells of the views, or "drop" their rows.
        test: "auto", "wilks", "pillai" or "permutation".
        blocks: A covariate's name, or a column, within whose groups rows are permuted.
        level: The share of the time that intervals should hold the truth.
        options: Finer control, as a `pcca.Options`.
        progress: Show a bar on standard error during long work.

    Raises:
        InputError: The input cannot be used; the message says why and what to do.
    """
    check_choices(model, method, n_components, missing, test, blocks, seed)
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, as in 0.95, not {level!r}")
    rows: Rows | None
    if isinstance(views, Digest) or streaming.is_lazy(views):
        if formula or id_column or blocks is not None:
            raise InputError(
                "formula, id_column and blocks need tables in memory; compute terms as columns"
            )
        if not isinstance(views, Digest):
            views = streaming.digest(views, covariates, missing=missing)
        elif covariates is not None or missing == "drop":
            raise InputError(
                "a digest holds its covariates and gaps already; set them in pcca.digest"
            )
        source, rows = views.finish()
    else:
        drop = missing == "drop"
        source, rows = dataset.read(
            views,
            covariates,
            formula=formula,
            id_column=id_column,
            drop_incomplete=drop,
            blocks=blocks,
        )
    planned = plan(source, model, method, n_components, prior, options, seed, progress)
    return carry_out(*planned, rows, test, missing, level)


def carry_out(
    job: Job,
    layout: Layout,
    notes: list[str],
    rows: Rows | None,
    test: str,
    missing: str,
    level: float,
) -> Fit:
    analysis = Analysis(job, layout, rows, test)
    return Fit(layout, analysis, rows, _settings(analysis, test, missing), tuple(notes), level)


def plan(
    source: Source,
    model: str | Callable[..., Any],
    method: str,
    n_components: int | str | None,
    prior: Prior | None,
    options: Options | None,
    seed: int,
    progress: bool,
) -> tuple[Job, Layout, list[str]]:
    """Standardise the data, and resolve the model and the method."""
    options, prior = options or Options(), prior or Prior()
    if not isinstance(prior, Prior) or not isinstance(options, Options):
        raise InputError("prior must be a pcca.Prior, and options a pcca.Options")
    name, custom = ("custom", model) if callable(model) else (model, None)
    scaling: Scaling = "view" if name == "gspcca" else "column"
    layout, data, notes = standardise(source, scaling if options.scale else "none", not custom)
    if name == "auto":
        name, why = choose.model_for(data, method)
        notes.insert(0, f"Chose model {name!r}: {why}.")
    method = choose.method_for(name, data) if method == "auto" else method
    choose.check_data(name, method, data, layout)
    try:
        hyper = prior.for_views(dict(zip(layout.names, data.widths, strict=True)))
    except ValueError as error:
        raise InputError(str(error)) from None
    k = int(n_components) if isinstance(n_components, Integral) else n_components
    if isinstance(k, int) and name != "ppcca":
        k = min(k, sum(data.widths) + 1, data.n)
    return Job(data, name, custom, method, hyper, k, options, int(seed), progress), layout, notes


def check_choices(
    model: Any, method: str, n_components: Any, missing: str, test: str, blocks: Any, seed: Any
) -> None:
    """Refuse what can be refused without reading the data."""
    choose.check_names(model, method)
    likelihood = model == "ppcca" or method in ("exact", "em")
    whole = isinstance(n_components, Integral) and int(n_components) >= int(not likelihood)
    if not (n_components is None or whole or (likelihood and n_components in ("bic", "cv"))):
        raise InputError(
            f"n_components must be None or a positive whole number, or for PPCCA also 0, 'bic' "
            f"or 'cv'; not {n_components!r}"
        )
    if missing not in ("model", "drop"):
        raise InputError(f"missing must be 'model' or 'drop', not {missing!r}")
    if test not in TESTS:
        raise InputError(f"test must be one of {listed(TESTS)}, not {test!r}")
    if blocks is not None and test in ("wilks", "pillai"):
        raise InputError(f"test={test!r} cannot respect blocks; use test='permutation'")
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise InputError(f"seed must be a whole number from 0 up, not {seed!r}")


def _settings(analysis: Analysis, test: str, missing: str) -> dict[str, Any]:
    """What was resolved, as plain data."""
    job, gaps = analysis.job, analysis.job.data.gaps
    options = asdict(job.options) | {"guide": job.options.guide and repr(job.options.guide)}
    return {
        "model": job.model,
        "method": job.method,
        "n_components": analysis.outcome.n_components,
        "prior": [hyper._asdict() for hyper in job.hyper],
        "seed": job.seed,
        "missing": missing,
        "missing_cells": int(gaps.counts @ np.hstack(gaps.missing).sum(axis=1)) if gaps else 0,
        "own_likelihood": analysis.outcome.pointwise is not None,
        "test": test,
        "options": options,
    }
