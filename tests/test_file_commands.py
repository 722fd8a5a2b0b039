"""What the commands say, save and carry over of the files that they read."""

from pathlib import Path

import pandas as pd
import pytest
from file_cases import (
    FILES,
    HEAD,
    LINES,
    SAME,
    TABLE,
    VIEWS,
    A,
    fitted,
    lines,
)

import pcca
from pcca.cli import main

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


def test_what_was_read_is_saved_and_codes_hold_for_new_rows(capsys):
    Path("t.csv").write_text(SAME["SD alone"].replace("22.284", "-999"))
    flags = "--missing-values -999 --missing drop --model ppcca --out out"
    assert main(f"fit t.csv {VIEWS},status {flags}".split()) == 0
    first = pcca.load("out/fit.nc").settings["read"][0]
    assert first.startswith("t.csv: 60 rows of 7 columns")
    assert "summaries of the other rows" in first
    assert "rows: 'SD'" in capsys.readouterr().out
    assert "t.csv: 60 rows" in Path("out/report.html").read_text("utf-8")
    Path("new.csv").write_text(lines(HEAD, LINES[0].replace("22.284", "-999")))
    assert main(["predict", "out/fit.nc", "new.csv", "--out", "new"]) == 0
    assert 15 < pd.read_csv("new/view1_a.csv").a1[0] < 30


def test_a_fit_saved_without_rows_quotes_no_cell(capsys):
    body = [HEAD, "unit,years,,Secret,mm,g,g", *LINES, "Secret was left out"]
    body.append("Secret,2958,,1329.016,1356.914,1324.360,1342.525")
    Path("t.csv").write_text(lines("Secret's family", *body))
    assert main(f"fit t.csv {VIEWS} --model ppcca --out out".split()) == 0
    assert capsys.readouterr().out.count("Secret") == 4
    saved = pcca.load("out/fit.nc")
    assert "set aside summaries" in saved.settings["read"][0]
    assert "Secret" not in f"{saved.settings}{saved.summary()}"


def test_compare_takes_a_measured_code(capsys):
    words = ["compare", str(FILES / "missing_code.csv"), *VIEWS.split(), "--model=ppcca"]
    assert main([*words, "--methods=exact"]) == 2
    assert "--missing-values ''" in capsys.readouterr().err
    assert main([*words, "--methods=exact", "--missing-values", ""]) == 0


def test_predictions_of_another_fit_do_not_linger():
    TABLE.to_csv("t.csv", index=False)
    A.to_csv("new.csv", index=False)
    fitted("t.csv").save("first.nc")
    fitted("t.csv", "--view c=a1,a2 --view d=b1,b2").save("second.nc")
    assert main(["predict", "first.nc", "new.csv", "--out", "out"]) == 0
    Path("out/view1_mine.csv").write_text("mine")
    assert main(["predict", "second.nc", "new.csv", "--out", "out", "--overwrite"]) == 0
    assert {path.stem.split("_")[1] for path in Path("out").glob("view*")} == {"c", "d", "mine"}


def test_flow_sets_aside_text(capsys):
    TABLE.assign(id=range(60)).to_csv("t.csv", index=False)
    assert main(["flow", "t.csv", "--time", "id", "--model", "ppcca", "--quiet"]) == 0
    assert "Not used: 'status'" in capsys.readouterr().out
