"""What a fit that is saved without its rows leaves out, since it would give them away."""

from typing import Any

import numpy as np

from pcca.inference.evidence import private
from pcca.inference.evidence.forecast import Forecast
from pcca.inference.evidence.private import Private
from pcca.inference.linalg import unit_columns
from pcca.inference.methods.mean_field import MeanField
from pcca.inference.posterior import Posterior
from pcca.inference.summaries.conditional import projected
from pcca.inference.summaries.estimates import Spread
from pcca.results.prediction import Predictor
from pcca.results.tables import Tables

NO_RIDGE = (
    "Saved without its rows, so it predicts from the model's components alone, which is less "
    "accurate; save with rows=True (--keep-rows) to keep the whole predictor."
)


def without_rows(fit: Tables, parts: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The `parts` of its result, and notes on what they now lack."""
    result, notes = fit._result, []
    parts = parts | {"findings": result.findings._replace(scores=None), "design": None}
    if isinstance(result.forecast, Forecast):
        parts["forecast"] = result.forecast.shrunk
        notes.append(NO_RIDGE)
    count = sum(len(own.stability) for own in result.private)
    # A narrow table's factors show no more than its covariance does.
    is_wide = sum(len(view.used) for view in fit._layout.views) > fit.n_rows
    # With a named method, the posterior is the answer itself, and stays whole.
    helps_only = fit._settings.get("directions") == "best out of fold"
    if not (fit._rows and (count or (is_wide and helps_only))):
        return parts, notes
    rows = Predictor(fit)
    if count:
        hidden = _dominated(private.together(result.private).scores(rows.point, rows.x, rows.ys))
        edges = np.cumsum([len(own.stability) for own in result.private[:-1]])
        parts["private"] = list(map(_only, result.private, np.split(~hidden, edges)))
        text = f"Left out of the saved file, as mostly one row each: {hidden.sum()} private"
        notes += [f"{text} component{'s' * int(hidden.sum() > 1)}."] * bool(hidden.any())
    if is_wide and helps_only:
        factors = projected(rows.point, rows.x, rows.ys, [view.loadings for view in rows.point])
        parts["posterior"] = _with_factors(parts["posterior"], ~_dominated(factors))
    return parts, notes


def _dominated(scores: np.ndarray) -> np.ndarray:
    """Where one row has over half of the variance, the loadings are mostly that row."""
    return np.max(unit_columns(scores) ** 2, axis=0) > 1 / 2


def _only(own: Private, kept: np.ndarray) -> Private:
    value, error = own.loadings.value[:, kept], own.loadings.error[:, kept]
    loadings = Spread(value, value, error, own.loadings.df)
    return Private(own.weights[:, kept], loadings, own.stability[kept])


def _with_factors(posterior: Posterior, kept: np.ndarray) -> Posterior:
    """The others' loadings become zero."""
    if kept.all() or not isinstance(q := posterior.distribution, MeanField):
        return posterior
    mask = np.append(np.ones(q.shape.p), kept)
    views = [
        view._replace(loadings=view.loadings._replace(mean=view.loadings.mean * mask))
        for view in q.views
    ]
    point = tuple(view._replace(loadings=view.loadings * kept) for view in posterior.point)
    return posterior._replace(point=point, distribution=q._replace(views=tuple(views)))
