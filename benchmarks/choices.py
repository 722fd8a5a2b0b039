"""The measurements behind the defaults.    Usage: choices.py [STUDY...]"""

import numpy as np
import pandas as pd
from calibration import covers, quiet_fit, seeds
from common import run_named, show
from generators import GENERATORS

import pcca
from pcca.models.simulate import Case, model_selection

RUNS = 20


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
                held_out = [y[n_rows:] for y in simulation.views], simulation.covariates[n_rows:]
                data = [y[:n_rows] for y in simulation.views], simulation.covariates[:n_rows]
                names = ("gspcca", "gspcca-diag", "bpcca")
                results.append({m: quiet_fit(*data, model=m).score(*held_out) for m in names})
            mean = pd.DataFrame(results).mean()
            rows.append(
                {"noise": noise, "rows a column": n_rows / 24, **(mean - mean.max()).round(2)}
            )
    show("Held-out log density a row, relative to the best model", rows)


def intervals():
    """Why the default's limits are not mean-field's, and its prior on effects not ARD."""
    rows, short = [], pcca.Options(chains=1, draws=300)
    for name in ("low", "high", "lone effect"):
        results = []
        for seed in seeds(name, runs=RUNS):
            simulation = GENERATORS[name](100, seed)
            data, truth = simulation[:2], simulation.coefficients[0].ravel()
            default = quiet_fit(*data)
            draws = default.to_arviz([]).posterior.coef_view1
            lower, upper = draws.quantile([0.05, 0.95], ["chain", "draw"]).values.reshape(2, -1)
            ard = quiet_fit(*data, prior=pcca.Prior(effects="ard"), options=short)
            tables = {
                "raw mean-field": pd.DataFrame({"lower": lower, "upper": upper}),
                "Gibbs under ARD": ard.coefficients[: truth.size],
                "default": default.coefficients[: truth.size],
            }
            counted = slice(1 if name == "lone effect" else None)
            results.append({k: covers(t, truth)[counted].mean() for k, t in tables.items()})
        rows.append({"case": name, **pd.DataFrame(results).mean()})
    show("Coverage of 90% intervals for coefficients, 100 rows", rows)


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
    run_named([models, intervals, noisy_covariate])
