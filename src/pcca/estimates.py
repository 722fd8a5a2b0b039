"""Estimates and intervals as tables, in the user's names and units."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from pcca.inference import canonical
from pcca.inference.params import Params, average, flatten
from pcca.layout import Block, Layout
from pcca.significance import NO_TEST

if TYPE_CHECKING:
    from pcca.analysis import Analysis
    from pcca.storage import Saved

_ENOUGH_FOR_QUANTILES = 100
_USUAL_SHRINKAGE = 1.5


def interval(draws: np.ndarray, level: float) -> np.ndarray:
    """Lower and upper ends over the first axis. Quantiles of few draws would be too narrow."""
    ends = np.array([1 - level, 1 + level]) / 2
    if len(draws) >= _ENOUGH_FOR_QUANTILES:
        return np.quantile(draws, ends, axis=0, method="weibull")
    spread = draws.std(axis=0, ddof=1) * np.sqrt(1 + 1 / len(draws))
    return draws.mean(axis=0) + np.multiply.outer(stdtrit(len(draws) - 1, ends), spread)


class Estimates:
    """Builds each table from a fit's results."""

    def __init__(self, layout: Layout, results: "Analysis | Saved", settings: dict) -> None:
        self.layout, self.results = layout, results
        self.sampled = settings["method"] in ("gibbs", "nuts")
        self.from_draws = self.sampled or settings["method"] == "auto"
        self.likelihood = settings["model"] == "ppcca"
        self.gaussian = not settings["own_likelihood"]
        self.dimension = settings["n_components"]

    @cached_property
    def draws(self) -> Params:
        return flatten(self.results.calibrated.params)

    @cached_property
    def point(self) -> Params:
        """The one parameter set behind loadings, weights and scores."""
        return average(self.draws) if self.from_draws else self.results.estimate

    @property
    def n_components(self) -> int:
        """PPCCA shows the dimension it was given, and a Bayesian model what is supported."""
        return self.dimension if self.likelihood else self.results.shared.total

    @cached_property
    def shared(self) -> list[np.ndarray]:
        """Each view's standardised loadings on the shared components."""
        blocks = canonical.loadings(self.point, self.n_components)
        return canonical.with_fixed_signs(blocks)

    def shown(self) -> list[int]:
        """How many correlations each pair shows: those supported, and the first that is not."""
        sizes = map(len, canonical.correlations(self.results.estimate))
        counts = self.results.shared.by_pair
        return [n if self.likelihood else min(n, c + 1) for n, c in zip(sizes, counts, strict=True)]

    def aligned(self, draws: Params) -> list[np.ndarray]:
        """Draws of the shared loadings, turned to match the estimate."""
        return canonical.aligned(canonical.loadings(draws, self.n_components), self.shared)

    def correlation_limits(self, level: float) -> list[tuple[np.ndarray, ...]]:
        """Estimates, lower ends and upper ends for each pair.

        Draws of a canonical correlation run high, so the lower end is taken along the estimated
        directions. A bootstrap's draws are reflected about the estimate instead.
        """
        points, draws = map(canonical.correlations, (self.point, self.draws))
        ends = [interval(_fisher(rho), level) for rho in draws]
        if self.results.calibrated.kind == "parametric bootstrap":
            ends = [2 * _fisher(rho) - pair[::-1] for rho, pair in zip(points, ends, strict=True)]
        else:
            fixed = canonical.along_fixed_directions(self.draws, self.point)
            for pair, rho in zip(ends, fixed, strict=True):
                pair[0] = np.minimum(pair[0], interval(_fisher(rho), level)[0])
            if self.from_draws:
                points = list(map(_medians, draws, fixed, self.results.shared.by_pair))
        counts = self.results.shared.by_pair
        for rho, pair, test, n in zip(points, ends, self.results.tests, counts, strict=True):
            if test.classical is not None and self.gaussian and not self.likelihood:
                # Shrinkage must not rule out the plain sample value of a supported component.
                pair[1, :n] = np.maximum(pair[1, :n], _fisher(test.classical.correlation[:n]))
            if test.stretch is not None and self.gaussian:
                k = min(len(rho), len(test.stretch))
                pair[:, :k] += (pair[:, :k] - _fisher(rho[:k])) * (test.stretch[:k] - 1)
            if test.name == NO_TEST:
                pair[1] = np.inf  # only the model's assumptions would bound it
        return [
            (rho, *np.tanh(np.maximum(pair, 0))) for rho, pair in zip(points, ends, strict=True)
        ]

    def correlations(self, level: float) -> pd.DataFrame:
        results, names, rows = self.results, self.layout.names, []
        limits, shown = self.correlation_limits(level), self.shown()
        for pair, (a, b) in enumerate(canonical.pairs(len(names))):
            estimate, lower, upper = limits[pair]
            for k in range(shown[pair]):
                # Even pure noise has its best direction, so only support lifts the lower end.
                low = min(lower[k], estimate[k]) if k < results.shared.by_pair[pair] else 0.0
                values = (estimate[k], low, max(upper[k], estimate[k]))
                rows.append((names[a], names[b], k + 1, *values, results.tests[pair].p_value(k)))
        columns = ["view_a", "view_b", "component", "estimate", "lower", "upper", "p_value"]
        return pd.DataFrame(rows, columns=columns)

    def coefficients(self, level: float) -> pd.DataFrame:
        exact, x, parts = self.results.least_squares, self.layout.covariates, []
        for m, view in enumerate(self.layout.views):
            if exact is None:
                lower, upper = interval(self.draws[m].coefficients, level)
            else:
                half = stdtrit(exact.df, (1 + level) / 2) * exact.errors[m]
                lower, upper = exact.coefficients[m] - half, exact.coefficients[m] + half
            estimate = self.coefficient_estimate(m)
            ends = (estimate, np.minimum(lower, estimate), np.maximum(upper, estimate))
            scaled = [(a * np.outer(view.scale, 1 / x.scale))[:, x.order] for a in ends]
            parts.append(_long(view, "covariate", x.features, *scaled))
        return pd.concat(parts, ignore_index=True)

    def coefficient_estimate(self, m: int) -> np.ndarray:
        if self.sampled:
            return self.draws[m].coefficients.mean(axis=0)
        shrunk, exact = self.results.estimate[m].coefficients, self.results.least_squares
        if exact is None:
            draws = self.draws[m].coefficients
            return _limited(shrunk, draws.mean(axis=0), draws.std(axis=0), *interval(draws, 0.9))
        centre, half = exact.coefficients[m], stdtrit(exact.df, 0.95) * exact.errors[m]
        return _limited(shrunk, centre, exact.errors[m], centre - half, centre + half)

    def loadings(self, level: float) -> pd.DataFrame:
        parts, components = [], list(range(1, self.n_components + 1))
        blocks = zip(self.layout.views, self.shared, self.aligned(self.draws), strict=True)
        for view, estimate, draws in blocks:
            lower, upper = interval(draws, level)
            ends = (estimate, np.minimum(lower, estimate), np.maximum(upper, estimate))
            parts.append(
                _long(view, "component", components, *(a * view.scale[:, None] for a in ends))
            )
        return pd.concat(parts, ignore_index=True)

    def weights(self) -> pd.DataFrame:
        parts, components = [], list(range(1, self.n_components + 1))
        for view, params, loadings in zip(self.layout.views, self.point, self.shared, strict=True):
            weights = canonical.solve_covariance(params, loadings)
            weights /= np.sqrt(np.maximum(np.sum(weights * loadings, axis=0), 1e-300))
            parts.append(_long(view, "component", components, weights / view.scale[:, None]))
        return pd.concat(parts, ignore_index=True)

    def variance(self) -> pd.DataFrame:
        rows = []
        for params, loadings in zip(self.point, self.shared, strict=True):
            w_x, shared = params.coefficients, loadings[:, : self.results.shared.total]
            covariates = np.sum(w_x @ self.layout.x_covariance * w_x, axis=1)
            left = np.maximum(params.variance() - np.sum(shared**2, axis=1), 0)
            noise = params.noise_variance()
            if params.is_full:
                # What neither the shared components nor the view's other columns can predict.
                rest = params.noise + params.loadings @ params.loadings.T - shared @ shared.T
                noise = 1 / np.diag(np.linalg.inv(rest))
            noise = np.clip(noise, 0, left)
            parts = np.column_stack([covariates, shared**2, left - noise, noise])
            rows.append(np.mean(parts / parts.sum(axis=1, keepdims=True), axis=0))
        shared_names = [f"shared {k + 1}" for k in range(len(rows[0]) - 3)]
        index = pd.Index(self.layout.names, name="view")
        return pd.DataFrame(rows, index, ["covariates", *shared_names, "private", "noise"])

    def tests(self) -> pd.DataFrame:
        names, parts = self.layout.names, []
        for (a, b), test in zip(canonical.pairs(len(names)), self.results.tests, strict=True):
            head = {"view_a": names[a], "view_b": names[b]}
            body = {"component": np.arange(len(test.p_values)) + 1, "test": test.name}
            body |= {"n_rows": test.n_rows, "p_value": np.maximum.accumulate(test.p_values)}
            parts.append(
                pd.DataFrame(head | body | (test.classical._asdict() if test.classical else {}))
            )
        return pd.concat(parts, ignore_index=True)


