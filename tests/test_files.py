"""One data set, saved in many ways, gives one answer or a refusal that names the remedy."""

import gzip
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import pcca
from pcca.cli import fit as command
from pcca.cli import inputs, main
from pcca.cli.parser import build_parser
from pcca.inputs.files import Format, read_batches, read_table

FILES = Path(__file__).parent / "files"
VIEWS = "--view a=a1,a2 --view b=b1,b2 --covariates age"
TEXT = (FILES / "clean.csv").read_text()
HEAD, *LINES = TEXT.splitlines()
TABLE = pd.read_csv(FILES / "clean.csv", dtype={"id": str})
A, B = TABLE[["id", "age", "a1", "a2"]], TABLE[["id", "b1", "b2"]][::-1]
RIGHT = (0.6723, 60)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fitted(files, flags=VIEWS):
    paths = [str(FILES / name if (FILES / name).exists() else name) for name in files.split()]
    args = build_parser().parse_args(["fit", *paths, *flags.split(), "--model=ppcca", "--quiet"])
    return command.fit(**inputs.fit_arguments(args)[0])


def answer(files, flags=VIEWS):
    fit = fitted(files, flags)
    return round(fit.correlations.estimate[0], 4), fit._layout.n_rows


def lines(*parts):
    return "\n".join(parts) + "\n"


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


SAME = {
    "comments": lines("# a, b, c, d, e, f, g", HEAD, "# checked", *LINES[:9], "#x,1", *LINES[9:]),
    "long comments": lines(*["# a long licence, of many lines"] * 300, HEAD, *LINES),
    "a header after #": lines("# made by a script", f"#{HEAD}", *LINES),
    "units": lines(HEAD, ",years,,mm,mm,kg/m2,%", *LINES),
    "types": lines(HEAD, "#q2:types,numeric,categorical" + ",numeric" * 4, *LINES),
    "types and units": lines(HEAD, "<chr>" + ",<dbl>" * 6, "unit,y,-,mm,mm,g,g", *LINES),
    "group names": lines("who,who,who,a,a,b,b", HEAD, *LINES),
    "mixed line ends": TEXT.replace("\n", "\r\n", 9).replace("\n040", "\r040"),
    "a fence and a source": lines("```csv", HEAD, *LINES, "Source: a survey, 2020", "```"),
    "a repeated header": lines(HEAD, *LINES[:9], HEAD, *LINES[9:]),
    "a separator after the data only": lines(HEAD, *(f"{line}," for line in LINES)),
    "spaces": TEXT.replace(",", "  "),
    "row numbers": TABLE.to_csv(),
    "a subtotal": lines(HEAD, *LINES[:9], "Subtotal,400,,200,200,200,200", *LINES[9:]),
    "describe": TEXT + TABLE.describe().reindex(columns=TABLE.columns[1:]).to_csv(header=False),
    "a total in German": TEXT + "Summe,2958,,1329.016,1356.914,1324.360,1342.525\n",
    "a mean without a name": TEXT + ",49.3,,22.15,22.615,22.073,22.375\n",
    "SD alone": TEXT + "SD,18.349,,1.394,1.284,1.399,1.259\n",
}


@pytest.mark.parametrize("name", SAME)
def test_what_surrounds_the_samples(name):
    Path("t.csv").write_bytes(SAME[name].encode())
    pd.testing.assert_frame_equal(
        read_table("t.csv", Format(text=("id",))), TABLE, check_dtype=False
    )


@pytest.mark.parametrize("last", ["SD", "Max", "NA"])
def test_a_sample_named_like_a_statistic_stays(last):
    TABLE.replace({"id": {"060": last}}).to_csv("t.csv", index=False)
    assert answer("t.csv") == RIGHT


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


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("Year,2021\nWave,3\n" + B.to_csv(index=False), ["id", "b1", "b2"]),
        (B.set_index("id").rename_axis(None).b1.to_csv(), ["column1", "b1"]),
        (B.to_csv(index=False, header=["id", "", "b2"]), ["id", "column2", "b2"]),
    ],
    ids=range(3),
)
def test_narrow_files(content, names):
    Path("t.csv").write_text(content)
    table = read_table("t.csv", Format())
    assert (list(table), len(table)) == (names, 60)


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


@pytest.mark.parametrize("names", [range(3), [400.5, 401.0, 401.5], [2001, 2002, 2003]])
def test_numbers_as_names(names):
    TABLE[["a1", "a2", "b1"]].set_axis(names, axis=1).to_csv("t.csv", index=False)
    assert read_table("t.csv", Format()).shape == (60, 3)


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


def test_layouts_of_one_file_and_of_both():
    wide = TABLE.drop(columns="status").set_index("id")
    wide.T.to_csv("turned.csv")
    wide.reset_index().melt(["id", "age"]).to_csv("long.csv", index=False)
    assert answer("turned.csv") == answer("long.csv") == RIGHT
    A.set_index("id").T.rename_axis("gene").to_csv("first.csv")
    B.set_index("id").T.rename_axis("protein").to_csv("second.csv")
    assert answer("first.csv second.csv") == RIGHT


def test_ids_are_not_row_numbers_or_a_shared_category():
    A.assign(site="x").iloc[:, ::-1].to_csv("first.csv", index=False)
    B.assign(site="x").iloc[:, ::-1].to_csv("second.csv", index=False)
    assert answer("first.csv second.csv") == RIGHT
    A.assign(id=range(1, 61)).to_csv("first.csv", index=False)
    B.drop(columns="id").reset_index(drop=True).to_csv("second.csv")
    with pytest.raises(pcca.InputError, match="--id"):
        fitted("first.csv second.csv")
    A.drop(columns="id")[1:].reset_index(drop=True).to_csv("first.csv")
    with pytest.raises(pcca.InputError, match="--id"):
        fitted("first.csv second.csv")


