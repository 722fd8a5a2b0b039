"""Do the default answers' error rates hold?    Usage: calibration.py [STUDY...]

Every figure comes from fresh data sets, seeded by the study's settings and the run's number.
"""

import warnings

import numpy as np
import pandas as pd
from common import run_named, seeds, show
from generators import GENERATORS, hidden, true_loadings

import pcca
from pcca.inputs import dataset
from pcca.models.simulate import HIGH, LOW, Case, model_selection
from pcca.planning import plan
from pcca.spec import Request

CASES = {"low": LOW, "high": HIGH}


def quiet_fit(*arguments, **keywords):
    warnings.simplefilter("ignore", pcca.ConvergenceWarning)  # every run counts, warned of or not
    warnings.simplefilter("ignore", pcca.CheckWarning)
    return pcca.fit(*arguments, progress=False, **keywords)


def n_shared(views, covariates=None, likelihood="auto", **structure):
    """`pcca.fit(...).n_shared`. Tests alone decide that, so no model is fitted."""
    source = dataset.read(views, covariates, search=True, **structure)
    return plan(source, Request(likelihood=likelihood)).study.shared.total


def coefficient_error(estimate, simulation):
    truth = np.vstack(simulation.coefficients).ravel()
    return np.sum((np.ravel(estimate) - truth) ** 2) / np.sum(truth**2)


def covers(table, truth):
    return np.asarray((table.lower <= truth) & (truth <= table.upper))


def loadings_covered(fit, simulation):
    """For each supported component whose true correlation lies 0.3 from its neighbours' on
    Fisher's scale, which is two standard errors of their difference at 100 rows."""
    z = np.concatenate([[np.inf], np.arctanh(simulation.correlations()), [0]])
    truths = true_loadings(simulation).T
    return [
        covers(table, truths[k - 1] * np.sign(table.estimate @ truths[k - 1])).mean()
        for k, table in fit.loadings.groupby("component")
        if min(z[k - 1] - z[k], z[k] - z[k + 1]) > 0.3
    ]


def true_reach(fit, simulation):
    """The correlation of the first component's two variates, on new complete rows."""
    first = fit.weights.query("component == 1")
    weights = [own.estimate.to_numpy() for _, own in first.groupby("view")]
    a, b = (w @ loadings for w, loadings in zip(weights, simulation.loadings, strict=True))
    noise = [w @ psi @ w for w, psi in zip(weights, simulation.noise, strict=True)]
    return a @ b / np.sqrt((a @ a + noise[0]) * (b @ b + noise[1]))


def coverage_row(name, n_rows, runs, missing=0.0, absent=0.0):
    """`missing` is the share of scattered gaps, and `absent` that of rows with one view."""
    results, loadings = [], []
    for seed in seeds("coverage", name, n_rows, missing, runs=runs):
        simulation = GENERATORS[name](n_rows, seed)
        views = hidden(simulation.views, missing, seed)
        views[1][: int(absent * n_rows)] = np.nan
        fit = quiet_fit(views, simulation.covariates)
        first, truth = fit.correlations.iloc[0], simulation.correlations()[0]
        effects = covers(fit.coefficients, np.vstack(simulation.coefficients).ravel())
        row = {"coefficients": effects[0] if name == "lone effect" else effects.mean()}
        row |= {"first correlation": covers(first, truth), "its bias": first.estimate - truth}
        if fit.n_shared and not missing:
            reach = true_reach(fit, simulation)
            row |= {"held out": first.held_out_lower <= reach <= first.held_out_upper}
            row |= {"held out, bias": first.held_out - reach}
        results.append(row)
        loadings += loadings_covered(fit, simulation)
    means = pd.DataFrame(results).astype(float).mean()
    separate = {"loadings": np.mean(loadings), "of components": len(loadings)} if loadings else {}
    return {"data": name, "rows": n_rows, "runs": runs, **means, **separate}


def coverage():
    settings = [(name, n) for name in ("low", "high", "chained", "lone effect") for n in (100, 400)]
    settings += [("0.4 over (5, 4)", 100), ("0.6 over (15, 15)", 150)]
    show("Covered by 90% limits", [coverage_row(*setting, 200) for setting in settings])


def coverage_with_gaps():
    rows = [coverage_row(name, n, 100, 0.2) for name in (*CASES, "chained") for n in (100, 400)]
    show("Covered by 90% limits, a fifth of the cells missing", rows)


def coverage_with_absent_views():
    rows = [coverage_row(name, 100, 100, absent=0.4) for name in (*CASES, "chained")]
    show("Covered by 90% limits, the second view absent from 40% of the rows", rows)


def count_row(case, n_rows, runs, n_private=None):
    counts = []
    for seed in seeds("count", case, n_rows, runs=runs):
        simulation = model_selection(case, n_rows, seed, n_private)
        counts.append(n_shared(simulation.views, simulation.covariates))
    counts = np.array(counts)
    shares = {"right": counts == case.n_shared, "too many": counts > case.n_shared}
    row = {"columns": case.widths, "shared": case.n_shared, "rows": n_rows, "runs": runs}
    return row | {key: np.mean(value) for key, value in shares.items()}


