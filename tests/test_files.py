"""One data set, saved in many ways, gives one answer or a refusal that names the remedy."""

import gzip
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from file_cases import (
    RIGHT,
    TABLE,
    TEXT,
    VIEWS,
    A,
    B,
    answer,
    fitted,
    lines,
)

import pcca
from pcca.inputs.files import Format, read_batches, read_table

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


@pytest.mark.parametrize(
    ("files", "flags", "expected"),
    [
        ("clean.csv", "--covariates status", (0.6685, 60)),
        ("apostrophes.csv", "", RIGHT),
        ("short_header.tsv", "", RIGHT),
        ("decimal_commas.csv", "", RIGHT),
        ("thousands.csv", "--decimal ,", (0.6734, 60)),
        ("windows.csv", "", RIGHT),
        ("numbers_and_text.xlsx", "", RIGHT),
        ("footer.csv", "", RIGHT),
        ("footer.csv", "--stream", RIGHT),
        ("missing_code.csv", "--missing-values -99,-999 --missing drop", (0.6935, 56)),
        ("missing_code.csv", "--missing-values -999 --missing drop --stream", (0.6935, 56)),
        ("a_row_numbers.csv b_row_numbers.csv", "", RIGHT),
        ("a.csv b_lost_zeros.csv", "", RIGHT),
        ("a.csv b_other_id_name.csv", "", RIGHT),
        ("a.csv b_other_id_name.csv", "--id id", RIGHT),
        ("a.csv b_other_id_name.csv", "--id id,SampleID", RIGHT),
        ("a.csv b_transposed.csv", "", RIGHT),
        ("b_transposed.csv a.csv", "", RIGHT),
        ("a.csv b_transposed.csv", "--transposed b_transposed.csv", RIGHT),
        ("a.csv b_long.csv", "", RIGHT),
        ("b_long.csv a.csv", "", RIGHT),
    ],
)
def test_cases(files, flags, expected):
    assert answer(files, f"{VIEWS} {flags}") == expected
    if " " in files:
        assert answer(files, f"--covariates age {flags}") == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("thousands.csv", "'3.809'.*--decimal"),
        ("missing_code.csv", "-999"),
        ("a.csv b_no_header.csv", "no header"),
    ],
)
def test_ambiguous_cases(files, message):
    with pytest.raises(pcca.InputError, match=message):
        fitted(files)


@pytest.mark.parametrize("labels", [("NA", "EU"), ("None", "Mild"), ("-", "+")])
def test_categories_that_look_like_gaps(labels):
    TABLE.replace({"status": dict(zip("-+", labels, strict=True))}).to_csv("t.csv", index=False)
    assert answer("t.csv", VIEWS + ",status") == (0.6685, 60)


