"""What tables are made of: a posterior's components, and what the refits say of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pcca.inference.evidence import count, loadings, members, sandwich
from pcca.inference.evidence.folds import Folds
from pcca.inference.evidence.judge import Judge
from pcca.inference.evidence.reach import Measured, can_hold_out
from pcca.inference.evidence.study import Study
from pcca.inference.methods import sparse
from pcca.inference.posterior import Params, Posterior
from pcca.inference.spec import Spec
from pcca.inference.summaries import canonical
from pcca.inference.summaries.components import Components
from pcca.inference.summaries.estimates import Bracket, Drawn, Estimate, Reach, Spread
from pcca.inference.threads import side_by_side, threads_for


class Findings(NamedTuple):
    """On the standardised scale: `correlations` and `held_out` for each pair of views, and
    `coefficients` and `loadings` for each view. `limits` names where the limits are from.

    `numbers` says which joint component, from 0, each of a pair's correlations is of. Each view
    has `q_values` for its loadings, a row of `stability`, and its rows' held-out `scores`. Older
    formats have none of these. With sparse loadings, each view has their `inclusion`.
    """

    correlations: list[Estimate]
    held_out: list[Reach]
    coefficients: list[Estimate]
    loadings: list[Estimate]
    components: Components
    limits: str
    numbers: list[np.ndarray] | None = None
    q_values: list[np.ndarray] | None = None
    stability: np.ndarray | None = None
    scores: list[np.ndarray] | None = None
    inclusion: list[np.ndarray] | None = None

    def numbered(self) -> list[np.ndarray]:
        return self.numbers or [np.arange(len(own.value)) for own in self.correlations]

    def takes_part(self) -> np.ndarray:
        """(views, k): whether the view is in a pair that lists the component."""
        out = np.zeros((len(self.loadings), self.components.loadings[0].shape[1]), bool)
        for pair, numbers in zip(canonical.pairs(len(out)), self.numbered(), strict=True):
            out[np.ix_(np.array(pair), numbers[numbers < out.shape[1]])] = True
        return out if self.numbers else out | True


class _Correlations(NamedTuple):
    """For each pair: its components' `numbers`, their brackets, and both ends of those."""

    numbers: list[np.ndarray]
    brackets: list[Bracket]
    held_out: list[Reach]
    in_sample: list[Reach]
    joint: Measured | None


def _correlations(judge: Judge, most: int) -> _Correlations:
    """Of a model with at `most` so many factors."""
    spec, widths = judge.spec, [view.shape[1] for view in judge.adjusted.views]
    pairs = canonical.pairs(len(widths))
    possible = [min(widths[a], widths[b], most) for a, b in pairs]
    # PPCCA shows the dimension it was given; the others what is supported, and one more.
    k, sizes = judge.count.total, judge.count.by_pair
    if spec.model == "ppcca":
        k = judge.posterior.n_components
        sizes = tuple(min(k, own) for own in possible)
    joint = judge.joint(k) if k else None
    if spec.compete:
        strengths = joint.shared() if joint else np.zeros((len(pairs), 0))
    else:
        strengths = _shared(point := judge.posterior.point, _of_model(point, k))
    numbers = count.listed(strengths, sizes)
    first = _rows(joint, [own[:n] for own, n in zip(numbers, sizes, strict=True)], k, len(pairs))

    def of_pair(at: int) -> tuple:
        row = [own.take(numbers[at]) for own in first[at]]
        if not len(numbers[at]) == sizes[at] < possible[at]:
            return numbers[at], *row
        (more,) = _rows(judge.following(pairs[at], joint, numbers[at]), [np.zeros(0)], 1, 1)
        return np.append(numbers[at], k), *(a.then(b) for a, b in zip(row, more, strict=True))

    rows = [of_pair(0)]  # which makes the refits that all the pairs use
    rows += side_by_side(of_pair, range(1, len(pairs)), judge.adjusted.cells)
    listed, brackets, outside, inside = map(list, zip(*rows, strict=True))
    return _Correlations(listed, brackets, outside, inside, joint)


def _rows(own: Measured | None, supported: list[np.ndarray], k: int, pairs: int) -> list[tuple]:
    if own is None:
        return [(Bracket.unknown(k), Reach.unknown(k), Reach.unknown(k))] * pairs
    return list(zip(own.brackets(supported), own.outside, own.inside, strict=True))


def _of_model(point: Params, k: int) -> Components:
    return Components.of_model(point, canonical.components(point, k))


