"""Do the default answers' error rates hold?    Usage: calibration.py [STUDY...] [--data FOLDER]

Every figure comes from fresh data sets, seeded by the study's settings and the run's number.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from common import real_data, run_named, seeds, show

import pcca
from pcca import count, dataset
from pcca.fitting import plan
from pcca.models.simulate import HIGH, LOW, Case, model_selection
from pcca.significance import Tester

CASES = {"low": LOW, "high": HIGH}


def quiet_fit(*arguments, **keywords):
    warnings.simplefilter("ignore", pcca.ConvergenceWarning)  # every run counts, warned of or not
    return pcca.fit(*arguments, progress=False, **keywords)


def hidden(views, share, seed):
    rng = np.random.default_rng([seed, 1])
    return [np.where(rng.random(y.shape) < share, np.nan, y) for y in views]


def coefficient_error(estimate, simulation):
    truth = np.vstack(simulation.coefficients).ravel()
    return np.sum((np.ravel(estimate) - truth) ** 2) / np.sum(truth**2)


def coverage_row(name, n_rows, runs, missing=0.0, absent=0.0):
    """`missing` is the share of scattered gaps, and `absent` that of rows with one view."""
    results = []
    for seed in seeds("coverage", name, n_rows, missing, runs=runs):
        simulation = model_selection(CASES[name], n_rows, seed)
        views = hidden(simulation.views, missing, seed)
        views[1][: int(absent * n_rows)] = np.nan
        fit = quiet_fit(views, simulation.covariates)
        table, first = fit.coefficients, fit.correlations.iloc[0]
        truth = np.vstack(simulation.coefficients).ravel()
        results.append(
            {
                "coefficients covered": np.mean((table.lower <= truth) & (truth <= table.upper)),
                "first correlation covered": first.lower
                <= simulation.correlations()[0]
                <= first.upper,
                "count right": fit.n_shared == CASES[name].n_shared,
            }
        )
    return {"case": name, "rows": n_rows, "runs": runs, **pd.DataFrame(results).mean()}


def coverage():
    show("90% intervals", [coverage_row(name, n, 100) for name in CASES for n in (100, 400)])


def coverage_with_gaps():
    rows = [coverage_row(name, n, 100, 0.2) for name in CASES for n in (100, 400)]
    show("90% intervals, a fifth of the cells missing", rows)


def coverage_with_absent_views():
    rows = [coverage_row(name, 100, 100, absent=0.4) for name in CASES]
    show("90% intervals, the second view absent from 40% of the rows", rows)


def count_row(case, n_rows, runs, n_private=None):
    counts, errors = [], []
    for seed in seeds("count", case, n_rows, runs=runs):
        simulation = model_selection(case, n_rows, seed, n_private)
        fit = quiet_fit(simulation.views, simulation.covariates)
        counts.append(fit.n_shared)
        errors.append(coefficient_error(fit.coefficients.estimate, simulation))
    counts = np.array(counts)
    shares = {"right": counts == case.n_shared, "too many": counts > case.n_shared}
    row = {"columns": case.widths, "shared": case.n_shared, "rows": n_rows, "runs": runs}
    return (
        row
        | {key: np.mean(value) for key, value in shares.items()}
        | {"error in W_x": np.mean(errors)}
    )


def counts():
    rows = [count_row(HIGH, n, 200) for n in (25, 50)]
    rows += [count_row(HIGH, n, 100) for n in (100, 400, 2000, 20_000)]
    rows += [count_row(Case((100, 100), 5, 5, 10), 20_000, 20)]
    rows += [count_row(LOW, n, runs) for n, runs in [(25, 100), (50, 200), (100, 200), (400, 100)]]
    rows += [count_row(LOW._replace(n_shared=k), 50, 100, n_private=1) for k in (1, 3)]
    show("The shared count", rows)


def finds_something(views, covariates):
    """`n_shared > 0` under default settings. Tests alone decide that, so no model is fitted."""
    source, rows = dataset.read(views, covariates)
    job, layout, _ = plan(source, "auto", "auto", None, None, None, 0, False)
    tests = Tester(job.data, layout, rows, "auto", job.options.permutations, 0).pairs()
    return any(count.by_evidence(tests, job.data.widths))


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
    rows += [null_row(500, 200, (6, 5, 4))]
    rows += [null_row(500, n, c.widths, None, 0.2) for c in CASES.values() for n in (100, 400)]
    show("Nothing shared", rows)


def permuted_real_data():
    if "--data" not in sys.argv:
        return
    folder, rows = sys.argv[sys.argv.index("--data") + 1], []
    pairs = [
        ("nutrimouse", "gene", "lipid"),
        ("breast_tcga", "mrna", "mirna"),
        ("breast_tcga", "mrna", "protein"),
    ]
    for name, kept, shuffled in pairs:
        views, covariates = real_data(folder, name)
        y = views[shuffled].dropna()
        a, covariates = views[kept].loc[y.index], covariates.loc[y.index]
        design = pd.get_dummies(covariates).to_numpy(float)
        residual = y.to_numpy() - design @ np.linalg.lstsq(design, y)[0]
        moved = (
            np.random.default_rng(s).permutation(residual) for s in seeds(name, shuffled, runs=400)
        )
        found = [finds_something([a, y - residual + new], covariates) for new in moved]
        rows.append({"data": name, "permuted": shuffled, "found something": np.mean(found)})
    show("Real data with one view's residuals permuted, 400 runs", rows)


if __name__ == "__main__":
    studies = [coverage, coverage_with_gaps, coverage_with_absent_views]
    run_named([*studies, counts, nulls, permuted_real_data])
