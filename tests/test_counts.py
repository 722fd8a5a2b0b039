"""Binary and count views. benchmarks/counts.py has the long versions."""

import counts
import numpy as np
import pandas as pd
import pytest
from cases import fit
from scipy import integrate, stats
from scipy.special import expit
from statsmodels.api import GLM, families

import pcca
from pcca.inference.data.links import Depth, Link
from pcca.inference.parts.logistic import Outcomes

RNG = np.random.default_rng(0)
Z = RNG.standard_normal((80, 1))
PLAIN = Z + RNG.standard_normal((80, 3))


def mixed(seed=0, n_rows=100, missing=0.0):
    rng = np.random.default_rng(seed)
    z, x = rng.standard_normal((2, n_rows, 1))
    views = {
        "calls": counts.calls(rng, x + z * rng.normal(0, 1.5, 8)),
        "reads": counts.reads(rng, rng.normal(0, 0.7, z.shape) + z * rng.normal(0, 0.5, 20)),
        "plain": 5 * x + 10 * (z + rng.standard_normal((n_rows, 3))),
    }
    return {k: np.where(rng.random(y.shape) < missing, np.nan, y) for k, y in views.items()}, x


@pytest.mark.parametrize("dispersion", [None, 0.4])
def test_a_cells_expectations_are_the_integrals(dispersion):
    y, offset = (1.0, 0.0) if dispersion is None else (7.0, 0.3)

    def expected(mean, variance, log_dispersion=None):
        def density(eta):
            if dispersion is None:
                return np.log(expit(eta))
            size = np.exp(-log_dispersion)
            return stats.nbinom.logpmf(y, size, size / (size + np.exp(eta + offset)))

        normal = stats.norm(mean, variance**0.5)
        return integrate.quad(lambda eta: density(eta) * normal.pdf(eta), -9, 9)[0]

    own = None if dispersion is None else np.array([dispersion])
    local = Outcomes(np.array([[y]]), np.array([offset])).about(*np.array([[[0.8]], [[0.6]]]), own)
    at, h = np.array([0.8, 0.6, np.log(dispersion or 1)]), 1e-4
    slopes = [(expected(*at + h * e) - expected(*at - h * e)) / (2 * h) for e in np.eye(3)]
    weight, linear = np.ravel(local.sites)
    ours = [local.log_density[0], linear - 0.8 * weight, -weight / 2, local.slope[0]]
    np.testing.assert_allclose(ours, [expected(*at), *slopes], atol=1e-3)


@pytest.mark.parametrize("count", [False, True])
def test_the_regression_is_statsmodels(count):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(3000), rng.standard_normal((3000, 2))])
    offset = rng.normal(3, 0.5, 3000) if count else None
    eta = x @ [[0.2], [0.8], [-0.4]]
    y = (counts.reads(rng, eta + offset[:, None] - 3) if count else counts.calls(rng, eta)) * 1.0
    link = Link.learn(x, y, count, offset)
    family = families.NegativeBinomial(alpha=link.dispersion[0]) if count else families.Binomial()
    theirs = GLM(y, x, family, offset=offset).fit().params
    np.testing.assert_allclose(link.effects[0] + link.level, theirs, atol=0.005)
    assert not count or link.dispersion[0] == pytest.approx(0.3, abs=0.04)


def test_one_abundant_feature_cannot_bend_the_depth():
    rng = np.random.default_rng(0)
    depth = rng.normal(0, 0.5, (200, 1))
    y = counts.reads(rng, np.tile(depth, 40)) * 1.0
    y[:, :1] = rng.poisson(np.exp(9 + depth + rng.standard_normal(depth.shape)))
    found, totals = Depth.learn(y).of(y), np.log(y.sum(axis=1))
    assert np.std(found - depth[:, 0]) < 0.15 < 0.8 < np.std(totals - depth[:, 0])


@pytest.mark.parametrize("model", ["gspcca-diag", "gspcca", "bpcca"])
def test_mixed_views_with_gaps_climb_and_predict_in_range(model, tmp_path):
    (views, x), whole = mixed(missing=0.15), mixed()[0]
    result = fit(views, x, model=model)
    assert list(result.settings["likelihood"].values()) == ["binary", "count", "gaussian"]
    assert result.n_shared == 1
    assert result.converged
    assert np.diff(result.objective).min() >= 0
    scales = result.coefficients.groupby("view").agg({"scale": "first", "estimate": "mean"})
    assert scales.scale.tolist() == ["log odds", "its own units", "log rate"]
    np.testing.assert_allclose(scales.estimate, [1, 5, 0], atol=0.35, rtol=0.4)
    filled, limits = result.impute(), result.predict_interval()
    assert 0 <= filled["calls"].min(axis=None) <= filled["calls"].max(axis=None) <= 1
    for name, y in whole.items():
        gaps, (lower, upper) = np.isnan(views[name]), map(np.asarray, limits[name])
        assert name == "plain" or lower.min() >= 0
        assert np.mean(((lower <= y) & (y <= upper))[gaps]) > 0.8
        error, naive = (np.mean((e - y)[gaps] ** 2) for e in (filled[name].to_numpy(), y.mean(0)))
        assert error < 0.85 * naive
    result.save(tmp_path / "fit.nc")
    again = pcca.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(again.impute(views, x)["reads"], filled["reads"])
    pd.testing.assert_frame_equal(again.transform(views, x), result.transform())


