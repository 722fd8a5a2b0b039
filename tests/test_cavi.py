"""The coordinate-ascent updates, against autodiff and a plain transcription of the supplement."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import supplement
from cases import HYPER, KINDS, compressed
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import helmert

from pcca.inference import cavi, updates
from pcca.inference.bound import bound
from pcca.inference.digest import compress
from pcca.inference.problem import pose
from pcca.models.priors import Hyper
from pcca.models.simulate import HIGH, LOW, model_selection

VARIANTS = [*((kind, False) for kind in KINDS), ("full", True)]
K = 3
positive = st.floats(-3, 1).map(lambda power: 10**power)
hypers = st.builds(Hyper, *[positive] * 6)


@partial(jax.jit, static_argnames="by_row")
def bounds_after_each_move(problem, z, by_row):
    moves = [
        partial(cavi.update_loadings, by_row=by_row),
        cavi.update_noise,
        cavi.update_ard,
        partial(cavi.reparametrise, shift=True, rotate=False),
        partial(cavi.reparametrise, shift=False, rotate=True),
        cavi.update_latent,
    ]

    def sweep(state, _):
        values = []
        for move in moves:
            state = move(problem, state)
            values.append(bound(problem, *state))
        return state, jnp.stack(values)

    return jax.lax.scan(sweep, moves[0](problem, cavi.init(problem, z)), length=6)[1]


@pytest.mark.parametrize(("kind", "by_row"), VARIANTS)
@given(seed=st.integers(0, 999), n_rows=st.integers(14, 400), hyper=st.tuples(hypers, hypers))
def test_no_move_lowers_the_bound(kind, by_row, seed, n_rows, hyper):
    data = compressed(n_rows, seed)
    z = np.random.default_rng(seed).standard_normal((len(data.x), K)) * np.sqrt(n_rows / 12)
    with jax.enable_x64(True):
        values = np.asarray(bounds_after_each_move(pose(data, kind, hyper), z, by_row))
    gains = np.diff(values.ravel())
    assert gains.min() > -1e-8
    assert np.all(np.diff(values, axis=1).max(axis=0) > 1e-6), "a move did nothing"


@partial(jax.jit, static_argnames="by_row")
def gradients_after_updates(problem, z, by_row):
    gradient = jax.grad(lambda views, stats: bound(problem, views, stats))
    state, out = cavi.init(problem, z), {}
    load = partial(cavi.update_loadings, problem, by_row=by_row)
    # A row-by-row sweep leaves only its last row at the optimum, so sweep until it settles.
    state = jax.lax.fori_loop(0, 300 * by_row, lambda _, at: load(at), load(state))
    before = gradient(*state)
    out["loadings"] = [view.loadings for view in before]
    state = cavi.update_ard(problem, cavi.update_noise(problem, state))
    out["ard and noise"] = [view[1:] for view in gradient(*state)]
    q = cavi.latent(problem, state.views)
    out["latent"] = jax.grad(
        lambda *own: bound(problem, state.views, updates.statistics(problem, *own)), (0, 1)
    )(q.mean(problem.x, problem.ys), q.covariance)
    return out, [view[1:] for view in before]


@pytest.mark.parametrize(("kind", "by_row"), VARIANTS)
@given(seed=st.integers(0, 999), hyper=st.tuples(hypers, hypers))
def test_each_update_zeroes_its_gradient(kind, by_row, seed, hyper):
    z = np.random.default_rng(seed).standard_normal((12, K)) * 3
    with jax.enable_x64(True):
        result = gradients_after_updates(pose(compressed(100, seed), kind, hyper), z, by_row)
        own, stale = jax.tree.map(np.asarray, result)
    for name, gradients in own.items():
        assert max(np.abs(g).max() for g in jax.tree.leaves(gradients)) < 1e-6, name
    assert max(np.abs(g).max() for g in jax.tree.leaves(stale)) > 0.1


@pytest.mark.parametrize(("kind", "by_row"), VARIANTS)
@pytest.mark.parametrize("n_rows", [13, 40])
def test_compressed_equals_row_by_row(x64, kind, by_row, n_rows):
    simulation = model_selection(LOW, n_rows, seed=1)
    # Integrating out the mean leaves N - 1 contrasts.
    x, *ys = (helmert(n_rows) @ a for a in (simulation.covariates, *simulation.views))
    data = compress(simulation.covariates, simulation.views)
    mix = np.random.default_rng(0).standard_normal((9, K)) / 5
    problem = pose(data, kind, HYPER)
    state = jax.jit(cavi.init)(problem, np.hstack(data.ys) @ mix)

    def start(view):
        w, precision = np.array(view.loadings.mean), np.array(view.noise.precision())
        precision = precision if kind == "full" else np.eye(len(w)) * precision
        return {"w": w, "alpha": np.array(view.ard.precision()), "precision": precision}

    views = list(map(start, state.views))
    plain = supplement.Ascent(
        x, ys, np.hstack(ys) @ mix, 1e-3 * np.eye(K), views, HYPER, kind, by_row
    )
    scheme = cavi.Scheme(shift=False, rotate=False, by_row=by_row)
    for _ in range(5):
        state, value = jax.jit(cavi.step, static_argnums=1)(problem, scheme, state)
        assert float(value) == pytest.approx(plain.step(), abs=1e-8, rel=0)
    for ours, theirs in zip(map(start, state.views), plain.views, strict=True):
        for name, value in ours.items():
            np.testing.assert_allclose(value, getattr(theirs, name), rtol=0, atol=1e-8)


def test_reparametrising_saves_iterations():
    simulation = model_selection(HIGH, 400, 0)
    data = compress(simulation.covariates, simulation.views)

    def climb(**scheme):
        settings = cavi.Settings(starts=1, scheme=cavi.Scheme(**scheme))
        return cavi.run(data, "isotropic", HYPER, 10, settings).objective

    plain, moved = climb(shift=False, rotate=False), climb()
    assert len(moved) < len(plain) / 2
    assert moved[-1] > plain[-1] - 0.01
