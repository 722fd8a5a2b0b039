"""What fitted parameters say of rows, given whichever cells the rows have."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pcca.inference.arrays import LOG_2PI
from pcca.inference.data.compressed import by_pattern, by_row
from pcca.inference.data.sample import uncentred
from pcca.inference.linalg import alike
from pcca.inference.methods import latent
from pcca.inference.methods.problem import Problem, chunked, pose
from pcca.inference.methods.updates import Given
from pcca.inference.parts import forms
from pcca.inference.parts.cells import through
from pcca.inference.parts.diagonal import Diagonal
from pcca.inference.posterior import Params, ViewParams


class Conditional(NamedTuple):
    """For each row, over all views' columns side by side and averaged over the draws:
    the cells' `mean` and `variance` (as given and zero, where observed), and `solved`, which is
    C^-1 (y - W_x x) on the observed cells. `log_density` is theirs under each draw."""

    mean: np.ndarray
    variance: np.ndarray
    solved: np.ndarray
    log_density: np.ndarray


class Under(NamedTuple):
    """Some rows under one set of parameters: their q(z), and `Conditional`'s parts by view."""

    z: latent.Rows
    means: list[np.ndarray]
    variances: list[np.ndarray]
    solved: list[np.ndarray]
    log_density: np.ndarray


def posed(x: np.ndarray, ys: Sequence[np.ndarray], each_row: bool = False) -> Problem:
    """Rows with NaN in their gaps, by pattern or with `each_row` as its own."""
    return pose((by_row if each_row else by_pattern)(uncentred(x, ys)), Diagonal, ())


def under(problem: Problem, params: Params, prior: tuple | None = None) -> Under:
    """`prior` is as for `latent.condition`; the density is then that at z's mean."""
    gaps = problem.gaps
    assert gaps is not None
    given = Given.values([view.weights(1) for view in params], [view.noise for view in params])
    z = latent.condition(problem, gaps, given, prior)
    u, covariance = np.hstack([problem.x, z.mean]), z.covariance
    out, constant = Under(z, [], [], [], -np.sum(z.mean**2, axis=1) / 2), z.logdet
    for m, (view, cells, y, w, lam, _) in enumerate(
        zip(params, z.views, problem.ys, *given, strict=True)
    ):
        present, mean = gaps.present[m], u @ w.T
        residual = (cells.filled(y, u, w) - mean) * present[gaps.pattern, None]
        out.solved.append(forms.times(lam, residual.T).T)
        out.log_density[:] -= np.einsum("nd,nd->n", residual, out.solved[-1]) / 2
        whole = forms.logdet(view.noise) + len(w) * LOG_2PI
        constant = constant - present * whole / 2 + cells.entropy - cells.holes.mask.sum(axis=1) / 2
        variance = cells.variances(covariance)
        if (absent := present == 0).any():
            variance[absent] = view.noise_variance() + through(view.loadings, covariance[absent])
        out.means.append(mean + residual)
        out.variances.append(variance[gaps.pattern])
    return out._replace(log_density=out.log_density + constant[gaps.pattern])


def each(draws: Params) -> Iterator[Params]:
    """Of flat draws."""
    return zip(*(map(ViewParams, *view) for view in draws), strict=True)


def condition(draws: Params, x: np.ndarray, ys: list[np.ndarray]) -> Conditional:
    """`draws` has one leading axis; NaN marks a missing cell."""
    y, count, whole = np.hstack(ys), len(draws[0].mean), chunked(posed(x, ys))
    mean, variance, solved = np.zeros((3, *y.shape))
    out = Conditional(mean, variance, solved, np.zeros((count, len(y))))
    for rows, problem in whole.chunks or [(slice(None), whole)]:
        for at, params in enumerate(each(draws)):
            one = under(problem, params)
            # Welford's update, since the means' spread is small beside the means.
            step = np.hstack(one.means) - out.mean[rows]
            out.mean[rows] += step / (at + 1)
            out.variance[rows] += (np.hstack(one.variances) + step**2 * (at / (at + 1))) / count
            out.solved[rows] += np.hstack(one.solved) / count
            out.log_density[at, rows] = one.log_density
    gaps = np.isnan(y)
    return Conditional(np.where(gaps, out.mean, y), out.variance * gaps, out.solved * ~gaps, out[3])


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
