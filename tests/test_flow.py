"""Transfer entropy. benchmarks/flow.py has the long studies."""

import tracemalloc

import flow as study
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from cases import residuals
from scipy.linalg import subspace_angles
from scipy.signal import lfilter
from statsmodels.stats.multitest import multipletests
from statsmodels.tsa.stattools import grangercausalitytests

import pcca
from pcca.cli import main
from pcca.flow import measure
from pcca.flow.plan import Request
from pcca.inference.evidence.cycles import lines, waves
from pcca.inference.series import granger
from pcca.models.simulate import coupled_series


def chain(length=300, seed=0, lag=1):
    """a drives b, and b drives c. Only the first channels take part."""
    rng = np.random.default_rng(seed)
    a, b, c = (study.autoregressive(rng, length, 2, 0.5) for _ in range(3))
    b[lag:, 0] += 0.8 * a[:-lag, 0]
    c[1:, 0] += 0.8 * b[:-1, 0]
    days = pd.date_range("2020-01-01", periods=length, name="day")
    return {
        k: pd.DataFrame(v, days, [f"{k}_1", f"{k}_2"])
        for k, v in zip("abc", (a, b, c), strict=True)
    }


def classical(*arguments, **keywords):
    return pcca.transfer_entropy(*arguments, model="ppcca", **keywords)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("lags", [1, 3])
def test_one_channel_is_statsmodels_granger_test(lags):
    source, target = (chain(80)[name].iloc[:, 1] for name in "ab")
    expected = grangercausalitytests(np.column_stack([target, source]), [lags])[lags][0][
        "ssr_ftest"
    ]
    assert classical(source, target, lags=lags).p_value == pytest.approx(expected[1])


def test_several_channels_are_a_ratio_of_determinants():
    a, b, c = (table.to_numpy() for table in chain(90).values())
    season = np.cos(np.arange(90))
    known = np.column_stack([c[1:-1], c[:-2], a[1:-1], a[:-2], season[2:]])
    short, full = (residuals(c[2:], x) for x in (known, np.hstack([known, b[1:-1]])))
    expected = np.log2(np.linalg.det(short.T @ short) / np.linalg.det(full.T @ full)) / 2
    result = classical(b, c, given=a, covariates=season, source_lags=1, target_lags=2)
    assert (result.bits, result.n_steps) == (pytest.approx(expected), 88)


def test_null_moments_match_simulation():
    draws = np.random.default_rng(0).standard_normal((2, 4000, 12, 4))
    a, b = np.linalg.qr(draws[0])[0], np.linalg.qr(draws[1, ..., :3])[0]
    values = granger.statistic(np.linalg.svd(a.mT @ b, compute_uv=False))
    mean, variance = granger.null_moments(np.array(4), 3, 12)
    assert (values.mean(), values.var()) == (
        pytest.approx(mean, rel=0.02),
        pytest.approx(variance, rel=0.08),
    )


@pytest.mark.slow
def test_the_papers_series():
    series = coupled_series(400, 0.1, 0)
    forward, back = pcca.transfer_entropy(*series[:2]), pcca.transfer_entropy(*series[1::-1])
    assert forward.bits == pytest.approx(series.bits, rel=0.1)
    assert (forward.n_dimensions, back.n_dimensions) == (2, 0)
    assert back.bits < 0.1
    top = forward.channels.query("side == 'source'").groupby("dimension").channel.first()
    assert set(top) <= {"0", "1"}
    short = study.paper_row(50, 0.01, runs=20)
    assert short["p < 0.05"] >= 0.85 > 0.1 >= short["p < 0.05 back"]


@pytest.mark.slow
def test_the_papers_own_measure():
    series = coupled_series(100, 0.1, 0)
    assert (
        0.4 * series.bits
        < pcca.transfer_entropy(*series[:2], model="gspcca").bits
        < 1.1 * series.bits
    )
    assert pcca.transfer_entropy(*series[1::-1], model="gspcca").bits < 0.3


