"""Binary and count views, offsets and sparse tables, through all that is built on a fit."""

import tracemalloc
from pathlib import Path

import anndata
import counts
import numpy as np
import pandas as pd
import pytest
from cases import fit
from scipy import sparse, special, stats

import pcca
from pcca import limits
from pcca.cli import main
from pcca.cli.outputs import write_csv
from pcca.inputs import dataset
from pcca.sklearn import PartialCCA

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")
HOW = {"likelihood": {"reads": "count"}, "offset": "effort"}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    z, age, effort = rng.standard_normal((3, 90, 1))
    ids = pd.Index([f"s{i:02}" for i in range(90)], name="id")
    views = {
        "calls": counts.calls(rng, age + z * np.full(5, 2)),
        "reads": rng.poisson(np.exp(2 + effort + z / 2) * rng.gamma(5, 1 / 5, (90, 4))),
    }
    views = {k: pd.DataFrame(y, ids).add_prefix(k[0]).astype(int) for k, y in views.items()}
    return views, pd.DataFrame({"age": age[:, 0], "effort": effort[:, 0]}, ids)


@pytest.fixture(scope="module")
def result(data):
    return fit(*data, **HOW)


def written(data):
    views, x = data
    views["calls"].map({0: "FALSE", 1: "TRUE"}.get).to_csv("calls.csv")
    views["reads"].to_csv("reads.csv")
    x.to_csv("x.csv")
    return "calls.csv reads.csv x.csv --covariates age"


def test_the_commands_agree_with_python(data, result, capsys):
    flags = f"{written(data)} --likelihood reads=count --offset Effort"
    assert main(f"fit {flags} --out out".split()) == 0
    saved = pcca.load("out/fit.nc")
    assert saved.settings["likelihood"] == {"calls": "binary", "reads": "count"}
    np.testing.assert_allclose(saved.coefficients.estimate, result.coefficients.estimate)
    for given, other, number in (("calls", "reads", 2), ("reads", "calls", 1)):
        assert main(f"predict out/fit.nc {given}.csv x.csv --out {given}".split()) == 0
        expected = result.predict({given: data[0][given]}, data[1])[other]
        found = pd.read_csv(f"{given}/view{number}_{other}.csv", index_col=0)
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    data[1][["age"]].to_csv("age.csv")
    assert main(["predict", "out/fit.nc", "reads.csv", "age.csv"]) != 0
    assert "add the column 'effort'" in capsys.readouterr().err

    assert main(f"fit {flags} --init out/fit.nc --sparse calls --out again".split()) == 0
    assert pcca.load("again/fit.nc").settings["sparse"] == [True, False]
    assert "<th>inclusion</th>" in Path("again/report.html").read_text("utf-8")


def test_the_command_takes_a_known_effect(data):
    flags = "--view a=c* --view b=r* --effect a,c0,age=3,0.01 --method cavi --offset none"
    assert main(f"fit {written(data)} {flags} --out out".split()) == 0
    assert pd.read_csv("out/coefficients.csv").estimate[0] == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--likelihood count --offset age", "both a covariate and an offset"),
        ("--offset effort", "needs a view of counts"),
        ("--likelihood read=count", "names 'read', but the views are"),
        ("--sparse x.csv", "name the files before it"),
        ("--likelihood count --stream", "--stream reads one table"),
        ("--init x.csv", "x.csv"),
    ],
)
def test_the_command_refuses(data, flags, message, capsys):
    assert main(f"fit {written(data)} {flags}".split()) != 0
    assert message in capsys.readouterr().err


def test_arviz_gets_the_true_likelihood(data, result):
    (views, x), tree = data, result.to_arviz()
    for name, view in views.items():
        assert np.array_equal(tree.observed_data[name], view)
        fresh = tree.posterior_predictive[name]
        assert fresh.dtype.kind == "i"
        logs = np.log1p(fresh).mean("row").stack(s=["chain", "draw"])
        assert np.all(abs(logs.mean("s") - np.log1p(view).mean().to_numpy()) < 2 * logs.std("s"))
    assert np.corrcoef(np.log(fresh.mean(("chain", "draw"))[:, 0]), x.effort)[0, 1] > 0.95

    # One draw's density, with the factors integrated out by plain Monte Carlo.
    first = [
        type(view)(*(part[0, 0] for part in view))
        for view in result._result.posterior.distribution.draws().params
    ]
    z = np.random.default_rng(0).standard_normal((30_000, 1, first[0].loadings.shape[1]))
    age = result._layout.covariates.standardise(x[["age"]].to_numpy())
    blocks = result._layout.views
    a, b = (
        (own.fitted(age.T).T + z @ own.loadings.T) * block.scale
        for own, block in zip(first, blocks, strict=True)
    )
    calls, reads = (views[block.name][block.modelled].to_numpy() for block in blocks)
    link = blocks[1].link
    size = 1 / (first[1].noise_variance() * blocks[1].scale ** 2 - link.floor)
    mean = np.exp(b + link.level[0] + x[["effort"]].to_numpy())
    each = stats.bernoulli.logpmf(calls, special.expit(a)).sum(-1)
    each += stats.nbinom.logpmf(reads, size, size / (size + mean)).sum(-1)
    exact = special.logsumexp(each, axis=0) - np.log(len(z))
    np.testing.assert_allclose(tree.log_likelihood.y[0, 0], exact, atol=0.2)


