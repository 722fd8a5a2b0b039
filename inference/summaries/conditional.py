"""What fitted parameters say of rows, given whichever cells the rows have."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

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
from pcca.inference.threads import side_by_side

_CELLS, _FEWEST = 250_000, 200  # of a run of rows: in cache, yet outweighing the parameters
Moments = tuple[np.ndarray, np.ndarray]


def posed(x: np.ndarray, ys: Sequence[np.ndarray], each_row: bool = False) -> Problem:
    """Rows with NaN in their gaps, by pattern or with `each_row` as its own."""
    return pose((by_row if each_row else by_pattern)(uncentred(x, ys)), Diagonal, ())


class Under:
    """Some rows under one set of parameters, with their q(z).

    `prior` is as for `latent.condition`; the density is then that at z's mean.
    """

    def __init__(self, problem: Problem, params: Params, prior: tuple | None = None) -> None:
        assert problem.gaps is not None
        self.gaps, self.ys, self.params = problem.gaps, problem.ys, params
        self.given = Given.values([v.weights(1) for v in params], [v.noise for v in params])
        self.z = latent.condition(problem, self.gaps, self.given, prior)
        self.u = np.hstack([problem.x, self.z.mean])

    def moments(self, m: int) -> Moments:
        """The means and variances of a view's cells: as given and zero, where observed."""
        view, cells, w, pattern = self.params[m], self.z.views[m], self.given.means[m], self.gaps[2]
        mean, variance = cells.filled(self.ys[m], self.u, w), cells.variances(self.z.covariance)
        if (absent := self.gaps.present[m] == 0).any():
            mean, spread = mean + absent[pattern, None] * self.u @ w.T, self.z.covariance[absent]
            variance = variance.copy()
            variance[absent] = view.noise_variance() + through(view.loadings, spread)
        return mean, variance[pattern]

    def residuals(self, m: int) -> tuple[np.ndarray, np.ndarray]:
        """A view's, and those over its noise, which are C^-1 (y - W_x x) on the observed cells."""
        w = self.given.means[m]
        left = self.z.views[m].filled(self.ys[m], self.u, w) - self.u @ w.T
        left *= self.gaps.present[m][self.gaps.pattern, None]
        return left, forms.times(self.given.precisions[m], left.T).T

    def log_density(self) -> np.ndarray:
        """Of each row's observed cells."""
        squares, constant = np.sum(self.z.mean**2, axis=1), self.z.logdet
        for m, (view, cells) in enumerate(zip(self.params, self.z.views, strict=True)):
            squares += np.einsum("nd,nd->n", *self.residuals(m))
            whole = self.gaps.present[m] * (forms.logdet(view.noise) + len(view.mean) * LOG_2PI)
            constant = constant + cells.entropy - (whole + cells.holes.mask.sum(axis=1)) / 2
        return constant[self.gaps.pattern] - squares / 2


def each(draws: Params) -> Iterator[Params]:
    """Of flat draws."""
    return zip(*(map(ViewParams, *view) for view in draws), strict=True)


def mixture(parts: Iterable[Sequence[Moments]]) -> list[Moments]:
    """Each view's moments over equal parts, by Welford's update: the means' spread is small."""
    rest = iter(parts)
    out = list(next(rest))
    for count, part in enumerate(rest, 2):
        for m, ((mean, variance), (one, own)) in enumerate(zip(out, part, strict=True)):
            step = (one - mean) / count
            out[m] = mean + step, variance + (own - variance) / count + (count - 1) * step**2
    return out


def _by_rows(
    function: Callable[[Problem], list[np.ndarray]], x: np.ndarray, ys: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Its arrays, which have a row for each row, from a run of rows at a time."""
    width = sum(y.shape[1] for y in ys)
    size = max(_CELLS // width, _FEWEST)

    def of_run(start: int) -> list[np.ndarray]:
        run = slice(start, start + size)
        if not (whole := chunked(posed(x[run], [y[run] for y in ys]))).chunks:
            return function(whole)
        rows, problems = zip(*whole.chunks, strict=True)
        back = np.argsort(np.concatenate(rows))
        return [np.concatenate(own)[back] for own in zip(*map(function, problems), strict=True)]

    runs = side_by_side(of_run, range(0, len(x), size), size * width)
    return runs[0] if len(runs) == 1 else list(map(np.concatenate, zip(*runs, strict=True)))


def moments(draws: Params, x: np.ndarray, ys: Sequence[np.ndarray]) -> list[Moments]:
    """Of each view's cells over some flat draws: as given and zero, where they are not NaN."""
    out = [(y, np.zeros(y.shape)) for y in ys]
    wanted = [m for m, y in enumerate(ys) if np.isnan(y).any()]

    def of_rows(problem: Problem) -> list[np.ndarray]:
        every = (Under(problem, params) for params in each(draws))
        return [*chain(*mixture(list(map(own.moments, wanted)) for own in every))]

    found = _by_rows(of_rows, x, ys) if wanted else []
    for m, mean, variance in zip(wanted, found[::2], found[1::2], strict=True):
        out[m] = mean, variance
    return out


def log_density(draws: Params, x: np.ndarray, ys: Sequence[np.ndarray]) -> np.ndarray:
    """(draw, row): of the cells that are not NaN."""
    return np.stack(
        _by_rows(lambda rows: [Under(rows, one).log_density() for one in each(draws)], x, ys)
    )


def projected(
    params: Params, x: np.ndarray, ys: Sequence[np.ndarray], loadings: Sequence[np.ndarray]
) -> np.ndarray:
    """The expected values of unit factors with these loadings, given the cells that are not NaN."""

    def of_rows(problem: Problem) -> list[np.ndarray]:
        own = Under(problem, params)
        return [np.sum([own.residuals(m)[1] @ w for m, w in enumerate(loadings)], axis=0)]

    return _by_rows(of_rows, x, ys)[0]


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
