"""Held-out reach, the bracket and the limits. benchmarks/calibration.py has the long versions."""

import calibration
import numpy as np
import pandas as pd
import pytest
from cases import fit, low, residuals
from generators import GENERATORS, diffuse, hidden
from scipy.linalg import eigh
from statsmodels.multivariate.cancorr import CanCorr

import pcca
from pcca.inference.data.sample import from_arrays
from pcca.inference.evidence import loadings, refits, ridge, sandwich
from pcca.inference.evidence.adjusted import Rows, adjust
from pcca.inference.evidence.folds import Folds, deal
from pcca.inference.linalg import basis, leading


def test_held_out_is_what_refitting_by_hand_gives():
    """On average over two deals of so few rows."""
    views, x = low(100)
    result, ones = fit(views, x, model="ppcca", seed=3), np.ones((100, 1))
    views, x = {k: v.loc[result._rows.labels] for k, v in views.items()}, x.loc[result._rows.labels]
    scores, rows = np.empty((2, 2, 100)), adjust(from_arrays(x, list(views.values()))).rows
    whole = result.weights.query("component == 1").estimate.to_numpy()
    left = residuals(pd.concat(views.values(), axis=1), x)
    for number, held in enumerate(deal(rows, 3, repeats=2)):
        kept = np.setdiff1d(np.arange(100), held)
        refit = fit({k: v.iloc[kept] for k, v in views.items()}, x.iloc[kept], model="ppcca")
        table = refit.weights.query("component == 1").set_index("feature").estimate
        table *= np.sign(table.to_numpy() @ (whole * left.var(axis=0)))
        for m, view in enumerate(views.values()):
            design, score = np.hstack([ones, x]), view.to_numpy() @ table[view.columns].to_numpy()
            fitted = design @ np.linalg.lstsq(design[kept], score[kept])[0]
            scores[number // 10, m, held] = (score - fitted)[held]
    each = [np.corrcoef(residuals(own.T, x).T)[0, 1] for own in scores]
    assert np.ptp(each) > 1e-3
    expected = np.tanh(np.mean(np.arctanh(each)))
    assert result.correlations.held_out[0] == pytest.approx(expected, abs=1e-3)


def test_the_estimate_is_midway_between_held_out_and_in_sample():
    views, x = low()
    result = fit(views, x)
    a, b = (result.transform({name: view}, x)[1] for name, view in views.items())
    first, inside = result.correlations.iloc[0], np.corrcoef(residuals(np.c_[a, b], x).T)[0, 1]
    assert np.arctanh(first.estimate) == pytest.approx(np.arctanh([first.held_out, inside]).mean())
    assert first.lower == first.held_out_lower


@pytest.mark.parametrize("widths", [(6, 4), (5, 30, 4)])
def test_ridge_solves_the_dense_eigenproblem(widths):
    rng = np.random.default_rng(0)
    z = rng.standard_normal((25, 1))
    ys = [z * rng.standard_normal(d) + rng.standard_normal((25, d)) for d in widths]
    weights = ridge.weights([ridge.Whitened.of(y, 25) for y in ys], np.array([0.3]), 1)[0]
    owner = np.repeat(np.arange(len(ys)), widths)
    same, gram = owner[:, None] == owner, np.hstack(ys).T @ np.hstack(ys)
    penalty = np.repeat([0.3 * np.sum(y**2) / min(y.shape) for y in ys], widths)
    top = eigh(gram * ~same, gram * same + np.diag(penalty))[1][:, -1]
    for m, (y, w) in enumerate(zip(ys, weights, strict=True)):
        expected = y @ top[owner == m]
        np.testing.assert_allclose(abs(np.corrcoef(y @ w[0, :, 0], expected)[0, 1]), 1)


def test_the_limits_close_in_on_the_classical_ones():
    simulation = GENERATORS["low"](20_000, 0)
    first = fit(*simulation[:2]).correlations.iloc[0]
    rho = CanCorr(*(residuals(y, simulation.covariates) for y in simulation.views)).cancorr[0]
    expected = np.tanh(np.arctanh(rho) + np.array([-1.645, 0, 1.645]) / np.sqrt(20_000))
    np.testing.assert_allclose(first[["lower", "estimate", "upper"]].tolist(), expected, atol=6e-4)


@pytest.mark.parametrize("name", ["low", "chained"])
@pytest.mark.slow
def test_limits_cover(name):
    row = calibration.coverage_row(name, 100, runs=20)
    assert 0.85 < row["coefficients"] < 0.96
    assert row["first correlation"] >= 0.8
    assert 0.82 < row["loadings"] < 0.97


def test_a_link_spread_over_uncorrelated_columns_is_not_shrunk_away():
    runs = [diffuse(180, seed, (14, 12), [0.6]) for seed in range(10)]
    estimates = [fit(*run[:2]).correlations.estimate[0] for run in runs]
    assert np.mean(estimates) == pytest.approx(0.6, abs=0.08)


def test_a_lone_effect_is_not_shrunk_away():
    runs = [GENERATORS["lone effect"](400, seed) for seed in range(4)]
    estimates = [fit(*run[:2]).coefficients.estimate[0] for run in runs]
    assert np.mean(estimates) == pytest.approx(0.6, abs=0.2)


def test_nothing_is_reached_out_of_fold_when_wide_views_share_nothing():
    rng = np.random.default_rng(0)
    tables = [
        fit(list(rng.standard_normal((2, 40, 100))), rng.standard_normal((40, 5))).correlations[:1]
        for _ in range(20)
    ]
    assert abs(np.mean([table.held_out[0] for table in tables])) < 0.12
    assert min(table.upper[0] for table in tables) > 0.9


def test_gaps_weaken_what_scores_reach_but_not_the_estimate():
    simulation = diffuse(6000, 0, (6, 6), [0.7])
    first = fit(hidden(simulation.views, 0.3, 0), simulation.covariates).correlations.iloc[0]
    assert first.held_out == pytest.approx(0.7 * 0.7, abs=0.04)
    assert first.estimate == pytest.approx(0.7, abs=0.04)


@pytest.mark.parametrize("group", [1, 3])
def test_all_columns_errors_at_once_are_those_of_one_at_a_time(group):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(60), rng.exponential(size=60), np.arange(60) < 2])
    y = hidden([rng.standard_normal((60, 30)) * (1 + x[:, 1:2])], 0.3, 0)[0]
    unit, ones = np.arange(60) // group, np.ones(60)
    ours = sandwich._by_column(x, y, Rows(x, unit, ones))
    for j, seen in enumerate(~np.isnan(y.T)):
        rows = Rows(basis(x[seen]), np.unique(unit[seen], return_inverse=True)[1], ones[seen])
        error, df = sandwich._errors(x[seen], y[seen, j, None], rows, False)
        np.testing.assert_allclose(ours[0][j], error[0], rtol=1e-5)
        np.testing.assert_allclose(
            ours[1][j][np.isfinite(error[0])], df[np.isfinite(error[0])], 1e-5
        )


