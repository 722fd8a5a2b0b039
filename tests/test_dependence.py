"""Groups, time, curved effects and gross rows. benchmarks/dependence.py has the long studies."""

from functools import partial

import dependence as study
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from calibration import n_shared
from cases import fit, low
from generators import diffuse, hidden
from scipy.signal import lfilter

import pcca
from pcca.cli import main
from pcca.inference.data.terms import evaluate
from pcca.inference.evidence.adjusted import Adjusted, Rows
from pcca.inference.evidence.groups import between_and_within
from pcca.inference.evidence.serial import changes
from pcca.inference.evidence.trends import batches, likeliest_steps, trend
from pcca.inputs import dataset
from pcca.planning import plan
from pcca.spec import Request

NARROW, WIDE = (200, (5, 4)), (80, (100, 60))
KINDS = [
    (NARROW, study.autoregressive),
    (WIDE, study.random_walks),
    (NARROW, study.trend_and_week),
    (WIDE, study.families),
    (NARROW, study.panel),
    (NARROW, study.curved),
    (NARROW, study.interaction),
    (NARROW, study.gaps_by_other_view),
    (WIDE, study.gross_rows),
    (NARROW, study.growth),
    (WIDE, study.wandering_slopes),
    (NARROW, study.multiplying_growth),
    (WIDE, study.multiplying_growth),
    (WIDE, study.batches),
]


@pytest.mark.parametrize(("shape", "kind"), KINDS, ids=lambda v: getattr(v, "__name__", ""))
@pytest.mark.slow
def test_trouble_makes_no_finding_and_hides_no_strong_one(shape, kind):
    assert study.found(shape, [kind], runs=30) <= 0.15
    assert study.found(shape, [kind], runs=6, link=1.5) > 0.8


def test_time_none_asserts_independence_and_time_orders_the_rows():
    _, (views, x) = study.made(0, NARROW, [study.random_walks])
    ordered = fit(views, x, time=True)
    assert "depend on their neighbours in time" in " ".join(ordered.notes)
    assert (ordered.n_shared, fit(views, x, time=None).n_shared > 0) == (0, True)
    assert fit(views, x, model="ppcca").n_shared > 0

    mixed = np.random.default_rng(0).permutation(200)
    days = pd.Timestamp("2020") + pd.to_timedelta(mixed, "D")
    shuffled = [y[mixed] for y in views], x.iloc[mixed].reset_index(drop=True).assign(day=days)
    timed = fit(*shuffled, time="day")
    assert timed.covariate_names == ["age", "site"]
    assert timed.correlations.p_value[0] == pytest.approx(ordered.correlations.p_value[0])
    assert fit(*shuffled, time="day", model="ppcca").n_shared == 0


def weekend(day):
    return 2.0 * (day % 7 >= 5)


