"""Coordinate ascent with binary or count views, whose cells each have a weight.

Every row then has a q(z) of its own. Gaussian views take their usual updates, as if each row
had a pattern of gaps to itself.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pcca.inference.data.compressed import Compressed, by_row
from pcca.inference.data.links import Linked
from pcca.inference.data.sample import Sample
from pcca.inference.methods import bound, cavi, climbing, latent
from pcca.inference.methods.bound import View
from pcca.inference.methods.mean_field import MeanField
from pcca.inference.methods.problem import Problem, pose
from pcca.inference.methods.start import starts
from pcca.inference.methods.updates import Statistics
from pcca.inference.parts.columns import Separate, Spikes
from pcca.inference.parts.gamma import Gamma
from pcca.inference.parts.known import Known
from pcca.inference.parts.loadings import Loadings
from pcca.inference.parts.logistic import Local, Outcomes, Sites
from pcca.inference.posterior import Posterior
from pcca.inference.spec import Scheme, Spec

# The shares of a step to try. A whole one makes the weights of well-predicted cells swing.
_SHARES = (0.8, 0.3, 0.1)
_FAR = 3e-3  # nats a cell; a step that gains more moves cells by about a tenth of their spread
_FINDING_SITES = 8  # rounds for an earlier fit's q(z) and weights, which it did not keep


class Mixed(NamedTuple):
    """`whole` has every view's prior, and `gaussian` only the views that are not `linked`."""

    whole: Problem
    gaussian: Problem
    linked: dict[int, Outcomes]

    def plain(self, views: Sequence[View]) -> tuple[View, ...]:
        return tuple(view for m, view in enumerate(views) if m not in self.linked)


class State(NamedTuple):
    """`u` and `uu` are each row's <u> and <u u'>. The updates `used` some sites, and their result
    has the `local` ones. Steps are `cautious` until the fit is near."""

    views: tuple[View, ...]
    stats: Statistics
    u: np.ndarray
    uu: np.ndarray
    used: dict[int, Sites]
    local: dict[int, Local]
    bound: float
    cautious: bool = False


def mixed(sample: Sample, spec: Spec) -> Mixed:
    data = by_row(sample)
    assert data.gaps is not None
    linked = {m: own.outcomes for m, own in enumerate(sample.linked) if own}
    plain = [m for m in range(len(data.ys)) if m not in linked]
    gaps = data.gaps._replace(missing=tuple(data.gaps.missing[m] for m in plain))
    own = Compressed(data.x, tuple(data.ys[m] for m in plain), data.n, gaps)
    gaussian = pose(own, spec.noise, tuple(spec.hyper[m] for m in plain))
    return Mixed(gaussian.with_priors(spec.hyper, data.widths, 1), gaussian, linked)


