"""The default prior: what it expects, and what it does to estimates.    Usage: prior.py [STUDY...]

The study `real` reads the folder of real data from $PCCA_DATA.
"""

import os
from unittest.mock import patch

import numpy as np
import pandas as pd
from calibration import quiet_fit
from common import real_data, run_named, seeds, show

from pcca.inference.parts import NOISES
from pcca.inference.summaries import canonical, expected
from pcca.models import priors
from pcca.models.simulate import HIGH, LOW, Case, model_selection

PRIORS = {
    "vague": lambda width: priors.Hyper(0.1, 5e-3 / width, 1.0, 0.05, 2.0, 0.1),
    "default": priors.default_hyper,
}


def _fits(*data):
    """A default fit as each prior would make it."""
    for name, hyper in PRIORS.items():
        with patch.object(priors, "default_hyper", hyper):
            yield name, quiet_fit(*data, time=None)


def expectations():
    rows = []
    for widths in ((5, 4), (50, 50), (500, 500)):
        for model in ("bpcca", "gspcca", "gspcca-diag"):
            noise, row = NOISES[model], {"widths": widths, "model": model}
            k = min(10, min(widths) if noise.correlated else sum(widths) - 1)
            draws = 100 if noise.correlated and widths[0] > 50 else 1000
            for name, hyper in PRIORS.items():
                first, _ = expected.draw(noise, list(map(hyper, widths)), widths, k, draws)
                row[f"{name}: over 0.99"] = np.mean(first > 0.99)
            rows.append(
                row | {"default: 10%, 50%, 90%": np.quantile(first, [0.1, 0.5, 0.9]).round(2)}
            )
    show("The first correlation under the prior", rows)


def estimates(runs=10):
    rows, nothing = [], Case((200, 200), 2, 0, 10)
    cases = [("low", LOW, 50), ("low", LOW, 400), ("high", HIGH, 50), ("high", HIGH, 400)]
    for label, case, n in [*cases, ("nothing shared", nothing, 60)]:
        results = []
        for seed in seeds("prior", label, n, runs=runs * (4 if case == LOW else 1)):
            made = model_selection(case, n + 300, seed, None if case.n_shared else 2)
            truth = made.loadings[0] @ made.loadings[1].T
            for name, fit in _fits([y[:n] for y in made.views], made.covariates[:n]):
                point, blocks = fit._result.posterior.point, fit._layout.views
                a, b = (
                    (view.loadings * block.scale[:, None])[np.argsort(block.used)]
                    for view, block in zip(point, blocks, strict=True)
                )
                results.append(
                    {
                        "prior": name,
                        "error of the cross-covariance": np.mean((a @ b.T - truth) ** 2),
                        "density": fit.score([y[n:] for y in made.views], made.covariates[n:]),
                        "held_out": fit.correlations.held_out[0],
                        "model's correlation": canonical.correlations(point)[0][0],
                        "right count": fit.n_shared == case.n_shared,
                        "factors under the count": fit._result.posterior.factors.active().sum()
                        < fit.n_shared,
                    }
                )
        means = pd.DataFrame(results).groupby("prior", sort=False).mean().reset_index()
        means["density"] -= means.density[0]
        rows += [{"case": label, "rows": n, **row} for row in means.to_dict("records")]
    show("Default fits; density is a held-out row's, less the vague prior's", rows)


def real():
    views, covariates = real_data(os.environ["PCCA_DATA"], "nhanes_adults")
    whole = pd.concat([*views.values(), covariates], axis=1).dropna()
    whole, rows = whole[whole.Age >= 20].sample(frac=1, random_state=0), []

    def part(rows):
        return {name: rows[view.columns] for name, view in views.items()}, rows[covariates.columns]

    for n in (100, 200, 500, 3000):
        rows.append(
            {"rows": n} | {k: f.score(*part(whole[-1000:])) for k, f in _fits(*part(whole[:n]))}
        )
        rows[-1]["gain"] = rows[-1]["default"] - rows[-1]["vague"]
    show("Held-out density where weight and height nearly determine BMI", rows)


if __name__ == "__main__":
    run_named([expectations, estimates, real])
