"""The quick paths for large inputs give what the plain ones give."""

import calibration
import numpy as np
import pytest
import shapes
from cases import HYPER, fit

import pcca
from pcca.inference import linalg
from pcca.inference.arrays import inverse_root
from pcca.inference.data.compressed import by_pattern
from pcca.inference.data.sample import from_arrays
from pcca.inference.evidence import stepwise
from pcca.inference.evidence.adjusted import Rows
from pcca.inference.methods import coarse, latent, reparam
from pcca.inference.methods.problem import chunked, pose
from pcca.inference.methods.updates import Given
from pcca.inference.parts import NOISES
from pcca.inference.posterior import ViewParams
from pcca.inference.summaries import canonical, conditional


def test_many_small_inverses():
    root = np.random.default_rng(0).standard_normal((200, 6, 9))
    ours, logdet = inverse_root(matrices := root @ root.mT)
    np.testing.assert_allclose(ours @ ours.mT, np.linalg.inv(matrices), rtol=1e-7)
    np.testing.assert_allclose(-2 * logdet, np.linalg.slogdet(matrices)[1])


@pytest.mark.parametrize("model", ["bpcca", "gspcca-diag"])
def test_chunks_add_up_to_the_whole(model, monkeypatch):
    rng = np.random.default_rng(0)
    views, x, *_ = shapes.simulate(shapes.Shape(300, (4, 3), 0.3), rng)
    problem = pose(by_pattern(from_arrays(x, views)), NOISES[model], HYPER)
    noises = [np.eye(d) + 0.3 if model == "bpcca" else np.ones((d, 1)) for d in (4, 3)]
    given = Given.values([rng.standard_normal((d, 5)) for d in (4, 3)], noises)
    monkeypatch.setattr("pcca.inference.methods.problem._PATTERNS", 20)
    assert len(chunked(problem).chunks) > 3
    for ours, theirs in zip(
        *(latent.expect(one, given) for one in (chunked(problem), problem)), strict=True
    ):
        for a, b in zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]:
            np.testing.assert_allclose(a, b, atol=1e-9)


def test_the_shift_of_many_covariates_is_the_one_shear():
    rng = np.random.default_rng(0)
    u, ws = rng.standard_normal((90, 53)), rng.standard_normal((2, 8, 53))
    frame, alpha = reparam.identity(u.T @ u, list(ws.mT @ ws)), np.array([[0.5], [2]]) * np.ones(53)
    theirs = reparam.shear(frame, alpha, np.arange(50), np.arange(50, 53), None)
    np.testing.assert_allclose(reparam.shift(frame, alpha, 50).forward, theirs.forward, atol=1e-10)


@pytest.mark.parametrize("kind", ["gaussian", "binary"])
@pytest.mark.slow
def test_starting_from_a_sample_of_the_rows_ends_in_the_same_place(kind, monkeypatch):
    data = shapes.simulate(shapes.Shape(2000, (8, 8), 0.3, kind=kind), np.random.default_rng(0))[:2]
    quick = fit(*data)
    monkeypatch.setattr(coarse, "_FEWEST", 2000)
    plain = fit(*data, options=pcca.Options(tolerance=1e-6))
    assert len(quick.objective) < len(plain.objective)
    errors = (quick.coefficients.upper - quick.coefficients.lower) / 3.3
    assert np.max(np.abs(quick.coefficients.estimate - plain.coefficients.estimate) / errors) < 0.3
    assert quick.score() == pytest.approx(plain.score(), abs=0.01)


def test_misalignment_over_many_pairs_is_no_dimension_but_one_pairs_own_is():
    found = []
    for rng in map(np.random.default_rng, range(6)):
        views, x, *_ = shapes.simulate(shapes.Shape(300, (8,) * 14), rng)
        own = rng.standard_normal((300, 1))
        views[:2] = [np.hstack([y, own + rng.standard_normal((300, 2)) / 2]) for y in views[:2]]
        found.append(calibration.n_shared(views, x))
    assert min(found) == np.median(found) == 4


