"""ArviZ works on every method's export."""

import arviz_plots as azp
import arviz_stats as azs
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from cases import fit, low
from scipy import stats

import pcca

ALL = {"posterior", "sample_stats", "log_likelihood", "observed_data", "posterior_predictive"}
STRONG = pcca.Prior(wishart_scale=1000)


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
    if method in ("gibbs", "nuts", "svi"):
        check_limits(result, tree.posterior)

    table = azs.summary(tree, var_names=["correlation", "coef_a", "loading_b"], round_to="none")
    assert table.r_hat.max() < 1.1
    assert "coef_a[a1, dose]" in table.index
    tree.to_netcdf(tmp_path / "tree.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "tree.nc", engine="h5netcdf") as again:
        assert again.posterior.attrs["method"] == method


def check_limits(result, posterior):
    """Each table's limits are the quantiles of the exported draws, found by their labels."""
    tail = (1 - result.level) / 2
    ends = posterior.to_dataset().quantile([tail, 1 - tail], ["chain", "draw"])
    finders = {
        "correlations": lambda row: ends.correlation.loc[:, f"a~b {row.component}"],
        "coefficients": lambda row: ends[f"coef_{row.view}"].loc[:, row.feature, row.covariate],
        "loadings": lambda row: ends[f"loading_{row.view}"].loc[:, row.feature, row.component],
    }
    for name, find in finders.items():
        table = getattr(result, name)
        assert len(table) >= 2
        expected = [find(row).values for row in table.itertuples()]
        np.testing.assert_allclose(table[["lower", "upper"]], expected, rtol=1e-9, atol=1e-12)


@pytest.mark.filterwarnings("ignore::pcca.ConvergenceWarning")
@pytest.mark.parametrize(
    "method", ["gibbs", *(pytest.param(m, marks=pytest.mark.slow) for m in ("nuts", "svi"))]
)
def test_limits_are_the_posteriors_under_a_prior_that_overrules_the_data(method):
    views, x = low()
    views["a"], x = views["a"].iloc[:, ::-1], x.iloc[:, ::-1]  # not the order that methods see
    options = pcca.Options(chains=2, warmup=200, draws=200, max_iterations=3000)
    result = fit(views, x, model="bpcca", method=method, prior=STRONG, options=options)
    posterior = result.to_arviz([]).posterior
    check_limits(result, posterior)
    check_limits(result.with_level(0.5), posterior)
    assert result.correlations.upper[0] < 0.3 < result.correlations.held_out_lower[0]


@pytest.mark.slow
def test_with_a_prior_named_the_default_agrees_with_gibbs():
    views, x = low()
    default = fit(views, x, model="bpcca", prior=STRONG)
    gibbs = fit(views, x, model="bpcca", prior=STRONG, method="gibbs", seed=1)
    assert [view["wishart_scale"] for view in default.settings["prior"]] == [1000, 1000]
    assert default.settings["prior"] == gibbs.settings["prior"]
    posterior = gibbs.to_arviz([]).posterior
    coefficients = [posterior[f"coef_{name}"].values.reshape(4, 1000, -1) for name in "ab"]
    draws = {"correlations": posterior.correlation.values, "coefficients": np.dstack(coefficients)}
    for name, values in draws.items():
        for column, prob in {"lower": 0.05, "estimate": 0.5, "upper": 0.95}.items():
            error = array_stats.mcse(values, 0, 1, method="quantile", prob=prob)
            gap = getattr(default, name)[column] - getattr(gibbs, name)[column]
            assert np.all(np.abs(gap) < 4 * np.sqrt(2) * error), (name, column)


def test_pointwise_likelihood_is_the_dense_density():
    views, x = low()
    result = fit(views, x, model="ppcca")
    density = result.to_arviz("log_likelihood").log_likelihood.y[1, 7]
    draw = [
        [a[1, 7] for a in view] for view in result._result.posterior.distribution.draws().params
    ]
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
# ArviZ's predictive plot raises this one on any data.
@pytest.mark.filterwarnings("ignore:Deleting a single level of a MultiIndex")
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
    for plot in (azp.plot_trace_dist, azp.plot_forest, azp.plot_rank, azp.plot_pair):
        assert plot(tree, var_names=["correlation"], backend="matplotlib").viz["figure"].item().axes
    for plot in (azp.plot_ppc_dist, azp.plot_loo_pit):
        assert len(plot(tree, backend="matplotlib").viz["figure"].item().axes) == 2
    assert len(azs.psense_summary(tree)) > 100
    plt.close("all")


def test_large_groups_wait_to_be_asked_for(monkeypatch):
    monkeypatch.setattr("pcca.limits.MAX_EXPORTED_VALUES", 200_000)
    result = fit(*low())
    assert set(result.to_arviz().children) == ALL - {"posterior_predictive"} | {"log_prior"}
    assert "posterior_predictive" in result.to_arviz(["posterior_predictive"]).children
    with pytest.raises(pcca.InputError, match="optional groups"):
        result.to_arviz(["prior"])


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")
def test_loo_pit_weighs_each_cell_as_if_its_row_were_left_out():
    views, x = low(60)
    tree = fit({"x": views["a"], "y": views["b"]}, x, model="ppcca").to_arviz()
    pit, left_out = azs.loo_pit(tree), azs.loo(tree, pointwise=True)
    assert left_out.n_data_points == 60
    weights = np.exp(left_out.log_weights)
    for name in "xy":
        below = tree.posterior_predictive[name] < tree.observed_data[name]
        expected = below.weighted(weights).mean(["chain", "draw"])
        np.testing.assert_allclose(pit[name], expected.transpose(*pit[name].dims), atol=1e-6)


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")
def test_a_missing_cell_never_has_a_pit():
    views, x = low(60)
    views["a"].iloc[3, 1] = np.nan
    tree = fit(views, x, method="cavi").to_arviz()
    assert azs.loo_pit(tree, var_names="b")["b"].notnull().all()
    if azs.__version__.startswith("0."):
        assert "a" not in tree.log_likelihood.coords
    else:
        assert np.argwhere(azs.loo_pit(tree)["a"].isnull().values).tolist() == [[3, 1]]


def test_views_named_like_the_models_sites_keep_their_own():
    views, x = low()
    tight = pcca.Prior(ard_shape={"1": 1e4}, ard_rate={"1": 1.0})
    result = fit({"1": views["a"], "0": views["b"]}, x, method="cavi", prior=tight)
    posterior = result.to_arviz([]).posterior
    assert posterior.alpha_0.median() < 5000 < posterior.alpha_1.min()
