"""Moves that leave the likelihood alone: W <- W T and U <- U T^-T, with T = [[I, 0], [B, R]].

Plain updates crawl along these directions, since W and Z each hold the other in place.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pcca.inference.arrays import Array, namespace, trailing
from pcca.inference.methods.problem import Problem
from pcca.inference.methods.updates import Statistics
from pcca.inference.parts.loadings import Loadings

_NEWTON_STEPS = 6
_NEGLIGIBLE_GAIN = 1e-3
_LARGEST_SYSTEM = 128


class Frame(NamedTuple):
    """A move T in progress, with <U'U> and each view's <W'W> as they are after it."""

    forward: Array
    inverse: Array
    logdet: Array
    uu: Array
    ww: Array

    def then(self, forward: Array, inverse: Array, logdet: Array = 0.0) -> "Frame":
        uu, ww = inverse @ self.uu @ inverse.T, forward.T @ self.ww @ forward
        return Frame(self.forward @ forward, inverse @ self.inverse, self.logdet + logdet, uu, ww)

    def scaled(self, r: np.ndarray) -> "Frame":
        """With W's latent columns times `r`."""
        r = np.append(np.ones(len(self.uu) - len(r)), r)
        return self.then(np.diag(r), np.diag(1 / r), np.log(r).sum())

    def carry(self, stats: Statistics, n: int) -> Statistics:
        """The statistics of the moved Z."""
        yu = tuple(yu @ self.inverse.T for yu in stats.yu)
        by_view = tuple(self.inverse @ uu @ self.inverse.T for uu in stats.by_view)
        return Statistics(self.uu, yu, stats.yy, stats.entropy - n * self.logdet, by_view)


def identity(uu: Array, ww: Sequence[Array]) -> Frame:
    return Frame(np.eye(len(uu)), np.eye(len(uu)), 0.0, uu, namespace(*ww).stack(ww))


def shear(
    frame: Frame, alpha: Array, source: np.ndarray, target: np.ndarray, normal: Array | None
) -> Frame:
    """U_target <- U_target - U_source B', where the target columns are latent.

    B minimises |Z - X B'|^2 + sum_mj alpha_mj |w_j + W_z b_j|^2, with X the source and Z the
    target. Given standard `normal` input, B is instead drawn with that as its energy.
    """
    xp, j, k = namespace(frame.uu, frame.ww), len(source), len(target)
    weight, ww, uu = alpha[:, source], frame.ww[:, :, target], frame.uu[source]
    blocks = xp.einsum("mj,mab->jab", weight, ww[:, target])
    hessian = uu[:, None, source, None] * np.eye(k)[:, None, :]
    hessian = (hessian + np.eye(j)[:, None, :, None] * blocks[:, :, None, :]).reshape(j * k, j * k)
    gradient = (uu[:, target] - (weight[:, :, None] * ww[:, source]).sum(axis=0)).ravel()
    if normal is not None:
        gradient = gradient + xp.linalg.cholesky(hessian) @ normal.ravel()
    eye, b = np.eye(len(frame.uu)), xp.linalg.solve(hessian, gradient).reshape(j, k)
    step = eye[:, target] @ b.T @ eye[source]
    return frame.then(eye + step, eye - step)


