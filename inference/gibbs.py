"""Gibbs sampling on compressed rows, for BPCCA and GSPCCA.

The conditionals are the coordinate-ascent updates given draws instead of expectations.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from pcca.inference import gaps, reparam, updates
from pcca.inference.compress import Compressed
from pcca.inference.factors import (
    Gamma,
    InverseWishart,
    Loadings,
    NoiseKind,
    Statistics,
    invert,
    times,
)
from pcca.inference.innovations import Innovations, innovations, with_zero_rows
from pcca.inference.params import Params, ViewParams, stack
from pcca.inference.problem import Problem, pose
from pcca.models.priors import Hyper

_VALUES_A_BATCH = 2_000_000


class State(NamedTuple):
    """Each view's W and Psi (a matrix, a column or one number), and alpha by view and column."""

    weights: tuple[Any, ...]
    noises: tuple[Any, ...]
    alpha: Any


def _precision(noise: Array) -> Array:
    return 1 / noise if noise.shape[1] == 1 else invert(noise)


def _draw_weights(conditional: Loadings, alpha: Array, normal: np.ndarray) -> Array:
    """Turning the normals into the eigenbases first cancels the eigenvectors' arbitrary signs,
    so that rounding errors in the input cannot send the chain down another path."""
    turned = normal @ (jnp.sqrt(alpha)[:, None] * conditional.basis)
    return conditional.draw(turned if conditional.mixing is None else conditional.mixing.T @ turned)


def _draw_noise(conditional: Gamma | InverseWishart, standard: np.ndarray) -> Array:
    if isinstance(conditional, Gamma):
        return conditional.rate / standard
    half = solve_triangular(standard, jnp.linalg.cholesky(conditional.scale).T, trans=1)
    return half.T @ half


def _move(problem: Problem, frame: reparam.Frame, alpha: Array, new: Innovations) -> reparam.Frame:
    """Exact draws along the directions that leave U W' alone: B, shears of Z, then its scales."""
    p, k = new.shift.shape
    frame = reparam.shift(frame, alpha, p, jnp.asarray(new.shift))

    def shear(step: Array, at: reparam.Frame) -> reparam.Frame:
        column = jnp.asarray(new.sheared)[step]
        others, normal = (column + jnp.arange(1, k)) % k, jnp.asarray(new.shear)[step]
        return reparam.shear(at, alpha, p + others, (p + column)[None], normal)

    frame = lax.fori_loop(0, len(new.shear), shear, frame) if k > 1 else frame
    # Scaling w_k by r and alpha_k by 1 / r^2 leaves w_k's prior alone; then 1 / r^2 is Gamma.
    rates = jnp.stack([h.ard_rate for h in problem.hyper])
    r = jnp.sqrt((jnp.diag(frame.uu)[p:] / 2 + rates @ alpha[:, p:]) / new.scale)
    r = jnp.concatenate([jnp.ones(p), r])
    return frame.then(jnp.diag(r), jnp.diag(1 / r), jnp.log(r).sum())


def _draw_rows(problem: Problem, state: State, precisions: list, normal: Array) -> Statistics:
    grams = [w.T @ times(lam, w) for w, lam in zip(state.weights, precisions, strict=True)]
    given = (state.weights, precisions, grams)
    if problem.gaps is not None:
        return gaps.draw(problem, *given, normal)
    q = updates.latent(*given, problem.x.shape[1])
    z, unseen = jnp.split(normal @ jnp.linalg.cholesky(q.covariance).T, [len(problem.x)])
    z += q.mean(problem.x, problem.ys)
    return updates.statistics(problem, z, unseen.T @ unseen / problem.n)


