"""Do components found in half of a real study hold in the other half?

Usage: halves.py DATA_FOLDER [STUDY...]
"""

import pickle
import subprocess
import sys
import tempfile
from functools import cache
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
from calibration import quiet_fit
from common import HERE, halves, peer_python, real_data, run_named, show
from scipy.optimize import linear_sum_assignment

from pcca.inference.data.compressed import regress

NAMES = ("breast_tcga, two views", "breast_tcga", "liver", "cll")
SPLITS = range(10)


@cache
def study(name):
    views, x = real_data(sys.argv[1], name.split(",")[0])
    return dict(list(views.items())[: 2 if "two" in name else None]), x


def adjusted(table, x):
    """Each column's residuals, on the rows that have it."""
    design = np.column_stack([np.ones(len(x)), pd.get_dummies(x, drop_first=True, dtype=float)])
    values, gaps = table.to_numpy(float), table.isna().to_numpy(bool)
    left = regress(design, values, gaps, np.sum(~gaps, axis=0)).residuals
    return pd.DataFrame(left, table.index, table.columns).mask(gaps)


@cache
def fitted(name, seed):
    """For each half of one split: its fit, itself, and the other half."""
    pair = halves(*study(name), seed)
    return [(quiet_fit(*own), own, other) for own, other in (pair, pair[::-1])]


def reached(a, b, x):
    """The correlations of two views' scores given the covariates, on the rows that have both."""
    both = a.notna().all(axis=1) & b.notna().all(axis=1)
    return adjusted(a[both], x[both]).corrwith(adjusted(b[both], x[both]))


def alone(fit, views, x):
    """Each view's scores from itself alone, and NaN in the rows that lack it."""
    scores = {name: fit.transform({name: view}, x) for name, view in views.items()}
    return {
        name: own[views[name].notna().any(axis=1)].reindex(x.index) for name, own in scores.items()
    }


def promised_and_kept(fit, other):
    """A row for each supported component of each pair."""
    scores, table = alone(fit, *other), fit.correlations
    parts = [
        own[: fit.n_shared_by_pair[a, b]].assign(
            kept=own.component.map(reached(scores[a], scores[b], other[1]))
        )
        for (a, b), own in table.groupby(["view_a", "view_b"])
    ]
    return pd.concat(parts) if fit.n_shared else table[:0]


def weakened(views, x, seed):
    """The last view plus other rows' values, which halves its linked share of variance."""
    *_, (name, view) = views.items()
    there = view.dropna(how="all")
    noise = there.sample(frac=1, random_state=seed).fillna(there.mean()).set_axis(there.index)
    return views | {name: view + noise}, x


def held_out():
    rows = []
    for name, weak in [(name, weak) for weak in (False, True) for name in NAMES]:
        tables = []
        for seed in SPLITS:
            if weak:
                own, other = (weakened(*half, seed) for half in halves(*study(name), seed))
                tables.append(promised_and_kept(quiet_fit(*own), other))
            else:
                tables += [promised_and_kept(fit, other) for fit, _, other in fitted(name, seed)]
        found = pd.DataFrame([t[["held_out", "kept", "estimate"]].mean() for t in tables if len(t)])
        row = {"data": name, "weakened": weak, "halves with a link": len(found)}
        rows.append(row | dict(found.mean()))
    show("What the supported components promise, and what the other half gives", rows)


def for_peers(fit, half):
    """Views adjusted for the covariates: with their gaps, and with those filled as our own
    scores fill them, from the view itself."""
    views, x = half
    views = {name: view[fit.features[name]] for name, view in views.items()}
    filled = {k: fit.impute({k: half[0][k]}, x)[k][v.columns] for k, v in views.items()}
    filled = {k: v.where(views[k].notna().any(axis=1), axis=0) for k, v in filled.items()}
    return [[adjusted(view, x) for view in own.values()] for own in (views, filled)]


def agreement(first, second, k):
    """Of two halves' loadings: the first `k` matched one to one; and each of the first three with
    whichever of the other half's components is most like it."""
    first, second = first.align(second, join="inner", axis=0)
    likeness = np.abs(np.corrcoef(first.T, second.T)[: first.shape[1], first.shape[1] :])
    matched = likeness[:k, :k][linear_sum_assignment(likeness[:k, :k], maximize=True)]
    return matched.mean(), np.mean([likeness[:k].max(axis=1), likeness[:, :k].max(axis=0)])


def standardised(fit):
    """Loadings in units of each column's spread given the covariates."""
    table = fit.loadings.pivot(index=["view", "feature"], columns="component", values="estimate")
    scales = {view.name: pd.Series(view.scale, view.modelled) for view in fit._layout.views}
    return table.div(pd.concat(scales, names=table.index.names), axis=0)


def by_tool(fit, own, other, answer):
    """Each tool's correlations on the other half, averaged over the pairs, and its loadings."""
    scales = [view.std() for view in for_peers(fit, own)[0]]
    new = [view / scale for view, scale in zip(for_peers(fit, other)[1], scales, strict=True)]
    scale = pd.concat(scales, keys=fit.view_names, names=["view", "feature"])
    found = {"pcca": (list(alone(fit, *other).values()), standardised(fit))}
    for tool, (weights, loadings) in answer.items():
        scores = [y @ w for y, w in zip(new, weights, strict=True)]
        found[tool] = scores, pd.DataFrame(np.vstack(loadings), scale.index)
    return {
        tool: (np.mean([reached(a, b, other[1]) for a, b in combinations(scores, 2)], 0), loadings)
        for tool, (scores, loadings) in found.items()
    }


