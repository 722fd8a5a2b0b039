"""P-values and the shared count. benchmarks/calibration.py has the long versions."""

import calibration
import numpy as np
import pandas as pd
import pytest
from cases import fit, low
from statsmodels.multivariate.manova import MANOVA

from pcca.inference import classical, permutation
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


def test_theil_residuals_are_an_orthonormal_basis():
    x = np.column_stack([np.ones(12), np.arange(12) < 5, np.arange(12) >= 5, np.arange(12) ** 2])
    (basis,), kept = permutation.theil(x, [np.eye(12)])
    np.testing.assert_allclose(basis @ basis.T, np.eye(9), atol=1e-12)
    np.testing.assert_allclose(basis @ x, 0, atol=1e-10)
    assert np.diag(basis[:, kept]).min() > 0.5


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


def test_a_factor_does_not_swallow_a_covariate_that_acts_along_it():
    rng = np.random.default_rng(0)
    x, z = rng.standard_normal((2, 100, 1))
    views = [(z + x) * rng.standard_normal(50) + rng.standard_normal((100, 50)) for _ in range(2)]
    table = fit(views, x, n_components=3).coefficients
    off_centre = (2 * table.estimate - table.lower - table.upper) / (table.upper - table.lower)
    assert off_centre.abs().mean() < 0.3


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


def test_intervals_cover():
    row = calibration.coverage_row("low", 100, runs=20)
    assert 0.84 < row["coefficients covered"] < 0.97
    assert row["first correlation covered"] >= 0.8


@pytest.mark.parametrize(("case", "n_rows"), [(LOW, 400), (HIGH, 400)])
def test_counts_are_right(case, n_rows):
    assert calibration.count_row(case, n_rows, runs=10)["right"] >= 0.9


def test_a_lone_effect_is_not_shrunk_away():
    views, x = low()
    before = fit(views, x, model="ppcca").coefficients.query("covariate == 'dose'")
    for view, feature, effect in zip(before.view, before.feature, before.estimate, strict=True):
        views[view][feature] += (0.6 * (feature == "a0") - effect) * x.dose
    row = fit(views, x).coefficients.query("feature == 'a0' and covariate == 'dose'").iloc[0]
    assert (row.lower + row.upper) / 2 == pytest.approx(0.6)
    assert 0 < row.lower <= row.estimate
