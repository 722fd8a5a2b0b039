"""Maximum likelihood, against statsmodels, SciPy and supplement A."""

import numpy as np
import pytest
import statsmodels.api as sm
import supplement
from cases import fit, low, residuals
from scipy import optimize, stats
from scipy.linalg import block_diag
from statsmodels.multivariate.cancorr import CanCorr

from pcca.inference.data.compressed import compress
from pcca.inference.data.sample import from_arrays
from pcca.inference.methods import ppcca
from pcca.inference.methods.problem import pose
from pcca.inference.parts import Full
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


@pytest.mark.parametrize("seed", range(3))
def test_coefficients_have_the_hc2_sandwichs_limits(seed):
    views, x = low(seed=seed)
    views["b"]["b2"] += 3 * x.age * np.random.default_rng(seed).standard_normal(len(x))
    table, design = fit(views, x, model="ppcca").coefficients, sm.add_constant(x).to_numpy()
    multiples = []
    for feature, y in views["b"].items():
        ols, ours = sm.OLS(y.to_numpy(), design).fit("pinv", "HC2"), table[table.feature == feature]
        np.testing.assert_allclose(ours.estimate, ols.params[1:])
        multiples += [(ours.upper - ours.estimate) / ols.bse[1:]]
        multiples += [(ours.estimate - ours.lower) / ols.bse[1:]]
    np.testing.assert_allclose(multiples, [multiples[0]] * 8)

    # Bell and McCaffrey's degrees of freedom, which the package slightly understates to avoid
    # N x N matrices.
    inverse = np.linalg.pinv(design)
    rest = np.eye(len(x)) - design @ inverse
    spectra = np.linalg.eigvalsh(rest * (inverse[1:, None] ** 2 / np.diag(rest)) @ rest)
    df = spectra.sum(axis=1) ** 2 / np.sum(spectra**2, axis=1)
    excess = multiples[0] / stats.t.ppf(0.95, df) - 1
    assert 0 <= excess.min() <= excess.max() < 0.005


def test_weights_make_the_canonical_variates():
    views, x = low()
    result = fit(views, x, model="ppcca")
    table = result.weights.pivot(index="feature", columns="component", values="estimate")
    a, b = (residuals(view, x) @ table.loc[view.columns].to_numpy() for view in views.values())
    np.testing.assert_allclose(a.T @ a / len(a), np.eye(4), atol=1e-9)
    np.testing.assert_allclose(a.T @ b / len(a), np.diag(result.correlations.estimate), atol=1e-9)


def cross_covariance(result):
    a, b = result._result.posterior.point
    return a.loadings @ b.loadings.T


@pytest.mark.parametrize("k", [2, 4])
def test_em_climbs_to_the_closed_form(k):
    exact, em = (fit(*low(), method=method, n_components=k) for method in ("exact", "em"))
    assert em.converged
    assert np.diff(em.objective).min() > -1e-9
    assert em.objective[-1] == pytest.approx(exact.objective[-1], abs=1e-7)
    np.testing.assert_allclose(em.correlations.estimate, exact.correlations.estimate, atol=1e-4)
    np.testing.assert_allclose(*map(cross_covariance, (em, exact)), atol=1e-3)
    np.testing.assert_allclose(em.loadings.estimate, exact.loadings.estimate, atol=1e-3)


def test_em_step_equals_supplement_a():
    simulation = model_selection(LOW, 50, 0)
    x, *ys = (a - a.mean(axis=0) for a in (simulation.covariates, *simulation.views))
    w, psi = np.random.default_rng(0).standard_normal((9, 5)), np.eye(9)
    state = ppcca.Estimate((w[:5], w[5:]), (np.eye(5), np.eye(4)))
    problem = pose(compress(from_arrays(x, ys))._replace(n=50), Full, ())
    for _ in range(4):
        w, psi = supplement.em_step(x, ys, w, psi)
        state, value = ppcca.step(problem, state)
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


@pytest.mark.parametrize(
    "case", [Case((4, 3, 3), 0, 1, 1), Case((5, 4, 4), 3, 2, 2), Case((3, 1, 2, 3), 1, 2, 2)]
)
def test_more_views_reach_the_maximum_in_few_steps(case):
    """The first has a singular Psi there, which 50,000 steps of plain EM do not reach."""
    simulation = model_selection(case, 300, 0)
    x, k = simulation.covariates, case.n_components
    result = fit(simulation.views, x if x.size else None, model="ppcca", n_components=k)
    assert result.converged
    assert len(result.objective) < 300
    assert np.diff(result.objective).min() > -1e-6

    y = residuals(np.hstack(simulation.views), x)
    size, scatter = y.shape[1], y.T @ y / len(y)
    within = np.tril(block_diag(*(np.ones((d, d)) for d in case.widths)))
    free = np.hstack([np.ones((size, k)), within])

    def loss(flat):
        root = flat.reshape(free.shape) * free
        inverse = np.linalg.inv(root @ root.T)
        value = np.sum(inverse * scatter) - np.linalg.slogdet(inverse / (2 * np.pi))[1]
        return value / 2, ((inverse - inverse @ scatter @ inverse) @ root * free).ravel()

    start = np.hstack([np.random.default_rng(0).standard_normal((size, k)), np.eye(size)])
    found = optimize.minimize(loss, start.ravel(), jac=True, tol=1e-8)
    assert result.objective[-1] == pytest.approx(-len(y) * found.fun, abs=1e-3)


@pytest.mark.parametrize("rule", ["bic", "cv"])
def test_dimension_selection(rule):
    views, x = low(1000)
    # Cross-validation takes one too many in some data sets.
    counts = [fit(*low(1000, s), model="ppcca", n_components=rule).n_shared for s in range(7)]
    assert np.median(counts) == 2
    views["b"] = low(1000, seed=5)[0]["b"]
    nothing = fit(views, x, model="ppcca", n_components=rule)
    assert nothing.n_shared == 0
    assert nothing.correlations.estimate.tolist() == [0]
