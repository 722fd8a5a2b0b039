"""The E step: the joint distribution of each row's z and its missing values.

The other updates need only the moments of the completed rows, so they never ask about gaps.
A view that a row lacks altogether is left out of that row. Filling it in would slow the sampler,
and would make mean-field shrink the view's loadings.
"""

from typing import NamedTuple

import numpy as np

from pcca.inference.arrays import (
    LOG_2PI,
    Array,
    inverse_root,
    namespace,
    side_by_side,
    trailing,
    triangle_of,
)
from pcca.inference.data.compressed import SCARCE, Compressed, Gaps, regress
from pcca.inference.linalg import bartlett
from pcca.inference.methods import updates
from pcca.inference.methods.problem import Patterns, Problem
from pcca.inference.methods.updates import Given, Statistics
from pcca.inference.parts import forms
from pcca.inference.parts.cells import Cells, Covariances, by_pattern, missing_cells


class Rows(NamedTuple):
    """z ~ N(mean, root @ root') with a root for each pattern, and each view's missing cells."""

    mean: Array
    root: Array
    covariance: Array
    logdet: Array
    views: list[Cells]


def condition(problem: Problem, gaps: Patterns, given: Given, prior: tuple | None = None) -> Rows:
    """`prior` is the precision and the linear term of z before these views, if not N(0, I)'s."""
    p, views, terms = problem.x.shape[1], [], []
    precision, linear = prior or (np.eye(len(given.grams[0]) - p), 0.0)
    i, j, place = triangle_of(precision.shape[-1])
    for y, holes, present, w, lam, gram in zip(problem.ys, *gaps[:2], *given, strict=True):
        view = missing_cells(holes, w[:, p:], lam)
        mask, lost = view.lost()
        terms += [
            (present[:, None], gram[None, p + i, p + j]),
            *[(mask, -lost)] * (mask is not None),
        ]
        precision = precision - lost if mask is None else precision
        linear += view.filled(y, problem.x, w[:, :p]) @ forms.times(lam, w[:, p:])
        linear -= present[gaps.pattern, None] * problem.x @ gram[:p, p:]
        views.append(view)
    if terms:  # one product for all the views, since writing each pattern's matrix is what costs
        xp, (weights, matrices) = namespace(linear), zip(*terms, strict=True)
        summed = xp.concat(weights, axis=1) @ xp.concat(matrices)
        precision = precision + xp.take(summed, place, axis=1)
    root, logdet = inverse_root(precision)
    covariance = root @ root.mT
    return Rows(by_pattern(covariance, gaps.pattern, linear), root, covariance, logdet, views)


def _second_moments(gaps: Patterns, u: Array, covariance: Array) -> list[Array]:
    """<U'U> over all rows, then over those with each view, given a covariance for each pattern."""

    def over(patterns: np.ndarray) -> Array:
        spread = namespace(covariance).tensordot(gaps.counts * patterns, covariance, 1)
        return (patterns[gaps.pattern, None] * u).T @ u + trailing(spread, u.shape[1])

    every = over(np.ones(len(gaps.counts)))
    return [every, *(every if present.all() else over(present) for present in gaps.present)]


def _alone(problem: Problem, gaps: Patterns, m: int, scarce: np.ndarray) -> tuple[Array, Array]:
    """A view and its squares, with the missing cells of `scarce` columns as their own regressions
    on the covariates have them. At their means, such columns would long keep effects and a noise
    of next to nothing."""
    holes, y, noise = gaps.holes[m], problem.ys[m].copy(), problem.noises[m]
    cells, totals = holes.cells[:, scarce], holes.totals[scarce, 0]
    missing = (cells > 0) | (gaps.present[m][gaps.pattern, None] == 0)
    own = regress(problem.x, y[:, scarce], missing, problem.rows[m] - totals)
    y[:, scarce] += cells * (problem.x @ own.coefficients.T)
    spread = np.zeros((y.shape[1], 1))
    spread[scarce, 0] = totals * own.scale() ** 2
    ones = np.eye(len(spread)) if noise.correlated else np.ones(spread.shape)
    return y, noise.outer(y.T, y.T) + noise.outer(spread * ones, ones)


def guess(problem: Problem, z: Array, covariance: Array) -> Statistics:
    """The statistics of a starting value for Z."""
    if problem.gaps is None:
        return updates.statistics(problem, z, covariance)
    ys, yy = ([*own] for own in (problem.ys, problem.yy))
    for m, holes in enumerate(problem.gaps.holes):
        if (scarce := holes.totals[:, 0] > (1 - SCARCE) * problem.rows[m]).any():
            ys[m], yy[m] = _alone(problem, problem.gaps, m, scarce)
    stats = updates.statistics(problem._replace(ys=tuple(ys), yy=tuple(yy)), z, covariance)
    u, each = np.hstack([problem.x, z]), np.tile(covariance, (len(problem.gaps.counts), 1, 1))
    return stats._replace(by_view=tuple(_second_moments(problem.gaps, u, each)[1:]))


