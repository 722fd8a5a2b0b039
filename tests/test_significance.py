"""P-values and the shared count. benchmarks/calibration.py has the long versions."""

import calibration
import numpy as np
import pandas as pd
import pytest
from cases import fit, low
from scipy.special import ndtri
from statsmodels.multivariate.manova import MANOVA

import pcca
from pcca.inference.evidence import classical, rearranging
from pcca.inference.evidence.adjusted import Rows
from pcca.inference.linalg import basis, without
from pcca.models.simulate import HIGH, LOW


def test_published_sequential_tests():
    """UCLA's tutorial on canonical correlation: 600 rows, 3 columns against 5."""
    tests = classical.sequential(np.array([0.4640861, 0.1675092, 0.1039911]), 3, 5, 599)
    np.testing.assert_allclose(tests.wilks, [0.7543611, 0.9614300, 0.9891858], atol=1e-7)
    np.testing.assert_allclose(tests.f, [11.715733, 2.944459, 2.164612], atol=5e-6)
    np.testing.assert_allclose(tests.p_wilks[1:], [0.002905057, 0.091092180], rtol=1e-5)


@pytest.mark.parametrize(
    ("test", "row"), [("wilks", "Wilks' lambda"), ("pillai", "Pillai's trace")]
)
def test_covariates_reduce_the_degrees_of_freedom_by_their_rank(test, row):
    views, x = low(30, seed=2)
    design = np.column_stack([np.ones(30), x, views["b"]])
    table = (
        MANOVA(views["a"].to_numpy(), design).mv_test([("b", np.eye(8)[4:])]).results["b"]["stat"]
    )
    ours = fit(views, x.assign(twice=2 * x.age), model="ppcca", test=test).tests.iloc[0]
    assert ours[test] == pytest.approx(table.loc[row, "Value"])
    assert ours.p_value == pytest.approx(table.loc[row, "Pr > F"])


@pytest.mark.parametrize(("df", "a", "b"), [(30, 15, 15), (60, 25, 30), (400, 170, 170)])
@pytest.mark.parametrize("step", [0, 2])
def test_wilks_keeps_its_level_as_columns_near_the_rows(df, a, b, step):
    """Under the null, lambda is a product of Betas. Rao's F alone rejects 12% to 50% of these."""
    rng, left = np.random.default_rng(0), np.arange(b - step)
    wilks = rng.beta((df - a - left) / 2, (a - step) / 2, (4000, b - step)).prod(axis=1)
    rho = np.sqrt(1 - wilks[:, None] ** (1 / (a - step))) * np.ones(a)
    p = classical.sequential(rho, a, b, df).p_wilks[:, step]
    assert np.mean(p < 0.05) == pytest.approx(0.05, abs=0.015)


def test_views_nearly_as_wide_as_the_rows_share_nothing_by_chance():
    rows = np.random.default_rng(0).standard_normal((10, 2, 104, 50))
    assert sum(fit(list(views), None).n_shared > 0 for views in rows) <= 2


def test_a_flip_is_wilks_statistic_of_the_flipped_and_residualised_rows():
    rng = np.random.default_rng(0)
    known, unit = basis(rng.standard_normal((30, 3))), np.arange(30) // 3
    a, b = (basis(without(known, rng.standard_normal((30, d)))) for d in (4, 3))
    made = rearranging.flips(Rows(known, unit, np.ones(30)), a, b, 50, np.random.default_rng(1))
    signs = np.random.default_rng(1).choice([-1.0, 1.0], (50, 10))[:, unit, None]
    given = np.hstack([known, a[:, :1]])
    rhos = [
        np.linalg.svd(a[:, 1:].T @ basis(without(given, s * b[:, 1:])), compute_uv=False)
        for s in signs
    ]
    null = np.sort(-np.log1p(-np.square(rhos)).sum(axis=1))
    assert made.p_value(null[-20], step=1) == 21 / 51


def test_flips_agree_with_wilks_on_gaussian_rows():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        known = basis(rng.standard_normal((200, 3)))
        a, b = (rng.standard_normal((200, d)) for d in (5, 4))
        a[:, 0] += 0.2 * b[:, 0]
        a, b = (basis(without(known, y)) for y in (a, b))
        tests = classical.sequential(np.linalg.svd(a.T @ b, compute_uv=False), 5, 4, 197)
        made = rearranging.flips(Rows(known, np.arange(200), np.ones(200)), a, b, 999, rng)
        ours = made.p_value(-np.log(tests.wilks[0]), 0)
        assert ndtri(ours) == pytest.approx(ndtri(tests.p_wilks[0]), abs=0.45)