def shift(
    frame: Frame, alpha: Array, p: int, normal: Array | None = None, known: Sequence[dict] = ()
) -> Frame:
    """The B move: all of Z against the covariates, in blocks if they are many.

    Each of the `Known.moments` pulls on its column as one more view would.
    """
    latent, n_views = np.arange(p, len(frame.uu)), len(alpha)
    if known:
        columns, moments = zip(*(item for own in known for item in own.items()), strict=True)
        alpha = np.vstack([alpha, np.eye(len(frame.uu))[list(columns)]])
        frame = frame._replace(ww=np.concatenate([frame.ww, moments]))
    if p * len(latent) > _LARGEST_SYSTEM and normal is None and not np.ptp(alpha[:, :p], 1).any():
        return _shift_alike(frame, alpha[:, 0], p)
    size = max(1, _LARGEST_SYSTEM // len(latent), p // 8)  # each block costs products in all of U
    for start in range(0, p, size):
        stop = min(start + size, p)
        block = None if normal is None else normal[start:stop]
        frame = shear(frame, alpha, np.arange(start, stop), latent, block)
    return frame._replace(ww=frame.ww[:n_views])


def _shift_alike(frame: Frame, alpha: np.ndarray, p: int) -> Frame:
    """Under one prior for all the covariates, `shear`'s system is Sylvester's equation."""
    ww = np.tensordot(alpha, frame.ww, 1)
    values, vectors = np.linalg.eigh(ww[p:, p:])
    squares, axes = np.linalg.eigh(frame.uu[:p, :p])
    b = axes.T @ (frame.uu[:p, p:] - ww[:p, p:]) @ vectors / (squares[:, None] + values)
    step = np.pad((axes @ b @ vectors.T).T, ((p, 0), (0, len(values))))
    return frame.then(np.eye(len(step)) + step, np.eye(len(step)) - step)


def known_moments(problem: Problem, loadings: Iterable[Loadings]) -> list[dict]:
    return [own.moments(w) for own, w in zip(problem.known, loadings, strict=True) if own]


def rotate(frame: Frame, problem: Problem) -> Frame:
    """The R move, by damped Newton steps on the bound with q(alpha) at its optimum:

    f(R) = -tr(R^-1 <Z'Z> R^-T) / 2 + (D - N) log|det R|
           - sum_m (a0 + d_m / 2) sum_k log(b0 + r_k' V_m r_k / 2)
    """
    xp, p, size = namespace(frame.uu, frame.ww), problem.x.shape[1], len(frame.uu)
    priors = xp.asarray([ard.free for ard in problem.ards])
    shape, rate = priors[:, :1] + np.array(problem.widths)[:, None] / 2, priors[:, 1:]
    surplus, eye = sum(problem.widths) - problem.n, np.eye(size - p)

    def value(at: Frame) -> Array:
        norms = at.ww.diagonal(axis1=1, axis2=2)
        return surplus * at.logdet - at.uu.trace() / 2 - (shape * xp.log(rate + norms / 2)).sum()

    def newton(at: Frame) -> tuple[Array, Array]:
        s, norms = at.uu.diagonal(), at.ww.diagonal(axis1=1, axis2=2)
        alpha = shape / (rate + norms / 2)
        gradient = at.uu + surplus * eye - (at.ww * alpha[:, None, :]).sum(axis=0)
        # Each pair (E_ij, E_ji) has the curvature [[h, c], [c, h']]; make it positive definite.
        h, c = s + norms.T @ alpha, s[:, None] + s + surplus
        least = (h + h.T) / 2 - xp.hypot((h - h.T) / 2, c)
        h += xp.maximum(abs(least), 1.0) - least
        step = (h.T * gradient - c * gradient.T) / (h * h.T - c * c)
        step = xp.where(eye == 1, gradient / (2 * s), step)
        return gradient, step / max(1.0, abs(step).max())

    at, damping = Frame(eye, eye, 0.0, frame.uu[p:, p:], frame.ww[:, p:, p:]), 1.0
    height, (gradient, step) = value(at), newton(at)
    for _ in range(_NEWTON_STEPS):
        moved = at.then(*_cayley(damping * step))
        worthwhile = damping * (gradient * step).sum() > _NEGLIGIBLE_GAIN
        if (after := value(moved)) >= height:
            at, height, damping = moved, after, min(2 * damping, 1.0)
            gradient, step = newton(at)
        else:
            damping /= 3
        if not worthwhile:
            break
    forward, inverse = (np.eye(size) + trailing(block - eye, size) for block in at[:2])
    return frame.then(forward, inverse, at.logdet)


def _cayley(step: Array) -> tuple[Array, Array, Array]:
    """R = (I - E/2)^-1 (I + E/2), its inverse and its log determinant.

    This keeps a rotation orthogonal, where I + E would pay N E^4 for it.
    """
    xp, eye = namespace(step), np.eye(len(step))
    forward, inverse = 2 * xp.linalg.inv(xp.stack([eye - step / 2, eye + step / 2])) - eye
    return forward, inverse, xp.linalg.slogdet(forward)[1]
