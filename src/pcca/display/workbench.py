"""Figures that judge methods: for `compare` and `sbc`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pcca.display.canvas import BLUE, GREY, ORANGE, Figure, panels
from pcca.display.plots import text

_MOST_PANELS, _ACROSS = 20, 5  # what a page holds
_BINS = 10


def overlay(draws: Mapping[str, Any], reference: str) -> Figure:
    """Densities of two correlations and of the coefficients on which methods differ most."""
    from scipy.stats import gaussian_kde

    axes_of_draws, standard = ("chain", "draw"), draws[reference]
    ratios = [
        np.abs(np.log(d.std(axes_of_draws) / standard.std(axes_of_draws))) for d in draws.values()
    ]
    gaps = (
        pd.concat([ratio.to_series() for ratio in ratios], axis=1)
        .max(axis=1, skipna=False)
        .dropna()
    )
    first = [name for name in gaps.index if name.startswith("correlation ")][:2]
    names = first + list(
        gaps[~gaps.index.str.startswith("correlation ")].nlargest(4 - len(first)).index
    )
    figure, axes = panels(2.7 * len(names) + 0.6, 2.9, 1, len(names))
    for ax, name in zip(axes, names, strict=True):
        columns = [values.sel(quantity=name).values.ravel() for values in draws.values()]
        low, high = np.quantile(np.concatenate(columns), [0.0005, 0.9995])
        grid = np.linspace(low, high, 200)
        for label, values in zip(draws, columns, strict=True):
            style = {"color": "black", "linestyle": "--"} if label == reference else {}
            ax.plot(grid, gaussian_kde(values)(grid) if np.ptp(values) else 0 * grid, **style)
        ax.set_yticks([])
        ax.set_title(text(name), fontsize="small")
    figure.legend(
        axes[0].lines, map(text, draws), loc="outside lower center", ncols=6, frameon=False
    )
    return figure


def rank_histograms(ranks: pd.DataFrame, table: pd.DataFrame, n_ranks: int) -> Figure:
    """The least uniform quantities, over the band that holds 99% of uniform ranks' bars."""
    from scipy.stats import binom

    shown = table.nsmallest(_MOST_PANELS, "p_value")
    rows, columns = -(-len(shown) // _ACROSS), min(len(shown), _ACROSS)
    figure, axes = panels(2.1 * columns + 0.5, 1.5 * rows + 0.5, rows, columns, sharey=True)
    for ax in axes[len(shown) :]:
        ax.remove()
    for ax, row in zip(axes, shown.itertuples(), strict=False):
        ax.axhspan(*binom.interval(0.99, len(ranks), 1 / _BINS), color=GREY, alpha=0.3, lw=0)
        edges, colour = np.linspace(0, n_ranks, _BINS + 1) - 0.5, ORANGE if row.failed else BLUE
        ax.hist(ranks[row.Index], edges, color=colour, ec="white")
        ax.set_xticks([0, n_ranks - 1])
        ax.set_title(f"{text(row.Index, 30)}\np = {row.p_value:.2g}", fontsize="small")
    label = "rank of the truth among the draws (grey: where uniform ranks lie; orange: failed)"
    figure.supxlabel(label, fontsize="medium")
    figure.supylabel("runs", fontsize="medium")
    return figure
