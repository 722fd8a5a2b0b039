"""The default's predictions: the model mixed with ridge regression, judged out of fold."""

import numpy as np
import pandas as pd
import pytest
from cases import fit, low
from sklearn.linear_model import Ridge as Reference
from sklearn.linear_model import RidgeCV

import pcca
from pcca.inference.evidence import kernels
from pcca.inference.evidence.regressions import Axes, Centred, Ridge
from pcca.inference.summaries.conditional import each_from_the_rest
from pcca.models.simulate import HIGH, model_selection


def gradual(n_rows, widths=(80, 60, 40), seed=0):
    """Views of very many ever weaker factors, which no few factors and diagonal noise describe."""
    rng = np.random.default_rng(seed)
    z, x = rng.standard_normal((n_rows, 100)) / np.arange(1, 101) ** 0.5, rng.random((n_rows, 4))
    views = {}
    for name, d in zip("abc", widths, strict=False):
        noise = rng.standard_normal((n_rows, d)) / 2
        views[name] = pd.DataFrame(z @ rng.standard_normal((100, d)) + noise).add_prefix(name)
    return views, pd.DataFrame(x).add_prefix("x")


def error(estimate, truth):
    return np.nanmean((np.asarray(estimate) - np.asarray(truth)) ** 2)


def coverage(limits, truth):
    return ((limits[0] < truth) & (truth < limits[1])).to_numpy()[truth.notna()].mean()


@pytest.fixture(scope="module")
def split():
    views, x = gradual(460)
    old, new = (
        {name: v[rows] for name, v in views.items()} for rows in (slice(60), slice(60, None))
    )
    return fit(old, x[:60]), old, new, x


