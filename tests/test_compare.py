"""`compare` measures what it says."""

import arviz_stats as azs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cases import low

import pcca
from pcca.cli import main


@pytest.fixture(scope="module")
def result():
    gibbs = {"method": "gibbs", "options": pcca.Options(chains=2, draws=1000)}
    methods = {"cavi": {"method": "cavi"}, "gibbs": gibbs, "ml": {"model": "ppcca"}}
    methods["one"] = {"method": "cavi", "n_components": 1}
    return pcca.compare(*low(), model="gspcca-diag", methods=methods, progress=False)


def test_table(result):
    table = result.table
    assert list(table.index) == ["cavi", "gibbs", "ml", "one"]
    assert result.reference == "gibbs"
    assert table.mean_error["cavi"] < 0.5
    assert 0.3 < table.sd_ratio["cavi"] < 0.85 < table.sd_ratio["ml"] < 1.2
    assert table.bound["cavi"] == result.fits["cavi"].objective[-1]
    assert table.pareto_k["cavi"] > 0.7
    assert table.r_hat["gibbs"] < 1.02
    assert np.ptp(table.held_out[:3]) < 0.5
    assert result.fits["cavi"].n_rows == 96
    assert len(result.plot().axes) == 4


def test_quantities_are_arviz_summaries_of_the_draws(result):
    trees = {name: fit.to_arviz([]) for name, fit in result.fits.items()}
    rows = result.by_quantity.loc["b: b2 on dose"]
    own, standard = (
        azs.summary(trees[name], var_names=["coef_b"], round_to="none").loc["coef_b[b2, dose]"]
        for name in ("cavi", "gibbs")
    )
    expected = standard[["mean", "mcse_mean", "sd"]].astype(float)
    np.testing.assert_allclose(rows.loc["gibbs", ["mean", "mean_mcse", "sd"]], expected, rtol=2e-3)
    error = (own["mean"] - standard["mean"]) / standard["sd"]
    assert rows.error["cavi"] == pytest.approx(error, rel=2e-3)


def test_the_worst_case_includes_a_correlation_that_a_fit_lacks(result):
    assert result.by_quantity["mean"]["correlation a~b 2", "one"] == 0
    errors = result.by_quantity.error[:, "one"].abs()
    assert result.table.worst_error["one"] >= errors["correlation a~b 2"] > 3
    assert result.table.worst_error["one"] == errors[result.table.worst_quantity["one"]]


def test_arviz_can_join_the_methods(result):
    draws = [tree.posterior.coef_a for tree in result.to_arviz([]).values()]
    assert xr.concat(draws, "model", join="exact").shape == (4, 2, 250, 5, 3)


def test_held_out_differences_are_paired_by_row(result):
    (views, x), fits = low(), result.fits
    held = x.index.difference(fits["one"].to_arviz("observed_data").observed_data.row.values)
    rows = [({name: view.loc[[i]] for name, view in views.items()}, x.loc[[i]]) for i in held]
    gain = pd.Series([fits["one"].score(*row) - fits["gibbs"].score(*row) for row in rows])
    assert result.table.held_out_diff["one"] == pytest.approx(gain.mean())
    assert result.table.held_out_diff_se["one"] == pytest.approx(gain.std() / np.sqrt(24))


def test_gaps_can_be_modelled_without_covariates():
    views, _ = low(60, missing=0.1)
    result = pcca.compare(views, methods=["cavi"], missing="model", progress=False)
    assert result.fits["cavi"].n_rows == 48
    assert np.isfinite(result.table.held_out["cavi"])


def test_the_command_writes_each_quantity(tmp_path):
    assert main(["compare", "--example", "--methods=exact,em", f"--out={tmp_path}"]) == 0
    table = pd.read_csv(tmp_path / "by_quantity.csv", index_col=["quantity", "method"])
    assert table.error.abs().max() < 0.01