def test_the_score_is_the_true_likelihoods_with_z_integrated_out():
    rng = np.random.default_rng(1)
    z = rng.standard_normal((3000, 1))
    views = {"a": counts.calls(rng, np.tile(z, 3)), "b": counts.reads(rng, np.tile(z, 2) / 2)}
    result = fit(views, likelihood={"b": "count"}, n_components=1, method="cavi")
    (a, b), (one, other) = result._result.posterior.point, result._layout.views
    nodes, masses = np.polynomial.hermite_e.hermegauss(40)
    eta = (a.mean + nodes[:, None] * a.loadings.T) * one.scale
    mu = np.exp((b.mean + nodes[:, None] * b.loadings.T) * other.scale + other.link.level[0])
    size = 1 / result._result.posterior.factors.views[1].noise.value
    cells = stats.bernoulli.pmf(views["a"][:50, None], expit(eta)).prod(axis=-1)
    cells *= stats.nbinom.pmf(views["b"][:50, None], size, size / (size + mu)).prod(axis=-1)
    exact = np.log(cells @ masses / masses.sum()).mean()
    assert result.score({k: y[:50] for k, y in views.items()}) == pytest.approx(exact, abs=0.02)


def test_depth_alone_is_no_link():
    runs = [counts.with_depth(seed, 80, (20, 16), 0)[0] for seed in range(20)]
    assert sum(counts.n_shared(views, None) > 0 for views in runs) <= 3
    assert counts.n_shared(runs[0], None, "gaussian") > 0


def test_a_factor_in_counts_is_recovered_with_its_loadings():
    rng = np.random.default_rng(0)
    (depth, z), truth = rng.standard_normal((2, 120, 1)), rng.normal(0, 0.5, 100)
    result = fit(np.split(counts.reads(rng, depth * 0.7 + z * truth), [60], axis=1))
    assert abs(np.corrcoef(result.transform()[1], z[:, 0])[0, 1]) > 0.95
    found = result.loadings.query("component == 1").estimate.to_numpy()
    assert abs(found @ truth) / (truth @ truth) == pytest.approx(1, abs=0.15)


STAY_GAUSSIAN = {
    "test scores": RNG.normal(
        np.geomspace(10, 500, 30), np.geomspace(2, 100, 30), (80, 30)
    ).round(),
    "ratings": np.minimum(RNG.poisson(RNG.uniform(0.5, 2, 30) * np.exp(Z / 2)), 4),
    "genotypes": RNG.binomial(2, RNG.uniform(0.02, 0.3, 40), (80, 40)),
    "a few visits": RNG.poisson(np.exp(1 + Z), (80, 6)),
    "mixed kinds": np.hstack([RNG.random((80, 20)) < 0.3, Z]),
    "rounded assays": np.exp(RNG.uniform(3, 6, 20) + Z / 3 + RNG.normal(0, 0.5, (80, 20))).round(),
    "skewed scores": np.minimum(np.exp(Z / 2 + RNG.normal(0, 0.7, (80, 18))) / 3, 1)
    .dot(np.diag(range(20, 38)))
    .round(),
    "one and two": RNG.integers(1, 3, (80, 5)),
}


@pytest.mark.parametrize("name", STAY_GAUSSIAN)
def test_other_tables_stay_gaussian(name):
    assert set(fit([STAY_GAUSSIAN[name], PLAIN]).settings["likelihood"].values()) == {"gaussian"}


def test_auto_is_never_refused(monkeypatch):
    views, x = mixed()
    fits = [fit(views, x, model="ppcca"), fit(views, x, n_components=2, **pcca.PAPER)]
    fits.append(fit(pcca.digest(views, x)))
    monkeypatch.setattr("pcca.limits.MAX_LINKED_CELLS", 100)
    for result in [*fits, fit(views, x)]:
        assert set(result.settings["likelihood"].values()) == {"gaussian"}
    with pytest.raises(pcca.InputError, match="'calls' is too large"):
        fit(views, x, likelihood={"calls": "binary"})


@pytest.mark.parametrize(
    ("kind", "value"), [("count", -1), ("count", -0.5), ("binary", 2), ("binary", 0.5)]
)
def test_impossible_values_are_named(kind, value):
    good = pd.DataFrame(1.0 * (Z + RNG.standard_normal((80, 3)) > 0), columns=list("uvw"))
    bad = good.assign(v=np.append(good.v[:-1], value))
    with pytest.raises(pcca.InputError, match=f"column 'v' of view 'a' holds {value}"):
        fit({"a": bad, "b": PLAIN}, likelihood={"a": kind})
    with pytest.raises(pcca.InputError, match="column 'v' of view 'a'"):
        fit({"a": good, "b": PLAIN}, likelihood={"a": kind}).transform({"a": bad})
    with pytest.raises(pcca.InputError, match=r"view 'a'.*column 'u'.*digests"):
        fit(pcca.digest({"a": good, "b": PLAIN}), likelihood={"a": kind})