def expect(problem: Problem, given: Given) -> Statistics:
    """The statistics under the best q(z, missing cells)."""
    p, gaps = problem.x.shape[1], problem.gaps
    if gaps is None:
        q = updates.latent(given, p)
        return updates.statistics(problem, q.mean(problem.x, problem.ys), q.covariance)
    if problem.chunks:
        size = len(problem.x) * (sum(problem.widths) + len(given.grams[0]) ** 2)
        each = side_by_side(
            lambda chunk: expect(chunk[1], given), problem.chunks, size / len(problem.chunks)
        )
        uu, yu, yy, entropy, by_view = zip(*each, strict=True)
        totals = (tuple(map(sum, zip(*each, strict=True))) for each in (yu, yy, by_view))
        return Statistics(sum(uu), next(totals), next(totals), sum(entropy), next(totals))
    return moments(problem, gaps, given, condition(problem, gaps, given))


def moments(problem: Problem, gaps: Patterns, given: Given, rows: Rows) -> Statistics:
    p = problem.x.shape[1]
    xp, z = namespace(rows.mean), Covariances(rows.covariance, gaps.counts)
    u = xp.concat([problem.x, rows.mean], axis=1)
    uu, *by_view = _second_moments(gaps, u, z.each)
    entropy = gaps.counts @ (rows.logdet + (len(uu) - p) * (LOG_2PI + 1) / 2)
    yus, yys = [], []
    for m, (view, y, w) in enumerate(zip(rows.views, problem.ys, given.means, strict=True)):
        whole, noise = view.filled(y, u, w).T, problem.noises[m]
        yz, yy = view.spread(z, noise)
        yus.append(whole @ u + yz @ np.eye(len(uu))[p:])
        yys.append(noise.outer(whole, whole) + yy)
        entropy += gaps.counts @ view.entropy
    return Statistics(uu, tuple(yus), tuple(yys), entropy, tuple(by_view))


def draw(problem: Problem, given: Given, rng: np.random.Generator) -> Statistics:
    """The statistics of one draw. The data must have come through `with_zero_rows`.

    The rows that compression left out are zero, so they add only a Wishart draw to the
    cross-products. A few rows from Bartlett's decomposition stand for them.
    """
    p, gaps = problem.x.shape[1], problem.gaps
    k = len(given.grams[0]) - p
    if gaps is None:
        q = updates.latent(given, p)
        root = np.linalg.cholesky(q.covariance).T
        z = q.mean(problem.x, problem.ys) + rng.standard_normal((len(problem.x), k)) @ root
        unseen = bartlett(rng, problem.n - len(z), k) @ root
        return updates.statistics(problem, z, unseen.T @ unseen / problem.n)
    rows = condition(problem, gaps, given)
    normal, *cells = np.split(_normals(gaps, k, rng), np.cumsum([k, *problem.widths[:-1]]), axis=1)
    u = np.hstack([problem.x, rows.mean + by_pattern(rows.root, gaps.pattern, normal)])
    completed = [
        (view.filled(y, u, w) + view.noise(own)).T
        for view, y, own, w in zip(rows.views, problem.ys, cells, given.means, strict=True)
    ]
    squares = tuple(noise.outer(y, y) for noise, y in zip(problem.noises, completed, strict=True))
    uu, *by_view = _second_moments(gaps, u, np.zeros_like(rows.root))
    return Statistics(uu, tuple(y @ u for y in completed), squares, 0.0, tuple(by_view))


def _normals(gaps: Patterns, k: int, rng: np.random.Generator) -> np.ndarray:
    """Standard normals for each row's z and missing cells, and Bartlett's for the zero rows."""
    unknown = np.hstack([np.ones((len(gaps.counts), k)), *(own.mask for own in gaps.holes)]) > 0
    cells = unknown[gaps.pattern]
    out = np.zeros(cells.shape)
    out[cells] = rng.standard_normal(cells.sum())
    stand_ins = np.bincount(gaps.pattern)
    for number in np.flatnonzero(gaps.counts > stand_ins):
        size = unknown[number].sum()
        rows = np.flatnonzero(gaps.pattern == number)[-size:]
        df = gaps.counts[number] - stand_ins[number] + size
        out[np.ix_(rows, unknown[number])] = bartlett(rng, df, size)
    return out


def with_zero_rows(data: Compressed, k: int) -> Compressed:
    """For each compressed pattern, a zero row for each unknown in a row, or each row left out."""
    if data.gaps is None:
        return data
    missing, pattern, counts = data.gaps
    holes = zip(missing, data.gaps.present(), strict=True)
    unknowns = k + sum(mask.sum(axis=1) * present for mask, present in holes)
    left_out = np.maximum(counts - np.bincount(pattern), 0)
    extra = np.repeat(np.arange(len(counts)), np.minimum(unknowns, left_out))
    x, *ys = (np.pad(rows, ((0, len(extra)), (0, 0))) for rows in (data.x, *data.ys))
    return Compressed(x, tuple(ys), data.n, Gaps(missing, np.append(pattern, extra), counts))
