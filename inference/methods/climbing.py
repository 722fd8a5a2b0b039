"""Running coordinate ascent: from which starts, and with how many factors."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from pcca.inference.data.compressed import Compressed
from pcca.inference.linalg import count_spikes, principal
from pcca.inference.methods import iterate, sparse
from pcca.inference.methods.cavi import Engine, conjugate
from pcca.inference.methods.iterate import Ascent, Stopping, best
from pcca.inference.methods.mean_field import MeanField
from pcca.inference.methods.start import CLEAR
from pcca.inference.parts.columns import Spikes
from pcca.inference.posterior import Posterior
from pcca.inference.spec import SETTLED, Scheme, Spec

FIRST_BOUND = 10  # the paper's K
_LEAST_SCARCITY = 0.05  # a scarcer column would need hundreds of iterations, and its start is safe
Maker = Callable[[Compressed, Spec, int], Engine]


def _stopping(data: Compressed, spec: Spec) -> Stopping:
    how = spec.climbing
    cells = data.n * sum(data.true_widths) * max(data.scarcity, _LEAST_SCARCITY)
    return Stopping(0.0, how.tolerance) if how.relative else Stopping(how.tolerance * cells)


def _path(own: Engine, state: Any, data: Compressed, spec: Spec) -> Iterator[Ascent]:
    how, stop = spec.climbing, _stopping(data, spec)
    scheme, most = how.scheme, how.max_iterations
    if any(spec.sparse):
        if not any(isinstance(view.loadings, Spikes) for view in state.views):
            rough = Stopping(SETTLED * data.n * sum(data.widths))
            state = iterate.ascend(partial(own.step, scheme), state, rough, most).state
            state = own.resumed(state, sparse.start(state.views, spec.sparse, data.x.shape[1]))
        scheme = Scheme(shift=False, rotate=False)  # which would mix entries that are in and out
    return iterate.path(partial(own.step, scheme), state, stop, most)


def run(
    data: Compressed,
    spec: Spec,
    k: int,
    go_on: Callable[[MeanField], bool] = lambda q: True,
    engine: Maker = conjugate,
) -> Posterior:
    """Climb from each start with `k` factors, and keep the best.

    `go_on` sees each start's result, and can call off the rest.
    """
    how, ascents, alike = spec.climbing, [], 10 * _stopping(data, spec).absolute
    with spec.track(f"Fitting with up to {k} factors", how.starts) as advance:
        for state in (own := engine(data, spec, k)).states:
            ascent = deque(_path(own, state, data, spec), maxlen=1)[0]
            ascents.append(ascent._replace(state=(q := own.q(ascent.state))))
            advance(1)
            if np.isfinite(ascent.objective[-1]) and not go_on(q):
                ascents = ascents[-1:]
                break
            ends = np.sort([-a.objective[-1] for a in ascents])
            if how.until_repeated and len(ends) > 1 and ends[1] - ends[0] < alike:
                break
    q, objective, converged = best(ascents)
    return q.posterior(objective, converged, objective[-1])


def _doubled(data: Compressed, spec: Spec, needed: int) -> int:
    most = spec.most_components(data.widths, data.residual_df)
    return min(most, FIRST_BOUND * 2 ** max(0, int(np.ceil(np.log2(needed / FIRST_BOUND)))))


def _spikes(residuals: np.ndarray, df: int, most: int) -> int:
    values = principal(residuals, most)[1]
    return count_spikes(values, (df, residuals.shape[1]), np.sum(residuals**2), CLEAR)


def _first_bound(data: Compressed, spec: Spec, n_shared: int) -> int:
    """The default leaves two factors to spare beyond those that are tested or plain to see."""
    if spec.n_components is not None:
        return spec.n_components
    most = spec.most_components(data.widths, data.residual_df)
    if spec.init:
        cold = 0 if spec.init.views else _first_bound(data, spec._replace(init=None), n_shared)
        return min(max(n_shared + 1, spec.init.n_components, cold), most)
    if not spec.compete:
        return _doubled(data, spec, n_shared + 1)
    if spec.noise.correlated:
        return min(n_shared + 2, most)
    plain = (_spikes(y, data.residual_df, 4 * FIRST_BOUND) for y in data.residuals())
    return min(max(n_shared + sum(max(own - n_shared, 0) for own in plain) + 2, FIRST_BOUND), most)


def path(
    data: Compressed, spec: Spec, n_shared: int, engine: Maker = conjugate
) -> Iterator[Posterior]:
    """After each iteration from the first start."""
    own = engine(data, spec, _first_bound(data, spec, n_shared))
    for state, objective, converged in _path(own, next(own.states), data, spec):
        yield own.q(state).posterior(objective, converged, objective[-1])


def fit(data: Compressed, spec: Spec, n_shared: int = 0, engine: Maker = conjugate) -> Posterior:
    """Without a bound on the factors, double one until some go unused.

    `n_shared` is how many the tests support. Under full noise, no others are needed.
    """
    k = _first_bound(data, spec, n_shared)
    most = spec.most_components(data.widths, data.residual_df)

    def has_room(q: MeanField) -> bool:
        fixed = spec.n_components is not None or spec.noise.correlated or spec.forecasts
        return fixed or k == most or not q.active().all()

    while not has_room((posterior := run(data, spec, k, has_room, engine)).factors):
        spikes = _spikes(np.hstack(data.residuals()), data.residual_df, 10 * k)
        # A firm prior keeps factors in use that only noise calls for.
        if k > 2 * max(spikes, FIRST_BOUND):
            break
        k, spec = _doubled(data, spec, max(k + 1, spikes)), spec._replace(init=None)
    if spec.init and posterior.factors.active().sum() < min(n_shared, k):
        # A factor that the earlier fit switched off stays off, so see if a cold start gains a nat.
        cold = fit(data, spec._replace(init=None), n_shared, engine)
        return cold if cold.objective[-1] > posterior.objective[-1] + 1 else posterior
    return posterior