def sweep(problem: Problem, fixed: Array, state: State, new: Innovations) -> State:
    """Draw Z, move along the ridges, then draw alpha, W and the noise.

    Where `fixed` (views, Q) is positive, it is alpha. It must be zero for the latent columns.
    """
    precisions = [_precision(noise) for noise in state.noises]
    stats = _draw_rows(problem, state, precisions, jnp.asarray(new.latent))
    frame = reparam.identity(stats.uu, [w.T @ w for w in state.weights])
    frame = _move(problem, frame, jnp.where(fixed > 0, fixed, state.alpha), new)
    stats = frame.carry(stats, problem.n)

    weights, noises, alphas = [], [], []
    for m, (hyper, width) in enumerate(zip(problem.hyper, problem.widths, strict=True)):
        alpha = new.ard[m] / updates.ard(hyper, width, frame.ww[m]).rate
        alpha = jnp.where(fixed[m] > 0, fixed[m], alpha)
        uu, yu = stats.uu_of(m), stats.yu[m]
        w = _draw_weights(updates.loadings(uu, yu, alpha, precisions[m]), alpha, new.weights[m])
        residual = updates.scatter(uu, yu, stats.yy[m], w, problem.kind)
        conditional = updates.noise(hyper, problem.view_rows(m), width, residual, problem.kind)
        weights.append(w)
        noises.append(_draw_noise(conditional, new.noises[m]))
        alphas.append(alpha)
    return State(tuple(weights), tuple(noises), jnp.stack(alphas))


@jax.jit
def _sweeps(problem: Problem, fixed: Array, state: State, new: Innovations) -> tuple[State, State]:
    return lax.scan(lambda at, one: (sweep(problem, fixed, at, one),) * 2, state, new)


def init(start: Params, n: int, kind: NoiseKind, rng: np.random.Generator) -> State:
    """W scattered about an estimate by roughly its standard error."""
    weights = [np.hstack([view.coefficients, view.loadings]) for view in start]
    weights = [w + rng.standard_normal(w.shape) / np.sqrt(n) for w in weights]
    noises = tuple(view.noise[:1] if kind == "isotropic" else view.noise for view in start)
    return State(tuple(weights), noises, np.stack([1 / np.mean(w**2, axis=0) for w in weights]))


def run(
    data: Compressed,
    kind: NoiseKind,
    hyper: tuple[Hyper, ...],
    start: Params,
    *,
    chains: int,
    warmup: int,
    draws: int,
    thin: int = 1,
    covariate_precision: np.ndarray | None = None,
    seed: int = 0,
    advance: Callable[[int], object] = lambda sweeps: None,
) -> tuple[Params, np.ndarray]:
    """Draws of the parameters and of alpha, each with leading axes (chain, draw).

    `covariate_precision` (views, p) puts fixed Gaussian priors on W_x in place of ARD.
    """
    p = data.x.shape[1]
    columns = p + start[0].loadings.shape[1]
    fixed = np.zeros((len(data.ys), columns))
    fixed[:, :p] = 0 if covariate_precision is None else covariate_precision
    size = (sum(data.widths) + len(data.x)) * columns
    size += sum(d * d for d in data.widths) if kind == "full" else 0
    size += len(data.x) * sum(data.widths) if data.gaps else 0
    batch = int(np.clip(_VALUES_A_BATCH // size, 1, 50))
    kept = warmup + thin * np.arange(1, draws + 1) - 1

    def chain(rng: np.random.Generator) -> tuple[Params, np.ndarray]:
        state, parts = init(start, data.n, kind, rng), []
        for done in range(0, kept[-1] + 1, batch):
            new = innovations(rng, batch, data, kind, hyper, columns - p)
            state, path = _sweeps(problem, fixed, state, new)
            wanted = kept[(done <= kept) & (kept < done + batch)] - done
            parts.append(jax.tree.map(partial(_take, wanted), path))
            advance(min(batch, kept[-1] + 1 - done))
        weights, noises, alpha = jax.tree.map(lambda *a: np.concatenate(a), *parts)
        return tuple(map(partial(ViewParams.from_weights, p=p), weights, noises)), alpha

    with jax.enable_x64(True):
        problem = pose(with_zero_rows(data, columns - p), kind, hyper)
        params, alphas = zip(*map(chain, np.random.default_rng(seed).spawn(chains)), strict=True)
    if not np.isfinite(alphas).all():
        raise FloatingPointError("the Gibbs sampler left the range of floating point")
    return stack(params), np.stack(alphas)


def _take(index: np.ndarray, values: Array) -> np.ndarray:
    return np.asarray(values)[index]
