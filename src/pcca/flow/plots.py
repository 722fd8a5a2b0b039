"""Drawing a flow network."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from pcca.display.canvas import GREY, Figure, panels
from pcca.display.fonts import add_fallbacks
from pcca.display.plots import text
from pcca.errors import InputError, listed

_MOST_LABELS = 40


def plot_flow(
    network: pd.DataFrame,
    coordinates: Any = None,
    *,
    fdr: float = 0.05,
    top: int = 50,
    ax: Any = None,
) -> Figure:
    """Draw the links of `pcca.flow_network` that pass a false discovery rate.

    Without `coordinates` it is a matrix. With them (a dict of name to (x, y), or a table indexed
    by name with those two columns) the `top` strongest links are arrows.
    """
    names = list(dict.fromkeys([*network.source, *network.target]))
    links = network[network.q_value <= fdr]
    if ax is None:
        _, (ax,) = panels(7, 5.6)
    shades = ScalarMappable(
        Normalize(0, links.bits.max() if len(links) else 1), colormaps["viridis_r"]
    )
    if coordinates is None:
        grid = links.pivot(index="source", columns="target", values="bits").reindex(
            index=names, columns=names
        )
        ax.imshow(grid.to_numpy(float), norm=shades.norm, cmap=shades.cmap)
        step = len(names) // _MOST_LABELS + 1
        ticks, labels = range(0, len(names), step), [text(name, 20) for name in names[::step]]
        ax.set_xticks(ticks, labels, rotation=90, fontsize="small")
        ax.set_yticks(ticks, labels, fontsize="small")
        ax.set(xlabel="target", ylabel="source")
    else:
        _arrows(ax, links.nlargest(top, "bits"), _places(coordinates, names), shades)
    ax.figure.colorbar(shades, ax=ax, label=f"bits a step (links with q ≤ {fdr:g})", shrink=0.8)
    add_fallbacks(ax)  # the figure may be the user's own
    return ax.figure


def _places(coordinates: Any, names: list[str]) -> pd.DataFrame:
    table = (
        coordinates if isinstance(coordinates, pd.DataFrame) else pd.DataFrame(dict(coordinates)).T
    )
    table = table.rename(index=str).apply(pd.to_numeric, errors="coerce").dropna()
    if table.shape[1] != 2 or table.index.has_duplicates:
        raise InputError("coordinates must have two columns, x then y, and one row for each group")
    if absent := [name for name in names if name not in table.index]:
        raise InputError(f"there are no coordinates for {listed(absent)}; add them")
    return table.loc[names]


def _arrows(ax: Any, links: pd.DataFrame, places: pd.DataFrame, shades: ScalarMappable) -> None:
    ax.scatter(*places.to_numpy().T, s=14, color=GREY)
    for link in links[::-1].itertuples():
        style = {
            "arrowstyle": "-|>",
            "color": shades.to_rgba(np.array(link.bits)),
            "connectionstyle": "arc3,rad=0.1",
        }
        ax.annotate(
            "",
            places.loc[link.target].to_numpy(),
            places.loc[link.source].to_numpy(),
            arrowprops=style,
        )
    for name, place in places.iterrows() if len(places) <= _MOST_LABELS / 2 else []:
        ax.annotate(text(name, 20), place.to_numpy(), (4, 4), textcoords="offset points")
    labels = [text(c) if isinstance(c, str) else "" for c in places.columns]
    ax.locator_params(nbins=5)
    ax.set(xlabel=labels[0], ylabel=labels[1])
