"""Each component against each outcome, given the covariates."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pcca import design
from pcca.errors import InputError
from pcca.inference.data.digest import Digest
from pcca.inference.evidence import association, confounding
from pcca.inference.evidence.members import false_discovery_rates
from pcca.inference.evidence.tests import LEAST_DF
from pcca.inference.linalg import basis
from pcca.inference.threads import threads_for
from pcca.inputs import annotations, dates, outcomes, structure
from pcca.inputs.source import Rows, Source
from pcca.results.prediction import Predictor
from pcca.results.tables import Tables
from pcca.spec import Request

_NUMBERS = ["estimate", "lower", "upper", "p_value", "q_value"]
COLUMNS = ["component", "outcome", "level", *_NUMBERS, "n_rows", "note"]
_TOO_FEW = "too few rows"


class Cohort:
    """Rows with their scores, and with what is known of how they depend on each other."""

    def __init__(
        self,
        fit: Tables,
        views: Any = None,
        covariates: Any = None,
        groups: Any = None,
        time: Any = "auto",
        offset: Any = None,
    ) -> None:
        self.fit, self.views, self.rows = fit, views, Predictor(fit, views, covariates, offset)
        own = views is None and groups is None and structure.is_auto(time)
        if own and fit._rows and fit._result.design:
            self.design, self.order = fit._result.design, np.argsort(fit._rows.order)
        else:
            source = self._source(covariates, groups, time)
            self.order = source.order_by_value()
            self.design = design.design(source.subset(self.order), Request())

    def _source(self, covariates: Any, groups: Any, time: Any) -> Source:
        layout, labels = self.fit._layout, self.rows.labels
        if groups is None and self.fit._settings.get("groups"):
            raise InputError(
                "this fit's rows came in groups, and those of these rows are not known; pass "
                "groups too, with a label of its own for each row that stands alone"
            )
        table = covariates if self.views is None else annotations.covariates(self.views, covariates)
        joined = outcomes.aligned(table, labels, layout.id_column, "the covariate table")
        given = {"groups": groups, "time": time if structure.is_column(time) else None}
        given = {what: value for what, value in given.items() if value is not None}
        if self.views is not None:
            given = {
                w: annotations.column(self.views, v, joined.covariates) for w, v in given.items()
            }
        marks = structure.columns(given, joined, layout.id_column)
        if structure.is_auto(time) and (dated := dates.of_labels(labels)) is not None:
            marks["time"] = dated
        known = {what: structure.numbers(what, own, labels) for what, own in marks.items()}
        known["place"] = np.arange(len(labels))
        rows = Rows(self.rows.values, labels, known["place"])
        # Its tests are of one pair, a score and an outcome, so the views count as one here.
        cells = tuple(f"{view.name}: {name}" for view in layout.views for name in view.columns)
        source = Source(
            Digest(rows.values), rows, {"": cells}, {}, layout.encoding, {}, structure=known
        )
        return source.timed() if structure.is_ordered(time) else source

    def outcomes(self, given: Any) -> pd.DataFrame:
        layout, known = self.fit._layout, self.fit._settings.get("missing_values")
        return outcomes.read(given, self.rows.labels, layout.id_column, known, self.views)

    def associations(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Of the table that `outcomes` made."""
        unsupported = self.fit._shared_numbers[self.fit.n_shared :]  # PPCCA scores these too
        scores = self.rows.scores().drop(columns=unsupported)
        scores[np.isnan(np.hstack(self.rows.ys)).all(axis=1)] = np.nan
        scores, frame = scores.iloc[self.order], frame.iloc[self.order]
        with threads_for(scores.size):
            found = [row for name in frame for row in self._against(scores, frame[name])]
        table = pd.DataFrame([{"level": "", "note": ""} | row for row in found], columns=COLUMNS)
        table = table.astype(dict.fromkeys(_NUMBERS, float) | {"component": int, "n_rows": int})
        tested = table.p_value.notna()
        table.loc[tested, "q_value"] = false_discovery_rates(table.p_value[tested].to_numpy())
        return table.sort_values("component", kind="stable", ignore_index=True)

    def _against(self, scores: pd.DataFrame, column: pd.Series) -> Iterator[dict[str, Any]]:
        there = (column.notna() & scores.notna().all(axis=1)).to_numpy()
        column, x = column.where(there), self.rows.x[self.order]
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.cat.remove_unused_categories()
        about = {"outcome": column.name, "n_rows": there.sum()}
        if (fault := _fault(column[there], x[there])) or not scores.shape[1]:
            yield from (about | {"component": k, "note": fault} for k in scores)
            return
        y, levels = outcomes.encoded(column)
        # A component is made of its views' columns, so it follows them whether or not they matter.
        cells = [
            own.outcomes.y if own else y
            for y, own in zip(self.rows.ys, self.rows.linked, strict=True)
        ]
        views = zip(self.fit.view_names, cells, strict=True) if len(levels) == 1 else ()
        inside = [n for n, v in views if association.repeats(y[there, 0], v[self.order[there]])]
        for k, score in scores.items():
            own = score.to_numpy()
            found = association.associate(
                np.hstack([x, self._terms(own, y)]), own, y, self.design, self.fit._settings["seed"]
            )
            row = about | {"component": k, "n_rows": found.n_rows}
            whole: dict[str, Any] = {"estimate": found.multiple, "p_value": found.p_value}
            if inside:
                whole = {"note": f"not tested: a column of view {inside[0]!r}"}
            elif np.isnan(found.p_value):
                whole = {
                    "note": "too little is left of it to test, once time or groups are allowed for"
                }
            each: list[dict[str, Any]] = [
                {"level": level} | dict(zip(_NUMBERS, values, strict=False))
                for level, values in zip(levels, found.correlations(self.fit.level), strict=True)
            ]
            parts = [whole | each[0]] if len(each) == 1 else [whole, *each]
            yield from (row | part for part in parts)

    def _terms(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Curves and interactions that both show, which the fit had no cause to look for."""
        layout, (groups, clock) = self.fit._layout, self.design[:2]
        x = layout.split(self.rows.values)[0][self.order]
        if layout.encoding.formula is not None:  # whose terms are the user's choice
            return x[:, :0]
        there = np.flatnonzero(~np.isnan(y[:, 0]))
        some = there[confounding.some_rows(len(there))]
        order = None if clock is None else np.argsort(np.argsort(clock.order)[some])
        ys, unit = [score[some, None], y[some]], None if groups is None else groups[some]
        added = confounding.choose(x, layout.encoding.positions(), ys, some, unit, order)
        return added.inserted(x)[:, x.shape[1] :] if added else x[:, :0]


def _fault(column: pd.Series, x: np.ndarray) -> str:
    """Why an outcome's complete rows cannot be tested, if they cannot."""
    if len(column) <= LEAST_DF + (basis(x).shape[1] if x.size else 0):
        return _TOO_FEW
    if column.nunique() == 1:
        return "constant"
    if outcomes.is_id(column):
        return "like an id: most rows have a value of their own"
    if not association.left_over(x, outcomes.encoded(column)[0]).any():
        return "determined by the covariates"
    return ""
