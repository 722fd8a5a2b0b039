"""The migration of format 1 files, which hold draws but no tables.

So that such a fit keeps the tables it had, at every level, this module keeps the arithmetic that
made them. Nothing but `storage.py` may use it.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from pcca.inference.data.digest import Digest, Moments
from pcca.inference.evidence.classical import Tests
from pcca.inference.evidence.count import Count
from pcca.inference.evidence.tests import NO_TEST, PairTest
from pcca.inference.findings import Findings
from pcca.inference.parts import forms
from pcca.inference.posterior import Draws, Params, Posterior, ViewParams, average, flatten
from pcca.inference.summaries import canonical
from pcca.inference.summaries.components import Components
from pcca.inference.summaries.estimates import Reach, Spread, fisher
from pcca.inputs.layout import Block, Layout


def _interval(draws: np.ndarray, level: float) -> np.ndarray:
    ends = np.array([1 - level, 1 + level]) / 2
    if len(draws) >= 100:
        return np.quantile(draws, ends, axis=0, method="weibull")
    spread = draws.std(axis=0, ddof=1) * np.sqrt(1 + 1 / len(draws))
    return draws.mean(axis=0) + np.multiply.outer(stdtrit(len(draws) - 1, ends), spread)


class Format1Draws(NamedTuple):
    """The method's `own` draws, and the `calibrated` ones behind predictions."""

    own: Draws
    calibrated: Draws

    def draws(self) -> Draws:
        return self.own

    def predictive(self) -> Params:
        return self.calibrated.predictive()


class Format1Estimate(NamedTuple):
    """Limits from flat draws or from least squares, stretched to hold the value."""

    value: np.ndarray
    source: np.ndarray | Spread

    def limits(self, level: float) -> np.ndarray:
        own = self.source
        lower, upper = own.limits(level) if isinstance(own, Spread) else _interval(own, level)
        return np.stack([np.minimum(lower, self.value), np.maximum(upper, self.value)])


class Format1Correlations(NamedTuple):
    """`free` draws are canonical correlations, and `fixed` ones are along the estimate's
    directions; a bootstrap has none of those. The first `supported` may not end below `floor`."""

    value: np.ndarray
    free: np.ndarray
    fixed: np.ndarray | None
    supported: int
    floor: np.ndarray | None
    stretch: np.ndarray | None
    tested: bool

    def limits(self, level: float) -> np.ndarray:
        centre, ends, n = fisher(self.value), _interval(fisher(self.free), level), self.supported
        if self.fixed is None:
            ends = 2 * centre - ends[::-1]
        else:
            ends[0] = np.minimum(ends[0], _interval(fisher(self.fixed), level)[0])
        if self.floor is not None:
            ends[1, :n] = np.maximum(ends[1, :n], fisher(self.floor[:n]))
        if self.stretch is not None:
            k = min(len(centre), len(self.stretch))
            ends[:, :k] += (ends[:, :k] - centre[:k]) * (self.stretch[:k] - 1)
        lower, upper = np.tanh(np.maximum(ends, 0))
        lower = np.minimum(lower, self.value) * (np.arange(len(lower)) < n)
        return np.stack([lower, np.maximum(upper if self.tested else 1.0, self.value)])


TYPES = (Format1Draws, Format1Estimate, Format1Correlations)


def fit(content: dict[str, Any]) -> dict[str, Any]:
    """A format 1 fit's content, as format 2 has it."""
    layout, results, settings = content["layout"], content["results"], content["settings"]
    views, covariates = tuple(map(_block, layout["views"])), _block(layout["covariates"])
    calibrated = _draws(results["calibrated"])
    own = _draws(results["own"]) if results["own"] else calibrated
    estimate, flat = _params(results["estimate"]), flatten(calibrated.params)
    point = average(flat) if settings["method"] in ("auto", "gibbs", "nuts") else estimate
    count = Count(tuple(results["shared"]["by_pair"]), results["shared"]["total"])
    k = settings["n_components"] if settings["model"] == "ppcca" else count.total

    shared = canonical.with_fixed_signs(canonical.loadings(point, k))
    loadings = canonical.aligned(canonical.loadings(flat, k), shared)
    correlations = _correlations(results, settings, point, flat)
    findings = Findings(
        [*correlations],
        [Reach.unknown(len(one.value)) for one in correlations],
        [_coefficients(results, settings, estimate[m], view, m) for m, view in enumerate(flat)],
        list(map(Format1Estimate, shared, loadings)),
        Components.of_model(point, shared),
        calibrated.kind,
    )
    tests = [
        PairTest(t["name"], t["n_rows"], t["p_values"], t["classical"] and Tests(**t["classical"]))
        for t in results["tests"]
    ]
    path = (settings["n_components"], results["objective"], results["converged"])
    return {
        "rows": content["rows"],
        "settings": settings,
        "level": content["level"],
        "layout": Layout(**layout | {"views": views, "covariates": covariates}),
        "result": {
            "posterior": Posterior(point, Format1Draws(own, calibrated), *path),
            "tests": tests,
            "count": count,
            "findings": findings,
        },
        "notes": (*content["notes"], *results["notes"]),
    }


