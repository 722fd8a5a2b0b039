"""Binary and count views, and sparse loadings.    Usage: counts.py DATA_FOLDER [STUDY...]"""

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from calibration import covers, n_shared, quiet_fit
from common import HERE, peer_python, real_data, run_named, seeds, show
from scipy.special import xlogy
from sklearn.metrics import roc_auc_score

ALL_GAUSSIAN = defaultdict(lambda: "gaussian")  # for scmt, where mofapy2's Bernoulli fit diverges


def reads(rng, predictor, dispersion=0.3):
    """Negative binomial counts of columns whose means differ about threefold."""
    mean = np.exp(rng.normal(1.5, 1.2, predictor.shape[1]) + predictor)
    return rng.poisson(mean * rng.gamma(1 / dispersion, dispersion, mean.shape))


def calls(rng, predictor):
    return 1 * (
        rng.logistic(size=predictor.shape) < rng.normal(-0.5, 1, predictor.shape[1]) + predictor
    )


def with_depth(seed, n_rows=120, widths=(60, 40), sd=0.5):
    """Two tables with a depth in common, and a factor whose loadings have this sd."""
    rng = np.random.default_rng(seed)
    depth, z = rng.normal(0, 0.7, (n_rows, 1)), rng.standard_normal((n_rows, 1))
    return [reads(rng, depth + z * rng.normal(0, sd, d)) for d in widths], z[:, 0]


def with_effects(seed, draw, n_rows, widths, sd, effect=0.7):
    """Views, two covariates, and their true effects."""
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.standard_normal(n_rows), rng.random(n_rows) < 0.4])
    effects, z = [rng.normal(0, effect, (d, 2)) for d in widths], rng.standard_normal((n_rows, 1))
    views = [draw(rng, x @ b.T + z * rng.normal(0, sd, len(b))) for b in effects]
    return views, x, np.vstack(effects).ravel()


def lognormal_depth(seed, n_rows=300, widths=(30, 20)):
    """Unlike the model: lognormal noise, excess zeros, and one feature with most of the reads."""
    rng = np.random.default_rng(seed)
    depth, views = rng.normal(0, 1, (n_rows, 1)), []
    for d in widths:
        level = np.append(7, rng.normal(1, 1.5, d - 1)) + depth + rng.normal(0, 0.8, (n_rows, d))
        views.append(rng.poisson(np.exp(level)) * (rng.random((n_rows, d)) > 0.1))
    return views, None


def rare(seed):
    rng = np.random.default_rng(seed)
    return list(1 * (rng.random((2, 200, 10)) < 0.03)), rng.standard_normal((200, 1))


def all_raised(seed, n_rows=150):
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((n_rows, 1))
    return [rng.poisson(np.exp(1 + 0.2 * z), (n_rows, d)) for d in (4, 3)], None


def findings(runs=200):
    settings = {
        "depth alone, 120 x (60, 40)": lambda seed: (with_depth(seed, sd=0)[0], None),
        "depth alone, unlike the model": lognormal_depth,
        "binary and a covariate, 200 x (8, 6)": lambda seed: with_effects(
            seed, calls, 200, (8, 6), 0, 1.5
        )[:2],
        "rare binary columns and an idle covariate": rare,
        "binary and a covariate, 100 x (60, 40)": lambda seed: with_effects(
            seed, calls, 100, (60, 40), 0, 1.5
        )[:2],
        "a factor raises all of 4 + 3 counts": all_raised,
    }
    rows = []
    for name, make in settings.items():
        data = [make(seed) for seed in seeds(name, runs=runs)]
        found = {
            kind: np.mean([n_shared(*one, kind) > 0 for one in data])
            for kind in ("auto", "gaussian")
        }
        rows.append({"data": name} | found)
    show(f"Share of {runs} runs that find something", rows)


def recovery(runs=30):
    rows = []
    for kind in ("auto", "gaussian"):
        found = []
        for views, z in map(with_depth, seeds("recovery", runs=runs)):
            scores = quiet_fit(views, likelihood=kind).transform()
            found.append(scores.corrwith(pd.Series(z)).abs().max())
        rows.append({"likelihood": kind, "mean": np.mean(found), "least": np.min(found)})
    show("Correlation of the best component with the planted factor", rows)


def coverage(runs=60):
    rows = []
    for kind, draw, sd in [("binary", calls, 1.0), ("count", reads, 0.5)]:
        for n_rows in (80, 400):
            found = []
            for seed in seeds("coverage", kind, n_rows, runs=runs):
                views, x, truth = with_effects(seed, draw, n_rows, (6, 5), sd)
                found.append(
                    covers(quiet_fit(views, x, likelihood=kind).coefficients, truth).mean()
                )
            rows.append({"likelihood": kind, "rows": n_rows, "covered": np.mean(found)})
    show("Coefficients covered by 90% limits", rows)


