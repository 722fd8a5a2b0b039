"""Simulation-based calibration passes what is right, and fails what is not."""

from dataclasses import replace
from operator import itemgetter

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from cases import BAYESIAN

import pcca
from pcca.inference import calibration
from pcca.inference.data.compressed import Compressed
from pcca.inference.methods import gibbs
from pcca.inference.posterior import apply
from pcca.models import generative

SMALL = {"widths": (2, 2), "n_rows": 12, "n_components": 1, "progress": False}
SHORT = pcca.Options(warmup=20, draws=60)


def test_the_test_of_uniformity_has_its_level_and_power():
    rng = np.random.default_rng(0)
    draws = rng.standard_normal((40, 19, 5000))

    def rejected(truth, draws):
        ranks = [calibration.ranks(*run, rng) for run in zip(truth, draws, strict=True)]
        return np.mean(calibration.uniformity(np.array(ranks)) < 0.05)

    truth = rng.standard_normal((40, 5000))
    assert 0.04 < rejected(truth, draws) < 0.06
    assert 0.04 < rejected(truth > 1, draws > 1) < 0.06  # mostly ties
    assert rejected(truth, draws / 2) > 0.9
    assert rejected(truth, draws + 0.7) > 0.9


@pytest.mark.slow
def test_mean_field_fails():
    options = pcca.Options(draws=20, tolerance=1e-4)
    result = pcca.sbc("bpcca", method="cavi", runs=60, options=options, progress=False)
    assert not result.passed
    assert result.table.coverage.mean() < 0.8
    assert "FAILED" in repr(result)
    assert result.ranks.shape == (60, 17)
    assert len(result.plot().axes) == 17


@pytest.mark.slow
@pytest.mark.parametrize("model", BAYESIAN)
def test_gibbs_passes(model):
    assert pcca.sbc(model, method="gibbs", runs=100, options=SHORT, **SMALL).passed


@pytest.mark.slow
def test_a_planted_bug_is_caught(monkeypatch):
    """The noise's update counts two rows too many."""
    pose = gibbs.pose

    def miscounted(*arguments):
        problem = pose(*arguments)
        return problem._replace(rows=tuple(n + 2 for n in problem.rows))

    monkeypatch.setattr(gibbs, "pose", miscounted)
    assert not pcca.sbc("gspcca", method="gibbs", runs=100, options=SHORT, **SMALL).passed


@pytest.mark.slow
def test_a_method_that_ignores_the_data_fails_on_the_likelihood_alone(monkeypatch):
    pool = []

    def from_the_prior(spec, x, ys, rows):
        if not pool:
            drawn, _ = calibration.simulate(spec, Compressed(x, tuple(ys), len(x)), x, rows, 400)
            pool.extend(apply(itemgetter(np.s_[:, run::20]), drawn) for run in range(20))
        return pool.pop()

    monkeypatch.setattr(calibration, "posterior_draws", from_the_prior)
    table = pcca.sbc(generative.GSPCCA, method="cavi", runs=20, **SMALL).table
    assert list(table.index[table.failed]) == ["log likelihood"]


@pytest.mark.slow
def test_a_likelihood_of_ones_own_passes():
    def bernoulli(x, weights, noises, ys):
        with numpyro.plate("row", len(x)):
            u = jnp.hstack([x, numpyro.sample("z", dist.Normal().expand([1]).to_event(1))])
            for m, w in enumerate(weights):
                cells = dist.Bernoulli(logits=u @ w.T).to_event(1)
                numpyro.sample(f"y_{m}", cells, obs=None if ys is None else ys[m])

    model = replace(generative.GSPCCA, likelihood=bernoulli)
    result = pcca.sbc(model, runs=20, **SMALL)
    assert result.method == "nuts"
    assert result.passed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"runs": 3}, "runs must be"),
        ({"widths": 4}, "for each view"),
        ({"widths": (4,)}, "two"),
        ({"n_rows": 5}, "rows"),
        ({"options": pcca.Options(draws=8)}, "at least 20 draws"),
        ({"prior": pcca.Prior(ard_shape={"gene": 1.0})}, "gene"),
        pytest.param({"prior": pcca.PAPER["prior"]}, "so vague", marks=pytest.mark.slow),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(pcca.InputError, match=message):
        pcca.sbc("bpcca", **arguments)
