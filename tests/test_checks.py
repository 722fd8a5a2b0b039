"""Checks change no table, and speak when the answer hangs on something that was not declared.

benchmarks/checks.py has the long studies.
"""

import checks as studies
import dependence as study
import numpy as np
import pandas as pd
import pytest
from cases import assert_same, fit, low

import pcca
from pcca.cli import main
from pcca.inference.data import digest, sample

pytestmark = pytest.mark.filterwarnings("error::pcca.CheckWarning")


def warned(*arguments, **keywords):
    with pytest.warns(pcca.CheckWarning):
        result = fit(*arguments, **keywords)
    return result, result.checks.set_index("check")


def first_lines(text):
    return " ".join(text.split("\n\n")[0].split())


def assert_is_the_other_way(check, other):
    assert check.n_shared == other.n_shared
    assert check.held_out == pytest.approx(other.correlations.held_out[0], abs=1e-9)


def frames(views):
    return {name: pd.DataFrame(y).add_prefix(name) for name, y in zip("ab", views, strict=True)}


def test_plain_data_trip_nothing():
    table = fit(*low()).checks
    assert list(table) == ["check", "seen", "n_shared", "held_out", "matters", "remedy"]
    assert table.empty


def test_order_is_checked_and_either_declaration_settles_it(tmp_path):
    views, x = study.made(0, (200, (5, 4)), [study.autoregressive])[1]
    result, checks = warned(views, x)
    assert_same(result, independent := fit(views, x, time=None), 0)
    assert_is_the_other_way(checks.loc["order"], ordered := fit(views, x, time=True))
    assert (result.n_shared > 0, ordered.n_shared, checks.matters["order"]) == (True, 0, True)
    assert independent.checks.empty and ordered.checks.empty
    sentence = "if they are in time order, pass time=True; if they are merely sorted, the result"
    assert sentence in first_lines(result.summary())
    result.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.index("</h1>") < page.index(sentence) < page.index("<h2>")


def test_a_check_that_does_not_matter_is_one_note():
    result = fit(*pcca.penguins())
    assert result.checks[["check", "matters"]].values.tolist() == [["order", False]]
    assert "Neighbouring rows" in result.notes[-1]
    assert "Neighbouring rows" not in first_lines(result.summary())


def test_visits_in_order_are_checked_within_groups():
    rng, groups = np.random.default_rng(0), np.arange(150) // 5
    views = [np.arange(150)[:, None] % 5 / 2 + rng.standard_normal((150, 3)) for _ in "ab"]
    _, checks = warned(views, groups=groups)
    assert_is_the_other_way(checks.loc["order"], fit(views, groups=groups, time=True))


def test_the_command_speaks_in_flags(tmp_path, capsys, in_a_scratch_folder):
    views = frames(np.random.default_rng(0).standard_normal((2, 200, 2)).cumsum(axis=1))
    pd.concat(views.values(), axis=1).to_csv("t.csv", index=False)
    command = ["fit", "t.csv", "--view=a=a*", "--view=b=b*", "--quiet"]
    assert main([*command, "--out=out"]) == 0
    printed = capsys.readouterr()
    assert "pass --ordered" in first_lines(printed.out) and not printed.err
    for name in ("report.html", "checks.csv", "summary.txt"):
        text = " ".join((tmp_path / "out" / name).read_text().split())
        assert "--ordered" in text and "time=True" not in text
    assert "pass time=True" in first_lines(pcca.load("out/fit.nc").summary())
    assert main([*command, "--ordered"]) == 0
    assert "CHECK" not in (text := capsys.readouterr().out) and "no evidence" in text


def test_a_rare_subtype_is_kept_and_checked():
    views = np.random.default_rng(0).standard_normal((2, 200, 6))
    views[:, :10] += 8
    order = np.random.default_rng(1).permutation(200)
    result, checks = warned(list(views[:, order]))
    assert (result.n_rows, result.n_shared, checks.n_shared["outliers"]) == (200, 1, 0)
    assert result.correlations.held_out[0] > 0.9
    assert_same(result, kept := fit(list(views[:, order]), outliers="keep"), 0)
    assert kept.checks.empty


