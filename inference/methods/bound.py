"""The mean-field factors of a view, and the evidence lower bound, constants included."""

from typing import NamedTuple

from pcca.inference.arrays import LOG_2PI, Array
from pcca.inference.methods import updates
from pcca.inference.methods.problem import Problem
from pcca.inference.methods.updates import Statistics
from pcca.inference.parts.ard import Ard
from pcca.inference.parts.loadings import Loadings
from pcca.inference.parts.noise import Noise


class View(NamedTuple):
    """q(W), q(alpha) and q(Psi)."""

    loadings: Loadings
    ard: Ard
    noise: Noise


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
        (w, ard, noise), width = view, problem.widths[m]

        total += problem.rows[m] / 2 * (noise.log_precision(width) - width * LOG_2PI)
        total -= (noise.precision() * residual_scatter(problem, stats, m, view)).sum() / 2

        total += width / 2 * (ard.log_precision() - len(stats.uu) * LOG_2PI)
        total += w.entropy(width) - ard.precision() @ w.gram(width).diagonal() / 2

        total -= ard.free.kl(problem.ards[m].free) + noise.kl(problem.noises[m])
        total += known.log_factor(w) if (known := problem.known[m]) else 0
    return total
