"""Gibbs sampling on compressed rows, for BPCCA and GSPCCA.

The conditionals are the coordinate-ascent updates given draws instead of expectations.
"""

from collections.abc import Iterator

import numpy as np

from pcca.inference.data.compressed import Compressed
from pcca.inference.methods import chains, latent, reparam, switching, updates
from pcca.inference.methods.chains import State
from pcca.inference.methods.mean_field import MeanField
from pcca.inference.methods.problem import Problem, pose
from pcca.inference.methods.updates import Given
from pcca.inference.parts import forms
from pcca.inference.parts.loadings import Loadings
from pcca.inference.posterior import Posterior
from pcca.inference.spec import Spec

_TURNS = 8  # about a fifth of a sweep's cost
# W is drawn with this correlation to its last value, which undoes some of the drag between W and Z.
_OVERRELAXATION = -0.7


def move(
    problem: Problem, frame: reparam.Frame, state: State, rng: np.random.Generator
) -> reparam.Frame:
    """Exact draws along the directions that leave U W' alone: B, Z's scales, then turns."""
    p, alpha = problem.x.shape[1], state.alpha
    known = reparam.known_moments(problem, map(Loadings.at, state.weights))
    k = len(frame.uu) - p
    frame = reparam.shift(frame, alpha, p, rng.standard_normal((p, k)), known)
    # Scaling w_k by r and alpha_k by 1 / r^2 leaves w_k's prior alone; then 1 / r^2 is Gamma.
    shapes, rates = np.transpose([ard.free for ard in problem.ards])
    standard = rng.standard_gamma(problem.n / 2 + shapes.sum(), k)
    r = np.sqrt((np.diag(frame.uu)[p:] / 2 + rates @ alpha[:, p:]) / standard)
    frame = frame.scaled(r)
    for _ in range(min(_TURNS, k - 1)):
        frame = switching.turn(frame, problem, rng)
    return frame


def sweep(problem: Problem, state: State, rng: np.random.Generator) -> State:
    """Draw Z, move along the ridges, then draw alpha, W and the noise."""
    given = Given.values(state.weights, state.noises)
    stats, p = latent.draw(problem, given, rng), problem.x.shape[1]
    stats, slid = switching.slide(stats, given, state.alpha, p, rng)
    state = state._replace(weights=tuple(slid))
    frame = reparam.identity(stats.uu, [w.T @ w for w in slid])
    frame = move(problem, frame, state, rng)
    stats = frame.carry(stats, problem.n)

    weights, noises, alphas = [], [], []
    for m, (width, noise) in enumerate(zip(problem.widths, problem.noises, strict=True)):
        ard, uu, yu, precision = problem.ards[m], stats.uu_of(m), stats.yu[m], given.precisions[m]
        w, alpha = state.weights[m] @ frame.forward, ard.given(width, frame.ww[m]).sample(rng)
        w, alpha = switching.resize(w, alpha, p, ard.free, (uu, yu, precision), rng)
        conditional = updates.loadings(uu, yu, alpha, precision)
        conditional = known.update(conditional) if (known := problem.known[m]) else conditional
        fresh = conditional.draw(np.sqrt(1 - _OVERRELAXATION**2) * rng.standard_normal(yu.shape))
        weights.append(fresh + _OVERRELAXATION * (w - conditional.mean))
        alphas.append(alpha)
        scatter = updates.scatter(uu, yu, stats.yy[m], weights[-1], noise)
        noises.append(noise.given(problem.rows[m], width, scatter).draw(rng))
    return State(tuple(weights), tuple(noises), np.stack(alphas))


def init(start: MeanField, rng: np.random.Generator) -> State:
    """W scattered about an estimate by roughly its standard error."""
    means = [view.loadings.mean for view in start.views]
    weights = tuple(w + rng.standard_normal(w.shape) / np.sqrt(start.shape.n) for w in means)
    noises = tuple(forms.inverse(view.noise.precision()) for view in start.views)
    return State(weights, noises, np.stack([view.ard.precision() for view in start.views]))


def _chain(problem: Problem, state: State, rng: np.random.Generator) -> Iterator[State]:
    while True:
        try:
            state = sweep(problem, state, rng)
        except np.linalg.LinAlgError:
            raise FloatingPointError("the Gibbs sampler left the range of floating point") from None
        yield state


def fit(data: Compressed, spec: Spec, start: Posterior, supported: int = 0) -> Posterior:
    """Chains that begin around a coordinate-ascent fit."""
    problem = pose(latent.with_zero_rows(data, start.n_components), spec.noise, spec.hyper)
    return chains.run(
        lambda rng: _chain(problem, init(start.factors, rng), rng), data, spec, start, supported
    )