def _correlations(
    results: dict[str, Any], settings: dict[str, Any], point: Params, flat: Params
) -> list[Format1Correlations]:
    likelihood, gaussian, out = settings["model"] == "ppcca", not settings["own_likelihood"], []
    pairs, counts = canonical.pairs(len(point)), results["shared"]["by_pair"]
    values = map(canonical.correlations, (point, flat))
    for (a, b), rho, free, test, n in zip(pairs, *values, results["tests"], counts, strict=True):
        shown, fixed = len(rho) if likelihood else n + 1, None
        if results["calibrated"]["kind"] != "parametric bootstrap":
            fixed = _along_fixed_directions((flat[a], flat[b]), (point[a], point[b]))
            if settings["method"] in ("auto", "gibbs", "nuts"):
                rho = np.median(free, axis=0)
                rho[n:] = np.clip(np.median(fixed, axis=0), 0, rho)[n:]
                rho = np.minimum.accumulate(rho)
            fixed = fixed[:, :shown]
        floor = test["classical"]["correlation"] if test["classical"] else None
        floor, stretch = floor if gaussian and not likelihood else None, test["stretch"]
        how = (n, floor, stretch if gaussian else None, test["name"] != NO_TEST)
        out.append(Format1Correlations(rho[:shown], free[:, :shown], fixed, *how))
    return out


def _along_fixed_directions(draws: Params, point: Params) -> np.ndarray:
    """Every draw's correlation between the canonical variates of `point`."""
    k = min(len(point[0].mean), len(point[1].mean), point[0].loadings.shape[1])
    factors, spreads = [], []
    for centre, view, block in zip(point, draws, canonical.loadings(point, k), strict=True):
        weights = canonical.solve_covariance(centre, block)
        factors.append(view.loadings.mT @ weights)
        noise = np.sum(weights * forms.times(view.noise, weights), axis=-2)
        spreads.append(np.sum(factors[-1] ** 2, axis=-2) + noise)
    scale = np.sqrt(np.maximum(spreads[0] * spreads[1], 1e-300))
    return np.sum(factors[0] * factors[1], axis=-2) / scale


def _coefficients(
    results: dict[str, Any], settings: dict[str, Any], shrunk: ViewParams, view: ViewParams, m: int
) -> Format1Estimate:
    exact, draws = results["least_squares"], view.coefficients
    centre, error = draws.mean(axis=0), draws.std(axis=0)
    if settings["method"] in ("gibbs", "nuts"):
        return Format1Estimate(centre, draws)
    if exact is None:
        source: Any = draws
        lower, upper = _interval(draws, 0.9)
    else:
        centre, error = exact["coefficients"][m], exact["errors"][m]
        source = Spread(centre, centre, error, exact["df"])
        lower, upper = source.limits(0.9)
    step = shrunk.coefficients - centre
    trust = 1.5 / np.maximum(np.mean((step / error) ** 2, axis=0), 1.5)
    return Format1Estimate(np.clip(centre + trust * step, lower, upper), source)


def _block(fields: dict[str, Any]) -> Block:
    return Block(**fields)._replace(columns=tuple(fields["columns"]))


def _params(views: list[dict[str, Any]]) -> Params:
    return tuple(ViewParams(**view) for view in views)


def _draws(fields: dict[str, Any]) -> Draws:
    params = _params(fields["params"])
    return Draws(params, fields["kind"], {}, fields["log_prior"], fields["stats"])


def digest(content: dict[str, Any]) -> dict[str, Any]:
    """A format 1 digest's content, as format 2 has it. Its `sample` may be all the rows."""
    rows, sample, stride = content["rows"], content.pop("sample"), content.pop("stride")
    packed = Digest(rows["loose"], (), rows["packed"] and Moments(**rows["packed"]))
    return content | {
        "rows": Digest(sample) if sample is not None and stride == 1 else packed,
        "keys": tuple(map(tuple, content["keys"])),
        "columns": {view: tuple(own) for view, own in content["columns"].items()},
    }
