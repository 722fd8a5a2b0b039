"""Do the worked extensions earn their keep?"""

import warnings
from dataclasses import replace

import numpy as np
from common import show

import pcca
from pcca.models.extensions import horseshoe, student_t
from pcca.models.generative import BPCCA, GSPCCA_DIAG
from pcca.models.simulate import LOW, model_selection

SHORT = pcca.Options(chains=2, warmup=200, draws=200, target_accept=0.8)


def _fit(views, covariates, model, k, method="auto", drop=False):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pcca.ConvergenceWarning)  # short runs suffice for means
        return pcca.fit(
            views,
            covariates,
            model=model,
            method=method,
            n_components=k,
            outliers="drop" if drop else "keep",
            options=SHORT,
            progress=False,
        )


def sparse_errors(seed):
    """Relative squared error of the loadings, when 4 of each view's 30 columns carry a factor."""
    rng = np.random.default_rng(seed)
    z, truth = rng.standard_normal((80, 1)), np.zeros(30)
    truth[:4] = 1.2
    views = [z * truth + rng.standard_normal((80, 30)) for _ in range(2)]
    errors = {}
    for name, model in [
        ("ARD", "gspcca-diag"),
        ("horseshoe", replace(GSPCCA_DIAG, loadings=horseshoe)),
    ]:
        found = _fit(views, None, model, 1).loadings.estimate.to_numpy()
        errors[name] = float(np.sum((found - np.tile(truth, 2)) ** 2) / np.sum(2 * truth**2))
    return errors


def outlier_errors(seed):
    """Root mean squared error of the two true correlations, when 5% of rows are gross outliers."""
    simulation, rng = model_selection(LOW, 300, seed), np.random.default_rng(seed)
    # Each outlier is in one view. In both, their chance correlation can mimic the true one.
    for view, rows in zip(simulation.views, (slice(8), slice(8, 15)), strict=True):
        view[rows] += 15 * rng.standard_normal(view[rows].shape)
    errors, robust = {}, replace(BPCCA, likelihood=student_t)
    runs = {
        "Gaussian": ("bpcca", "gibbs"),
        "Student-t": (robust, "nuts"),
        "dropped": ("bpcca", "auto"),
    }
    for name, (model, method) in runs.items():
        fit = _fit(simulation.views, simulation.covariates, model, 2, method, name == "dropped")
        found = fit.correlations.estimate[:2].to_numpy()
        errors[name] = float(np.sqrt(np.mean((found - simulation.correlations()[:2]) ** 2)))
    return errors


if __name__ == "__main__":
    show("Sparse loadings", [sparse_errors(seed) for seed in range(2)])
    show("Outliers", [outlier_errors(seed) for seed in range(2)])
