"""A fit in words."""

import textwrap
from typing import TYPE_CHECKING

import pandas as pd

from pcca.count import LEVEL

if TYPE_CHECKING:
    from pcca.result import Fit

_METHODS = {
    "auto": "coordinate ascent, then Gibbs sampling",
    "exact": "the closed form",
    "em": "EM",
    "cavi": "coordinate ascent",
    "svi": "stochastic variational inference",
    "nuts": "NUTS",
    "gibbs": "Gibbs sampling",
}


class Text(str):
    """Text that a notebook or a prompt shows as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _joined(names: list[str]) -> str:
    if len(names) > 6:
        return f"{', '.join(names[:5])} and {len(names) - 5:,} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _p(value: float) -> str:
    return f"{value:.2g}" if value >= 1e-15 else "<1e-15"


def finding(fit: "Fit") -> str:
    """The answer in a sentence or two."""
    views, covariates = _joined(fit.view_names), fit.covariate_names
    given = f"Given {_joined(covariates)}, " if covariates else "With no covariates, "
    if fit.n_shared == 0:
        return (
            f"{given}there is no evidence that {views} share anything. "
            "A weak link could still be there; the intervals show how strong it might be."
        )
    supported = components(fit).query("support != 'unsupported'")
    top = supported.loc[supported["estimate"].idxmax()]
    pair = f", between {top.view_a} and {top.view_b}," if len(fit.view_names) > 2 else ""
    one = fit.n_shared == 1
    return (
        f"{given}{views} share {fit.n_shared} dimension{'' if one else 's'}. "
        f"The {'' if one and not pair else 'strongest '}correlation{pair} is {top.estimate:.2f} "
        f"({fit.level:.0%} interval {top.lower:.2f} to {top.upper:.2f})."
    )


def components(fit: "Fit") -> pd.DataFrame:
    """The correlations, each marked by how well it is supported."""
    table, counts = fit.correlations, fit.n_shared_by_pair
    table["support"] = [
        "unsupported" if k > counts[a, b] else "supported" if p <= LEVEL else "likely"
        for a, b, k, p in zip(
            table.view_a, table.view_b, table.component, table.p_value, strict=True
        )
    ]
    return table


def formatted(fit: "Fit") -> pd.DataFrame:
    """The marked correlations as text."""
    table = components(fit)
    ends = zip(table.lower, table.upper, strict=True)
    return pd.DataFrame(
        {
            "views": table.view_a + " ~ " + table.view_b,
            "component": table.component,
            "correlation": table.estimate.map("{:.3f}".format),
            f"{fit.level:.0%} interval": [f"{lower:.3f} to {upper:.3f}" for lower, upper in ends],
            "p": table.p_value.map(_p),
            "support": table.support,
        }
    )


def shares(fit: "Fit") -> pd.DataFrame:
    """Variance explained as text, with the shared components added up."""
    table = fit.variance_explained
    shared = table.iloc[:, 1:-2].sum(axis=1).rename("shared")
    return pd.concat([table.iloc[:, 0], shared, table.iloc[:, -2:]], axis=1).map("{:.0%}".format)


def details(fit: "Fit") -> list[str]:
    """What was fitted, how, and anything that was left out or went wrong."""
    settings, tests = fit.settings, fit.tests
    widths = ", ".join(f"{name} {len(columns):,}" for name, columns in fit.features.items())
    cells, intervals = settings["missing_cells"], fit.interval_method  # which may add a note
    converged = not any(note.startswith("NOT CONVERGED") for note in fit.notes)
    lines = [
        f"Data: {fit.n_rows:,} rows; columns: {widths}"
        + (f"; {cells:,} missing cells modelled." if cells else "."),
        f"Model: {settings['model']} with {settings['n_components']} factors, by "
        f"{_METHODS[settings['method']]}; {'converged' if converged else 'NOT CONVERGED'}.",
        f"Intervals: {intervals}. Test: {'; '.join(tests.test.unique())}.",
    ]
    if (components(fit).support == "likely").any():
        lines.append(
            "A 'likely' component is counted on the model's evidence; its test falls short."
        )
    return [*lines, *fit.notes]


def summary(fit: "Fit") -> Text:
    sections = [
        textwrap.fill(finding(fit), 96),
        formatted(fit).to_string(index=False),
        "Share of variance, averaged over each view's columns:\n"
        + shares(fit).rename_axis(None).to_string(),
        "\n".join(textwrap.fill(line, 96, subsequent_indent="  ") for line in details(fit)),
    ]
    return Text("\n\n".join(sections))
