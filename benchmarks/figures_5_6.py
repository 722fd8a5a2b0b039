"""The paper's Figures 5 and 6, with ours beside them.    Usage: figures_5_6.py FOLDER

Ours is the default model and count, with the paper's ARD on the covariates' effects.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from calibration import CASES, coefficient_error, quiet_fit, seeds

import pcca
from pcca.display.canvas import panels
from pcca.models.simulate import model_selection

METHODS = {
    "ours": lambda k: {"method": "cavi", "prior": pcca.Prior(effects="ard")},
    "GSPCCA (paper)": lambda k: {"model": "gspcca", "n_components": k, **pcca.PAPER},
    "BPCCA (paper)": lambda k: {"model": "bpcca", "n_components": k, **pcca.PAPER},
    "PPCCA, BIC": lambda k: {"model": "ppcca", "n_components": "bic"},
    "PPCCA, cross-validation": lambda k: {"model": "ppcca", "n_components": "cv"},
}
BOUNDS = {"low": (6, 10), "high": (12, 20)}


def estimates(fit):
    """`fit.coefficients.estimate`, without the refits that reading a table sets off."""
    layout, views = fit._layout, fit._result.posterior.point
    x, blocks = layout.effects, zip(layout.views, views, strict=True)
    return np.vstack(
        [
            (w.coefficients[:, : len(x.used)] * np.outer(v.scale, 1 / x.scale))[v.order][:, x.order]
            for v, w in blocks
        ]
    )


def measure(name, n_rows, method, k, runs):
    """The share of right counts and the mean error in W_x; empty where the method cannot run."""
    case, results = CASES[name], []
    for seed in seeds("figure", name, n_rows, runs=runs):
        simulation = model_selection(case, n_rows, seed)
        try:
            fit = quiet_fit(simulation.views, simulation.covariates, **METHODS[method](k))
        except pcca.InputError:
            break
        error = coefficient_error(estimates(fit), simulation)
        results.append({"right": fit.n_shared == case.n_shared, "error": error})
    return {"case": name, "rows": n_rows, "method": method, "K": k, **pd.DataFrame(results).mean()}


def figure_5(runs, sizes=(25, 50, 100, 400, 1000), cases=CASES):
    settings = [(c, n, m, CASES[c].n_components) for c in cases for n in sizes for m in METHODS]
    return pd.DataFrame([measure(*setting, runs) for setting in settings])


def figure_6(runs, sizes=(25, 100, 400), cases=CASES):
    settings = [(c, n, "GSPCCA (paper)", k) for c in cases for n in sizes for k in BOUNDS[c]]
    table = pd.DataFrame([measure(*setting, runs) for setting in settings])
    return table.assign(method=[f"K = {k}" for k in table.K])


def draw(table):
    cases = table.case.unique()
    figure, axes = panels(9, 2.9 * len(cases) + 0.4, len(cases), 2, sharex=True)
    colours = {method: f"C{i}" for i, method in enumerate(table.method.unique())}
    lines = {}
    for case, (left, right) in zip(cases, axes.reshape(-1, 2), strict=True):
        for method, own in table[table.case == case].groupby("method", sort=False):
            style = {
                "marker": "o",
                "color": colours[method],
                "linewidth": 3 if method == "ours" else 1,
            }
            (lines[method],) = left.plot(own.rows, own.right, **style)
            right.plot(own.rows, own.error, **style)
        left.set(xscale="log", ylim=(-0.03, 1.03), title=f"{case}-dimensional: right shared count")
        right.set(yscale="log", title="relative squared error in $W_x$")
        left.set_xticks(table.rows.unique(), table.rows.unique())
        left.minorticks_off()
    for ax in axes[-2:]:
        ax.set_xlabel("rows")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=6, frameon=False)
    return figure


if __name__ == "__main__":
    for number, table in [(5, figure_5(runs=50)), (6, figure_6(runs=50))]:
        print(table.round(3).to_string(), flush=True)
        draw(table).savefig(Path(sys.argv[1]) / f"figure_{number}.png", dpi=110)
