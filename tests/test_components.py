"""Components: one numbering, stable axes, members, and what is private.

benchmarks/halves.py has the long versions, on real data.
"""

import numpy as np
import pandas as pd
import pytest
from cases import fit, low, residuals
from generators import chained, diffuse
from scipy.linalg import hadamard
from scipy.optimize import minimize_scalar
from scipy.stats import false_discovery_control
from statsmodels.api import OLS

import pcca
from pcca.inference.evidence import members
from pcca.inference.evidence.adjusted import Rows
from pcca.inference.summaries import axes

QUICK = pcca.Options(chains=2, warmup=100, draws=200)


def planted(n_rows, widths, factors, seed):
    """Each factor is a dict from a view to the columns that it moves, and by how much."""
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((n_rows, len(factors)))
    views = {name: rng.standard_normal((n_rows, width)) for name, width in widths.items()}
    for score, factor in zip(z.T, factors, strict=True):
        for name, (columns, size) in factor.items():
            views[name][:, columns] += size * score[:, None]
    return views, z


def three_views(seed=0):
    """b and c share the strongest factor, a and b the next, and a has one of its own."""
    first, second = slice(0, 4), slice(4, 8)
    factors = [
        {"b": (first, 1.5), "c": (first, 1.5)},
        {"a": (first, 0.8), "b": (second, 0.8)},
        {"a": (second, 1.5)},
    ]
    return planted(400, {"a": 10, "b": 8, "c": 6}, factors, seed)


def matrix(table):
    return table.pivot(index=["view", "feature"], columns="component", values="estimate")


@pytest.mark.filterwarnings("ignore::pcca.ConvergenceWarning")
@pytest.mark.parametrize(
    "how",
    [{}, {"method": "cavi"}, {"method": "gibbs", "options": QUICK}],
    ids=["default", "cavi", "gibbs"],
)
@pytest.mark.slow
def test_a_component_has_one_number_in_every_table(how):
    views, z = three_views()
    result = fit(views, **how)
    table = result.correlations.set_index(["view_a", "view_b", "component"])
    assert result.n_shared == 2
    assert set(table.index[table.p_value < 0.01]) == {("b", "c", 1), ("a", "b", 2)}
    assert set(table.query("p_value >= 0.01").index.get_level_values("component")) == {3}
    for (a, b, k), truth in {("b", "c", 1): 9 / 10, ("a", "b", 2): 2.56 / 3.56}.items():
        scores = [result.transform({name: views[name]})[k] for name in (a, b)]
        row = table.loc[a, b, k]
        assert [row.estimate, row.held_out, scores[0].corr(scores[1])] == pytest.approx(
            [truth] * 3, abs=0.06
        )
        assert abs(np.corrcoef(result.transform()[k], z[:, k - 1])[0, 1]) > 0.85
    parts = result.components.query("takes_part")
    expected = ["1 b shared", "1 c shared", "2 a shared", "2 b shared", "4 a private"]
    assert [f"{r.component} {r.view} {r.kind}" for r in parts.itertuples()] == expected
    drawn = result.to_arviz([]).posterior.correlation.median(["chain", "draw"]).to_series()
    assert drawn["a~b 2"] == pytest.approx(table.estimate["a", "b", 2], abs=0.03)


def test_ppcca_holds_out_the_components_that_it_lists():
    table = fit(three_views()[0], model="ppcca", n_components=2).correlations
    first = table.groupby(["view_a", "view_b"]).first().drop(("a", "c"))
    assert first.component.tolist() == [2, 1]
    np.testing.assert_allclose(first.held_out, first.estimate, atol=0.05)


def test_private_components_can_be_looked_at(tmp_path):
    views, z = three_views()
    fit(views).save(tmp_path / "fit.nc")
    result = pcca.load(tmp_path / "fit.nc").with_private()
    own = result.loadings.query("component == 4")
    assert set(own.view) == {"a"}
    assert (own.lower > 1).tolist() == [False] * 4 + [True] * 4 + [False] * 2
    assert abs(np.corrcoef(result.transform(views)[4], z[:, 2])[0, 1]) > 0.9
    share = result.components.query("component == 4").set_index("view").variance_explained
    assert share.tolist() == pytest.approx([0.4 * 2.5 / 3.25, 0, 0], abs=0.03)


def test_tied_components_get_the_same_simple_axes_in_two_studies():
    blocks = [slice(0, 5), slice(5, 10), slice(10, 15)]
    factors = [{"a": (block, 1.0), "b": (block, 1.0)} for block in blocks]
    for seed in range(3):
        views, z = planted(200, {"a": 20, "b": 20}, factors, seed)
        likeness = np.corrcoef(fit(views).transform().T[:3], z.T)[:3, 3:]
        assert np.abs(likeness).max(axis=0).min() > 0.88


def test_distinct_components_keep_their_canonical_axes():
    simulation = diffuse(4000, 0, (6, 5), [0.8, 0.5, 0.3])
    ours, theirs = (matrix(fit(*simulation[:2], model=m).weights) for m in ("auto", "ppcca"))
    np.testing.assert_allclose(ours, theirs[[1, 2, 3]], atol=0.02)


