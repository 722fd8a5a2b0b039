"""The hand-written inference against NumPyro's, on the declarative models."""

from dataclasses import replace
from functools import cache, partial

import jax
import numpy as np
import numpyro
import pytest
from arviz_stats.base import array_stats
from cases import BAYESIAN, compressed, fit, low
from numpyro import handlers
from numpyro.infer import SVI, Predictive, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoDelta
from numpyro.infer.util import compute_log_probs, log_density
from scipy import stats
from test_arviz import check_export

import pcca
from pcca.inference.methods import climbing, declared, nuts, ppcca, sites, svi, updates
from pcca.inference.methods.problem import pose
from pcca.inference.parts import NOISES
from pcca.inference.parts.ard import Ard
from pcca.inference.parts.distributions import QuickGamma
from pcca.inference.posterior import flatten
from pcca.inference.spec import Climbing, Sampling, Scheme, Spec
from pcca.inference.summaries import canonical
from pcca.models import generative

K = 3
PARTICLES = 4000
# Tests of one model run in one process, where they share its costly fits.
SHARING_FITS = [pytest.param(m, marks=pytest.mark.xdist_group(m)) for m in BAYESIAN]
both_priors = pytest.mark.parametrize("effects", [None, "ard"])


def monte_carlo_elbo(parts):
    """NumPyro's estimate, and its standard error."""
    loss = partial(Trace_ELBO().loss, param_map={}, model=parts.model, guide=parts.guide)
    x, widths, k, ys = parts.arguments
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(0, impl="unsafe_rbg"), PARTICLES)
        one = jax.jit(jax.vmap(lambda key: loss(key, x=x, widths=widths, n_components=k, ys=ys)))
        values = -np.asarray(one(keys))
    return values.mean(), values.std() / np.sqrt(PARTICLES)


@cache
def fitted(model, method="cavi", n_rows=120, k=K, effects=None):
    prior = pcca.Prior(effects=effects)
    return fit(*low(n_rows), model=model, method=method, n_components=k, prior=prior)


def draws_of(result):
    return result._result.posterior.distribution.draws()


@pytest.mark.slow
@both_priors
@pytest.mark.parametrize("model", BAYESIAN)
def test_the_bound_is_numpyros_elbo(model, effects):
    parts = fitted(model, effects=effects).to_numpyro()
    mean, error = monte_carlo_elbo(parts)
    assert error < 0.1
    assert parts.bound == pytest.approx(mean, abs=4 * error)


@pytest.mark.slow
def test_the_guide_predicts_in_single_precision_too():
    parts = fitted("gspcca-diag").to_numpyro()
    x, widths, k, ys = parts.arguments
    predictive = Predictive(parts.model, guide=parts.guide, num_samples=200)
    fresh = np.asarray(predictive(jax.random.key(0), x, widths, k)["y_0"])
    np.testing.assert_allclose(fresh.std(axis=(0, 1)), ys[0].std(axis=0), rtol=0.12)


