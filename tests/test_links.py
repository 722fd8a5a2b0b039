"""Binary and count views in NumPyro, and by Gibbs sampling. benchmarks/links.py has more."""

from functools import cache

import jax
import links
import numpy as np
import pytest
from cases import fit
from counts import calls, reads
from numpyro.infer import Trace_ELBO
from scipy.special import expit

import pcca
from pcca.inference.data.links import Linked
from pcca.inference.data.sample import Sample
from pcca.inference.methods import polya, weighted
from pcca.inference.methods.gibbs import State
from pcca.inference.methods.guide import MeanFieldByRow
from pcca.inference.parts import NOISES, forms
from pcca.inference.parts.logistic import Outcomes
from pcca.inference.spec import Spec
from pcca.models.priors import Hyper

KINDS = {"calls": "binary", "reads": "count"}


def mixed(n_rows=60, names=("calls", "reads", "plain")):
    """With gaps, but for the Gaussian view's, which the model integrates out and q does not."""
    rng = np.random.default_rng(0)
    z, x, offset = rng.standard_normal((3, n_rows, 1))
    views = {
        "calls": calls(rng, x + z * rng.normal(0, 1.5, 4)),
        "reads": reads(rng, offset + z * rng.normal(0, 0.5, 3)),
    }
    views = {k: np.where(rng.random(y.shape) < 0.1, np.nan, y) for k, y in views.items()}
    views["plain"] = 5 * x + 10 * (z + rng.standard_normal((n_rows, 2)))
    given = {"likelihood": {name: KINDS.get(name, "gaussian") for name in names}, "n_components": 2}
    given |= {"offset": {"reads": offset[:, 0]}} if "reads" in names else {}
    return {name: views[name] for name in names}, x, given


def known(result):
    row = result.coefficients.iloc[0]
    return pcca.Prior(effects={(row["view"], row.feature, row.covariate): (-1.0, 0.2)})


def elbo(model, guide, arguments):
    with jax.enable_x64(True):
        loss = Trace_ELBO(4000).loss
        return -float(
            jax.jit(lambda key: loss(key, {}, model, guide, *arguments))(jax.random.key(0))
        )


@pytest.mark.parametrize(
    "case", ["known", *(pytest.param(own, marks=pytest.mark.slow) for own in ("ard", "bpcca"))]
)
def test_the_bound_is_the_declarative_models_elbo(case):
    views, x, given = mixed()
    prior = known(fit(views, x, **given)) if case == "known" else None
    prior = pcca.Prior(effects="ard") if case == "ard" else prior
    result = fit(views, x, prior=prior, model="bpcca" if case == "bpcca" else "auto", **given)
    model, guide, arguments, _, bound = result.to_numpyro()
    # Coordinate ascent holds the dispersions at a point, so take a narrow q less its entropy.
    calls, reads, plain = guide.views
    narrow = reads._replace(noise=reads.noise._replace(sd=np.full(3, 1e-3)))
    at_point = MeanFieldByRow((calls, narrow, plain), guide.mean, guide.covariance)
    value = elbo(model, at_point, arguments) - 3 * np.log(2 * np.pi * np.e * 1e-6) / 2
    assert value == pytest.approx(result._result.posterior.bound, abs=0.3)
    assert bound == pytest.approx(value + np.log(2 * np.pi * reads.noise.sd**2).sum() / 2, abs=0.3)


@pytest.mark.parametrize("eta", [0.01, -1.5, 8.0, 60.0, 500.0])
def test_polya_gamma_weights_have_the_known_moments(eta):
    y = np.append(np.nan, np.ones(40_000))
    weight, linear = polya.draw_sites(y, np.full(y.shape, eta), np.random.default_rng(0))
    mean = np.tanh(eta / 2) / (2 * eta)
    variance = (np.tanh(eta / 2) / 2 - eta * expit(eta) * expit(-eta)) / eta**3
    assert weight[0] == linear[0] == 0
    assert weight[1:].mean() == pytest.approx(mean, abs=4 * np.sqrt(variance / 40_000))
    assert weight[1:].var() == pytest.approx(variance, rel=0.06)


@pytest.mark.filterwarnings("ignore::pcca.ConvergenceWarning")
@pytest.mark.parametrize(
    "method", ["gibbs", *(pytest.param(own, marks=pytest.mark.slow) for own in ("svi", "nuts"))]
)
def test_each_method_gives_tables_and_predictions_and_saves_no_row(method, tmp_path):
    views, x, given = mixed(names=("calls", "plain") if method == "gibbs" else (*KINDS, "plain"))
    views["plain"][:5, 0] = np.nan
    short = pcca.Options(chains=2, warmup=100, draws=100)
    options = pcca.Options(max_iterations=500) if method == "svi" else short
    usual, result = fit(views, x, **given), fit(views, x, method=method, options=options, **given)
    draws = result._result.posterior.distribution
    assert draws.kind != usual._result.posterior.distribution.draws().kind
    ours, theirs = result.coefficients, usual.coefficients
    assert (abs(ours.estimate - theirs.estimate) < (theirs.upper - theirs.lower) / 3).all()
    np.testing.assert_allclose(result.impute()["calls"], usual.impute()["calls"], atol=0.15)
    assert result.to_numpyro().arguments[2] == 2
    result.to_arviz()
    result.save(tmp_path / "fit.pcca")
    again = pcca.load(tmp_path / "fit.pcca")
    np.testing.assert_allclose(again.coefficients.estimate, ours.estimate)
    kept = again._result.posterior.distribution
    assert not kept.row_sites
    assert all(len(x) not in own.shape[2:] for own in kept.sites.values())


