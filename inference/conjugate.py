"""Draws of the conjugate models: from the mean-field factors, and their log prior."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import gammaln, multigammaln

from pcca.inference.cavi import State
from pcca.inference.compress import Compressed
from pcca.inference.conditional import condition
from pcca.inference.factors import Gamma, InverseWishart, NoiseKind
from pcca.inference.innovations import bartlett
from pcca.inference.params import Params, ViewParams
from pcca.models.priors import Hyper


def mean_field(
    state: State, p: int, count: int, seed: int
) -> tuple[Params, np.ndarray, np.ndarray]:
    """Independent draws from q of the parameters and of alpha, and log q at each."""
    rng, log_q = np.random.default_rng(seed), np.zeros(count)

    def precisions(q: Gamma) -> np.ndarray:
        shape, rate = float(q.concentration), np.asarray(q.rate)
        values = rng.standard_gamma(shape, (count, *rate.shape)) / rate
        log_q[:] += _gamma(values.reshape(count, -1), shape, rate.ravel())
        return values

    def noise(q: Gamma | InverseWishart) -> np.ndarray:
        if isinstance(q, Gamma):
            return 1 / precisions(q)
        triangles = bartlett(rng, count, float(q.df), len(q.scale))
        half = np.linalg.solve(triangles.mT, np.linalg.cholesky(q.scale).T)
        log_q[:] += _inverse_wishart(half.mT @ half, float(q.df), np.asarray(q.scale))
        return half.mT @ half

    params = []
    for view in state.views:
        w = view.loadings
        normal = rng.standard_normal((count, *w.mean.shape))
        with jax.enable_x64(True):
            entropy = float(w.entropy(jnp.asarray(float(len(w.mean)))))
        log_q += np.sum(1 - normal**2, axis=(1, 2)) / 2 - entropy
        params.append(ViewParams.from_weights(w.draw(normal), noise(view.noise), p))
    return tuple(params), np.stack([precisions(view.ard) for view in state.views], axis=1), log_q


def log_likelihood(draws: Params, data: Compressed) -> np.ndarray:
    """Of complete compressed data, under each of some flat draws. The rows left out are zero."""
    x, *ys = (np.pad(rows, ((0, 1), (0, 0))) for rows in (data.x, *data.ys))
    return condition(draws, x, ys).log_density @ np.append(
        np.ones(len(data.x)), data.n - len(data.x)
    )


def log_prior(
    draws: Params, alpha: np.ndarray, kind: NoiseKind, hyper: tuple[Hyper, ...], n_fixed: int = 0
) -> dict[str, np.ndarray]:
    """The log prior of each site. The first `n_fixed` entries of alpha are constants."""
    out = {}
    for m, (view, h) in enumerate(zip(draws, hyper, strict=True)):
        own, d = alpha[..., m, :], view.mean.shape[-1]
        squares = np.concatenate([np.sum(w**2, axis=-2) for w in view[1:3]], axis=-1)
        out[f"alpha_{m}"] = _gamma(own[..., n_fixed:], h.ard_shape, h.ard_rate)
        out[f"w_{m}"] = np.sum(d * np.log(own / (2 * np.pi)) - own * squares, axis=-1) / 2
        if kind == "full":
            out[f"psi_{m}"] = _inverse_wishart(
                view.noise, d + h.wishart_df, np.dot(h.wishart_scale, np.eye(d))
            )
        else:
            tau = 1 / view.noise[..., : d if kind == "diagonal" else 1, 0]
            out[f"tau_{m}"] = _gamma(tau, h.noise_shape, h.noise_rate)
    return out


def _gamma(x: np.ndarray, shape: float, rate: float | np.ndarray) -> np.ndarray:
    return np.sum(shape * np.log(rate * x) - np.log(x) - rate * x - gammaln(shape), axis=-1)


def _inverse_wishart(psi: np.ndarray, df: float, scale: np.ndarray) -> np.ndarray:
    d, trace = len(scale), np.sum(np.linalg.inv(psi) * scale, axis=(-2, -1))
    logdets = df * np.linalg.slogdet(scale / 2)[1] - (df + d + 1) * np.linalg.slogdet(psi)[1]
    return (logdets - trace) / 2 - multigammaln(df / 2, d)
