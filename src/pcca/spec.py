"""Resolving what was asked for into a `Spec`, and refusing what a model or a method cannot do."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from numbers import Integral
from typing import Any

import numpy as np

from pcca import forking, limits
from pcca.errors import InputError, listed
from pcca.inference.data.compressed import Compressed, Regression
from pcca.inference.evidence import forecast
from pcca.inference.linalg import independent_columns, principal, unit_columns
from pcca.inference.parts import NOISES
from pcca.inference.spec import (
    SETTLED,
    Climbing,
    Sampling,
    Scheme,
    Spec,
    model_for,
    silently,
)
from pcca.inputs import effects, likelihoods
from pcca.inputs.layout import Block, Layout
from pcca.inputs.standardise import Scaling
from pcca.models.links import LINK_SD
from pcca.models.priors import Hyper, Prior
from pcca.options import Options
from pcca.progress import track

METHODS = ("auto", "exact", "em", "cavi", "svi", "nuts", "gibbs")
# With fewer, z is uncertain, and log odds grow with their loadings long after all else has settled.
_FEW_COLUMNS = 50
TESTS = ("auto", "wilks", "pillai", "permutation")
OUTLIERS = ("auto", "keep", "drop")


@dataclass(frozen=True)
class Request:
    """The arguments of `pcca.fit` that choose a model, a method and a test.

    Making one refuses all that can be refused without reading the data.
    """

    model: str | Callable[..., Any] = "auto"
    method: str = "auto"
    n_components: int | str | None = None
    prior: Prior | None = None
    options: Options | None = None
    missing: str = "model"
    test: str = "auto"
    seed: int = 0
    progress: bool = True
    likelihood: Any = "gaussian"
    offset: Any = "auto"
    sparse: Any = "auto"
    outliers: str = "auto"
    time_is_declared: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", _named(self.model))
        model, method, k = self.model, self.method, self.n_components
        if not callable(model) and model not in ("auto", *NOISES):
            raise InputError(f"model must be a NumPyro model or one of {listed(['auto', *NOISES])}")
        if method not in METHODS:
            raise InputError(f"method must be one of {listed(METHODS, 9)}, not {method!r}")
        if model != "auto" and method not in ("auto", *methods_for(model)):
            own = "a model of your own, which has no closed-form updates"
            raise InputError(
                f"method {method!r} cannot fit {own if callable(model) else repr(model)}; "
                f"methods that work are {listed(methods_for(model))}"
            )
        whole = isinstance(k, Integral) and int(k) >= int(not self.is_classical)
        if not (k is None or whole or (self.is_classical and k in ("bic", "cv"))):
            raise InputError(
                f"n_components must be None or a positive whole number, or for PPCCA also 0, "
                f"'bic' or 'cv'; not {k!r}"
            )
        if not isinstance(self.prior, Prior | None) or not isinstance(self.options, Options | None):
            raise InputError("prior must be a pcca.Prior, and options a pcca.Options")
        if self.missing not in ("model", "drop"):
            raise InputError(f"missing must be 'model' or 'drop', not {self.missing!r}")
        if not (isinstance(self.outliers, str) and self.outliers in OUTLIERS):
            raise InputError(f"outliers must be one of {listed(OUTLIERS)}, not {self.outliers!r}")
        if self.test not in TESTS:
            raise InputError(f"test must be one of {listed(TESTS)}, not {self.test!r}")
        if not isinstance(self.seed, Integral) or int(self.seed) < 0:
            raise InputError(f"seed must be a whole number from 0 up, not {self.seed!r}")

    @property
    def is_classical(self) -> bool:
        """Whether the model is PPCCA."""
        return self.model == "ppcca" or self.method in ("exact", "em")

    @property
    def is_careful(self) -> bool:
        """Whether to look for what would fake a link. PPCCA and the paper's settings do not."""
        return not self.is_classical and (self.options or Options()).count == "evidence"

    @property
    def links(self) -> tuple[tuple[str, ...], str]:
        """The likelihoods other than the Gaussian that this fit can have, and why no others."""
        if callable(self.model):
            return (), "a model of your own brings its own likelihood"
        if not self.is_careful:
            return (), "PPCCA and the paper's settings are Gaussian"
        if self.method == "gibbs":
            return ("binary",), "counts have no Gibbs step; use method 'auto', 'cavi' or 'nuts'"
        return ("binary", "count"), ""

    @property
    def scaling(self) -> Scaling:
        if self.options and not self.options.scale:
            return "none"
        return "view" if self.model in NOISES and NOISES[str(self.model)].pooled else "column"


def _named(model: Any) -> Any:
    """The name of a built-in model that is given as its object."""
    if not callable(model):
        return model
    from pcca.models.generative import BUILT_IN  # whoever has a model has imported JAX

    return next((name for name, own in BUILT_IN.items() if own == model), model)


def methods_for(model: Any) -> list[str]:
    model = _named(model)
    closed_form = (
        [] if callable(model) else ["exact", "em"] if model == "ppcca" else ["cavi", "gibbs"]
    )
    return [*closed_form, "svi", "nuts"]


