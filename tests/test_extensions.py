"""Priors and models of the user's own."""

from dataclasses import replace

import extensions as study
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from cases import fit, low

import pcca
from pcca.models.extensions import horseshoe, lkj_noise, student_t
from pcca.models.generative import BPCCA, GSPCCA_DIAG, gaussian


def test_hyperparameters_for_one_view():
    tight = pcca.Prior(ard_shape={"a": 1e4}, ard_rate={"a": 1.0})
    result = fit(*low(), model="gspcca-diag", method="gibbs", prior=tight)
    size = result.coefficients.groupby("view").estimate.std()
    assert size["a"] < 0.1 < 0.5 < size["b"]
    assert hash(tight) == hash(pcca.Prior(ard_shape={"a": 1e4}, ard_rate={"a": 1.0}))


@pytest.mark.parametrize("method", ["cavi", "gibbs", "em"])
def test_closed_forms_are_refused_by_name(method):
    with pytest.raises(pcca.InputError, match="methods that work are 'svi', 'nuts'"):
        fit(*low(), model=replace(GSPCCA_DIAG, loadings=horseshoe), method=method)


def test_a_model_without_the_needed_sites():
    def model(x, widths, n_components, ys=None):
        numpyro.sample("a", dist.Normal())

    with pytest.raises(pcca.InputError, match=r"site 'w_0' of shape \(5, 7\)"):
        fit(*low(), model=model, n_components=3)


@pytest.mark.slow
def test_prior_predictive_follows_the_prior():
    views, x = low()
    prior = pcca.Prior(ard_shape=1e4, ard_rate=1e-2, noise_shape=1e4, noise_rate=4e4)
    tree = pcca.prior_predictive(views, x, model="gspcca", prior=prior, n_components=2, draws=50)
    drawn = tree.prior_predictive["b"]
    assert drawn.shape == (1, 50, 120, 4)
    np.testing.assert_allclose(tree.observed_data["b"], views["b"])
    np.testing.assert_allclose(
        drawn.std(["chain", "draw", "row"]),
        tree.prior.residual_sd_b.mean(["chain", "draw"]),
        rtol=0.05,
    )
    assert tree.prior.correlation.max() < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("model", ["bpcca", replace(GSPCCA_DIAG, likelihood=student_t)])
def test_the_default_prior_gives_finite_predictions(model):
    tree = pcca.prior_predictive(*low(), model=model)
    assert np.isfinite(tree.prior_predictive["a"]).all()
    assert np.ptp(tree.prior.correlation.values) > 0.2


@pytest.mark.slow
def test_the_horseshoe_recovers_sparse_loadings_better():
    errors = study.sparse_errors(seed=0)
    assert errors["horseshoe"] < 0.7 * errors["ARD"]


@pytest.mark.slow
def test_student_t_resists_outliers():
    errors = study.outlier_errors(seed=0)
    assert errors["Student-t"] < min(errors["Gaussian"], 0.1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pcca.ConvergenceWarning")
def test_lkj_noise_gives_the_same_kind_of_fit(tmp_path):
    result = fit(
        *low(400), model=replace(BPCCA, noise=lkj_noise), n_components=2, options=study.SHORT
    )
    exact = fit(*low(400), model="ppcca", n_components=2)
    np.testing.assert_allclose(result.correlations.estimate, exact.correlations.estimate, atol=0.05)
    result.save(tmp_path / "fit.nc")
    assert pcca.load(tmp_path / "fit.nc").summary() == result.summary()


@pytest.mark.slow
def test_a_whole_model_of_the_users_own():
    def model(x, widths, n_components, ys=None):
        weights, noises = [], []
        for m, d in enumerate(widths):
            prior = dist.Laplace().expand([d, x.shape[1] + n_components])
            weights.append(numpyro.sample(f"w_{m}", prior.to_event(2)))
            sd = numpyro.sample(f"sd_{m}", dist.HalfNormal().expand([d]).to_event(1))
            noises.append(numpyro.deterministic(f"noise_{m}", jnp.square(sd)))
        gaussian(x, weights, noises, ys)

    views, x = low()
    result = fit(
        views,
        x,
        model=model,
        method="svi",
        options=pcca.Options(guide=numpyro.infer.autoguide.AutoNormal, max_iterations=5000),
    )
    usual = fit(views, x, model="ppcca").coefficients
    assert result.coefficients.estimate.between(usual.lower, usual.upper).all()
    assert result.predict({"a": views["a"]}, x)["b"].corrwith(views["b"]).min() > 0.5
    tree = result.to_arviz()
    assert tree.log_likelihood.y.shape == (4, 250, 120)
    assert tree.posterior_predictive["b"].shape == (4, 250, 120, 4)
    assert set(tree.log_prior) == {"w_0", "w_1", "sd_0", "sd_1"}
    with pytest.raises(pcca.InputError, match="its own likelihood"):
        result.score(views, x)
