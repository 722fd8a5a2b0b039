"""All that comes before fitting: standardising, resolving the model and the method, and tests."""

from typing import Any, NamedTuple

import numpy as np

from pcca import design, resuming
from pcca.errors import InputError, listed
from pcca.fitted import Fit
from pcca.inference.data.compressed import Compressed
from pcca.inference.data.sample import Sample
from pcca.inference.evidence import outliers
from pcca.inference.evidence.adjusted import adjust
from pcca.inference.evidence.reach import can_hold_out
from pcca.inference.evidence.study import Study, examine
from pcca.inference.spec import Spec, Unsuitable
from pcca.inference.summaries.canonical import pairs
from pcca.inference.threads import threads_for
from pcca.inputs import codes, likelihoods
from pcca.inputs.layout import Layout
from pcca.inputs.source import Source
from pcca.inputs.standardise import standardise
from pcca.options import Options
from pcca.spec import Request, resolve


class Examined(NamedTuple):
    """All that does not depend on the prior or the method. `given` and `asked` are what it does.

    `kept` is what was given less any gross rows, and `source` is that with its added terms.
    """

    given: Source
    asked: tuple
    kept: Source
    source: Source
    layout: Layout
    study: Study
    data: Compressed
    notes: list[str]


class Plan(NamedTuple):
    """A fit that nothing but a failed computation can now stop.

    `own_rows` are the x and ys for a likelihood of the user's own, in the order given.
    """

    request: Request
    examined: Examined
    spec: Spec
    notes: list[str]
    own_rows: Any

    @property
    def source(self) -> Source:
        return self.examined.source

    @property
    def layout(self) -> Layout:
        return self.examined.layout

    @property
    def study(self) -> Study:
        return self.examined.study

    @property
    def data(self) -> Compressed:
        return self.examined.data


def plan(source: Source, request: Request, init: Fit | None = None) -> Plan:
    """Standardise the data, resolve the model and the method, and run the tests."""
    asked: tuple = (request.is_careful, request.scaling, callable(request.model), request.test)
    kinds = likelihoods.resolve(request.likelihood, source, *request.links)
    depths = likelihoods.depths(request.offset, source, kinds)
    asked += (
        kinds,
        depths,
        request.seed,
        request.outliers == "drop",
        (request.options or Options()).permutations,
    )
    own: Any = init._result.kept.get("examined") if isinstance(init, Fit) else None
    if same := bool(own and own.asked == asked and resuming.same_rows(own.given, source)):
        spec, chosen = resolve(request, own.data, own.layout)
    else:
        own, spec, chosen = _examined(source, request, asked, kinds, depths)
    if init is not None:
        spec = spec._replace(init=resuming.earlier(init, own.layout, own.data, spec, same))
    if own.study.is_dependent and (request.method, spec.method) == ("auto", "gibbs"):
        spec = spec._replace(method="cavi")  # the posterior takes rows as independent
    own_rows = None
    if spec.custom:
        from pcca.results.declarative import rows_for, with_names

        spec = with_names(spec, own.layout)
        own_rows = rows_for(spec, own.source, own.layout, own.data)
    return Plan(request, own, spec, [*chosen, *own.notes], own_rows)


class _Standardised(NamedTuple):
    layout: Layout
    sample: Sample
    data: Compressed
    notes: list[str]


def _standardised(
    source: Source, request: Request, kinds: dict[str, str], depths: list[str]
) -> _Standardised:
    with threads_for(source.digest.n_rows * sum(map(len, source.columns.values()))):
        layout, sample, data, notes = standardise(
            source, request.scaling, not callable(request.model), bool(kinds)
        )
    if kinds:
        with threads_for(max(y.size for y in sample.ys)):
            layout, sample, data = likelihoods.linked(kinds, depths, source, layout, sample)
    return _Standardised(layout, sample, data, notes)


def _prepared(
    given: Source, request: Request, kinds: dict[str, str], depths: list[str]
) -> tuple[Source, Source, _Standardised]:
    """The rows in their final order, the same with any added terms, and those standardised."""
    linear = _standardised(given, request, kinds, depths)
    if given.rows is None:
        return given, given, linear
    views = linear.layout.views
    if any(np.any(view.fixed) or np.isnan(view.mean).any() for view in views):
        # Columns that were set aside must not decide the order.
        starts = np.cumsum([0, *(len(view.columns) for view in views)])
        given = given.sorted(
            np.concatenate([at + v.used for at, v in zip(starts, views, strict=False)])
        )
        linear = _standardised(given, request, kinds, depths)
    if not request.is_careful:
        return given, given, linear
    # Terms must confound what is left once a link has done its part.
    clock = design.design(given, request).clock
    source = given.with_terms(clock and clock.order, list(linear.sample.ys) if kinds else None)
    return given, source, _standardised(source, request, kinds, depths) if source.added else linear


def _examined(
    given: Source, request: Request, asked: tuple, kinds: dict[str, str], depths: list[str]
) -> tuple[Examined, Spec, list[str]]:
    """The spec is resolved before the tests, so that a refusal does not wait for them."""
    if request.outliers == "drop" and given.rows is None:
        raise InputError("outliers='drop' needs every row in memory; fit a subset, or keep them")
    kept, source, (layout, sample, data, notes) = _prepared(given, request, kinds, depths)
    if request.outliers == "drop":
        with threads_for(max(y.size for y in sample.ys)):
            gross = outliers.gross_rows(adjust(sample), sample.ys, sample.bounded)
        if gross.any():
            rest = kept.without_gross(gross)
            kept, source, (layout, sample, data, notes) = _prepared(rest, request, kinds, depths)
    spec, chosen = resolve(request, data, layout)
    try:
        with spec.track("Testing", 0):
            study = examine(sample, spec, design.design(source, request))
    except Unsuitable as error:
        raise InputError(str(error)) from None
    used = f"Used {layout.n_rows:,} rows."
    if source.missing_values:
        used += f" Took {listed(map(codes.spelt, source.missing_values))} as missing."
    source = source._replace(read=(*source.read, *notes, used))
    notes = [
        *notes,
        *likelihoods.notes(layout),
        *design.notes(study, source, layout),
        *_not_held_out(study, layout),
    ]
    return Examined(given, asked, kept, source, layout, study, data, notes), spec, chosen


def _not_held_out(study: Study, layout: Layout) -> list[str]:
    few = [
        f"{layout.names[a]} ~ {layout.names[b]}"
        for a, b in pairs(len(layout.views))
        if not can_hold_out(study.adjusted.common(a, b)[1])
    ]
    why = "once the covariates are accounted for, too few units have both views to hold any out"
    return [f"The held-out columns of {listed(few)} are empty: {why}."] if few else []
