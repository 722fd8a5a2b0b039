"""Moves that leave the likelihood alone: W <- W T and U <- U T^-T, with T = [[I, 0], [B, R]].

Plain updates crawl along these directions, since W and Z each hold the other in place.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from pcca.inference.factors import Statistics, inverse_root
from pcca.inference.problem import Problem

_NEWTON_STEPS = 6
_NEGLIGIBLE_GAIN = 1e-3
_LARGEST_SYSTEM = 512


class Frame(NamedTuple):
    """A move T in progress, with <U'U> and each view's <W'W> as they are after it."""

    forward: Array
    inverse: Array
    logdet: Array
    uu: Array
    ww: Array

    def then(self, forward: Array, inverse: Array, logdet: Array | float = 0.0) -> "Frame":
        uu, ww = inverse @ self.uu @ inverse.T, forward.T @ self.ww @ forward
        return Frame(self.forward @ forward, inverse @ self.inverse, self.logdet + logdet, uu, ww)

    def carry(self, stats: Statistics, n: Array) -> Statistics:
        """The statistics of the moved Z."""
        yu = tuple(yu @ self.inverse.T for yu in stats.yu)
        by_view = tuple(self.inverse @ uu @ self.inverse.T for uu in stats.by_view)
        return Statistics(self.uu, yu, stats.yy, stats.entropy - n * self.logdet, by_view)


def identity(uu: Array, ww: Sequence[Array]) -> Frame:
    return Frame(jnp.eye(len(uu)), jnp.eye(len(uu)), jnp.zeros(()), uu, jnp.stack(ww))


def shear(frame: Frame, alpha: Array, source: Array, target: Array, normal: Array | None) -> Frame:
    """U_target <- U_target - U_source B', where the target columns are latent.

    B minimises |Z - X B'|^2 + sum_mj alpha_mj |w_j + W_z b_j|^2, with X the source and Z the
    target. Given standard `normal` input, B is instead drawn with that as its energy.
    """
    (j,), (k,) = source.shape, target.shape
    weight, ww = alpha[:, source], frame.ww[:, :, target]
    blocks = jnp.einsum("mj,mab->jab", weight, ww[:, target])
    hessian = jnp.kron(frame.uu[source][:, source], jnp.eye(k))
    hessian += (jnp.eye(j)[:, None, :, None] * blocks[:, :, None, :]).reshape(j * k, j * k)
    gradient = frame.uu[source][:, target] - jnp.sum(weight[:, :, None] * ww[:, source], axis=0)

    root = jnp.linalg.cholesky(hessian, symmetrize_input=False)
    half = solve_triangular(root, gradient.ravel(), lower=True)
    half = half if normal is None else half + normal.ravel()
    b = solve_triangular(root, half, lower=True, trans=1).reshape(j, k)

    eye = jnp.eye(len(frame.uu))
    step = eye[:, target] @ b.T @ eye[source]
    return frame.then(eye + step, eye - step)


def shift(frame: Frame, alpha: Array, p: int, normal: Array | None = None) -> Frame:
    """The B move: all of Z against the covariates, in blocks if they are many."""
    latent = jnp.arange(p, len(frame.uu))
    size = max(1, _LARGEST_SYSTEM // len(latent))
    for start in range(0, p, size):
        stop = min(start + size, p)
        block = None if normal is None else normal[start:stop]
        frame = shear(frame, alpha, jnp.arange(start, stop), latent, block)
    return frame


def rotate(frame: Frame, problem: Problem) -> Frame:
    """The R move, by damped Newton steps on the bound with q(alpha) at its optimum:

    f(R) = -tr(R^-1 <Z'Z> R^-T) / 2 + (D - N) log|det R|
           - sum_m (a0 + d_m / 2) sum_k log(b0 + r_k' V_m r_k / 2)
    """
    p = problem.x.shape[1]
    widths = jnp.stack(problem.widths)
    shape = (jnp.stack([h.ard_shape for h in problem.hyper]) + widths / 2)[:, None]
    rate = jnp.stack([h.ard_rate for h in problem.hyper])[:, None]
    surplus = widths.sum() - problem.n
    eye = jnp.eye(len(frame.uu) - p)

    def value(at: Frame) -> Array:
        norms = jnp.diagonal(at.ww, axis1=1, axis2=2)
        return (
            surplus * at.logdet - jnp.trace(at.uu) / 2 - jnp.sum(shape * jnp.log(rate + norms / 2))
        )

    def newton(search: _Search) -> _Search:
        at = search.frame
        s, norms = jnp.diag(at.uu), jnp.diagonal(at.ww, axis1=1, axis2=2)
        alpha = shape / (rate + norms / 2)
        gradient = at.uu + surplus * eye - jnp.sum(at.ww * alpha[:, None, :], axis=0)
        # Each pair (E_ij, E_ji) has the curvature [[h, c], [c, h']]; make it positive definite.
        h, c = s[None, :] + norms.T @ alpha, s[:, None] + s[None, :] + surplus
        least = (h + h.T) / 2 - jnp.hypot((h - h.T) / 2, c)
        h += jnp.maximum(jnp.abs(least), 1.0) - least
        step = (h.T * gradient - c * gradient.T) / (h * h.T - c * c)
        step = jnp.where(eye == 1, gradient / (2 * s[None, :]), step)
        step *= search.damping / jnp.maximum(1.0, jnp.abs(step).max())

        moved = at.then(*_cayley(step))
        after = value(moved)
        better = after >= search.value
        return _Search(
            Frame(*(jnp.where(better, new, old) for new, old in zip(moved, at, strict=True))),
            jnp.where(better, after, search.value),
            jnp.where(better, jnp.minimum(2 * search.damping, 1), search.damping / 3),
            jnp.where(jnp.sum(gradient * step) > _NEGLIGIBLE_GAIN, search.left - 1, 0),
        )

    start = Frame(eye, eye, jnp.zeros(()), frame.uu[p:, p:], frame.ww[:, p:, p:])
    search = _Search(start, value(start), jnp.ones(()), jnp.array(_NEWTON_STEPS))
    block = lax.while_loop(lambda at: at.left > 0, newton, search).frame
    whole = jnp.eye(len(frame.uu)).at[p:, p:]
    return frame.then(whole.set(block.forward), whole.set(block.inverse), block.logdet)


class _Search(NamedTuple):
    frame: Frame
    value: Array
    damping: Array
    left: Array


def _cayley(step: Array) -> tuple[Array, Array, Array]:
    """R = (I - E/2)^-1 (I + E/2), its inverse and its log determinant.

    This keeps a rotation orthogonal, where I + E would pay N E^4 for it.
    """
    eye = jnp.eye(len(step))
    halves = jnp.stack([eye - step / 2, eye + step / 2])
    roots, logdets = inverse_root(halves.mT @ halves)
    forward, inverse = 2 * roots @ (halves @ roots).mT - eye[None]
    return forward, inverse, logdets[0] - logdets[1]
