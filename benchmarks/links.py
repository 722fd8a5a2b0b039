"""The methods side by side on binary and count views.    Usage: links.py [binary] [count]"""

import numpy as np
from calibration import quiet_fit
from common import run_named, show
from counts import calls, reads, with_effects

import pcca

CASES = {"binary": (calls, 1.0), "count": (reads, 0.5)}
OPTIONS = {
    "nuts": pcca.Options(chains=2, warmup=250, draws=500),
    "svi": pcca.Options(max_iterations=2000),
}


def coefficients(fit):
    """The posterior's means and sds."""
    drawn = fit.to_arviz(groups=[]).posterior
    values = np.concatenate([drawn[f"coef_{name}"] for name in ("a", "b")], axis=2)
    return values.mean(axis=(0, 1)).ravel(), values.std(axis=(0, 1)).ravel()


def distances(kind, seed, **more):
    """For each method, how far its coefficients lie from NUTS's means in NUTS's sds, and its sds
    over those. Also whether NUTS converged."""
    draw, sd = CASES[kind]
    views, x = with_effects(seed, draw, 120, (5, 4), sd)[:2]

    def fit(method):
        named = dict(zip("ab", views, strict=True))
        return quiet_fit(
            named, x, likelihood=kind, method=method, options=OPTIONS.get(method), **more
        )

    (centre, spread), out = coefficients(nuts := fit("nuts")), {}
    for method in ["auto", "svi", *["gibbs"] * (kind == "binary")]:
        table = (own := fit(method)).coefficients
        width = (table.upper - table.lower).to_numpy() / (2 * 1.645)
        mean = table.estimate.to_numpy() if method == "auto" else coefficients(own)[0]
        out[method] = np.abs(mean - centre) / spread, width / spread
    return out, nuts.converged


def _study(kind, count=3):
    rows = []
    for seed in range(count):
        found, converged = distances(kind, seed)
        rows += [
            {"data": seed, "method": method, "mean": away.mean(), "worst": away.max()}
            | {"width": np.median(ratio), "NUTS converged": converged}
            for method, (away, ratio) in found.items()
        ]
    show(f"Coefficients of {kind} views: distance from NUTS's means, in its sds", rows)


def binary():
    _study("binary")


def count():
    _study("count")


if __name__ == "__main__":
    run_named([binary, count])