def mofapy2(views, kinds):
    """Its expected values of all cells, and the seconds that its process takes."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "views.npz", *views.values())
        start, likelihoods = time.perf_counter(), ",".join(kinds[name] for name in views)
        subprocess.run([peer_python(), HERE / "peer.py", "expect", path, likelihoods], check=True)
        return dict(zip(views, np.load(path).values(), strict=True)), time.perf_counter() - start


def losses(kind, y, expected):
    """Peers and Gaussian fits can leave the range, so all are held a thousandth inside it."""
    if kind == "binary":
        p = np.clip(expected, 1e-3, 1 - 1e-3)
        return -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)), np.mean((y - expected) ** 2)
    mu = np.maximum(expected, 1e-3)
    return 2 * np.mean(xlogy(y, y / mu) - y + mu), np.nan


def hidden_cells(names=("cll", "mite", "scmt"), splits=3):
    rows = []
    for name in names:
        views, x = real_data(sys.argv[1], name)
        views, found = {key: view.reindex(x.index) for key, view in views.items()}, []
        for seed in range(1 if name == "scmt" else splits):
            rng = np.random.default_rng(seed)
            masks = {
                k: (rng.random(v.shape) < 0.2) & v.notna().to_numpy() for k, v in views.items()
            }
            given = {key: view.mask(masks[key]) for key, view in views.items()}
            fit = quiet_fit(given, x)
            kinds = fit.settings["likelihood"]
            tools = {
                "pcca": fit.impute(),
                "Gaussian": quiet_fit(given, x, likelihood="gaussian").impute(),
            }
            tools["mofapy2"] = mofapy2(given, ALL_GAUSSIAN if name == "scmt" else kinds)[0]
            for key in [key for key, kind in kinds.items() if kind != "gaussian"]:
                cells = masks[key] & tools["pcca"][key].reindex(x.index).notna().to_numpy()
                for tool, own in tools.items():
                    expected = np.asarray(
                        own[key] if tool == "mofapy2" else own[key].reindex(x.index)
                    )
                    loss, brier = losses(kinds[key], views[key].to_numpy()[cells], expected[cells])
                    found.append({"view": key, "tool": tool, "loss": loss, "Brier": brier})
        means = pd.DataFrame(found).groupby(["view", "tool"], sort=False).mean().reset_index()
        rows += [{"data": name, **row} for row in means.to_dict("records")]
    show("A fifth of the cells hidden: log loss or Poisson deviance, and Brier score", rows)


def cultures():
    views, x = real_data(sys.argv[1], "scmt")
    start, fit = time.perf_counter(), quiet_fit(views)
    fit.summary()
    seconds, serum = time.perf_counter() - start, (x.culture == x.culture.iloc[0]).astype(float)
    aligned = {name: view.reindex(x.index) for name, view in views.items()}
    areas = fit.transform().apply(lambda own: roc_auc_score(serum, own.reindex(x.index)))
    row = {"areas under the ROC curve": np.maximum(areas, 1 - areas).round(3).tolist()[:3]}
    row |= {"seconds": seconds, "mofapy2": mofapy2(aligned, ALL_GAUSSIAN)[1]}
    show("scmt: the first three components against the culture", [row])


def sparse_loadings(runs=5):
    rows = []
    for sparse in (False, True):
        errors, seconds = [], []
        for seed in seeds("sparse", runs=runs):
            rng = np.random.default_rng(seed)
            truth = rng.choice([-1, 1], (2, 2000)) * (np.arange(2000) < 20)
            z = rng.standard_normal((150, 1))
            views, start = (
                [z * w + rng.standard_normal((150, 2000)) for w in truth],
                time.perf_counter(),
            )
            found = quiet_fit(views, sparse=sparse).loadings.query("component == 1").estimate
            seconds.append(time.perf_counter() - start)
            errors.append(
                np.sum((found * np.sign(found @ truth.ravel()) - truth.ravel()) ** 2) / 40
            )
        rows.append(
            {
                "sparse": sparse,
                "relative squared error": np.mean(errors),
                "seconds": np.mean(seconds),
            }
        )
    show("20 of 2,000 columns carry a factor, in 150 rows", rows)


if __name__ == "__main__":
    run_named([findings, recovery, coverage, hidden_cells, cultures, sparse_loadings])