@pytest.mark.slow
@pytest.mark.parametrize("model", ["gspcca-diag", "bpcca"])
def test_sweeps_between_fresh_data_keep_the_prior(model):
    """Geweke's test, with gaps, a row that lacks a view, and known effects."""
    rng, n = np.random.default_rng(0), 6
    hyper = Hyper(3.0, 3.0, 4.0, 3.0, 7.0, 6.0, 1.0, ((0, 0, 1.0, 0.5),))
    spec, x = Spec(model, NOISES[model], (hyper, hyper)), np.c_[np.ones(n), rng.normal(size=n)]
    gaps = np.zeros((2, n, 2))
    gaps[0, 0, 0] = gaps[1, 1, 0] = gaps[1, 2] = np.nan
    noise = np.eye(2) if model == "bpcca" else np.ones((2, 1))
    state, kept = State(tuple(rng.normal(size=(2, 2, 4))), (noise, noise), np.ones((2, 4))), []
    for _ in range(10_000):
        u = np.c_[x, rng.standard_normal((n, 2))]
        eta, psi = u @ np.array(state.weights).mT + gaps, forms.times(state.noises[1], np.eye(2))
        ys = (rng.logistic(size=(n, 2)) < eta[0]) + gaps[0], rng.multivariate_normal([0, 0], psi, n)
        own = (Linked(None, Outcomes(ys[0], np.zeros(n)), None), None)
        sample = Sample(x, (ys[0], ys[1] + eta[1]), np.arange(n), np.ones(n), False, own)
        state = polya.sweep(weighted.mixed(sample, spec), state, u, rng)[0]
        w = np.array(state.weights)
        w[:, 0, 1] = (w[:, 0, 1] - 1) / 0.5
        w[..., 2:] *= np.sqrt(state.alpha[:, None, 2:])
        kept.append(
            [*w.ravel(), *w.ravel() ** 2 - 1, *state.alpha[:, 2:].ravel() - 1, psi[0, 0] - 1]
        )
    batches = np.reshape(kept, (25, 400, -1)).mean(axis=1)
    assert np.abs(batches.mean(axis=0) / batches.std(axis=0) * 5).max() < 4


@cache
def from_nuts(kind):
    found = links.distances(kind, 0, n_components=1)[0]
    return {method: away for method, (away, _) in found.items()}


@pytest.mark.slow
def test_coefficients_of_counts_lie_near_those_of_nuts():
    for method, away in from_nuts("count").items():
        assert away.max() < 0.3, method


@pytest.mark.slow
@pytest.mark.xdist_group("binary")
def test_binary_coefficients_by_gibbs_are_those_of_nuts_and_the_defaults_those_of_svi():
    away = from_nuts("binary")
    assert away["gibbs"].max() < 0.3
    np.testing.assert_allclose(away["auto"], away["svi"], atol=0.15)


@pytest.mark.slow
@pytest.mark.xdist_group("binary")
@pytest.mark.xfail(strict=True, reason="mean-field, ours and NumPyro's alike, is 0.53 sd away")
def test_default_binary_coefficients_lie_near_those_of_nuts():
    assert from_nuts("binary")["auto"].max() < 0.3


@pytest.mark.slow
def test_the_prior_predicts_values_that_such_views_can_hold():
    views, x, given = mixed(30)
    views = {name: np.nan_to_num(y) for name, y in views.items()}
    tree = pcca.prior_predictive(views, x, draws=300, **given)
    drawn = tree.prior_predictive
    assert set(np.unique(drawn["calls"])) == {0, 1}
    assert (drawn["reads"] >= 0).all()
    assert (drawn["reads"] % 1 == 0).all()
    logs = np.log1p(drawn["reads"]).mean(["chain", "draw", "feature_reads"])
    assert np.corrcoef(logs, given["offset"]["reads"])[0, 1] > 0.7
    for name, y in views.items():
        np.testing.assert_allclose(tree.observed_data[name], y)


def test_sparse_fits_have_no_numpyro_model():
    views, x, given = mixed(names=("calls", "plain"))
    with pytest.raises(pcca.InputError, match="horseshoe"):
        fit(views, x, sparse=True, **given).to_numpyro()


def test_numpyro_gives_fractional_counts_their_density(x64):
    from scipy.special import gammaln

    from pcca.models.discrete import negative_binomial

    y, size, mean = 2.4, 4.0, 3.0
    expected = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
    expected += size * np.log(size / (size + mean)) + y * np.log(mean / (size + mean))
    own = negative_binomial(np.log([mean]), np.array([1 / size]))
    assert own.log_prob(np.array([y])) == pytest.approx(expected)
