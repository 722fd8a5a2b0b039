"""Maximum likelihood for PPCCA: the closed form, and the EM of supplement A.

Here `data.n` counts all N rows, where a Bayesian fit counts N - 1.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pcca.inference.arrays import LOG_2PI, Array, block_diag, namespace
from pcca.inference.data.compressed import Compressed, Regression
from pcca.inference.linalg import bartlett
from pcca.inference.methods import latent, updates
from pcca.inference.methods.iterate import Ascent, Stopping, ascend, best
from pcca.inference.methods.problem import Problem, pose
from pcca.inference.methods.start import starts
from pcca.inference.methods.updates import Given, Statistics
from pcca.inference.parts import forms
from pcca.inference.parts.full import Full
from pcca.inference.posterior import PREDICTIVE_DRAWS, Draws, Params, Posterior, ViewParams, stack
from pcca.inference.spec import Climbing, Spec
from pcca.inference.threads import threads_for

_QUICK = Climbing(starts=1, tolerance=1e-8, max_iterations=50_000)
# The share of a view's variance, in any direction, that stays noise so that Psi has an inverse.
_LEAST_NOISE = 1e-6


class Estimate(NamedTuple):
    """W_m = [W_x W_z] and Psi_m of each view."""

    weights: Sequence[Array]
    noises: Sequence[Array]


def closed_form(data: Compressed, k: int) -> tuple[Params, float]:
    """The estimate for two views and its log-likelihood.

    W_x is least squares, W_z = C_m A_m P^(1/2), and Psi_m = C_m - W_z W_z'.
    With k = 0, which suits any number of views, W_z is one column of zeros.
    """
    fits = data.regressions()
    bases, roots = zip(*(np.linalg.qr(f.residuals / np.sqrt(data.n)) for f in fits), strict=True)
    logdet = sum(2 * np.log(np.abs(np.diag(root))).sum() for root in roots)
    loadings = [np.zeros((width, 1)) for width in data.widths]
    if k > 0:
        left, rho, right = np.linalg.svd(bases[0].T @ bases[1], full_matrices=False)
        sides = zip(roots, (left, right.T), strict=True)
        loadings = [root.T @ side[:, :k] * np.sqrt(rho[:k]) for root, side in sides]
        logdet += np.log1p(-(rho[:k] ** 2)).sum()
    noises = [root.T @ root - w_z @ w_z.T for root, w_z in zip(roots, loadings, strict=True)]
    value = -data.n / 2 * (logdet + sum(data.widths) * (LOG_2PI + 1))
    return _params(fits, Estimate(loadings, noises)), float(value)


def _params(fits: list[Regression], rest: Estimate) -> Params:
    views = zip(fits, *rest, strict=True)
    return tuple(ViewParams(np.zeros(len(w)), fit.coefficients, w, psi) for fit, w, psi in views)


def maximise(stats: Statistics, n: int) -> Estimate:
    """The M step: W = Y'<U> S^-1, and Psi_m = (Y_m'Y_m - W_m <U>'Y_m) / N."""
    weights = tuple(namespace(stats.uu).linalg.solve(stats.uu, yu.T).T for yu in stats.yu)
    residuals = map(partial(updates.scatter, stats.uu, noise=Full), stats.yu, stats.yy, weights)
    return Estimate(weights, tuple((e + e.T) / (2 * n) for e in residuals))


def maximise_view(problem: Problem, state: Estimate, m: int) -> Estimate:
    """The likelihood's maximum over view m and the covariance of z, without covariates.

    The other views tell of z only through some t = z + N(0, I). The covariance of [t y_m] can
    be any that exceeds diag(I, 0), so its estimate is the sample's with eigenvalues raised to that.
    """
    others, k = [j for j in range(len(problem.ys)) if j != m], state.weights[m].shape[1]
    root = block_diag(*(np.linalg.cholesky(state.noises[j]) for j in others))
    axes = np.linalg.qr(np.linalg.solve(root, np.vstack([state.weights[j] for j in others])))[0]
    t = np.hstack([problem.ys[j] for j in others]) @ np.linalg.solve(root.T, axes)
    least = _LEAST_NOISE * problem.yy[m] / problem.n
    floor = block_diag(np.eye(k), np.linalg.cholesky(least))
    white = np.linalg.solve(floor, np.hstack([t, problem.ys[m]]).T)
    values, vectors = np.linalg.eigh(white @ white.T / problem.n)
    excess = floor @ np.linalg.qr((vectors * np.sqrt(np.maximum(values - 1, 0))).T)[1].T
    edges = np.cumsum([problem.widths[j] for j in others[:-1]], dtype=int)
    weights, noises = np.split(root @ axes @ excess[:k, :k], edges), list(state.noises)
    noises[m] = least + excess[k:, k:] @ excess[k:, k:].T
    return Estimate([*weights[:m], excess[k:, :k], *weights[m:]], noises)


