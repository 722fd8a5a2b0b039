"""Setting up the Gibbs run behind the default intervals. NumPy only."""

from typing import Any

import numpy as np

from pcca.inference import canonical
from pcca.inference.compress import Compressed
from pcca.inference.params import Params, ViewParams
from pcca.models.priors import Hyper


def snapped(values: Any, bits: int = 12) -> np.ndarray:
    """Rounded to a fixed grid.

    A chain amplifies rounding errors in its input until they reach Monte Carlo size. Inputs on
    a grid, far finer than their own uncertainty, give the same draws whatever units or chunks
    the data came in.
    """
    return np.ldexp(np.round(np.ldexp(values, bits)), -bits)


def coarse(values: Any) -> np.ndarray:
    """Likewise, but to ten significant bits."""
    mantissa, exponent = np.frexp(values)
    return np.ldexp(snapped(mantissa, 10), exponent)


def snapped_data(data: Compressed) -> Compressed:
    """Coefficients and residuals are rounded apart, as the first can dwarf the second."""
    x, root, ys = snapped(data.x), np.sqrt(data.n), []
    for m, fit in enumerate(data.regressions()):
        y = x @ (snapped(fit.coefficients * root) / root).T + snapped(fit.residuals)
        ys.append(y if data.gaps is None else y * ~data.gaps.missing[m][data.gaps.pattern])
    return data._replace(x=x, ys=tuple(ys))


def covariate_precision(data: Compressed) -> np.ndarray:
    """ARD pulls a lone large coefficient toward its neighbours, which would spoil its interval
    and leave confounding behind. A prior twice as wide as the largest coefficient does neither."""
    largest = [np.abs(fit.coefficients).max(axis=0) for fit in data.regressions()]
    return coarse(np.maximum(2 * np.array(largest), 1) ** -2.0)


def balanced(params: Params, hyper: tuple[Hyper, ...]) -> tuple[Params, tuple[Hyper, ...]]:
    """A start and a prior for full noise that share a correlation's noise between the views.

    The data do not say how it is shared. A small Wishart scale gives all of it to one view; the
    factor is then a copy of the other's variate, and neither can move. So the scale becomes a
    multiple of what the other views leave unexplained, worth a few rows. And since tests do the
    counting, ARD is kept from switching off a weak component that they support.
    """
    k = params[0].loadings.shape[1]
    information = [view.loadings.T @ view.solve_noise(view.loadings) for view in params]
    starts, priors = [], []
    for view, own, h, w in zip(
        params,
        information,
        hyper,
        canonical.with_fixed_signs(canonical.loadings(params, k)),
        strict=True,
    ):
        w_z, d = view.loadings, len(view.mean)
        left = view.noise + w_z @ np.linalg.solve(np.eye(k) + sum(information) - own, w_z.T)
        root = _root(left)
        h = h._replace(ard_shape=max(h.ard_shape, 1.0), ard_rate=max(h.ard_rate, 1.0))
        priors.append(h._replace(wishart_scale=0.4 * (d + h.wishart_df + 1) * root @ root.T))
        starts.append(view._replace(loadings=w, noise=view.noise + w_z @ w_z.T - w @ w.T))
    valid = all(np.linalg.eigvalsh(view.noise)[0] > 0 for view in starts)
    return tuple(starts) if valid else params, tuple(priors)


def _root(covariance: np.ndarray) -> np.ndarray:
    root = np.linalg.cholesky(covariance)
    return coarse(np.diag(root)) * snapped(root / np.diag(root), 10)


def snapped_start(view: ViewParams) -> ViewParams:
    noise = _root(view.noise) @ _root(view.noise).T if view.is_full else coarse(view.noise)
    return ViewParams(view.mean, snapped(view.coefficients, 10), snapped(view.loadings, 10), noise)