@pytest.mark.parametrize("effects", [None, pytest.param("ard", marks=pytest.mark.slow)])
@pytest.mark.parametrize("model", BAYESIAN)
def test_collapsed_likelihood_and_log_prior_match_the_declarative_model(x64, model, effects):
    result = fitted(model, effects=effects)
    parts, q, draws = result.to_numpyro(), result._result.posterior.factors, draws_of(result)
    params, values = flatten(draws.params, 1), {}
    for m, view in enumerate(params):
        tau = 1 / view.noise[0, :, 0]
        values[f"w_{m}"] = np.hstack([view.coefficients[0], view.loadings[0]])
        values[f"alpha_{m}"], values[f"psi_{m}"] = draws.sites[f"alpha_{m}"][0, 0], view.noise[0]
        values[f"tau_{m}"] = tau[0] if model == "gspcca" else tau

    # p(y) = p(y, z) / p(z | y) at any z.
    x, widths, k, ys = parts.arguments
    w = np.vstack([values["w_0"], values["w_1"]])
    scaled = np.vstack([view.solve_noise(view.loadings)[0] for view in params])
    covariance = np.linalg.inv(np.eye(k) + w[:, 3:].T @ scaled)
    z = (np.hstack(ys) - x @ w[:, :3].T) @ scaled @ covariance
    joint = jax.jit(lambda v: compute_log_probs(parts.model, parts.arguments, {}, v)[0])(
        values | {"z": z}
    )
    joint = {site: float(value) for site, value in joint.items()}
    expected = sum(joint.values()) - len(x) * stats.multivariate_normal(cov=covariance).logpdf(
        0 * z[0]
    )

    short = replace(parts.model, likelihood=partial(generative.collapsed, q.data.n))
    arguments = (q.data.x, widths, k, q.data.ys)
    assert len(q.data.x) < len(x)
    collapsed = jax.jit(lambda v: log_density(short, arguments, {}, v)[0])(values)
    assert float(collapsed) == pytest.approx(expected, abs=1e-8)
    prior = {site: value[0, 0] for site, value in draws.log_prior.items()}
    assert prior == pytest.approx({s: v for s, v in joint.items() if s[0] not in "yz"}, abs=1e-8)
    drawn = [values["w_0"], values["w_1"]], [view.noise[0] for view in params]
    likelihood = updates.log_likelihood(pose(q.data, NOISES[model], q.hyper), *drawn)
    assert likelihood + sum(prior.values()) == pytest.approx(expected)


def posed(model, effects, **climbing):
    q = fitted(model, "cavi", 400, 5, effects)._result.posterior.factors
    how = {"climbing": Climbing(**climbing), "sampling": Sampling(svi_steps=2000)}
    return q.data, Spec(model, NOISES[model], q.hyper, **how)


def bound_after_gradients(data, spec, start):
    return svi.fit(declared.model_of(spec), data, spec, 5, start.factors.views, rate=0.001).bound


@pytest.mark.slow
@both_priors
@pytest.mark.parametrize("model", SHARING_FITS)
def test_svi_cannot_improve_on_coordinate_ascent(model, effects):
    data, spec = posed(model, effects, starts=10, tolerance=1e-10)
    best = climbing.run(data, spec, 5)
    top = best.objective[-1]
    assert top - 0.2 < bound_after_gradients(data, spec, best) < top + 1e-4
    cold = fitted(model, "svi", 400, 5, effects)
    assert cold.converged
    assert top - 1.5 < cold._result.posterior.bound < top + 1e-4


@pytest.mark.slow
def test_a_misprinted_update_is_caught(monkeypatch):
    """The supplement leaves the norm in the update of alpha unsquared."""
    scheme, right = Scheme(rotate=False), Ard.given
    data, spec = posed("gspcca", "ard", max_iterations=77, tolerance=-1.0, scheme=scheme)
    with monkeypatch.context() as patch:
        patch.setattr(Ard, "given", lambda self, width, ww: right(self, width, np.abs(ww) ** 0.5))
        wrong = climbing.run(data, spec, 5)
    assert bound_after_gradients(data, spec, wrong) > wrong.objective[-1] + 1


@pytest.mark.slow
def test_a_wrong_constant_in_the_model_is_caught():
    parts = fitted("gspcca").to_numpyro()
    hyper = tuple(h._replace(noise_rate=2 * h.noise_rate) for h in parts.model.hyper)
    mean, error = monte_carlo_elbo(parts._replace(model=replace(parts.model, hyper=hyper)))
    assert abs(parts.bound - mean) > 8 * error


def quantities(result, rank=2):
    params = draws_of(result).params
    coefficients = [v.coefficients.reshape(*v.mean.shape[:2], -1) for v in params]
    return canonical.correlations(params)[0][..., :rank], np.concatenate(coefficients, axis=-1)


