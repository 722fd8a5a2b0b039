"""What the summary, the figures and the report pick from a fit's tables."""

import numpy as np
import pandas as pd

from pcca.results.tables import Tables

MOST_ROWS = 12  # of a table that is to be taken in at a glance
MOST_LEVELS = 10  # more colours cannot be told apart


def correlations(fit: Tables) -> pd.DataFrame:
    """With whether the pair's tests have `supported` each, whether it is `counted` among the
    shared ones, and the lower `stability` of its two views."""
    table, counts = fit.correlations, fit.n_shared_by_pair
    place = table.groupby(["view_a", "view_b"], sort=False).cumcount()
    table["supported"] = place < [
        counts[pair] for pair in zip(table.view_a, table.view_b, strict=True)
    ]
    table["counted"] = table.component <= fit.n_shared if is_joint(fit) else table.supported
    known = fit.components.query("kind == 'shared'").set_index(["component", "view"]).stability
    sides = (pd.MultiIndex.from_frame(table[["component", side]]) for side in ("view_a", "view_b"))
    table["stability"] = np.minimum(*(known.reindex(side).to_numpy(float) for side in sides))
    return table


def typical(table: pd.DataFrame) -> pd.DataFrame:
    """Each counted component's median pair, since the best of many pairs is flattered."""
    table = table[table.counted]
    table = table[table.supported | ~table.groupby("component").supported.transform("any")]
    table = table.iloc[np.argsort(table.held_out.fillna(table.estimate).to_numpy(), kind="stable")]
    by_number = table.groupby("component")
    table = table.assign(pairs=by_number.component.transform("size"))
    return table[by_number.cumcount() == table.pairs // 2].sort_values("component")


def abridged(table: pd.DataFrame) -> pd.DataFrame:
    """If it is long: the typical pairs, and the unsupported row that came closest."""
    if len(table) <= MOST_ROWS or len(table[["view_a", "view_b"]].drop_duplicates()) == 1:
        return table
    rest = table[~table.counted].nsmallest(1 if table.counted.any() else MOST_ROWS, "p_value")
    return table.loc[[*typical(table).index, *rest.index]]


def is_joint(fit: Tables) -> bool:
    """Older formats number each pair's components apart from the views' own."""
    return len(fit.view_names) == 2 or fit._result.findings.numbers is not None


def parts(fit: Tables) -> pd.DataFrame:
    """The rows of `components` whose view takes part, those that explain most first."""
    table = fit.components.query("takes_part")
    return table.sort_values("variance_explained", ascending=False, kind="stable")


def heat(fit: Tables) -> pd.DataFrame:
    """Shares of variance by component and view; NaN where the view takes no part."""
    table = parts(fit)
    table = table[table.kind.isin(["shared", *["private"] * fit._private])]
    shares = table.pivot(index="component", columns="view", values="variance_explained")
    return shares.reindex(columns=fit.view_names).astype(float)


def shares(fit: Tables) -> pd.DataFrame:
    """Variance explained, with the shared components added up."""
    table = fit.variance_explained
    shared = table.iloc[:, 1:-2].sum(axis=1).rename("shared")
    return pd.concat([table.iloc[:, 0], shared, table.iloc[:, -2:]], axis=1)


def taking_part(fit: Tables, component: int) -> list[int]:
    """The views' positions, from the one of which it explains most."""
    table = parts(fit)
    return [fit.view_names.index(name) for name in table.view[table.component == component]]


def ranked_loadings(fit: Tables) -> pd.DataFrame:
    """In standard deviations left after the covariates, the largest first."""
    table, blocks = fit.loadings, []
    for view, params in zip(fit._layout.views, fit._result.posterior.point, strict=True):
        own = table[table.view == view.name]
        spread = pd.Series((view.scale * np.sqrt(params.variance()))[view.order], view.features)
        scaled = own[["estimate", "lower", "upper"]].div(spread[own.feature].to_numpy(), axis=0)
        blocks.append(own.assign(**scaled))
    return pd.concat(blocks).sort_values("estimate", key=abs, ascending=False, kind="stable")


def is_continuous(values: pd.Series) -> bool:
    """Whether it takes a scale of colours, and not one for each value."""
    return values.dtype.kind in "fiu" and values.nunique() > 2


def percent(share: float) -> str:
    """Short enough for a cell of the heat map."""
    return f"{share:.0%}" if share >= 0.0095 else "<1%"
