"""What fitted parameters say of rows, given whichever cells the rows have."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from pcca.inference.arrays import LOG_2PI
from pcca.inference.linalg import alike
from pcca.inference.parts import forms
from pcca.inference.posterior import Params, ViewParams

_VALUES_A_STEP = 4_000_000


class Conditional(NamedTuple):
    """For each row, over all views' columns side by side and averaged over the draws:
    the cells' `mean` and `variance` (as given and zero, where observed), and `solved`, which is
    C^-1 (y - W_x x) on the observed cells. `log_density` is theirs under each draw."""

    mean: np.ndarray
    variance: np.ndarray
    solved: np.ndarray
    log_density: np.ndarray

    def predictive_density(self) -> np.ndarray:
        """Each row's log density, averaged over the draws."""
        return logsumexp(self.log_density, axis=0) - np.log(len(self.log_density))


def condition(draws: Params, x: np.ndarray, ys: list[np.ndarray]) -> Conditional:
    """`draws` has one leading axis; NaN marks a missing cell."""
    y, n_draws = np.hstack(ys), len(draws[0].mean)
    out = Conditional(y.copy(), np.zeros(y.shape), np.zeros(y.shape), np.zeros((n_draws, len(y))))
    missing, step = np.isnan(y), max(1, _VALUES_A_STEP // (n_draws * y.shape[1]))
    edges = np.cumsum([0, *(part.shape[1] for part in ys)])
    for group in alike(missing):
        masks = np.split(missing[group[0]], edges[1:-1])
        views = [Split(v, mask, e) for v, mask, e in zip(draws, masks, edges, strict=False)]
        precision = np.eye(draws[0].loadings.shape[-1]) + sum(v.information for v in views)
        covariance = np.linalg.inv(precision)
        logdet = np.linalg.slogdet(precision)[1] + sum(v.logdet for v in views)
        for start in range(0, len(group), step):
            _fill(out, views, covariance, logdet, x, group[start : start + step])
    return out


def each_from_the_rest(
    loadings: np.ndarray, residuals: np.ndarray, noises: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Every observed cell predicted from the rest of its row, under W W' + noise I for each of
    some `noises`. For each pattern of gaps: its rows, its observed columns, the errors
    (noise, row, column) and their variances (noise, column)."""
    missing = np.isnan(residuals)
    for rows in alike(missing):
        seen = np.flatnonzero(~missing[rows[0]])
        w, given = loadings[seen], residuals[np.ix_(rows, seen)]
        squares, axes = np.linalg.eigh(w.T @ w)
        w, inverse = w @ axes, 1 / (squares + noises[:, None])
        free = 1 - inverse @ (w**2).T
        errors = (given - (given @ w * inverse[:, None]) @ w.T) / free[:, None]
        yield rows, seen, errors, noises[:, None] / free


class Split:
    """One view's parameters, divided between observed and missing columns."""

    def __init__(self, view: ViewParams, missing: np.ndarray, start: int) -> None:
        seen, unseen = np.flatnonzero(~missing), np.flatnonzero(missing)
        self.seen, self.unseen = start + seen, start + unseen
        self.own, self.other = view.select(seen), view.select(unseen)
        self.scaled = self.own.solve_noise(self.own.loadings)
        self.information = self.own.loadings.mT @ self.scaled
        self.logdet = forms.logdet(self.own.noise) + len(seen) * LOG_2PI
        self.slope, self.left = self.other.loadings, self.other.noise_variance()
        self.cross = forms.between(view.noise, unseen, seen)
        if self.cross is not None:
            self.slope = self.slope - self.cross @ self.scaled
            self.left = self.left - np.sum(self.cross * self.own.solve_noise(self.cross.mT).mT, -1)


def _fill(
    out: Conditional,
    views: list[Split],
    covariance: np.ndarray,
    logdet: np.ndarray,
    x: np.ndarray,
    rows: np.ndarray,
) -> None:
    x = x[rows].T
    residuals = [out.mean[np.ix_(rows, v.seen)].T - v.own.fitted(x) for v in views]
    z = covariance @ sum(v.scaled.mT @ r for v, r in zip(views, residuals, strict=True))
    out.log_density[:, rows] = -logdet[:, None] / 2
    for view, residual in zip(views, residuals, strict=True):
        solved = view.own.solve_noise(residual) - view.scaled @ z
        out.log_density[:, rows] -= np.sum(residual * solved, axis=1) / 2
        out.solved[np.ix_(rows, view.seen)] = solved.mean(axis=0).T

        mean = view.other.fitted(x) + view.other.loadings @ z
        mean += 0 if view.cross is None else view.cross @ solved
        variance = view.left + np.sum(view.slope @ covariance * view.slope, axis=-1)
        out.mean[np.ix_(rows, view.unseen)] = mean.mean(axis=0).T
        out.variance[np.ix_(rows, view.unseen)] = variance.mean(axis=0) + mean.var(axis=0).T