def over(weights: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    return np.tensordot(weights, matrices, 1)


def on_loadings(
    sites: Sites, u: np.ndarray, uu: np.ndarray, known: Known | None
) -> tuple[np.ndarray, np.ndarray]:
    """The precision and linear term that each row of W gets from its cells and known effects."""
    precision, linear = over(sites.weight.T, uu), sites.linear.T @ u
    if known:
        precision[known.rows, known.columns, known.columns] += known.sds**-2.0
        linear[known.rows, known.columns] += known.means / known.sds**2
    return precision, linear


def update_loadings(problem: Mixed, state: State, m: int) -> View:
    """Sigma_j = (diag(alpha) + sum_n h_nj <u u'>_n)^-1;  <w_j> = Sigma_j sum_n b_nj <u>_n."""
    view = state.views[m]
    precision, linear = on_loadings(state.used[m], state.u, state.uu, problem.whole.known[m])
    if isinstance(w := view.loadings, Spikes):
        return view._replace(loadings=w.updated(precision, np.ones(1), linear, view.ard))
    return view._replace(loadings=Separate.given(precision + np.diag(view.ard.precision()), linear))


def settled(problem: Mixed, views: tuple[View, ...], used: dict[int, Sites]) -> State:
    """With the best q(z) under these sites, and the bound there."""
    own, (n, p) = problem.gaussian, problem.gaussian.x.shape
    size, seconds = (
        views[0].loadings.mean.shape[1],
        {m: views[m].loadings.second_moments() for m in used},
    )
    precision, linear = np.tile(np.eye(size - p), (n, 1, 1)), np.zeros((n, size - p))
    for m, sites in used.items():
        gram = over(sites.weight, seconds[m])
        precision += gram[:, p:, p:]
        linear += sites.linear @ views[m].loadings.mean[:, p:]
        linear -= np.einsum("np,npk->nk", own.x, gram[:, :p, p:])
    assert own.gaps is not None
    given = cavi.expectations(own, plain := problem.plain(views))
    rows = latent.condition(own, own.gaps, given, (precision, linear))
    stats, u = latent.moments(own, own.gaps, given, rows), np.hstack([own.x, rows.mean])
    uu = u[:, :, None] * u[:, None, :]
    uu[:, p:, p:] += rows.covariance
    total, local = bound.bound(own, plain, stats), {}
    for m, outcomes in problem.linked.items():
        mean = u @ views[m].loadings.mean.T
        squares = uu.reshape(n, -1) @ seconds[m].reshape(len(seconds[m]), -1).T
        local[m] = outcomes.about(mean, squares - mean**2, views[m].noise.value)
        total += local[m].log_density.sum() + views[m].noise.log_prior()
        total += bound.of_loadings(problem.whole, m, views[m])
    return State(views, stats, u, uu, used, local, float(total))


def _moved(problem: Mixed, scheme: Scheme, state: State, share: float, cautious: bool) -> State:
    aims = {m: own.cautious() if cautious else own.sites for m, own in state.local.items()}
    used = {m: own.toward(aims[m], share) for m, own in state.used.items()}
    state, plain = state._replace(used=used), cavi.State(problem.plain(state.views), state.stats)
    plain = cavi.update_noise(problem.gaussian, cavi.update_loadings(problem.gaussian, plain))
    views, rest = [], iter(plain.views)
    for m in range(len(state.views)):
        view = update_loadings(problem, state, m) if m in used else next(rest)
        views.append(
            view._replace(noise=view.noise.updated(state.local[m], share)) if m in used else view
        )
    whole = cavi.State(tuple(views), state.stats)
    return settled(problem, cavi.reparametrise(problem.whole, whole, *scheme[:2]).views, used)


def _raised(problem: Mixed, scheme: Scheme, state: State, cautious: bool) -> State | None:
    """After the longest step that raises the bound."""
    tried = (_moved(problem, scheme, state, share, cautious) for share in _SHARES)
    return next((after for after in tried if after.bound >= state.bound), None)


def step(problem: Mixed, scheme: Scheme, state: State) -> tuple[State, float]:
    """One iteration. Cautious steps go on while they gain much, and stand by afterwards."""
    if state.cautious:
        before, state = state.bound, _raised(problem, scheme, state, True) or state
        if state.bound - before > _FAR * sum(len(own.values) for own in problem.linked.values()):
            return state._replace(cautious=True), state.bound
    after = _raised(problem, scheme, state, False) or _raised(problem, scheme, state, True) or state
    return after._replace(cautious=False), after.bound


def init(problem: Mixed, linked: Sequence[Linked | None], z: np.ndarray) -> State:
    """From a guess at Z, and each linked view's regression on the covariates."""
    own, p, k = problem.gaussian, problem.gaussian.x.shape[1], z.shape[1]
    plain, u = cavi.init(own, z), np.hstack([own.x, z])
    views, rest, local = [], iter(plain.views), {}
    for m, (one, ard) in enumerate(zip(linked, problem.whole.ards, strict=True)):
        if one is None:
            views.append(next(rest))
            continue
        local[m] = one.outcomes.about(own.x @ one.link.effects.T, None, one.link.dispersion)
        broad = ard._replace(free=Gamma(1.0, np.ones(p + k - len(ard.fixed))))
        w = Loadings.at(np.pad(one.link.effects, ((0, 0), (0, k))))
        views.append(View(w, broad, one.link.noise()))
    used = {m: one.cautious() for m, one in local.items()}
    return State(
        tuple(views), plain.stats, u, u[:, :, None] * u[:, None, :], used, local, -np.inf, True
    )


def engine(sample: Sample, data: Compressed, spec: Spec, k: int) -> cavi.Engine:
    """`data` are the working residuals, which give the starts."""
    problem, how = mixed(sample, spec), spec.climbing

    def q(state: State) -> MeanField:
        return MeanField.of(state.views, data, spec).on_scales(sample.scales)

    def resumed(state: State, views: tuple[View, ...]) -> State:
        return settled(
            problem,
            views,
            {m: own.cautious() if state.cautious else own.sites for m, own in state.local.items()},
        )

    zs = starts(data, k, how.starts, spec.start_seed, False, how.random_starts)
    states: Iterator[State] = (init(problem, sample.linked, z) for z in zs)
    if spec.init and spec.init.views and k == spec.init.n_components:
        state = init(problem, sample.linked, np.zeros((data.n, k)))
        for _ in range(_FINDING_SITES):
            before, state = state.bound, resumed(state, spec.init.views)
            if abs(state.bound - before) < 100 * how.tolerance * data.cells:
                break
        states = iter([state])
    return cavi.Engine(states, partial(step, problem), resumed, q)


def fit(sample: Sample, spec: Spec, n_shared: int) -> Posterior:
    return climbing.fit(by_row(sample), spec, n_shared, partial(engine, sample))
