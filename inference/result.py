"""A posterior and the evidence, side by side."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from pcca.inference import findings
from pcca.inference.data import scarce
from pcca.inference.data.compressed import Compressed
from pcca.inference.data.scarce import Scarce
from pcca.inference.evidence import count, forecast, private
from pcca.inference.evidence.count import Count
from pcca.inference.evidence.forecast import Forecast, Shrunk
from pcca.inference.evidence.private import Private
from pcca.inference.evidence.study import Design, Study
from pcca.inference.evidence.tests import PairTest
from pcca.inference.findings import Findings
from pcca.inference.methods.run import run
from pcca.inference.posterior import Params, Posterior
from pcca.inference.spec import Spec, Track, silently
from pcca.inference.summaries import mixing
from pcca.inference.threads import threads_for

_LABELS = {
    "findings": "Finding the limits",
    "forecast": "Learning to predict",
    "private": "Finding private components",
}


class Check(NamedTuple):
    """What a screen has `seen` in some `views`, and the answer when that is taken the other way."""

    check: str
    seen: str
    n_shared: int
    held_out: float
    matters: bool
    views: tuple[str, ...]


class Result:
    """What needs refits may be given as a function, which runs when that is first read. The
    `design` is about single rows, and is saved only with those. What is `kept` for a later fit to
    start from is never saved."""

    def __init__(
        self,
        posterior: Posterior,
        tests: list[PairTest],
        count: Count,
        findings: Findings | Callable[[], Findings],
        forecast: Forecast | Shrunk | Callable[[], Forecast | None] | None = None,
        design: Design | None = None,
        private: list[Private] | Callable[["Result"], list[Private]] | None = None,
        scarce: Sequence[Scarce | None] = (),
        checks: Sequence[Check] = (),
    ) -> None:
        self.posterior, self.tests, self.count, self.design = posterior, tests, count, design
        self.scarce, self.checks = list(scarce), list(checks)
        self.kept: dict[str, Any] = {}
        self.track: Track = silently
        own = partial(private, self) if callable(private) else private or []
        self._waiting = {"findings": findings, "forecast": forecast, "private": own}

    def _read(self, name: str) -> Any:
        if callable(own := self._waiting[name]):
            with self.track(_LABELS[name], 0):
                self._waiting[name] = own()
        return self._waiting[name]

    @property
    def findings(self) -> Findings:
        return self._read("findings")

    @property
    def forecast(self) -> Forecast | Shrunk | None:
        return self._read("forecast")

    @property
    def private(self) -> list[Private]:
        """For each view; none in a fit of an older format."""
        return self._read("private")

    @cached_property
    def predictive(self) -> Params:
        return self.posterior.distribution.predictive()


def analyse(
    study: Study,
    data: Compressed,
    spec: Spec,
    linear: int,
    rows: tuple | None,
    posterior: Posterior | None = None,
) -> tuple[Result, list[str]]:
    """Fit the model, unless given its `posterior`. Also returns the faults of a sampler's run.

    The covariates after the first `linear` are added terms. `rows` are for a likelihood of the
    user's own.
    """
    sample, shared = study.sample, study.shared
    with spec.track("Fitting", 0), threads_for(max(y.size for y in data.ys)):
        posterior = posterior or run(sample, data, spec, shared.total, rows)
    if spec.count == "ard" and posterior.factors is not None:
        shared = count.by_ard(posterior.factors.relevance(), data.widths)
    elif isinstance(spec.n_components, str):
        shared = count.by_dimension(posterior.n_components, data.widths)
    shared, faults = shared.at_most(posterior.n_components), []
    if spec.method in ("gibbs", "nuts"):
        faults = mixing.faults(posterior.distribution.draws(), shared.by_pair)
        posterior = posterior._replace(converged=not faults)
    kept: dict[str, Any] = {}
    find = partial(findings.find, study._replace(shared=shared), spec, posterior, linear, kept)
    learn = partial(forecast.learn, study, spec, posterior) if spec.forecasts else None
    rest = partial(_private, study, spec.seed)
    few = [] if spec.shows_posterior else [scarce.of_view(sample, m) for m in range(len(data.ys))]
    result = Result(posterior, study.tests, shared, find, learn, study.design, rest, few)
    result.kept, result.track = kept, spec.track
    return result, faults


def _private(study: Study, seed: int, result: Result) -> list[Private]:
    found = result.findings
    parts = zip(found.components.weights, found.takes_part(), strict=True)
    return private.find(study.adjusted, [weights[:, own] for weights, own in parts], seed)