@pytest.mark.parametrize("kind", ["AR 0.9", "common driver", "random walks", "trends"])
def test_false_alarms_are_rare(kind):
    assert study.false_alarms(kind, 60, 3, runs=60) <= 0.12


def test_lines_are_found_off_the_grid_and_across_holes():
    rng = np.random.default_rng(0)
    time = np.sort(rng.choice(500, 400, replace=False))
    true = [1 / 30.44, 1 / 7, 2 / 7, 3 / 7]
    noise = study.autoregressive(rng, 500, 2, 0.5)[time]
    found = lines(noise + 100 * waves(true, time) @ rng.standard_normal((8, 2)), time)
    np.testing.assert_allclose(found, true, atol=1e-5)
    assert lines(waves([0.123], time), time) == pytest.approx([0.123])
    assert lines(np.ones((400, 2)), time) == []


@pytest.mark.parametrize("phi", [0, 0.9, 1])
def test_a_continuous_spectrum_seldom_shows_lines(phi):
    rng = np.random.default_rng(0)
    found = [lines(study.autoregressive(rng, 100, 4, phi), np.arange(100)) for _ in range(60)]
    assert sum(map(bool, found)) <= 3


def test_a_stochastic_oscillation_is_not_a_cycle():
    noise = np.random.default_rng(0).standard_normal((40, 300, 8))
    noise[..., :4] = lfilter([1], [1, -1.2, 0.9], noise[..., :4], axis=1)
    assert sum(bool(lines(values[200:], np.arange(100))) for values in noise) <= 3


@pytest.mark.parametrize(
    ("kind", "shape", "words"),
    [
        ("days of the week", (1, 200, 2), "cycles of 7"),
        ("any period", (4, 100, 1), "cycles of"),
        ("evoked", (20, 40, 2), "locked to the trial"),
    ],
)
def test_a_rhythm_in_common_is_not_flow(kind, shape, words):
    assert study.rhythm_alarms(kind, 2, 0.5, shape, runs=25) <= 0.16
    assert study.rhythm_alarms(kind, 2, 0.5, shape, runs=25, trends="ignore") > 0.5
    a, b = study.with_rhythm(np.random.default_rng(0), kind, 2, 0.5, shape)
    b[:, 1:] += 0.5 * a[:, :-1]
    flow = pcca.transfer_entropy(a, b)
    assert flow.p_value < 1e-3
    assert words in flow.notes[-1]


def test_the_classical_model_only_warns_of_a_cycle_and_covariates_account_for_it():
    a, b = study.with_rhythm(np.random.default_rng(0), "weekly wave", 2, 0, (1, 200, 1))[:, 0]
    assert classical(a, b).bits == classical(a, b, trends="ignore").bits
    assert "may be false" in classical(a, b).notes[0]
    assert not classical(a, b, covariates=waves([1 / 7], np.arange(200))).notes