def test_compare_scores_by_one_likelihood(data):
    runs = {"dense": {}, "sparse": {"sparse": True}}
    found = pcca.compare(*data, methods=runs, progress=False, **HOW)
    own = found.fits["dense"]
    left = data[1].index.difference(own.transform().index)
    score = own.score({name: view.loc[left] for name, view in data[0].items()}, data[1])
    assert found.table.held_out["dense"] == pytest.approx(score)
    assert found.fits["sparse"].settings["likelihood"] == {"calls": "binary", "reads": "count"}
    runs = {"default": {}, "classical": {"model": "ppcca"}}
    plain = pcca.compare(*data, methods=runs, progress=False).fits["default"]
    assert set(plain.settings["likelihood"].values()) == {"gaussian"}


def test_the_rest_take_offsets(data, result):
    (views, x), scores = data, result.transform()
    given = {"views": views, "covariates": x[["age"]], "offset": x.effort}
    outcomes = pd.DataFrame({"own": views["calls"].c0, "other": np.arange(90) % 7})
    found = result.associate(outcomes, **given)
    assert found.note[0] == "not tested: a column of view 'calls'"
    np.testing.assert_allclose(found.estimate, result.associate(outcomes).estimate)
    result.annotate(cells := anndata.AnnData(views["reads"].astype(float)), **given)
    np.testing.assert_allclose(cells.obsm["X_pcca"], scores)
    assert result.plot.scores(**given).axes
    assert result.plot.prior().axes

    table = pd.concat([*views.values(), x], axis=1)
    model = PartialCCA({name: list(view) for name, view in views.items()}, ["age"], **HOW)
    np.testing.assert_allclose(model.fit(table).transform(table), scores, atol=0.1)
    result.report("report.html")
    page = Path("report.html").read_text("utf-8")
    assert "<td>log odds</td>" in page
    assert "<td>log rate</td>" in page


def test_sparse_tables_are_read_as_dense_ones(data):
    views, x = data[0], data[1][["age"]]
    views = views | {"reads": views["reads"].mask(views["reads"] == 3, -999)[::-1][5:]}
    packed = {name: anndata.AnnData(view.astype(float)) for name, view in views.items()}
    for own in packed.values():
        own.X = sparse.csc_matrix(own.X)
    with pytest.raises(pcca.InputError, match="holds -999"):
        dataset.read(packed, x)
    ours, plain = (dataset.read(own, x, missing_values=[-999]) for own in (packed, views))
    np.testing.assert_array_equal(ours.rows.values, plain.rows.values)
    assert ours.columns == plain.columns
    assert packed["reads"].X.min() == -999


def test_a_tall_sparse_table_is_never_dense(monkeypatch):
    monkeypatch.setattr(limits, "MAX_COPIED_CELLS", 1000)
    rng = np.random.default_rng(0)
    views = [sparse.random_array((200_000, 60), density=0.01, rng=rng).ceil() for _ in "ab"]
    with pytest.raises(pcca.InputError, match="'view1' is too large to be binary"):
        fit(views, likelihood="binary")
    tracemalloc.start()
    source = dataset.read(views, None, drop_incomplete=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert source.rows is None
    assert peak < 200_000 * 60 * 8  # one view, if it were dense


@pytest.mark.filterwarnings("ignore:The 'float_precision'")  # older pandas rounds without it
def test_tables_are_written_whole_and_text_stays_text():
    table = pd.DataFrame(
        {
            "=name": ["=1+1", 'a,"b"\nc', None],
            "number": [1 / 3, np.nan, -1e-300],
            "flag": [True, False, True],
            "day": pd.to_datetime(["2020-01-02", None, "2021-03-04"]),
        }
    )
    write_csv(table, Path("t.csv"))
    found = pd.read_csv("t.csv", parse_dates=["day"], float_precision="round_trip")
    assert found["'=name"][:2].tolist() == ["'=1+1", 'a,"b"\nc']
    pd.testing.assert_frame_equal(found.iloc[:, 1:], table.iloc[:, 1:], check_exact=True)


def test_expected_counts_stay_of_the_datas_size_in_rare_categories():
    rng = np.random.default_rng(0)
    ground = pd.DataFrame({"ground": np.repeat(list("abcde"), [35, 30, 2, 2, 1])})
    rates = np.exp(rng.normal(0, 1.5, 25) + rng.standard_normal((70, 1)) * rng.normal(0, 0.7, 25))
    counts = rng.poisson(rates * rng.gamma(1, 1, rates.shape))
    result = fit({"species": counts, "soil": rng.standard_normal((70, 2))}, ground)
    assert result.settings["likelihood"]["species"] == "count"
    assert result.predict({}, ground)["species"].max(axis=None) < 3 * counts.max()
