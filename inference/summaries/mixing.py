"""Whether chains agree, judged on identified quantities."""

import numpy as np

from pcca.inference.posterior import Draws
from pcca.inference.summaries import canonical

_MOST_COEFFICIENTS = 200
_WORST_R_HAT = 1.05
_LEAST_ESS = 100
_MOST_DIVERGENT = 0.01
ENOUGH_DRAWS = 400  # with fewer, chance alone takes the worst of many R-hats near the limit


def identified(draws: Draws, ranks: tuple[int, ...]) -> np.ndarray:
    """The leading correlations of each pair, and a spread of coefficients: (chain, draw, n)."""
    pairs = zip(canonical.correlations(draws.params), ranks, strict=True)
    parts = [rho[..., :rank] for rho, rank in pairs]
    for view in draws.params:
        flat = view.coefficients.reshape(*view.mean.shape[:2], -1)
        parts.append(flat[..., :: flat.shape[-1] // _MOST_COEFFICIENTS + 1])
    return np.concatenate(parts, axis=-1)


def r_hat_and_ess(values: np.ndarray) -> tuple[float, float]:
    """ArviZ's worst R-hat and bulk effective sample size of (chain, draw, n)."""
    from arviz_stats.base import array_stats

    values = values[..., np.ptp(values, axis=(0, 1)) > 0]
    if values.size == 0:
        return 1.0, np.inf
    half = values.shape[1] // 2
    # ArviZ's R-hat wants two chains, and a lone one can still be set against itself.
    chains = values if len(values) > 1 else values[0, : 2 * half].reshape(2, half, -1)
    axes = {"chain_axis": 0, "draw_axis": 1}
    with np.errstate(invalid="ignore", divide="ignore"):  # chains that never move give 0 / 0
        return np.max(array_stats.rhat(chains, **axes)), np.min(array_stats.ess(values, **axes))


def agree(draws: Draws, ranks: tuple[int, ...]) -> bool:
    """Whether a run of `ENOUGH_DRAWS` or more may stop."""
    r_hat, ess = r_hat_and_ess(identified(draws, ranks))
    return r_hat < _WORST_R_HAT and ess >= _LEAST_ESS


def faults(draws: Draws, ranks: tuple[int, ...]) -> list[str]:
    """What is wrong with a sampler's run, in words."""
    r_hat, ess = r_hat_and_ess(identified(draws, tuple(max(rank, 1) for rank in ranks)))
    divergent, total = np.mean(draws.stats.get("diverging", 0.0)), draws.params[0].mean[..., 0].size
    # Few draws are all that very wide data can afford, and R-hat is then noisy in itself.
    checks = {
        f"R-hat is {r_hat:.2f}": r_hat <= _WORST_R_HAT + 20 / total,
        f"the effective sample size is {ess:.0f}": ess >= min(_LEAST_ESS, total / 20),
        f"{divergent:.1%} of draws diverged": divergent <= _MOST_DIVERGENT,
    }
    return [fault for fault, fine in checks.items() if not fine]