def counts():
    rows = [count_row(HIGH, n, 200) for n in (25, 50)]
    rows += [count_row(HIGH, n, 400) for n in (100, 400, 2000, 20_000)]
    rows += [count_row(Case((100, 100), 5, 5, 10), 20_000, 20)]
    rows += [count_row(LOW, n, runs) for n, runs in [(25, 100), (50, 200), (100, 200), (400, 100)]]
    rows += [count_row(LOW._replace(n_shared=k), 50, 400, n_private=1) for k in (1, 3)]
    show("The shared count", rows)


def joint_count_row(n_rows, n_views, factors, loading, absent=0.0, runs=100):
    counts = []
    for rng in map(np.random.default_rng, seeds("joint", n_rows, n_views, factors, runs=runs)):
        loadings = rng.normal(0, loading, (n_views, factors, 5))
        views = rng.standard_normal((n_rows, factors)) @ loadings
        views += rng.standard_normal(views.shape)
        views[rng.random((n_views, n_rows)) < absent] = np.nan
        counts.append(n_shared(list(views)))
    row = {"rows": n_rows, "views": n_views, "shared": factors, "sd": loading, "absent": absent}
    return row | {
        "right": np.mean(np.equal(counts, factors)),
        "too many": np.mean(np.greater(counts, factors)),
    }


def joint_counts():
    settings = [(400, 8, 2, 0.7), (120, 6, 1, 0.35), (160, 10, 2, 0.35), (120, 10, 1, 0.7, 0.4)]
    show("Factors common to views of 5 columns", [joint_count_row(*one) for one in settings])


def finds_something(views, covariates):
    return n_shared(views, covariates) > 0


def unrelated(seed, n_rows, widths, tails=None, missing=0.0):
    """Views with private factors, strong effects of the same covariates, and no other link."""
    rng = np.random.default_rng(seed)
    x, scale, views = rng.standard_normal((n_rows, 3)), None, []
    for d in widths:
        noise = rng.standard_normal((n_rows, 2)) @ rng.standard_normal((2, d))
        noise += rng.standard_normal((n_rows, d))
        if tails and (scale is None or tails == "separate"):
            scale = np.sqrt(3 / rng.chisquare(3, (n_rows, 1)))
        views.append(5 * x @ rng.standard_normal((3, d)) + noise * (scale if tails else 1))
    return hidden(views, missing, seed), x


def null_row(runs, *settings):
    found = [finds_something(*unrelated(seed, *settings)) for seed in seeds(settings, runs=runs)]
    names = ("rows", "columns", "t(3) tails", "missing")
    return dict(zip(names, settings, strict=False)) | {
        "runs": runs,
        "found something": np.mean(found),
    }


def nulls():
    shapes = [(500, (5, 4)), (40, (5, 4)), (40, (200, 100))]
    rows = [
        null_row(500, *shape, tails) for shape in shapes for tails in (None, "separate", "common")
    ]
    rows += [null_row(500, 200, (6, 5, 4)), null_row(500, 200, (6,) * 10)]
    rows += [null_row(500, 204, (100, 98)), null_row(500, 300, (120, 120))]
    rows += [null_row(500, n, c.widths, None, 0.2) for c in CASES.values() for n in (100, 400)]
    show("Nothing shared", rows)


def substudy(seed, oldest=False, curve=0.0, link=0.0):
    """Two views of 1,500 rows, of whose seven columns the first three are in only 50 rows: random
    ones, or the `oldest`. Only those columns can have a `link`. Also gives the whole views."""
    rng = np.random.default_rng(seed)
    (age, z, lot), scarce, wholes = rng.standard_normal((3, 1500, 1)), np.arange(7) < 3, {}
    for name in "ab":
        causes = np.hstack([age, curve * age**2, rng.standard_normal((1500, 2))])
        wholes[name] = causes @ rng.standard_normal((4, 7)) + rng.normal(0, 0.2, (1500, 7))
        wholes[name] += link * z * scarce
    gaps = (np.argsort(np.argsort(-age if oldest else lot, axis=0), axis=0) >= 50) & scarce
    return {name: np.where(gaps, np.nan, y) for name, y in wholes.items()}, age, wholes


def substudy_row(runs, *settings):
    """Limits are judged on the scarce columns."""
    results = []
    for seed in seeds("substudy", settings, runs=runs):
        views, age, wholes = substudy(seed, *settings)
        fit, whole = quiet_fit(views, age), np.hstack([*wholes.values()])
        gaps = np.isnan(np.hstack([*views.values()]))
        effects = covers(fit.coefficients, np.polyfit(age[:, 0], whole, 1)[0])[gaps.any(axis=0)]
        lower, upper = map(np.hstack, zip(*fit.predict_interval().values(), strict=True))
        cells = ((lower <= whole) & (whole <= upper))[gaps]
        gross = any("far outside" in note for note in fit.notes)
        results.append([fit.n_shared > 0, effects.mean(), cells.mean(), gross])
    names = ["oldest", "curve", "link", "found something", "coefficients", "cells", "gross rows"]
    return dict(zip(names, [*settings, *np.mean(results, axis=0)], strict=True))


def substudies():
    settings = [(False, 0.0, 0.0), (True, 0.0, 0.0), (True, 0.5, 0.0)]
    rows = [substudy_row(100, *one) for one in settings] + [substudy_row(20, False, 0.0, 1.0)]
    show("Columns that few rows have", rows)


if __name__ == "__main__":
    studies = [coverage, coverage_with_gaps, coverage_with_absent_views]
    run_named([*studies, counts, joint_counts, nulls, substudies])
