"""Rows meet the right rows, and only measurements reach the fit."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from cases import fit, low

import pcca
from pcca.flow import timeline
from pcca.inputs import covariates, dataset, labels

VIEWS, X = low(60)
A, B = VIEWS.values()
NUMBERS = pd.Index(range(1, 61), name="id")


def quick(*arguments, **keywords):
    return fit(*arguments, model="ppcca", options=pcca.Options(draws=20), **keywords)


def cells(a, b, x=None, **keywords):
    return dataset.read({"a": a, "b": b}, x, **keywords).rows.as_given()


def told(a, b, x=None, **keywords):
    return " ".join(quick({"a": a, "b": b}, x, **keywords).settings["read"])


def mixed(table):
    return table.sample(frac=1, random_state=1)


def coded(table, code, rows=(3, 9)):
    table = table.astype(object if isinstance(code, str) else float)
    table.iloc[list(rows), 0] = code
    return table


@pytest.mark.parametrize("code", [-999, -99, 9999, -999.9])
@pytest.mark.parametrize("rows", [[3], range(20)])
def test_codes_are_refused_until_declared(code, rows):
    for tables in [(coded(A, code, rows).astype("float32"), B, X), (A, B, coded(X, code, rows))]:
        with pytest.raises(pcca.InputError, match=rf"missing_values=\[{code}\]"):
            cells(*tables)
        assert cells(*tables, missing_values=[]).shape == (60, 12)
        assert len(cells(*tables, missing_values=[code], drop_incomplete=True)) == 60 - len(rows)


@pytest.mark.parametrize("code", [-999, "n.d."])
def test_declared_codes_hold_for_new_rows_and_streams(code, tmp_path):
    views = {"a": coded(A, code), "b": B}
    gaps = {"a": coded(A, np.nan), "b": B}
    quick(views, coded(X, code), missing_values=code, missing="drop").save(tmp_path / "fit.nc")
    loaded = pcca.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.transform(views, X), loaded.transform(gaps, X))
    assert (
        pcca.digest(views, coded(X, code, [0]), missing_values=[code], missing="drop").n_rows == 57
    )
    assert views["a"].iloc[3, 0] == code


def test_undeclared_codes_are_refused_in_new_rows_streams_and_series():
    views = {"a": coded(A, -999), "b": B}
    for use in (quick(VIEWS).transform, pcca.digest):
        with pytest.raises(pcca.InputError, match="holds -999 in 2 rows"):
            use(views)
    with pytest.raises(pcca.InputError, match="holds -999 in 2 rows"):
        timeline.build({k: v.to_numpy() for k, v in views.items()}, None, 2)


def test_one_code_is_found_in_a_large_array():
    y = np.random.default_rng(0).standard_normal((30_000, 100))
    y[12_345, 70] = -9999
    with pytest.raises(pcca.InputError, match=r"'68' of view 'b' holds -9999 in 1 row,"):
        cells(y[:, :2], y[:, 2:])


@pytest.mark.parametrize("n_rows", [12, 60])
def test_honest_numbers_pass(n_rows):
    rng = np.random.default_rng(0)
    size = (n_rows, 5000)
    counts = rng.poisson(np.exp(rng.normal(rng.uniform(0, 6, 5000), 1.5, size)))
    ranks = rng.random(size).argsort(axis=0)
    counts[0, 0], counts[1:, 0] = 999, np.arange(1, n_rows) % 9
    for a, b in [(counts, ranks), (ranks[:, :5], ranks[:, 5:9])]:
        assert cells(a, b).shape == (n_rows, a.shape[1] + b.shape[1])


@pytest.mark.parametrize("summaries", [["mean", "std"], ["sum"], ["mean", "sem", "min", "max"]])
def test_footers_are_named_or_refused(summaries):
    a, b = (pd.concat([t + 20, (t + 20).agg(summaries).round(3)]) for t in (A, B))
    np.testing.assert_array_equal(cells(a, b, X), cells(A + 20, B + 20, X))
    assert f"as summaries: rows '{summaries[0]}'" in told(a, b)
    with pytest.raises(pcca.InputError, match=rf"ends in a footer.*:-{len(summaries)}"):
        cells(a.to_numpy(), b.to_numpy())


def test_a_state_is_no_footer():
    states = [*A.index[:-2], "SD", "Max"]
    assert len(cells(A.set_axis(states), B.set_axis(states))) == 60


def test_a_transposed_view_is_turned():
    np.testing.assert_array_equal(cells(A, mixed(B).T, X), cells(A, B, X))
    np.testing.assert_array_equal(cells(A.T, B), cells(A, B))
    assert "Transposed view 'b'" in told(A, B.T)


SPELLINGS = [
    ("{:03}".format, int),
    ("{:03}".format, "{:.1f}".format),
    ("{}".format, "X{}".format),
    ("S-{:02}".format, " s{} ".format),
    ("TCGA-{}-A".format, "TCGA.{}.A".format),
]


@pytest.mark.parametrize(("ours", "theirs"), SPELLINGS)
def test_ids_that_differ_in_spelling_are_matched(ours, theirs):
    a, b, x = A.set_axis(NUMBERS.map(ours)), *(t.set_axis(NUMBERS.map(theirs)) for t in (B, X))
    np.testing.assert_array_equal(cells(a, mixed(b), mixed(x)), cells(A, B, X))
    assert "only spelt differently" in told(a, b)


@pytest.mark.parametrize("pair", [("1-11", "11-1"), ("CD4+", "CD4-"), ("-1", "1"), ("1.01", "1.1")])
def test_other_ids_stay_apart(pair):
    assert labels.key(pair[0]) != labels.key(pair[1])


def test_spellings_that_do_not_pair_off_are_refused():
    a, b = A.set_axis(["01", "001", *A.index[2:]]), B.set_axis(["1", *B.index[1:]])
    with pytest.raises(pcca.InputError, match=r"has '1' where .* '01', '001'"):
        cells(a, b)


def test_a_row_taken_for_the_header_is_refused():
    with pytest.raises(pcca.InputError, match="header of view 'b' is the row 's0000'"):
        cells(A, B[1:].rename_axis("s0000"))


def test_the_report_opens_with_what_was_read(tmp_path):
    result = quick({"a": A[2:].assign(flat=1.0), "b": B[:-1]}, X, missing="drop")
    result.report(tmp_path / "report.html")
    opening = (tmp_path / "report.html").read_text("utf-8").partition("<h1>")[0]
    for words in ("58 rows of view", "57 rows are in every", "s0059", "s0000", "flat", "Used 57"):
        assert words in opening
        assert words in " ".join(result.summary().split())


def test_row_numbers_never_meet_real_ids():
    plain = A.reset_index(drop=True)
    for a, ids in [(plain, NUMBERS), (plain, NUMBERS.rename(None)), (mixed(plain)[:55], NUMBERS)]:
        with pytest.raises(pcca.InputError, match=r"row numbers|reset_index"):
            cells(a, B.set_axis(ids))
    with pytest.raises(pcca.InputError, match="no row label in common"):
        cells(plain, B.set_axis(NUMBERS.astype(str)))
    b = B.reset_index(drop=True)
    np.testing.assert_array_equal(cells(plain, mixed(b)), cells(A, B))
    np.testing.assert_array_equal(cells(plain, b[5:]), cells(A, B[5:]))


def test_an_id_in_both_views_is_no_dimension():
    ids = np.arange(60) * 7 + 100
    np.testing.assert_array_equal(cells(A.assign(u=ids), mixed(B.assign(v=ids))), cells(A, B))
    assert "as an id" in told(A.assign(family_id=ids // 30), B.assign(family_id=ids // 30))
    a, b = (t.assign(ID=ids).reset_index(drop=True) for t in (A, B))
    for numbers in (pd.RangeIndex(60), list(range(60))):
        with pytest.raises(pcca.InputError, match="id_column='ID'"):
            cells(a, mixed(b).set_axis(numbers))
    with pytest.raises(pcca.InputError, match="is an id"):
        cells(a.to_numpy(), b.to_numpy())


def test_every_labelled_table_joins_by_label():
    import dask.dataframe as dd
    import pyarrow as pa
    import xarray as xr

    for make in (pa.Table.from_pandas, xr.DataArray, xr.Dataset.from_dataframe):
        np.testing.assert_array_equal(cells(A, make(mixed(B)), make(X[::-1])), cells(A, B, X))
    a, b, x = (dd.from_pandas(t, 2, sort=False) for t in (A, B, mixed(X)))
    np.testing.assert_array_equal(cells(A, B, x), cells(A, B, X))
    with pytest.raises(pcca.InputError, match="partitions hold different rows"):
        pcca.digest({"a": a, "b": b}, x)


@pytest.mark.filterwarnings("ignore")  # from inside MuData
def test_anndata_matrices_and_obs(tmp_path):
    import anndata as ad
    from mudata import MuData
    from scipy import sparse

    obs = X.assign(genotype=np.resize(["wt", "ko"], 60), family=np.arange(60) // 3)
    frames = {"obs": obs, "var": pd.DataFrame(index=A.columns)}
    for matrix in (A.to_numpy(), sparse.csr_matrix(A), sparse.csc_matrix(A)):
        ad.AnnData(matrix, **frames).write_h5ad(tmp_path / "a.h5ad")
        backed = ad.read_h5ad(tmp_path / "a.h5ad", backed="r")
        np.testing.assert_array_equal(cells(backed, B), cells(A, B))
        backed.file.close()
        layered = ad.AnnData(layers={"counts": matrix}, **frames)
        np.testing.assert_array_equal(cells(layered, B), cells(A, B))
    layered.layers["logs"] = matrix
    with pytest.raises(pcca.InputError, match="'counts', 'logs'"):
        cells(layered, B)

    data = MuData({"a": ad.AnnData(A, obs=obs), "b": ad.AnnData(mixed(B))})
    expected = quick(VIEWS, obs[["genotype"]], groups=obs.family)
    result = quick(data, ["genotype"], groups="family")
    pd.testing.assert_frame_equal(result.correlations, expected.correlations)
    pd.testing.assert_frame_equal(result.transform(data), result.transform(), check_names=False)
    assert dataset.read(data, None, formula="age").encoding.names == ["age"]
    with pytest.raises(pcca.InputError, match="obs has no column 'diet'"):
        quick(data, ["diet"])


def test_a_column_may_have_a_functions_name():
    frame = pd.DataFrame({"C": np.arange(9.0), "site": np.resize([1, 2, 3], 9)})
    assert covariates.wanted(frame, "C(site)") == ["site"]
    encoding = covariates.learn(frame, "C + C(site) + I(C ** 2)")
    assert encoding.names == ["C", "C(site)[T.2.0]", "C(site)[T.3.0]", "I(C ** 2)"]
    np.testing.assert_array_equal(encoding.encode(frame[4:5]), [[4, 1, 0, 16]])


@pytest.mark.parametrize("term", ["bs(age, df=5)", "cr(age, df=4, constraints='center')"])
def test_splines_carry_on_beyond_the_training_range(term):
    encoding = covariates.learn(X[["age"]], term)
    edge, beyond = encoding.encode(pd.DataFrame({"age": X.age.max() + np.array([0, 1e-4])}))
    np.testing.assert_allclose(edge, encoding.encode(X)[X.age.argmax()])
    np.testing.assert_allclose(beyond, edge, atol=1e-3)


@pytest.mark.parametrize("formula", ["C(n)", "C(a):C(b)"])
def test_a_formula_keeps_to_the_limit(formula, monkeypatch):
    monkeypatch.setattr(covariates, "MAX_COVARIATE_COLUMNS", 20)
    monkeypatch.delattr(covariates.formulas, "learn")  # refused before the columns are made
    n = np.arange(60)
    with pytest.raises(pcca.InputError, match="the limit is 20"):
        covariates.learn(pd.DataFrame({"n": n, "a": n % 6, "b": n // 6}), formula)


MONTHS = pd.date_range("2019-11", periods=60, freq="MS")
WORKING = pd.bdate_range("2021-03-01", periods=60, tz="Europe/Berlin")
CALENDARS = {
    "business days": WORKING.tz_localize(None),
    "business days in UTC": WORKING.tz_convert("UTC"),
    "YYYYMMDD": WORKING.strftime("%Y%m%d").astype(int),
    "YYYYMM": MONTHS.strftime("%Y%m").astype(int),
    "YYYYMM as text": MONTHS.strftime("%Y%m"),
    "periods": MONTHS.to_period(),
    "business month ends": pd.date_range("2019-11", periods=60, freq="BME"),
    "hours": pd.date_range("2021-10-30", periods=60, freq="h", tz="Europe/Berlin"),
    "four weeks": pd.date_range("2021", periods=60, freq="28D"),
    "a counter": pd.RangeIndex(202_001, 202_061),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_calendars_are_regular(name):
    series = {view: table.set_axis(CALENDARS[name]) for view, table in VIEWS.items()}
    clock = timeline.build(series, None, 2)
    assert (clock.notes, clock.rhythm.time.tolist()) == ([], list(range(60)))
    holiday = {view: table.drop(table.index[31]) for view, table in series.items()}
    assert timeline.build(holiday, None, 2).notes == ["No lag reaches across the gaps in time (1)."]


def test_time_zones_meet_at_the_same_instant():
    hours = CALENDARS["hours"]
    a, b = A.set_axis(hours)[:-5], B.set_axis(hours.tz_convert("Asia/Tokyo"))
    clock = timeline.build({"a": a, "b": b}, None, 2)
    np.testing.assert_array_equal(clock.values["b"], B)
    np.testing.assert_array_equal(clock.values["a"][:-5], a)
    with pytest.raises(pcca.InputError, match="time zone"):
        timeline.build({"a": a, "b": b.tz_localize(None)}, None, 2)


@pytest.mark.parametrize(("channels", "times"), [(4, 100), (90, 60)])
def test_channels_by_times_are_never_misread(channels, times):
    import xarray as xr

    data = np.random.default_rng(0).standard_normal((3, channels, times)).cumsum(axis=2)
    names = list(map(str, range(channels)))

    def read(value):
        return timeline.build({"a": value, "b": value}, None, 2).values["a"]

    for bare in (data, list(data), data[0]):
        with pytest.raises(pcca.InputError, match="as MNE has them"):
            read(bare)
    epochs = type("Epochs", (SimpleNamespace,), {"__module__": "mne.epochs"})
    for known in (
        epochs(get_data=lambda: data, ch_names=names, times=np.arange(times) / 250 - 0.1),
        xr.DataArray(data, dims=["epoch", "channel", "time"]),
    ):
        np.testing.assert_array_equal(read(known), read(data.swapaxes(1, 2)))
