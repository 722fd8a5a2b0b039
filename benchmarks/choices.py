"""The measurements behind the defaults.    Usage: choices.py [STUDY...]"""

import numpy as np
import pandas as pd
from calibration import coefficient_error, quiet_fit, seeds
from common import run_named, show

import pcca
from pcca.inference import canonical
from pcca.inference.conditional import condition
from pcca.inference.params import apply
from pcca.models.simulate import HIGH, LOW, Case, model_selection
from pcca.results.prediction import log_scales

RUNS = 20


def held_out_density(fit, rows):
    """Under the coordinate-ascent estimate, which spares running the sampler for every fit."""
    x, ys = fit._layout.standardise(rows)
    density = condition(apply(lambda a: a[None], fit._results.estimate), x, ys).log_density[0]
    return np.mean(density - log_scales(fit._layout, ys))


def models():
    """Held-out log density by model, when the noise is equal, unequal, or not of low rank."""
    rows, case = [], Case((12, 12), 3, 2, 10)
    for noise in ("equal", "unequal", "chained"):
        for n_rows in (50, 200, 500, 2000):
            results = []
            for seed in seeds(noise, n_rows, runs=RUNS):
                simulation, rng = (
                    model_selection(case, n_rows + 500, seed),
                    np.random.default_rng(seed),
                )
                for view, psi in zip(simulation.views, simulation.noise, strict=True):
                    chain = 0.8 ** np.abs(np.subtract.outer(range(12), range(12)))
                    extra = {
                        "equal": np.eye(12),
                        "unequal": np.diag(10 ** rng.uniform(-1, 1.5, 12)),
                        "chained": 4 * chain,
                    }[noise]
                    view += rng.multivariate_normal(np.zeros(12), extra, len(view))
                    psi += extra
                held_out = np.hstack([simulation.covariates, *simulation.views])[n_rows:]
                data = [y[:n_rows] for y in simulation.views], simulation.covariates[:n_rows]
                names = ("gspcca", "gspcca-diag", "bpcca")
                results.append(
                    {m: held_out_density(quiet_fit(*data, model=m), held_out) for m in names}
                )
            mean = pd.DataFrame(results).mean()
            rows.append(
                {"noise": noise, "rows a column": n_rows / 24, **(mean - mean.max()).round(2)}
            )
    show("Held-out log density a row, relative to the best model", rows)


def intervals():
    """Why the default is neither raw mean-field nor the sampler under ARD."""
    rows = []
    for name, case, lone in [
        ("low", LOW, False),
        ("high", HIGH, False),
        ("high, one lone effect", HIGH, True),
    ]:
        results = []
        for seed in seeds(name, runs=RUNS):
            simulation = model_selection(case, 100, seed)
            truth = simulation.coefficients[0]
            if lone:
                change = np.where(np.arange(len(truth)) == 0, 1.0, 0) - truth[:, 0]
                simulation.views[0] += np.outer(simulation.covariates[:, 0], change)
                truth[:, 0] += change
            row, options = {}, pcca.Options(chains=1, draws=500)
            for method in ("cavi", "gibbs", "auto"):
                fit = quiet_fit(
                    simulation.views,
                    simulation.covariates,
                    model="gspcca-diag",
                    method=method,
                    options=options,
                )
                if method == "cavi":
                    ends = (
                        fit.to_arviz([])
                        .posterior.coef_view1.quantile([0.05, 0.95], ["chain", "draw"])
                        .values
                    )
                else:
                    ends = fit.coefficients[["lower", "upper"]].to_numpy()[: truth.size].T
                lower, upper = ends.reshape(2, -1)
                covered = (lower <= truth.ravel()) & (truth.ravel() <= upper)
                row[method] = covered[0] if lone else covered.mean()
            results.append(row)
        rows.append({"case": name, **pd.DataFrame(results).mean()})
    show("Coverage of 90% intervals for coefficients (cavi: its raw draws), 100 rows", rows)


def priors():
    """The ARD prior decides how much correlation the posterior allows where there is none."""
    rows = []
    for name, prior in [
        ("default", None),
        ("ard_rate 0.001", pcca.Prior(ard_rate=1e-3)),
        ("the paper's", pcca.PAPER["prior"]),
    ]:
        results = []
        for seed in seeds("priors", runs=RUNS):
            simulation = model_selection(HIGH, 100, seed)
            data = simulation.views, simulation.covariates
            fit = quiet_fit(*data, prior=prior, options=pcca.Options(chains=1, draws=300))
            sixth = np.median(canonical.correlations(fit._results.own.params)[0][..., 5])
            error = coefficient_error(fit.coefficients.estimate, simulation)
            results.append(
                {
                    "iterations": len(fit.objective),
                    "error in W_x": error,
                    "sixth correlation (truly 0)": sixth,
                }
            )
        rows.append({"prior": name, **pd.DataFrame(results).mean()})
    show("Priors, high-dimensional case, 100 rows", rows)


def noisy_covariate():
    """Nothing is shared but a confounder, which is measured with error."""
    rows = []
    for error in (0.0, 0.1, 0.3):
        results = []
        for seed in seeds("noisy", error, runs=100):
            rng = np.random.default_rng(seed)
            x = rng.standard_normal((60, 12))
            views = [
                x[:, :1] @ rng.normal(0, 2, (1, d)) + rng.standard_normal((60, d)) for d in (5, 4)
            ]
            x[:, 0] += error * rng.standard_normal(60)
            design = np.column_stack([np.ones(60), x])
            residuals = [y - design @ np.linalg.lstsq(design, y)[0] for y in views]
            fits = {"covariates in the model": (views, x), "residualised first": (residuals,)}
            results.append({k: quiet_fit(*v, model="ppcca").n_shared > 0 for k, v in fits.items()})
        rows.append({"sd of the error": error, **pd.DataFrame(results).mean()})
    show("Share of runs that found something; 60 rows, 12 covariates", rows)


if __name__ == "__main__":
    run_named([models, intervals, priors, noisy_covariate])
