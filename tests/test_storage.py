"""Saved fits, plots and the report."""

import re
from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cases import fit, low

import pcca

TABLES = ["correlations", "coefficients", "loadings", "weights", "variance_explained", "tests"]
SAVED = Path(__file__).parent / "saved"


def unrelated():
    views, x = low()
    return fit(views | {"b": low(seed=9)[0]["b"]}, x)


FITS = {
    "default": lambda: fit(*low()),
    "nothing shared": unrelated,
    "zero components": lambda: fit(low()[0], model="ppcca", n_components=0),
    "one component": lambda: fit(*low(), model="ppcca", n_components=1),
    "mean-field": lambda: fit(*low(), method="cavi", level=0.8),
}


@pytest.mark.parametrize("name", FITS)
def test_round_trip_and_report(name, tmp_path):
    result, (views, x) = FITS[name](), low()
    result.save(tmp_path / "fit.nc")
    loaded = pcca.load(tmp_path / "fit.nc")
    for table in TABLES:
        pd.testing.assert_frame_equal(getattr(loaded, table), getattr(result, table))
    assert (loaded.summary(), loaded.settings) == (result.summary(), result.settings)
    np.testing.assert_array_equal(loaded.objective, result.objective)
    assert loaded.score(views, x) == pytest.approx(result.score(views, x))
    pd.testing.assert_frame_equal(loaded.transform(views, x), result.transform(views, x))
    xr.testing.assert_allclose(
        loaded.to_arviz().posterior.to_dataset(), result.to_arviz([]).posterior.to_dataset()
    )
    loaded.report(tmp_path / "report.html")
    assert result.summary()[:40] in (tmp_path / "report.html").read_text()


def test_rows_are_saved_only_on_request(tmp_path):
    result, path = fit(*low()), tmp_path / "fit.nc"
    result.save(path)
    value = low()[0]["a"].to_numpy()[5, 2].tobytes()
    assert b"s0005" not in path.read_bytes()
    assert value not in path.read_bytes()
    with pytest.raises(pcca.InputError, match="does not hold its rows"):
        pcca.load(path).impute()
    result.save(path, rows=True)
    assert value in path.read_bytes()
    pd.testing.assert_frame_equal(pcca.load(path).transform(), result.transform())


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


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    result, path = pcca.load(SAVED / "format-1.nc"), tmp_path / "fit.nc"
    path.write_text("earlier")

    def full(*_, **__):
        raise OSError("no space left")

    monkeypatch.setattr(h5netcdf.Group, "create_variable", full)
    with pytest.raises(OSError, match="no space"):
        result.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_format_1_opens_whole():
    """Never regenerate this file: it stands for the fits that users have saved."""
    result, (views, x) = pcca.load(SAVED / "format-1.nc"), pcca.penguins()
    for table in TABLES[:3]:
        expected = pd.read_csv(SAVED / f"format-1-{table}.csv")
        pd.testing.assert_frame_equal(getattr(result, table), expected, check_dtype=False)
    assert (result.n_shared, result.n_rows, result.settings["model"]) == (1, 333, "bpcca")
    mass = result.predict({"bill": views["bill"][:1]}, x[:1])["body"].body_mass_g[0]
    assert 3700 < mass < 4200
    assert result.transform().shape == (333, 1)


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
