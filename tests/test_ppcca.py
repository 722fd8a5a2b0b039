"""Maximum likelihood, against statsmodels, SciPy and supplement A."""

import jax
import numpy as np
import pytest
import statsmodels.api as sm
import supplement
from cases import fit, low, residuals
from scipy import stats
from scipy.linalg import block_diag
from statsmodels.multivariate.cancorr import CanCorr

from pcca.inference import ppcca
from pcca.inference.digest import compress
from pcca.inference.problem import pose
from pcca.models.simulate import LOW, Case, model_selection


@pytest.mark.parametrize("seed", range(3))
def test_closed_form_is_classical_partial_cca(seed):
    views, x = low(seed=seed)
    result = fit(views, x, model="ppcca")
    a, b = (residuals(view, x) for view in views.values())
    np.testing.assert_allclose(result.correlations.estimate, CanCorr(a, b).cancorr, atol=1e-10)
    joint = np.hstack([a, b])
    density = stats.multivariate_normal(cov=np.cov(joint.T, bias=True)).logpdf(joint)
    assert result.objective[-1] == pytest.approx(density.sum())

    ols = sm.OLS(views["b"]["b2"], sm.add_constant(x)).fit()
    ours = result.coefficients.query("feature == 'b2'")
    np.testing.assert_allclose(ours.estimate, ols.params[1:])
    np.testing.assert_allclose(ours[["lower", "upper"]], ols.conf_int(0.1)[1:])


def test_weights_make_the_canonical_variates():
    views, x = low()
    result = fit(views, x, model="ppcca")
    table = result.weights.pivot(index="feature", columns="component", values="estimate")
    a, b = (residuals(view, x) @ table.loc[view.columns].to_numpy() for view in views.values())
    np.testing.assert_allclose(a.T @ a / len(a), np.eye(4), atol=1e-9)
    np.testing.assert_allclose(a.T @ b / len(a), np.diag(result.correlations.estimate), atol=1e-9)


@pytest.mark.parametrize("k", [2, 4])
def test_em_climbs_to_the_closed_form(k):
    exact, em = (fit(*low(), method=method, n_components=k) for method in ("exact", "em"))
    assert em.converged
    assert np.diff(em.objective).min() > -1e-9
    assert em.objective[-1] == pytest.approx(exact.objective[-1], abs=1e-7)
    estimates = [one._estimates.shared[0] for one in (em, exact)]
    np.testing.assert_allclose(*estimates, atol=1e-3)


def test_em_step_equals_supplement_a(x64):
    simulation = model_selection(LOW, 50, 0)
    x, *ys = (a - a.mean(axis=0) for a in (simulation.covariates, *simulation.views))
    w, psi = np.random.default_rng(0).standard_normal((9, 5)), np.eye(9)
    state = ppcca.Estimate((w[:5], w[5:]), (np.eye(5), np.eye(4)))
    problem = pose(compress(x, ys)._replace(n=50), "full", ())
    for _ in range(4):
        w, psi = supplement.em_step(x, ys, w, psi)
        state, value = jax.jit(ppcca.step)(problem, state)
    np.testing.assert_allclose(np.vstack(state.weights), w, atol=1e-8)
    np.testing.assert_allclose(block_diag(*state.noises), psi, atol=1e-8)
    normal = stats.multivariate_normal(cov=w[:, 3:] @ w[:, 3:].T + psi)
    assert value == pytest.approx(normal.logpdf(np.hstack(ys) - x @ w[:, :3].T).sum())


def test_three_views_without_covariates():
    simulation = model_selection(Case((4, 3, 3), 0, 1, 1), 500, 0)
    result = fit(simulation.views, model="ppcca", n_components=1)
    assert result.settings["method"] == "em"
    assert result.n_shared == 1
    assert result.coefficients.empty
    assert result.correlations.estimate[0] == pytest.approx(simulation.correlations()[0], abs=0.06)


@pytest.mark.parametrize("rule", ["bic", "cv"])
def test_dimension_selection(rule):
    views, x = low(1000)
    assert fit(views, x, model="ppcca", n_components=rule).n_shared == 2
    views["b"] = low(1000, seed=5)[0]["b"]
    nothing = fit(views, x, model="ppcca", n_components=rule)
    assert nothing.n_shared == 0
    assert nothing.correlations.estimate.tolist() == [0]
