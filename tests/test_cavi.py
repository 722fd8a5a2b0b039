"""The coordinate-ascent updates, against autodiff and a plain transcription of the supplement."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import supplement
from cases import HYPER, compressed, low
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import helmert

from pcca.inference.data.compressed import compress
from pcca.inference.data.sample import from_arrays
from pcca.inference.methods import cavi, climbing, updates
from pcca.inference.methods.bound import bound
from pcca.inference.methods.problem import pose
from pcca.inference.parts import Diagonal, Full, Isotropic
from pcca.inference.spec import Climbing, Scheme, Spec
from pcca.models.priors import WIDE, Hyper
from pcca.models.simulate import HIGH, LOW, model_selection

KINDS = {"isotropic": Isotropic, "diagonal": Diagonal, "full": Full}
VARIANTS = [*((kind, False) for kind in KINDS), ("full", True)]
K = 3
positive = st.floats(-3, 1).map(lambda power: 10**power)
hypers = st.builds(Hyper, *[positive] * 6, known=st.just(()))
both_priors = pytest.mark.parametrize("effect_sd", [WIDE, None])
update_ard = partial(cavi.reparametrise, shift=False, rotate=False)


def with_effects(hyper, effect_sd):
    return tuple(own._replace(effect_sd=effect_sd) for own in hyper)


@both_priors
@pytest.mark.parametrize(("kind", "by_row"), VARIANTS)
@given(seed=st.integers(0, 999), n_rows=st.integers(14, 400), hyper=st.tuples(hypers, hypers))
def test_no_move_lowers_the_bound(kind, by_row, effect_sd, seed, n_rows, hyper):
    data = compressed(n_rows, seed)
    z = np.random.default_rng(seed).standard_normal((len(data.x), K)) * np.sqrt(n_rows / 12)
    problem = pose(data, KINDS[kind], with_effects(hyper, effect_sd))
    moves = [
        partial(cavi.update_loadings, by_row=by_row),
        cavi.update_noise,
        update_ard,
        partial(cavi.reparametrise, shift=True, rotate=False),
        partial(cavi.reparametrise, shift=False, rotate=True),
        cavi.update_latent,
    ]
    state, values = moves[0](problem, cavi.init(problem, z)), []
    for move in moves * 6:
        state = move(problem, state)
        values.append(bound(problem, *state))
    assert np.diff(values).min() > -1e-8
    gains = np.diff(np.reshape(values, (6, -1)), axis=1)
    assert np.all(gains.max(axis=0) > 1e-6), "a move did nothing"


@partial(jax.jit, static_argnames=["sizes", "by_row"])
def gradients_after_updates(problem, sizes, start, by_row):
    problem = problem._replace(n=sizes[0], rows=sizes[1], widths=sizes[2])
    gradient = jax.grad(lambda views, stats: bound(problem, views, stats))
    load, out = partial(cavi.update_loadings, problem, by_row=by_row), {}
    # A row-by-row sweep leaves only its last row at the optimum, so sweep until it settles.
    state = jax.lax.fori_loop(0, 300 * by_row, lambda _, at: load(at), load(start))
    before = gradient(*state)
    out["loadings"] = [view.loadings for view in before]
    state = update_ard(problem, cavi.update_noise(problem, state))
    out["ard and noise"] = [(view.ard.free, view.noise) for view in gradient(*state)]
    q = updates.latent(cavi.expectations(problem, state.views), problem.x.shape[1])
    out["latent"] = jax.grad(
        lambda *own: bound(problem, state.views, updates.statistics(problem, *own)), (0, 1)
    )(q.mean(problem.x, problem.ys), q.covariance)
    return out, [(view.ard.free, view.noise) for view in before]


@pytest.mark.parametrize("effect_sd", [WIDE, pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("kind", "by_row"), VARIANTS)
@given(seed=st.integers(0, 999), hyper=st.tuples(hypers, hypers))
def test_each_update_zeroes_its_gradient(kind, by_row, effect_sd, seed, hyper):
    z = np.random.default_rng(seed).standard_normal((12, K)) * 3
    problem = pose(compressed(100, seed), KINDS[kind], with_effects(hyper, effect_sd))
    sizes = (problem.n, problem.rows, problem.widths)
    with jax.enable_x64(True):
        result = gradients_after_updates(problem, sizes, cavi.init(problem, z), by_row)
        own, stale = jax.tree.map(np.asarray, result)
    for name, gradients in own.items():
        assert max(np.abs(g).max() for g in jax.tree.leaves(gradients)) < 1e-6, name
    assert max(np.abs(g).max() for g in jax.tree.leaves(stale)) > 0.1


@pytest.mark.slow
@both_priors
@pytest.mark.parametrize("missing", [0.0, 0.1])
@pytest.mark.parametrize(("kind", "by_row"), VARIANTS)
def test_a_step_is_the_same_under_numpy_and_jax(x64, kind, by_row, missing, effect_sd):
    views, x = low(40, missing=missing)
    data = compress(from_arrays(x.to_numpy(), [view.to_numpy() for view in views.values()]))
    problem = pose(data, KINDS[kind], with_effects(HYPER, effect_sd))
    start = cavi.init(problem, np.random.default_rng(0).standard_normal((len(data.x), K)))

    def outcome(state):
        for _ in range(2):
            state, value = cavi.step(problem, Scheme(by_row=by_row), state)
        # An eigenbasis has arbitrary signs, so compare what q(W) implies.
        return value, state.stats, cavi.expectations(problem, state.views), state.views[0].ard.free

    plain, traced = map(jax.tree.leaves, (outcome(start), outcome(jax.tree.map(jnp.array, start))))
    assert isinstance(traced[0], jax.Array)
    assert not any(isinstance(leaf, jax.Array) for leaf in plain)
    for ours, theirs in zip(plain, traced, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-8)


@both_priors
@pytest.mark.parametrize(("kind", "by_row"), VARIANTS)
@pytest.mark.parametrize("n_rows", [13, 40])
def test_compressed_equals_row_by_row(kind, by_row, n_rows, effect_sd):
    simulation = model_selection(LOW, n_rows, seed=1)
    # Integrating out the mean leaves N - 1 contrasts.
    x, *ys = (helmert(n_rows) @ a for a in (simulation.covariates, *simulation.views))
    data = compress(from_arrays(simulation.covariates, simulation.views))
    mix = np.random.default_rng(0).standard_normal((9, K)) / 5
    hyper = with_effects(HYPER, effect_sd)
    problem = pose(data, KINDS[kind], hyper)
    state = cavi.init(problem, np.hstack(data.ys) @ mix)

    def start(view):
        w, precision = np.array(view.loadings.mean), np.array(view.noise.precision())
        precision = precision if kind == "full" else np.eye(len(w)) * precision
        return {"w": w, "alpha": np.array(view.ard.precision()), "precision": precision}

    views = list(map(start, state.views))
    plain = supplement.Ascent(
        x, ys, np.hstack(ys) @ mix, 1e-3 * np.eye(K), views, hyper, kind, by_row
    )
    scheme = Scheme(shift=False, rotate=False, by_row=by_row)
    for _ in range(5):
        state, value = cavi.step(problem, scheme, state)
        assert float(value) == pytest.approx(plain.step(), abs=1e-8, rel=0)
    for ours, theirs in zip(map(start, state.views), plain.views, strict=True):
        for name, value in ours.items():
            np.testing.assert_allclose(value, getattr(theirs, name), rtol=0, atol=1e-8)


@both_priors
def test_reparametrising_saves_iterations(effect_sd):
    simulation = model_selection(HIGH, 400, 0)
    data = compress(from_arrays(simulation.covariates, simulation.views))
    spec = Spec("gspcca", Isotropic, with_effects(HYPER, effect_sd))

    def climb(**scheme):
        how = Climbing(starts=1, scheme=Scheme(**scheme))
        return climbing.run(data, spec._replace(climbing=how), 10).objective

    plain, moved = climb(shift=False, rotate=False), climb()
    assert len(moved) < len(plain) / 2
    assert moved[-1] > plain[-1] - 0.01
