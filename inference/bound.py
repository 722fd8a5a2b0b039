"""The evidence lower bound, constants included."""

import jax.numpy as jnp
from jax import Array

from pcca.inference import updates
from pcca.inference.factors import InverseWishart, Statistics, View, over_rows
from pcca.inference.problem import Problem

_LOG_2PI = 1.8378770664093453


def residual_scatter(problem: Problem, stats: Statistics, m: int, view: View) -> Array:
    """E_m = <(Y_m - U W_m')'(Y_m - U W_m')>."""
    w, uu = view.loadings, stats.uu_of(m)
    fixed = updates.scatter(uu, stats.yu[m], stats.yy[m], w.mean, problem.kind)
    return fixed + w.excess(uu, problem.widths[m], problem.kind)


def bound(problem: Problem, views: tuple[View, ...], stats: Statistics) -> Array:
    """<log p(Y, Z, W, alpha, Psi)> - <log q>."""
    p, n = problem.x.shape[1], problem.n
    zz = stats.uu[p:, p:]
    total = stats.entropy - (jnp.trace(zz) + n * len(zz) * _LOG_2PI) / 2
    for m, view in enumerate(views):
        w, alpha, noise = view
        width, hyper = problem.widths[m], problem.hyper[m]

        total += problem.view_rows(m) / 2 * over_rows(noise.log_precision() - _LOG_2PI, width).sum()
        total -= jnp.sum(noise.precision() * residual_scatter(problem, stats, m, view)) / 2

        total += width / 2 * jnp.sum(alpha.log_precision() - _LOG_2PI)
        total += w.entropy(width) - alpha.precision() @ jnp.diag(w.gram(width)) / 2

        total -= alpha.kl(hyper.ard_shape, hyper.ard_rate)
        if isinstance(noise, InverseWishart):
            total -= noise.kl(width + hyper.wishart_df, hyper.wishart_scale)
        else:
            total -= noise.kl(hyper.noise_shape, hyper.noise_rate)
    return total
