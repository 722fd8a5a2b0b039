"""An answer depends on the numbers and on what is declared, not on the rows' order or names."""

import dependence as study
import numpy as np
import pandas as pd
import pytest
from calibration import n_shared
from cases import assert_same, fit, low
from hypothesis import given
from hypothesis import strategies as st

import pcca
from pcca.cli import main
from pcca.inference.data.sorting import by_value
from pcca.inputs import totals


def ratings():
    """Many rows are alike, within groups and between them."""
    rng, index = np.random.default_rng(0), pd.RangeIndex(90)
    z = rng.standard_normal((90, 1))
    views = {k: pd.DataFrame(np.digitize(z + rng.normal(size=(90, 2)), [-1, 1])) for k in "ab"}
    return views, pd.DataFrame({"old": rng.random(90) < 0.5, "home": index // 3})


def wide():
    views, x = study.made(0, (40, (90, 60)), [study.gaps_by_other_view], link=1.0)[1]
    return {name: pd.DataFrame(y) for name, y in zip("ab", views, strict=True)}, x


STUDIES = {"narrow": (low, {}), "wide, gaps": (wide, {}), "ties": (ratings, {"groups": "home"})}


@pytest.mark.parametrize("name", STUDIES)
def test_order_names_and_units_move_nothing(name):
    (views, x), how, rng = STUDIES[name][0](), STUDIES[name][1], np.random.default_rng(1)
    expected = fit(views, x, **how)
    assert expected.n_shared

    order, names = np.argsort(views["a"].iloc[:, 0].to_numpy()), rng.permutation(len(x)).astype(str)
    *tables, other = (own.iloc[order].set_axis(names) for own in (*views.values(), x))
    result = fit(dict(zip(views, tables, strict=True)), other, **how)
    assert_same(result, expected, 1e-9)
    np.testing.assert_allclose(result.transform(), expected.transform().iloc[order], atol=1e-8)

    units = {
        k: rng.choice([-1, 1], v.shape[1]) * rng.lognormal(0, 3, v.shape[1])
        for k, v in views.items()
    }
    result = fit({k: v * units[k] + 7 for k, v in views.items()}, x, **how)
    pd.testing.assert_frame_equal(result.correlations, expected.correlations, atol=1e-6)


@given(seed=st.integers(0, 10**6), levels=st.sampled_from([2, 3, 1000]))
def test_the_order_by_value_gives_one_table(seed, levels):
    rng = np.random.default_rng(seed)
    y = np.where(rng.random((24, 3)) < 0.1, np.nan, rng.integers(levels, size=(24, 3)))
    x, groups = rng.integers(2, size=(24, 1)), np.arange(24) // 2

    def arranged(rows, scale):
        labels = pd.factorize(groups[rows])[0]
        order = rows[by_value(y[rows] * scale, np.arange(3), x[rows], [labels])]
        return np.column_stack([y[order], x[order], pd.factorize(groups[order])[0]])

    np.testing.assert_array_equal(arranged(np.arange(24), 1), arranged(rng.permutation(24), 0.1))


def test_a_table_sorted_by_size_keeps_its_effects():
    """As a field study lists its animals: by kind, and from the smallest."""
    rng, kind = np.random.default_rng(0), np.repeat([0, 1], 100)
    size = np.sort(rng.normal(30, 7, (2, 100))).reshape(200, 1) + 4 * kind[:, None]
    views = [size * [1, 0.5] + rng.normal(0, 0.5, (200, 2)) for _ in "ab"]
    result = fit(views, pd.DataFrame({"kind": kind}))
    effects = [y[100:].mean(axis=0) - y[:100].mean(axis=0) for y in views]
    np.testing.assert_allclose(result.coefficients.estimate, np.ravel(effects))
    assert result.correlations.estimate[0] > 0.99
    assert result.associate(pd.Series(size[:, 0] > 32, name="large")).estimate[0] > 0.7


@pytest.mark.parametrize("grouped", [False, True])
def test_rows_sorted_by_what_both_views_feed_make_no_link(grouped):
    def found(seed):
        a, b = np.random.default_rng(seed).standard_normal((2, 150, 3))
        order, groups = (
            np.argsort(a[:, 0] + b[:, 0]),
            {"groups": np.arange(150) // 5} if grouped else {},
        )
        return n_shared([a[order], b[order]], **{k: v[order] for k, v in groups.items()}) > 0

    assert sum(map(found, range(20))) <= 3


DAYS = pd.date_range("2021-01-01", periods=200)
DATES = {
    "dates": DAYS,
    "periods": DAYS.to_period("D"),
    "objects": pd.Index(DAYS.date),
    "ISO": DAYS.strftime("%Y-%m-%d"),
    "day first": DAYS.strftime("%d/%m/%Y"),
    "in words": DAYS.strftime("%d %b %Y"),
    "months": pd.period_range("2001-01", periods=200, freq="M").astype(str),
    "quarters": pd.period_range("1960Q1", periods=200, freq="Q").astype(str),
}


@pytest.fixture(scope="module")
def walks():
    views = np.random.default_rng(0).standard_normal((2, 200, 2)).cumsum(axis=1)
    views = {name: pd.DataFrame(y).add_prefix(name) for name, y in zip("ab", views, strict=True)}
    return views, fit(views, time=True)


@pytest.mark.parametrize("name", DATES)
def test_dates_as_labels_declare_time(name, walks):
    views, expected = walks
    mixed = {k: v.set_axis(DATES[name]).sample(frac=1, random_state=0) for k, v in views.items()}
    result = fit(mixed)
    assert result.settings["serially_dependent"] == ["a", "b"]
    assert (result.n_shared, len(result.checks.query("check == 'order'"))) == (0, 0)
    if name != "quarters":  # which differ a little in length
        assert_same(result, expected)
    assert fit(mixed, time=None).n_shared > 0


@pytest.mark.parametrize("form", ["{:04}", "2019{:04}", "2019-{}", "P-2019-{:03}", "{}.2020"])
def test_ids_that_hold_a_year_are_no_dates(form, walks):
    views = {k: v.set_axis([form.format(i + 1) for i in range(200)]) for k, v in walks[0].items()}
    assert_same(fit(views), fit(walks[0], time=None))


def test_labels_that_read_two_ways_are_refused_until_their_format_is_given(walks, tmp_path, capsys):
    months = (
        pd.date_range("2001-01-01", periods=200, freq="MS").strftime("%d/%m/%Y").rename("month")
    )
    for name, view in walks[0].items():
        view.set_axis(months).to_csv(tmp_path / f"{name}.csv")
    command = ["fit", str(tmp_path / "a.csv"), str(tmp_path / "b.csv"), "--quiet"]
    assert main(command) == 2
    assert "day or the month first" in capsys.readouterr().err
    for flags, words in [("--date-format=%d/%m/%Y", "no evidence"), ("--independent", "dimension")]:
        assert main([*command, flags]) == 0
        assert words in capsys.readouterr().out[:100]


def test_a_row_that_is_dropped_leaves_a_hole_in_time():
    views, x = study.made(0, (140, (3, 2)), [study.trend_and_week])[1]
    x.loc[[10, 50, 51, 90], "age"] = np.nan
    assert_same(fit(views, x, time=True), fit(views, x, time=np.arange(140)))


@pytest.mark.parametrize("top", [2, 4])
def test_no_row_of_a_small_table_of_whole_numbers_is_a_total(top):
    rng, labels = np.random.default_rng(0), pd.Series([f"s{i}" for i in range(10)])
    tables = (rng.integers(top, size=(10, 3)) * (rng.random((10, 3)) < 0.5) for _ in range(200))
    assert not any(totals.find(1.0 * y, labels) for y in tables)


@pytest.mark.parametrize("how", [{}, {"method": "cavi"}, {"sparse": True}, {"model": "ppcca"}])
@pytest.mark.slow
def test_estimates_lie_within_their_limits(how):
    for seed in range(4):
        views, x = study.made(seed, (50, (6, 5)), [], link=0.6)[1]
        result = fit([np.exp(y / 1.5) for y in views], x, likelihood="gaussian", **how)
        for table in (result.correlations, result.coefficients, result.loadings):
            assert table.estimate.between(table.lower, table.upper).all()


def test_bad_declarations_name_their_cause(tmp_path):
    with pytest.raises(pcca.InputError, match="outliers must be one of"):
        fit(*low(), outliers=True)
    pcca.digest(*low()).save(tmp_path / "digest.nc")
    saved = pcca.load_digest(tmp_path / "digest.nc")
    with pytest.raises(pcca.InputError, match="lost the order"):
        fit(saved, time=True)
    with pytest.raises(pcca.InputError, match="every row in memory"):
        fit(saved, outliers="drop")


def test_dates_may_be_one_level_of_the_labels(walks):
    labels = pd.MultiIndex.from_product([["north"], DAYS])
    mixed = {k: v.set_axis(labels).sample(frac=1, random_state=0) for k, v in walks[0].items()}
    assert_same(fit(mixed), walks[1])


def test_views_in_time_order_must_agree_on_it(walks):
    a, b = (view.rename("s{}".format) for view in walks[0].values())
    assert fit({"a": a[50:], "b": b}, time=True).n_shared == 0
    for views in ({"a": a[::-1], "b": b}, {"b": b, "a": a[::-1]}):
        with pytest.raises(pcca.InputError, match="cannot all be in time order"):
            fit(views, time=True)
