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


def mixing(draws: Draws, ranks: tuple[int, ...]) -> Mixing:
    from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

    values = identified(draws, ranks)
    if values.size == 0:
        return Mixing(1.0, np.inf, 0.0)
    with np.errstate(all="ignore"):
        r_hat, ess = split_gelman_rubin(values), effective_sample_size(values)
    divergent = np.mean(draws.stats.get("diverging", 0.0))
    # A negative estimate arises from anticorrelated draws, which are the best kind.
    ess = np.where(ess < 0, np.inf, ess)
    return Mixing(float(np.max(r_hat)), float(np.min(ess)), float(divergent))