def resolve(request: Request, data: Compressed, layout: Layout) -> tuple[Spec, list[str]]:
    """The spec, and a note on the model if it had to be chosen."""
    options, prior = request.options or Options(), request.prior or Prior()
    custom = request.model if callable(request.model) else None
    model, notes = "custom" if custom else str(request.model), []
    sparse, kinds = _sparse(request, layout), {view.link.name for view in layout.views if view.link}
    if model == "auto":
        model, why = _model(request, data, bool(kinds) or any(sparse))
        notes.append(f"Chose model {model!r}: {why}.")
    method = _method(request, model, data, "count" in kinds or any(sparse))
    if any(sparse) and (method != "cavi" or NOISES[model].correlated or prior.known):
        raise InputError(
            "sparse loadings need a GSPCCA by coordinate ascent, and no prior on effects; for "
            "SVI and NUTS there is pcca.models.extensions.horseshoe"
        )
    _check_data(model, method, data, layout)
    if method in ("svi", "nuts"):
        forking.check_jax_can_run(method)
    if prior.known and (method in ("exact", "em") or options.by_row):
        what = "by_row" if options.by_row else f"method {method!r}, which has no prior"
        raise InputError(f"a prior on single effects cannot go with {what}; use the default method")
    usual_method = request.method == "auto" and method == "cavi"
    dear = kinds or data.gaps or data.x.shape[1] > sum(data.widths)
    if usual_method and (dear or not NOISES[model].correlated):
        # More work would only regroup weak private factors, which the default's tables do not use.
        # A step that gains a hundredth of a nat a column moves a loading by about 0.05 sd.
        tolerance = min(max(0.01 / data.n, SETTLED / 10), SETTLED)
        usual: dict[str, Any] = {"starts": 1, "tolerance": tolerance}
        if "binary" in kinds and sum(data.widths) < _FEW_COLUMNS:
            del usual["tolerance"]
        options = replace(options, **usual | options.given(*usual))
    compete, all_linked = usual_method and not any(sparse), all(view.link for view in layout.views)
    spec = Spec(
        model,
        NOISES.get(model, NOISES["gspcca-diag"]),
        _hyper(prior, data, layout),
        method,
        compete=compete,
        sparse=sparse,
        forecasts=compete and layout.n_rows <= forecast.MOST_ROWS and not all_linked,
        climbing=_climbing(options, model, method, len(data.ys)),
        sampling=_sampling(options, method),
        test="flips" if request.test == "auto" else request.test,
        rearrangements=options.permutations,
        count=options.count,
        seed=int(request.seed),
        custom=custom,
        track=track if request.progress else silently,
    )
    return spec._replace(n_components=_components(request.n_components, spec, data)), notes


def _hyper(prior: Prior, data: Compressed, layout: Layout) -> tuple[Hyper, ...]:
    linked = [view.name for view in layout.views if view.link]
    try:
        hyper = prior.for_views(dict(zip(layout.names, data.widths, strict=True)), linked)
    except ValueError as error:
        raise InputError(str(error)) from None
    hyper = effects.with_known(hyper, prior.known, layout)
    return tuple(map(_wide_enough, hyper, data.regressions(), layout.views))


def _sparse(request: Request, layout: Layout) -> tuple[bool, ...]:
    asked = likelihoods.by_view(request.sparse, "sparse", layout.names, "auto").values()
    if any(own not in (True, False, "auto") for own in asked):
        raise InputError(f"sparse must be True, False or 'auto', not {request.sparse!r}")
    return tuple(own != "auto" and bool(own) for own in asked)


def _wide_enough(hyper: Hyper, fit: Regression, view: Block) -> Hyper:
    """The wide prior on effects stays a hundred times the largest, or a factor would take that."""
    if view.link:
        sd = max([LINK_SD, *(2 * own[3] for own in hyper.known)])
        return hyper._replace(effect_sd=hyper.effect_sd and sd)
    largest = np.abs(np.append(fit.coefficients, [own[2:] for own in hyper.known])).max(initial=1)
    needed = 10 ** np.ceil(np.log10(100 * largest))
    return hyper._replace(effect_sd=hyper.effect_sd and max(hyper.effect_sd, float(needed)))


def _model(request: Request, data: Compressed, by_column: bool) -> tuple[str, str]:
    if request.is_classical:
        return "ppcca", f"method {request.method!r} is maximum likelihood"
    if by_column:
        return "gspcca-diag", "each column has its own likelihood or prior, and so its own noise"
    if NOISES[model := model_for(data)].correlated:
        return model, "rows are plentiful, so each view's noise may be freely correlated"
    return model, "rows are few for so many columns, so each column has independent noise"


def _method(request: Request, model: str, data: Compressed, cavi_only: bool) -> str:
    if request.method != "auto":
        return request.method
    if model == "ppcca":
        return "exact" if len(data.ys) == 2 else "em"
    # Whoever names a prior wants the posterior under it.
    named = request.prior not in (None, Prior())
    return "nuts" if model == "custom" else "gibbs" if named and not cavi_only else "cavi"


