"""What tables are made of: a posterior's components, and what the refits say of them."""

from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from pcca.inference.evidence import count, loadings, members, sandwich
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


def find(study: Study, spec: Spec, posterior: Posterior, linear: int, kept: dict) -> Findings:
    """The covariates after the first `linear` are added terms."""
    point, shared = posterior.point, study.shared
    possible = [len(rho) for rho in canonical.correlations(point)]
    # PPCCA shows the dimension it was given; the others what is supported, and one more.
    k, sizes = shared.total, shared.by_pair
    if spec.model == "ppcca":
        k = posterior.n_components
        sizes = tuple(min(k, most) for most in possible)
    with threads_for(study.adjusted.cells):
        judge = Judge(study, spec, posterior, kept)
        joint = judge.joint(k) if k else None
        if joint and spec.compete:
            numbers = count.listed(joint.shared(), sizes)
        else:
            components = Components.of_model(point, canonical.components(point, k))
            numbers = count.listed(_shared(point, components), sizes)
        supported = [own[:size] for own, size in zip(numbers, sizes, strict=True)]
        brackets = joint.brackets(supported) if joint else [Bracket.unknown(k) for _ in sizes]
        if joint and spec.compete:
            values = [own.value for own in brackets]
            components = loadings.components(study.adjusted, joint.candidate, values)

        pairs = canonical.pairs(len(point))

        def extend(at: int) -> None:
            brackets[at] = brackets[at].take(numbers[at])
            if len(numbers[at]) == sizes[at] < possible[at]:
                own = judge.following(pairs[at], joint, numbers[at])
                more = own.brackets([np.zeros(0)])[0] if own else Bracket.unknown(1)
                brackets[at], numbers[at] = brackets[at].then(more), np.append(numbers[at], k)

        extend(0)  # which makes the refits that all the pairs use
        side_by_side(extend, range(1, len(pairs)), study.adjusted.cells)

        signs = canonical.signs(components.loadings)
        weights, values = ([block * signs for block in blocks] for blocks in components[:2])
        components = components._replace(weights=weights, loadings=values)
        held_out = [own.outside for own in brackets]
        found = Findings([*brackets], held_out, [], [], components, "resampling", numbers)
        found = _refitted(found, study, judge, joint, signs)
        if spec.shows_posterior:
            return _from_draws(found, posterior)
        if any(spec.sparse):
            found = found._replace(inclusion=sparse.inclusion(posterior, values))
        if not spec.compete:
            own_values = zip(brackets, canonical.listed(point, values, numbers), strict=True)
            found = found._replace(correlations=[b._replace(value=rho) for b, rho in own_values])
        each = zip_longest(
            sandwich.coefficients(study, point, linear), spec.hyper, study.sample.linked
        )
        known = [sandwich.with_known(own, hyper, link and link.scale) for own, hyper, link in each]
        return found._replace(coefficients=[*known])


def _shared(point: Params, components: Components) -> np.ndarray:
    """As `Measured.shared`, by the model."""
    parts = np.array([np.sum(w * own, axis=0) for w, own in zip(*components[:2], strict=True)])
    return np.array(canonical.along(point, components.loadings)) * canonical.products(parts)


def _refitted(
    found: Findings, study: Study, judge: Judge, joint: Measured | None, signs: np.ndarray
) -> Findings:
    """With the loadings' errors, q-values and stability, and the held-out scores."""
    adjusted, values, df = study.adjusted, found.components.loadings, len(judge.folds.held) - 1
    if joint is None or not can_hold_out(adjusted.rows):
        return found._replace(loadings=[Spread(w, w, w * np.nan, df) for w in values])
    own, scales = joint.candidate, loadings.refitted_strengths(judge.folds, joint.candidate)
    spreads = side_by_side(
        lambda m: loadings.jackknife(judge.folds, m, own.weights[m], scales[:, m]),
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
        scores=[np.where(there[:, None], one * signs, np.nan) for one, there in scores]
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