def test_a_rare_mark_among_categories_is_a_gap():
    Path("t.csv").write_text(TEXT.replace(",+,", ",NA,", 2))
    assert answer("t.csv", VIEWS + ",status")[1] == 58


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.replace(",+,", ',",', 2), "quotation mark in line 3"),
        (TEXT.replace("\n009", "\n#009"), "samples or comments"),
        (TEXT.replace("22.284", "22,284"), "more cells"),
        (TEXT.encode("utf-16"), "--encoding utf-16"),
        (TABLE.drop(columns=["id", "status"]).to_csv(index=False, header=False), "no header"),
    ],
    ids=range(5),
)
def test_refusals(content, message):
    Path("t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(pcca.InputError, match=message):
        read_table("t.csv", Format())


def test_a_wide_file():
    values = np.random.default_rng(0).normal(size=(3, 20_000)).round(3)
    rows = [[f"g{j}" for j in range(20_000)], *values.tolist()]
    Path("t.csv").write_text(lines(*(",".join(map(str, row)) for row in rows)))
    np.testing.assert_array_equal(read_table("t.csv", Format()), values)


def test_spellings_of_numbers():
    cells = ["1 234,5", "\u22122,5", "(3,5)", "4,5-", "\uff15", "1.234.567", "#DIV/0!", "1e3"]
    text = lines("id;x", *(f"s{i};{cell}" for i, cell in enumerate(cells)))
    Path("t.csv.gz").write_bytes(gzip.compress(text.encode("utf-16")))
    np.testing.assert_array_equal(
        read_table("t.csv.gz", Format("utf-16")).x,
        [1234.5, -2.5, -3.5, -4.5, 5, 1234567, np.nan, 1000],
    )


def test_pieces_agree_with_the_whole():
    pd.concat([TABLE] * 5).to_csv("t.csv", index=False, sep=";", decimal=",")
    pieces = list(read_batches("t.csv", Format(), 1))
    assert len(pieces) == 3
    pd.testing.assert_frame_equal(
        pd.concat(pieces, ignore_index=True), read_table("t.csv", Format())
    )


def test_merged_error_and_hidden_cells_and_sheets():
    book = openpyxl.Workbook()
    book.active.append(["Notes on the study"])
    old, sheet = book.create_sheet("old"), book.create_sheet("data")
    sheet.append(["id", "person", None, "a", None, "b", None])
    for row in [[None, *TABLE.columns[1:]], *TABLE.to_numpy().tolist()]:
        sheet.append(row)
        old.append(row)
    for cells in ("A1:A2", "B1:C1", "D1:E1", "F1:G1", "C4:C5"):
        sheet.merge_cells(cells)
    sheet["D9"] = "#DIV/0!"
    old.sheet_state = "hidden"
    book.save("t.xlsx")
    expected = TABLE.copy()
    expected.loc[2, "status"], expected.loc[6, "a1"] = "+", np.nan
    table = read_table("t.xlsx", Format(text=("id",)))
    pd.testing.assert_frame_equal(table, expected, check_dtype=False)
    old.sheet_state = "visible"
    book.save("t.xlsx")
    with pytest.raises(pcca.InputError, match="--sheet"):
        read_table("t.xlsx", Format())


def test_parquet_with_an_index_or_as_a_folder():
    A.set_index("id").rename_axis(None).to_parquet("first.parquet")
    B.sample(frac=1, random_state=0).to_parquet("second.parquet")
    assert answer("first.parquet second.parquet", "--covariates age") == RIGHT
    TABLE.to_parquet("parts", partition_cols=["age"])
    assert answer("parts") == answer("parts", VIEWS + " --stream") == RIGHT


@pytest.mark.parametrize("kind", ["dta", "sav"])
def test_stata_and_spss(kind):
    write = getattr(pytest.importorskip("pyreadstat"), f"write_{kind}")
    site = np.arange(60) % 3
    labels = {"site": {0: "north", 1: "south", 2: "east"}}
    write(TABLE.assign(site=site), f"t.{kind}", variable_value_labels=labels)
    TABLE.assign(site=site).to_csv("t.csv", index=False)
    assert answer(f"t.{kind}") == RIGHT
    assert answer(f"t.{kind}", VIEWS + ",site") == answer("t.csv", VIEWS + " --categorical site")


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:The inplace keyword")  # mudata's own
def test_anndata_and_mudata():
    anndata, mudata = pytest.importorskip("anndata"), pytest.importorskip("mudata")
    table = TABLE.set_index("id")
    a = anndata.AnnData(table[["a1", "a2"]], obs=table[["age"]].assign(depth=1.5))
    b = anndata.AnnData(table[["b1", "b2"]][::-1], obs=table[["age"]][::-1])
    a.write_h5ad("first.h5ad")
    b.write_h5ad("second.h5ad")
    mudata.MuData({"a": a, "b": b}).write("both.h5mu")
    for files in ("first.h5ad second.h5ad", "first.h5ad b.csv", "both.h5mu"):
        assert answer(files, "--covariates age") == RIGHT


def test_hidden_rows_and_columns():
    book = openpyxl.Workbook()
    book.active.append([])
    for row in [[*TABLE, "old", "older"], *([*row, 1, 2] for row in TABLE.to_numpy().tolist())]:
        book.active.append([None, *row])
    book.active.column_dimensions.group("I", "J", hidden=True)
    book.save("t.xlsx")
    assert answer("t.xlsx") == RIGHT
    with pytest.raises(pcca.InputError, match=r"hidden columns 'I', 'J'.*--hidden"):
        read_table("t.xlsx", Format())
    book.active.row_dimensions[3].hidden = True
    book.save("t.xlsx")
    with pytest.raises(pcca.InputError, match=r"1 hidden or filtered row .*--hidden"):
        fitted("t.xlsx")
    assert answer("t.xlsx", VIEWS + " --hidden read") == RIGHT
    shown = read_table("t.xlsx", Format(text=("id",), hidden="skip"))
    pd.testing.assert_frame_equal(shown, TABLE[1:].reset_index(drop=True), check_dtype=False)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12%", "-0.5 %", "NA", "100%"], [0.12, -0.005, np.nan, 1]),
        (["$1,200.50", "-$3", "($4.25)", "$ -5"], [1200.5, -3, -4.25, -5]),
        (["12,5 \u20ac", "1.200,00\u00a0\u20ac", "", "-3\u20ac"], [12.5, 1200, np.nan, -3]),
        (["12%", "0.5", "3%", "4%"], None),
        (["$1", "\u00a32", "$3", "$4"], None),
        (["1-5%", "5-10%", "1-5%", ">10%"], None),
    ],
)
def test_a_sign_throughout_a_column(cells, expected):
    pd.DataFrame({"id": ["s1", "s2", "s3", "s4"], "x": cells, "y": cells}).to_csv(
        "t.csv", index=False
    )
    table = read_table("t.csv", Format())
    assert table.y.tolist() == (pytest.approx(expected, nan_ok=True) if expected else cells)


def test_signs_in_a_header_or_in_only_some_pieces():
    TABLE[["a1", "a2"]].to_csv("t.csv", index=False, header=["25%", "75%"])
    assert list(read_table("t.csv", Format())) == ["25%", "75%"]
    Path("t.csv").write_text(lines("id,x", *(f"s{i},{i}{'%' * (i < 100)}" for i in range(150))))
    with pytest.raises(pcca.InputError, match="all or none"):
        list(read_batches("t.csv", Format(), 1))
