"""Gibbs sampling on compressed rows, for BPCCA and GSPCCA.

The conditionals are the coordinate-ascent updates given draws instead of expectations.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from pcca.inference.data.compressed import Compressed
from pcca.inference.methods import latent, reparam, switching, updates
from pcca.inference.methods.mean_field import MeanField
from pcca.inference.methods.problem import Problem, pose
from pcca.inference.methods.updates import Given
from pcca.inference.parts import forms
from pcca.inference.parts.loadings import Loadings
from pcca.inference.posterior import Draws, Posterior, average
from pcca.inference.spec import Spec
from pcca.inference.summaries import canonical, mixing

_TURNS = 8  # about a fifth of a sweep's cost
# W is drawn with this correlation to its last value, which undoes some of the drag between W and Z.
_OVERRELAXATION = -0.7
# Chains stop doubling at about a minute for small data, and a quarter of an hour for large.
_MOST_SWEEPS = 64_000
_MOST_WORK = 5 * 10**11  # sweeps times cells times the columns of W


class State(NamedTuple):
    """Each view's W and Psi (a matrix, a column or one number), and alpha by view and column."""

    weights: tuple[np.ndarray, ...]
    noises: tuple[np.ndarray, ...]
    alpha: np.ndarray


def _move(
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
    r = np.concatenate([np.ones(p), r])
    frame = frame.then(np.diag(r), np.diag(1 / r), np.log(r).sum())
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
    frame = _move(problem, frame, state, rng)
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


def _stacked(kept: list[list[State]]) -> tuple[list[np.ndarray], ...]:
    """Flat draws of each view's W, Psi and alpha."""
    states = [state for own in kept for state in own]
    fields = (zip(*field, strict=True) for field in zip(*states, strict=True))
    return tuple(list(map(np.stack, views)) for views in fields)


def _agree(kept: list[list[State]], start: Posterior) -> bool:
    """On the coefficients, and on the correlations that the start puts two standard errors up."""
    shape, (weights, noises, _) = start.factors.shape, _stacked(kept)
    draws = Draws(shape.params(weights, noises), "", {}, {}, {}).in_chains(len(kept))
    clear = (np.sum(rho > 2 / np.sqrt(shape.n)) for rho in canonical.correlations(start.point))
    return mixing.agree(draws, tuple(max(int(rank), 1) for rank in clear))


def fit(data: Compressed, spec: Spec, start: Posterior) -> Posterior:
    """Chains that begin around a coordinate-ascent fit.

    Unless told how many draws to make, they double in length until they agree, and are thinned.
    """
    k, (chains, warmup, asked) = start.n_components, spec.sampling[:3]
    columns = data.x.shape[1] + k
    # As many as the check needs, if half of them could be afforded at twice the size.
    least = 2 * spec.affordable_draws(data.widths, 2 * columns, mixing.ENOUGH_DRAWS // 2)
    total = max(least, spec.affordable_draws(data.widths, columns, 4000))
    length = asked or 4 * -(-total // (4 * chains))
    most = min(_MOST_SWEEPS, _MOST_WORK // (data.cells * columns))
    most *= not asked and total >= mixing.ENOUGH_DRAWS
    problem = pose(latent.with_zero_rows(data, k), spec.noise, spec.hyper)
    *streams, last = np.random.default_rng(spec.seed).spawn(chains + 1)
    runs = [_chain(problem, init(start.factors, rng), rng) for rng in streams]

    def more(label: str, skip: int, count: int, step: int) -> list[list[State]]:
        """From each chain, `count` draws that are `step` sweeps apart."""
        out: list[list[State]] = [[] for _ in runs]
        with spec.track(label, chains * (skip + count * step)) as advance:
            for own, run in zip(out, runs, strict=True):
                for number, state in enumerate(islice(run, skip + count * step), 1 - skip):
                    own += [state] * (number > 0 and number % step == 0)
                    advance(1)
        return out

    kept, step = more("Gibbs sampling", warmup, length, 1), 1
    while 3 * step * length * chains <= most and not _agree(kept, start):
        # Chains that disagree may still be leaving their start, so the older half goes.
        kept, step = [own[length // 2 + 1 :: 2] for own in kept], 2 * step
        later = more("Gibbs sampling, until the chains agree", 0, 3 * length // 4, step)
        kept = [own + new for own, new in zip(kept, later, strict=True)]
    weights, noises, alphas = _stacked(kept)
    free = [alpha[:, len(ard.fixed) :] for alpha, ard in zip(alphas, problem.ards, strict=True)]
    flat = start.factors.with_priors("Gibbs sampling", (weights, noises, free), last)
    draws = flat.in_chains(chains)
    return Posterior(average(flat.params), draws, k, start.objective, True, None, start.factors)
