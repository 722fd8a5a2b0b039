"""Prediction and imputation on random halves of real data, and the cost of gaps.

Usage: imputation.py DATA_FOLDER [HALVES] [STUDY...]

Errors are mean squares in units of each column's variance over all the rows.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from calibration import quiet_fit
from common import HERE, best_time, halves, peer_python, real_data, run_named, show
from generators import hidden
from sklearn.linear_model import RidgeCV

import pcca
from pcca.models.simulate import HIGH, LOW, model_selection

NAMES = ("breast_tcga", "liver", "cll")
RIDGES = {"ridge": False, "ridge by column": True}


def errors(estimate, truth, whole):
    """Of the cells that `truth` has."""
    squares = ((estimate - truth) / whole.std()).to_numpy() ** 2
    return squares[truth.notna().to_numpy()]


def covered(limits, truth):
    return ((limits[0] <= truth) & (truth <= limits[1])).to_numpy()[truth.notna().to_numpy()]


def varying(view):
    return view.columns[view.std() > 0]


def ridge(inputs, target, new, by_column):
    """On standardised columns, with gaps at their means and the penalty left out row by row."""
    inputs, target = inputs[varying(inputs)], target.dropna(how="all")
    known, new = (((own - inputs.mean()) / inputs.std()).fillna(0) for own in (inputs, new))
    outputs = ((target - target.mean()) / target.std()).fillna(0)
    model = RidgeCV(np.logspace(-1, 6, 36), alpha_per_target=by_column)
    model.fit(known.loc[target.index].to_numpy(), outputs.to_numpy())
    predicted = pd.DataFrame(
        model.predict(new[known.columns].to_numpy()), new.index, target.columns
    )
    return predicted * target.std() + target.mean()


def without_rows(fit):
    with tempfile.TemporaryDirectory() as folder:
        fit.save(path := Path(folder) / "fit.nc")
        return pcca.load(path, progress=False)


def predicted_views(views, covariates, seed, fit=None):
    """A row for each view of the second half, predicted from its other views and covariates.

    `fit` is the default fit of the first half, if that is at hand.
    """
    (old, old_x), (new, new_x) = halves(views, covariates, seed)
    fit, dummies, rows = fit or quiet_fit(old, old_x), pd.get_dummies(covariates, dtype=float), []
    saved = without_rows(fit)
    for name, whole in views.items():
        others = [other for other in views if other != name]
        columns = varying(old[name])
        given, truth = {other: new[other] for other in others}, new[name][columns]
        inputs = [
            pd.concat([dummies.loc[x.index], *(half[m] for m in others)], axis=1, ignore_index=True)
            for half, x in ((old, old_x), (new, new_x))
        ]
        ours = fit.predict(given, new_x)[name].reindex_like(truth)
        limits = [own.reindex_like(truth) for own in fit.predict_interval(given, new_x)[name]]
        truth = truth.where(ours.notna())  # a column with too few values is not predicted
        estimates = {"pcca": ours} | {
            tool: ridge(inputs[0], old[name][columns], inputs[1], each)
            for tool, each in RIDGES.items()
        }
        estimates["saved without rows"] = saved.predict(given, new_x)[name].reindex_like(truth)
        scores = {tool: errors(e, truth, whole[columns]).mean() for tool, e in estimates.items()}
        bare = [own.reindex_like(truth) for own in saved.predict_interval(given, new_x)[name]]
        scores |= {"90% limits cover": covered(limits, truth).mean()}
        rows.append({"view": name, **scores, "without rows": covered(bare, truth).mean()})
    return rows


def mofapy2(views, factors):
    """The views with their gaps filled."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "views.npz"
        np.savez(path, *((view - view.mean()) / view.std() for view in views))
        subprocess.run([peer_python(), HERE / "peer.py", "impute", path, str(factors)], check=True)
        return [
            pd.DataFrame(filled, view.index, view.columns) * view.std() + view.mean()
            for filled, view in zip(np.load(path).values(), views, strict=True)
        ]


def hidden_cells(views, covariates, seed, factors=(25,)):
    """One row: a fifth of the first half's cells are hidden, and then imputed."""
    (half, x), rng = halves(views, covariates, seed)[0], np.random.default_rng([seed, 1])
    given = {name: view.mask(rng.random(view.shape) < 0.2) for name, view in half.items()}
    given = {name: view[varying(view)] for name, view in given.items()}
    fit = quiet_fit(given, x)
    ours = [own.reindex_like(given[name]) for name, own in fit.impute().items()]
    truths = [
        half[name][view.columns].where(view.isna() & own.notna())
        for (name, view), own in zip(given.items(), ours, strict=True)
    ]
    bare = [own.reindex_like(given[k]) for k, own in without_rows(fit).impute(given, x).items()]
    estimates = {"pcca": ours, "saved without rows": bare}
    estimates |= {f"mofapy2, {k}": mofapy2([*given.values()], k) for k in factors}
    wholes = [views[name][view.columns] for name, view in given.items()]
    row = {
        tool: np.concatenate(list(map(errors, own, truths, wholes))).mean()
        for tool, own in estimates.items()
    }
    limits = [
        [own.reindex_like(given[name]) for own in pair]
        for name, pair in fit.predict_interval().items()
    ]
    return [row | {"90% limits cover": np.concatenate(list(map(covered, limits, truths))).mean()}]


def over_halves(study, title):
    count = next((int(word) for word in sys.argv[2:] if word.isdigit()), 10)
    table = pd.DataFrame(
        {"data": name} | row
        for name in NAMES
        for seed in range(count)
        for row in study(*real_data(sys.argv[1], name), seed)
    )
    keys = [key for key in ("data", "view") if key in table]
    means = table.groupby(keys, sort=False).mean().reset_index()
    show(f"{title}, over {count} halves", means.to_dict("records"))


def prediction():
    over_halves(predicted_views, "Each view of the other half, from the rest")


def imputation():
    over_halves(hidden_cells, "A fifth of the cells hidden")


def where_the_model_is_right():
    rows = []
    for name, case in (("high", HIGH), ("low", LOW)):
        for n, seed in ((n, seed) for n in (50, 100, 400) for seed in range(10)):
            (a, b), x = model_selection(case, n + 500, seed)[:2]
            row = {"case": name, "rows": n}
            for method in ("auto", "cavi"):
                fit = quiet_fit({"a": a[:n], "b": b[:n]}, x[:n], method=method)
                lower, upper = (
                    own.to_numpy() for own in fit.predict_interval([a[n:], None], x[n:])["b"]
                )
                row[method] = np.mean(((lower + upper) / 2 - b[n:]) ** 2 / b.var(axis=0))
                row[f"{method} covers"] = np.mean((lower < b[n:]) & (b[n:] < upper))
            rows.append(row)
    means = pd.DataFrame(rows).groupby(["case", "rows"]).mean().reset_index()
    show("One simulated view from the other: the default, and the model", means.to_dict("records"))


def cost_of_gaps():
    rows = []
    for n_rows in (1000, 10_000):
        simulation = model_selection(HIGH, n_rows, 0)
        data = hidden(simulation.views, 0.2, 0), simulation.covariates
        seconds = best_time(lambda data=data: quiet_fit(*data, model="gspcca-diag").n_shared, 2)[0]
        rows.append({"rows": f"{n_rows:,}", "seconds": seconds})
    show("A fifth of the cells missing, 50 columns a view", rows)


if __name__ == "__main__":
    run_named([prediction, imputation, where_the_model_is_right, cost_of_gaps])
