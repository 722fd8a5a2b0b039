"""How these files were made, by the last release that wrote format 1 (commit 6943a31).

Never make them again: they stand for what users have saved. The tests import `answers` and the
tables from here. The files are gzipped, since most of a small netCDF file is padding.
"""

import gzip
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import pcca

HERE = Path(__file__).parent
TABLES = ["correlations", "coefficients", "loadings", "weights", "variance_explained", "tests"]
FACTS = ["n_shared", "n_rows", "notes", "converged", "interval_method", "level", "features"]
FACTS += ["covariate_names"]
VIEWS = {"a": ["a2", "a0", "a1"], "b": ["b0", "b1", "b2"], "c": ["c0", "c1"], "d": ["d0", "d1"]}
COVARIATES = ["site", "age"]


def simulate():
    """Heavy tails. Views a, b and c share a factor, a and b a second one, and d nothing."""
    rng = np.random.default_rng(0)
    z, age = rng.standard_normal((120, 2)), rng.uniform(20, 70, 120)
    w = np.array([[2, 1, 0, 2, 0, 1, 2, -1, 0, 0], [0, 1, -2, 0, 2, 1, 0, 0, 0, 0]])
    y = (z @ w + rng.standard_normal((120, 10))) / np.sqrt(rng.gamma(3, 1 / 3, (120, 1)))
    y += np.outer(age, rng.normal(0, 0.05, 10))
    labels = pd.Index([f"s{i:03}" for i in rng.permutation(120)], name="id")
    columns = [column for own in VIEWS.values() for column in own]
    table = pd.DataFrame(y * np.logspace(0, 2, 10) + 50, labels, columns)
    return table.assign(age=age, site=np.resize(["north", "south", "east"], 120)).round(2)


def data(names="ab", gaps=False):
    """With `gaps`, some cells are empty, and no row has both b and c."""
    table = pd.read_csv(HERE / "data.csv", index_col="id")
    if gaps:
        table.loc[table.index[::9], "a0"] = table.loc[table.index[5], "age"] = np.nan
        table.loc[table.index[70:], VIEWS["b"]] = np.nan
        table.loc[table.index[:70], VIEWS["c"]] = np.nan
    return {name: table[VIEWS[name]] for name in names}, table[COVARIATES]


def answers(fit):
    """All that a user can read from a fit, as tables."""
    views, x = data(fit.view_names)
    views, x = {name: view[:4] for name, view in views.items()}, x[:4]
    first, last, narrow = {"a": views["a"]}, fit.view_names[-1], fit.with_level(0.6)
    out = {name: getattr(fit, name) for name in TABLES}
    out |= {f"{name} at 0.6": getattr(narrow, name) for name in TABLES[:3]}
    out |= {"transform": fit.transform(views, x), "transform one": fit.transform(first, x)}
    out |= {"predict": fit.predict(first, x)[last], "objective": pd.DataFrame(fit.objective[-3:])}
    posterior = fit.to_arviz([]).posterior
    for name in [name for name in posterior if name.startswith(("corr", "coef", "load", "resid"))]:
        out[f"draws of {name}"] = pd.DataFrame(posterior[name].values[-1, -1])
    if not fit.settings["own_likelihood"]:
        out["score"] = pd.DataFrame([fit.score(views, x)])
        out["upper"] = fit.predict_interval(first, x)[last][1]
    if fit.settings["missing_cells"] and len(views) == 3:  # the one that is saved with its rows
        out |= {"own scores": fit.transform()[::9], "impute": fit.impute()["a"][::9]}
    return out


def facts(fit):
    found = {name: getattr(fit, name) for name in [*FACTS, "settings"]}
    return json.loads(json.dumps(found | {"by_pair": list(fit.n_shared_by_pair.values())}))


def fits():
    from pcca.models.extensions import student_t
    from pcca.models.generative import GSPCCA_DIAG

    few = {"n_components": 3, "options": pcca.Options(chains=2, warmup=50, draws=12)}
    many = {"n_components": 2, "options": pcca.Options(chains=2, warmup=50, draws=52)}
    views, x = data()
    own = replace(GSPCCA_DIAG, likelihood=student_t)
    formula = {"formula": "poly(age, 2) + C(site)", "options": pcca.Options(draws=24)}
    yield "default", pcca.fit(views | {"a": views["a"].assign(flat=1.0)}, x, **many)
    yield "gaps", pcca.fit(*data("abc", gaps=True), **few)
    yield "cavi", pcca.fit(views, x, model="gspcca-diag", method="cavi", level=0.8, **few)
    yield "cavi-gaps", pcca.fit(*data(gaps=True), method="cavi", **few)
    yield "gibbs", pcca.fit(views, x, model="gspcca", method="gibbs", **few)
    wild = {k: v + (v - v.mean()) * 7 * (np.arange(120) < 6)[:, None] for k, v in views.items()}
    prior = pcca.Prior(wishart_scale=100)
    yield "outliers", pcca.fit(wild, x, model="bpcca", method="gibbs", prior=prior, **few)
    yield "formula", pcca.fit(views, x, model="ppcca", **formula)
    yield "nothing-shared", pcca.fit(*data("ad"), **few)
    yield "own-model", pcca.fit(views, x, model=own, **few)


def store(saved, name, rows):
    with tempfile.TemporaryDirectory() as folder:
        saved.save(path := Path(folder) / name, rows=rows)
        (HERE / f"{name}.nc.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))


def main():
    assert pcca.archive.FORMAT_VERSION == 1
    simulate().to_csv(HERE / "data.csv")
    record = {}
    for name, fit in fits():
        store(fit, name, rows=name == "gaps")
        tables = {key: table.to_dict("split") for key, table in answers(fit).items()}
        record[name] = {"tables": tables, "facts": facts(fit)}
    (HERE / "answers.json.gz").write_bytes(gzip.compress(json.dumps(record).encode(), mtime=0))
    for name in ("digest", "digest-rows", "digest-gaps"):
        views, x = data(gaps=name == "digest-gaps")
        first = pcca.digest({name: view[:60] for name, view in views.items()}, x[:60])
        store(first, name, rows=name != "digest")


if __name__ == "__main__":
    import pcca.archive

    main()
