"""Gibbs sampling on compressed rows, for BPCCA and GSPCCA.

The conditionals are the coordinate-ascent updates given draws instead of expectations.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from pcca.inference.data.compressed import Compressed
from pcca.inference.methods import latent, reparam, updates
from pcca.inference.methods.mean_field import MeanField
from pcca.inference.methods.problem import Problem, pose
from pcca.inference.methods.updates import Given
from pcca.inference.parts import forms
from pcca.inference.parts.loadings import Loadings
from pcca.inference.posterior import Posterior, average
from pcca.inference.spec import Spec

_SHEARS = 4  # each costs as much as the B move; over a few sweeps every column gets its turn


class State(NamedTuple):
    """Each view's W and Psi (a matrix, a column or one number), and alpha by view and column."""

    weights: tuple[np.ndarray, ...]
    noises: tuple[np.ndarray, ...]
    alpha: np.ndarray


def _move(
    problem: Problem, frame: reparam.Frame, state: State, rng: np.random.Generator
) -> reparam.Frame:
    """Exact draws along the directions that leave U W' alone: B, shears of Z, then its scales."""
    p, alpha = problem.x.shape[1], state.alpha
    known = reparam.known_moments(problem, map(Loadings.at, state.weights))
    k = len(frame.uu) - p
    frame = reparam.shift(frame, alpha, p, rng.standard_normal((p, k)), known)
    for column in rng.permutation(k)[: _SHEARS * (k > 1)]:
        others, normal = (column + np.arange(1, k)) % k, rng.standard_normal(k - 1)
        frame = reparam.shear(frame, alpha, p + others, np.array([p + column]), normal)
    # Scaling w_k by r and alpha_k by 1 / r^2 leaves w_k's prior alone; then 1 / r^2 is Gamma.
    shapes, rates = np.transpose([ard.free for ard in problem.ards])
    standard = rng.standard_gamma(problem.n / 2 + shapes.sum(), k)
    r = np.sqrt((np.diag(frame.uu)[p:] / 2 + rates @ alpha[:, p:]) / standard)
    r = np.concatenate([np.ones(p), r])
    return frame.then(np.diag(r), np.diag(1 / r), np.log(r).sum())


def sweep(problem: Problem, state: State, rng: np.random.Generator) -> State:
    """Draw Z, move along the ridges, then draw alpha, W and the noise."""
    given = Given.values(state.weights, state.noises)
    stats = latent.draw(problem, given, rng)
    frame = reparam.identity(stats.uu, [w.T @ w for w in state.weights])
    frame = _move(problem, frame, state, rng)
    stats = frame.carry(stats, problem.n)

    weights, noises, alphas = [], [], []
    for m, (width, noise) in enumerate(zip(problem.widths, problem.noises, strict=True)):
        alphas.append(problem.ards[m].given(width, frame.ww[m]).sample(rng))
        uu, yu = stats.uu_of(m), stats.yu[m]
        conditional = updates.loadings(uu, yu, alphas[-1], given.precisions[m])
        conditional = known.update(conditional) if (known := problem.known[m]) else conditional
        weights.append(conditional.draw(rng.standard_normal(yu.shape)))
        scatter = updates.scatter(uu, yu, stats.yy[m], weights[-1], noise)
        noises.append(noise.given(problem.rows[m], width, scatter).draw(rng))
    return State(tuple(weights), tuple(noises), np.stack(alphas))


def init(start: MeanField, rng: np.random.Generator) -> State:
    """W scattered about an estimate by roughly its standard error."""
    means = [view.loadings.mean for view in start.views]
    weights = tuple(w + rng.standard_normal(w.shape) / np.sqrt(start.shape.n) for w in means)
    noises = tuple(forms.inverse(view.noise.precision()) for view in start.views)
    return State(weights, noises, np.stack([view.ard.precision() for view in start.views]))


def fit(data: Compressed, spec: Spec, start: Posterior) -> Posterior:
    """Chains that begin around a coordinate-ascent fit."""
    k, (chains, warmup, length) = start.n_components, spec.sampling[:3]
    affordable = spec.affordable_draws(data.widths, data.x.shape[1] + k, 4000)
    length = length or max(4, affordable // chains)
    problem = pose(latent.with_zero_rows(data, k), spec.noise, spec.hyper)
    *streams, last = np.random.default_rng(spec.seed).spawn(chains + 1)

    def chain(rng: np.random.Generator) -> Iterator[State]:
        state = init(start.factors, rng)
        while True:
            state = sweep(problem, state, rng)
            advance(1)
            yield state

    try:
        with spec.track("Gibbs sampling", chains * (warmup + length)) as advance:
            states = [s for rng in streams for s in islice(chain(rng), warmup, warmup + length)]
    except np.linalg.LinAlgError:
        raise FloatingPointError("the Gibbs sampler left the range of floating point") from None
    fields = (zip(*field, strict=True) for field in zip(*states, strict=True))
    weights, noises, alphas = (list(map(np.stack, views)) for views in fields)
    free = [alpha[:, len(ard.fixed) :] for alpha, ard in zip(alphas, problem.ards, strict=True)]
    flat = start.factors.with_priors("Gibbs sampling", (weights, noises, free), last)
    draws = flat.in_chains(chains)
    return Posterior(average(flat.params), draws, k, start.objective, True, None, start.factors)
