"""Tables as users have them give the answer that clean ones give."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from cases import assert_same, fit, low

import pcca


def exact(*arguments, **keywords):
    return fit(*arguments, model="ppcca", options=pcca.Options(draws=40), **keywords)


def shuffled(table, seed):
    return table.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)


def with_site(x):
    return x.assign(site=np.resize(["north", "south", "east"], len(x)))


@pytest.mark.parametrize("n_rows", [120, 13])
def test_order_of_rows_and_columns_does_not_matter(n_rows):
    views, x = low(n_rows)
    mixed = {name: shuffled(view, seed) for seed, (name, view) in enumerate(views.items())}
    result = fit(mixed, shuffled(x, 3))
    assert_same(result, fit(views, x), 1e-10)
    assert result.coefficients.feature.unique().tolist() == [*mixed["a"], *mixed["b"]]
    assert result.coefficients.covariate[:3].tolist() == list(shuffled(x, 3))
    assert result.transform().index.equals(mixed["a"].index)


def test_units_and_offsets_do_not_matter():
    views, x = low()
    plain = fit(views, x)
    views["a"]["a1"] *= 1e8
    views["b"]["b0"] += 1e9
    x["age"] = x.age * 1e8 + 1e9
    moved = fit(views, x)
    pd.testing.assert_frame_equal(moved.correlations, plain.correlations, rtol=1e-4, atol=1e-6)
    table = moved.coefficients
    factor = np.where(table.feature == "a1", 1e8, 1) / np.where(table.covariate == "age", 1e8, 1)
    np.testing.assert_allclose(table.estimate / factor, plain.coefficients.estimate, atol=1e-5)


def test_useless_columns_are_set_aside_and_named():
    views, x = low()
    plain = fit(views, x)
    views["a"] = views["a"].assign(flat=0.1, void=np.nan, made=2 * x.age - x.dose + 7)
    result = fit(views, x)
    assert_same(result, plain)
    for words in ("constant: 'flat'", "empty or nearly so: 'void'", "the covariates: 'made'"):
        assert words in " ".join(result.notes)
    predicted = result.predict({"b": views["b"]}, x)["a"]
    np.testing.assert_allclose(
        predicted[["flat", "void", "made"]], views["a"][["flat", "void", "made"]]
    )


def test_redundant_covariates_count_by_rank():
    views, x = low()
    x = with_site(x)
    dummies = pd.get_dummies(x).assign(one=1)
    result, plain = exact(views, dummies), exact(views, x)
    pd.testing.assert_frame_equal(result.tests, plain.tests)
    assert "others determine: 'site_south', 'one'" in " ".join(result.notes)


def test_kinds_of_columns():
    views, x = low()
    counts = (views["a"] * 10).round()
    flags = pd.DataFrame(
        {"old": x.age > 0, "group": pd.Categorical(np.resize([3, 1], 120), [3, 2, 1])}
    )
    narrow = exact({"a": counts.astype("int8"), "b": (views["b"].b0 > 0).astype("boolean")}, flags)
    floats = flags.assign(old=flags.old * 1.0, group=np.resize([0.0, 1.0], 120))
    wide = exact(
        {"a": counts.astype("int8").astype(float), "b": (views["b"][["b0"]] > 0) * 1.0}, floats
    )
    np.testing.assert_allclose(narrow.coefficients.estimate, wide.coefficients.estimate)
    assert narrow.coefficients.covariate[:2].tolist() == ["old", "group[1]"]


@pytest.mark.filterwarnings("ignore")  # from inside MuData
def test_containers():
    from anndata import AnnData
    from mudata import MuData
    from scipy import sparse

    views, x = low()
    plain = exact(views, x)
    polars = {name: pl.from_pandas(shuffled(view, 1).reset_index()) for name, view in views.items()}
    assert_same(exact(polars, pl.from_pandas(x.reset_index()), id_column="id"), plain)
    annotated = {name: AnnData(shuffled(view, 2)) for name, view in views.items()}
    annotated["a"].X = sparse.csr_matrix(annotated["a"].X)
    assert_same(exact(annotated, x), plain)
    assert_same(exact(MuData(annotated), x), plain)
    arrays = exact([view.to_numpy() for view in views.values()], x.to_numpy().tolist())
    np.testing.assert_allclose(arrays.correlations.estimate, plain.correlations.estimate)
    assert arrays.view_names == ["view1", "view2"]


def test_a_formula_matches_statsmodels_and_carries_over_to_new_rows(tmp_path):
    views, x = low()
    x = with_site(x).assign(batch=np.resize([1, 2, 2, 5], 120), note=None)
    formula = "age * C(site) + I(dose ** 2) + C(batch)"
    result = exact(views, x, formula=formula + " + poly(size, 2)")
    ols = smf.ols(f"y ~ {formula} + size + I(size ** 2)", x.assign(y=views["a"].a0)).fit()
    ours = result.coefficients.query("feature == 'a0'").set_index("covariate").estimate
    assert ours["age:C(site)[T.south]"] == pytest.approx(ols.params["age:C(site)[T.south]"])
    result.save(tmp_path / "fit.nc")
    one = pcca.load(tmp_path / "fit.nc").transform({"a": views["a"][7:8]}, x)
    pd.testing.assert_frame_equal(one, result.transform({"a": views["a"]}, x)[7:8])
    with pytest.raises(pcca.InputError, match=r"never saw.*9"):
        result.transform(views, x.assign(batch=9))


@pytest.mark.slow
def test_a_wide_view_does_not_drown_a_narrow_one():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((80, 7)) * [1, 2, 2, 2, 2, 2, 2]
    views = [z @ rng.standard_normal((7, 2000)), np.repeat(z[:, :1], 3, axis=1)]
    result = fit([view + rng.standard_normal(view.shape) for view in views])
    assert result.n_shared == 1
    assert result.correlations.estimate[0] == pytest.approx(np.sqrt(3 / 4), abs=0.07)


def edited(**columns):
    views, x = low()
    return {
        "views": views,
        "covariates": x.assign(**{k: np.resize(v, 120) for k, v in columns.items()}),
    }


def relabelled(labels):
    views, x = low()
    return {"views": views | {"b": views["b"].set_axis(labels)}, "covariates": x}


BAD = {
    "several rows labelled 's0000'": lambda: relabelled(np.resize(["s0000", "s0001"], 120)),
    "no row label in common": lambda: relabelled(range(5, 125)),
    "without a label": lambda: relabelled([None, *low()[1].index[1:]]),
    "'view2' has no row labels": lambda: {
        "views": [low()[0]["a"], np.ones(120)],
        "covariates": low()[1][::-1],
    },
    "several columns named 'a0'": lambda: {"views": [low()[0]["a"][["a0", "a0"]], low()[0]["b"]]},
    "'unknown' cannot be read": lambda: edited(age=["34", "51", "unknown"]),
    "'3,5' cannot be read": lambda: edited(age=["3,5", "4"]),
    "differ only in letter case": lambda: edited(sex=["male", "Male", "female"]),
    "'day' holds datetime": lambda: edited(day=pd.date_range("2020", periods=120).values),
    "'age' holds an infinity": lambda: edited(age=[1.0, np.inf]),
    "'age' is empty in every row": lambda: edited(age=[np.nan]),
    "each category counts": lambda: edited(name=[f"n{i}" for i in range(120)]),
    "no usable column": lambda: {"views": low()[0], "covariates": low()[0]["b"]},
    "formula names 'weight'": lambda: edited() | {"formula": "age + weight"},
    "cannot use 'np.save'": lambda: edited() | {"formula": "np.save('f', age)"},
    "not finite": lambda: edited() | {"formula": "log(age)"},
}


@pytest.mark.parametrize("message", BAD)
def test_doubtful_tables_are_refused(message):
    with pytest.raises(pcca.InputError, match=message):
        fit(**BAD[message]())
