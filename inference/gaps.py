"""Rows with missing cells: the joint distribution of a row's z and its missing values.

The other updates need only the moments of the completed rows, so they do not change. With L the
noise precision and A the inverse of its missing block (zero elsewhere), the observed cells have
precision L - L A L, and the missing ones are N(y - A L (y - W u), A).

A view that a row lacks altogether is left out of that row. Filling it in would slow the sampler,
and would make mean-field shrink the view's loadings.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from pcca.inference.factors import NoiseKind, Statistics, inverse_root, outer, times
from pcca.inference.problem import Patterns, Problem

_LOG_2PI_E = 2.8378770664093453
_FEW_PATTERNS = 8


def _by_pattern(matrices: Array, gaps: Patterns, rows: Array) -> Array:
    """Each row times its own pattern's matrix."""
    if len(matrices) <= _FEW_PATTERNS:
        return jnp.tensordot(rows, matrices, (1, 2))[jnp.arange(len(rows)), gaps.pattern]
    return jnp.einsum("nab,nb->na", matrices[gaps.pattern], rows)


class _Independent:
    """A view's missing cells under diagonal or isotropic noise, where A = diag(mask / tau)."""

    def __init__(self, mask: Array, gaps: Patterns, w_z: Array, precision: Array) -> None:
        self.mask, self.gaps, self.w_z = mask, gaps, w_z
        self.variance = jnp.broadcast_to(1 / precision, (len(w_z), 1))
        # The same sums either way; with few patterns, this order needs far less memory.
        self.few = len(mask) < w_z.shape[1]
        if self.few:
            self.lost = (mask[:, None, :] * w_z.T[None]) @ (precision * w_z)
        else:
            self.lost = jnp.tensordot(mask, w_z[:, :, None] * (precision * w_z)[:, None, :], 1)
        self.entropy = mask @ (jnp.log(self.variance[:, 0]) + _LOG_2PI_E) / 2

    def solve(self, rows: Array) -> Array:
        return self.mask[self.gaps.pattern] * self.variance.T * rows

    def noise(self, normal: Array) -> Array:
        return self.mask[self.gaps.pattern] * jnp.sqrt(self.variance.T) * normal

    def spread(self, covariance: Array, kind: NoiseKind) -> tuple[Array, Array]:
        """Cov(y, z) and Cov(y, y), summed over the rows."""
        weight = self.mask.T * self.gaps.counts[None, :]
        if self.few:
            yz = jnp.sum(weight[:, :, None] * jnp.tensordot(self.w_z, covariance, (1, 1)), axis=1)
        else:
            yz = jnp.einsum("dab,db->da", jnp.tensordot(weight, covariance, 1), self.w_z)
        counts = weight.sum(axis=1, keepdims=True)
        return yz, outer(yz, self.w_z, kind) + outer(counts, self.variance, kind)


class _Correlated:
    """A view's missing cells under full noise. Padding points at one extra, dummy column."""

    def __init__(self, index: Array, gaps: Patterns, w_z: Array, precision: Array) -> None:
        self.index, self.gaps, self.width = index, gaps, len(w_z)
        real = index < self.width
        block = jnp.pad(precision, (0, 1))[index[:, :, None], index[:, None, :]]
        self.root, logdet = inverse_root(block + ~real[:, None, :] * jnp.eye(index.shape[1])[None])
        self.half = self.root.mT @ jnp.pad(precision @ w_z, ((0, 1), (0, 0)))[index]
        self.lost = self.half.mT @ self.half
        self.entropy = logdet + real.sum(axis=1) * _LOG_2PI_E / 2

    def _apply(self, matrices: Array, rows: Array) -> Array:
        cells = (jnp.arange(len(rows))[:, None], self.index[self.gaps.pattern])
        padded = jnp.pad(rows, ((0, 0), (0, 1)))
        values = _by_pattern(matrices, self.gaps, padded[cells])
        return jnp.zeros_like(padded).at[cells].set(values)[:, :-1]

    def solve(self, rows: Array) -> Array:
        return self._apply(self.root @ self.root.mT, rows)

    def noise(self, normal: Array) -> Array:
        return self._apply(self.root, normal)

    def spread(self, covariance: Array, kind: NoiseKind) -> tuple[Array, Array]:
        """Cov(y, z) and Cov(y, y), summed over the rows."""
        slope, counts = self.root @ self.half, self.gaps.counts[:, None, None]
        cross, index, size = slope @ covariance, self.index, self.width + 1
        own = cross @ slope.mT + self.root @ self.root.mT
        yz = jnp.zeros((size, cross.shape[2])).at[index].add(counts * cross)
        yy = jnp.zeros((size, size)).at[index[:, :, None], index[:, None, :]].add(counts * own)
        return yz[:-1], yy[:-1, :-1]


