"""Missing cells and absent views."""

import calibration
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import HYPER, fit, low
from scipy import stats
from scipy.linalg import block_diag
from test_cavi import KINDS

import pcca
from pcca.inference.data.compressed import compress
from pcca.inference.data.sample import from_arrays
from pcca.inference.data.scarce import substudies
from pcca.inference.methods import latent
from pcca.inference.methods.problem import pose
from pcca.inference.methods.updates import Given
from pcca.models.marginal import log_likelihood_with_gaps
from pcca.models.simulate import Case, model_selection

every_kind = pytest.mark.parametrize("kind", KINDS)
# With fewer patterns than factors, the sums are taken in another order.
every_gap = pytest.mark.parametrize("gaps", ["a view", "a block", "scattered"])


def gappy(kind, gaps):
    """A problem, moments of the parameters, and the centred rows [1 x z y] with NaN for z."""
    views, x = low(90, missing=0.1 * (gaps == "scattered"))
    x, (a, b) = np.array(x), map(np.array, views.values())
    b[:30] = np.nan
    if gaps == "a block":
        a[:30, 1:3] = np.nan
    data, rng = compress(from_arrays(x, [a, b])), np.random.default_rng(0)
    assert len(data.x) < 90
    weights, precisions, grams = [], [], []
    for d in (5, 4):
        w, levels = rng.standard_normal((d, 7)), rng.uniform(0.5, 2, (d, 1))
        full = stats.wishart.rvs(9, np.eye(d) / 9, 1, rng)
        weights.append(w)
        precisions.append({"isotropic": levels[:1], "diagonal": levels, "full": full}[kind])
        spread = stats.wishart.rvs(9, np.eye(7) / 90, 1, rng)
        grams.append(w.T @ dense(precisions[-1], d) @ w + spread)
    y = np.hstack([a, b]) - np.nanmean(np.hstack([a, b]), axis=0)
    rows = np.hstack([np.ones((90, 1)), x - x.mean(axis=0), np.full((90, 3), np.nan), y])
    return pose(data, KINDS[kind], HYPER), Given(weights, precisions, grams), rows


def dense(precision, d):
    return precision if precision.shape[1] > 1 else precision * np.eye(d)


def conditioned(given, rows):
    """Each row's mean and covariance, their entropy, and whether the row has the second view.

    The energy of (x, z, the views a row has) is one quadratic form; condition it on the row.
    """
    w, lam = np.vstack(given.means), block_diag(*map(dense, given.precisions, (5, 4)))
    for row in rows.copy():
        has_b = not np.isnan(row[12:]).all()
        gram = given.grams[0] + has_b * given.grams[1] + np.diag(np.arange(7) > 3)
        energy = np.block([[gram, -w.T @ lam], [-lam @ w, lam]])
        row[12:] = row[12:] if has_b else 0
        unknown, whole = np.isnan(row), np.zeros((16, 16))
        covariance = np.linalg.inv(energy[np.ix_(unknown, unknown)])
        row[unknown] = -covariance @ energy[np.ix_(unknown, ~unknown)] @ row[~unknown]
        whole[np.ix_(unknown, unknown)] = covariance
        yield row, whole, stats.multivariate_normal(cov=covariance).entropy(), has_b


@every_kind
@every_gap
def test_statistics_equal_dense_conditioning_on_every_row(kind, gaps):
    problem, given, rows = gappy(kind, gaps)
    ours = latent.expect(problem, given)
    by_row = zip(*conditioned(given, rows), strict=True)
    means, covariances, entropies, has_b = map(np.array, by_row)
    moments = means[:, :, None] * means[:, None, :] + covariances
    second = moments.sum(axis=0)
    np.testing.assert_allclose(ours.uu, second[:7, :7], atol=1e-8)
    np.testing.assert_allclose(ours.uu_of(1), moments[has_b].sum(axis=0)[:7, :7], atol=1e-8)
    np.testing.assert_allclose(np.vstack(ours.yu), second[7:, :7], atol=1e-8)
    yy = second[7:12, 7:12]
    reduced = {"full": yy, "diagonal": np.diag(yy)[:, None], "isotropic": np.trace(yy)}[kind]
    np.testing.assert_allclose(ours.yy[0], reduced, atol=1e-8)
    assert ours.entropy == pytest.approx(entropies.sum())