@pytest.mark.slow
@both_priors
@pytest.mark.parametrize("model", SHARING_FITS)
def test_every_method_agrees_with_nuts(model, effects, tmp_path):
    """The paper's low-dimensional case, with its K = 5."""
    exact = fitted(model, "nuts", 400, 5, effects)
    rho, coefficients = quantities(exact)
    both = np.concatenate([rho, coefficients], axis=-1)
    assert exact.converged
    assert array_stats.rhat(both, chain_axis=0, draw_axis=1).max() < 1.01
    assert array_stats.ess(both, chain_axis=0, draw_axis=1).min() > 400
    assert draws_of(exact).stats["diverging"].mean() < 0.005

    def distance(ours, theirs):
        return np.abs((ours.mean((0, 1)) - theirs.mean((0, 1))) / theirs.std((0, 1))).max()

    for method in ("cavi", "svi"):
        own_rho, own_coefficients = quantities(fitted(model, method, 400, 5, effects))
        assert distance(own_coefficients, coefficients) < 0.3
        # A correlation is a maximum over directions, so it rises with the posterior's spread,
        # which mean-field understates. A gap under one sd stays well inside the 90% interval.
        assert distance(own_rho, rho) < 1

    for method in ("svi", "nuts"):
        check_export(fitted(model, method, 400, 5, effects), *low(400), tmp_path)

    gibbs = np.concatenate(quantities(fitted(model, "gibbs", 400, 5, effects)), axis=-1)
    assert distance(gibbs, both) < 0.15
    np.testing.assert_allclose(gibbs.std((0, 1)), both.std((0, 1)), rtol=0.1)


@pytest.mark.slow
def test_em_agrees_with_numpyros_optimiser(x64):
    data = compressed(200)._replace(n=200)
    flat = {
        part: handlers.mask(getattr(generative.PPCCA, part), False)
        for part in ("loadings", "noise")
    }
    model = generative.Model(**flat, likelihood=partial(generative.collapsed, data.n))
    rng = np.random.default_rng(0)
    start = {f"w_{m}": rng.standard_normal((d, 5)) for m, d in enumerate(data.widths)}
    start |= {f"psi_{m}": 3 * np.eye(d) for m, d in enumerate(data.widths)}
    guide = AutoDelta(model, init_loc_fn=init_to_value(values=start))
    optimiser = SVI(model, guide, numpyro.optim.Adam(lambda i: 0.05 * 0.999**i), Trace_ELBO())
    result = optimiser.run(
        jax.random.key(0), 8000, data.x, data.widths, 2, data.ys, progress_bar=False
    )
    found = {name: np.asarray(value) for name, value in guide.median(result.params).items()}
    found |= {f"noise_{m}": found[f"psi_{m}"] for m in range(2)}

    em = ppcca.em(data, 2)
    assert -float(result.losses[-1]) == pytest.approx(em.objective[-1], abs=1e-3)
    ours, theirs = map(canonical.correlations, (em.state, sites.to_params(found, 2, 3)))
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pcca.ConvergenceWarning")
@pytest.mark.parametrize("method", ["svi", "nuts"])
def test_ppcca_under_weak_priors(method):
    options = pcca.Options(chains=2, warmup=200, draws=300, max_iterations=5000)
    other = fit(*low(400), model="ppcca", method=method, n_components=2, options=options)
    exact = fitted("ppcca", "exact", 400, 2)
    draws = canonical.correlations(flatten(draws_of(other).params))[0]
    np.testing.assert_allclose(draws.mean(axis=0), exact.correlations.estimate, atol=0.03)


