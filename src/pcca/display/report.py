"""A self-contained web page for a fit."""

import base64
import io
import warnings
from os import PathLike
from pathlib import Path

import jinja2
import pandas as pd

from pcca.archive import replacing
from pcca.display import summary
from pcca.display.plots import Figure, Plots
from pcca.results.tables import Tables

_COMPONENTS = 3
_COEFFICIENTS = 20


def _image(figure: Figure) -> dict[str, object]:
    with warnings.catch_warnings():
        # The tables, which the browser sets, show names that the plot's font cannot.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=160)
    return {
        "data": base64.b64encode(buffer.getvalue()).decode(),
        "width": 100 * figure.get_figwidth(),
    }


def _clearest_effects(fit: Tables) -> pd.DataFrame:
    table = fit.coefficients
    clarity = (table.upper + table.lower).abs() / (table.upper - table.lower)
    table = table.loc[clarity.astype(float).nlargest(_COEFFICIENTS).index]
    ends = [f"{low:.4g} to {high:.4g}" for low, high in zip(table.lower, table.upper, strict=True)]
    table = table.assign(estimate=table.estimate.map("{:.4g}".format)).iloc[:, :4]
    return table.assign(**{f"{fit.level:.0%} interval": ends})


def write_report(fit: Tables, path: str | PathLike, overwrite: bool) -> None:
    source = (Path(__file__).parent / "templates" / "report.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    plot, components = Plots(fit), range(1, min(fit.n_shared, _COMPONENTS) + 1)
    with replacing(path, overwrite) as scratch:
        page = template.render(
            fit=fit,
            read=summary.read(fit),
            finding=summary.finding(fit),
            details=summary.details(fit),
            warnings=[note for note in fit.notes if note.startswith("NOT CONVERGED")],
            correlations=summary.formatted(fit),
            shares=summary.shares(fit).reset_index(),
            effects=_clearest_effects(fit),
            correlation_plot=_image(plot.correlations()),
            variance_plot=_image(plot.variance()),
            loading_plots=[_image(plot.loadings(k)) for k in components],
            score_plot=_image(plot.scores()) if components and fit._rows else None,
            convergence_plot=_image(plot.convergence()) if len(fit.objective) > 1 else None,
        )
        scratch.write_text(page, encoding="utf-8")