def test_the_turn_is_the_best_one_by_brute_force():
    rng = np.random.default_rng(0)
    loadings, gram, df = rng.standard_t(3, (30, 2)), np.diag([0.9, 0.8]), 150

    def rotation(t):
        return np.array([[np.cos(t), -np.sin(t)], [np.sin(t), np.cos(t)]])

    def nats(t):
        simple = 4 * np.var((loadings @ rotation(t)) ** 2, axis=0).sum()
        usual = np.mean(np.sum(loadings**2, axis=1) ** 2)
        return 2 * simple / usual - df * 0.1**2 * (1 - np.cos(4 * t)) / 8

    best = minimize_scalar(lambda t: -nats(t), bounds=(-np.pi / 4, np.pi / 4)).x
    turn = axes.turn(np.tile(gram, (1, 2, 1, 1)), loadings[None], df)[0]
    assert 0.05 < abs(best) < 0.7
    np.testing.assert_allclose(np.abs(turn.T @ rotation(best)).max(axis=0), 1, atol=1e-6)


def test_reweighting_finds_the_few_columns_that_matter():
    reached = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        z, noise = rng.standard_normal((2100, 1)), rng.standard_normal((2100, 60))
        a, b = z * 0.7 + noise[:, :20], np.hstack([3 * z + noise[:, :1][::-1], noise[:, 20:]])
        result = fit({"a": a[:100], "b": b[:100]}, model="bpcca")
        scores = [result.transform({name: y[100:]})[1] for name, y in (("a", a), ("b", b))]
        reached.append(scores[0].corr(scores[1]))
    assert np.mean(reached) > 0.84


def test_q_values_hold_under_correlated_noise():
    false, found = [], []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        z, true = rng.standard_normal((120, 1)), np.arange(100) % 10 == 0
        # Every column has noise in common with the planted ones, which its own view's score holds.
        views = [
            z * true + rng.standard_normal((120, 100)) + 0.7 * rng.standard_normal((120, 1))
            for _ in "ab"
        ]
        table = fit(views, model="gspcca").loadings.query("component == 1")
        listed, true = table.q_value.to_numpy() <= 0.1, np.tile(true, 2)
        false.append(np.mean(~true[listed]))
        found.append(np.mean(listed[true]))
    assert np.mean(false) < 0.15
    assert np.mean(found) > 0.95


def test_members_statistics_are_the_libraries():
    rng = np.random.default_rng(0)
    score, p_values = rng.standard_normal((50, 1)), rng.random(40) ** 3
    y = score + score**2 * rng.standard_normal((50, 1))
    rows = Rows(np.zeros((50, 0)), np.arange(50), np.ones(50))
    t, df = members._statistics(rows, y, score, None)
    assert (t[0], df) == pytest.approx((OLS(y, score).fit(cov_type="HC3").tvalues[0], 49))
    ours = members.false_discovery_rates(p_values)
    np.testing.assert_allclose(ours, false_discovery_control(p_values))


def test_stability_is_what_a_second_study_gives():
    said, seen = [], []
    for seed in range(6):
        views, _ = planted(160, {"a": 30, "b": 30}, [dict.fromkeys("ab", (slice(0, 8), 0.7))], seed)
        fits = [fit({name: y[half::2] for name, y in views.items()}) for half in (0, 1)]
        a, b = (matrix(one.loadings).loc["a", 1] for one in fits)
        said.append(fits[0].components.stability[0])
        seen.append(abs(a @ b) / np.sqrt((a @ a) * (b @ b)))
    assert np.mean(seen) < 0.95
    assert np.mean(said) == pytest.approx(np.mean(seen), abs=0.08)


def test_held_out_scores_give_the_held_out_correlation_and_stay_with_the_rows(tmp_path):
    views, x = low()
    views["b"].iloc[:10] = np.nan
    result = fit(views, x)
    scores = pd.concat([own[1] for own in result.held_out_scores.values()], axis=1)
    assert scores.isna().sum().tolist() == [0, 10]
    both = residuals(scores[10:], x[10:])
    assert np.corrcoef(both.T)[0, 1] == pytest.approx(result.correlations.held_out[0])
    assert scores.iloc[:, 0].corr(result.transform({"a": views["a"]}, x)[1]) > 0.95
    result.save(tmp_path / "fit.nc")
    assert pcca.load(tmp_path / "fit.nc")._result.findings.scores is None
    with pytest.raises(pcca.InputError, match="holds its rows"):
        _ = pcca.load(tmp_path / "fit.nc").held_out_scores


def test_too_few_units_leave_the_held_out_columns_empty_and_say_why():
    views, x = low(7)
    result = fit(views, x)
    assert result.correlations.filter(like="held_out").isna().all(axis=None)
    assert "too few units" in " ".join(result.summary().split())


def test_the_seed_deals_the_folds_and_repeats_keep_that_from_mattering():
    simulation = chained(60, 0, (40, 30))
    first = [fit(*simulation[:2], seed=seed).correlations.held_out[0] for seed in (0, 0, 1, 2, 3)]
    assert first[0] == first[1] != first[2]
    assert np.std(first[1:], ddof=1) < 0.05


def test_a_heavy_penalty_does_not_let_unlike_components_be_turned_together():
    rng, truth = np.random.default_rng(0), np.array([0.5, 0.2, 0, 0])
    a = rng.standard_normal((1000, 4))
    b = a * truth + rng.standard_normal((1000, 4)) * np.sqrt(1 - truth**2)
    # Dense loadings, which varimax would like to turn by 45 degrees.
    mixing = hadamard(4) / np.sqrt(1 - truth)[:, None]
    result = fit([a @ mixing, b @ mixing])
    np.testing.assert_allclose(
        result.correlations.estimate[:2], result.tests.correlation[:2], atol=0.03
    )
