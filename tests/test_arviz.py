"""ArviZ works on every method's export, and `compare` measures what it says."""

import arviz_plots as azp
import arviz_stats as azs
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from cases import fit, low
from scipy import stats
from scipy.signal import lfilter

import pcca
from pcca.inference.diagnostics import r_hat_and_ess

ALL = {"posterior", "sample_stats", "log_likelihood", "observed_data", "posterior_predictive"}


@pytest.mark.parametrize("method", ["auto", "exact", "cavi", "gibbs"])
def test_closed_form_methods_export(method, tmp_path):
    views, x = low()
    model = "ppcca" if method == "exact" else "gspcca-diag"
    check_export(fit(views, x, model=model, method=method), views, x, tmp_path)


def check_export(result, views, x, tmp_path):
    """test_reference.py applies this to SVI and NUTS."""
    model, method = result.settings["model"], result.settings["method"]
    tree = result.to_arviz()
    assert set(tree.children) == ALL | ({"log_prior"} if model != "ppcca" else set())
    assert tree.posterior.coef_a.dims == ("chain", "draw", "feature_a", "covariate")
    assert list(tree.observed_data.row) == list(x.index)
    np.testing.assert_allclose(tree.observed_data["a"], views["a"])
    means = tree.posterior.coef_b.mean(["chain", "draw"]).values.ravel()
    table = result.coefficients.query("view == 'b'")
    assert np.all(np.abs(means - (table.lower + table.upper) / 2) < (table.upper - table.lower) / 2)
    np.testing.assert_allclose(
        tree.posterior_predictive["b"].std("row").mean(["chain", "draw"]),
        views["b"].std(),
        rtol=0.12,
    )

    table = azs.summary(tree, var_names=["correlation", "coef_a", "loading_b"], round_to="none")
    assert table.r_hat.max() < 1.1
    assert "coef_a[a1, dose]" in table.index
    tree.to_netcdf(tmp_path / "tree.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "tree.nc", engine="h5netcdf") as again:
        assert again.posterior.attrs["method"] == method


def test_pointwise_likelihood_is_the_dense_density():
    views, x = low()
    result = fit(views, x, model="ppcca")
    density = result.to_arviz("log_likelihood").log_likelihood.y[1, 7]
    draw = [[a[1, 7] for a in view] for view in result._results.own.params]
    (_, w_x, w_z), noise = (
        (np.concatenate(p) for p in list(zip(*draw, strict=True))[:3]),
        [v[3] for v in draw],
    )
    layout = result._layout
    scale = np.concatenate([view.scale for view in layout.views])
    covariance = w_z @ w_z.T
    covariance[:5, :5] += noise[0]
    covariance[5:, 5:] += noise[1]
    y = np.hstack([view - view.mean() for view in views.values()])
    errors = y - (x - x.mean()).to_numpy() / layout.covariates.scale @ w_x.T * scale
    expected = stats.multivariate_normal(cov=covariance * np.outer(scale, scale)).logpdf(errors)
    np.testing.assert_allclose(density, expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_loo_comparison_sensitivity_and_plots():
    views, x = low()
    trees = {
        "adjusted": fit(views, x, model="gspcca-diag", method="gibbs").to_arviz(),
        "plain": fit(views, model="gspcca-diag", method="gibbs").to_arviz(),
    }
    tree = trees["adjusted"]
    assert 25 < azs.loo(tree).p < 75
    assert azs.compare(trees).index[0] == "adjusted"
    assert azs.psense(tree, var_names=["correlation"]).correlation[0] < 0.3
    for plot in (azp.plot_trace_dist, azp.plot_forest, azp.plot_rank):
        assert plot(tree, var_names=["correlation"], backend="matplotlib").viz["figure"].item().axes
    assert azp.plot_ppc_dist(tree, var_names=["a"], backend="matplotlib").viz["figure"].item().axes
    plt.close("all")


def test_large_groups_wait_to_be_asked_for(monkeypatch):
    monkeypatch.setattr("pcca.limits.MAX_EXPORTED_VALUES", 200_000)
    result = fit(*low())
    assert set(result.to_arviz().children) == ALL - {"posterior_predictive"} | {"log_prior"}
    assert "posterior_predictive" in result.to_arviz(["posterior_predictive"]).children
    with pytest.raises(pcca.InputError, match="optional groups"):
        result.to_arviz(["prior"])


def test_compare():
    methods = {"cavi": {"method": "cavi"}, "gibbs": {"method": "gibbs"}, "ml": {"model": "ppcca"}}
    result = pcca.compare(*low(), model="gspcca-diag", methods=methods, progress=False)
    table = result.table
    assert list(table.index) == list(methods)
    assert (table.mean_error["gibbs"], table.sd_ratio["gibbs"]) == (0, 1)
    assert table.mean_error["cavi"] < 0.5
    assert 0.3 < table.sd_ratio["cavi"] < 0.85 < table.sd_ratio["ml"] < 1.2
    assert table.bound["cavi"] == result.fits["cavi"].objective[-1]
    assert table.pareto_k["cavi"] > 0.7
    assert table.r_hat["gibbs"] < 1.02
    assert np.ptp(table.held_out) < 0.5
    assert result.fits["cavi"].n_rows == 96
    assert len(result.plot().axes) == 4


def test_our_quick_diagnostics_are_arvizs():
    noise = np.random.default_rng(0).standard_normal((4, 501, 2))
    values = lfilter([1], [1, -0.8], noise, axis=1) + np.arange(4)[:, None, None] * [0, 0.5]
    r_hat, ess = r_hat_and_ess(values)
    axes = {"chain_axis": 0, "draw_axis": 1}
    np.testing.assert_allclose(r_hat, array_stats.rhat(values, method="split", **axes))
    np.testing.assert_allclose(ess, array_stats.ess(values, method="mean", **axes), rtol=0.1)