def test_dropped_rows_are_named_and_as_good_as_deleted(tmp_path):
    views, x = low()
    views["a"].iloc[[3, 70]] += [60, -45, 0, 30, 80]
    result, names = fit(views, x, outliers="drop"), ["s0003", "s0070"]
    assert "Dropped 2 rows far outside the rest: 's0003', 's0070'." in result.notes
    assert_same(result, fit({k: v.drop(names) for k, v in views.items()}, x.drop(names)), 1e-9)

    usual, checks = warned(views, x)
    assert_is_the_other_way(checks.loc["outliers"], result)
    for own in (usual, result):
        own.save(tmp_path / "fit.nc", rows=True)
        assert "s0070" in pcca.load(tmp_path / "fit.nc").summary()
        pcca.load(tmp_path / "fit.nc").save(tmp_path / "fit.nc")
        assert b"s0070" not in (tmp_path / "fit.nc").read_bytes()


@pytest.mark.parametrize("name", studies.SPOILS)
@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.slow
def test_one_or_two_rows_cannot_win_a_test(name, rows):
    """Each of these wins nearly every run of the classical test."""
    assert studies.won_by_few(name, (100, (5, 4)), rows, runs=20) <= 0.2


def test_a_one_off_feature_does_not_hide_a_real_link():
    rng = np.random.default_rng(0)
    views = rng.standard_normal((200, 1)) + rng.standard_normal((2, 200, 4))
    expected = fit(list(views[..., 1:])).correlations
    views[..., 0] = np.arange(200) == 7
    result = fit(list(views))
    assert result.n_shared == 1
    assert result.correlations.held_out[0] == pytest.approx(expected.held_out[0], abs=0.02)
    assert result.weights.query("feature == '0'").estimate.abs().max() < 1e-9


def reads(n_rows=80, widths=(30, 20)):
    """Nothing in common but depth."""
    rng = np.random.default_rng(0)
    depth = rng.lognormal(0, 0.6, (n_rows, 1))
    return frames([1.0 * rng.poisson(depth * np.geomspace(1, 500, d)) for d in widths])


def test_reaction_times_are_no_reads_in_any_unit():
    rng = np.random.default_rng(0)
    speed = rng.standard_normal((150, 1))
    milliseconds = np.round(500 * np.exp(0.2 * speed + rng.normal(0, 0.2, (150, 30))))
    other = speed + rng.standard_normal((150, 3))
    (whole, checks), (seconds, _) = (warned([milliseconds / unit, other]) for unit in (1, 1000))
    assert (whole.settings["likelihood"]["view1"], checks.matters["depth"]) == ("gaussian", True)
    assert whole.correlations.held_out[0] > 0.75
    pd.testing.assert_frame_equal(whole.correlations, seconds.correlations, atol=1e-9)
    assert fit([milliseconds, other], likelihood="gaussian").checks.empty


@pytest.mark.parametrize("constant", [0.5, -1, 1e6])
def test_a_constant_column_does_not_hide_reads(constant):
    views = {name: view.assign(flat=constant) for name, view in reads().items()}
    result = fit(views)
    assert (set(result.settings["likelihood"].values()), result.n_shared) == ({"count"}, 0)
    assert (result.predict({"a": views["a"]})["b"].flat == constant).all()


def test_fractional_reads_are_checked_and_may_be_declared():
    views = {name: view + 0.37 * (view == 3) for name, view in reads().items()}
    result, checks = warned(views)
    declared = fit(views, likelihood="count")
    assert (result.n_shared > 0, declared.n_shared, checks.matters["depth"]) == (True, 0, True)
    assert_is_the_other_way(checks.loc["depth"], declared)
    assert "likelihood={'a': 'count', 'b': 'count'}" in first_lines(result.summary())
    observed = declared.to_arviz(["observed_data"]).observed_data.a
    np.testing.assert_array_equal(observed, views["a"])


@pytest.fixture
def packing(monkeypatch):
    for module in (digest, sample):
        monkeypatch.setattr(module, "KEPT_CELLS", 20_000)


@pytest.mark.parametrize("n_rows", [100, 3000])
def test_streamed_reads_are_checked(n_rows, packing):
    views = reads(n_rows, (16, 15))
    whole = pcca.digest(
        {k: v[at : at + 250] for k, v in views.items()} for at in range(0, n_rows, 250)
    )
    result, checks = warned(whole)
    assert (checks.matters["depth"], checks.n_shared["depth"]) == (True, 0)
    assert (
        ("on a sample" in first_lines(result.summary()))
        == bool(whole.rows.blocks)
        == (n_rows > 100)
    )


def test_streams_take_time_only_when_it_is_declared(packing):
    whole = pcca.digest(*study.made(0, (6000, (5, 4)), [study.random_walks])[1])
    result, checks = warned(whole)
    assert result.n_shared > 0
    assert_is_the_other_way(checks.loc["order"], fit(whole, time=True))
    assert checks.n_shared["order"] == 0


