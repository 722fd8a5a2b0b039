"""Running the checks: a cheap screen each, and only if that trips, the tests the other way."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pcca.checks import KINDS, Case, Trip
from pcca.errors import InputError
from pcca.inference import findings
from pcca.inference.methods.run import run
from pcca.inference.result import Check, Result
from pcca.inference.summaries.estimates import Reach
from pcca.inference.threads import threads_for
from pcca.inputs.source import Rows, Source
from pcca.options import Options
from pcca.planning import Plan, plan
from pcca.spec import Request

_LEVEL = 0.9  # of the limits, whatever the tables' is, so that `with_level` changes no verdict


class Answer(NamedTuple):
    """With the first held-out correlation, of the pair of views where that is highest."""

    n_shared: int
    first: Reach

    @classmethod
    def of(cls, n_shared: int, held_out: list[Reach]) -> "Answer":
        firsts = [own.take(np.arange(1)) for own in held_out if len(own.value)]
        known = [own for own in firsts if not np.isnan(own.value[0])]
        return cls(n_shared, max(known, key=lambda own: own.value[0], default=Reach.unknown(1)))


def check(planned: Plan, result: Result) -> list[Check]:
    """Those that trip. PPCCA and the paper's settings are taken at their word."""
    if not planned.request.is_careful:
        return []
    source = planned.examined.kept
    rows = source if source.rows else None
    if source.sample is not None:
        rows = source.holding(Rows.numbered(source.sample)).sorted()
    case = Case(source, rows, planned.request, planned.study, planned.layout.likelihoods)
    out = []
    for name, kind in KINDS.items():
        with threads_for(planned.study.plain.cells):
            trip = kind.screen(case)
        if trip:
            with planned.spec.track(f"Checking {name}", 0):
                out += _judged(name, trip, planned, result)
    return out


def _judged(name: str, trip: Trip, planned: Plan, result: Result) -> list[Check]:
    """Both ways by the default method, on the same rows."""
    kinds, whole = planned.layout.likelihoods, planned.examined.kept
    size = trip.source.digest.n_rows
    try:
        other = _answer(trip.other, planned.request, kinds, trip.views if trip.counts else [])
        if planned.spec.compete and size == whole.digest.n_rows:
            usual = Answer.of(result.count.total, result.findings.held_out)
        else:
            usual = _answer(trip.source, planned.request, kinds, [])
    except InputError:  # then there is no other way to take them
        return []
    lower, upper = usual.first.limits(_LEVEL)[:, 0]
    # A component that is unsupported, and whose limits reach zero, claims nothing that could move.
    claims = usual.n_shared or lower > 0
    moved = claims and (other.first.value[0] < lower or other.first.value[0] > upper)
    matters = bool(usual.n_shared) != bool(other.n_shared) or bool(KINDS[name].moves and moved)
    seen = trip.seen
    if size < whole.digest.n_rows:
        seen = f"{seen} (checked on a sample of {size:,} rows)"
    return [Check(name, seen, other.n_shared, float(other.first.value[0]), matters, (*trip.views,))]


def _answer(source: Source, asked: Request, kinds: dict[str, str], counts: list[str]) -> Answer:
    if len(source.columns) < 2:
        return Answer(0, Reach.unknown(1))
    request = replace(
        asked,
        model="auto" if callable(asked.model) or counts else asked.model,
        method="auto",
        prior=None,
        sparse="auto",
        options=Options(permutations=(asked.options or Options()).permutations),
        outliers="keep",
        likelihood={name: "count" if name in counts else kinds[name] for name in source.columns},
    )
    own = plan(source, request)
    most = own.spec.n_components or own.spec.most_components(own.data.widths, own.data.residual_df)
    study = own.study._replace(shared=own.study.shared.at_most(most))
    # The refits see working residuals as Gaussian, so the far slower fit of a link can be spared.
    fit = partial(
        run, study.sample._replace(linked=()), own.data, own.spec, study.shared.total, None
    )
    return Answer.of(study.shared.total, findings.held_out(study, own.spec, fit, most))
