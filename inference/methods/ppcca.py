"""Maximum likelihood for PPCCA: the closed form, and the EM of supplement A.

Here `data.n` counts all N rows, where a Bayesian fit counts N - 1.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from pcca.inference.arrays import LOG_2PI, Array, namespace
from pcca.inference.data.compressed import Compressed
from pcca.inference.linalg import bartlett
from pcca.inference.methods import latent, updates
from pcca.inference.methods.iterate import Ascent, Stopping, ascend, best
from pcca.inference.methods.problem import Problem, pose
from pcca.inference.methods.start import starts
from pcca.inference.methods.updates import Given, Statistics
from pcca.inference.parts.full import Full
from pcca.inference.posterior import (
    PREDICTIVE_DRAWS,
    Draws,
    Params,
    Posterior,
    ViewParams,
    independent,
    stack,
)
from pcca.inference.spec import Climbing, Spec

_QUICK = Climbing(starts=1, tolerance=1e-8, max_iterations=50_000)


class Estimate(NamedTuple):
    """W_m = [W_x W_z] and Psi_m of each view."""

    weights: tuple[Array, ...]
    noises: tuple[Array, ...]

    def params(self, p: int) -> Params:
        return tuple(ViewParams.from_weights(w, n, p) for w, n in zip(*self, strict=True))


def closed_form(data: Compressed, k: int) -> tuple[Params, float]:
    """The estimate for two views and its log-likelihood.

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
    return params, float(-data.n / 2 * (logdet + sum(data.widths) * (LOG_2PI + 1)))


def maximise(stats: Statistics, n: int) -> Estimate:
    """The M step: W = Y'<U> S^-1, and Psi_m = (Y_m'Y_m - W_m <U>'Y_m) / N."""
    weights = tuple(namespace(stats.uu).linalg.solve(stats.uu, yu.T).T for yu in stats.yu)
    residuals = map(partial(updates.scatter, stats.uu, noise=Full), stats.yu, stats.yy, weights)
    return Estimate(weights, tuple((e + e.T) / (2 * n) for e in residuals))


def step(problem: Problem, state: Estimate) -> tuple[Estimate, float]:
    """One iteration of EM, and the log-likelihood after it."""
    state = maximise(latent.expect(problem, Given.values(*state)), problem.n)
    return state, updates.log_likelihood(problem, *state)


def em(data: Compressed, k: int, how: Climbing = _QUICK, seed: int = 0) -> Ascent:
    """EM for any number of views. Its state is an `Estimate`."""
    problem, stop = pose(data, Full, ()), Stopping(how.tolerance * data.n * sum(data.widths))
    guesses = [
        *starts(data, k, 1, seed, whiten=True),
        *starts(data, k, how.starts - 1, seed, whiten=True, random=True),
    ]
    states = (maximise(updates.statistics(problem, z, np.eye(k)), data.n) for z in guesses)
    return best([ascend(partial(step, problem), one, stop, how.max_iterations) for one in states])


def solve(data: Compressed, k: int) -> tuple[Params, float]:
    """The closed form where there is one, and otherwise a quick EM."""
    if len(data.ys) == 2 or k == 0:
        return closed_form(data, k)
    ascent = em(data, k)
    return ascent.state.params(data.x.shape[1]), float(ascent.objective[-1])


class Bootstrap(NamedTuple):
    """Estimates from data sets drawn from `estimate`, for covariates with the cross-products
    of the square `x`."""

    estimate: Params
    x: np.ndarray
    n: int
    k: int
    n_draws: int
    seed: int

    def _replicates(self, count: int) -> Params:
        rng, widths = np.random.default_rng(self.seed), [len(v.mean) for v in self.estimate]
        w_z, edges = np.vstack([v.loadings for v in self.estimate]), np.cumsum([0, *widths])
        covariance, p, width = w_z @ w_z.T, len(self.x), len(w_z)
        for view, start, stop in zip(self.estimate, edges, edges[1:], strict=False):
            covariance[start:stop, start:stop] += view.noise
        root, x = np.linalg.cholesky(covariance), np.pad(self.x, ((0, width), (0, 0)))
        mean = x @ np.vstack([v.coefficients for v in self.estimate]).T

        def replicate() -> Params:
            rest = bartlett(rng, self.n - 1 - p, width)
            y = mean + np.vstack([rng.standard_normal((p, width)), rest]) @ root.T
            return solve(Compressed(x, tuple(np.split(y, edges[1:-1], 1)), self.n), self.k)[0]

        return stack([replicate() for _ in range(count)])

    def predictive(self) -> Params:
        return self._replicates(min(PREDICTIVE_DRAWS, self.n_draws))

    def draws(self) -> Draws:
        return independent(
            Draws(self._replicates(self.n_draws), "parametric bootstrap", {}, {}, {})
        )


def fit(data: Compressed, spec: Spec, k: int) -> Posterior:
    """By the closed form if the method is "exact", and otherwise by EM."""
    if spec.method == "exact" or k == 0:
        point, value = closed_form(data, k)
        objective, converged = np.array([value]), True
    else:
        state, objective, converged = em(data, k, spec.climbing, spec.seed)
        point = state.params(data.x.shape[1])
    wanted = 1000 if len(data.ys) == 2 else 200  # with more views, each takes a run of EM
    count = spec.sampling.draws or spec.affordable_draws(data.widths, data.x.shape[1] + k, wanted)
    bootstrap = Bootstrap(point, np.linalg.qr(data.x, mode="r"), data.n, k, count, spec.seed)
    return Posterior(point, bootstrap, k, objective, converged)