def test_a_locked_response_is_a_level_for_each_time():
    a, b = study.with_rhythm(np.random.default_rng(0), "evoked", 2, 0, (3, 2000, 1))
    tracemalloc.start()
    flow = pcca.transfer_entropy(a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000 * 2000 * 8 / 4
    x, y = ((v - v.mean(axis=0))[..., 0] for v in (a, b))
    fit = sm.OLS(y[:, 1:].ravel(), np.column_stack([y[:, :-1].ravel(), x[:, :-1].ravel()]))
    fit.df_resid = 2 * 1999 - 2
    assert flow.p_value == pytest.approx(fit.fit().pvalues[1])


@pytest.mark.parametrize("decimals", [3, 15])
def test_an_average_reference_leaves_the_links(decimals):
    x = study.autoregressive(np.random.default_rng(0), 500, 12, 0.5)
    x[1:, 1] += 0.6 * x[:-1, 0]
    x = (x - x.mean(axis=1, keepdims=True)).round(decimals)
    table = pcca.flow_network({f"e{j}": x[:, j] for j in range(12)}, conditional=True)
    assert table.query("q_value < 0.01")[["source", "target"]].to_numpy().tolist() == [["e0", "e1"]]
    assert "average reference" in table.attrs["notes"][0]


def test_a_copy_of_what_is_given_adds_nothing():
    a, b, _ = chain().values()
    assert pcca.transfer_entropy(a, b, given=2 * a).p_value == 1


def test_groups_that_are_constant_or_all_rhythm_do_not_stop_a_network():
    groups = chain()
    flat = pcca.flow_network({"flat": groups["a"].a_1 * 0, **groups})
    pd.testing.assert_frame_equal(flat, pcca.flow_network(groups))
    assert "'flat'" in flat.attrs["notes"][0]
    weekend = pd.Series(1.0 * (groups["a"].index.day_of_week > 4), groups["a"].index)
    table = pcca.flow_network({"weekend": weekend, **groups}, conditional=True)
    assert (table.query("source == 'weekend' or target == 'weekend'").p_value == 1).all()
    assert "Nothing else is left of 'weekend'" in " ".join(table.attrs["notes"])
    with pytest.raises(pcca.InputError, match="constant or empty"):
        pcca.transfer_entropy(weekend * 0, groups["a"])


def test_drifting_series_are_handled_or_refused():
    a, b, _ = (table.cumsum() for table in chain().values())
    assert "unit root" in pcca.transfer_entropy(a, b).notes[0]
    with pytest.raises(pcca.InputError, match=r"false flow.*unit root"):
        classical(a, b)
    assert classical(a, b, trends="difference").bits == pytest.approx(
        classical(a.diff(), b.diff()).bits
    )


def test_lags_are_chosen_and_late_ones_count():
    a, b, _ = chain(600, lag=3).values()
    chosen = pcca.transfer_entropy(a, b, lags="auto")
    assert chosen.source_lags in (3, 4)  # the added channel is persistent, so lag 4 matters too
    assert chosen.channels.iloc[0][["channel", "lag"]].tolist() == ["a_1", 3]
    assert pcca.transfer_entropy(a, b, lags=4).bits == pytest.approx(chosen.bits, rel=0.2)


def test_no_lag_reaches_across_a_trial_a_gap_or_a_missing_value():
    a, b, _ = (table.iloc[:, 1:] for table in chain(100).values())
    rows = np.r_[1:40, 42:100]
    x, y = a.to_numpy(), b.to_numpy()
    expected = (
        sm.OLS(y[rows], sm.add_constant(np.hstack([y[rows - 1], x[rows - 1]]))).fit().pvalues[2]
    )
    day = a.index[40]
    for pair in (
        ([x[:40], x[41:]], [y[:40], y[41:]]),
        (a.drop(day), b.drop(day)),
        (a, b.drop(day)),
    ):
        result = classical(*pair)
        assert (result.p_value, result.n_steps) == (pytest.approx(expected), 97)
    assert classical(x.reshape(4, 25, 1), y.reshape(4, 25, 1)).n_steps == 96


def test_levels_that_differ_by_trial_are_not_flow():
    rng = np.random.default_rng(0)
    a, b = 3 * rng.standard_normal((6, 1, 1)) + rng.standard_normal((2, 6, 50, 1))
    assert pcca.transfer_entropy(a, b).p_value > 0.05
    assert pcca.transfer_entropy(a, b, trends="ignore").bits > 0.05


def test_rows_are_put_in_time_order_and_constant_channels_set_aside():
    a, b, _ = chain().values()
    result = pcca.transfer_entropy(a.assign(flat=1.0).sample(frac=1, random_state=0), b[::-1])
    assert result.bits == pytest.approx(pcca.transfer_entropy(a, b).bits)
    assert result.notes == (
        "Sorted the rows by time.",
        "Set aside from 'source', as constant or empty: 'flat'.",
    )


def test_bad_series():
    a, b, _ = chain(30).values()
    with pytest.raises(pcca.InputError, match=r"too many lags.*at most 5 would do"):
        classical(a, b, lags=9)
    assert classical(a, b, lags=5).n_steps == 25
    with pytest.raises(pcca.InputError, match="several rows labelled"):
        pcca.transfer_entropy(pd.concat([a, a[:1]]), b)
    with pytest.raises(pcca.InputError, match="no order in time"):
        pcca.transfer_entropy(*(t.set_axis([f"t{i}" for i in range(30)]) for t in (a, b)))
    with pytest.raises(pcca.InputError, match="too few for any number of lags"):
        pcca.transfer_entropy(a[:5], b[:5])


@pytest.mark.parametrize("model", ["auto", "ppcca"])
def test_a_network_is_its_pairs(model):
    groups = chain()
    table = pcca.flow_network(groups, model=model, lags=2)
    for row in table.itertuples():
        alone = pcca.transfer_entropy(groups[row.source], groups[row.target], model=model, lags=2)
        assert (row.bits, row.p_value) == (pytest.approx(alone.bits), pytest.approx(alone.p_value))
    np.testing.assert_allclose(table.q_value, multipletests(table.p_value, method="fdr_bh")[1])


@pytest.mark.parametrize(
    "how",
    [{"lags": 2}, {"lags": "auto"}, {"source_lags": 3}, {"target_lags": 2, "model": "ppcca"}],
)
@pytest.mark.parametrize(("length", "gaps"), [(300, False), (300, True), (24, False)])
def test_a_conditional_network_is_its_pairs(how, length, gaps):
    groups = chain(length) | {"d": chain(length, seed=1)["a"]}
    if gaps:
        groups["b"].iloc[40], groups["d"].iloc[90:93] = np.nan, np.nan
    for row in pcca.flow_network(groups, conditional=True, **how).iloc[::2].itertuples():
        given = {k: v for k, v in groups.items() if k not in (row.source, row.target)}
        alone = pcca.transfer_entropy(groups[row.source], groups[row.target], given=given, **how)
        expected = (alone.bits, alone.p_value, alone.lower, alone.upper)
        assert (row.bits, row.p_value, row.lower, row.upper) == pytest.approx(expected, rel=1e-8)


def test_the_surrogates_correlations_are_those_of_their_residuals():
    groups = chain()
    groups["b"].iloc[40] = np.nan
    request, (a, b, c), _ = Request(3, 2, "auto", "auto", 0).prepare(groups, None, 0)
    setup = request.setup(a, b, (c,))
    target, known, _ = setup.conditioned(rows := setup.rows(a))
    rho, ranks = measure._fakes(setup, a, rows, known, target.present, 6)
    for kind, number in [(0, 0), (1, 17)]:
        fake = a.surrogates(setup.trend, setup.offsets)[kind, number]
        past = np.hstack([fake[rows - lag] for lag in (1, 2, 3)])
        angles = subspace_angles(past - known.span @ (known.span.T @ past), target.present)
        np.testing.assert_allclose(rho[kind, number], np.cos(angles)[::-1], 1e-9)
    assert (ranks == 6).all()


def test_conditioning_removes_the_indirect_link():
    def links(**keywords):
        table = pcca.flow_network(chain(1000), lags=2, **keywords).query("q_value < 0.01")
        return set(table.source + table.target)

    assert links() == {"ab", "bc", "ac"}
    assert links(conditional=True) == {"ab", "bc"}


def test_the_command(tmp_path, capsys):
    groups, file = chain(), tmp_path / "days.csv"
    table = pd.concat(groups.values(), axis=1)
    table.sample(frac=1, random_state=0).to_csv(file, date_format="%d/%m/%Y")
    (tmp_path / "places.csv").write_text("name,Lat,Lon\na,0,0\nb,1,1\nc,0,2\n")
    arguments = ["flow", str(file), "--time", "day", "--prefix", "_"]
    assert (
        main([*arguments, "--out", str(tmp_path), "--coordinates", str(tmp_path / "places.csv")])
        == 0
    )
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "flow.csv").bits, pcca.flow_network(groups).bits
    )
    assert (tmp_path / "map.png").exists()
    table[:12].to_csv(file, date_format="%d/%m/%Y")
    assert main(arguments) == 2
    assert "day or the month first" in capsys.readouterr().err
