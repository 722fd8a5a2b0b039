"""SVI and NUTS with binary or count views."""

from collections.abc import Callable

import numpy as np

from pcca.inference.data.compressed import by_row
from pcca.inference.data.sample import Sample
from pcca.inference.methods import declared, sites, weighted
from pcca.inference.methods.bound import View
from pcca.inference.methods.guide import MeanFieldByRow
from pcca.inference.methods.mean_field import Shape
from pcca.inference.posterior import Params, Posterior, Sites, average, flatten
from pcca.inference.spec import Spec
from pcca.models import discrete
from pcca.models.generative import Model

_ROUNDS = 30  # of the cells' weights, which settle in about ten


def model_of(sample: Sample, spec: Spec) -> Model:
    families = [
        discrete.FAMILIES[own.link.name]._replace(offset=own.outcomes.offset[:, None])
        if own
        else discrete.Family(spec.noise.declare)
        for own in sample.linked
    ]
    return discrete.model(families, spec.hyper)


def observations(sample: Sample) -> list[np.ndarray]:
    """What the model observes: Gaussian views standardised, and the others as they are."""
    return [own.outcomes.y if own else y for own, y in zip(sample.linked, sample.ys, strict=True)]


def posed(sample: Sample, spec: Spec, k: int) -> tuple[Callable, tuple]:
    """The model with its gaps left out, and its arguments."""
    rows = declared.Rows(sample.x[:, 1:], observations(sample))
    return declared.posed(model_of(sample, spec), by_row(sample), k, rows)


def guide_at(sample: Sample, spec: Spec, views: tuple[View, ...]) -> tuple[MeanFieldByRow, float]:
    """Coordinate ascent's q, with the q(z) that it did not keep, and its bound.

    That holds each dispersion at a point, so Laplace's term for its spread is added.
    """
    problem, p, share = weighted.mixed(sample, spec), sample.x.shape[1], 1.0
    used = {
        m: own.about(sample.x @ views[m].loadings.mean[:, :p].T, None, views[m].noise.value).sites
        for m, own in problem.linked.items()
    }
    state = weighted.settled(problem, views, used)
    for _ in range(_ROUNDS):
        used = {m: own.toward(state.local[m].sites, share) for m, own in state.used.items()}
        after = weighted.settled(problem, views, used)
        state, share = (after, share) if after.bound >= state.bound else (state, share / 2)
    z, sds = state.u[:, p:], [views[m].noise.sd for m in used]
    spread = sum(np.log(2 * np.pi * sd**2).sum() / 2 for sd in sds if sd is not None)
    covariance = state.uu[:, p:, p:] - z[:, :, None] * z[:, None, :]
    return MeanFieldByRow(views, z, covariance), float(state.bound + spread)


def params_of(drawn: Sites, sample: Sample) -> Params:
    """On the standardised scale, as coordinate ascent gives them."""
    weights, noises = [], []
    for m, own in enumerate(sample.linked):
        w, noise = drawn[f"w_{m}"], drawn[f"noise_{m}"] + (own.link.floor if own else 0)
        weights.append(np.concatenate([drawn[f"mu_{m}"][..., None], w], axis=-1))
        noises.append(noise if noise.ndim == w.ndim else noise[..., None])
    return Shape(len(sample.x), sample.x.shape[1], 1, sample.scales).params(weights, noises)


def fit(sample: Sample, spec: Spec, start: Posterior) -> Posterior:
    """From coordinate ascent's fit, whose family is SVI's unless another guide is asked for.
    The rows' z are not kept."""
    q, k = start.factors, start.n_components
    (model, arguments), (guide, _) = posed(sample, spec, k), guide_at(sample, spec, q.views)
    on_links = q.on_scales(()).posterior(start.objective, True, 0.0)
    values = declared.starting_values(model, arguments, on_links, False) | {"z": guide.mean}
    how = spec.sampling._replace(guide=spec.sampling.guide or (lambda model: guide))
    drawn, stats, objective, converged, kind, fitted = declared.FITTERS[spec.method](
        spec._replace(sampling=how), model, arguments, values
    )
    own = {n: v for n, v in drawn.items() if not n.startswith(("w_", "noise_", "z"))}
    log_prior = sites.log_prior(model, arguments, drawn)
    draws = declared.Declared(params_of(drawn, sample), kind, own, log_prior, stats)
    draws.model, draws.guide, draws.rows = model, fitted, None
    bound = float(stats["log_ratio"].mean()) if "log_ratio" in stats else None
    return Posterior(average(flatten(draws.params)), draws, k, objective, converged, bound, q)
