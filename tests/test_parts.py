"""What a user's parts are told, what they see, and what is refused."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from cases import fit, low
from numpyro import handlers
from numpyro.infer import SVI, Predictive, Trace_ELBO
from scipy import special, stats

import pcca
from pcca.inference.methods.observed import Seen
from pcca.models.extensions import student_t
from pcca.models.generative import GSPCCA_DIAG, PPCCA, ard

SHORT = pcca.Options(chains=1, warmup=150, draws=150, target_accept=0.7)
pytestmark = pytest.mark.filterwarnings("ignore::pcca.ConvergenceWarning")


def bernoulli(x, weights, noises, ys):
    """The first view is 0 or 1, and the second Gaussian."""
    k = weights[0].shape[1] - x.shape[1]
    with numpyro.plate("row", len(x)):
        z = numpyro.sample("z", dist.Normal().expand([k]).to_event(1))
        a, b = (jnp.hstack([x, z]) @ w.T for w in weights)
        cells = dist.Bernoulli(logits=a), dist.Normal(b, jnp.sqrt(noises[1]))
        for m, cell in enumerate(cells):
            numpyro.sample(f"y_{m}", cell.to_event(1), obs=None if ys is None else ys[m])


GROUPS = {"a": [["a0", "a1"], ["a2", "a3", "a4"]], "b": [["b0", "b3"], ["b1", "b2"]]}


def grouped(view, width, n_covariates, n_components, hyper):
    sd = jnp.full((width, n_covariates + n_components), 10.0)
    for g, features in enumerate(GROUPS[view.name]):
        scale = numpyro.sample(
            f"scale_{view}_{g}", dist.HalfNormal(jnp.ones(n_components)).to_event(1)
        )
        sd = sd.at[view.rows(features), n_covariates:].set(scale)
    return numpyro.sample(f"w_{view}", dist.Normal(0.0, sd).to_event(2))


def binary(n_rows=300):
    rng = np.random.default_rng(0)
    dose, z = 50 + 10 * rng.standard_normal((n_rows, 1)), rng.standard_normal((n_rows, 1))
    a = 1.0 * (rng.random((n_rows, 4)) < special.expit(0.1 * (dose - 60) + 1.5 * z))
    b = 1e4 + 2 * dose + 30 * (z + rng.standard_normal((n_rows, 3)))
    return {"a": a, "b": b}, pd.DataFrame(dose, columns=["dose"])


class Stop(Exception):
    pass


def test_parts_are_told_their_view_and_the_likelihood_sees_the_data_as_given():
    (views, x), seen = binary(60), {}

    def loadings(view, *rest):
        seen[view.name] = view
        return ard(view, *rest)

    def likelihood(x, weights, noises, ys):
        if ys is None:
            np.testing.assert_array_equal(x, seen["x"])
            raise Stop
        seen.update(x=x, ys=ys)
        bernoulli(x, weights, noises, ys)

    model = replace(GSPCCA_DIAG, loadings=loadings, likelihood=likelihood)
    with pytest.raises(Stop):
        pcca.prior_predictive(views, x, model=model, n_components=1)
    for own, given in zip(seen["ys"], views.values(), strict=True):
        np.testing.assert_array_equal(own, given)
    np.testing.assert_array_equal(seen["x"][:, -1], 1)
    assert (f"{seen['b']}", seen["b"].covariates) == ("1", ("dose", "intercept"))
    np.testing.assert_allclose(seen["b"].means, views["b"].mean(axis=0))
    np.testing.assert_allclose(seen["b"].scales, 30 * 2**0.5, rtol=0.25)
    np.testing.assert_array_equal(seen["a"].scales, 1)


@pytest.mark.slow
def test_a_bernoulli_likelihood_with_gaps_and_a_known_effect(tmp_path):
    views, x = binary()
    views["a"][np.random.default_rng(1).random((300, 4)) < 0.1] = np.nan
    model = replace(GSPCCA_DIAG, likelihood=bernoulli)
    views = {name: pd.DataFrame(view).add_prefix(name) for name, view in views.items()}
    prior = pcca.Prior(effects={("a", "a3", "dose"): (0.05, 1e-3)})
    result = fit(views, x, model=model, n_components=1, prior=prior, options=SHORT)
    effects = result.coefficients.estimate
    np.testing.assert_allclose(effects[:3], 0.1, atol=0.04)  # in log odds
    assert effects[3] == pytest.approx(0.05, abs=0.003)
    np.testing.assert_allclose(effects[4:], 2, atol=0.7)
    # Four items of loading 1.5 over logistic noise, and three of equal signal and noise.
    assert result.correlations.estimate[0] == pytest.approx(0.74, abs=0.1)
    for refused in (result.transform, result.impute, lambda: result.predict({"b": views["b"]}, x)):
        with pytest.raises(pcca.InputError, match="'a' has a discrete likelihood of your own"):
            refused()
    assert result.transform({"b": views["b"]}, x).notna().all(axis=None)
    result.report(tmp_path / "report.html")
    tree = result.to_arviz()
    fresh = tree.posterior_predictive
    np.testing.assert_allclose(np.unique(fresh["a"].round(9)), [0, 1])
    assert fresh["b"].mean() == pytest.approx(views["b"].mean(axis=None), abs=5)
    assert -19 < tree.log_likelihood.y.mean() < -15  # three normals of sd 30 give -14.5
    expected = pcca.prior_predictive(views, x, model=model, n_components=1, draws=20)
    np.testing.assert_allclose(np.unique(expected.prior_predictive["a"].round(9)), [0, 1])


@pytest.mark.slow
def test_student_t_in_odd_units_and_as_a_fitted_guide(x64):
    views, x = low(150)
    views["a"] = 1e6 + views["a"] * [1e-3, 1, 1e3, 7, 1]
    model, options = replace(GSPCCA_DIAG, likelihood=student_t), pcca.Options(max_iterations=3000)
    result = fit(views, x, model=model, method="svi", n_components=3, options=options)
    usual = fit(views, x, model="ppcca").coefficients
    assert result.coefficients.estimate.between(usual.lower, usual.upper).all()

    model, guide, arguments, _, bound = result.to_numpyro()
    svi = SVI(model, guide, numpyro.optim.Adam(0.01), Trace_ELBO(200))
    state = svi.init(jax.random.key(0), *arguments)
    assert -jax.jit(lambda: svi.evaluate(state, *arguments))() == pytest.approx(bound, abs=1.5)


@pytest.mark.slow
def test_a_grouped_prior_finds_its_groups_by_name():
    rng = np.random.default_rng(0)
    z, (views, _) = rng.standard_normal((200, 1)), low(200)
    for name, loadings in {"a": [1, 1, 0, 0, 0], "b": [1, 0, 0, 1]}.items():
        views[name][:] = z * loadings + rng.standard_normal(views[name].shape)
    views["a"] = views["a"].iloc[:, ::-1]
    model = replace(GSPCCA_DIAG, loadings=grouped)
    result = fit(views, model=model, n_components=1, options=SHORT)
    scales = result.to_arviz([]).posterior.median()
    assert scales.scale_0_1 < 0.25 < 0.5 < scales.scale_0_0
    assert scales.scale_1_1 < 0.25 < 0.5 < scales.scale_1_0
    model, guide, (x, widths, k, _), *_ = result.to_numpyro()
    assert guide is None
    assert Predictive(model, num_samples=2)(jax.random.key(0), x, widths, k)["y_0"].shape == (
        2,
        199,
        5,
    )


def test_ppcca_as_a_numpyro_model():
    parts = fit(*low(), model="ppcca", n_components=2).to_numpyro()
    assert (parts.model, parts.guide, parts.arguments[1:3]) == (PPCCA, None, ((5, 4), 2))
    jax.eval_shape(lambda: handlers.seed(parts.model, 0)(*parts.arguments))


@pytest.mark.parametrize("df", [None, 3.0])
def test_missing_cells_leave_a_multivariate_density(x64, df):
    rng = np.random.default_rng(0)
    mean, y, root = *rng.standard_normal((2, 3, 3)), np.tril(rng.uniform(0.5, 1, (3, 3)))
    seen = np.array([[1, 1, 1], [0, 1, 1], [1, 0, 0]], bool)

    def density():
        whole = dist.MultivariateNormal(mean, scale_tril=root)
        whole = dist.MultivariateStudentT(df, mean, root) if df else whole
        return Seen(whole, seen).log_prob(np.where(seen, y, np.nan))

    for found, centre, row, own in zip(jax.jit(density)(), mean, y, seen, strict=True):
        given = centre[own], (root @ root.T)[np.ix_(own, own)]
        exact = stats.multivariate_t(*given, df) if df else stats.multivariate_normal(*given)
        assert found == pytest.approx(exact.logpdf(row[own]))


def normal(name, *shape):
    return numpyro.sample(name, dist.Normal().expand(shape).to_event())


def observing(mean, views=(0, 1)):
    def likelihood(x, weights, noises, ys):
        for m in views:
            numpyro.sample(f"y_{m}", dist.Normal(mean(x, weights[m])), obs=ys[m])

    return likelihood


W, Y = r"'w_0' of shape \(5, 5\)", r"'y_0'.* shape \(120, 5\)"


@pytest.mark.parametrize(
    ("part", "function", "message"),
    [
        ("loadings", lambda v, d, p, k, h: normal(f"w_{v}", d, k), W),
        ("loadings", lambda v, d, p, k, h: normal(f"w_{v}", d, p + k)[:1], W),
        ("loadings", lambda v, d, p, k, h: normal(f"w_{v}", d, p) + normal("u", d, k), W),
        ("loadings", lambda v, d, p, k, h: normal(f"other_{v}", d, p + k), W),
        ("loadings", lambda v, *_: v.rows(["a0", "nope"]), "'a' models no feature 'nope'"),
        ("noise", lambda v, d, h: jnp.ones(1), r"'noise_0' of shape \(5,\) or \(5, 5\)"),
        ("noise", lambda v, d, h: None, "'noise_0' of shape .*not NoneType"),
        ("likelihood", observing(lambda x, w: x @ w.T), Y),
        ("likelihood", observing(lambda x, w: x @ w[:1, :4].T), Y),
        ("likelihood", observing(lambda x, w: x @ w[:, :4].T, [1]), Y),
        ("likelihood", bernoulli, "'y_0' observes .*, which its distribution cannot give"),
    ],
)
def test_a_wrong_part_is_refused_before_sampling(part, function, message):
    with pytest.raises(pcca.InputError, match=message):
        fit(*low(), model=replace(GSPCCA_DIAG, **{part: function}), n_components=2)


def test_a_part_that_would_ignore_a_known_effect_is_refused():
    prior = pcca.Prior(effects={("a", "a0", "age"): (0, 1)})
    with pytest.raises(pcca.InputError, match="ignores the prior on single effects"):
        fit(*low(), model=replace(GSPCCA_DIAG, loadings=grouped), prior=prior, n_components=1)


def test_a_part_must_return_its_site():
    def tenfold(view, width, n_covariates, n_components, hyper):
        prior = dist.Normal().expand([width, n_covariates + n_components])
        return 10 * numpyro.sample(f"w_{view}", prior.to_event(2))

    with pytest.raises(pcca.InputError, match=r"site 'w_0' .* as it is"):
        pcca.fit(*pcca.penguins(), model=replace(GSPCCA_DIAG, loadings=tenfold))
