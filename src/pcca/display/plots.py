"""A fit's figures."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pcca.display import content
from pcca.display.canvas import BLUE, GREY, ORANGE, Figure, panels
from pcca.display.prior import prior
from pcca.errors import InputError, listed
from pcca.results.prediction import Predictor
from pcca.results.tables import Tables

_MOST_COMPONENTS = 8
_ACROSS = 4  # panels with names beside them that a page's width holds


def text(name: object, longest: int = 40) -> str:
    """A user's name as a label: not too long, and not read as mathematics."""
    name = str(name)
    return (name if len(name) <= longest else name[: longest - 1] + "…").replace("$", r"\$")


def _intervals(ax: Any, table: pd.DataFrame, labels: list[str], colours: Any) -> None:
    position = np.arange(len(table))
    ax.hlines(position, table.lower, table.upper, colors=colours, linewidth=2)
    ax.scatter(table.estimate, position, c=colours, zorder=3)
    ax.set_yticks(position, labels)
    ax.set_ylim(len(table) - 0.4, -0.6)


class Plots:
    """The figures of one fit."""

    def __init__(self, fit: Tables) -> None:
        self.fit = fit

    def components(self) -> Figure:
        """The share of each view's variance that each component explains."""
        shares = content.heat(self.fit)
        rows, columns = shares.shape
        figure, (ax,) = panels(3 + 0.4 * columns, 2 + 0.28 * max(rows, 1))
        top = shares.max(axis=None) if rows else 1
        norm = PowerNorm(0.5, 0, top)  # so that a small share still shows
        cells = ax.pcolormesh(
            shares if rows else [[np.nan] * columns], cmap="Blues", norm=norm, ec="white"
        )
        for (row, column), share in np.ndenumerate(shares):
            style = {"color": "white" if share > top / 3 else "black", "fontsize": "x-small"}
            if not np.isnan(share):
                ax.text(
                    column + 0.5,
                    row + 0.5,
                    content.percent(share),
                    ha="center",
                    va="center",
                    **style,
                )
        names = [text(name, 20) for name in shares]
        ax.set_xticks(
            np.arange(columns) + 0.5, names, rotation=45, ha="right", rotation_mode="anchor"
        )
        ax.set_yticks(np.arange(rows) + 0.5, shares.index)
        ax.set_ylabel("component" if rows else "no shared component")
        ax.invert_yaxis()
        figure.colorbar(cells, format=PercentFormatter(1), label="of the view's variance")
        return figure

    def correlations(self) -> Figure:
        """Estimates, and below each what it reaches on held-out rows; grey where unsupported.

        With many pairs of views, each component's median pair stands for it.
        """
        table = content.abridged(content.correlations(self.fit))
        figure, (ax,) = panels(6.5, 1.5 + 0.36 * len(table))
        labels = [f"{text(r.view_a)} ~ {text(r.view_b)}  {r.component}" for r in table.itertuples()]
        _intervals(ax, table, labels, np.where(table.supported, BLUE, GREY).tolist())
        if table.held_out.notna().any():
            below, colours = np.arange(len(table)) + 0.3, np.where(table.supported, ORANGE, GREY)
            ax.hlines(below, table.held_out_lower, table.held_out_upper, colours.tolist(), lw=2)
            marks = [ax.scatter(table.held_out, below, c=colours.tolist(), marker="D", zorder=3)]
            names = ["held out: reached on new samples", "estimate: the link itself"]
            figure.legend(
                [*marks, ax.collections[1]],
                names,
                loc="outside upper center",
                ncols=2,
                frameon=False,
            )
        label = f"partial correlation, with {self.fit.level:.0%} interval (grey: unsupported)"
        ax.set(xlim=(min(table.held_out.fillna(0).min(), 0) - 0.02, 1))
        figure.supxlabel(label, fontsize="medium")
        return figure

    def variance(self) -> Figure:
        """Each view's variance, by source and shared component."""
        table = self.fit.variance_explained
        shared = table.iloc[:, 1:-2]
        if shared.shape[1] > _MOST_COMPONENTS:
            rest = shared.iloc[:, _MOST_COMPONENTS - 1 :].sum(axis=1)
            shared = shared.iloc[:, : _MOST_COMPONENTS - 1].assign(**{"other shared": rest})
        table = pd.concat([table.iloc[:, :1], shared, table.iloc[:, -2:]], axis=1)
        blues = colormaps["Blues"](np.linspace(0.85, 0.35, shared.shape[1]))
        figure, (ax,) = panels(6.5, 1.5 + 0.4 * len(table))
        for name, colour in zip(table, [ORANGE, *blues, GREY, "#e3e5e8"], strict=True):
            left = table.cumsum(axis=1)[name] - table[name]
            ax.barh(range(len(table)), table[name], left=left, color=colour, ec="white", label=name)
        ax.set_yticks(range(len(table)), list(map(text, table.index)))
        ax.set(xlim=(0, 1), xlabel="share of variance, averaged over columns")
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.invert_yaxis()
        figure.legend(loc="outside upper center", ncols=min(table.shape[1], 5), frameon=False)
        return figure

    def loadings(self, component: int = 1, top: int = 10) -> Figure:
        """The largest loadings in each view that takes part, in standard deviations left after
        the covariates."""
        table = content.ranked_loadings(self.fit)
        self._check(component, sorted(table.component.unique()))
        table = table[table.component == component]
        views = [
            self.fit._layout.views[m] for m in sorted(content.taking_part(self.fit, component))
        ]
        height = 0.7 + 0.28 * min(top, max(len(view.used) for view in views))
        rows, columns = -(-len(views) // _ACROSS), min(len(views), _ACROSS)
        figure, axes = panels(3.4 * columns, 0.6 + rows * height, rows, columns, sharex=True)
        for ax in axes[len(views) :]:
            ax.remove()
        for ax, view in zip(axes, views, strict=False):
            own = table[table.view == view.name].head(top).set_index("feature")
            ax.tick_params(labelbottom=True)
            _intervals(ax, own, [text(name, 24) for name in own.index], BLUE)
            ax.axvline(0, color=GREY, linewidth=0.8)
            ax.set_title(text(view.name))
        figure.supxlabel(f"standardised loading on component {component}", fontsize="medium")
        return figure

    def scores(
        self,
        colour: Any = None,
        component: int = 1,
        views: Any = None,
        covariates: Any = None,
        offset: Any = None,
    ) -> Figure:
        """A component's scores from the two views of which it explains most, or a private one's
        against the rows' order.

        `colour` names a covariate (default: the first), or is a column of its own. The rows are
        the fitted ones unless `views` and `covariates` are given.
        """
        self._check(component, list(self.fit._numbers))
        rows = Predictor(self.fit, views, covariates, offset)
        sides = {
            f"component {component}, from {text(self.fit.view_names[m])}": rows.scores(m)[component]
            for m in sorted(content.taking_part(self.fit, component)[:2])
        }
        sides = sides if len(sides) == 2 else {"row": np.arange(len(rows.labels)) + 1} | sides
        (x_label, y_label), (x, y) = sides, map(np.asarray, sides.values())
        values = _colour_values(rows.covariates(), colour)
        figure, (ax,) = panels(6, 4.2)
        step = len(x) // 5000 + 1
        x, y, values = x[::step], y[::step], None if values is None else values.iloc[::step]
        style = {"s": 16, "alpha": 0.75, "linewidths": 0}
        if values is None:
            ax.scatter(x, y, c=BLUE, **style)
        elif content.is_continuous(values):
            figure.colorbar(ax.scatter(x, y, c=values, **style), label=text(values.name))
        else:
            groups = list(values.groupby(values, observed=True).indices.items())
            marks = [ax.scatter(x[at], y[at], **style) for _, at in groups]
            names = [text(level) for level, _ in groups]
            if len(groups) <= content.MOST_LEVELS:
                figure.legend(
                    marks, names, title=text(values.name), loc="outside right", frameon=False
                )
        ax.set(xlabel=x_label, ylabel=y_label)
        return figure

    def prior(self) -> Figure:
        """What the prior expected of the first correlation and of noise, beside what was found."""
        return prior(self.fit)

    def convergence(self) -> Figure:
        """The objective at each iteration."""
        values, settings = self.fit.objective, self.fit.settings
        figure, (ax,) = panels(6.5, 2.6)
        ax.plot(
            np.arange(len(values)) + 1, values, color=BLUE, marker="." if len(values) < 60 else ""
        )
        names = {"exact": "log-likelihood", "em": "log-likelihood", "nuts": "log density"}
        ax.set(xlabel="iteration", ylabel=names.get(settings["method"], "evidence lower bound"))
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.ticklabel_format(axis="y", useOffset=False)
        return figure

    def _check(self, component: int, numbers: list[int]) -> None:
        if component not in numbers:
            private = component in self.fit.components.query("kind == 'private'").component.values
            raise InputError(
                f"there is no component {component} to draw; the fit has {len(numbers)}"
                + ", and that one is private, so draw it from fit.with_private()" * private
            )


def _colour_values(covariates: pd.DataFrame, colour: Any) -> pd.Series | None:
    if colour is None:
        return covariates.iloc[:, 0] if covariates.shape[1] else None
    if isinstance(colour, str):
        if colour not in covariates:
            raise InputError(f"colour must be a column, or one of {listed(covariates.columns)}")
        return covariates[colour]
    if isinstance(colour, pd.Series):
        return colour.reindex(covariates.index)
    if len(colour) != len(covariates):
        raise InputError(
            f"colour has {len(colour)} entries for {len(covariates)} rows; pass a Series"
        )
    return pd.Series(np.asarray(colour), covariates.index, name="")
