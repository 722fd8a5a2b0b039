"""Components against outcomes, and results written into AnnData and MuData."""

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from cases import fit, low, residuals
from scipy.stats import false_discovery_control

import pcca
from pcca.inference.evidence.association import associate
from pcca.inference.evidence.study import Design

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # mudata's own
VIEWS, X = low()


@pytest.fixture(scope="module")
def result():
    return fit(VIEWS, X)


@pytest.fixture(scope="module")
def outcomes(result):
    rng, score = np.random.default_rng(0), result.transform()[1]
    noisy = X.age + 2 * rng.standard_normal(len(X))
    stage = pd.qcut(score + noisy, 3, ["early", "middle", "late"])
    table = pd.DataFrame({"weight": noisy - score, "ill": noisy > 0, "stage": stage})
    return table.assign(weight=table.weight.mask(rng.random(len(X)) < 0.2))


def test_it_agrees_with_least_squares(result, outcomes):
    table, data = result.associate(outcomes), pd.concat([X, outcomes], axis=1)
    data["score"], first = result.transform()[1], table[table.component == 1]
    there, weight = data.dropna(), first.iloc[0]
    left = residuals(there[["score", "weight"]], there[list(X)])
    assert (weight.estimate, weight.n_rows) == (
        pytest.approx(np.corrcoef(left.T)[0, 1]),
        len(there),
    )
    assert weight.lower < weight.estimate < weight.upper < 0
    small, large = (
        smf.ols(f"score ~ age + dose + size{more}", data).fit() for more in ("", "+ stage")
    )
    stage = first[first.outcome == "stage"]
    assert list(stage.level) == ["", "early", "middle", "late"]
    assert stage.p_value.iloc[0] == pytest.approx(large.compare_f_test(small)[1])
    assert stage.estimate.iloc[0] ** 2 == pytest.approx(1 - large.mse_resid / small.mse_resid)
    assert stage.upper.iloc[1] < 0 < stage.lower.iloc[3]
    tested = table.dropna(subset="p_value")
    assert len(tested) == 3 * result.n_shared
    np.testing.assert_allclose(tested.q_value, false_discovery_control(tested.p_value))


def test_outcomes_are_joined_by_label(result, outcomes):
    same, expected = pd.testing.assert_frame_equal, result.associate(outcomes)
    stranger = outcomes[:1].set_axis(["other"])
    same(result.associate(pd.concat([stranger, outcomes[::-1]])), expected)
    same(result.associate(dict(outcomes.items())), expected)
    some = outcomes.weight.dropna()
    same(result.associate(some[::-1]), result.associate(outcomes.weight))
    np.testing.assert_allclose(
        result.associate(outcomes.weight.to_numpy()).estimate, result.associate(some).estimate
    )
    mixed = {name: view.sample(frac=1, random_state=0) for name, view in VIEWS.items()}
    same(fit(mixed, X).associate(outcomes), expected, rtol=1e-4)
    for bad, message in [
        (outcomes.add_prefix("q", axis=0), "outcome table has no row label in common"),
        (np.arange(7.0), "differ in their number of rows"),
        (["stage"], "pass the columns themselves"),
        (some.mask(some > 2, np.inf), "outcome 'weight' holds an infinity"),
        (some.mask(some > 2, -999), "like a code for missing"),
    ]:
        with pytest.raises(pcca.InputError, match=message):
            result.associate(bad)


def test_what_cannot_be_tested_says_why(result):
    odd = X.assign(flat=1, name=X.index, void=np.nan, own=3 - 2 * VIEWS["b"].b1)
    table = result.associate(odd.assign(patient_id=range(120))).query("component == 1")
    assert table.p_value.isna().all()
    notes = dict(zip(table.outcome, table.note, strict=True))
    words = {"age": "determined", "flat": "constant", "name": "id", "patient_id": "id"}
    for name, word in (words | {"void": "too few", "own": "view 'b'"}).items():
        assert word in notes[name]
    apart = fit({"a": VIEWS["a"], "b": low(seed=5)[0]["b"]}, X)
    assert (apart.n_shared, list(apart.associate(odd))) == (0, list(table))
    assert apart.associate(odd).empty


