"""Exact moves that change which views use which factors.

Given W, alpha is known to within sqrt(2 / d) on the log scale, and given alpha so is the size of
an unused column of W. Plain updates therefore take some d sweeps for each e-fold of a column's
size. An unused column also pins the factors' axes, since any mixing would fill it.
"""

import numpy as np

from pcca.inference.linalg import TINY
from pcca.inference.methods.problem import Problem
from pcca.inference.methods.reparam import Frame
from pcca.inference.methods.updates import Given, Statistics
from pcca.inference.parts import forms
from pcca.inference.parts.gamma import Gamma

_ANGLES = 16
LEAP = 2.0  # in log alpha: a few such steps lead from an unused column to a weak one


def slide(
    stats: Statistics, given: Given, alpha: np.ndarray, p: int, rng: np.random.Generator
) -> tuple[Statistics, list[np.ndarray]]:
    """Add to each of half the factors a drawn mix of the others: z_t <- z_t - Z b.

    A view that uses factor j makes up for it, by w_j <- w_j + b_j w_t. One that has j switched
    off cannot, and lets its fit change. Each does the share of both that costs it least, which
    leaves b Gaussian. Returns the statistics and each view's W.
    """
    weights, yus = [w.copy() for w in given.means], [yu.copy() for yu in stats.yu]
    uu = np.stack([stats.uu, *map(stats.uu_of, range(len(yus)))])
    zz, k = uu[:, p:, p:], len(stats.uu) - p
    for t in p + rng.permutation(k)[: k // 2]:
        hessian, gradient, shares = zz[0].copy(), uu[0, t, p:].copy(), []
        for m, (w, yu, lam) in enumerate(zip(weights, yus, given.precisions, strict=True)):
            pull = forms.times(lam, w[:, t, None])[:, 0]
            strength, ww, own = pull @ w[:, t], w[:, t] @ w, uu[m + 1, p:]
            stiffness, misfit = alpha[m, p:] * ww[t], strength * own[:, p:].diagonal()
            shares.append(share := misfit / (misfit + stiffness + TINY))
            hessian += (strength * (1 - share))[:, None] * own[:, p:] * (1 - share)
            hessian.flat[:: k + 1] += stiffness * share**2
            gradient -= share * alpha[m, p:] * ww[p:]
            gradient -= (1 - share) * (pull @ yu[:, p:] - own @ (pull @ w))
        hessian[t - p], hessian[:, t - p], hessian[t - p, t - p] = 0, 0, 1
        b = np.linalg.solve(
            hessian, gradient + np.linalg.cholesky(hessian) @ rng.standard_normal(k)
        )
        b[t - p] = 0
        uu[:, :, t] -= uu[:, :, p:] @ b
        uu[:, t] -= b @ uu[:, p:]
        for w, yu, share in zip(weights, yus, shares, strict=True):
            w[:, p:] += w[:, t, None] * (share * b)
            yu[:, t] -= yu[:, p:] @ b
    by_view = tuple(uu[1:]) if stats.by_view else ()
    return stats._replace(uu=uu[0], yu=tuple(yus), by_view=by_view), weights


def turn(frame: Frame, problem: Problem, rng: np.random.Generator) -> Frame:
    """Rotate random pairs of factors, with alpha integrated out. Only W's prior sees the angle.

    Each is drawn from an even grid that has the present angle at a random place.
    """
    p, size = problem.x.shape[1], len(frame.uu)
    pairs = (size - p) // 2
    a, b = p + rng.permutation(size - p)[: 2 * pairs].reshape(2, pairs, 1)
    # The widest grid spans a quarter turn, which swaps the two; the narrowest suits strong factors.
    spacing = np.pi / 2 / _ANGLES * sum(problem.widths) ** -rng.uniform(0, 0.5, (pairs, 1))
    angles = spacing * (np.arange(_ANGLES) - rng.integers(_ANGLES, size=(pairs, 1)))
    first, second = frame.ww[:, a, a], frame.ww[:, b, b]
    tilt = (first - second) / 2 * np.cos(2 * angles) + frame.ww[:, a, b] * np.sin(2 * angles)
    norms = np.maximum((first + second) / 2 + np.stack([tilt, -tilt]), 0)
    shapes, rates = np.transpose([ard.free for ard in problem.ards])
    logs = np.log(rates[:, None, None] + norms / 2).sum(axis=0)
    energy = np.einsum("m,mpg->pg", shapes + np.array(problem.widths) / 2, logs)
    chosen = np.argmax(rng.gumbel(size=energy.shape) - energy, axis=1)
    angle, forward = angles[np.arange(pairs), chosen, None], np.eye(size)
    forward[a, a] = forward[b, b] = np.cos(angle)
    forward[b, a], forward[a, b] = np.sin(angle), -np.sin(angle)
    return frame.then(forward, forward.T)


def resize(
    w: np.ndarray,
    alpha: np.ndarray,
    p: int,
    prior: Gamma,
    given: tuple[np.ndarray, np.ndarray, np.ndarray],
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """A view's W and alpha, after a Metropolis step on each factor's alpha with its column of W
    integrated out. The column keeps its z-score. `given` is U'U, Y'U and the noise's precision.
    """
    (uu, yu, precision), k = given, len(alpha) - p
    taus, mixing = forms.eigen(precision)
    columns, uy = (w.T.copy(), yu.T) if mixing is None else (w.T @ mixing, yu.T @ mixing)
    taus, leap = np.broadcast_to(taus[:, 0], len(w)), LEAP * rng.standard_normal(k)
    alpha, proposed, own = alpha.copy(), alpha[p:] * np.exp(leap), uu.diagonal()[p:]
    # Given the others, an entry of the column is N(tau r v, v), where r = u_k'(y - their part).
    old, new = (1 / (a[:, None] + own[:, None] * taus) for a in (alpha[p:], proposed))
    ratio, reward = np.sqrt(new / old), taus**2 * (new - old) / 2
    needed = prior.rate * (proposed - alpha[p:]) - (prior.concentration + len(w) / 2) * leap
    needed -= np.log(ratio).sum(axis=1) + rng.standard_exponential(k)
    others = uu - np.diag(uu.diagonal())
    for i, column in enumerate(range(p, p + k)):
        r = uy[column] - others[column] @ columns
        if reward[i] @ (r * r) > needed[i]:
            r *= taus
            columns[column] = r * new[i] + ratio[i] * (columns[column] - r * old[i])
            alpha[column] = proposed[i]
    return (columns.T if mixing is None else mixing @ columns.T), alpha
