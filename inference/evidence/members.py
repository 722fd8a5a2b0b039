"""Which columns belong to a component, at a stated false discovery rate.

Each is tested against held-out scores from the other views. Its own view's score would not do,
since that holds the noise which the column has in common with its neighbours.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr

from pcca.inference.evidence.adjusted import Adjusted, Rows
from pcca.inference.evidence.reach import Measured, met_twice
from pcca.inference.linalg import TINY, without


def false_discovery_rates(p_values: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's q-values. SciPy's would take half a second to import."""
    order = np.argsort(p_values)[::-1]
    scaled = p_values[order] * len(order) / np.arange(len(order), 0, -1)
    return np.minimum.accumulate(scaled)[np.argsort(order)]


def q_values(
    adjusted: Adjusted, ys: Sequence[np.ndarray], found: Measured, strengths: np.ndarray
) -> list[np.ndarray]:
    """Each view's (d, k), for the components that `strengths` has. `ys` show the gaps."""
    k, out = strengths.shape[1], []
    gains = strengths / np.maximum(1 - strengths**2, 1e-12)
    scored = zip(found.candidate.held_out, gains, strict=True)
    parts = [own[..., :k].mean(axis=0) * gain for own, gain in scored]
    total, views = np.sum(parts, axis=0), np.sum(adjusted.present, axis=0)
    for m, (view, y) in enumerate(zip(adjusted.views, ys, strict=True)):
        rows = adjusted.rows.subset(keep := adjusted.present[m] & (views > 1))
        scores, seen = without(rows.known, (total - parts[m])[keep]), ~np.isnan(y[keep])
        others = np.delete(gains, m, axis=0) + TINY
        noise = np.average(np.delete(found.noise[:, :k], m, axis=0), axis=0, weights=others)
        own, q = view[keep] * seen, np.full((view.shape[1], found.noise.shape[1]), np.nan)
        for at, factor in enumerate(met_twice(noise) if rows.df > 1 else []):
            t, df = _statistics(rows, own, scores[:, at, None], None if seen.all() else seen)
            q[:, at] = false_discovery_rates(2 * stdtr(df, -np.abs(t) / factor))
        out.append(q)
    return out


def _statistics(
    rows: Rows, y: np.ndarray, score: np.ndarray, seen: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Student's t of each column's slope on a score, and its degrees of freedom.

    The error is the jackknife's over units (HC3), and never below what Gaussian rows would give.
    """
    products, squares = rows.sums(y * score), rows.sums(score**2 * (1 if seen is None else seen))
    total = squares.sum(axis=0) + TINY
    slope = products.sum(axis=0) / total
    moves = (products - slope * squares) / (total - squares + 1e-12 * total)
    share = 1.0 if seen is None else rows.weight @ seen / rows.n_rows
    df = np.maximum(rows.df * share - 1, 1)
    gaussian = (np.einsum("nd,nd->d", y, y) / total - slope**2) / df
    variance = np.maximum(np.einsum("nd,nd->d", moves, moves), gaussian)
    return slope / np.sqrt(variance + TINY), np.minimum(df, max(rows.units - 1, 1))
