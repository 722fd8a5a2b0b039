"""`pcca.fit` as users call it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from cases import BAYESIAN, fit, low

import pcca
from pcca.models.simulate import HIGH, Case, model_selection

SHORT = pcca.Options(chains=2, draws=400)


def test_penguins():
    views, covariates = pcca.penguins()
    plain = fit(views, model="ppcca").correlations.estimate[0]
    result = fit(views, covariates)
    first = result.correlations.iloc[0]
    assert plain == pytest.approx(0.79, abs=0.005)
    assert (first.lower, first.upper) == (
        pytest.approx(0.3, abs=0.02),
        pytest.approx(0.47, abs=0.02),
    )
    assert first.estimate == pytest.approx(0.39, abs=0.025)
    assert (result.n_shared, result.n_rows, result.converged) == (1, 333, True)
    assert "Dropped 11 rows" in result.summary()
    assert "Chose model 'bpcca'" in repr(result)
    names = ["species[Chinstrap]", "species[Gentoo]", "sex[male]"]
    assert result.coefficients.covariate.tolist() == names * 4


def test_tables_have_the_documented_form():
    result = fit(*low())
    ends, held_out = (
        ["estimate", "lower", "upper"],
        ["held_out", "held_out_lower", "held_out_upper"],
    )
    assert list(result.correlations) == [
        "view_a",
        "view_b",
        "component",
        *ends,
        "p_value",
        *held_out,
    ]
    assert list(result.coefficients) == ["view", "feature", "covariate", *ends]
    assert list(result.loadings) == ["view", "feature", "component", *ends, "q_value"]
    assert len(result.loadings) == 9 * result.n_shared
    assert result.correlations.estimate.is_monotonic_decreasing
    assert type(result.objective) is np.ndarray
    assert result.objective.dtype == np.float64
    assert (result.with_level(0.99).coefficients.upper > result.coefficients.upper).all()


def test_a_fit_is_immutable_and_repeatable():
    views, x = low()
    result, again = fit(views, x), fit(views, x)
    views["a"].iloc[:] = 0.0
    table = result.correlations
    table["estimate"] = 0.0
    with pytest.raises(AttributeError, match="immutable"):
        result.n_shared = 5
    pd.testing.assert_frame_equal(result.correlations, again.correlations)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).loadings, again.loadings)


@pytest.mark.parametrize("model", BAYESIAN)
def test_high_dimensional_case(model):
    simulation = model_selection(HIGH, 400, 0)
    result = fit(simulation.views, simulation.covariates, model=model, method="cavi")
    assert result.n_shared == 5
    assert result.converged
    assert np.diff(result.objective).min() > -1e-7
    assert model == "bpcca" or len(result.objective) <= 40


def test_the_bound_on_factors_grows_as_needed():
    simulation = model_selection(Case((50, 50), 5, 12, 0), 400, 0, n_private=1)
    result = fit(simulation.views, simulation.covariates, method="cavi")
    assert (result.n_shared, result.settings["n_components"]) == (12, 20)
    capped = fit(simulation.views, simulation.covariates, method="cavi", n_components=10)
    assert capped.n_shared == 10
    assert "may be limiting" in " ".join(capped.notes)


def test_the_count_never_exceeds_a_views_width():
    simulation = model_selection(Case((1, 12), 1, 4, 0), 200, 0)
    result = fit(simulation.views, simulation.covariates[:, 0])
    assert result.n_shared == 1
    assert len(result.correlations) == 1
    assert (
        result.correlations.lower[0] < simulation.correlations()[0] < result.correlations.upper[0]
    )


def test_variance_is_split_as_it_was_made():
    rng = np.random.default_rng(0)
    x, z, own_a, own_b = rng.standard_normal((4, 3000, 1))
    views = [
        (x * 4**0.5 + z * 3**0.5) * np.ones(40) + own * np.resize([1, -1], 40) * 2**0.5
        for own in (own_a, own_b)
    ]
    result = fit([y + rng.standard_normal(y.shape) for y in views], x)
    np.testing.assert_allclose(result.variance_explained, [[0.4, 0.3, 0.2, 0.1]] * 2, atol=0.025)


def test_settings_record_what_was_used():
    plain, named = fit(*low()), fit(*low(), prior=pcca.Prior(effects="ard"), options=SHORT)
    assert (plain.settings["method"], named.settings["method"]) == ("cavi", "gibbs")
    assert [one.settings["prior"][0]["effect_sd"] for one in (plain, named)] == [1000, None]
    assert (plain.interval_method, named.interval_method) == ("resampling", "Gibbs sampling")
    assert "auto" not in [*plain.settings.values(), *plain.settings["options"].values()]


@pytest.mark.parametrize("model", ["auto", "gspcca", "ppcca"])
@pytest.mark.parametrize("n_rows", [7, 8, 14])
def test_reading_a_fit_raises_nothing_and_changes_no_note(model, n_rows):
    views, x = low(n_rows)
    views = {name: view.iloc[:, :1] for name, view in views.items()} if model == "ppcca" else views
    result = fit(views, x, model=model)
    notes = result.notes
    assert "Test:" in result.summary()
    assert (result.coefficients.upper > result.coefficients.lower).all()
    assert result.notes == notes


@pytest.mark.parametrize("model", ["gspcca", "bpcca"])
def test_the_papers_settings(model):
    result = fit(*low(400), model=model, n_components=5, **pcca.PAPER)
    assert result.n_shared == 2
    assert result.settings["prior"][0]["ard_rate"] == 1e-14
    gains = np.diff(result.objective) / np.abs(result.objective[1:])
    assert gains[-1] < 1e-4 <= gains[-2]


@pytest.mark.slow
def test_the_papers_random_starts_find_every_dimension_under_full_noise():
    simulation = model_selection(HIGH, 400, seed=0)
    assert fit(*simulation[:2], model="bpcca", n_components=10, **pcca.PAPER).n_shared == 5


def test_stopping_early_is_reported():
    with pytest.warns(pcca.ConvergenceWarning, match="stopped after 2 steps"):
        result = fit(*low(), method="em", options=pcca.Options(max_iterations=2))
    assert not result.converged
    assert "NOT CONVERGED" in " ".join(result.notes)


def changed(view, column, value):
    views, x = low()
    views[view] = views[view].astype({column: object})
    views[view].loc["s0003", column] = value
    return {"views": views, "covariates": x}


def arrays(*shapes):
    return [np.random.default_rng(0).standard_normal(shape) + i for i, shape in enumerate(shapes)]


BAD = {
    "rows.*view1' has 30.*view2' has 29": lambda: {"views": arrays((30, 2), (29, 2))},
    "'a1' of view 'a' holds text such as 'high'": lambda: changed("a", "a1", "high"),
    "'b2' of view 'b' holds an infinity": lambda: changed("b", "b2", -np.inf),
    "too large": lambda: changed("b", "b2", 1e200),
    "too few rows: 3": lambda: {"views": arrays((3, 2), (3, 2))},
    "too few rows": lambda: {"views": arrays((0, 2), (0, 2))},
    "at least two views": lambda: {"views": arrays((30, 2))},
    "dict of name to table": lambda: {"views": np.ones((30, 4))},
    "3 dimensions": lambda: {"views": arrays((30, 2, 2), (30, 2))},
    "more rows than columns.*auto": lambda: {"views": arrays((20, 9), (20, 12)), "model": "ppcca"},
    "more rows than columns.*diag": lambda: {"views": arrays((20, 30), (20, 3)), "model": "bpcca"},
    "others do not determine": lambda: {"views": arrays((40, 2), (40, 2)), "model": "ppcca"},
    "limited to 2,000 columns": lambda: {"views": arrays((9, 2001), (9, 2)), "model": "bpcca"},
    "model must be": lambda: {"views": [], "model": "cca"},
    "work are 'cavi'": lambda: {"views": [], "model": "bpcca", "method": "em"},
    "more rows than columns.*test='auto'": lambda: {
        "views": arrays((20, 30), (20, 3)),
        "test": "wilks",
    },
    "effects must be": lambda: {"views": low()[0], "prior": pcca.Prior(effects="flat")},
    "n_components must be": lambda: {"views": [], "n_components": -1},
    "at most 4 dimensions": lambda: {"views": low()[0], "model": "ppcca", "n_components": 5},
    "names \\['c'\\]": lambda: {"views": low()[0], "prior": pcca.Prior(ard_rate={"c": 1})},
    "must be finite and above 0": lambda: {"views": low()[0], "prior": pcca.Prior(noise_rate=0)},
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_names_its_cause(message):
    with pytest.raises(pcca.InputError, match=message):
        fit(**BAD[message]())


def test_the_summary_says_when_chains_disagree():
    with pytest.warns(pcca.ConvergenceWarning, match="R-hat is"):
        result = fit(*low(), method="gibbs", options=pcca.Options(warmup=0, draws=4, chains=40))
    assert "sampling; NOT CONVERGED." in result.summary()
    assert not result.converged