def test_zeros_and_separation_give_finite_answers():
    views, x = mixed()
    views["reads"][3], views["reads"][:, 2], views["calls"][:, 1] = 0, 0, 0
    views["calls"][:, 0], views["reads"][:, 0] = x[:, 0] > 0, 9 * (x[:, 0] > 1)
    result = fit(views, x)
    tables = [result.coefficients, result.loadings, result.correlations, result.transform()]
    tables += [*result.predict({}, x).values(), *result.predict_interval({}, x)["reads"]]
    assert all(np.isfinite(table.select_dtypes("number")).all(axis=None) for table in tables)
    assert 3 < result.coefficients.estimate[0] < 20


def test_an_offset_of_ones_own_is_used_kept_and_asked_for(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.standard_normal(200), "log_days": rng.normal(5, 1, 200)})
    exposure = table.log_days.to_numpy()[:, None] - 5
    views = {name: counts.reads(rng, np.tile(exposure, 3)) for name in "ab"}
    assert fit(views, table[["age"]], likelihood="count").n_shared == 1
    named = fit(views, table, likelihood="count", offset="log_days")
    given = fit(views, table[["age"]], likelihood="count", offset=table.log_days)
    assert (named.n_shared, named.covariate_names) == (0, ["age"])
    named.save(tmp_path / "fit.nc")
    ours = pcca.load(tmp_path / "fit.nc").predict({"a": views["a"]}, table)["b"]
    theirs = given.predict({"a": views["a"]}, table[["age"]], offset=table.log_days)["b"]
    pd.testing.assert_frame_equal(ours, theirs)
    assert np.polyfit(table.log_days, np.log(ours["0"]), 1)[0] == pytest.approx(1, abs=0.05)
    with pytest.raises(pcca.InputError, match="pass offset="):
        given.transform(views, table[["age"]])
    with pytest.raises(pcca.InputError, match="logarithm"):
        fit(views, likelihood="count", offset=np.exp(table.log_days))
    with pytest.raises(pcca.InputError, match="needs a view of counts"):
        fit(views, offset=table.log_days)


def test_a_prior_on_an_effect_is_in_log_odds_and_a_fit_resumes():
    views, x = mixed()
    first = fit(views, x, method="cavi")
    assert len(fit(views, x, method="cavi", init=first).objective) <= 5
    prior = pcca.Prior(effects={("calls", "2", "x0"): (-0.7, 1e-3)})
    assert fit(views, x, prior=prior, init=first).coefficients.estimate[2] == pytest.approx(
        -0.7, abs=0.01
    )


@pytest.mark.parametrize(("width", "odds", "slope"), [(10, -3.5, 0), (1, -2, 2)])
def test_rare_binary_columns_and_a_covariate_are_no_link(width, odds, slope):
    found = 0
    for rng in map(np.random.default_rng, range(20)):
        x = rng.standard_normal((200, 1))
        found += (
            counts.n_shared(
                [1 * (rng.logistic(size=(200, width)) < odds + slope * x) for _ in "ab"], x
            )
            > 0
        )
    assert found <= 3


def test_markers_raised_a_hundredfold_do_not_throw_the_ascent():
    rng = np.random.default_rng(0)
    z, kind = rng.standard_normal((120, 1)), rng.integers(0, 3, (120, 1))
    y = counts.reads(rng, 5 * (kind == np.arange(30) % 6) + z * rng.normal(0, 0.5, 30))
    result = fit({"y": y, "g": z + rng.standard_normal((120, 4))})
    assert np.abs(result._result.posterior.factors.views[0].loadings.mean).max() < 6
    assert result.score() > -160


def test_unchanged_features_show_no_effect_and_an_unknown_depth_widens_the_limits():
    rng = np.random.default_rng(0)
    treated, (z, depth) = np.arange(200)[:, None] % 2, rng.standard_normal((2, 200, 1))
    y = counts.reads(rng, depth + 1.5 * treated * (np.arange(50) < 15) + z * rng.normal(0, 0.3, 50))
    views = {"y": y, "g": z + rng.standard_normal((200, 3))}
    result = fit(views, treated, time=None)
    unchanged = result.coefficients.query("view == 'y'")[15:]
    assert np.mean(unchanged.lower * unchanged.upper < 0) > 0.75
    lower, upper = result.predict_interval({"g": views["g"]}, treated)["y"]
    assert np.mean((lower <= y) & (y <= upper), axis=None) > 0.85


def test_the_dispersions_of_poisson_columns_settle(monkeypatch):
    y = np.random.default_rng(0).poisson(8, (400, 300)).astype(float)

    def after(steps):
        monkeypatch.setattr("pcca.inference.data.links._STEPS", steps)
        return Link.learn(np.ones((400, 1)), y, True, None).dispersion

    np.testing.assert_array_equal(after(30), after(31))
    assert after(30).max() < 0.06