def test_narrowed_refits_reach_what_the_factor_model_does():
    """Strong private factors mislead ridge."""
    rng = np.random.default_rng(0)
    z, views = rng.standard_normal((2060, 1)), {}
    for name in "ab":
        private = rng.standard_normal((2060, 3)) @ rng.standard_normal((3, 200))
        views[name] = z * rng.normal(0, 0.3, 200) + private + rng.standard_normal((2060, 200))
    result = fit({name: y[:60] for name, y in views.items()})
    a, b = (result.transform({name: y[60:]})[1] for name, y in views.items())
    assert result._result.findings.components.penalty is None
    assert a.corr(b) > 0.75
    assert result.correlations.held_out[0] == pytest.approx(a.corr(b), abs=0.12)


@pytest.mark.parametrize("size", [1, 3, 30])
def test_sums_over_units_equal_the_dense_ones(size):
    rng = np.random.default_rng(0)
    a, b, unit = rng.random((90, 12)), rng.random((90, 9)), rng.permutation(90) // size
    dense = [
        sum(np.sum((a[unit == u, k:].T @ b[unit == u, k:]) ** 2) for u in set(unit))
        for k in range(9)
    ]
    rows = Rows(np.ones((90, 1)), unit, np.ones(90))
    np.testing.assert_allclose(list(stepwise._squares(rows, a, b)), dense)


def test_a_table_of_tests_has_every_classical_step_where_flips_give_fewer():
    rng = np.random.default_rng(0)
    z, spread = rng.standard_normal((600, 1)), rng.lognormal(0, 0.3, (600, 1))
    views = [(z + rng.standard_normal((600, 210))) * spread for _ in range(2)]
    table = pcca.fit(views, progress=False).tests
    assert table.test[0].startswith("sign flips")
    assert len(table) == table.wilks.count() == 210
    assert table.p_value.iloc[0] < 0.01 < table.p_value.iloc[-1]


@pytest.mark.parametrize("seed", range(4))
def test_many_wide_views_count_each_shared_factor_once(seed):
    shape = shapes.Shape(157, (63,) * 6, gaps=0.2)
    views, x = shapes.simulate(shape, np.random.default_rng(seed))[:2]
    assert calibration.n_shared(views, x) == shapes.FACTORS


def test_pseudo_inverses_are_numpys_whatever_the_rank():
    rows = np.random.default_rng(0).standard_normal((70, 6, 5))
    rows *= np.arange(6)[:, None] < (np.arange(70) % 7)[:, None, None]
    ours, ranks = linalg.pseudo_inverses(squares := rows.mT @ rows)
    np.testing.assert_array_equal(ranks, np.minimum(np.arange(70) % 7, 5))
    np.testing.assert_allclose(ours, np.linalg.pinv(squares, rtol=1e-12), rtol=1e-5, atol=1e-8)


def test_the_shared_directions_of_many_views_are_the_dense_ones(monkeypatch):
    rng, sizes = np.random.default_rng(0), np.geomspace(1, 0.05, 20)
    loadings = rng.standard_normal((30, 25, 20)) * sizes
    params = tuple(ViewParams(w[:, 0], w[:, :0], w, np.full((25, 1), 9.0)) for w in loadings)
    quick = canonical.with_fixed_signs(canonical.loadings(params, 3))
    monkeypatch.setattr(linalg, "_EXACT_UP_TO", 600)
    dense = canonical.with_fixed_signs(canonical.loadings(params, 3))
    np.testing.assert_allclose(quick, dense, atol=1e-3)


@pytest.mark.parametrize("model", ["bpcca", "gspcca-diag"])
def test_runs_of_rows_predict_as_one_does(model, monkeypatch):
    data = shapes.simulate(shapes.Shape(1100, (7, 6), 0.3), np.random.default_rng(0))[:2]
    result = fit(*data, model=model)

    def answers():
        limits = [end for ends in result.predict_interval().values() for end in ends]
        return np.hstack([*limits, result.transform()]), result.score()

    whole = answers()
    monkeypatch.setattr(conditional, "_CELLS", 0)
    monkeypatch.setattr("pcca.inference.methods.problem._PATTERNS", 30)
    for ours, plain in zip(answers(), whole, strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-9)


def test_a_mixture_has_the_moments_of_its_parts():
    means, variances = np.random.default_rng(0).random((2, 7, 3, 2))
    ((mean, variance),) = conditional.mixture([own] for own in zip(means, variances, strict=True))
    np.testing.assert_allclose(mean, means.mean(axis=0))
    np.testing.assert_allclose(variance, variances.mean(axis=0) + means.var(axis=0))
