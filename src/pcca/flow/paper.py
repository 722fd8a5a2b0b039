"""Mukuta and Harada's own measure of transfer entropy, from GSPCCA."""

import numpy as np

from pcca.flow.measure import Setup
from pcca.flow.series import Series
from pcca.inference import cavi, granger
from pcca.inference.autoregression import lagged
from pcca.inference.digest import compress
from pcca.models.priors import PAPER_PRIOR

_COMPONENTS = 5
_THRESHOLD = 50
_SETTINGS = cavi.Settings(3, True, 1e-4, True, scheme=cavi.Scheme(shift=False))


def paper_bits(setup: Setup, source: Series, rows: np.ndarray, seed: int) -> float:
    """Each shared factor's correlation between its estimates from the two views alone.

    As in the paper, the series are centred but keep their units.
    """
    own = range(1, setup.target_lags + 1)
    known = [lagged(series.raw, own, rows) for series in (setup.target, *setup.given)]
    x = np.hstack([setup.exogenous()[rows, 1:], *known])
    ys = [setup.target.raw[rows], lagged(source.raw, range(1, setup.source_lags + 1), rows)]
    data, p = compress(x, ys), x.shape[1]
    hyper = PAPER_PRIOR.for_views(dict(zip("ab", data.widths, strict=True)))
    state = cavi.run(data, "isotropic", hyper, _COMPONENTS, _SETTINGS, seed).state

    shared = np.all([view.ard.precision()[p:] < _THRESHOLD for view in state.views], axis=0)
    scores = []
    for view, y in zip(state.params(p), data.ys, strict=True):
        scaled = view.solve_noise(view.loadings)
        gain = np.linalg.solve(np.eye(_COMPONENTS) + view.loadings.T @ scaled, scaled.T)
        z = ((y - data.x @ view.coefficients.T) @ gain.T)[:, shared]
        scores.append(z / np.maximum(np.linalg.norm(z, axis=0), 1e-300))
    rho = np.clip(np.sum(scores[0] * scores[1], axis=0), 1e-13 - 1, 1 - 1e-13)
    return float(granger.BITS * granger.statistic(rho))