@every_kind
@pytest.mark.parametrize("gaps", ["a block", "scattered"])
def test_the_missing_cells_covariance_equals_the_dense_one(kind, gaps):
    problem, given, rows = gappy(kind, gaps)
    total = sum(covariance for _, covariance, _, _ in conditioned(given, rows))
    ours, rng = latent.condition(problem, problem.gaps, given), np.random.default_rng(1)
    for cells, own in zip(ours.views, (total[7:12, 7:12], total[12:, 12:]), strict=True):
        weights = rng.standard_normal((len(own), 2))
        found = cells.multiplier(ours.root @ ours.root.mT)(weights)
        np.testing.assert_allclose(found, own @ weights, atol=1e-8)


@every_kind
@pytest.mark.parametrize("gaps", ["a block", "scattered"])
def test_the_e_step_is_the_same_under_numpy_and_jax(x64, kind, gaps):
    problem, given, _ = gappy(kind, gaps)
    plain = latent.expect(problem, given)
    traced = jax.jit(lambda own: latent.expect(problem, own))(jax.tree.map(jnp.array, given))
    for ours, theirs in zip(*map(jax.tree.leaves, (plain, traced)), strict=True):
        assert not isinstance(ours, jax.Array)
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-10)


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
    assert result._result.posterior.point[1].variance().mean() == pytest.approx(1, abs=0.1)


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
    simulation = model_selection(Case((20, 20), 2, 2, 4), 3000, seed=0)
    rng = np.random.default_rng([0, 1])
    views = [np.where(rng.random(y.shape) < 0.2, np.nan, y) for y in simulation.views]
    result = fit(views, simulation.covariates)
    assert (result.settings["model"], result.n_shared) == ("bpcca", 2)
    found = result.correlations.estimate[:2]
    np.testing.assert_allclose(found, simulation.correlations()[:2], atol=0.01)


@pytest.mark.parametrize("method", ["exact", "em"])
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


@every_gap
@pytest.mark.parametrize("kind", ["diagonal", "full"])
def test_numpyros_likelihood_equals_the_dense_one(x64, kind, gaps):
    _, given, rows = gappy(kind, gaps)
    data = compress(from_arrays(rows[:, 1:4], np.split(rows[:, 7:], [5], axis=1)))
    noises = [np.linalg.inv(dense(*own)) for own in zip(given.precisions, (5, 4), strict=True)]
    w, expected = np.vstack(given.means), 0.0
    covariance = w[:, 4:] @ w[:, 4:].T + block_diag(*noises)
    for residual in rows[:, 7:] - rows[:, :4] @ w[:, :4].T:
        seen = ~np.isnan(residual)
        expected += stats.multivariate_normal(cov=covariance[seen][:, seen]).logpdf(residual[seen])
    noises = noises if kind == "full" else list(map(np.diag, noises))
    found = jax.jit(
        lambda: log_likelihood_with_gaps(data.x, given.means, noises, data.ys, data.gaps)
    )
    assert found() == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [(False, 0.0), (True, 0.0), (True, 0.5)])
def test_a_substudys_columns_make_no_link_and_their_limits_hold(settings):
    row = calibration.substudy_row(25, *settings, 0.0)
    assert max(row["found something"], row["gross rows"]) <= 0.2
    assert min(row["coefficients"], row["cells"]) > 0.75


def test_a_link_in_a_substudy_is_found_and_its_columns_keep_their_effects():
    row = calibration.substudy_row(1, True, 0.0, 1.0)
    assert row["found something"] == 1
    assert min(row["coefficients"], row["cells"]) > 0.6


def test_a_substudy_is_the_rows_of_two_views_scarce_columns():
    rng = np.random.default_rng(0)
    some, others = rng.random((2, 600, 1)) < 0.2
    ys = np.where(rng.random((2, 600, 9)) < 0.1, np.nan, rng.standard_normal((2, 600, 9)))
    ys[:, :, :4] = np.where(some, ys[:, :, :4], np.nan)
    ys[0, :, 4:6] = np.where(others, ys[0, :, 4:6], np.nan)
    ys[:, :, 6] = np.where(rng.random((2, 600)) < 0.3, ys[:, :, 6], np.nan)
    (found,) = substudies(from_arrays(np.zeros((600, 0)), list(ys)))
    np.testing.assert_array_equal(found, some[:, 0])


def test_rows_that_lack_a_view_do_not_weaken_a_strong_link():
    row = calibration.coverage_row("high", 100, 4, absent=0.4)
    assert abs(row["its bias"]) < 0.01


def test_whole_rows_that_lie_in_one_group_are_no_obstacle():
    rng = np.random.default_rng(0)
    a, b, c = rng.standard_normal((200, 1)) + rng.standard_normal((3, 200, 4))
    b[20:110], c[110:] = np.nan, np.nan
    assert fit([a, b, c], groups=np.arange(200) // 20).correlations.held_out.max() > 0.6
