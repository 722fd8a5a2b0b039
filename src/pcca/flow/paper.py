"""Mukuta and Harada's own measure of transfer entropy, from GSPCCA."""

import numpy as np

from pcca.flow.measure import Setup
from pcca.flow.series import Series
from pcca.inference.data.compressed import compress
from pcca.inference.data.sample import from_arrays
from pcca.inference.evidence.count import PAPER_THRESHOLD
from pcca.inference.methods import climbing
from pcca.inference.parts import NOISES
from pcca.inference.series import granger
from pcca.inference.series.autoregression import lagged
from pcca.inference.spec import Climbing, Scheme, Spec
from pcca.models.priors import PAPER_PRIOR

_COMPONENTS = 5
_CLIMBING = Climbing(3, True, 1e-4, True, scheme=Scheme(shift=False))


def paper_bits(setup: Setup, source: Series, rows: np.ndarray, seed: int) -> float:
    """Each shared factor's correlation between its estimates from the two views alone.

    As in the paper, the series are centred but keep their units.
    """
    own = range(1, setup.target_lags + 1)
    known = [lagged(series.raw, own, rows) for series in (setup.target, *setup.given)]
    x = np.hstack([setup.exogenous()[rows, 1:], *known])
    ys = [setup.target.raw[rows], lagged(source.raw, range(1, setup.source_lags + 1), rows)]
    data = compress(from_arrays(x, ys))
    hyper = PAPER_PRIOR.for_views(dict(zip("ab", data.widths, strict=True)))
    spec = Spec("gspcca", NOISES["gspcca"], hyper, climbing=_CLIMBING, seed=seed)
    posterior = climbing.run(data, spec, _COMPONENTS)

    shared, scores = np.all(posterior.factors.relevance() < PAPER_THRESHOLD, axis=0), []
    for view, y in zip(posterior.point, data.ys, strict=True):
        scaled = view.solve_noise(view.loadings)
        gain = np.linalg.solve(np.eye(_COMPONENTS) + view.loadings.T @ scaled, scaled.T)
        z = ((y - data.x @ view.coefficients.T) @ gain.T)[:, shared]
        scores.append(z / np.maximum(np.linalg.norm(z, axis=0), 1e-300))
    rho = np.clip(np.sum(scores[0] * scores[1], axis=0), 1e-13 - 1, 1 - 1e-13)
    return float(granger.BITS * granger.statistic(rho))