def test_the_krylov_space_finds_the_leading_eigenvectors():
    rng = np.random.default_rng(0)
    noise, axes = (
        rng.standard_normal((2, 300, 300)) / 40,
        np.linalg.qr(rng.normal(size=(300, 2)))[0],
    )
    matrices = noise + noise.mT + axes * [3, 2] @ axes.T
    ours = leading(lambda block: matrices @ block, (2, 300), 2)
    theirs = np.linalg.eigh(matrices)[1][..., :-3:-1]
    np.testing.assert_allclose(np.abs(np.sum(ours * theirs, axis=1)), 1, atol=1e-4)


def test_a_link_within_few_families_is_not_lost_to_their_differences():
    rng = np.random.default_rng(0)
    family, z = rng.integers(30, size=120), rng.standard_normal((120, 1))
    views = [
        0.5 * z * rng.standard_normal(200)
        + rng.standard_normal((120, 200))
        + rng.standard_normal((30, 200))[family]
        + 0.6 * rng.standard_normal((30, 2))[family] @ rng.standard_normal((2, 200))
        for _ in range(2)
    ]
    own = pcca.fit(views, groups=family, progress=False)
    assert abs(np.corrcoef(own.transform().iloc[:, 0], z[:, 0])[0, 1]) > 0.9


def test_a_copied_column_with_gaps_leaves_the_limits_alone():
    rng = np.random.default_rng(0)
    a, b = 0.3 * rng.standard_normal((3000, 1)) + rng.standard_normal((2, 3000, 4))
    b = np.where(rng.random((3000, 5)) < 0.1, np.nan, np.column_stack([b, b[:, 0]]))
    plain, copied = (pcca.fit([a, y], progress=False).correlations for y in (b[:, :4], b))
    np.testing.assert_allclose(copied.upper, plain.upper, atol=0.03)


def test_a_component_whose_estimate_is_zero_keeps_its_loadings():
    ys = list(np.random.default_rng(0).standard_normal((2, 50, 3)))
    adjusted = adjust(from_arrays(np.zeros((50, 0)), ys))
    folds = Folds(adjusted, adjusted.views, deal(adjusted.rows, 0))
    (own,) = refits.Ridge(folds).candidates([0, 1], [0.0], 1)
    found = loadings.components(adjusted, own, [np.zeros(1)])
    assert found.strengths.all() and all(w.any() for w in found.loadings)