def _limited(
    shrunk: np.ndarray, centre: np.ndarray, error: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """Shrinkage lowers the error on average, as long as it moves estimates by about their error.

    A covariate that moves much further has lost its effect to a factor, and goes back toward the
    unshrunk `centre`. The limits then protect a lone large effect (Efron and Morris, 1971).
    """
    distance = np.mean(((shrunk - centre) / error) ** 2, axis=0)
    trust = _USUAL_SHRINKAGE / np.maximum(distance, _USUAL_SHRINKAGE)
    return np.clip(centre + trust * (shrunk - centre), lower, upper)


def _medians(free: np.ndarray, fixed: np.ndarray, supported: int) -> np.ndarray:
    """Posterior medians; for unsupported components, which are mostly noise, the shrunk ones."""
    medians = np.median(free, axis=0)
    medians[supported:] = np.clip(np.median(fixed, axis=0), 0, medians)[supported:]
    return np.minimum.accumulate(medians)


def _fisher(correlations: np.ndarray) -> np.ndarray:
    return np.arctanh(np.clip(correlations, 1e-15 - 1, 1 - 1e-15))


def _long(view: Block, key: str, labels: list, *values: np.ndarray) -> pd.DataFrame:
    """A row for each feature and label."""
    features = np.repeat(np.array(view.features, object), len(labels))
    table = {"view": view.name, "feature": features, key: labels * len(view.used)}
    for name, array in zip(("estimate", "lower", "upper"), values, strict=False):
        table[name] = array[view.order].ravel()
    return pd.DataFrame(table)