@pytest.mark.filterwarnings("ignore::pcca.ConvergenceWarning")  # the tests do not use the chains
def test_every_method_has_the_same_evidence():
    short = pcca.Options(chains=2, draws=400)
    settings = [{}, {"model": "ppcca"}, {"model": "gspcca", "method": "gibbs", "options": short}]
    first, *others = (fit(*low(), **one) for one in settings)
    for other in others:
        pd.testing.assert_frame_equal(other.tests, first.tests)
        assert other.n_shared == first.n_shared


def test_permutation_agrees_with_wilks_for_one_column():
    p_values = []
    for seed in range(25):
        x, a, b = np.random.default_rng(seed).standard_normal((3, 80, 3))
        views = [a[:, 0] + 0.2 * b[:, 0] + x[:, 0], b + x]
        fits = (fit(views, x, model="ppcca", test=test) for test in ("wilks", "permutation"))
        p_values.append([np.log(one.tests.p_value[0]) for one in fits])
    assert np.corrcoef(np.transpose(p_values))[0, 1] > 0.85
    assert abs(np.mean(np.diff(p_values))) < 0.5


@pytest.mark.parametrize(
    "settings",
    [
        (300, (5, 4)),
        (300, (5, 4), "common"),
        (30, (60, 40)),
        (30, (60, 40), "common"),
        (100, (5, 4), None, 0.2),
    ],
)
@pytest.mark.slow
def test_false_findings_are_rare(settings):
    assert calibration.null_row(150, *settings)["found something"] <= 0.09


def test_a_link_is_found_when_the_views_spectra_fall_off_slowly():
    found = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        shared, views = rng.standard_normal((60, 1)), []
        for _ in range(2):
            own = rng.standard_normal((60, 60)) / np.arange(1, 61) ** 0.7
            own[:, :1] = 0.9 * shared + 0.44 * own[:, :1]
            views.append(own @ rng.standard_normal((60, 400)))
        found.append(calibration.finds_something(views, rng.standard_normal((60, 1))))
    assert np.mean(found) >= 0.9


def test_blocks_discount_what_families_share():
    rng, family = np.random.default_rng(0), np.repeat(np.arange(8), 15)
    effect = rng.standard_normal((8, 1))[family]
    views = [2 * effect + rng.standard_normal((120, 2)) for _ in range(2)]
    assert fit(views, model="ppcca").n_shared >= 1
    assert fit(views, model="ppcca", blocks=family).n_shared == 0
    within = 2 * rng.standard_normal((120, 1))
    assert fit([y + within for y in views], model="ppcca", blocks=pd.Series(family)).n_shared >= 1


def test_nothing_shared_is_a_normal_answer():
    views, x = low()
    views["b"] = low(seed=9)[0]["b"]
    result = fit(views, x)
    assert result.n_shared == 0
    assert result.correlations[["component", "lower"]].values.tolist() == [[1, 0]]
    assert result.loadings.empty
    assert "no evidence" in result.summary()
    assert "unsupported" in result.summary()


def test_three_views_count_each_dimension_once():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((1500, 3))
    uses = {"a": [0, 1], "b": [0, 1, 2], "c": [0, 2]}
    views = {
        k: z[:, j] @ rng.standard_normal((len(j), 6)) + rng.standard_normal((1500, 6))
        for k, j in uses.items()
    }
    result = fit(views, method="cavi")
    assert result.n_shared_by_pair == {("a", "b"): 2, ("a", "c"): 1, ("b", "c"): 2}
    assert result.n_shared == 3


@pytest.mark.parametrize(("case", "n_rows"), [(LOW, 400), (HIGH, 400)])
def test_counts_are_right(case, n_rows):
    assert calibration.count_row(case, n_rows, runs=10)["right"] >= 0.9


def test_one_dimension_is_seldom_counted_as_more():
    assert calibration.count_row(LOW._replace(n_shared=1), 50, 60, n_private=1)["too many"] <= 0.1


def test_a_weak_dimension_of_many_views_counts_once():
    """Only some pairs pass, and those need not be connected."""
    counts = []
    for rng in map(np.random.default_rng, range(20)):
        z = rng.standard_normal((100, 1))
        views = 0.35 * z * rng.standard_normal((8, 1, 5)) + rng.standard_normal((8, 100, 5))
        counts.append(calibration.n_shared(list(views)))
    assert np.bincount(counts)[1] >= 15
