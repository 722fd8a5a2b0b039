"""Gibbs sampling with binary views (Polson, Scott and Windle, 2013).

Given a Polya-Gamma draw for each cell, its likelihood is Gaussian in eta with that weight.
"""

from collections.abc import Iterator

import numpy as np

from pcca.inference.data.compressed import by_row
from pcca.inference.data.sample import Sample
from pcca.inference.methods import chains, gibbs, latent, reparam, switching, updates, weighted
from pcca.inference.methods.gibbs import State
from pcca.inference.methods.updates import Given
from pcca.inference.methods.weighted import Mixed
from pcca.inference.parts.columns import Separate
from pcca.inference.parts.gamma import Gamma
from pcca.inference.parts.logistic import Sites
from pcca.inference.posterior import Posterior
from pcca.inference.spec import Spec


def draw_sites(y: np.ndarray, eta: np.ndarray, rng: np.random.Generator) -> Sites:
    """weight ~ PG(1, eta), and linear = y - 1/2."""
    from polyagamma import random_polyagamma

    weight, seen = np.zeros(y.shape), ~np.isnan(y)
    weight[seen] = random_polyagamma(1, eta[seen], method="alternate", random_state=rng)
    return Sites(weight, np.where(seen, y - 1 / 2, 0))


def _plain(problem: Mixed, state: State) -> Given:
    numbers = [m for m in range(len(state.weights)) if m not in problem.linked]
    return Given.values(*([own[m] for m in numbers] for own in state[:2]))


def _draw_u(
    problem: Mixed, state: State, used: dict[int, Sites], rng: np.random.Generator
) -> np.ndarray:
    own, (n, p) = problem.gaussian, problem.gaussian.x.shape
    k = state.alpha.shape[1] - p
    precision, linear = np.tile(np.eye(k), (n, 1, 1)), np.zeros((n, k))
    for m, sites in used.items():
        w_x, w_z = np.split(state.weights[m], [p], axis=1)
        gram, pull = sites.on_factors(own.x @ w_x.T, w_z)
        precision += gram
        linear += pull
    assert own.gaps is not None
    rows = latent.condition(own, own.gaps, _plain(problem, state), (precision, linear))
    return np.hstack([own.x, rows.mean + (rows.root @ rng.standard_normal((n, k, 1)))[..., 0]])


def _resized(
    w: np.ndarray, alpha: np.ndarray, prior: Gamma, given: tuple, rng: np.random.Generator
) -> np.ndarray:
    """alpha after `switching.resize`'s step, for cells with weights of their own. `given` is U,
    the sites and the number of columns in X."""
    (u, (weight, linear), p), w, alpha = given, w.copy(), alpha.copy()
    left, squares = linear - weight * (u @ w.T), (u**2).T @ weight
    for k in range(p, len(alpha)):
        pull = u[:, k] @ left + squares[k] * w[:, k]
        both = alpha[k] * np.exp([0, switching.LEAP * rng.standard_normal()])
        variance = 1 / (both[:, None] + squares[k])
        height = (prior.concentration + len(w) / 2) * np.log(both) - prior.rate * both
        height += np.sum(np.log(variance) + pull**2 * variance, axis=1) / 2
        if height[1] - height[0] > -rng.standard_exponential():
            new = pull * variance[1] + np.sqrt(variance[1]) * rng.standard_normal(len(w))
            left -= weight * np.outer(u[:, k], new - w[:, k])
            alpha[k], w[:, k] = both[1], new
    return alpha


def sweep(
    problem: Mixed, state: State, u: np.ndarray, rng: np.random.Generator
) -> tuple[State, np.ndarray]:
    """Draw the weights and Z, move along the ridges, then draw alpha, W and the noise."""
    whole, own, p = problem.whole, problem.gaussian, problem.gaussian.x.shape[1]
    used = {m: draw_sites(o.y, u @ state.weights[m].T, rng) for m, o in problem.linked.items()}
    u = _draw_u(problem, state, used, rng)
    frame = reparam.identity(u.T @ u, [w.T @ w for w in state.weights])
    frame = gibbs.move(whole, frame, state, rng)
    u = u @ frame.inverse.T
    state = state._replace(weights=tuple(w @ frame.forward for w in state.weights))
    weights, noises, alphas = map(list, state)
    for m, ard in enumerate(whole.ards):
        alphas[m] = ard.given(whole.widths[m], frame.ww[m]).sample(rng)

    uu = u[:, :, None] * u[:, None, :]
    for m, sites in used.items():
        alphas[m] = _resized(weights[m], alphas[m], whole.ards[m].free, (u, sites, p), rng)
        precision, linear = weighted.on_loadings(sites, u, uu, whole.known[m])
        q = Separate.given(precision + np.diag(alphas[m]), linear)
        weights[m] = q.draw(rng.standard_normal(weights[m].shape))

    if plain := [m for m in range(len(weights)) if m not in used]:
        given = _plain(problem, state)
        stats = latent.draw(own._replace(x=u), given, rng)  # of the missing cells alone
    for j, m in enumerate(plain):
        moments, width = (stats.uu_of(j), stats.yu[j]), own.widths[j]
        seen = (*moments, given.precisions[j])
        _, alphas[m] = switching.resize(weights[m], alphas[m], p, own.ards[j].free, seen, rng)
        conditional = updates.loadings(*moments, alphas[m], given.precisions[j])
        conditional = known.update(conditional) if (known := own.known[j]) else conditional
        weights[m] = conditional.draw(rng.standard_normal(weights[m].shape))
        scatter = updates.scatter(*moments, stats.yy[j], weights[m], own.noises[j])
        noises[m] = own.noises[j].given(own.rows[j], width, scatter).draw(rng)
    return State(tuple(weights), tuple(noises), np.stack(alphas)), u


def fit(sample: Sample, spec: Spec, start: Posterior) -> Posterior:
    """Chains that begin around a coordinate-ascent fit."""
    problem = weighted.mixed(sample, spec)

    def chain(rng: np.random.Generator) -> Iterator[State]:
        state, u = (
            gibbs.init(start.factors, rng),
            np.pad(sample.x, ((0, 0), (0, start.n_components))),
        )
        while True:
            state, u = sweep(problem, state, u, rng)
            yield state

    return chains.run(chain, by_row(sample), spec, start)
