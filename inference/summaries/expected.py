"""What a built-in model expects before it sees the data."""

from collections.abc import Sequence

import numpy as np

from pcca.inference.parts.gamma import Gamma
from pcca.inference.parts.noise import Noise
from pcca.inference.posterior import Params, ViewParams
from pcca.inference.summaries import canonical
from pcca.models.priors import Hyper


def _view(
    noise: type[Noise], hyper: Hyper, width: int, k: int, rng: np.random.Generator
) -> ViewParams:
    alpha = Gamma(hyper.ard_shape, hyper.ard_rate).sample(rng, k)
    w, prior = rng.standard_normal((width, k)) / np.sqrt(alpha), noise.prior(hyper, width)
    batch = () if noise.correlated else (1 if noise.pooled else width, 1)
    return ViewParams.from_weights(w, prior.draw(rng, *batch), 0)


def noise_shares(params: Params) -> list[np.ndarray]:
    """For each view, the share of each column's variance that no factor explains."""
    return [view.noise_variance() / view.variance() for view in params]


def draw(
    noise: type[Noise], hyper: Sequence[Hyper], widths: Sequence[int], k: int, draws: int
) -> tuple[np.ndarray, np.ndarray]:
    """The first correlation of each pair, and the noise share of a column of each view, with a
    row for each draw from the prior. Raises FloatingPointError if the prior is too vague."""
    rng, first, shares = np.random.default_rng(0), [], []
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        for _ in range(draws):
            params = tuple(_view(noise, h, d, k, rng) for h, d in zip(hyper, widths, strict=True))
            if not all(view.variance().max() < 1e100 for view in params):
                raise FloatingPointError("the prior's draws overflow")
            first.append([rho[0] for rho in canonical.correlations(params)])
            shares.append([own[0] for own in noise_shares(params)])
    return np.array(first), np.array(shares)