class _Rows(NamedTuple):
    """z ~ N(mean, root @ root') with a root for each pattern, and each view's missing cells."""

    mean: Array
    root: Array
    logdet: Array
    views: list[_Independent | _Correlated]


def _condition(
    problem: Problem, means: Sequence[Array], precisions: Sequence[Array], grams: Sequence[Array]
) -> _Rows:
    gaps, p, views = problem.gaps, problem.x.shape[1], []
    assert gaps is not None
    precision, linear = jnp.eye(len(grams[0]) - p)[None], jnp.zeros((1, 1))
    for m, (y, w, lam, gram) in enumerate(zip(problem.ys, means, precisions, grams, strict=True)):
        cells = _Correlated if problem.kind == "full" else _Independent
        view, present = cells(gaps.holes[m], gaps, w[:, p:], lam), gaps.present[m]
        precision += present[:, None, None] * gram[None, p:, p:] - view.lost
        linear += _filled(view, y, problem.x @ w[:, :p].T, lam) @ times(lam, w[:, p:])
        linear -= present[gaps.pattern, None] * problem.x @ gram[:p, p:]
        views.append(view)
    root, logdet = inverse_root(precision)
    return _Rows(_by_pattern(root @ root.mT, gaps, linear), root, logdet, views)


def _filled(view: _Independent | _Correlated, y: Array, fitted: Array, precision: Array) -> Array:
    return y - view.solve(times(precision, (y - fitted).T).T)


def second_moments(problem: Problem, z: Array, covariance: Array) -> tuple[Array, ...]:
    """<U'U> over all rows, then over those with each view, given a covariance for each pattern."""
    gaps, p, u = problem.gaps, problem.x.shape[1], jnp.concatenate([problem.x, z], axis=1)
    assert gaps is not None

    def over(patterns: Array) -> Array:
        spread = jnp.tensordot(gaps.counts * patterns, covariance, 1)
        return ((patterns[gaps.pattern, None] * u).T @ u).at[p:, p:].add(spread)

    return tuple(map(over, (jnp.ones(len(gaps.counts)), *gaps.present)))


def expect(
    problem: Problem, means: Sequence[Array], precisions: Sequence[Array], grams: Sequence[Array]
) -> Statistics:
    """The statistics under the best q(z, missing cells); arguments as for `updates.latent`."""
    assert problem.gaps is not None
    p, counts = problem.x.shape[1], problem.gaps.counts
    rows = _condition(problem, means, precisions, grams)
    covariance = rows.root @ rows.root.mT
    u = jnp.concatenate([problem.x, rows.mean], axis=1)
    uu, *by_view = second_moments(problem, rows.mean, covariance)
    entropy = counts @ (rows.logdet + (len(uu) - p) * _LOG_2PI_E / 2)
    yus, yys = [], []
    for view, y, w, lam in zip(rows.views, problem.ys, means, precisions, strict=True):
        filled = _filled(view, y, u @ w.T, lam).T
        yz, yy = view.spread(covariance, problem.kind)
        yus.append((filled @ u).at[:, p:].add(yz))
        yys.append(outer(filled, filled, problem.kind) + yy)
        entropy += counts @ view.entropy
    return Statistics(uu, tuple(yus), tuple(yys), entropy, tuple(by_view))


def draw(
    problem: Problem,
    weights: Sequence[Array],
    precisions: Sequence[Array],
    grams: Sequence[Array],
    normal: Array,
) -> Statistics:
    """The statistics of one draw, from standard normals for each row's z and cells."""
    assert problem.gaps is not None
    rows = _condition(problem, weights, precisions, grams)
    start = rows.mean.shape[1]
    z = rows.mean + _by_pattern(rows.root, problem.gaps, normal[:, :start])
    u = jnp.concatenate([problem.x, z], axis=1)
    completed = []
    for view, y, w, lam in zip(rows.views, problem.ys, weights, precisions, strict=True):
        error = view.noise(normal[:, start : start + len(w)])
        completed.append((_filled(view, y, u @ w.T, lam) + error).T)
        start += len(w)
    squares = tuple(outer(y, y, problem.kind) for y in completed)
    uu, *by_view = second_moments(problem, z, jnp.zeros_like(rows.root))
    return Statistics(uu, tuple(y @ u for y in completed), squares, jnp.zeros(()), tuple(by_view))
