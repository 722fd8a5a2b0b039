"""Imputation and prediction on breast_tcga, and the cost of gaps.

Usage: imputation.py DATA_FOLDER [STUDY...]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from calibration import quiet_fit
from common import HERE, best_time, peer_python, real_data, run_named, show
from generators import hidden
from sklearn.linear_model import RidgeCV

from pcca.models.simulate import HIGH, model_selection


def scaled_error(estimates, truths, masks):
    """Mean squared error over the masked cells, in units of each column's variance."""
    parts = [
        ((np.asarray(e) - t) / t.std()).to_numpy()[m]
        for e, t, m in zip(estimates, truths, masks, strict=True)
    ]
    return float(np.mean(np.concatenate(parts) ** 2))


def hidden_cells():
    views, subtype = real_data(sys.argv[1], "breast_tcga")
    truths = [view.reindex(subtype.index) for view in views.values()]
    rng = np.random.default_rng(0)
    masks = [(rng.random(t.shape) < 0.2) & t.notna().to_numpy() for t in truths]
    given = [t.mask(m) for t, m in zip(truths, masks, strict=True)]

    fit = quiet_fit(given, subtype)
    limits = zip(fit.predict_interval().values(), truths, masks, strict=True)
    covered = np.concatenate(
        [((lo <= t) & (t <= hi)).to_numpy()[m] for (lo, hi), t, m in limits]
    ).mean()
    rows = [
        {
            "tool": "pcca",
            "error": scaled_error(fit.impute().values(), truths, masks),
            "90% intervals cover": covered,
        }
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "views.npz"
        for factors in (10, 40):
            np.savez(path, *((g - g.mean()) / g.std() for g in given))
            subprocess.run(
                [peer_python(), HERE / "peer.py", "impute", path, str(factors)], check=True
            )
            filled = [
                f * g.std().to_numpy() + g.mean().to_numpy()
                for f, g in zip(np.load(path).values(), given, strict=True)
            ]
            rows.append(
                {
                    "tool": f"mofapy2, {factors} factors",
                    "error": scaled_error(filled, truths, masks),
                }
            )
    show("A fifth of the cells hidden", rows)


def held_out_proteins():
    views, subtype = real_data(sys.argv[1], "breast_tcga")
    protein = views["protein"].dropna()
    test = protein.sample(50, random_state=0)
    train = protein.drop(test.index)
    others = {name: views[name] for name in ("mrna", "mirna")}
    inputs = pd.concat([*others.values(), pd.get_dummies(subtype, dtype=float)], axis=1)
    inputs = (inputs - inputs.mean()) / inputs.std()
    unseen = {name: view.drop(test.index) for name, view in others.items()}
    new = {name: view.loc[test.index] for name, view in others.items()}, subtype.loc[test.index]
    without, within = (quiet_fit(v | {"protein": train}, subtype) for v in (unseen, others))
    estimates = {
        "pcca, predicting new rows": without.predict(*new)["protein"],
        "pcca, imputing fitted rows": within.impute()["protein"].loc[test.index],
        "subtype alone": without.predict({}, new[1])["protein"],
    }
    lower, upper = without.predict_interval(*new)["protein"]
    print(f"90% intervals cover {((lower <= test) & (test <= upper)).to_numpy().mean():.1%}")
    for name, each in [("ridge, one penalty", False), ("ridge, a penalty for each protein", True)]:
        ridge = RidgeCV(np.logspace(0, 5, 30), alpha_per_target=each).fit(
            inputs.loc[train.index], train
        )
        estimates[name] = ridge.predict(inputs.loc[test.index])
    everything = [np.ones(test.shape, bool)]
    rows = [
        {"tool": name, "error": scaled_error([e], [test], everything)}
        for name, e in estimates.items()
    ]
    show("Proteins of 50 held-out rows, from the other views and subtype", rows)


def cost_of_gaps():
    rows = []
    for n_rows in (1000, 10_000):
        simulation = model_selection(HIGH, n_rows, 0)
        data = hidden(simulation.views, 0.2, 0), simulation.covariates
        seconds = best_time(lambda data=data: quiet_fit(*data, model="gspcca-diag").n_shared, 2)[0]
        rows.append({"rows": f"{n_rows:,}", "seconds": seconds})
    show("A fifth of the cells missing, 50 columns a view", rows)


if __name__ == "__main__":
    run_named([hidden_cells, held_out_proteins, cost_of_gaps])
