"""A self-contained web page for a fit. It is all HTML and SVG, so nothing has to be drawn."""

from functools import cached_property
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from pcca.display import content, scatter, summary
from pcca.errors import InputError
from pcca.results.prediction import Predictor
from pcca.results.tables import Tables
from pcca.writing import replacing

_COEFFICIENTS = 20
_FEATURES = 8  # for each view and component
_COLOURINGS = 4  # of outcomes, and of covariates: one row of plots each


class Page:
    """What the template reads. `outcomes` has a column for each, and `found` their associations."""

    def __init__(
        self, fit: Tables, outcomes: pd.DataFrame | None, found: pd.DataFrame | None
    ) -> None:
        self.fit, self.outcomes, self.found = fit, outcomes, found
        self.correlations, self.parts = content.correlations(fit), content.parts(fit)
        self.heat = content.heat(fit).reindex(range(1, fit.n_shared + 1))
        self.typical = content.typical(self.correlations).set_index("component")
        self.typical = self.typical if content.is_joint(fit) else self.typical[:0]
        can_score = fit._rows and fit.n_shared and not fit._settings.get("own_discrete")
        self.rows = Predictor(fit) if can_score else None
        self.sparse = list(compress(fit.view_names, fit._settings.get("sparse", ())))
        self.linked = [view.name for view in fit._layout.views if view.link]
        self._scores: dict[str, pd.DataFrame] = {}

    @cached_property
    def _features(self) -> dict[Any, pd.DataFrame]:
        return dict(iter(content.ranked_loadings(self.fit).groupby(["component", "view"])))

    @cached_property
    def held_out(self) -> dict[str, pd.DataFrame]:
        try:
            return self.fit.held_out_scores
        except InputError:
            return {}

    def views(self, k: int) -> list[dict[str, Any]]:
        """Those that take part in a component, the one of which it explains most first."""
        out = []
        for row in self.parts[self.parts.component == k].itertuples():
            table = self._features[k, row.view]
            found = (table.q_value <= summary.FDR).sum() if table.q_value.notna().any() else None
            about = {"top": table.head(_FEATURES), "found": found, "of": len(table)}
            about["sparse"] = row.view in self.sparse and "inclusion" in table
            out.append(row._asdict() | about)
        return out

    def pair(self, k: int) -> list[str]:
        if k in self.typical.index:
            return [self.typical.view_a[k], self.typical.view_b[k]]
        return list(self.parts.view[self.parts.component == k])[:2]

    def scatters(self, k: int) -> list[dict[str, Any]]:
        """Coloured by the outcomes that it follows best, and by the first covariates."""
        if self.rows is None or len(pair := self.pair(k)) < 2:
            return []
        for name in set(pair) - set(self._scores):
            m = self.fit.view_names.index(name)
            self._scores[name] = self.held_out[name] if self.held_out else self.rows.scores(m)
        x, y = (self._scores[name][k] for name in pair)
        tables = {"covariate": self.rows.covariates()}
        if self.outcomes is not None and self.found is not None:
            own = self.found[self.found.component == k].dropna(subset="estimate")
            names = own.sort_values("estimate", key=abs, ascending=False).outcome.unique()
            tables = {"outcome": self.outcomes[names]} | tables
        return [
            scatter.scatter(x, y, table[name]) | {"title": name, "kind": kind}
            for kind, table in tables.items()
            for name in [name for name in table if scatter.can_colour(table[name])][:_COLOURINGS]
        ] or [scatter.scatter(x, y) | {"title": "", "kind": ""}]

    def associations(self, k: int) -> pd.DataFrame | None:
        """Its rows for the outcomes that it clearly follows, or that are among its own columns."""
        if self.found is None:
            return None
        own = self.found[self.found.component == k].dropna(subset="estimate")
        clear = own[(own.q_value <= summary.FDR) | (own.note != "")].sort_values("p_value")
        rows = [own[own.outcome == name] for name in clear.outcome[: content.MOST_ROWS]]
        return summary.associations(self.fit, pd.concat([own[:0], *rows])).iloc[:, 1:]

    def private(self) -> pd.DataFrame:
        """For each view that has any: how many, and the largest with its leading features."""
        own = self.parts[self.parts.kind == "private"].sort_index()
        if own.empty:
            return own
        fit = self.fit
        whole = Tables(fit._layout, fit._result, None, fit._settings, fit._notes, fit.level, True)
        leading = content.ranked_loadings(whole).groupby("component").head(4).groupby("component")
        rows = []
        for view, table in own.groupby("view", sort=False):
            largest = table.loc[table.variance_explained.idxmax()]
            share = content.percent(largest.variance_explained)
            rows.append(
                {
                    "view": view,
                    "components": len(table),
                    "together": content.percent(table.variance_explained.sum()),
                    "the largest": f"no. {largest.component}, {share}",
                    "its leading features": ", ".join(leading.get_group(largest.component).feature),
                }
            )
        return pd.DataFrame(rows)

    def effects(self) -> pd.DataFrame:
        """The covariates' clearest."""
        table = self.fit.coefficients
        clarity = (table.upper + table.lower).abs() / (table.upper - table.lower)
        table = table.loc[clarity.astype(float).nlargest(_COEFFICIENTS).index]
        ends = [f"{a:.4g} to {b:.4g}" for a, b in zip(table.lower, table.upper, strict=True)]
        shown = table.assign(estimate=table.estimate.map("{:.4g}".format)).iloc[:, :4]
        return shown.assign(**{f"{self.fit.level:.0%} interval": ends}, **table.filter(["scale"]))


def write_report(
    fit: Tables,
    path: str | PathLike,
    overwrite: bool,
    outcomes: pd.DataFrame | None = None,
    found: pd.DataFrame | None = None,
    command: bool = False,
) -> None:
    source = (Path(__file__).parent / "templates" / "report.html").read_text(encoding="utf-8")
    template = jinja2.Template(
        source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    with replacing(path, overwrite) as scratch:
        page = Page(fit, outcomes, found)
        text = template.render(
            fit=fit, page=page, summary=summary, content=content, size=scatter.SIZE, command=command
        )
        scratch.write_text(text, encoding="utf-8")
