"""Resolving "auto", and refusing what a model or a method cannot do."""

from typing import Any

import numpy as np

from pcca import limits
from pcca.errors import InputError, listed
from pcca.inference.compress import Compressed, independent_columns, principal
from pcca.inference.factors import NoiseKind
from pcca.layout import Layout

NOISE: dict[str, NoiseKind] = {
    "ppcca": "full",
    "bpcca": "full",
    "gspcca": "isotropic",
    "gspcca-diag": "diagonal",
}
METHODS = ("auto", "exact", "em", "cavi", "svi", "nuts", "gibbs")
_ROWS_A_COLUMN = 20


def check_names(model: Any, method: str) -> None:
    """Refuse unknown names and impossible pairs, before any data are read."""
    if not callable(model) and model not in ("auto", *NOISE):
        raise InputError(f"model must be a NumPyro model or one of {listed(['auto', *NOISE])}")
    if method not in METHODS:
        raise InputError(f"method must be one of {listed(METHODS, 9)}, not {method!r}")
    if model != "auto" and method not in ("auto", *methods_for(model)):
        what = (
            "a model of your own, which has no closed-form updates"
            if callable(model)
            else repr(model)
        )
        raise InputError(
            f"method {method!r} cannot fit {what}; "
            f"methods that work are {listed(methods_for(model))}"
        )


def methods_for(model: Any) -> list[str]:
    closed_form = (
        [] if callable(model) else ["exact", "em"] if model == "ppcca" else ["cavi", "gibbs"]
    )
    return [*closed_form, "svi", "nuts"]


def model_for(data: Compressed, method: str) -> tuple[str, str]:
    """The default model, and why."""
    if method in ("exact", "em"):
        return "ppcca", f"method {method!r} is maximum likelihood"
    rows = min(int(fit_df.min()) for fit_df in _rows_by_column(data))
    if rows >= _ROWS_A_COLUMN * sum(data.widths) and max(data.widths) <= 200:
        return "bpcca", "rows are plentiful, so each view's noise may be freely correlated"
    return "gspcca-diag", "rows are few for so many columns, so each column has independent noise"


def _rows_by_column(data: Compressed) -> list[np.ndarray]:
    if data.gaps is None:
        return [np.array(data.residual_df)]
    return [data.gaps.counts @ ~missing - data.x.shape[1] for missing in data.gaps.missing]


def method_for(model: str, data: Compressed) -> str:
    """The default method. "auto" itself is coordinate ascent followed by Gibbs sampling."""
    if model == "ppcca":
        return "exact" if len(data.ys) == 2 else "em"
    return "nuts" if model == "custom" else "auto"


def check_data(model: str, method: str, data: Compressed, layout: Layout) -> None:
    """Refuse data that this model and method cannot do justice to."""
    if data.gaps is not None and (method not in ("auto", "cavi", "gibbs") or model == "ppcca"):
        names = [n for n, m in zip(layout.names, data.gaps.missing, strict=True) if m.any()]
        raise InputError(
            f"method {method!r} cannot model the missing values in {listed(names)}; use a "
            "Bayesian model with method 'auto', 'cavi' or 'gibbs', or drop incomplete rows with "
            "missing='drop'"
        )
    if method == "exact" and len(data.ys) > 2:
        raise InputError(f"method 'exact' takes two views, not {len(data.ys)}; use method='em'")
    if NOISE.get(model) != "full":
        return
    for name, width, rows in zip(layout.names, data.widths, _view_rows(data), strict=True):
        limits.check_full_noise(model, name, width)
        if rows <= width and model == "bpcca":
            raise InputError(
                f"model 'bpcca' needs more rows than columns, and {name!r} has {width} columns "
                f"for {rows} rows left after the covariates; use model='gspcca-diag'"
            )
    if model == "ppcca":
        _check_likelihood_is_bounded(data, layout)


def _view_rows(data: Compressed) -> list[int]:
    rows = [int(counts.max()) for counts in _rows_by_column(data)]
    return rows * len(data.ys) if data.gaps is None else rows


def _check_likelihood_is_bounded(data: Compressed, layout: Layout) -> None:
    if data.residual_df <= sum(data.widths):
        raise InputError(
            f"maximum likelihood needs more rows than columns: there are {sum(data.widths):,} "
            f"columns and {data.residual_df:,} rows left after the covariates, so correlations of "
            "1 would appear by chance; use model='auto'"
        )
    residuals = np.hstack(data.residuals())
    if len(principal(residuals / np.linalg.norm(residuals, axis=0))[1]) < residuals.shape[1]:
        cells = [f"{view.name}: {view.columns[j]}" for view in layout.views for j in view.used]
        found = [
            cell for cell, ok in zip(cells, independent_columns(residuals), strict=True) if not ok
        ]
        raise InputError(
            f"maximum likelihood needs columns that the others do not determine, unlike "
            f"{listed(found) or 'some here'}; remove those, or use model='auto'"
        )


def most_components(model: str, data: Compressed) -> int:
    """More factors than this add nothing."""
    total = sum(data.widths)
    if NOISE.get(model) == "full":
        return total - max(data.widths)
    return max(1, min(total - 1, data.residual_df - 1))