def held_out(study: Study, spec: Spec, fit: Callable[[], Posterior], most: int) -> list[Reach]:
    """That part of the findings alone, which seldom needs to `fit` the model."""
    with threads_for(study.adjusted.cells):
        return _correlations(Judge(study, spec, fit, {}), most).held_out


def find(study: Study, spec: Spec, posterior: Posterior, linear: int, kept: dict) -> Findings:
    """The covariates after the first `linear` are added terms."""
    point = posterior.point
    k = posterior.n_components if spec.model == "ppcca" else study.shared.total
    with threads_for(study.adjusted.cells):
        judge = Judge(study, spec, lambda: posterior, kept)
        numbers, brackets, outside, inside, joint = _correlations(judge, point[0].loadings.shape[1])
        if joint and spec.compete:
            supported = [own[:n] for own, n in zip(numbers, study.shared.by_pair, strict=True)]
            values = [own.value for own in joint.brackets(supported)]
            components = loadings.components(study.adjusted, joint.candidate, values)
        else:
            components = _of_model(point, k)
        signs = canonical.signs(components.loadings)
        weights, values = ([block * signs for block in blocks] for blocks in components[:2])
        components = components._replace(weights=weights, loadings=values)
        found = Findings([*brackets], outside, [], [], components, "resampling", numbers)
        found = _refitted(found, study, judge, joint, signs)
        if spec.shows_posterior:
            return _from_draws(found, posterior)
        if any(spec.sparse):
            found = found._replace(inclusion=sparse.inclusion(posterior, values))
        if spec.model == "ppcca":
            # Its estimate is the correlation in sample, which two plain views have in closed form.
            in_sample = [np.maximum(own.value, 0) for own in inside]
            if len(point) == 2 and study.adjusted is study.plain:
                in_sample = canonical.listed(point, values, numbers)
            own_values = zip(brackets, in_sample, strict=True)
            found = found._replace(correlations=[b._replace(value=rho) for b, rho in own_values])
        effects = sandwich.coefficients(study, point, linear, spec.hyper)
        return found._replace(coefficients=[*effects])


def _shared(point: Params, components: Components) -> np.ndarray:
    """As `Measured.shared`, by the model."""
    parts = np.array([np.sum(w * own, axis=0) for w, own in zip(*components[:2], strict=True)])
    return np.array(canonical.along(point, components.loadings)) * canonical.products(parts)


def _refitted(
    found: Findings, study: Study, judge: Judge, joint: Measured | None, signs: np.ndarray
) -> Findings:
    """With the loadings' errors, q-values and stability, and the held-out scores."""
    adjusted, values, df = study.adjusted, found.components.loadings, judge.folds.size - 1
    if joint is None or not can_hold_out(adjusted.rows):
        return found._replace(loadings=[Spread(w, w, w * np.nan, df) for w in values])
    own, folds = joint.candidate, Folds(adjusted, adjusted.views, judge.folds.held)
    scales = loadings.refitted_strengths(folds, own)
    spreads = side_by_side(
        lambda m: loadings.jackknife(folds, m, own.weights[m], scales[:, m]),
        judge.views,
        adjusted.cells,
    )
    errors, stability = zip(*spreads, strict=True)
    strengths = found.components.strengths
    strengths = scales.mean(axis=0) if strengths is None else strengths
    scores = zip(own.held_out, adjusted.present, strict=True)
    return found._replace(
        loadings=[Spread(w, w, error, df) for w, error in zip(values, errors, strict=True)],
        q_values=members.q_values(
            adjusted, study.sample.ys, joint, strengths[:, : study.shared.total]
        ),
        stability=np.array(stability),
        scores=[np.where(there[:, None], one[0] * signs, np.nan) for one, there in scores]
        if study.sample.is_real
        else None,
    )


def _from_draws(found: Findings, posterior: Posterior) -> Findings:
    draws, reference = posterior.distribution.draws(), found.components.loadings
    blocks = canonical.aligned(canonical.loadings(draws.params, reference[0].shape[1]), reference)
    drawn = [Drawn(own.mean(axis=(0, 1)), own) for own in blocks]
    correlations = canonical.listed(draws.params, blocks, found.numbered())
    return found._replace(
        correlations=[Drawn(np.median(rho, axis=(0, 1)), rho) for rho in correlations],
        coefficients=[
            Drawn(v.coefficients.mean(axis=(0, 1)), v.coefficients) for v in draws.params
        ],
        loadings=[*drawn],
        components=Components.of_model(posterior.point, [own.value for own in drawn]),
        limits=draws.kind,
    )
