"""Priors and models of the user's own."""

import sys
from dataclasses import replace
from typing import NamedTuple

import extensions as study
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from cases import fit, low

import pcca
from pcca.inference import parts
from pcca.models.extensions import horseshoe, lkj_noise, student_t
from pcca.models.generative import BPCCA, GSPCCA_DIAG, gaussian

QUICK = pcca.Options(draws=250)


@pytest.mark.slow
@pytest.mark.parametrize("effects", [None, "ard"])
def test_hyperparameters_for_one_view(effects):
    tight = pcca.Prior(ard_shape={"a": 1e4}, ard_rate={"a": 1.0}, effects=effects)
    result = fit(*low(), model="gspcca-diag", method="gibbs", prior=tight)
    if effects:
        size = result.coefficients.groupby("view").estimate.std()
        assert size["a"] < 0.1 < 0.5 < size["b"]
    else:
        posterior = result.to_arviz([]).posterior
        assert posterior.w_a[..., 3:].std() < 0.02 < 0.1 < posterior.w_b[..., 3:].std()
        assert result.coefficients.groupby("view").estimate.std().min() > 0.5
    assert hash(tight) == hash(replace(tight, ard_shape={"a": 1e4}))


class Known(NamedTuple):
    """A new kind of noise: every column's variance is known to be a half."""

    variance: np.ndarray
    site, correlated, pooled = "known", False, False

    @classmethod
    def prior(cls, hyper, width):
        return cls(np.full((width, 1), 0.5))

    @staticmethod
    def outer(a, b):
        return np.sum(a * b, axis=1, keepdims=True)

    def given(self, n, width, scatter):
        return self

    def precision(self):
        return 1 / self.variance

    def log_precision(self, width):
        return -np.log(self.variance).sum()

    def kl(self, prior):
        return 0.0

    def draw(self, rng, *batch):
        return np.tile(self.variance, (*batch, 1, 1))

    def site_value(self, covariance):
        return covariance

    def log_density(self, value):
        return np.zeros(len(value))


@pytest.mark.parametrize(("method", "missing"), [("auto", 0.0), ("cavi", 0.1), ("gibbs", 0.0)])
def test_a_new_kind_of_noise_needs_only_a_line_in_the_table(method, missing, monkeypatch, tmp_path):
    monkeypatch.setitem(parts.NOISES, "known", Known)
    # Storage reads the table on import, which a line in the source would precede.
    monkeypatch.delitem(sys.modules, "pcca.results.storage", raising=False)
    result = fit(*low(missing=missing), model="known", method=method, options=QUICK)
    assert (result.n_shared, result.settings["model"]) == (2, "known")
    posterior = result.to_arviz([]).posterior
    np.testing.assert_array_equal(posterior.noise_a, 0.5)
    assert posterior.correlation[..., 0].mean() > 0.3

    result.save(tmp_path / "fit.nc")
    loaded = pcca.load(tmp_path / "fit.nc")
    assert loaded.summary().startswith(result.summary())
    assert loaded.to_arviz([]).posterior.equals(posterior)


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
    prior = pcca.Prior(ard_shape=1e4, ard_rate=1e-2, noise_shape=1e4, noise_rate=4e4, effects="ard")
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
@pytest.mark.filterwarnings("ignore::pcca.ConvergenceWarning")
def test_a_users_model_gets_the_rows_as_passed_and_its_sites_are_exported():
    def likelihood(x, weights, noises, ys):
        numpyro.deterministic("seen", jnp.column_stack([x[:, 0], ys[0][:, 0], ys[1][:, 0]]))
        numpyro.sample("extra", dist.Normal(5.0, 0.1))
        gaussian(x, weights, noises, ys)

    views, x = low(60)
    order = np.random.default_rng(0).permutation(60)
    views, x = {name: view.iloc[order] for name, view in views.items()}, x.iloc[order]
    model = replace(GSPCCA_DIAG, likelihood=likelihood)
    options = pcca.Options(chains=1, warmup=60, draws=40, target_accept=0.6)
    result = fit(views, x, model=model, n_components=2, options=options)
    tree = result.to_arviz()
    posterior, passed = tree.posterior, np.column_stack([x.age, views["a"].a0, views["b"].b0])
    standard = [(own - own.mean(0)) / own.std(0) for own in (posterior.seen.values[0, 0], passed)]
    np.testing.assert_allclose(*standard, atol=1e-9)
    assert list(tree.log_likelihood.row) == list(x.index)

    assert posterior.extra.mean() == pytest.approx(5, abs=0.1)
    assert posterior.z.shape == (1, 40, 60, 2)
    for name, width in {"a": 5, "b": 4}.items():
        assert posterior[f"w_{name}"].shape == (1, 40, width, 6)
        assert posterior[f"alpha_{name}"].shape == (1, 40, 2)
        assert posterior[f"noise_{name}"].shape == (1, 40, width)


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
