"""Saved fits, plots and the report."""

import re
from importlib.metadata import version
from pathlib import Path

import h5netcdf
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from cases import fit, low

import pcca
from pcca import archive
from pcca.results import storage
from pcca.results.withholding import NO_RIDGE

TABLES = ["correlations", "coefficients", "loadings", "weights", "variance_explained", "tests"]
SAVED = Path(__file__).parent / "saved"


def unrelated():
    views, x = low()
    return views | {"b": low(seed=9)[0]["b"]}, x


def three_views():
    views, x = low()
    return views | {"c": views["a"].iloc[:, 3:], "a": views["a"].iloc[:, :3]}, x


def spread_link(seed=0):
    """Each view's columns are uncorrelated, which a factor cannot mimic, so the ridge wins."""
    a, b = np.random.default_rng(seed).standard_normal((2, 150, 15))
    b += (0.8 * a.mean(axis=1) - 0.4 * b.mean(axis=1))[:, None]
    return {"a": a, "b": b}, None


SHORT = pcca.Options(chains=2, warmup=20, draws=20, max_iterations=300)
FITS = {
    "default": (low, {}),
    "nothing shared": (unrelated, {}),
    "gaps": (lambda: low(missing=0.05), {}),
    "three views": (three_views, {}),
    "ridge": (spread_link, {}),
    "zero components": (lambda: (low()[0], None), {"model": "ppcca", "n_components": 0}),
    "one component": (low, {"model": "ppcca", "n_components": 1}),
    "mean-field": (low, {"method": "cavi", "level": 0.8}),
    "full noise": (low, {"model": "bpcca", "prior": pcca.Prior(effects="ard"), "method": "cavi"}),
    "gibbs": (low, {"model": "gspcca", "method": "gibbs", "options": SHORT}),
    "svi": (low, {"method": "svi", "n_components": 2, "options": SHORT}),
}


@pytest.mark.filterwarnings("ignore::pcca.ConvergenceWarning")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "svi")) for name in FITS]
)
def test_round_trip_and_report(name, tmp_path):
    views, x = FITS[name][0]()
    result = fit(views, x, **FITS[name][1])
    result.save(tmp_path / "fit.nc")
    loaded = pcca.load(tmp_path / "fit.nc")
    assert name != "ridge" or loaded._result.findings.components.strengths is not None
    assert type(loaded) is type(result) is pcca.Fit
    for a, b in [(loaded, result), (loaded.with_level(0.5), result.with_level(0.5))]:
        for table in TABLES:
            pd.testing.assert_frame_equal(getattr(a, table), getattr(b, table), check_exact=True)
    assert loaded.notes == (*result.notes, *[NO_RIDGE] * bool(result._result.forecast))
    for fact in ("settings", "level", "converged", "n_shared_by_pair", "interval_method"):
        assert getattr(loaded, fact) == getattr(result, fact)
    assert loaded.summary().startswith(result.summary())
    assert loaded.settings["version"] == version("pcca")
    np.testing.assert_array_equal(loaded.objective, result.objective)
    assert loaded.score(views, x) == pytest.approx(result.score(views, x))
    pd.testing.assert_frame_equal(loaded.transform(views, x), result.transform(views, x))
    xr.testing.assert_allclose(
        loaded.to_arviz().posterior.to_dataset(), result.to_arviz([]).posterior.to_dataset()
    )
    loaded.report(tmp_path / "report.html")
    assert result.summary()[:40] in (tmp_path / "report.html").read_text()


def saved_arrays(path):
    """Every array of a saved fit, since small ones are stored as text."""

    def arrays(value):
        if isinstance(value, dict | list | tuple):
            parts = value.values() if isinstance(value, dict) else value
            return [array for part in parts for array in arrays(part)]
        return [value] if isinstance(value, np.ndarray) else []

    return arrays(archive.read(path, "fit", storage.TYPES)[1])


@pytest.mark.filterwarnings("ignore::pcca.ConvergenceWarning")
@pytest.mark.parametrize("method", ["auto", "gibbs", "exact"])
def test_rows_are_saved_only_on_request(method, tmp_path):
    """Nor does anything else in the file grow with the rows."""
    options, path = pcca.Options(draws=20, warmup=10), tmp_path / "fit.nc"
    views, x = low(397, missing=0.02 * (method != "exact"))
    cells = pd.concat([*views.values(), x], axis=1).to_numpy()
    result = fit(views, x, method=method, options=options)
    for rows in (False, True):
        result.save(path, rows=rows)
        arrays = [a for a in saved_arrays(path) if not np.array_equal(a, result.objective)]
        assert (b"s0005" in path.read_bytes()) == rows
        assert any(np.isin(array, cells).any() for array in arrays) == rows
        assert any(size > 50 for array in arrays for size in array.shape) == rows
    pd.testing.assert_frame_equal(pcca.load(path).transform(), result.transform())
    result.save(path)
    with pytest.raises(pcca.InputError, match="does not hold its rows"):
        pcca.load(path).impute()
    with pytest.raises(pcca.InputError, match="does not hold all its rows"):
        pcca.load(path).save(path, rows=True)