def test_the_gradient_is_that_of_refitted_ridge_regressions():
    rng, fold = np.random.default_rng(0), np.arange(23) % 4
    a, b, y = (rng.standard_normal((23, d)) for d in (3, 30, 5))

    def loss(weights):
        x, total = np.hstack([a * weights[0] ** 0.5, b * weights[1] ** 0.5]), 0
        for held in (fold == number for number in range(4)):
            total += np.sum((Reference().fit(x[~held], y[~held]).predict(x[held]) - y[held]) ** 2)
        return total

    at = np.array([0.3, 0.05])
    expected = [(loss(at + step) - loss(at - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    found = kernels.gradient(np.stack([a @ a.T, b @ b.T]), at, y @ y.T, fold)
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_conditioning_on_all_the_axes_is_ridge_regression():
    rng = np.random.default_rng(0)
    x, a, y = blocks = [rng.standard_normal((25, d)) for d in (2, 30, 4)]
    rows = Centred([block[:20] for block in blocks])
    axes = Axes(rows.means, [block.T / np.sqrt(20) for block in rows.blocks])
    found = axes.predict(Ridge(20 * np.array([4, 0.01, 0])), 2, [x[20:], a[20:], y[20:] * np.nan])
    inputs = np.hstack([2 * x, 0.1 * a])
    np.testing.assert_allclose(found[0], Reference().fit(inputs[:20], y[:20]).predict(inputs[20:]))


def test_each_cell_from_the_rest_equals_the_dense_gaussian():
    rng = np.random.default_rng(0)
    w, y = rng.standard_normal((7, 3)), rng.standard_normal((12, 7))
    y[rng.random(y.shape) < 0.2] = np.nan
    for rows, seen, errors, variances in each_from_the_rest(w, y, np.array([2.0, 0.5])):
        precision = np.linalg.inv(w[seen] @ w[seen].T + 0.5 * np.eye(len(seen)))
        np.testing.assert_allclose(
            errors[1], y[np.ix_(rows, seen)] @ precision / np.diag(precision)
        )
        np.testing.assert_allclose(variances[1], 1 / np.diag(precision))


def test_a_view_is_predicted_better_than_by_the_model_and_nearly_as_by_ridge(split):
    result, old, new, x = split
    given = {name: new[name] for name in "ab"}
    ours = error(result.predict(given, x[60:])["c"], new["c"])
    model = fit(old, x[:60], method="cavi").predict(given, x[60:])["c"]
    inputs = pd.concat([x, *(pd.concat([old[name], new[name]]) for name in "ab")], axis=1)
    inputs = inputs / inputs[:60].std()
    ridge = RidgeCV(np.logspace(-1, 4, 20)).fit(inputs[:60], old["c"]).predict(inputs[60:])
    assert ours < 0.9 * error(model, new["c"])
    # Here even the weakest axes predict, and a forecast leaves those out to keep rows private.
    assert ours < 1.1 * error(ridge, new["c"])


@pytest.mark.parametrize("given", ["", "a", "b", "ab"])
def test_limits_cover_whichever_views_are_given(split, given):
    result, _, new, x = split
    limits = result.predict_interval({name: new[name] for name in given}, x[60:])["c"]
    assert 0.87 < coverage(limits, new["c"]) < 0.93


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_limits_cover_however_many_cells_are_missing(split, share):
    result, _, new, x = split
    view = new["a"][:150]
    gaps = np.random.default_rng(1).random(view.shape) < share
    limits = result.predict_interval({"a": view.mask(gaps)}, x[60:210])["a"]
    assert 0.87 < coverage(limits, view.where(gaps)) < 0.93


def test_limits_widen_for_covariates_far_from_those_seen(split):
    result, x = split[0], split[3][:20]
    near, far = (result.predict_interval({}, own)["a"] for own in (x, x + 3))
    assert ((far[1] - far[0]) > 1.5 * (near[1] - near[0])).all(axis=None)


def test_gaps_and_absent_views_of_the_fitted_rows_are_filled_better_than_by_the_model():
    views, x = gradual(40, (300, 20))
    gaps = np.random.default_rng(1).random((40, 300)) < 0.2
    given, truth = {"a": views["a"].mask(gaps), "b": views["b"][8:]}, views["a"].where(gaps)
    ours, model = fit(given, x), fit(given, x, method="cavi")
    for name, hidden in (("a", truth), ("b", views["b"][:8])):
        errors = [error(own.impute()[name].loc[hidden.index], hidden) for own in (ours, model)]
        assert errors[0] < 0.9 * errors[1]
    assert 0.87 < coverage(ours.predict_interval()["a"], truth) < 0.93


@pytest.mark.slow
def test_little_is_lost_where_the_model_is_right():
    ratios = []
    for seed in range(4):
        (a, b), x = model_selection(HIGH, 400, seed)[:2]
        fits = [fit([a[:100], b[:100]], x[:100], method=method) for method in ("auto", "cavi")]
        for given in ([a[100:], None], [a[100:], np.where(np.arange(50) < 10, np.nan, b[100:])]):
            errors = [error([*own.impute(given, x[100:]).values()][1], b[100:]) for own in fits]
            ratios.append(errors[0] / errors[1])
    assert np.mean(ratios) < 1.02


def test_a_covariates_effect_on_one_column_of_many_is_not_shrunk_away():
    rng = np.random.default_rng(0)
    x, a, b = (rng.standard_normal((80, d)) for d in (1, 200, 20))
    a[:, 0] += 3 * x[:, 0]
    predicted = fit({"a": a, "b": b}, x).predict({"b": b}, x)["a"]
    assert np.polyfit(x[:, 0], predicted.iloc[:, 0], 1)[0] > 2.5


def test_relatives_do_not_vouch_for_each_other():
    rng, family = np.random.default_rng(0), np.arange(480) // 4
    a, b = (
        rng.standard_normal((120, 60))[family] + rng.standard_normal((480, 60)) / 3 for _ in "ab"
    )
    result = fit({"a": a[:80], "b": b[:80]}, groups=family[:80])
    limits = result.predict_interval({"a": a[80:]})["b"]
    assert (
        coverage([own.set_axis(range(60), axis=1) for own in limits], pd.DataFrame(b[80:])) > 0.85
    )


def test_a_forecast_is_saved_only_with_the_rows(split, tmp_path):
    result, _, new, x = split
    given = {"a": new["a"].mask(new["a"] > 3)}
    result.save(tmp_path / "fit.nc", rows=True)
    for name, limits in pcca.load(tmp_path / "fit.nc").predict_interval(given, x[60:]).items():
        assert limits[0].equals(result.predict_interval(given, x[60:])[name][0])

    pcca.load(tmp_path / "fit.nc").save(tmp_path / "bare.nc")
    bare = pcca.load(tmp_path / "bare.nc")
    assert "predicts from the model's components alone" in " ".join(bare.summary().split())
    assert [w.shape[0] for w in bare._result.forecast.axes.loadings] == [x.shape[1]]
    lower, upper = bare.predict_interval({"a": new["a"]}, x[60:])["b"]
    assert 0.85 < np.mean((lower < new["b"]) & (new["b"] < upper)) < 0.95
    errors = [error(bare.predict(own, x[60:])["b"], new["b"]) for own in ({"a": new["a"]}, {})]
    assert errors[0] < errors[1]


def test_the_model_predicts_alone_if_it_was_named_or_rows_are_plentiful():
    assert fit(*low(60))._result.forecast is not None
    assert fit(*low(60), method="cavi")._result.forecast is None
    assert fit(*low(400))._result.forecast is None


def test_limits_allow_for_new_batches():
    covered = []
    for rng in map(np.random.default_rng, range(100, 103)):
        z, batch = rng.standard_normal((400, 1)), np.arange(400) // 25
        a, b = z * rng.normal(0, 0.6, (2, 1, 30)) + rng.standard_normal((2, 400, 30))
        a, b = (y + rng.normal(0, 1.5, (16, 30))[batch] for y in (a, b))
        result = fit({"a": a[:200], "b": b[:200]}, time=True)
        lower, upper = result.predict_interval({"a": a[200:]})["b"]
        covered.append(np.mean((lower < b[200:]) & (b[200:] < upper)))
    assert np.mean(covered) > 0.8
