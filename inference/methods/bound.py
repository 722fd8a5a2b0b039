"""The mean-field factors of a view, and the evidence lower bound, constants included."""

from typing import Any, NamedTuple

from pcca.inference.arrays import LOG_2PI, Array
from pcca.inference.methods import updates
from pcca.inference.methods.problem import Problem
from pcca.inference.methods.updates import Statistics
from pcca.inference.parts.ard import Ard


class View(NamedTuple):
    """q(W), q(alpha) and q(Psi): `Loadings` or its like, and a `Noise` or `Counting`."""

    loadings: Any
    ard: Ard
    noise: Any


def residual_scatter(problem: Problem, stats: Statistics, m: int, view: View) -> Array:
    """E_m = <(Y_m - U W_m')'(Y_m - U W_m')>."""
    w, uu = view.loadings, stats.uu_of(m)
    fixed = updates.scatter(uu, stats.yu[m], stats.yy[m], w.mean, view.noise)
    return fixed + w.excess(uu, problem.widths[m], view.noise)


def bound(problem: Problem, views: tuple[View, ...], stats: Statistics) -> Array:
    """<log p(Y, Z, W, alpha, Psi)> - <log q>."""
    p = problem.x.shape[1]
    zz = stats.uu[p:, p:]
    total = stats.entropy - (zz.trace() + problem.n * len(zz) * LOG_2PI) / 2
    for m, view in enumerate(views):
        noise, width = view.noise, problem.widths[m]
        total += problem.rows[m] / 2 * (noise.log_precision(width) - width * LOG_2PI)
        total -= (noise.precision() * residual_scatter(problem, stats, m, view)).sum() / 2
        total += of_loadings(problem, m, view) - noise.kl(problem.noises[m])
    return total


def of_loadings(problem: Problem, m: int, view: View) -> Array:
    """<log p(W, alpha)> - <log q> of one view."""
    (w, ard, _), width, known = view, problem.widths[m], problem.known[m]
    total = (w.counts(width) * (ard.log_precision() - LOG_2PI)).sum() / 2
    total += w.entropy(width) - ard.precision() @ w.gram(width).diagonal() / 2
    return total - ard.free.kl(problem.ards[m].free) + (known.log_factor(w) if known else 0)