@pytest.mark.slow
def test_an_autoguide_and_a_short_run_that_says_so():
    options = pcca.Options(
        guide=numpyro.infer.autoguide.AutoLowRankMultivariateNormal, max_iterations=6000
    )
    result = fit(*low(), model="gspcca", method="svi", n_components=K, options=options)
    assert "AutoLowRank" in result.to_arviz([]).posterior.attrs["draws"]
    np.testing.assert_allclose(
        result.coefficients.estimate, fitted("gspcca").coefficients.estimate, atol=0.05
    )
    with pytest.warns(pcca.ConvergenceWarning, match="NOT CONVERGED"):
        options = pcca.Options(warmup=0, draws=100, chains=2)
        short = fit(*low(), model="gspcca", method="nuts", n_components=K, options=options)
    assert not short.converged
    assert "NOT CONVERGED" in short.summary()


@pytest.mark.parametrize("shape", [0.3, 2.6, 60.0])
def test_the_guides_gamma_sampler(x64, shape):
    def draw(shape):
        return QuickGamma(shape, 2.0).sample(jax.random.key(0), (100_000,))

    values, slopes = jax.jit(lambda a: jax.jvp(draw, (a,), (1.0,)))(shape)
    assert stats.kstest(values, stats.gamma(shape, scale=0.5).cdf).pvalue > 0.001
    assert slopes.mean() == pytest.approx(0.5, rel=0.015)


def test_nuts_reuses_its_code_for_other_data_but_not_for_a_changed_model():
    prior = {"sd": 1.0}

    def model(y):
        mean = numpyro.sample("mean", numpyro.distributions.Normal(0.0, prior["sd"]))
        numpyro.sample("y", numpyro.distributions.Normal(mean), obs=y)

    def mean(y):
        how, start = Sampling(1, 100, 400), {"mean": np.array(y / 2)}
        return nuts.run(model, (np.full(9, y),), start, how, 0, lambda _: None)[0]["mean"].mean()

    assert mean(1.0) == pytest.approx(0.9, abs=0.1)
    compiled = nuts._sampler.cache_info().misses
    assert mean(5.0) == pytest.approx(4.5, abs=0.1)
    assert nuts._sampler.cache_info().misses == compiled
    prior["sd"] = 1 / 3
    assert mean(5.0) == pytest.approx(2.5, abs=0.1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pcca.ConvergenceWarning")
@pytest.mark.parametrize("model", BAYESIAN)
def test_the_gap_updates_agree_with_numpyro(model):
    """A tenth of the cells are missing, some rows lack a view, and one effect is known."""
    views, x = low(150, missing=0.1)
    views["b"] = views["b"].iloc[15:]
    prior = pcca.Prior(effects={("a", "a1", "dose"): (0.5, 0.1)})

    def coefficients(method, **options):
        how = {"method": method, "prior": prior, "options": pcca.Options(**options)}
        params = draws_of(fit(views, x, model=model, n_components=K, **how)).params
        both = np.concatenate([view.weights(1)[..., :4] for view in params], axis=2)
        return both.mean(axis=(0, 1)), both.std(axis=(0, 1))

    exact, sd = coefficients("nuts", chains=1, warmup=200, draws=600, target_accept=0.8)
    gibbs, spread = coefficients("gibbs", chains=2, draws=1000)
    assert np.abs((gibbs - exact) / sd).max() < 0.3
    np.testing.assert_allclose(spread, sd, rtol=0.2)
    by_gradients = coefficients("svi", max_iterations=4000)[0]
    assert np.abs((by_gradients - coefficients("cavi")[0]) / sd).max() < 0.3


@pytest.mark.slow
@pytest.mark.parametrize(("model", "missing"), [("bpcca", 0), ("gspcca-diag", 0.1)])
def test_the_guide_with_known_effects_and_gaps(model, missing):
    prior = pcca.Prior(effects={("a", "a1", "dose"): (0.5, 0.1), ("a", "a2", "age"): (0, 0.05)})
    result = fit(*low(missing=missing), model=model, method="cavi", n_components=2, prior=prior)
    mean, error = monte_carlo_elbo(parts := result.to_numpyro())
    # Integrating z out gains what mean-field loses by parting it from W: under a nat a loading.
    assert -4 * error < mean - parts.bound < 4 * error + (9 * 2 if missing else 0)
