"""Transfer entropy as partial CCA, for a stack of sources into one target.

TE = -sum log2(1 - rho^2) / 2 bits, where rho are the canonical correlations of the target's
present with the source's past, given the target's own past.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_ndtr

from pcca.inference.evidence import classical
from pcca.inference.linalg import RANK_TOLERANCE, count_spikes, principal, without

BITS = 1 / (2 * np.log(2))
_SOURCE_SHARE = 0.72


class Target(NamedTuple):
    """Orthonormal bases for what is conditioned on and for the present's residuals, the latter
    in order of variance. `spikes` of those stand clear of the rest."""

    known: np.ndarray
    present: np.ndarray
    spikes: int
    df: int

    def sizes(self, source_width: int) -> tuple[int, int]:
        """How many directions of the source and of the present the rows can bear."""
        rank = self.present.shape[1]
        if self.df >= 3 * (source_width + rank):
            return source_width, rank
        source = max(1, min(source_width, int(_SOURCE_SHARE * self.df)))
        room = max(1, int((self.df - source) / 2.5))
        return source, min(rank, room, max(self.spikes + 2, 5))


def condition(present: np.ndarray, span: np.ndarray, spent: int = 0) -> Target:
    """The orthonormal `span` holds the constant; `spent` degrees of freedom went before."""
    vectors, values = principal(without(span, present))
    real, df = values > RANK_TOLERANCE * np.linalg.norm(present), len(span) - span.shape[1] - spent
    shape = (int(real.sum()), max(df, present.shape[1]))
    return Target(span, vectors[:, real], count_spikes(values[real], shape), df)


def whitening(scatter: np.ndarray, total: np.ndarray, keep: int) -> np.ndarray:
    """What takes residuals with this `scatter` to their leading directions; zero columns past
    their rank. `total` is the sum of squares that they are left of."""
    values, vectors = np.linalg.eigh(scatter)
    values, vectors = values[..., None, ::-1][..., :keep], vectors[..., ::-1][..., :keep]
    real = values > RANK_TOLERANCE**2 * total[..., None, None]
    return vectors * real / np.sqrt(np.where(real, values, 1))


def source_bases(span: np.ndarray, sources: np.ndarray, keep: int) -> np.ndarray:
    """For a stack (..., n, s), the leading directions of what is left beside the `span`."""
    rest = without(span, sources)
    return rest @ whitening(rest.mT @ rest, np.sum(sources**2, axis=(-2, -1)), keep)


def correlations(products: np.ndarray) -> np.ndarray:
    """From the products of two orthonormal bases."""
    return np.minimum(np.linalg.svd(products, compute_uv=False), 1 - 1e-13)


def statistic(rho: np.ndarray) -> np.ndarray:
    """Minus the log of Wilks's lambda."""
    return -np.log1p(-(rho**2)).sum(axis=-1)


def null_moments(source: np.ndarray, present: int, df: int) -> tuple[np.ndarray, np.ndarray]:
    """The statistic's mean and variance without flow."""
    mean, variance = classical.null_moments(source[..., None], present, df)[..., :1].sum(axis=-1)
    return mean, variance


def p_values(
    rho: np.ndarray, source: np.ndarray, present: int, df: int, inflation: np.ndarray
) -> np.ndarray:
    """Sequential tests, for a statistic that runs `inflation` times too high."""
    deflated = np.sqrt(-np.expm1(np.log1p(-(rho**2)) / inflation[..., None]))
    p = classical.sequential(deflated, source[..., None], present, df).p_wilks
    return np.where(np.arange(rho.shape[-1]) < source[..., None], p, 1.0)


def joint_tails(
    bases: np.ndarray, present: np.ndarray, rho: np.ndarray, source: np.ndarray
) -> np.ndarray:
    """The inflation from times when both series are volatile; 1 without a clear sign of it."""
    n, cells = len(present), np.maximum(source * present.shape[1], 1)
    kappa = (
        n * np.sum(bases**2, axis=-1) @ np.sum(present**2, axis=1) - 2 * np.sum(rho**2, -1)
    ) / cells
    return np.where(kappa > 1 + 6 / np.sqrt(cells * n), kappa, 1.0)


def shrunk(excess: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """The posterior mean of a flow that is measured as `excess`, with error `sd`.

    A priori it is absent with odds of 4 to 1, and otherwise positive and a few sd in size. So
    chance excesses shrink to almost nothing, clear ones stay, and the order is kept.
    """
    z = excess / np.maximum(sd, 1e-300)
    log_odds = 0.45 * z**2 + log_ndtr(0.95 * z) + np.log(2 / np.sqrt(10) / 4)
    hazard = np.exp(-(z**2) / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi)
    return expit(log_odds) * (excess + sd * hazard)
