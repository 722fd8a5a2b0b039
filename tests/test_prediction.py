"""Scores, predictions and densities of new rows, and the scikit-learn estimator."""

import numpy as np
import pandas as pd
import pytest
from cases import fit, low, residuals
from scipy import stats
from scipy.linalg import block_diag
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline

import pcca
from pcca.inference.posterior import ViewParams
from pcca.inference.summaries.conditional import log_density, moments
from pcca.sklearn import PartialCCA


@pytest.fixture(scope="module")
def split():
    views, x = low(1120)
    views["b"] = views["b"] * 1000 + 50
    result = fit({name: view[:120] for name, view in views.items()}, x[:120])
    return result, {name: view[120:] for name, view in views.items()}, x[120:]


@pytest.mark.parametrize("full", [False, True])
def test_conditioning_equals_the_dense_gaussian(full):
    rng = np.random.default_rng(0)
    noises = [
        stats.wishart.rvs(8, np.eye(d), 1, rng) if full else np.diag(rng.uniform(1, 3, d))
        for d in (4, 3)
    ]
    parts = [[rng.standard_normal((len(n), *k)) for k in [(), (2,), (3,)]] for n in noises]
    params = tuple(
        ViewParams(*(a[None] for a in (*p, n if full else np.diag(n)[:, None])))
        for p, n in zip(parts, noises, strict=True)
    )
    mu, w_x, w_z = map(np.concatenate, zip(*parts, strict=True))
    x, y = rng.standard_normal((30, 2)), rng.standard_normal((30, 7))
    y[:, 1:][rng.random((30, 6)) < 0.5] = np.nan
    ys, joint = [y[:, :4], y[:, 4:]], w_z @ w_z.T + block_diag(*noises)
    means, variances = map(np.hstack, zip(*moments(params, x, ys), strict=True))
    (densities,) = log_density(params, x, ys)
    for n, row in enumerate(y):
        seen, mean = ~np.isnan(row), mu + w_x @ x[n]
        gain = joint[:, seen] @ np.linalg.inv(joint[np.ix_(seen, seen)])
        np.testing.assert_allclose(means[n], mean + gain @ (row - mean)[seen])
        np.testing.assert_allclose(variances[n], np.diag(joint - gain @ joint[seen]), atol=1e-9)
        normal = stats.multivariate_normal(mean[seen], joint[np.ix_(seen, seen)])
        assert densities[n] == pytest.approx(normal.logpdf(row[seen]))


def test_predictions_are_in_the_users_units_and_cover(split):
    result, views, x = split
    predicted = result.predict({"a": views["a"]}, x)
    assert list(predicted) == ["b"]
    errors = [((p["b"] - views["b"]) ** 2).mean().sum() for p in (predicted, result.predict({}, x))]
    assert errors[0] < 0.95 * errors[1] < views["b"].var().sum()
    lower, upper = result.predict_interval({"a": views["a"]}, x)["b"]
    assert 0.87 < ((lower < views["b"]) & (views["b"] < upper)).mean(axis=None) < 0.93


def test_score_is_a_density_in_the_users_units(split):
    result, views, x = split
    design = np.column_stack([np.ones(len(x)), x])
    y = np.hstack(list(views.values()))
    errors = y - design @ np.linalg.lstsq(design, y)[0]
    best = stats.multivariate_normal(cov=np.cov(errors.T)).logpdf(errors).mean()
    assert best - 0.6 < result.score(views, x) < best


def test_one_row_gives_what_it_gives_in_a_batch_whatever_the_column_order(split):
    result, views, x = split
    batch, one = {"a": views["a"]}, {"a": views["a"].iloc[5:6, ::-1].assign(other=1.0)}
    pd.testing.assert_frame_equal(
        result.transform(one, x.iloc[:, ::-1]), result.transform(batch, x)[5:6]
    )
    pd.testing.assert_frame_equal(result.predict(one, x)["b"], result.predict(batch, x)["b"][5:6])
    arrays = result.transform([views["a"].to_numpy(), None], x.to_numpy())
    np.testing.assert_allclose(arrays, result.transform(batch, x))


def test_scores_from_each_view_correlate_as_reported():
    views, x = low()
    result = fit(views, x, model="ppcca", n_components=2)
    a, b = (result.transform({name: view}, x) for name, view in views.items())
    np.testing.assert_allclose(a.corrwith(b), result.correlations.estimate)
    np.testing.assert_allclose(result.transform().T @ x, 0, atol=1e-9)


def test_held_out_is_what_scores_from_each_view_reach_on_new_rows(split):
    result, views, x = split
    a, b = (result.transform({name: view}, x) for name, view in views.items())
    table = result.with_level(0.99).correlations[: result.n_shared]
    reached = [np.corrcoef(residuals(a[k], x), residuals(b[k], x))[0, 1] for k in a]
    assert len(reached) == len(table) > 0
    assert ((table.held_out_lower < reached) & (reached < table.held_out_upper)).all()


def test_bad_new_data(split):
    result, views, x = split
    cases = {
        "lacks the columns 'a0'": ({"a": views["a"].iloc[:, 1:]}, x),
        "no view 'c'": ({"c": views["a"]}, x),
        "needs the covariates 'dose'": (views, x.drop(columns="dose")),
        "covariate is missing in rows 's0120'": (views, x[1:]),
        "holds an infinity": ({"a": views["a"] * np.inf}, x),
    }
    for message, arguments in cases.items():
        with pytest.raises(pcca.InputError, match=message):
            result.transform(*arguments)
    views, x = pcca.penguins()
    with pytest.raises(pcca.InputError, match="'Emperor', which the fit never saw"):
        fit(views, x, model="ppcca").transform(views, x.assign(species="Emperor", sex="male"))


def test_the_estimator_in_a_pipeline_learns_from_training_rows_alone():
    views, x = low(200)
    table = pd.concat([*views.values(), x], axis=1)
    target = fit(views, x, model="ppcca").transform()[1]
    columns = {name: list(view) for name, view in views.items()}
    estimator = PartialCCA(columns, list(x), model="ppcca", n_components=2)
    assert cross_val_score(make_pipeline(estimator, LinearRegression()), table, target).min() > 0.9

    first = cross_validate(estimator, table, cv=KFold(2), return_estimator=True)["estimator"][0]
    alone = fit({k: v[100:] for k, v in views.items()}, x[100:], model="ppcca", n_components=2)
    np.testing.assert_allclose(first.transform(table[:100]), alone.transform(views, x)[:100])
    by_position = clone(estimator).set_params(
        views={"a": range(5), "b": range(5, 9)}, covariates=[9, 10, 11]
    )
    np.testing.assert_allclose(by_position.fit_transform(table[100:].to_numpy()), alone.transform())
    assert list(first.get_feature_names_out()) == ["partialcca0", "partialcca1"]
