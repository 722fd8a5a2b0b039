"""Spike-and-slab loadings."""

import counts
import numpy as np
import pandas as pd
import pytest
from cases import fit
from scipy.stats import norm

import pcca
from pcca.inference.parts.ard import Ard
from pcca.inference.parts.columns import Spikes
from pcca.inference.parts.diagonal import Diagonal
from pcca.inference.parts.gamma import Gamma

TRUTH = np.where(np.arange(200) < 8, 1.0, 0)


def few(missing=0.0):
    rng = np.random.default_rng(0)
    z, x = rng.standard_normal((2, 100, 1))
    views = {name: z * TRUTH + x + rng.standard_normal((100, 200)) for name in "ab"}
    return {k: np.where(rng.random(y.shape) < missing, np.nan, y) for k, y in views.items()}, x


def test_one_factor_gets_its_exact_posterior():
    """With alpha known and the rate's log odds at zero, this is Bayes's rule for each entry."""
    estimates, error, slab = np.array([[0.1], [0.9]]), 0.25, 1.3
    ard = Ard(np.zeros(0), Gamma(1e9, np.array([1e9 * slab**2])))
    start = Spikes(np.zeros((2, 1)), np.ones((2, 1)), np.full((2, 1), 0.5), 0)
    w = start.updated(np.ones((1, 1, 1)), np.array([error**-2]), estimates / error**2, ard)
    odds = norm.pdf(estimates, 0, np.hypot(error, slab)) / norm.pdf(estimates, 0, error)
    np.testing.assert_allclose(w.inclusion, odds / (1 + odds))
    np.testing.assert_allclose(w.slab, estimates * slab**2 / (slab**2 + error**2))


def test_moments_are_those_of_the_draws():
    rng = np.random.default_rng(0)
    w, uu = Spikes(rng.normal(size=(3, 2)), *rng.random((2, 3, 2)), 0), np.array([[2, 1], [1, 3.0]])
    draws = w.draw(rng.standard_normal((200_000, 3, 2)))
    np.testing.assert_allclose(np.mean(draws != 0, axis=0), w.inclusion, atol=0.005)
    np.testing.assert_allclose(np.mean(draws.mT @ draws, axis=0), w.gram(3), atol=0.02)
    excess = np.mean(np.sum((draws - w.mean) @ uu * (draws - w.mean), axis=-1), axis=0)
    np.testing.assert_allclose(excess, w.excess(uu, 3, Diagonal)[:, 0], atol=0.03)


@pytest.mark.parametrize(("missing", "model"), [(0.0, "auto"), (0.2, "auto"), (0.0, "gspcca")])
def test_it_finds_the_few_columns_and_halves_the_error(missing, model, tmp_path):
    dense, sparse = (fit(*few(missing), model=model, sparse=own) for own in (False, True))
    errors = [np.sum((own.loadings.estimate - np.tile(TRUTH, 2)) ** 2) for own in (dense, sparse)]
    assert errors[1] < errors[0] / 2
    assert ((sparse.loadings.inclusion > 0.5) == np.tile(TRUTH, 2)).mean() > 0.99
    assert np.diff(sparse.objective).min() > -1e-6
    assert "inclusion" not in dense.loadings
    sparse.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(pcca.load(tmp_path / "fit.nc").loadings, sparse.loadings)
    assert (sparse.to_arviz([]).posterior.w_a[..., 50:, 1:] == 0).mean() > 0.3


def test_a_binary_view_alone_can_be_sparse():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((200, 1))
    views = {"a": counts.calls(rng, 2 * z * TRUTH[:60]), "b": z + rng.standard_normal((200, 5))}
    inclusion = fit(views, sparse={"a": True}).loadings.inclusion
    assert (inclusion > 0.5).tolist() == [True] * 8 + [False] * 52 + [True] * 5


@pytest.mark.parametrize("how", [{"method": "gibbs"}, {"model": "bpcca"}, {"model": "ppcca"}])
def test_other_methods_are_refused(how):
    with pytest.raises(pcca.InputError, match="sparse loadings need"):
        fit(*few(), sparse=True, **how)


def test_factors_that_a_sparse_view_does_not_use_do_no_harm():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((150, 1))
    views = {"a": z * TRUTH[:40] + rng.standard_normal((150, 40))}
    views["b"] = counts.calls(rng, 2 * z * TRUTH[:12])
    result = fit(views, sparse={"a": True}, n_components=25)
    assert np.abs(result._result.posterior.factors.views[1].loadings.mean).max() < 5
    assert result.correlations.held_out[0] > 0.7
