"""A fit in words."""

import textwrap
from collections.abc import Iterable

import pandas as pd

from pcca.checks import caution
from pcca.design import LINEAR_ONLY
from pcca.display import content
from pcca.display.content import MOST_ROWS
from pcca.results.tables import Tables

_METHODS = {
    "exact": "the closed form",
    "em": "EM",
    "svi": "stochastic variational inference",
    "nuts": "NUTS",
    "gibbs": "Gibbs sampling",
}
_LIMITS = {"resampling": "by resampling; the estimate's runs from held-out to in-sample"}
FDR = 0.1  # the usual rate for a list that is to be followed up


class Text(str):
    """Text that a notebook or a prompt shows as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _joined(names: list[str]) -> str:
    if len(names) > 6:
        return f"{', '.join(names[:5])} and {len(names) - 5:,} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def p_text(value: float) -> str:
    return "" if pd.isna(value) else f"{value:.2g}" if value >= 1e-15 else "<1e-15"


def number(value: float, digits: int = 2) -> str:
    return "" if pd.isna(value) else f"{value:z.{digits}f}"


def span(lower: float, upper: float) -> str:
    return "" if pd.isna(lower + upper) else f"{number(lower)} to {number(upper)}"


def _with_limits(fit: Tables, value: float, lower: float, upper: float) -> str:
    ends = span(lower, upper)
    return number(value) + f" ({fit.level:.0%} interval {ends})" * bool(ends)


def strength(fit: Tables, row: pd.Series, subject: str) -> list[str]:
    """Of a row of `content.typical`: what it reaches on new samples, and then the estimate."""
    if len(fit.view_names) > 2:
        middle = f" (the median of its {row.pairs} pairs)" * int(row.pairs > 2)
        subject += f", between {row.view_a} and {row.view_b}{middle},"
    estimate = _with_limits(fit, row.estimate, row.lower, row.upper)
    if pd.isna(row.held_out):
        return [f"{subject} has an estimated correlation of {estimate}."]
    reach = _with_limits(fit, row.held_out, row.held_out_lower, row.held_out_upper)
    source = (
        "is estimated at" if fit.interval_method == "resampling" else "has a posterior median of"
    )
    return [
        f"{subject} reaches a correlation of {reach} on held-out samples.",
        f"The link itself {source} {estimate}."
        + " That pair's own tests do not support it." * (not row.supported),
    ]


def finding(fit: Tables, table: pd.DataFrame) -> list[str]:
    """The answer, a sentence at a time. `table` is `content.correlations`."""
    views, covariates, count = _joined(fit.view_names), fit.covariate_names, fit.n_shared
    if (many := len(fit.view_names)) > 2:  # lest the views' names run on from the covariates'
        views = f"the {many} views" if many > 6 else f"the views {views}"
    given = f"Given {_joined(covariates)}, " if covariates else "With no covariates, "
    if not count:
        return [
            f"{given}there is no evidence that {views} share anything.",
            "A weak link could still be there; the intervals show how strong it might be.",
        ]
    out = [f"{given}{views} share {count} dimension{'s' * (count > 1)}."]
    for _, first in content.typical(table).head(1).iterrows():
        subject = "It" if count == 1 else "The first"
        out += strength(
            fit, first, "Its component" if count == 1 < len(fit.view_names) - 1 else subject
        )
    return out


def cautions(fit: Tables, command: bool = False) -> list[str]:
    """What must stand beside the finding, in the terms of Python or of the `command` line."""
    out = [caution(check, command) for check in fit._result.checks if check.matters]
    return out + [LINEAR_ONLY] * (LINEAR_ONLY in fit.notes)


def legend(fit: Tables, table: pd.DataFrame) -> list[str]:
    """What the columns of `formatted` mean."""
    whose = "thought to be" if fit.interval_method == "resampling" else "under the posterior"
    meanings = {
        "held_out": "Held out: what these components reach on samples they were not fitted to.",
        "estimate": f"Estimate: how strong the link itself is {whose}.",
        "stability": "Stability: how well a second study of this size would repeat the loadings, "
        "in the weaker view (1 is exactly).",
    }
    out = [text for column, text in meanings.items() if table[column].notna().any()]
    if table.held_out.isna().all():
        why = "too few independent units have both views"
        why = "an older release made this fit" if fit._result.findings.numbers is None else why
        why = "a model of your own is not refitted" if fit._settings["model"] == "custom" else why
        out.append(f"Nothing is held out, since {why}.")
    if len(content.abridged(table)) < len(table):
        which = "each component's median pair" if table.supported.any() else "the closest pairs"
        out.append(f"Shown: {which}; the table of correlations has all {len(table):,} rows.")
    return out


def formatted(fit: Tables, table: pd.DataFrame) -> pd.DataFrame:
    """Marked correlations as text, without the columns that are empty."""
    interval = f"{fit.level:.0%} interval"
    columns = [
        ("views", table.view_a + " ~ " + table.view_b),
        ("component", table.component.astype(str)),
        ("held out", [number(value, 3) for value in table.held_out]),
        (interval, map(span, table.held_out_lower, table.held_out_upper)),
        ("estimate", [number(value, 3) for value in table.estimate]),
        (interval, map(span, table.lower, table.upper)),
        ("stability", map(number, table.stability)),
        ("p", map(p_text, table.p_value)),
        ("support", table.supported.map({True: "supported", False: "unsupported"})),
    ]
    return _filled(columns)


def _filled(columns: list[tuple[str, Iterable[str]]]) -> pd.DataFrame:
    table = pd.concat(
        [pd.Series(list(cells), name=n, dtype=object) for n, cells in columns], axis=1
    )
    return table.loc[:, (table != "").any().to_numpy() | table.empty]


def clearest(table: pd.DataFrame) -> pd.DataFrame:
    """The associations that count as found, the surest first."""
    return table[table.q_value <= FDR].sort_values("p_value", kind="stable")


def discoveries(table: pd.DataFrame) -> str:
    """A table of associations in a sentence."""
    tests, found = table.p_value.count(), len(clearest(table))
    untested = table[table.note != ""].drop_duplicates("outcome")
    reasons = [
        f"{row.outcome} ({row.note.removeprefix('not tested: ')})" for row in untested.itertuples()
    ]
    return (
        f"Outcomes, given the covariates: {found:,} of {tests:,} tests of a component against an "
        f"outcome have q <= {FDR}." + (f" Not tested: {_joined(reasons)}." if reasons else "")
    )


def associations(fit: Tables, table: pd.DataFrame) -> pd.DataFrame:
    """Associations as text."""
    levels = table.level.map(lambda level: f" = {level}" * bool(level))
    return _filled(
        [
            ("component", table.component.astype(str)),
            (
                "outcome",
                [f"{name}{level}" for name, level in zip(table.outcome, levels, strict=True)],
            ),
            ("correlation", map(number, table.estimate)),
            (f"{fit.level:.0%} interval", map(span, table.lower, table.upper)),
            ("p", map(p_text, table.p_value)),
            ("q", map(p_text, table.q_value)),
            ("rows", table.n_rows.map("{:,}".format)),
        ]
    )


def read(fit: Tables) -> list[str]:
    """What was read, joined and set aside. Older fits did not record it."""
    return fit._settings.get("read", [])


def prior(fit: Tables) -> list[str]:
    """A line on a built-in Bayesian model's prior, with each view's value where they differ."""
    model, views = fit._settings["model"], fit._settings["prior"]
    if model in ("ppcca", "custom"):
        return []

    def said(*keys: str) -> str:
        each = ([f"{view[key]:.3g}" for view in views] for key in keys)
        return ", ".join(_by_view(values) for values in each)

    noise = (
        f"InverseWishart(d + {said('wishart_df', 'wishart_scale')})"
        if model == "bpcca"
        else f"precision Gamma({said('noise_shape', 'noise_rate')})"
    )
    effects = "flat" if views[0].get("effect_sd") else "ARD"
    known = sum(len(view.get("known", ())) for view in views)
    effects += f" but for {known:,} given" * bool(known)
    return [f"Prior: ARD Gamma({said('ard_shape', 'ard_rate')}); noise {noise}; effects {effects}."]


def _by_view(values: list[str]) -> str:
    if len(set(values)) == 1:
        return values[0]
    ordered = sorted(values, key=float)
    return f"[{', '.join(values)}]" if len(values) < 4 else f"{ordered[0]} to {ordered[-1]}"


def details(fit: Tables) -> list[str]:
    """What was fitted, how, and anything that was left out or went wrong."""
    settings, cells = fit._settings, fit._settings["missing_cells"]
    widths = _joined([f"{len(view.used):,} in {view.name}" for view in fit._layout.views])
    tests = "; ".join(list(dict.fromkeys(test.name for test in fit._result.tests))[:3])
    tests += "; and others" * (len({test.name for test in fit._result.tests}) > 3)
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
        *prior(fit),
        f"Directions: {directions}. Intervals: {_LIMITS.get(limits, limits)}. Test: {tests}.",
        *(note for note in fit.notes if note not in (*read(fit), LINEAR_ONLY)),
    ]


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 96, subsequent_indent=indent, break_on_hyphens=False)


def _head(table: pd.DataFrame, index: bool = False) -> str:
    shown = table if len(table) <= MOST_ROWS + 1 else table.head(MOST_ROWS)
    return shown.to_string(index=index) + f"\n... and {len(table) - len(shown):,} more" * (
        shown is not table
    )


def summary(fit: Tables, outcomes: pd.DataFrame | None = None, command: bool = False) -> Text:
    """`outcomes` is a table of associations. `command` is as for `cautions`."""
    table = content.correlations(fit)
    first = [_wrapped(f"CHECK: {line}", "  ") for line in cautions(fit, command)]
    sections = [
        "\n".join([_wrapped(" ".join(finding(fit, table))), *first]),
        _head(formatted(fit, content.abridged(table))),
        _wrapped(" ".join(legend(fit, table))),
    ]
    if outcomes is not None and len(outcomes):
        found = clearest(outcomes)
        sections.append(_wrapped(discoveries(outcomes)))
        sections += [_head(associations(fit, found))] if len(found) else []
    lines = [*read(fit), *details(fit)]
    sections += [
        "Share of variance, averaged over each view's columns:\n"
        + _head(content.shares(fit).map("{:.0%}".format).rename_axis(None), index=True),
        "\n".join(_wrapped(line, "  ") for line in lines),
    ]
    return Text("\n\n".join(sections))