def test_groups_reach_the_test_in_any_cohort(tmp_path):
    """Each row is there six times, which taken as independent makes chance look certain."""
    (views, x), rng = low(60), np.random.default_rng(0)
    family = pd.Series(rng.permutation(np.repeat(np.arange(60), 6)))
    views = {name: view.to_numpy()[family] for name, view in views.items()}
    x, chance = x.to_numpy()[family], rng.standard_normal((60, 12))[family]
    grouped = fit(views, x, groups=family)
    table = grouped.associate(chance)
    assert table.q_value.min() > 0.05
    assert grouped.associate(chance, groups=np.arange(360)).q_value.min() < 0.001
    grouped.save(tmp_path / "fit.nc")
    loaded = pcca.load(tmp_path / "fit.nc")
    again = loaded.associate(chance, views, x, groups=family)
    pd.testing.assert_frame_equal(again, table)
    with pytest.raises(pcca.InputError, match="pass groups too"):
        loaded.associate(chance, views, x)


def test_a_curve_that_one_view_and_the_outcome_share_is_no_link():
    rng = np.random.default_rng(0)
    age, factor = rng.uniform(-2, 2, (2, 400, 1))
    a, b = (factor + rng.standard_normal((400, 3)) for _ in range(2))
    result = fit([a + age**2, residuals(b, age ** np.arange(1, 9))], age)
    outcome = age**2 + rng.standard_normal((400, 1))
    assert abs(np.corrcoef(result.transform()[1], outcome[:, 0])[0, 1]) > 0.15
    assert result.associate(outcome).p_value[0] > 0.05


@pytest.mark.slow
def test_a_rare_category_with_a_wide_spread_keeps_the_error_rates():
    rng, rare, found = np.random.default_rng(0), np.arange(200)[:, None] < 6, []
    for _ in range(1000):
        score = rng.standard_normal(200) * np.where(rare[:, 0], 3, 1)
        own = associate(rng.standard_normal((200, 1)), score, 1.0 * rare, Design(), 0)
        found.append((own.p_value <= 0.05, np.prod(own.correlations(0.9)[0, 1:]) > 0))
    assert np.all(np.mean(found, axis=0) < [0.07, 0.15])


def as_mudata(views, obs):
    data = mudata.MuData({name: anndata.AnnData(view) for name, view in views.items()})
    for name, column in obs.items():
        data.obs[name] = column
    return data


@pytest.mark.filterwarnings("ignore:The inplace keyword")  # mudata's own
def test_outcomes_can_be_columns_of_obs(result, outcomes):
    data = as_mudata(VIEWS, pd.concat([X, outcomes], axis=1))
    pd.testing.assert_frame_equal(
        result.associate(list(outcomes), data), result.associate(outcomes)
    )


@pytest.mark.filterwarnings("ignore:The inplace keyword")  # mudata's own
def test_annotations_follow_names_and_survive_a_file(tmp_path):
    views = VIEWS | {"a": VIEWS["a"].assign(flat=1.0)}
    result = fit({name: view[3:] for name, view in views.items()}, X)
    mixed = {"other": VIEWS["a"][:9], "b": views["b"][:100], "a": views["a"].iloc[::-1, ::-1]}
    with pytest.warns(UserWarning, match="var_names"):
        data = as_mudata(mixed, {})
    result.annotate(data)
    with pytest.warns(UserWarning, match="var_names"):
        data.write_h5mu(tmp_path / "data.h5mu")
        data = mudata.read_h5mu(tmp_path / "data.h5mu")
    for part in (data, data["b"]):
        np.testing.assert_array_equal(
            part.obsm["X_pcca"], result.transform().reindex(part.obs_names)
        )
    wide = result.loadings.pivot(index="feature", columns="component", values="estimate")
    expected = wide.reindex(data.var_names).to_numpy(copy=True)
    expected[:5] = np.nan  # the same names, in a modality that was not fitted
    np.testing.assert_array_equal(data.varm["pcca_loadings"], expected)
    np.testing.assert_array_equal(data["a"].varm["pcca_loadings"], expected[-6:])
    np.testing.assert_array_equal(
        data.uns["pcca"]["correlations"].held_out, result.correlations.held_out
    )


@pytest.mark.parametrize("seed", [0, 5])
def test_an_anndata_may_hold_several_views_or_nothing_shared(seed, tmp_path):
    views = {"a": VIEWS["a"], "b": low(seed=seed)[0]["b"]}
    result, data = fit(views, X), anndata.AnnData(pd.concat(views.values(), axis=1))
    result.annotate(data)
    data.write_h5ad(tmp_path / "data.h5ad")
    written = anndata.read_h5ad(tmp_path / "data.h5ad").varm["pcca_loadings"]
    np.testing.assert_array_equal(written.ravel(), result.loadings.estimate)
    strangers = anndata.AnnData(VIEWS["a"].add_prefix("q", axis=0))
    with pytest.raises(pcca.InputError, match="no row label in common"):
        result.annotate(strangers)
    assert not strangers.uns
