"""Whether chains agree, judged on identified quantities."""

from typing import NamedTuple

import numpy as np

from pcca.inference import canonical
from pcca.inference.params import Draws

_MOST_COEFFICIENTS = 200


class Mixing(NamedTuple):
    """The worst split R-hat and effective sample size, and the share of divergent draws."""

    r_hat: float
    ess: float
    divergent: float


def identified(draws: Draws, ranks: tuple[int, ...]) -> np.ndarray:
    """The leading correlations of each pair, and a spread of coefficients: (chain, draw, n)."""
    pairs = zip(canonical.correlations(draws.params), ranks, strict=True)
    parts = [rho[..., :rank] for rho, rank in pairs]
    for view in draws.params:
        flat = view.coefficients.reshape(*view.mean.shape[:2], -1)
        parts.append(flat[..., :: flat.shape[-1] // _MOST_COEFFICIENTS + 1])
    return np.concatenate(parts, axis=-1)


def r_hat_and_ess(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split R-hat and effective sample size of (chain, draw, n), as in Gelman et al. (2013).

    Importing ArviZ or NumPyro for these would add a second to every command.
    """
    length = values.shape[1] // 2
    halves = np.concatenate([values[:, :length], values[:, -length:]])
    spectrum = np.fft.rfft(halves - halves.mean(axis=1, keepdims=True), 2 * length, axis=1)
    lagged = np.fft.irfft(np.mean(np.abs(spectrum) ** 2, axis=0), axis=0)[:length] / length
    within = np.maximum(lagged[0] * length / (length - 1), 1e-300)
    total = np.maximum(lagged[0] + halves.mean(axis=1).var(axis=0, ddof=1), 1e-300)
    rho = 1 - (within - lagged) / total
    sums = np.minimum.accumulate(np.maximum(rho[: length - 1 : 2] + rho[1::2], 0))
    return np.sqrt(total / within), len(halves) * length / np.maximum(2 * sums.sum(axis=0) - 1, 0.1)


def disagreement(draws: Draws, ranks: tuple[int, ...]) -> float:
    """The most that the chains' means of any leading correlation differ."""
    means = identified(draws, ranks)[..., : sum(ranks)].mean(axis=1)
    return float(np.ptp(means, axis=0).max(initial=0))


def mixing(draws: Draws, ranks: tuple[int, ...]) -> Mixing:
    values, divergent = identified(draws, ranks), float(np.mean(draws.stats.get("diverging", 0.0)))
    if values.size == 0 or values.shape[1] < 4:
        return Mixing(1.0, np.inf, divergent)
    r_hat, ess = r_hat_and_ess(values)
    return Mixing(float(r_hat.max()), float(ess.min()), divergent)
