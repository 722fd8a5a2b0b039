"""What the first release saved opens whole. Never make the files in saved/ again."""

import gzip
import json
import runpy
from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cases import assert_same, fit, without_empty
from test_streaming import assert_same_posterior

import pcca
from pcca.archive import FORMAT_VERSION
from pcca.cli import main

SAVED = Path(__file__).parent / "saved"
OLD = runpy.run_path(str(SAVED / "format-1" / "make.py"))
RECORD = json.loads(gzip.decompress((SAVED / "format-1" / "answers.json.gz").read_bytes()))
NEW = ["held_out", "held_out_lower", "held_out_upper", "q_value"]


def format_of(path):
    with h5netcdf.File(path, "r") as file:
        return file.attrs["format_version"]


def unpacked(name, folder):
    path = folder / f"{name}.nc"
    path.write_bytes(gzip.decompress((SAVED / "format-1" / f"{name}.nc.gz").read_bytes()))
    assert format_of(path) == 1
    return path


def assert_as_recorded(result, name):
    assert OLD["facts"](result) == RECORD[name]["facts"]
    tables = OLD["answers"](result)
    for key, recorded in RECORD[name]["tables"].items():
        table = without_empty(tables[key], NEW)
        ours, theirs = pd.DataFrame(**table.to_dict("split")), pd.DataFrame(**recorded)
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-9, atol=1e-12, obj=key)


@pytest.mark.parametrize("name", RECORD)
def test_old_fits_keep_their_answers_and_save_again(name, tmp_path):
    result, again = pcca.load(unpacked(name, tmp_path)), tmp_path / "again.nc"
    assert_as_recorded(result, name)
    assert "nan" not in result.summary()
    result.report(tmp_path / "report.html")
    assert result.summary()[:40] in (tmp_path / "report.html").read_text()
    assert ("log_likelihood" in result.to_arviz().children) == (name == "gaps")

    result.save(again, rows=name == "gaps")
    loaded = pcca.load(again)
    assert (format_of(again), loaded.summary()) == (FORMAT_VERSION, result.summary())
    assert_as_recorded(loaded, name)
    xr.testing.assert_allclose(loaded.to_arviz(), result.to_arviz())


def test_the_command_predicts_from_an_old_fit(tmp_path):
    views, x = OLD["data"]()
    pd.concat([views["a"], x], axis=1)[:4].to_csv(tmp_path / "new.csv", index=False)
    files = [unpacked("formula", tmp_path), tmp_path / "new.csv", "--out", tmp_path / "out"]
    assert main(["predict", *map(str, files)]) == 0
    written = pd.read_csv(tmp_path / "out" / "view2_b.csv", index_col=0)
    np.testing.assert_allclose(written, RECORD["formula"]["tables"]["predict"]["data"])


def test_the_penguins():
    result, (views, x) = pcca.load(SAVED / "format-1.nc"), pcca.penguins()
    for name in ("correlations", "coefficients", "loadings"):
        table, expected = getattr(result, name), pd.read_csv(SAVED / f"format-1-{name}.csv")
        table = without_empty(table, NEW)
        pd.testing.assert_frame_equal(table, expected, check_dtype=False)
    assert (result.n_shared, result.n_rows, result.settings["model"]) == (1, 333, "bpcca")
    mass = result.predict({"bill": views["bill"][:1]}, x[:1])["body"].body_mass_g[0]
    assert 3700 < mass < 4200
    assert result.transform().shape == (333, 1)


@pytest.mark.parametrize("name", ["digest", "digest-rows", "digest-gaps"])
def test_old_digests_add_to_new_ones(name, tmp_path):
    """Each holds the first 60 rows. The new one has its columns in another order."""
    old, rows = pcca.load_digest(unpacked(name, tmp_path)), name != "digest"
    views, x = OLD["data"](gaps=name == "digest-gaps")
    new = pcca.digest({k: view.iloc[60:, ::-1] for k, view in views.items()}, x.iloc[60:, ::-1])
    views = {k: view.reset_index(drop=True) for k, view in views.items()}
    expected = fit(views, x.reset_index(drop=True))
    old.save(tmp_path / "again.nc", rows=rows)
    for first in (old, pcca.load_digest(tmp_path / "again.nc")):
        result = fit(first + new)
        assert_same_posterior(result, expected)
        if rows:
            assert_same(result, expected, 1e-8)
            np.testing.assert_allclose(result.transform(), expected.transform(), atol=1e-8)
