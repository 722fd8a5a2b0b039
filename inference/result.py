"""A posterior and the evidence, side by side, and the findings that tables are made of."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from pcca.inference.arrays import threads_for
from pcca.inference.data.compressed import Compressed
from pcca.inference.evidence import count, forecast, loadings, refits, sandwich
from pcca.inference.evidence.count import Count
from pcca.inference.evidence.forecast import Forecast
from pcca.inference.evidence.reach import Judge, Measured
from pcca.inference.evidence.study import Design, Study
from pcca.inference.evidence.tests import PairTest
from pcca.inference.methods.run import run
from pcca.inference.posterior import Params, Posterior
from pcca.inference.spec import Spec
from pcca.inference.summaries import canonical, mixing
from pcca.inference.summaries.components import Components
from pcca.inference.summaries.estimates import Bracket, Drawn, Estimate, Reach, Spread


class Findings(NamedTuple):
    """On the standardised scale: `correlations` and `held_out` for each pair of views, and
    `coefficients` and `loadings` for each view. `limits` names where the limits are from."""

    correlations: list[Estimate]
    held_out: list[Reach]
    coefficients: list[Estimate]
    loadings: list[Estimate]
    components: Components
    limits: str


class Result:
    """The findings and the forecast need refits, so functions may stand for them until they are
    first read. The `design` is about single rows, and is saved only with those."""

    def __init__(
        self,
        posterior: Posterior,
        tests: list[PairTest],
        count: Count,
        findings: Findings | Callable[[], Findings],
        forecast: Forecast | Callable[[], Forecast | None] | None = None,
        design: Design | None = None,
    ) -> None:
        self._forecast, self.design = forecast, design
        self.posterior, self.tests, self.count, self._findings = posterior, tests, count, findings

    @property
    def findings(self) -> Findings:
        if callable(self._findings):
            self._findings = self._findings()
        return self._findings

    @property
    def forecast(self) -> Forecast | None:
        if callable(self._forecast):
            self._forecast = self._forecast()
        return self._forecast

    @cached_property
    def predictive(self) -> Params:
        return self.posterior.distribution.predictive()


def analyse(
    study: Study, data: Compressed, spec: Spec, linear: int, rows: tuple | None
) -> tuple[Result, list[str]]:
    """Fit the model. Also returns what is wrong with a sampler's run.

    The covariates after the first `linear` are added terms. `rows` are for a likelihood of the
    user's own.
    """
    sample, shared = study.sample, study.shared
    with threads_for(data.cells):
        posterior = run(sample, data, spec, shared.total, rows)
    if spec.count == "ard" and posterior.factors is not None:
        shared = count.by_ard(posterior.factors.relevance(), data.widths)
    elif isinstance(spec.n_components, str):
        shared = count.by_dimension(posterior.n_components, data.widths)
    shared, faults = shared.at_most(posterior.n_components), []
    if spec.method in ("gibbs", "nuts"):
        faults = mixing.faults(posterior.distribution.draws(), shared.by_pair)
        posterior = posterior._replace(converged=not faults)
    findings = partial(_findings, study._replace(shared=shared), spec, posterior, linear)
    learn = partial(forecast.learn, study, spec, posterior) if spec.compete else None
    return Result(posterior, study.tests, shared, findings, learn, study.design), faults


def _findings(study: Study, spec: Spec, posterior: Posterior, linear: int) -> Findings:
    point, shared, n_views = posterior.point, study.shared, len(posterior.point)
    pairs, models = canonical.pairs(n_views), canonical.correlations(point)
    # PPCCA shows the dimension it was given; the others what is supported, and one more.
    k = posterior.n_components if spec.model == "ppcca" else shared.total
    shown = [
        len(rho) if spec.model == "ppcca" else min(len(rho), n + 1)
        for rho, n in zip(models, shared.by_pair, strict=True)
    ]
    with threads_for(sum(y.size for y in study.sample.ys)):
        judge = Judge(study, spec, posterior)
        measured: list[Measured | None] = [
            None if spec.custom else judge.best(pair, size, n)
            for pair, size, n in zip(pairs, shown, shared.by_pair, strict=True)
        ]
        held_out = [
            own.outside[0] if own else Reach.unknown(size)
            for own, size in zip(measured, shown, strict=True)
        ]
        if spec.shows_posterior:
            return _from_draws(posterior, shown, k, held_out)

        correlations: list[Estimate] = []
        for own, rho, unknown in zip(measured, models, held_out, strict=True):
            limits = judge.brackets(own)[0] if own else Bracket(rho, unknown, unknown, np.ones(1))
            value = limits.value if spec.compete else rho[: len(unknown.value)]
            correlations.append(limits._replace(value=value))
        joint = measured[0] if n_views == 2 else judge.best(range(n_views), k, k) if k else None
        components, spreads = _components(judge, joint if k else None, k)
        coefficients: list[Estimate] = [*sandwich.coefficients(study, point, linear)]
    return Findings(correlations, held_out, coefficients, spreads, components, "resampling")


def _components(judge: Judge, measured: Measured | None, k: int) -> tuple[Components, list]:
    """The first `k` components of all the views, and their loadings with the refits' spread."""
    point = judge.posterior.point
    if measured and judge.spec.compete:
        found = loadings.components(judge, measured, k)
    else:
        found = Components.of_model(point, refits.model_directions(point, range(len(point)), k)[1])
    signs = canonical.signs(found.loadings)
    weights, values = ([block * signs for block in blocks] for blocks in found[:2])
    errors = loadings.errors(judge, measured, k) if measured else [w * np.nan for w in values]
    spreads = [Spread(w, w, e, len(judge.folds) - 1) for w, e in zip(values, errors, strict=True)]
    return found._replace(weights=weights, loadings=values), spreads


def _from_draws(posterior: Posterior, shown: list[int], k: int, held_out: list[Reach]) -> Findings:
    draws = posterior.distribution.draws()
    correlations = [
        rho[..., :size]
        for rho, size in zip(canonical.correlations(draws.params), shown, strict=True)
    ]
    reference = canonical.with_fixed_signs(canonical.loadings(posterior.point, k))
    drawn = [
        Drawn(own.mean(axis=(0, 1)), own)
        for own in canonical.aligned(canonical.loadings(draws.params, k), reference)
    ]
    return Findings(
        [Drawn(np.median(rho, axis=(0, 1)), rho) for rho in correlations],
        held_out,
        [Drawn(view.coefficients.mean(axis=(0, 1)), view.coefficients) for view in draws.params],
        [*drawn],
        Components.of_model(posterior.point, [own.value for own in drawn]),
        draws.kind,
    )