# Each gives the structure of 150 rows, and an effect that the views have in common.
CALENDARS = {
    "missing days": lambda r: ({"time": (t := np.sort(r.choice(190, 150, False)))}, weekend(t)),
    "several a day": lambda r: ({"time": (t := r.integers(0, 70, 150))}, weekend(t)),
    "any times": lambda r: ({"time": (t := r.uniform(0, 10, 150))}, np.sin(2 * np.pi * t)),
    "own dates": lambda r: (
        {"groups": np.arange(150) // 5, "time": (t := r.integers(0, 400, 150))},
        weekend(t),
    ),
    "visits in order": lambda r: (
        {"groups": np.arange(150) // 5, "time": True},
        np.arange(150) % 5 / 2,
    ),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_a_common_calendar_is_no_link_whatever_the_dates(name):
    def found(seed):
        structure, effect = CALENDARS[name](rng := np.random.default_rng(seed))
        views = [effect[:, None] + rng.standard_normal((150, 3)) for _ in range(2)]
        return n_shared(views, **structure) > 0

    assert sum(map(found, range(15))) <= 3


def test_short_series_are_not_taken_as_independent():
    walks = np.random.default_rng(0).standard_normal((40, 2, 15, 3)).cumsum(axis=2)
    assert sum(n_shared(list(pair), time=np.arange(15)) > 0 for pair in walks) <= 5


def test_the_fewest_groups_allowed_can_show_a_link():
    rng = np.random.default_rng(0)
    views = list(2 * rng.standard_normal((140, 1)) + rng.standard_normal((2, 140, 3)))
    assert n_shared(views, groups=np.arange(140) % 7) == 1
    with pytest.raises(pcca.InputError, match=r"6 groups, too few.*needs 7"):
        n_shared(views, groups=np.arange(140) % 6)


def test_links_between_groups_count_as_well_as_those_within():
    rng, family = np.random.default_rng(0), np.repeat(np.arange(40), 4)
    for z in (
        rng.standard_normal((40, 1))[family],
        np.resize([1, -1], 160)[:, None] * rng.random((40, 1))[family],
    ):
        views = [2 * z + rng.standard_normal((160, 3)) for _ in range(2)]
        assert fit(views, groups=family).n_shared == 1


def test_between_and_within_are_an_orthogonal_change_of_rows():
    rng, unit = np.random.default_rng(0), np.array([2, 0, 1, 1, 2, 2, 3, 1, 2])
    y = rng.standard_normal((9, 3))
    within = between_and_within(Adjusted.of(Rows(np.zeros((9, 0)), unit, np.ones(9)), [y, y]))
    centred = y - pd.DataFrame(y).groupby(unit).transform("mean").to_numpy()
    rows = within["within groups"].views[0]
    assert len(rows) == 5
    np.testing.assert_allclose(rows.T @ rows, centred.T @ centred)


def test_coefficients_limits_are_clustered():
    own, (views, x) = study.made(0, (800, (5, 4)), [study.families])
    ours = fit(views, x, **own.structure).coefficients.query("covariate == 'age'").iloc[0]
    design = sm.add_constant(pd.get_dummies(x, drop_first=True, dtype=float))
    ols = sm.OLS(views[0][:, 0], design).fit(cov_type="cluster", cov_kwds=own.structure)
    assert (ours.upper - ours.lower) / 2 == pytest.approx(1.66 * ols.bse.age, rel=0.03)


def test_a_named_prior_goes_by_coordinate_ascent_if_rows_are_dependent():
    result = fit(*low(), prior=pcca.Prior(ard_rate=0.01), groups=np.arange(120) // 3)
    assert (result.settings["method"], result.interval_method) == ("cavi", "resampling")


def test_added_terms_are_named_carried_and_leave_the_coefficients_their_meaning(tmp_path):
    _, (views, x) = study.made(0, (2400, (5, 4)), [study.curved, study.interaction])
    train, new = ([[y[rows] for y in views], x[rows]] for rows in (slice(400), slice(400, None)))
    result, linear = fit(*train), fit(*train, formula="age + site")
    assert (result.n_shared, linear.n_shared > 0) == (0, True)
    assert "'curved age'" in result.summary().replace("\n ", "")
    assert "age x site" in result.settings["added_terms"]
    assert linear.settings["added_terms"] == fit(*train, **pcca.PAPER).settings["added_terms"] == []
    assert result.coefficients.covariate.unique().tolist() == ["age", "site[1]", "site[2]"]
    np.testing.assert_allclose(
        result.coefficients.estimate, linear.coefficients.estimate, atol=1e-3
    )

    result.save(tmp_path / "fit.nc")
    fits = (pcca.load(tmp_path / "fit.nc"), linear)
    errors = [
        np.mean((one.predict({}, new[1])["view1"].to_numpy() - new[0][0]) ** 2) for one in fits
    ]
    assert errors[0] < 0.8 * errors[1]
    assert result.to_arviz([]).posterior.coef_view1.shape[-1] == 3


@pytest.mark.parametrize("phi", [0.0, 0.6, 1.0])
def test_the_likeliest_step_is_the_one_that_trying_each_finds(phi):
    for rng in map(np.random.default_rng, range(10)):
        x, y = rng.standard_normal((40, 2)).round(1), rng.standard_normal((40, 3))
        known, distinct = np.column_stack([np.ones(40), x]), np.unique(x[:, 1])
        misfits = {}
        for cut in (distinct[1:] + distinct[:-1]) / 2:
            if 5 <= np.sum(x[:, 1] > cut) <= 35:
                design = changes(np.column_stack([known, x[:, 1] > cut]), phi)
                left = changes(y, phi) - design @ np.linalg.lstsq(design, changes(y, phi))[0]
                misfits[cut] = np.log(np.sum(left**2, axis=0)).sum()
        (found,) = likeliest_steps(x, [1], known, y, phi)
        np.testing.assert_array_equal(
            evaluate(found, x)[:, 0], x[:, 1] > min(misfits, key=misfits.get)
        )


def test_a_threshold_is_no_link_and_new_rows_get_the_same_one(tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"dose": rng.uniform(0, 10, 600)})
    views = [4 * (x.to_numpy() > 7) + rng.standard_normal((600, 3)) for _ in "ab"]
    fit(views, x).save(tmp_path / "fit.nc")
    result = pcca.load(tmp_path / "fit.nc")
    assert (result.n_shared, result.settings["added_terms"]) == (0, ["a step in dose"])
    predicted = result.predict({}, pd.DataFrame({"dose": [1, 6.9, 7.1, 9]}))["view1"]
    np.testing.assert_allclose(predicted.mean(axis=1), [0, 0, 4, 4], atol=0.3)


def test_steps_never_fence_off_a_single_row():
    rng, x = np.random.default_rng(0), np.arange(100.0)[:, None]
    effect = 5 * (x >= 60) + 20 * (x == 60)
    views = [effect + rng.standard_normal((100, 3)) for _ in "ab"]
    predicted = fit(views, x, time=None).predict({}, x)["view1"].to_numpy()
    assert np.abs(predicted[60] - views[0][60]).min() > 1


def test_a_trend_has_the_steps_that_there_are_and_few_others():
    time, others = np.arange(200.0), 0
    steps = time[:, None] >= [50, 133]
    for rng in map(np.random.default_rng, range(10)):
        views = [steps @ rng.normal(0, 6, (2, 3)) + rng.standard_normal((200, 3)) for _ in "ab"]
        terms = trend(views, np.ones((200, 1)), time)
        dates = {int(one.argmax()) for one in terms.T if set(one) == {0, 1}}
        assert dates >= {50, 133}
        others += len(dates) - 2
    assert others <= 3


def test_growth_is_measured_and_effects_that_drift_get_no_curves():
    every = [study.made(seed, NARROW, [study.multiplying_growth])[1] for seed in range(9)]
    assert 70 < np.median([examined(*data).timing.growth for data in every]) < 140
    assert "-fold change of scale" in " ".join(fit(*every[0], time=True).notes)
    slight = [partial(study.multiplying_growth, fold=1.5)]
    studies = [examined(*study.made(seed, (100, (200, 100)), slight)[1]) for seed in range(12)]
    assert sum(own.shared.total > 0 for own in studies) <= 2
    assert sum(own.timing.drift for own in studies) >= 6
    assert max(own.sample.x.shape[1] for own in studies) < 15


def test_batches_are_found_where_they_start_and_not_in_autoregressions():
    rng, sizes, none = np.random.default_rng(0), [7, 40, 5, 22, 50, 13, 63], np.zeros((200, 0))
    noise = rng.standard_normal((200, 12))
    levels = np.repeat(rng.normal(0, 2, (7, 12)), sizes, axis=0)
    assert batches(levels + noise, none).tolist() == np.cumsum(sizes)[:-1].tolist()
    for phi in (0, 0.5, 0.9, 1):
        assert not len(batches(lfilter([1], [1, -phi], noise, axis=0), none))


def examined(views, x):
    return plan(dataset.read(views, x, search=True, time=True), Request()).study


def test_tables_too_large_to_keep_get_terms_and_drift_is_no_link(monkeypatch):
    monkeypatch.setattr("pcca.limits.MAX_COPIED_CELLS", 1000)
    monkeypatch.setattr("pcca.inference.data.digest.KEPT_CELLS", 20_000)
    for kind in (study.curved, study.random_walks):
        assert study.found((6000, (5, 4)), [kind], runs=8) <= 0.25
    views, x = diffuse(6000, 0, (5, 4), [0.12])[:2]
    order = np.argsort(views[0][:, 0])
    views[0][5, 1] = np.nan
    result = fit([y[order] for y in views], x[order])
    assert (result.n_shared, result.tests.n_rows[0], result.settings["serially_dependent"]) == (
        1,
        6000,
        [],
    )


def test_a_link_in_a_few_of_many_columns_is_found_and_placed():
    result = fit(study.few_of_many(0))
    assert result.n_shared == 1
    assert result.correlations.held_out[0] > 0.65
    top = result.loadings.assign(size=lambda t: t.estimate.abs()).nlargest(5, "size")
    assert sorted(top.view + top.feature) == ["view10", "view11", "view12", "view20", "view21"]


def test_a_strong_link_is_found_with_most_cells_missing():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((80, 1))
    assert n_shared(hidden([0.5 * z + rng.standard_normal((80, 200)) for _ in "ab"], 0.8, 0)) == 1


def test_pairs_that_share_different_factors_get_components_of_their_own():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((1000, 2))
    result = fit(
        {name: z[:, [m // 2]] + rng.standard_normal((1000, 4)) for m, name in enumerate("abcd")}
    )
    sizes = result.loadings.groupby(["component", "view"]).estimate.mean().unstack()
    np.testing.assert_allclose(sizes.sort_values("a"), [[0, 0, 1, 1], [1, 1, 0, 0]], atol=0.12)


def test_views_never_seen_together_can_share_one_dimension():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((400, 1))
    a, b, c = (z + rng.standard_normal((400, 3)) for _ in range(3))
    a[:200] = b[200:] = np.nan
    assert fit([a, b, c]).n_shared == 1


def test_a_huge_effect_is_not_taken_for_a_factor():
    z, x, *noise = np.random.default_rng(0).standard_normal((4, 100, 1))
    result = fit([z + e + 1e5 * x for e in noise], x)
    np.testing.assert_allclose(result.coefficients.estimate, 1e5, atol=1)


BAD = {
    "groups must have an entry for each row": {"groups": np.arange(119)},
    "time must have an entry for each row": {"time": np.arange(121)},
    "groups is missing in rows 's0000'": {"groups": [None, *range(119)]},
    "time is missing in rows 's0001'": {"time": [0, np.nan, *range(118)]},
    "4 groups, too few.*as a covariate": {"groups": np.arange(120) % 4},
    "nothing to permute": {"blocks": np.arange(120)},
    "give no order": {"time": np.resize(["spring", "autumn"], 120)},
    "groups='family' is not among": {"groups": "family"},
    "cannot respect groups": {"groups": np.arange(120) // 3, "test": "wilks"},
}


@pytest.mark.parametrize("message", BAD)
def test_bad_structure_names_its_cause(message):
    with pytest.raises(pcca.InputError, match=message):
        fit(*low(), **BAD[message])


def test_the_command_takes_groups_and_time(tmp_path, capsys):
    own, (views, x) = study.made(0, NARROW, [study.panel])
    parts = [pd.DataFrame(y).add_prefix(name) for y, name in zip(views, "uv", strict=True)]
    day = pd.Timestamp("2020-01-20") + pd.to_timedelta(own.structure["time"], "D")
    table = pd.concat([*parts, x[["age"]]], axis=1).assign(who=own.structure["groups"], day=day)
    table.to_csv(tmp_path / "t.csv", index=False, date_format="%d/%m/%Y")
    flags = "--view u=u* --view v=v* --covariates age --groups who --time day --quiet"
    assert main(["fit", str(tmp_path / "t.csv"), *flags.split()]) == 0
    expected = fit(dict(zip("uv", parts, strict=True)), x[["age"]], **own.structure)
    printed = capsys.readouterr().out.replace("t.csv: 200 rows of 12 columns.\n", "")
    assert printed.strip() == expected.summary()