def step(problem: Problem, state: Estimate) -> tuple[Estimate, float]:
    """One iteration of EM, and the log-likelihood after it.

    Past two views the maximum often has a singular Psi, towards which EM alone crawls for ever,
    so each view is then maximised in turn (ECME; Liu and Rubin, 1994).
    """
    state = maximise(latent.expect(problem, Given.values(*state)), problem.n)
    for m in range(len(problem.ys)) if len(problem.ys) > 2 else ():
        state = maximise_view(problem, state, m)
    return state, updates.log_likelihood(problem, *state)


def em(data: Compressed, k: int, how: Climbing = _QUICK, seed: int = 0, init: Any = None) -> Ascent:
    """EM for any number of views, on what least squares leaves. Its state is `Params`."""
    fits = data.regressions()
    data = Compressed(data.x[:, :0], tuple(fit.residuals for fit in fits), data.n)
    problem, stop = pose(data, Full, ()), Stopping(how.tolerance * data.n * sum(data.widths))
    guesses = [*starts(data, k, 1, seed, whiten=True)]
    guesses += starts(data, k, how.starts - 1, seed, whiten=True, random=True)
    states = [maximise(updates.statistics(problem, z, np.eye(k)), data.n) for z in guesses]
    if init:
        noises = [forms.times(view.noise, np.eye(len(view.mean))) for view in init.point]
        states = [Estimate(init.loadings(k), noises)]
    top = best([ascend(partial(step, problem), one, stop, how.max_iterations) for one in states])
    return top._replace(state=_params(fits, top.state))


def solve(data: Compressed, k: int) -> tuple[Params, float]:
    """The closed form where there is one, and otherwise a quick EM."""
    if len(data.ys) == 2 or k == 0:
        return closed_form(data, k)
    ascent = em(data, k)
    return ascent.state, float(ascent.objective[-1])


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
        w_z, p, width = np.vstack([v.loadings for v in self.estimate]), len(self.x), sum(widths)
        covariance = w_z @ w_z.T + block_diag(*(view.noise for view in self.estimate))
        root, x = np.linalg.cholesky(covariance), np.pad(self.x, ((0, width), (0, 0)))
        mean = x @ np.vstack([v.coefficients for v in self.estimate]).T

        def replicate() -> Params:
            rest = bartlett(rng, self.n - 1 - p, width)
            y = mean + np.vstack([rng.standard_normal((p, width)), rest]) @ root.T
            ys = tuple(np.split(y, np.cumsum(widths[:-1]), axis=1))
            return solve(Compressed(x, ys, self.n), self.k)[0]

        with threads_for(width**2):
            return stack([replicate() for _ in range(count)])

    def predictive(self) -> Params:
        return self._replicates(min(PREDICTIVE_DRAWS, self.n_draws))

    def draws(self) -> Draws:
        return Draws(self._replicates(self.n_draws), "parametric bootstrap", {}, {}, {}).in_chains()


def fit(data: Compressed, spec: Spec, k: int) -> Posterior:
    """By the closed form if the method is "exact", and otherwise by EM."""
    if spec.method == "exact" or k == 0:
        point, value = closed_form(data, k)
        objective, converged = np.array([value]), True
    else:
        point, objective, converged = em(data, k, spec.climbing, spec.seed, spec.init)
    wanted = 1000 if len(data.ys) == 2 else 200  # with more views, each takes a run of EM
    count = spec.sampling.draws or spec.affordable_draws(data.widths, data.x.shape[1] + k, wanted)
    bootstrap = Bootstrap(point, np.linalg.qr(data.x).R, data.n, k, count, spec.seed)
    return Posterior(point, bootstrap, k, objective, converged)
