"""Applying a fit to rows: scores, predictions, imputations and densities."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp, ndtri

from pcca.errors import InputError, listed
from pcca.inference.posterior import apply, working
from pcca.inference.summaries import counted
from pcca.inference.summaries.conditional import Moments, log_density, moments
from pcca.inputs import annotations, codes, likelihoods, screening, structure
from pcca.inputs.dataset import checked
from pcca.inputs.join import join
from pcca.inputs.layout import Block, Layout
from pcca.inputs.tables import Table, named_views
from pcca.results.tables import Tables

_COUNTED_DRAWS = 25  # each costs a pass over the cells, and adds a fifth of the parameters' error


class Predictor:
    """Rows in the fit's layout, with NaN for whatever they lack; by default, the fitted ones."""

    def __init__(
        self, fit: Tables, views: Any = None, covariates: Any = None, offset: Any = None
    ) -> None:
        self.fit, self.layout = fit, fit._layout
        if views is not None:
            known, named = fit._settings.get("missing_values"), fit._settings.get("offset")
            found = _new_rows(self.layout, views, covariates, known, offset, named)
            self.values, self.labels, self.given, offsets = found
        elif covariates is not None or offset is not None:
            raise InputError("pass the views too; to predict from covariates alone, pass {}")
        elif rows := fit._rows:
            self.values, self.labels = rows.as_given(), rows.labels[rows.order]
            self.given, offsets = self.layout.names, rows.offsets_as_given()
        else:
            raise InputError(
                "this fit does not hold its rows, because it was saved without them or the data "
                "were large; pass the views and covariates"
            )
        self.x, self.ys, self.linked = self.layout.with_links(self.values, offsets)
        self.point = working(fit._result.posterior.point, self.linked)

    def _counted(self, function: Callable) -> Any:
        result = self.fit._result
        draws = apply(lambda a: a[:: -(-len(a) // _COUNTED_DRAWS)], result.predictive)
        return function(result.posterior.point, draws, self.x, self.ys, self.linked)

    @cached_property
    def expected(self) -> list[Moments]:
        """Each view's means and variances: the forecast's if the fit has one, else the model's.
        A binary or count view's are those of its linear predictor."""
        own = self._counted(counted.moments) if any(self.linked) else []
        if (forecast := self.fit._result.forecast) is None:
            return own or moments(self.fit._result.predictive, self.x, self.ys)
        plain = forecast.fill(self.point, self.x, self.ys)
        return [own[m] if self.linked[m] else one for m, one in enumerate(plain)]

    def scores(self, only: int | None = None) -> pd.DataFrame:
        """From all the cells given, or from one view's; then NaN for rows that lack that view."""
        ys = [y if only in (None, m) else np.full(y.shape, np.nan) for m, y in enumerate(self.ys)]
        self._require_continuous(ys)
        scores = np.hstack([own.scores(self.point, self.x, ys) for own in self.fit._sets])
        if only is not None:
            scores[np.isnan(ys[only]).all(axis=1)] = np.nan
        columns = pd.Index(self.fit._numbers, int, name="component")
        return pd.DataFrame(scores, self.labels, columns)

    def covariates(self) -> pd.DataFrame:
        return self.layout.encoding.decode(self.layout.split(self.values)[0]).set_axis(self.labels)

    def _cells(self, m: int, share: float | None) -> np.ndarray:
        own, (mean, variance) = self.linked[m], self.expected[m]
        if own is None:
            if share is None:
                return mean
            if (scarce := self.fit._result.scarce) and (few := scarce[m]):
                variance = few.widened(variance, self.x, self.ys[m])
            return mean + ndtri(share) * np.sqrt(variance)
        centre = counted.expected(own, mean, variance)
        if share is None:
            return centre
        # A quantile is a whole number, and is moved out to the expected value if that lies beyond.
        end = counted.quantile(own, self.point[m], mean, variance, share)
        return np.minimum(end, centre) if share < 1 / 2 else np.maximum(end, centre)

    def filled(self, share: float | None = None) -> dict[str, pd.DataFrame]:
        """Given cells as they are, and the others at their mean, or at a predictive quantile."""
        self._require_continuous()
        out, given = {}, self.layout.split(self.values)[1:]
        for m, (view, own) in enumerate(zip(self.layout.views, given, strict=True)):
            values = view.restore(self._cells(m, share), self.x)
            if view.link:  # columns that were set aside follow the covariates linearly
                top = np.fmax(view.mean, 1) if view.link.name == "binary" else None
                values = values.clip(np.fmin(view.mean, 0), top)
            out[view.name] = pd.DataFrame(
                np.where(np.isnan(own), values, own), self.labels, view.columns
            )
        return out

    def absent_views(self) -> dict[str, pd.DataFrame]:
        if len(self.given) == len(self.layout.views):
            raise InputError("every view was given; leave out those to predict, or use impute")
        return {name: table for name, table in self.filled().items() if name not in self.given}

    def limits(self, level: float) -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
        self._require_gaussian()
        lower, upper = self.filled((1 - level) / 2), self.filled((1 + level) / 2)
        return {name: (lower[name], upper[name]) for name in lower}

    def _require_continuous(self, ys: list[np.ndarray] | None = None) -> None:
        """Of all views, or of those that `ys` have cells of. A discrete likelihood of the user's
        own puts its parameters on the scale of a link that only its code knows."""
        for name in self.fit._settings.get("own_discrete", ()):
            if ys is None or not np.isnan(ys[self.layout.names.index(name)]).all():
                raise InputError(
                    f"view {name!r} has a discrete likelihood of your own, so its cells cannot be "
                    "scored, predicted or imputed; transform the other views alone, use the draws "
                    "of to_arviz(), or fit a built-in model with likelihood='binary' or 'count'"
                )

    def _require_gaussian(self) -> None:
        if self.fit._settings["own_likelihood"]:
            raise InputError(
                "predictive intervals and densities are Gaussian, and this model has its own "
                "likelihood; use the log_likelihood and posterior_predictive groups of to_arviz()"
            )

    def log_density(self) -> np.ndarray:
        self._require_gaussian()
        if any(self.linked):
            each = self._counted(counted.log_density)
        else:
            each = log_density(self.fit._result.predictive, self.x, self.ys)
        return logsumexp(each, axis=0) - np.log(len(each)) - log_scales(self.layout, self.ys)


def log_scales(layout: Layout, ys: list[np.ndarray]) -> np.ndarray:
    """What turns each row's standardised log density into one in the user's units."""
    return ~np.isnan(np.hstack(ys)) @ np.concatenate(
        [np.log(view.scale) * (not view.link) for view in layout.views]
    )


def _new_rows(
    layout: Layout,
    views: Any,
    covariates: Any,
    known: codes.Codes,
    offset: Any = None,
    columns_of: Any = None,
) -> tuple[np.ndarray, pd.Index, list[str], dict[str, np.ndarray]]:
    """The values, their labels, the views given, and the offsets. Unless an `offset` is passed,
    views find theirs in the columns that `columns_of` names."""
    covariates = annotations.covariates(views, covariates, default=layout.encoding.columns)
    if isinstance(views, list | tuple):
        if len(views) != len(layout.views):
            raise InputError(
                f"a list needs an entry, or None, for each of {listed(layout.names)}; "
                "or pass a dict of the views you have"
            )
        views = dict(zip(layout.names, views, strict=True))
    named: Mapping[str, Any] = {k: v for k, v in named_views(views).items() if v is not None}
    if unknown := [name for name in named if name not in layout.names]:
        raise InputError(f"the fit has no view {listed(unknown)}; it has {listed(layout.names)}")
    if covariates is None and layout.encoding.columns:
        raise InputError(f"the fit needs the covariates {listed(layout.encoding.columns)}")

    joined = join(codes.blank_views(named, layout.id_column, known), covariates, layout.id_column)
    columns = layout.encoding.columns
    if list(joined.covariates) == [f"x{j}" for j in range(len(columns))] and "x0" not in columns:
        joined = joined._replace(covariates=joined.covariates.set_axis(columns, axis=1))  # an array
    frame = codes.blank_frame(joined.covariates.filter(columns), known)
    screening.refuse_codes(joined, frame, known)
    x = layout.encoding.encode(frame)
    if len(bad := joined.labels[np.isnan(x).any(axis=1)]):
        raise InputError(f"a covariate is missing in rows {listed(bad)}; fill it in or drop them")
    blocks = [x]
    for view in layout.views:
        blocks.append(np.full((len(x), len(view.columns)), np.nan))
        if view.name in named:
            position = _match(view, joined.tables[view.name])
            blocks[-1][:, position >= 0] = joined.values(view.name)[:, position[position >= 0]]
    cells = [(view.name, column) for view in layout.views for column in view.columns]
    values = next(checked(iter([np.hstack(blocks)]), cells))
    if offset is None:
        offset = {
            view: own
            for view, own in (columns_of or {}).items()
            if view in named or own in joined.covariates
        }
    given = {
        k: annotations.column(views, v, joined.covariates)
        for k, v in likelihoods.offsets(offset).items()
    }
    offsets = {
        key.removeprefix(structure.OFFSET): structure.numbers(key, own, joined.labels)
        for key, own in structure.columns(given, joined, layout.id_column).items()
    }
    likelihoods.check_new(layout, values, offsets, joined.labels)
    return values, joined.labels, list(named), offsets


def _match(view: Block, table: Table) -> np.ndarray:
    """Where each of the fit's columns lies in a new table; -1 for a set-aside one it lacks."""
    if not (view.named and table.named):
        if len(table.columns) != len(view.columns):
            raise InputError(
                f"view {view.name!r} has {len(table.columns)} columns, where the fit had "
                f"{len(view.columns)}; without names they are matched by position"
            )
        return np.arange(len(view.columns))
    position = pd.Index(table.columns).get_indexer(view.columns)
    if absent := [view.columns[j] for j in np.sort(view.used) if position[j] < 0]:
        raise InputError(
            f"view {view.name!r} lacks the columns {listed(absent)}; add them, empty if need be"
        )
    return position
