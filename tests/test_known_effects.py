"""`Prior(effects={...})`, against dense Gaussian algebra and NumPyro."""

import numpy as np
import pytest
from cases import BAYESIAN, fit, low
from scipy.stats import multivariate_normal

import pcca
from pcca.inference.methods import updates
from pcca.inference.parts.full import Full
from pcca.inference.parts.known import Known

KEY = ("a", "a2", "dose")


def effect(result):
    return result.coefficients.set_index(["view", "feature", "covariate"]).loc[KEY]


@pytest.mark.parametrize("dense", [False, True])
def test_the_update_is_the_dense_gaussian(dense):
    rng = np.random.default_rng(0)
    u, y, root = rng.normal(size=(9, 3)), rng.normal(size=(9, 4)), rng.normal(size=(4, 7))
    uu, alpha, precision = u.T @ u, np.array([0.1, 0.2, 3.0]), root @ root.T
    precision = precision if dense else np.diag(np.diag(precision))
    rows, columns, means, sds = map(np.array, ([0, 2, 2], [1, 0, 1], [1, -2, 0.5], [0.1, 1, 0.3]))
    w = updates.loadings(uu, y.T @ u, alpha, precision if dense else np.diag(precision)[:, None])
    w = Known(rows, columns, means, sds, 1e3).update(w)

    whole, linear = np.kron(precision, uu) + np.diag(np.tile(alpha, 4)), precision @ y.T @ u
    whole[3 * rows + columns, 3 * rows + columns] += sds**-2.0
    linear[rows, columns] += means / sds**2
    covariance = np.linalg.inv(whole)
    np.testing.assert_allclose(w.mean.ravel(), covariance @ linear.ravel())
    factor = (w.draw(np.eye(12).reshape(12, 4, 3)) - w.mean).reshape(12, 12)
    np.testing.assert_allclose(factor.T @ factor, covariance, atol=1e-12)
    blocks = covariance.reshape(4, 3, 4, 3)
    gram = w.mean.T @ precision @ w.mean + np.einsum("iajb,ij->ab", blocks, precision)
    np.testing.assert_allclose(w.gram(4, precision), gram)
    np.testing.assert_allclose(
        w.excess(uu, 4, Full), np.einsum("iajb,ab->ij", blocks, uu), atol=1e-12
    )
    assert w.entropy(4) == pytest.approx(multivariate_normal(cov=covariance).entropy())


@pytest.mark.parametrize("missing", [0.0, 0.1])
@pytest.mark.parametrize("model", BAYESIAN)
def test_the_bound_rises_and_a_sharp_prior_holds_in_the_users_units(model, missing):
    views, x = low(missing=missing)
    views["a"]["a2"], x["dose"] = views["a"]["a2"] * 3 + 5, x["dose"] * 100
    prior = pcca.Prior(effects={KEY: (0.05, 1e-5), ("b", "b0", "age"): (0, 0.2)})
    result = fit(views, x, model=model, method="cavi", prior=prior)
    assert np.diff(result.objective).min() > -1e-6
    assert effect(result)[["lower", "estimate", "upper"]].tolist() == pytest.approx(
        [0.05] * 3, abs=3e-5
    )


@pytest.mark.slow
def test_gibbs_weighs_prior_and_data_by_their_precisions():
    views, x = low()
    how = {"model": "bpcca", "options": pcca.Options(chains=2, draws=600)}
    plain = effect(fit(views, x, method="gibbs", **how))
    sd = (plain.upper - plain.lower) / (2 * 1.645)
    prior = pcca.Prior(effects={KEY: (plain.estimate + 2 * sd, sd)})
    ours, quick = (effect(fit(views, x, prior=prior, method=m, **how)) for m in ("auto", "cavi"))
    assert [ours.estimate, quick.estimate] == pytest.approx([plain.estimate + sd] * 2, abs=sd / 6)
    assert (ours.upper - ours.lower) / (2 * 1.645) == pytest.approx(sd / np.sqrt(2), rel=0.1)


@pytest.mark.parametrize(
    ("effects", "message"),
    [
        ({("c", "a2", "dose"): (0, 1)}, "no view"),
        ({("a", "b0", "dose"): (0, 1)}, "no feature.*'a0'"),
        ({("a", "a2", "Dose"): (0, 1)}, "no covariate.*'dose'"),
        ({KEY: (0, 0)}, "positive sd"),
        ({KEY: 1}, r"\(mean, sd\)"),
        ({"a2": (0, 1)}, r"\(view, feature, covariate\)"),
    ],
)
def test_bad_effects_are_refused(effects, message):
    with pytest.raises(pcca.InputError, match=message):
        fit(*low(), prior=pcca.Prior(effects=effects))


def test_it_is_saved(tmp_path):
    result = fit(*low(), method="cavi", prior=pcca.Prior(effects={KEY: (1, 0.01)}))
    result.save(tmp_path / "fit.nc")
    draws = pcca.load(tmp_path / "fit.nc").to_arviz([]).posterior.coef_a
    assert float(draws.sel(feature_a="a2", covariate="dose").std()) == pytest.approx(0.01, rel=0.1)
