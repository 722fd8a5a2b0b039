"""A fit in words."""

import textwrap

import pandas as pd

from pcca.results.tables import Tables

_METHODS = {
    "exact": "the closed form",
    "em": "EM",
    "svi": "stochastic variational inference",
    "nuts": "NUTS",
    "gibbs": "Gibbs sampling",
}
_LIMITS = {"resampling": "by resampling; a correlation's runs from held-out to in-sample"}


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


def finding(fit: Tables) -> str:
    """The answer in a sentence or two."""
    views, covariates = _joined(fit.view_names), fit.covariate_names
    given = f"Given {_joined(covariates)}, " if covariates else "With no covariates, "
    if fit.n_shared == 0:
        return (
            f"{given}there is no evidence that {views} share anything. "
            "A weak link could still be there; the intervals show how strong it might be."
        )
    supported = components(fit).query("support != 'unsupported'")
    top = supported.loc[supported["estimate"].fillna(0).idxmax()]
    pair = f", between {top.view_a} and {top.view_b}," if len(fit.view_names) > 2 else ""
    one = fit.n_shared == 1
    return (
        f"{given}{views} share {fit.n_shared} dimension{'' if one else 's'}. "
        f"The {'' if one and not pair else 'strongest '}correlation{pair} is {top.estimate:.2f} "
        f"({fit.level:.0%} interval {top.lower:.2f} to {top.upper:.2f})"
        + (
            f", and it reaches {top.held_out:.2f} on held-out rows."
            if pd.notna(top.held_out)
            else "."
        )
    )


def components(fit: Tables) -> pd.DataFrame:
    """The correlations, each marked as supported or not."""
    table, counts = fit.correlations, fit.n_shared_by_pair
    rows = zip(table.view_a, table.view_b, table.component, strict=True)
    table["support"] = ["unsupported" if k > counts[a, b] else "supported" for a, b, k in rows]
    return table


def formatted(fit: Tables) -> pd.DataFrame:
    """The marked correlations as text."""
    table = components(fit)
    ends = zip(table.lower, table.upper, strict=True)
    return pd.DataFrame(
        {
            "views": table.view_a + " ~ " + table.view_b,
            "component": table.component,
            "correlation": table.estimate.map("{:.3f}".format),
            f"{fit.level:.0%} interval": [f"{lower:.3f} to {upper:.3f}" for lower, upper in ends],
            "held out": table.held_out.map("{:.3f}".format).replace("nan", ""),
            "p": table.p_value.map(_p),
            "support": table.support,
        }
    )


def shares(fit: Tables) -> pd.DataFrame:
    """Variance explained as text, with the shared components added up."""
    table = fit.variance_explained
    shared = table.iloc[:, 1:-2].sum(axis=1).rename("shared")
    return pd.concat([table.iloc[:, 0], shared, table.iloc[:, -2:]], axis=1).map("{:.0%}".format)


def read(fit: Tables) -> list[str]:
    """What was read, joined and set aside. Older fits did not record it."""
    return fit._settings.get("read", [])


def details(fit: Tables) -> list[str]:
    """What was fitted, how, and anything that was left out or went wrong."""
    settings, cells = fit._settings, fit._settings["missing_cells"]
    widths = ", ".join(f"{name} {len(columns):,}" for name, columns in fit.features.items())
    tests = "; ".join(dict.fromkeys(test.name for test in fit._result.tests))
    method = _METHODS.get(settings["method"], "coordinate ascent")
    penalty, limits = fit._result.findings.components.penalty, fit.interval_method
    directions = (
        "ridge-regularised" if penalty else "the model's" if penalty is None else "canonical"
    )
    return [
        f"Data: {fit.n_rows:,} rows; columns: {widths}"
        + (f"; {cells:,} missing cells modelled." if cells else "."),
        f"Model: {settings['model']} with {settings['n_components']} factors, by "
        f"{method}; {'converged' if fit.converged else 'NOT CONVERGED'}.",
        f"Directions: {directions}. Intervals: {_LIMITS.get(limits, limits)}. Test: {tests}.",
        *(note for note in fit.notes if note not in read(fit)),
    ]


def summary(fit: Tables) -> Text:
    sections = [
        textwrap.fill(finding(fit), 96),
        formatted(fit).to_string(index=False),
        "Share of variance, averaged over each view's columns:\n"
        + shares(fit).rename_axis(None).to_string(),
        "\n".join(
            textwrap.fill(line, 96, subsequent_indent="  ") for line in [*read(fit), *details(fit)]
        ),
    ]
    return Text("\n\n".join(sections))
