"""Simulation-based calibration: a truth drawn from the prior is one more draw from the posterior
of the data that it made, so its rank among independent draws is uniform (Talts et al. 2018)."""

from typing import Any

import numpy as np
from scipy.special import chdtrc

from pcca.inference.data.compressed import Compressed, compress
from pcca.inference.data.sample import from_arrays
from pcca.inference.methods.run import run
from pcca.inference.posterior import Params, flatten
from pcca.inference.spec import Spec, Unsuitable
from pcca.inference.summaries.conditional import log_density

# Few enough to lie far apart in a chain; the outermost two then bound a 90% interval.
KEPT = 19
_DEGREES = 4  # ranks can be off in their centre, spread, skew or tails


def simulate(spec: Spec, data: Compressed, x: np.ndarray, rows: Any, runs: int) -> tuple:
    """Parameters (1, run, ...) and views (run, row, column) from the NumPyro model.

    `data` and any `declared.Rows` give only shapes and units.
    """
    import jax
    from numpyro.infer import Predictive

    from pcca.inference.methods import declared, sites

    model, widths = declared.model_of(spec, rows), data.widths
    arguments = (rows.x if rows else x, widths, spec.n_components, None)
    with jax.enable_x64(True):
        draw = jax.jit(lambda key: Predictive(model, num_samples=runs)(key, *arguments))
        drawn = draw(jax.random.key(spec.seed))
        drawn = {name: np.asarray(values, float)[None] for name, values in drawn.items()}
    names = ["y"] if "y" in drawn else [f"y_{m}" for m in range(len(widths))]
    if not set(names) <= set(drawn):
        raise Unsuitable("to simulate, the model needs a site 'y_m' for each view m, or one 'y'")
    y = np.concatenate([drawn[name][0] for name in names], axis=-1)
    # Cross-products hold sixteen digits, so beyond this they lose the noise altogether.
    if y.shape[1:] != (len(x), sum(widths)) or not np.all(np.abs(y) < 1e8):
        raise Unsuitable(
            "the model's draws are not usable data; if the prior is so vague that they overflow, "
            "raise its shape parameters, and write the likelihood with numpyro.sample"
        )
    views = np.split(y, np.cumsum(widths[:-1]), axis=-1)
    if rows:
        return declared.standardised_params(drawn, rows), views
    return sites.to_params(drawn, len(widths), x.shape[1]), views


def posterior_draws(spec: Spec, x: np.ndarray, ys: list[np.ndarray], rows: Any) -> Params:
    """The method's draws (chain, draw, ...) for the data as they are, unscaled and untested."""
    sample, own = from_arrays(x, ys), rows and rows._replace(ys=ys)
    return run(sample, compress(sample), spec, 0, own).distribution.draws().params


def log_likelihood(params: Params, x: np.ndarray, ys: list[np.ndarray]) -> np.ndarray:
    """The Gaussian density of the centred rows under each (chain, draw). A method that ignored
    the data would pass on every function of the parameters alone, but not on this."""
    flat = tuple(view._replace(mean=0 * view.mean) for view in flatten(params))
    density = log_density(flat, x - x.mean(axis=0), [y - y.mean(axis=0) for y in ys])
    return density.sum(axis=1).reshape(params[0].mean.shape[:2])


def ranks(truth: np.ndarray, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From 0 to `KEPT`, among that many evenly spaced draws (draw, n). Ties fall at random."""
    kept = draws[np.linspace(0, len(draws) - 1, KEPT).round().astype(int)]
    return rng.integers(np.sum(kept < truth, axis=0), np.sum(kept <= truth, axis=0), endpoint=True)


def uniformity(ranks: np.ndarray) -> np.ndarray:
    """Neyman's smooth test of each column of ranks (run, n), as p-values."""
    powers = np.vander(np.linspace(-1, 1, KEPT + 1), _DEGREES + 1, increasing=True)
    scores = np.linalg.qr(powers).Q[:, 1:] * np.sqrt(KEPT + 1)  # uncorrelated, of variance 1
    return chdtrc(_DEGREES, np.sum(scores[ranks].sum(axis=0) ** 2, axis=-1) / len(ranks))