@pytest.mark.parametrize("source", ["file", "command", "dask", "iterator"])
@pytest.mark.slow
def test_a_large_stream_gets_curved_terms_or_says_that_it_cannot(source, packing, tmp_path, capsys):
    views, x = study.made(0, (6000, (3, 2)), [study.curved])[1]
    table = pd.concat(
        [
            *frames(views).values(),
            x.astype({"site": str}).replace({"site": {"0": "x", "1": "y", "2": "z"}}),
        ],
        axis=1,
    )
    table = table.sort_values("site", ascending=False)
    columns = {name: list(table.filter(regex=rf"^{name}\d")) for name in "ab"}
    table.to_csv(path := tmp_path / "t.csv", index=False)
    if source == "command":
        flags = "--view a=a0,a1,a2 --view b=b* --covariates age,site --stream --quiet"
        assert main(["fit", str(path), *flags.split()]) == 0
        text = capsys.readouterr().out
        assert (
            "no evidence" in first_lines(text) and "'curved age'" in text and "t.csv: 6,000" in text
        )
        return
    import dask.dataframe as dd

    pieces = (table[at : at + 700] for at in range(0, 6000, 700))
    data = {"file": path, "dask": dd.from_pandas(table, 5), "iterator": pieces}[source]
    result = fit(pcca.digest(data, ["age", "site"], views=columns))
    once = source == "iterator"
    assert ("taken as linear" in first_lines(result.summary())) == once == (result.n_shared > 0)
    assert ("curved age" in result.settings["added_terms"]) != once
    expected = fit({k: table[own] for k, own in columns.items()}, table[["age", "site"]])
    np.testing.assert_allclose(
        result.coefficients.estimate, expected.coefficients.estimate, atol=0.03
    )


def test_skew_is_checked_on_logs():
    rng = np.random.default_rng(0)
    a, b = 2 * rng.standard_normal((300, 1)) + rng.standard_normal((2, 300, 3))
    _, checks = warned([a, np.exp(b)], outliers="keep")
    assert_is_the_other_way(checks.loc["skew"], fit([a, b]))
    assert fit([a, np.exp(b)], outliers="keep", likelihood="gaussian").checks.empty


def test_a_floor_of_zeros_is_checked_as_gaps():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((150, 1)) + rng.standard_normal((2, 150, 6))
    b = (25 + b) * (rng.random(b.shape) > 0.2)
    _, checks = warned([a, b])
    assert_is_the_other_way(checks.loc["zeros"], fit([a, b], missing_values=[0]))
    assert fit([a, b], missing_values=[]).checks.empty


@pytest.mark.parametrize("widths", [(4, 3), (700, 500)])
@pytest.mark.parametrize("copy", [lambda kg: kg, lambda kg: 3 - 2.2 * kg.mask(kg.index < 5)])
@pytest.mark.slow
def test_a_column_that_two_views_hold_is_named(widths, copy):
    rng = np.random.default_rng(0)
    views = frames([rng.standard_normal((80, d)) for d in widths])
    views["b"]["again"] = copy(views["a"].a2)
    result, checks = warned(views)
    assert "Column 'a2' of 'a' is 'again' of 'b' again" in first_lines(result.summary())
    assert checks.n_shared["duplicate"] == 0


def test_rare_calls_that_coincide_by_chance_are_no_copies():
    views = np.random.default_rng(0).random((2, 20, 1500)) < 0.15
    assert "duplicate" not in fit(list(1.0 * views), likelihood="gaussian").checks.check.tolist()


def test_users_text_in_a_check_stays_text(tmp_path):
    views = frames(np.random.default_rng(0).standard_normal((2, 60, 3)))
    views["b"]["<script>{0}"] = views["a"].a0
    warned(views)[0].report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;{0}&#39; of" in page


def test_spikes_that_pass_no_test_still_matter_to_the_table():
    views = np.random.default_rng(0).standard_normal((2, 200, 3))
    views[:, [5, 80, 150]] += 30
    result, checks = warned(list(views))
    assert (result.n_shared, result.correlations.held_out_lower[0] > 0.5) == (0, True)
    assert checks.matters["outliers"]


def test_two_of_ten_rows_cannot_win_a_test():
    views = np.random.default_rng(0).standard_normal((30, 2, 10, 2))
    views[:, :, :2] += 30
    assert sum(studies.n_shared(list(pair)) > 0 for pair in views) <= 4
