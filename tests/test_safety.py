"""Nothing is lost or leaked."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import fit, low, residuals
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.figure import Figure

import pcca
from pcca.cli import main
from pcca.display import fonts
from pcca.inference.data import digest

SAVED = Path(__file__).parent / "saved"
VIEWS = {"a": ["a1", "a2"], "b": ["b1", "b2"]}
FLAGS = ["--view=a=a1,a2", "--view=b=b1,b2", "--model=ppcca", "--quiet"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and file modes")


def table(n_rows=200):
    values = np.random.default_rng(0).standard_normal((n_rows, 5))
    return pd.DataFrame(values, columns=["a1", "a2", "b1", "b2", "age"])


@pytest.fixture(scope="module")
def result():
    return fit(*low(), model="ppcca", n_components=1)


@pytest.fixture(params=["loose", "packed"])
def share(request, tmp_path, monkeypatch):
    """Saves a table's digest, whether that has kept its rows or has only blocks of sums."""
    if request.param == "packed":
        monkeypatch.setattr(digest, "KEPT_CELLS", 1)

    def save(rows, /, **keywords):
        covariates = [name for name in rows if name not in ("a1", "a2", "b1", "b2")]
        whole = pcca.digest([rows[:90], rows[90:]], covariates, views=VIEWS)
        assert bool(whole.rows.blocks) == (request.param == "packed")
        whole.save(tmp_path / "digest.nc", **keywords)

    return save


ROW = np.arange(200)
ONE = ROW == 17
TELLING = {
    "one True": {"flag": ONE},
    "one False": {"flag": ~ONE},
    "three True": {"flag": ROW % 70 == 0},
    "one dose": {"dose": 2.5 * ONE},
    "one dose, far from zero": {"dose": 1e9 + 2.5 * ONE},
    "an outlier": {"income": np.sin(ROW) + 300 * ONE},
    "in a view": {"b2": 7.0 * ONE},
    "a difference of columns": {"later": table().age + ONE},
    "nested flags": {"treated": ROW % 2 == 0, "offered": (ROW % 2 == 0) | ONE},
}


@pytest.mark.parametrize("kind", TELLING)
def test_a_digest_that_singles_out_a_row_is_refused(kind, share, tmp_path):
    rows = table().assign(**TELLING[kind])
    with pytest.raises(pcca.InputError, match=f"{next(iter(TELLING[kind]))}'.*rows=True"):
        share(rows)
    assert not list(tmp_path.iterdir())
    share(rows, rows=True)


