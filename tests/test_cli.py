"""The command line, on files as people save them."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from cases import fit, low

import pcca
from pcca.cli import main
from pcca.examples import PATH
from pcca.inputs.files import Format, read_table

PENGUINS = ["--view", "bill=bill_*", "--view", "body=flipper*,body_mass_g"]
PENGUINS += ["--covariates", "species,sex"]
QUICK = ["--model", "ppcca", "--quiet"]
TEXT, TABLE = PATH.read_text(), pd.read_csv(PATH)


def run(capsys, *arguments):
    status = main(list(map(str, arguments)))
    captured = capsys.readouterr()
    return status, captured.out, captured.err


def test_help_imports_nothing_heavy():
    code = "import sys, pcca.cli; pcca.cli.build_parser().format_help(); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"jax", "numpy", "pandas"} & set(modules.stdout.split())


def test_example_then_predict(capsys, tmp_path):
    out = tmp_path / "out"
    status, text, _ = run(capsys, "fit", "--example", "--out", out)
    assert status == 0
    assert text.startswith("Given species and sex, bill and body share 1 dimension")
    saved = pcca.load(out / "fit.nc")
    pd.testing.assert_frame_equal(
        pd.read_csv(out / "correlations.csv"), saved.correlations, check_dtype=False
    )

    before = (out / "report.html").read_bytes()
    status, _, error = run(capsys, "fit", "--example", "--out", out, *QUICK)
    assert (status, (out / "report.html").read_bytes()) == (2, before)
    assert "--overwrite" in error

    TABLE[["sex", "bill_depth_mm", "species", "bill_length_mm"]][:5].to_csv(
        tmp_path / "new.csv",
        index=False,
        header=["Sex", "Bill Depth mm", "species", "billLengthMm"],
    )
    typed = (tmp_path / "new.csv").read_text().replace("Adelie", "ADELIE", 1)
    (tmp_path / "new.csv").write_text(typed)
    status, text, _ = run(
        capsys, "predict", out / "fit.nc", tmp_path / "new.csv", "--out", tmp_path / "new"
    )
    assert "Left out 1 rows" in text
    views, x = pcca.penguins()
    expected = saved.predict({"bill": views["bill"][:3]}, x[:3])["body"]
    written = [
        pd.read_csv(tmp_path / "new" / f"view2_body{end}.csv", index_col=0)
        for end in ("_lower", "")
    ]
    np.testing.assert_allclose(written[1][:3], expected)
    assert (written[0] < written[1]).all(axis=None)


def test_files_of_several_kinds_join_on_their_ids(capsys, tmp_path):
    views, x = low()
    views["a"].rename(columns={"a0": "=cmd()"})[::-1].to_csv(tmp_path / "a.tsv", sep="\t")
    views["b"].to_parquet(tmp_path / "b.parquet")
    x.assign(comment="fine").sample(frac=1, random_state=0).to_excel(tmp_path / "info.xlsx")
    files = sorted(tmp_path.iterdir())
    status, text, _ = run(
        capsys, "fit", *files, "--covariates", "age,dose,SIZE", "--out", tmp_path / "out", *QUICK
    )
    assert status == 0
    assert "Not used from 'info': 'comment'" in text
    expected = fit(views, x, model="ppcca").correlations.estimate
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "out" / "correlations.csv").estimate, expected
    )
    assert pd.read_csv(tmp_path / "out" / "loadings.csv").feature[0] == "'=cmd()"


SAME = {
    "semicolons and decimal commas": TEXT.replace(",", ";").replace(".", ","),
    "a title": "Penguins of the Palmer Archipelago\n\n" + TEXT,
    "a title from a spreadsheet": "Penguins,,,,,,,\n,,,,,,,\n" + TEXT,
    "empty rows": TEXT.replace("\n", "\n\n", 4) + ",,,,,,,\n",
    "a byte-order mark and CRLF": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "spaces": TEXT.replace(",", " , "),
    "thousands": TEXT.replace(",3750,", ',"3,750",'),
    "a line of spaces": TEXT.replace("\n", "\n   \n", 3),
    "a total": TEXT + "Total,,1,2,3,4,,\n",
    "other gaps": TEXT.replace("NA", "n/a"),
}


@pytest.mark.parametrize("name", SAME)
def test_files_as_people_save_them(name, tmp_path):
    (path := tmp_path / "penguins [1].csv").write_bytes(SAME[name].encode())
    pd.testing.assert_frame_equal(
        read_table(path, Format()).fillna(np.nan), TABLE, check_dtype=False
    )


BAD = {
    "holds text such as 'long'": (TEXT.replace("39.1", "long", 1), []),
    "'unknown' cannot be read as a number": (
        TEXT.replace("2007", "unknown", 1),
        ["--covariates", "year"],
    ),
    "'2007,5' cannot be read as a number": (
        TEXT.replace("2007", '"2007,5"', 1),
        ["--covariates", "year"],
    ),
    "decimals or thousands": ('a,b\n"1,234",2\n"2,345",3\n', []),
    "no column matches 'diet'": (TEXT, ["--covariates", "diet"]),
    "several columns named 'sex'": (TEXT.replace("island", "sex", 1), []),
    "in two views": (TEXT, ["--view", "c=body_mass_g"]),
    "--encoding": (TEXT.encode("utf-16"), []),
    "fewer cells than the header": (TEXT.replace("18.7,", "", 1), []),
    "letter case or form": (TEXT.replace(",female", ",female.", 1), []),
    "holds no table": ("", []),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_files_get_one_line(message, capsys, tmp_path):
    content, extra = BAD[message]
    (tmp_path / "data.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    status, text, error = run(capsys, "fit", tmp_path / "data.csv", *PENGUINS, *extra, *QUICK)
    assert (status, text, error.count("\n")) == (2, "", 1)
    assert message in error


def test_numbers_as_categories_and_formulas(capsys):
    listed = run(capsys, "fit", PATH, *PENGUINS, "--categorical", "year", *QUICK)[1]
    formula = run(
        capsys, "fit", PATH, *PENGUINS[:4], "--formula", "species + sex + C(year)", *QUICK
    )[1]
    views, _ = pcca.penguins()
    expected = fit(views, TABLE[["species", "sex", "year"]].astype("category"), model="ppcca")
    for text in (listed, formula):
        assert f" {expected.correlations.estimate[0]:.3f} " in text


def test_compare(capsys, tmp_path):
    arguments = ["--example", "--methods", "exact,em", "--out", tmp_path, *QUICK]
    assert run(capsys, "compare", *arguments)[0] == 0
    table = pd.read_csv(tmp_path / "comparison.csv", index_col=0)
    assert table.mean_error["em"] < 0.01
    assert (tmp_path / "comparison.png").stat().st_size > 10_000


def test_outcomes_are_in_no_view(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    views, x = low()
    given = pd.DataFrame({"risk": views["a"].a0 + np.sin(range(120)), "grade": np.arange(120) % 3})
    views["a"].to_csv("a.csv"), views["b"].join(given).to_csv("b.csv"), views["b"].to_csv("c.csv")
    x.to_csv("x.csv"), given[::-1].to_csv("clinic.csv")
    expected = fit(views, x, model="ppcca").associate(given.astype({"grade": "category"}))
    common = ["--covariates", "age,dose,size", "--categorical", "grade", "--out", "out", *QUICK]
    for second, outcomes in [("b.csv", "risk,grade"), ("c.csv", "clinic.csv")]:
        files = ["a.csv", second, "x.csv", "--overwrite"]
        status, text, _ = run(capsys, "fit", *files, "--outcomes", outcomes, *common)
        assert (status, "risk" in text) == (0, True)
        written = pd.read_csv("out/associations.csv")
        np.testing.assert_allclose(written.estimate, expected.estimate, atol=1e-6)
        assert "risk" in (tmp_path / "out" / "report.html").read_text("utf-8")
    error = run(capsys, "fit", *files, "--outcomes", "age", *common[:2])[2]
    assert "both a covariate and an outcome" in error


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.filterwarnings("ignore:The inplace keyword")  # mudata's own
def test_annotate_writes_a_copy(capsys, tmp_path):
    import anndata
    import mudata

    (views, x), path = low(), tmp_path / "data.h5mu"
    parts = {name: anndata.AnnData(view, obs=x) for name, view in views.items()}
    mudata.MuData(parts).write(path)
    before, options = path.read_bytes(), ["--covariates", "age,dose", "--outcomes", "size", *QUICK]
    assert "--out DIR" in run(capsys, "fit", path, "--annotate", *options)[2]
    assert run(capsys, "fit", path, "--annotate", "--out", tmp_path, *options)[0] == 0
    assert path.read_bytes() == before
    scores = pd.read_csv(tmp_path / "scores.csv", index_col=0)
    np.testing.assert_allclose(mudata.read(tmp_path / "data_annotated.h5mu").obsm["X_pcca"], scores)