def compared(name, runs):
    """A row for each tool, from each split's two halves and the peers' answers for them."""
    found, rows = (
        [(run[0].n_shared, run[0].n_shared and by_tool(*run, own)) for run, own in runs],
        [],
    )
    for tool in next(own for k, own in found if k):
        reaches = [(own[tool][0][:k][:3].mean(), own[tool][0][:k].mean()) for k, own in found if k]
        agreements = [
            agreement(a[tool][1], b[tool][1], min(j, k, 3))
            for (j, a), (k, b) in zip(found[::2], found[1::2], strict=True)
            if j and k
        ]
        figures = [*np.nanmean(reaches, axis=0), *np.nanmean(agreements, axis=0)]
        labels = ["first three", "all supported", "agreement, matched", "agreement, best"]
        rows.append({"data": name, "tool": tool} | dict(zip(labels, figures, strict=True)))
    return rows


def sparse_loadings():
    rows = []
    for name, sparse in product(NAMES[:1] + NAMES[2:], (False, True)):
        pairs = [halves(*study(name), seed) for seed in SPLITS[:3]]
        runs = [
            (quiet_fit(*a, sparse=sparse), a, b) for pair in pairs for a, b in (pair, pair[::-1])
        ]
        rows += [
            row | {"tool": f"sparse={sparse}"}
            for row in compared(name, [(run, {}) for run in runs])
        ]
    show("Do sparse loadings replicate better?", rows)


def peers():
    rows = []
    for name in NAMES:
        runs, jobs = [run for seed in SPLITS for run in fitted(name, seed)], []
        for fit, own, _ in runs:
            gappy, filled = for_peers(fit, own)
            filled = [
                (y / g.std()).fillna(0).to_numpy() for y, g in zip(filled, gappy, strict=True)
            ]
            jobs.append(([(y / y.std()).to_numpy() for y in gappy], filled, max(fit.n_shared, 1)))
        with tempfile.TemporaryDirectory() as folder:
            (given := Path(folder) / "jobs").write_bytes(pickle.dumps(jobs))
            answers = Path(folder) / "answers"
            subprocess.run([peer_python(), HERE / "halves_peers.py", given, answers], check=True)
            both = zip(runs, pickle.loads(answers.read_bytes()), strict=True)
        rows += compared(name, both)
    show("Correlations on the other half, and agreement of the halves' loadings", rows)


def stability():
    rows = []
    for name in NAMES:
        found = []
        for seed in SPLITS:
            fits = [run[0] for run in fitted(name, seed)]
            for view in fits[0].view_names if all(fit.n_shared for fit in fits) else []:
                a, b = (standardised(fit).loc[view] for fit in fits)
                a, b = (
                    t / np.linalg.norm(t, axis=0) for t in a.dropna().align(b.dropna(), "inner", 0)
                )
                said = fits[0].components.query("view == @view").set_index("component").stability
                found.append(
                    pd.DataFrame({"stability": said, "cosine": (a.T @ b).abs().max(axis=1)})
                )
        table = pd.concat(found).dropna()
        for band, own in table.groupby(pd.cut(table.stability, [0, 0.4, 0.7, 1]), observed=True):
            rows.append({"data": name, "band": band, "cases": len(own), **own.mean()})
    show("Stability, and the cosine with the other half's nearest component", rows)


def other_seeds():
    rows = []
    for name in NAMES:
        lowest = []
        for seed in SPLITS:
            fit, half, _ = fitted(name, seed)[0]
            a, b = fit.transform(), quiet_fit(*half, seed=seed + 1).transform()
            lowest += [a.corrwith(b).fillna(0).min()] if a.shape[1] or b.shape[1] else []
        rows.append({"data": name, "lowest": min(lowest), "median": np.median(lowest)})
    show("The least alike component's scores under two seeds", rows)


def planted(runs=40, strength=0.6):
    """Real views, made independent by shuffling one, with a factor in a tenth of the columns."""
    rows = []
    for name in ("breast_tcga, two views", "liver", "cll"):
        views, x = study(name)
        views = [
            adjusted(view.dropna(how="all"), x.loc[view.dropna(how="all").index])
            for view in views.values()
        ]
        views, found = [views[0], views[name.startswith("breast")]], []
        for seed in range(runs):
            rng = np.random.default_rng(seed)
            z, ys, real = rng.standard_normal((len(views[0]), 1)), [], []
            for view in views:
                y = rng.permutation((view / view.std()).to_numpy())[:, :1000]
                real.append(rng.permutation(y.shape[1]) < y.shape[1] / 10)
                ys.append(y + z * strength * real[-1] * rng.choice([-1, 1], y.shape[1]))
            fit = quiet_fit(ys)
            listed = fit.loadings.query("component == 1").q_value.to_numpy() <= 0.1
            true = np.concatenate(real) if fit.n_shared else np.zeros(0, bool)
            false = np.sum(listed & ~true) / max(listed.sum(), 1)
            found.append((false, np.sum(listed & true) / np.sum(np.concatenate(real))))
        rows.append({"noise": name} | dict(zip(("false", "found"), np.mean(found, 0), strict=True)))
    show("Features with q <= 0.1", rows)


def drivers():
    views, x = study("cll")
    scores = quiet_fit(views, x).transform()
    known = views["mutations"][["IGHV", "trisomy12"]]
    show("cll", [{"component": k, **known.corrwith(scores[k]).abs()} for k in scores])


if __name__ == "__main__":
    run_named([planted, drivers, held_out, stability, peers, other_seeds, sparse_loadings])
