"""Maximum likelihood for PPCCA: the closed form, and the EM of supplement A."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import block_diag

from pcca.inference import updates
from pcca.inference.compress import Compressed
from pcca.inference.factors import invert
from pcca.inference.innovations import bartlett
from pcca.inference.iterate import Ascent, Stopping, ascend, best, collect
from pcca.inference.params import Params, ViewParams, stack
from pcca.inference.problem import Problem, pose
from pcca.inference.start import starts
from pcca.models.marginal import log_likelihood


class Estimate(NamedTuple):
    """W_m = [W_x W_z] and Psi_m of each view."""

    weights: tuple[Array, ...]
    noises: tuple[Array, ...]

    def params(self, p: int) -> Params:
        pairs = zip(self.weights, self.noises, strict=True)
        return tuple(ViewParams.from_weights(w, n, p) for w, n in pairs)


def closed_form(data: Compressed, k: int) -> tuple[Params, float]:
    """The estimate for two views and its log-likelihood; `data.n` must count all N rows.

    W_x is least squares, W_z = C_m A_m P^(1/2), and Psi_m = C_m - W_z W_z'.
    With k = 0, which suits any number of views, W_z is one column of zeros.
    """
    fits = data.regressions()
    bases, roots = zip(
        *(np.linalg.qr(fit.residuals / np.sqrt(data.n)) for fit in fits), strict=True
    )
    logdet = sum(2 * np.log(np.abs(np.diag(root))).sum() for root in roots)
    loadings = [np.zeros((width, 1)) for width in data.widths]
    if k > 0:
        left, rho, right = np.linalg.svd(bases[0].T @ bases[1], full_matrices=False)
        sides = zip(roots, (left, right.T), strict=True)
        loadings = [root.T @ side[:, :k] * np.sqrt(rho[:k]) for root, side in sides]
        logdet += np.log1p(-(rho[:k] ** 2)).sum()
    params = tuple(
        ViewParams(np.zeros(len(w_z)), fit.coefficients, w_z, root.T @ root - w_z @ w_z.T)
        for fit, root, w_z in zip(fits, roots, loadings, strict=True)
    )
    return params, float(-data.n / 2 * (logdet + sum(data.widths) * (np.log(2 * np.pi) + 1)))


def maximise(problem: Problem, z: Array, covariance: Array) -> Estimate:
    """The M step: W = Y'<U> S^-1, and Psi_m = (Y_m'Y_m - W_m <U>'Y_m) / N."""
    stats = updates.statistics(problem, z, covariance)
    weights = tuple(jnp.linalg.solve(stats.uu, yu.T).T for yu in stats.yu)
    residuals = map(partial(updates.scatter, stats.uu, kind="full"), stats.yu, stats.yy, weights)
    return Estimate(weights, tuple((e + e.T) / (2 * problem.n) for e in residuals))


def step(problem: Problem, state: Estimate) -> tuple[Estimate, Array]:
    """One iteration of EM, and the log-likelihood after it."""
    precisions = [invert(noise) for noise in state.noises]
    grams = [w.T @ lam @ w for w, lam in zip(state.weights, precisions, strict=True)]
    q = updates.latent(state.weights, precisions, grams, problem.x.shape[1])
    state = maximise(problem, q.mean(problem.x, problem.ys), q.covariance)
    return state, log_likelihood(problem.x, *state, problem.ys, problem.n)


@partial(jax.jit, static_argnames="limit")
def _climb(problem: Problem, z: Array, stop: Stopping, limit: int) -> tuple:
    state = maximise(problem, z, jnp.eye(z.shape[1]))
    return ascend(partial(step, problem), state, stop, limit)


def em(
    data: Compressed,
    k: int,
    n_starts: int = 1,
    seed: int = 0,
    tolerance: float = 1e-14,
    max_iterations: int = 50_000,
) -> Ascent:
    """EM for any number of views; `data.n` must count all N rows. Its state is an `Estimate`."""
    stop = Stopping(tolerance * data.n * sum(data.widths))
    guesses = [
        *starts(data, k, 1, seed, whiten=True),
        *starts(data, k, n_starts - 1, seed, whiten=True, random=True),
    ]
    with jax.enable_x64(True):
        problem = pose(data, "full", ())
        return best([collect(_climb(problem, z, stop, max_iterations)) for z in guesses])


def solve(data: Compressed, k: int) -> tuple[Params, float]:
    """The closed form where there is one, and otherwise a quick EM."""
    if len(data.ys) == 2 or k == 0:
        return closed_form(data, k)
    ascent = em(data, k, tolerance=1e-8)
    return ascent.state.params(data.x.shape[1]), float(ascent.objective[-1])


def bootstrap(data: Compressed, estimate: Params, k: int, count: int, seed: int) -> Params:
    """Estimates from `count` data sets drawn from `estimate`, in compressed form."""
    rng = np.random.default_rng(seed)
    w_z, edges = np.vstack([v.loadings for v in estimate]), np.cumsum(data.widths[:-1])
    root = np.linalg.cholesky(w_z @ w_z.T + block_diag(*(v.noise for v in estimate)))
    p, width = data.x.shape[1], len(root)
    x = np.pad(np.linalg.qr(data.x, mode="r"), ((0, width), (0, 0)))
    mean = x @ np.vstack([v.coefficients for v in estimate]).T

    def replicate() -> Params:
        rest = bartlett(rng, 1, data.n - 1 - p, width)[0]
        y = mean + np.vstack([rng.standard_normal((p, width)), rest]) @ root.T
        return solve(Compressed(x, tuple(np.split(y, edges, axis=1)), data.n), k)[0]

    return stack([replicate() for _ in range(count)])


def n_parameters(widths: tuple[int, ...], k: int) -> int:
    """What `k` shared dimensions add to independent views."""
    if len(widths) == 2:
        return k * (sum(widths) - k)
    between = (sum(widths) ** 2 - sum(d * d for d in widths)) // 2
    return min(k * sum(widths) - k * (k - 1) // 2, between)