def test_the_id_may_be_the_time():
    days = dict(zip(TABLE.id, pd.date_range("2020-01-01", periods=60), strict=True))
    A.assign(id=A.id.map(days)).to_excel("first.xlsx", index=False)
    B.assign(id=B.id.map(days)).to_parquet("second.parquet")
    assert answer("first.xlsx second.parquet", VIEWS + " --time id") == RIGHT


def test_a_counter_with_a_name_is_no_id_either():
    A.reset_index().to_csv("first.csv", index=False)
    B.reset_index(drop=True).reset_index().to_csv("second.csv", index=False)
    assert answer("first.csv second.csv") == RIGHT
    A.assign(visit_id=A.id[::-1].to_numpy()).iloc[:, ::-1].to_csv("first.csv", index=False)
    with pytest.raises(pcca.InputError, match="--id"):
        fitted("first.csv b_other_id_name.csv")
    assert answer("first.csv b_other_id_name.csv", VIEWS + " --id id") == RIGHT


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


@pytest.mark.parametrize("label", ["Overall mean", "Subtotal", "Std. dev."])
def test_files_and_tables_know_the_same_footers(label):
    table = TABLE.drop(columns="status").set_index("id")
    table.loc[label] = 30
    table.to_csv("t.csv")
    direct = pcca.fit(
        [table[["a1", "a2"]], table[["b1", "b2"]]], table[["age"]][:60], model="ppcca"
    )
    assert direct._layout.n_rows == answer("t.csv")[1] == 60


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


WORDS = [a + b for a in ("Al", "Be", "Co", "Da", "Er", "Fi") for b in "abcdefghij"]
NUMBERS = TABLE.drop(columns="status").set_index("id")


def both_ways(table):
    """The rows that a fit keeps of a file, and of the table itself."""
    table.rename_axis("id").to_csv("t.csv")
    direct = pcca.fit([table[["a1", "a2"]], table[["b1", "b2"]]], model="ppcca")
    return len(read_table("t.csv", Format())), direct.n_rows


def test_subtotals_and_a_total_on_top_are_set_aside():
    def total(rows, name):
        return rows.sum().to_frame(name).T

    thirds = {name: NUMBERS[20 * i : 20 * i + 20] for i, name in enumerate(WORDS[:3])}
    parts = [x for name, rows in thirds.items() for x in (rows, total(rows, f"{name} Total"))]
    assert both_ways(pd.concat([*parts, total(NUMBERS, "Grand Total")])) == (60, 60)
    assert both_ways(pd.concat([total(NUMBERS, "Insgesamt"), NUMBERS.set_axis(WORDS)])) == (60, 60)
    footer = NUMBERS.agg(["sum", "mean"]).set_axis(["Summe", "Mittelwert"])
    assert both_ways(pd.concat([NUMBERS.set_axis(WORDS), footer])) == (60, 60)


@pytest.mark.parametrize("last", [["pilot"], ["SD", "TN"], ["Max"], ["Control", "Pond", "Lake"]])
@pytest.mark.parametrize("chances", [[0.7, 0.3], [0.05, 0.1, 0.25, 0.45, 0.15]])
def test_samples_of_discrete_data_are_no_summaries(last, chances):
    for seed in range(3):
        cells = np.random.default_rng(seed).choice(len(chances), NUMBERS.shape, p=chances)
        table = pd.DataFrame(cells, [*NUMBERS.index[: -len(last)], *last], NUMBERS.columns)
        assert both_ways(table) == (60, 60)


def test_a_company_named_total_and_a_last_group_without_figures_stay():
    assert both_ways(NUMBERS.set_axis([*WORDS[:20], "Total", *WORDS[21:]])) == (60, 60)
    NUMBERS.gt(22).astype(int).set_axis(["T1"] * 50 + ["Control"] * 10).to_csv("t.csv")
    assert len(read_table("t.csv", Format())) == 60


def test_the_column_that_pairs_the_rows_is_found_or_asked_for():
    def save(change, **how):
        change(A).to_csv("first.csv", **how)
        change(B).to_csv("second.csv", **how)

    save(lambda t: t.rename(columns={"id": "strain"}).assign(run_id=range(1, 61)), index=False)
    assert answer("first.csv second.csv") == RIGHT
    save(lambda t: t.assign(run_id=WORDS), index=False)
    with pytest.raises(pcca.InputError, match="'id', 'run_id' would join the files differently"):
        fitted("first.csv second.csv")
    save(lambda t: t.assign(SEQN=t.id.astype(int) + 100).iloc[:, 1:].reset_index(drop=True))
    assert answer("first.csv second.csv", "--covariates age") == RIGHT


def test_ids_that_one_table_tells_apart_are_not_merged():
    table = NUMBERS.set_axis([f"1.{k}" for k in range(1, 61)])
    views = [table[["a1", "a2"]].drop("1.10"), table[["b1", "b2"]].drop("1.1")]
    assert pcca.fit(views, model="ppcca", missing="drop").n_rows == 58


def test_a_title_as_wide_as_the_table_and_round_numbers_as_names():
    table = B.assign(id=WORDS).set_axis(["site", 20, 25], axis=1)
    Path("t.csv").write_text(table.to_csv(index=False))
    assert read_table("t.csv", Format()).shape == (60, 3)
    Path("t.csv").write_text("Project,Mice,Spring\n\n" + B.to_csv(index=False))
    assert list(read_table("t.csv", Format())) == list(B)