def with_a_z_for_each_row(x, widths, n_components, ys=None):
    with numpyro.plate("row", len(x)):
        z = numpyro.sample("z", dist.Normal().expand([n_components]).to_event(1))
    u = jnp.concatenate([x, z], axis=1)
    for m, d in enumerate(widths):
        w = numpyro.sample(f"w_{m}", dist.Normal().expand([d, u.shape[1]]).to_event(2))
        noise = numpyro.sample(f"noise_{m}", dist.Exponential().expand([d]).to_event(1))
        with numpyro.plate("row", len(x)):
            rows = dist.Normal(u @ w.T, jnp.sqrt(noise)).to_event(1)
            numpyro.sample(f"y_{m}", rows, obs=None if ys is None else ys[m])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pcca.ConvergenceWarning")
def test_sites_of_each_row_are_saved_only_with_the_rows(tmp_path):
    result = fit(*low(97), model=with_a_z_for_each_row, n_components=1, options=SHORT)
    for rows in (False, True):
        result.save(tmp_path / "fit.nc", rows=rows)
        loaded = pcca.load(tmp_path / "fit.nc")
        pd.testing.assert_frame_equal(loaded.correlations, result.correlations)
        assert any(97 in array.shape for array in saved_arrays(tmp_path / "fit.nc")) == rows
        assert ("z" in loaded.to_arviz().posterior) == rows
    np.testing.assert_array_equal(loaded.to_arviz().posterior.z, result.to_arviz([]).posterior.z)


def test_any_names_and_values_come_back(tmp_path):
    shared = np.arange(100.0)
    content = {
        "$array": "x",
        "$type": {"$dict": [], "$values": (1, None)},
        ("a", 1): [np.array([np.nan, np.inf, 0.1 + 0.2]), np.zeros((0, 3)), np.array(2)],
        "long": [shared, shared, shared > 4, shared.astype(np.float32).reshape(10, 10).T],
    }
    archive.write(tmp_path / "odd.nc", "fit", content, False)
    number, back = archive.read(tmp_path / "odd.nc", "fit", {})
    assert (number, list(back), back["$type"]) == (
        archive.FORMAT_VERSION,
        list(content),
        content["$type"],
    )
    for key in (("a", 1), "long"):
        for ours, theirs in zip(back[key], content[key], strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_damaged_and_newer_files(tmp_path):
    path = tmp_path / "fit.nc"
    whole = (SAVED / "format-1.nc").read_bytes()
    with h5netcdf.File(SAVED / "format-1.nc", "r") as file:
        start = whole.index(file["fit.results.objective"][...].tobytes())
    for content in (
        b"",
        b"a,b\n1,2\n",
        whole[: len(whole) // 2],
        whole[:start] + b"junk" + whole[start + 4 :],
    ):
        path.write_bytes(content)
        with pytest.raises(pcca.InputError, match="damaged"):
            pcca.load(path)
    path.write_bytes(whole)
    with h5netcdf.File(path, "a") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(pcca.InputError, match=r"format 99.*upgrade"):
        pcca.load(path)


def test_a_file_says_what_it_is_and_what_wrote_it(tmp_path):
    pcca.digest(*low()).save(tmp_path / "digest.nc")
    with h5netcdf.File(tmp_path / "digest.nc", "r") as file:
        assert file.attrs["pcca_version"] == version("pcca")
    with pytest.raises(pcca.InputError, match="not a saved pcca fit"):
        pcca.load(tmp_path / "digest.nc")
    with pytest.raises(pcca.InputError, match="not a saved pcca digest"):
        pcca.load_digest(SAVED / "format-1.nc")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    result, path = pcca.load(SAVED / "format-1.nc"), tmp_path / "fit.nc"
    path.write_bytes(earlier := (SAVED / "format-1.nc").read_bytes())

    def full(*_, **__):
        raise OSError("no space left")

    monkeypatch.setattr(h5netcdf.Group, "create_variable", full)
    with pytest.raises(OSError, match="no space"):
        result.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [earlier]


def test_plots_show_the_tables():
    views, x = low()
    result = fit(views, x)
    drawn = result.plot.correlations().axes[0].collections[1].get_offsets()[:, 0]
    np.testing.assert_allclose(drawn, result.correlations.estimate)
    widths = [bar.get_width() for bar in result.plot.variance().axes[0].patches]
    np.testing.assert_allclose(widths, result.variance_explained.to_numpy().T.ravel())
    assert len(result.plot.loadings(top=3).axes[1].get_yticklabels()) == 3
    points = result.plot.scores("dose").axes[0].collections[0]
    np.testing.assert_allclose(points.get_array(), x.dose)
    np.testing.assert_allclose(
        points.get_offsets()[:, 0], result.transform({"a": views["a"]}, x)[1]
    )
    np.testing.assert_allclose(
        result.plot.convergence().axes[0].lines[0].get_ydata(), result.objective
    )


def test_names_stay_text_in_the_report(tmp_path):
    views, x = low()
    odd = ["<script>alert(1)</script>", r"$\bad{$", "{{ 7*7 }}", "基因", "_x"]
    result = fit(
        {"<b>": views["a"].set_axis(odd, axis=1), "b": views["b"]},
        x.rename(columns={"age": '"><i>'}),
    )
    result.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert not re.search("<script|<b>|<i>|https?:", page + result._repr_html_())
    assert "&lt;script&gt;" in page
    assert "{{ 7*7 }}" in page
    with pytest.raises(pcca.InputError, match="exists"):
        result.report(tmp_path / "report.html")
