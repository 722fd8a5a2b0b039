"""Draws of the conjugate models: from the mean-field factors, and their log prior. NumPy only."""

import numpy as np
from scipy.special import gammaln, multigammaln

from pcca.inference.cavi import State
from pcca.inference.factors import Gamma, InverseWishart, NoiseKind
from pcca.inference.innovations import bartlett
from pcca.inference.params import Params, ViewParams
from pcca.models.priors import Hyper


def mean_field(state: State, p: int, count: int, seed: int) -> tuple[Params, np.ndarray]:
    """Independent draws from q of the parameters and of alpha, as one chain."""
    rng = np.random.default_rng(seed)

    def precisions(q: Gamma) -> np.ndarray:
        return rng.standard_gamma(np.asarray(q.concentration), (count, *q.rate.shape)) / q.rate

    def noise(q: Gamma | InverseWishart) -> np.ndarray:
        if isinstance(q, Gamma):
            return 1 / precisions(q)
        triangles = bartlett(rng, count, float(q.df), len(q.scale))
        half = np.linalg.solve(triangles.mT, np.linalg.cholesky(q.scale).T)
        return half.mT @ half

    params = []
    for view in state.views:
        weights = view.loadings.draw(rng.standard_normal((1, count, *view.loadings.mean.shape)))
        params.append(ViewParams.from_weights(weights, noise(view.noise)[None], p))
    return tuple(params), np.stack([precisions(view.ard) for view in state.views], axis=1)[None]


def log_prior(
    draws: Params, alpha: np.ndarray, kind: NoiseKind, hyper: tuple[Hyper, ...], n_fixed: int = 0
) -> dict[str, np.ndarray]:
    """The log prior of each site. The first `n_fixed` entries of alpha are constants."""
    out = {}
    for m, (view, h) in enumerate(zip(draws, hyper, strict=True)):
        own, d = alpha[:, :, m], view.mean.shape[-1]
        squares = np.concatenate([np.sum(w**2, axis=-2) for w in view[1:3]], axis=-1)
        out[f"alpha_{m}"] = _gamma(own[..., n_fixed:], h.ard_shape, h.ard_rate)
        out[f"w_{m}"] = np.sum(d * np.log(own / (2 * np.pi)) - own * squares, axis=-1) / 2
        if kind == "full":
            out[f"psi_{m}"] = _inverse_wishart(view.noise, d + h.wishart_df, h.wishart_scale)
        else:
            tau = 1 / view.noise[..., : d if kind == "diagonal" else 1, 0]
            out[f"tau_{m}"] = _gamma(tau, h.noise_shape, h.noise_rate)
    return out


def _gamma(x: np.ndarray, shape: float, rate: float) -> np.ndarray:
    return np.sum(shape * np.log(rate * x) - np.log(x) - rate * x - gammaln(shape), axis=-1)


def _inverse_wishart(psi: np.ndarray, df: float, scale: float) -> np.ndarray:
    d, values = psi.shape[-1], np.linalg.eigvalsh(psi)
    kernel = np.sum((df + d + 1) * np.log(values) + scale / values, axis=-1)
    return (df * d * np.log(scale / 2) - kernel) / 2 - multigammaln(df / 2, d)
