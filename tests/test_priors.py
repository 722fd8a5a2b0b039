"""What the default prior expects, and how a fit shows its prior."""

import numpy as np
import pytest
from cases import fit, low
from scipy import stats

import pcca
from pcca.display.prior import prior
from pcca.inference.parts import NOISES
from pcca.inference.summaries import expected
from pcca.models.priors import default_hyper

MODELS = ["bpcca", "gspcca", "gspcca-diag"]


def first_correlations(model, widths, draws):
    k = min(10, min(widths) if model == "bpcca" else sum(widths) - 1)
    return expected.draw(NOISES[model], list(map(default_hyper, widths)), widths, k, draws)[0][:, 0]


@pytest.mark.parametrize("model", MODELS)
def test_the_default_spreads_the_first_correlation_over_its_range(model):
    first = first_correlations(model, (5, 4), 500)
    assert np.mean(first > 0.99) < 0.2
    assert np.histogram(first, [0, 0.5, 0.7, 0.9, 1])[0].min() > 50


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_numpy_draws_what_numpyro_does(model):
    drawn = pcca.prior_predictive(*low(), model=model, draws=1000).prior
    (name,) = [name for name in drawn.data_vars if name.startswith(("rho", "corr"))]
    ours = first_correlations(model, (5, 4), 1000)
    assert stats.ks_2samp(drawn[name].values.ravel(), ours).pvalue > 0.001


def test_a_fit_prints_and_draws_its_own_prior():
    result = fit(*low(), model="gspcca", method="cavi", prior=pcca.Prior([50, 60], 1e-3))
    line = "Prior: ARD Gamma([50, 60], 0.001); noise precision Gamma(1, 0.05); effects flat."
    assert line in str(result)
    bars = [bar.get_height() for bar in prior(result).axes[0].patches]
    assert bars[0] > 0.9 * sum(bars)


@pytest.mark.parametrize(
    ("how", "message"),
    [({"model": "ppcca"}, "no prior"), ({"method": "cavi", "prior": pcca.Prior(1e-14)}, "vague")],
)
def test_priors_that_cannot_be_drawn_are_refused(how, message):
    with pytest.raises(pcca.InputError, match=message):
        prior(fit(*low(), **how))