@pytest.mark.parametrize(
    "columns",
    [
        {"flag": ROW < 5},
        {"site": np.where(ROW < 6, "x", np.where(ROW < 12, "y", "z"))},
        {"constant": 1.0, "never": False, "months": 12 * table().age},
        {"skewed": np.exp(table().age)},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_an_ordinary_digest_is_saved(columns, share, tmp_path):
    share(table().assign(**columns))
    pcca.load_digest(tmp_path / "digest.nc").save(tmp_path / "again.nc")
    assert pcca.load_digest(tmp_path / "again.nc").n_rows == 200


def test_only_a_file_of_the_same_kind_is_replaced(result, tmp_path):
    writers = {
        "fit": result.save,
        "digest": pcca.digest(*low()).save,
        "report": result.report,
    }
    for kind, write in writers.items():
        (tmp_path / kind).touch()  # as tempfile leaves one
        write(tmp_path / kind, overwrite=True)
    table().to_csv(tmp_path / "data")
    table().to_xarray().to_netcdf(tmp_path / "netcdf", engine="h5netcdf")
    (tmp_path / "page").write_text("<!doctype html><p>Made with pcca.</p>")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for kind, write in writers.items():
        for path in set(before) - {tmp_path / kind}:
            with pytest.raises(pcca.InputError, match=f"not a pcca {kind}"):
                write(path, overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    result.report(tmp_path / "report", overwrite=True)


@posix
def test_files_of_the_first_release_are_replaced_and_stay_private(result, tmp_path):
    path = shutil.copy(SAVED / "format-1.nc", tmp_path / "fit.nc")
    path.chmod(0o600)
    result.save(path)
    assert (pcca.load(path).summary(), path.stat().st_mode & 0o777) == (result.summary(), 0o600)
    (page := tmp_path / "report.html").write_text("<footer>Made with pcca. Method: Y. Mukuta")
    result.report(page, overwrite=True)


def python(code, folder):
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)


@posix
def test_a_full_disk_is_an_error_and_keeps_the_old_file(result, tmp_path):
    result.save(path := tmp_path / "fit.nc")
    before = path.read_bytes()
    code = """
import pcca, resource
fit = pcca.load("fit.nc")
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
fit.save("fit.nc")
"""
    run = python(code, tmp_path)
    assert (run.returncode, run.stderr.splitlines()[-1][:7]) == (1, "OSError")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


@posix
def test_being_told_to_end_while_writing_leaves_nothing(tmp_path):
    table().to_csv(tmp_path / "data.csv", index=False)
    code = f"""
import os, signal
from pcca.cli import main
os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)
main(["fit", "data.csv", "--out=out", *{FLAGS}])
"""
    assert python(code, tmp_path).returncode == -signal.SIGTERM
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("data.csv", "is a file"),
        ("data.csv/out", "is a file"),
        ("new/" + "x" * 300, "cannot write"),
        ("folders", "not a file of results"),
        ("foreign", "not a pcca report"),
    ],
    ids=["file", "under a file", "long name", "folder in the way", "foreign report"],
)
def test_an_unusable_out_is_found_before_the_data_are_read(out, message, tmp_path, capsys):
    (tmp_path / "data.csv").touch()
    (tmp_path / "folders" / "tests.csv").mkdir(parents=True)
    (tmp_path / "foreign").mkdir()
    (tmp_path / "foreign" / "report.html").write_text("My own report")
    before = set(tmp_path.rglob("*"))
    assert main(["fit", str(tmp_path / "data.csv"), f"--out={tmp_path / out}", "--overwrite"]) == 2
    assert message in capsys.readouterr().err
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("scores.csv", ["fit", *FLAGS]),
        ("comparison.csv", ["compare", *FLAGS]),
        ("flow.csv", ["flow", "--time=age"]),
        ("scores.csv", ["predict", str(SAVED / "format-1.nc")]),
    ],
)
def test_overwrite_never_replaces_an_input(name, command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table().to_csv(name, index=False)
    before = Path(name).read_bytes()
    assert main([*command, name, f"--out={tmp_path}", "--overwrite"]) == 2
    assert "is an input" in capsys.readouterr().err
    assert Path(name).read_bytes() == before


def test_overwrite_leaves_no_stale_map(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table()[["a1", "b1"]].to_csv("data.csv", index_label="t")
    Path("places.csv").write_text("name,x,y\na1,0,0\nb1,1,1\n")
    command = ["flow", "data.csv", "--time=t", "--model=ppcca", "--out=.", "--overwrite", "--quiet"]
    assert main([*command, "--coordinates=places.csv"]) == 0
    assert Path("map.png").exists()
    assert main(command) == 0
    assert set(os.listdir()) == {"data.csv", "places.csv", "flow.csv", "matrix.png"}


def test_flow_says_what_it_set_aside(tmp_path, capsys):
    (path := tmp_path / "data.csv").write_text("# Logger 7\n" + table().to_csv(index_label="t"))
    assert main(["flow", str(path), "--time=t", "--model=ppcca", "--quiet"]) == 0
    assert "data.csv: 200 rows of 6 columns; " in capsys.readouterr().out


@pytest.mark.parametrize(
    "names", [("a/b", "a_b"), ("row", "row_"), ("chain", "draw"), ("a", "feature_a")]
)
def test_views_whose_names_collide_stay_apart_in_arviz(names, tmp_path):
    views, x = low(40)
    tree = fit(dict(zip(names, views.values(), strict=True)), x, model="ppcca").to_arviz()
    observed = tree.observed_data.data_vars
    for name, given in zip(observed, views.values(), strict=True):
        np.testing.assert_allclose(observed[name], given)
        assert list(tree.posterior[f"coef_{name}"][f"feature_{name}"]) == list(given)
    assert {"a_b", "row_", "a"} & set(names) <= set(observed)
    tree.posterior.to_dataset().to_netcdf(tmp_path / "tree.nc", engine="h5netcdf")


@pytest.fixture
def letter(tmp_path, monkeypatch):
    """A letter for private use, which only a font that is installed for the test has."""
    builder, glyphs = FontBuilder(1000), [".notdef", "letter"]
    builder.setupGlyphOrder(glyphs)
    builder.setupCharacterMap({0xF8A1: "letter"})
    builder.setupGlyf({name: TTGlyphPen(None).glyph() for name in glyphs})
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (600, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": tmp_path.name, "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(tmp_path / "font.ttf")
    manager = font_manager.fontManager
    monkeypatch.setattr(manager, "ttflist", list(manager.ttflist))
    manager.addfont(tmp_path / "font.ttf")
    yield "\uf8a1"
    fonts._family_with.cache_clear()


def test_names_are_drawn_in_a_font_that_has_them(letter, tmp_path):
    """Matplotlib warns of a letter that it cannot draw, and warnings are errors here."""
    views, x = low()
    named = {letter: views["a"].add_prefix(letter), "b": views["b"]}
    plot = fit(named, x.add_prefix(letter), model="ppcca", n_components=1).plot
    links = pd.DataFrame({"source": [letter], "target": ["b"], "bits": [1.0], "q_value": [0.0]})
    users = pcca.plot_flow(links, ax=Figure().subplots())
    for figure in (plot.correlations(), plot.loadings(), plot.scores(), users):
        figure.savefig(tmp_path / "figure.png", dpi=30)


@pytest.mark.parametrize("rows", [False, True])
def test_notes_name_rows_in_a_saved_fit_only_with_its_rows(rows, tmp_path):
    views, x = low()
    for view in views.values():
        view.iloc[50] += 100
    views["b"] = views["b"].iloc[1:].rename(index={"s0007": "S0007"})
    result = pickle.loads(pickle.dumps(fit(views, x)))
    result.save(tmp_path / "fit.nc", rows=rows)
    saved = (tmp_path / "fit.nc").read_bytes()
    for label in ("s0000", "S0007", "s0050"):
        assert label in result.summary()
        assert (label.encode() in saved) == rows
    pcca.load(tmp_path / "fit.nc").save(tmp_path / "again.nc")
    assert b"s0050" not in (tmp_path / "again.nc").read_bytes()
    assert "far outside the rest" in " ".join(pcca.load(tmp_path / "again.nc").notes)


def test_declared_codes_reach_compare():
    views, x = low()
    views["a"].iloc[:3, 0] = -999
    codes = {"missing_values": [-999], "model": "gspcca"}
    result = pcca.compare(views, x, methods=["cavi"], holdout=0, progress=False, **codes)
    assert result.fits["cavi"].n_rows == 117


def arrays_in(value):
    if isinstance(value, np.ndarray):
        yield value
    for item in value if isinstance(value, list | tuple) else ():
        yield from arrays_in(item)


def test_a_noisy_sample_is_nowhere_in_a_file_without_rows(tmp_path):
    rng = np.random.default_rng(0)
    z, noise = rng.standard_normal((60, 1)), np.append(1.6, np.ones(59))[:, None]
    views = [z * rng.normal(0, 0.7, d) + noise * rng.standard_normal((60, d)) for d in (1500, 400)]
    result = fit(views, outliers="keep")
    row = ((views[0] - views[0].mean(axis=0)) / views[0].std(axis=0))[
        0, result._layout.views[0].used
    ]
    row = residuals(row, result._result.findings.components.loadings[0])

    def likeness(own):
        parts = own.posterior[:2], own.private, own.forecast, own.findings
        arrays = (a for a in arrays_in(parts) if a.ndim == 2 and len(a) == len(row))
        columns = np.hstack([a - a.mean(axis=0) for a in arrays])
        return np.max(np.abs(row @ columns) / (np.linalg.norm(columns, axis=0) + 1e-300))

    result.save(tmp_path / "fit.nc")
    loaded, size = pcca.load(tmp_path / "fit.nc"), np.linalg.norm(row)
    assert likeness(result._result) > 0.9 * size > 3 * likeness(loaded._result)
    assert "mostly one row each" in " ".join(loaded.notes)
    pd.testing.assert_frame_equal(loaded.transform(views), result.transform(views))


@pytest.mark.parametrize("codes", [(0, 1), (1, 2), (-1, 1), (10, 2.5)])
@pytest.mark.parametrize("kept_cells", [10**6, 500])
def test_a_digest_refuses_a_rare_value_however_it_is_coded(
    codes, kept_cells, tmp_path, monkeypatch
):
    monkeypatch.setattr("pcca.inference.data.digest.KEPT_CELLS", kept_cells)
    views, x = low(400)
    for count, outcome in [
        (3, pytest.raises(pcca.InputError, match="'ill' have under 5")),
        (8, nullcontext()),
    ]:
        ill = np.where(np.isin(np.arange(400), 47 * np.arange(count)), *codes)
        with outcome:
            pcca.digest(views, x.assign(ill=ill)).save(tmp_path / "digest.nc")
