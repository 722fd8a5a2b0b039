"""`init=` and `pcca.steps`."""

from itertools import islice

import numpy as np
import pytest
from cases import BAYESIAN, assert_same, fit, low

import pcca
from pcca.models.generative import BPCCA, PPCCA
from pcca.models.simulate import HIGH, model_selection

ONE = pcca.Options(starts=1)


@pytest.mark.parametrize("missing", [0.0, 0.1])
@pytest.mark.parametrize("model", BAYESIAN)
def test_unchanged_data_stop_at_once(model, missing, tmp_path):
    data = low(missing=missing)
    first = fit(*data, model=model, method="cavi")
    first.save(tmp_path / "fit.nc")
    for init in (first, pcca.load(tmp_path / "fit.nc")):
        again = fit(*data, model=model, method="cavi", init=init)
        assert len(again.objective) <= 5 < len(first.objective)
        assert again.objective[-1] == pytest.approx(first.objective[-1], abs=0.02)
        np.testing.assert_allclose(again.loadings.estimate, first.loadings.estimate, atol=0.03)


def test_a_new_prior_gives_the_cold_answer():
    data, how = low(), {"method": "cavi", "prior": pcca.Prior(ard_shape=3.0, ard_rate=1.0)}
    first = fit(*data, method="cavi")
    first.summary()
    warm, cold = fit(*data, init=first, **how), fit(*data, **how)
    assert warm.objective[-1] == pytest.approx(cold.objective[-1], abs=1)
    ours, theirs = (one.correlations[:2] for one in (warm, cold))
    np.testing.assert_allclose(ours.estimate, theirs.estimate, atol=0.005)
    np.testing.assert_allclose(ours.held_out, theirs.held_out, atol=0.05)


def test_changed_data_are_tested_anew_and_a_dead_factor_revives():
    views, x = low(400)
    nothing = fit(views | {"b": low(400, seed=5)[0]["b"]}, x, model="bpcca", method="cavi")
    assert nothing.n_shared == 0
    assert_same(
        *(fit(views, x, model="bpcca", method="cavi", init=i) for i in (nothing, None)), 0.02
    )


@pytest.mark.parametrize("before", [{"model": "ppcca"}, {"model": "gspcca"}])
@pytest.mark.parametrize("after", [{"method": "em"}, {"model": "bpcca", "method": "cavi"}, {}])
def test_any_fit_starts_any_other(before, after):
    views, x = low(200)
    init = fit({"b": views["b"], "a": views["a"].iloc[:, ::-1]}, x[["age"]], **before)
    warm, cold = (fit(views, x, init=one, **after).correlations[:2] for one in (init, None))
    np.testing.assert_allclose(warm.estimate, cold.estimate, atol=0.02)


def test_em_stops_at_once():
    first = fit(*low(), method="em", n_components=2)
    assert len(fit(*low(), method="em", n_components=2, init=first).objective) <= 5


def test_an_unsuitable_init_is_refused():
    views, x = low()
    with pytest.raises(pcca.InputError, match="init must be a Fit"):
        fit(views, x, init="fit.nc")
    with pytest.raises(pcca.InputError, match="did not model 'a0'"):
        fit(views, x, init=fit(views | {"a": views["a"].iloc[:, 1:]}, x))


def test_steps_are_the_fits_iterations():
    how = {"model": "gspcca", "n_components": 3, "options": ONE}
    whole, steps = fit(*low(), method="cavi", **how), list(pcca.steps(*low(), **how))
    np.testing.assert_allclose([step.bound for step in steps], whole.objective)
    assert [step.number for step in steps] == list(range(1, len(steps) + 1))
    assert_same(steps[-1].fit, whole)
    assert not steps[0].fit.converged


def test_a_steps_guide_is_its_own():
    first, second = islice(pcca.steps(*low(), model=BPCCA), 2)
    assert first.bound < second.bound
    assert not np.allclose(*(step.guide.views[0].loadings.mean for step in (first, second)))


@pytest.mark.parametrize(("model", "name"), [(BPCCA, "bpcca"), (PPCCA, "ppcca")])
def test_a_built_in_models_object_is_its_name(model, name):
    ours, theirs = (fit(*low(), model=own) for own in (model, name))
    assert ours.settings == theirs.settings
    assert_same(ours, theirs, 1e-12)


def test_another_models_fit_does_not_limit_the_factors():
    data = pcca.penguins()
    warm, cold = (fit(*data, model="gspcca", method="cavi", init=i) for i in (fit(*data), None))
    assert warm.objective[-1] == pytest.approx(cold.objective[-1], abs=1)


def test_a_firm_prior_does_not_make_the_factors_run_away():
    data, prior = model_selection(HIGH, 400, 0)[:2], pcca.Prior(ard_shape=2, ard_rate=0.5)
    assert fit(*data, method="cavi", prior=prior, options=ONE).settings["n_components"] <= 40
