"""Missing cells and absent views."""

import jax
import numpy as np
import pytest
from calibration import hidden
from cases import HYPER, KINDS, fit, low
from scipy import stats
from scipy.linalg import block_diag

import pcca
from pcca.inference import gaps
from pcca.inference.compress import INTERCEPT
from pcca.inference.digest import compress
from pcca.inference.problem import pose
from pcca.models.simulate import Case, model_selection


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scattered", [0.0, 0.1])
def test_statistics_equal_dense_conditioning_on_every_row(x64, kind, scattered):
    views, x = low(90, missing=scattered)
    views["b"][:30] = np.nan
    x, ys, rng = (
        x.to_numpy(),
        [view.to_numpy() for view in views.values()],
        np.random.default_rng(0),
    )
    data = compress(x, ys)
    assert len(data.x) < 90
    weights = [rng.standard_normal((d, 7)) * [1, 1, 1, 0.01, 1, 1, 1] for d in (5, 4)]
    shapes = {"isotropic": lambda d: (1, 1), "diagonal": lambda d: (d, 1)}
    own = [
        stats.wishart.rvs(9, np.eye(d) / 9, 1, rng)
        if kind == "full"
        else rng.uniform(0.5, 2, shapes[kind](d))
        for d in (5, 4)
    ]
    lams = [p if kind == "full" else p * np.eye(d) for p, d in zip(own, (5, 4), strict=True)]
    grams = [
        w.T @ lam @ w + stats.wishart.rvs(9, np.eye(7) / 90, 1, rng)
        for w, lam in zip(weights, lams, strict=True)
    ]
    ours = jax.jit(gaps.expect)(pose(data, kind, HYPER), weights, own, grams)

    # The energy of (x, z, the views a row has) is one quadratic form; condition it on the row.
    w, lam = np.vstack(weights), block_diag(*lams)
    y = np.hstack(ys) - np.nanmean(np.hstack(ys), axis=0)
    rows = np.hstack([x - x.mean(axis=0), np.full((90, 1), INTERCEPT), np.full((90, 3), np.nan), y])
    second, with_b, entropy = np.zeros((16, 16)), np.zeros((7, 7)), 0.0
    for row in rows:
        has_b = not np.isnan(row[12:]).all()
        gram = grams[0] + has_b * grams[1] + np.diag(np.arange(7) > 3)
        energy = np.block([[gram, -w.T @ lam], [-lam @ w, lam]])
        row[12:] = row[12:] if has_b else 0
        unknown = np.isnan(row)
        covariance = np.linalg.inv(energy[np.ix_(unknown, unknown)])
        row[unknown] = -covariance @ energy[np.ix_(unknown, ~unknown)] @ row[~unknown]
        moment = np.outer(row, row)
        moment[np.ix_(unknown, unknown)] += covariance
        second += moment
        with_b += has_b * moment[:7, :7]
        entropy += stats.multivariate_normal(cov=covariance).entropy()
    np.testing.assert_allclose(ours.uu, second[:7, :7], atol=1e-8)
    np.testing.assert_allclose(ours.uu_of(1), with_b, atol=1e-8)
    np.testing.assert_allclose(np.vstack(ours.yu), second[7:, :7], atol=1e-8)
    yy = second[7:12, 7:12]
    reduced = {"full": yy, "diagonal": np.diag(yy)[:, None], "isotropic": np.trace(yy)}[kind]
    np.testing.assert_allclose(ours.yy[0], reduced, atol=1e-8)
    assert ours.entropy == pytest.approx(entropy)


@pytest.mark.parametrize("model", ["gspcca-diag", pytest.param("bpcca", marks=pytest.mark.slow)])
def test_gaps_are_modelled(model):
    whole, x = low(400)
    views = low(400, missing=0.2)[0]
    views["b"] = views["b"].iloc[60:]
    x.iloc[:2, 0] = np.nan
    result, full = fit(views, x, model=model), fit(whole, x, model="ppcca")
    assert np.diff(result.objective).min() > -1e-7
    assert (result.n_rows, result.n_shared) == (398, 2)
    assert "Dropped 2 rows with a missing covariate." in result.notes
    assert (
        result.correlations.lower[0] < full.correlations.estimate[0] < result.correlations.upper[0]
    )

    truth, filled = whole["b"][2:], result.impute()["b"]
    hidden = views["b"].reindex(truth.index).isna()
    assert filled[~hidden].equals(truth[~hidden])
    assert ((filled - truth)[hidden] ** 2).mean().mean() < 0.6 * truth.var().mean()
    lower, upper = result.predict_interval()["b"]
    assert 0.86 < ((lower <= truth) & (truth <= upper)).to_numpy()[hidden].mean() < 0.94


@pytest.mark.slow
def test_cells_missing_because_of_the_other_view_do_not_bias_the_fit():
    views, x = low(3000)
    full = fit(views, x, model="ppcca")
    score = full.transform({"a": views["a"]}, x)[1] + x.age
    result = fit({"a": views["a"], "b": views["b"][score < 0.5]}, x)
    dropped = fit({"a": views["a"], "b": views["b"][score < 0.5]}, x, model="ppcca", missing="drop")
    errors = [
        np.abs(one.coefficients.estimate - full.coefficients.estimate).max()
        for one in (result, dropped)
    ]
    assert errors[0] < 0.15 < errors[1]


@pytest.mark.slow
def test_rows_that_lack_a_view_leave_its_own_structure_alone():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((2, 300, 1))
    a, b = (own * rng.standard_normal(60) + rng.standard_normal((300, 60)) for own in z)
    b[40:] = np.nan
    result = fit([a, b], model="gspcca-diag", method="cavi", n_components=3)
    assert result._results.estimate[1].variance().mean() == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_what_no_row_measures_is_not_claimed():
    views, x = low(200)
    split = {"a": views["a"], "b": views["b"].iloc[:100, :2], "c": views["b"].iloc[100:, 2:]}
    result = fit(split, x.assign(site=np.repeat(["p", "q"], 100)))
    apart = result.correlations.query("view_a == 'b' and view_b == 'c'")
    assert apart[["lower", "upper", "p_value"]].to_numpy().tolist() == [[0, 1, 1]]
    assert sum("cannot tell 'site[q]' apart" in note for note in result.notes) == 2


@pytest.mark.slow
def test_thousands_of_patterns_under_full_noise():
    """This size deadlocks the JAX versions that pyproject.toml excludes, on two cores."""
    simulation = model_selection(Case((20, 20), 2, 2, 4), 3000, seed=0)
    result = fit(hidden(simulation.views, 0.2, 0), simulation.covariates)
    assert (result.settings["model"], result.n_shared) == ("bpcca", 2)
    found = result.correlations.estimate[:2]
    np.testing.assert_allclose(found, simulation.correlations()[:2], atol=0.01)


@pytest.mark.parametrize("method", ["exact", "em", "svi", "nuts"])
def test_methods_that_cannot_model_gaps_say_so(method):
    with pytest.raises(
        pcca.InputError, match=f"'{method}' cannot model the missing.*missing='drop'"
    ):
        fit(*low(missing=0.05), method=method)


def test_dropping_incomplete_rows():
    views, x = low(missing=0.05)
    result = fit(views, x, model="ppcca", missing="drop")
    assert result.n_rows == len(views["a"].join(views["b"]).dropna())
    assert "with a missing value in 'a'" in result.summary()