def _climbing(options: Options, model: str, method: str, n_views: int) -> Climbing:
    given = options.given("starts", "tolerance", *["max_iterations"] * (method != "svi"))
    if model == "ppcca":
        # With two views the likelihood has one maximum.
        usual = Climbing(1 if n_views == 2 else 3, tolerance=1e-14, max_iterations=50_000)
        return usual._replace(**given)
    return Climbing(
        random_starts=options.random_starts,
        relative=options.relative,
        until_repeated=options.starts is None,
        scheme=Scheme(options.shift, options.rotate, options.by_row),
        **given,
    )


def _sampling(options: Options, method: str) -> Sampling:
    # Gibbs starts at the mode and has nothing to adapt, so it needs less.
    warmup = 500 if method == "nuts" else max(200, (options.draws or 0) // 5)
    usual = Sampling(warmup=warmup, target_accept=options.target_accept, guide=options.guide)
    usual = usual._replace(svi_steps=options.max_iterations or usual.svi_steps)
    return usual._replace(**options.given("chains", "warmup", "draws"))


def _components(asked: Any, spec: Spec, data: Compressed) -> int | str | None:
    if asked == "cv" and 0.8 * (data.n + 1) - data.x.shape[1] <= sum(data.widths) + 2:
        raise InputError("each fold needs more rows than columns; use n_components='bic'")
    if not isinstance(asked, Integral):
        return asked
    if spec.model != "ppcca":
        return min(int(asked), sum(data.widths) + 1, data.n)
    if int(asked) > (most := spec.most_components(data.widths, data.residual_df)):
        raise InputError(
            f"views this wide can share at most {most} dimensions; lower n_components to that"
        )
    return int(asked)


def _check_data(model: str, method: str, data: Compressed, layout: Layout) -> None:
    """Refuse data that this model and method cannot do justice to."""
    views = list(zip(layout.names, data.widths, data.column_rows, strict=True))
    gappy = [name for name, _, rows in views if rows.min() < data.n]
    if gappy and model == "ppcca":
        raise InputError(
            f"PPCCA by {method!r} cannot model the missing values in {listed(gappy)}; use a "
            "Bayesian model, or drop incomplete rows with missing='drop'"
        )
    if method == "exact" and len(data.ys) > 2:
        raise InputError(f"method 'exact' takes two views, not {len(data.ys)}; use method='em'")
    for name, width, rows in views if model in NOISES and NOISES[model].correlated else []:
        limits.check_full_noise(model, name, width)
        if (
            (left := rows.max() - data.x.shape[1]) <= width
            and model != "ppcca"
            and layout.likelihoods[name] == "gaussian"
        ):
            raise InputError(
                f"model {model!r} needs more rows than columns, and {name!r} has {width} columns "
                f"for {left} rows left after the covariates; use model='gspcca-diag'"
            )
    if model == "ppcca":
        _check_likelihood_is_bounded(data, layout)


def _check_likelihood_is_bounded(data: Compressed, layout: Layout) -> None:
    if data.residual_df <= sum(data.widths):
        raise InputError(
            f"maximum likelihood needs more rows than columns: there are {sum(data.widths):,} "
            f"columns and {data.residual_df:,} rows left after the covariates, so correlations of "
            "1 would appear by chance; use model='auto'"
        )
    residuals = np.hstack(data.residuals())
    if len(principal(unit_columns(residuals))[1]) < residuals.shape[1]:
        cells = [f"{view.name}: {view.columns[j]}" for view in layout.views for j in view.used]
        found = [
            cell for cell, ok in zip(cells, independent_columns(residuals), strict=True) if not ok
        ]
        raise InputError(
            f"maximum likelihood needs columns that the others do not determine, unlike "
            f"{listed(found) or 'some here'}; remove those, or use model='auto'"
        )


def settings(request: Request, spec: Spec, data: Compressed, n_components: int) -> dict[str, Any]:
    """All that was resolved, as plain data."""
    climbing, sampling = spec.climbing, spec.sampling
    options = asdict(request.options or Options()) | {
        "starts": climbing.starts,
        "tolerance": climbing.tolerance,
        "max_iterations": sampling.svi_steps if spec.method == "svi" else climbing.max_iterations,
        "chains": sampling.chains,
        "warmup": sampling.warmup,
        "guide": sampling.guide and repr(sampling.guide),
    }
    return {
        "version": version("pcca"),
        "model": spec.model,
        "method": spec.method,
        "directions": "best out of fold" if spec.compete else "the model's",
        "sparse": [bool(own) for own in spec.sparse],
        "n_components": n_components,
        "prior": [hyper._asdict() for hyper in spec.hyper],
        "seed": spec.seed,
        "missing": request.missing,
        "missing_cells": int(sum(np.sum(data.n - rows) for rows in data.column_rows)),
        "test": spec.test,
        "outliers": "drop" if request.outliers == "drop" else "keep",
        "options": options,
    }
