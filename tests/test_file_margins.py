"""Titles, headers and totals are set aside, and samples never are."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from file_cases import (
    NUMBERS,
    RIGHT,
    SAME,
    TABLE,
    WORDS,
    B,
    answer,
)

import pcca
from pcca.inputs.files import Format, read_table

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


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


@pytest.mark.parametrize("names", [range(3), [400.5, 401.0, 401.5], [2001, 2002, 2003]])
def test_numbers_as_names(names):
    TABLE[["a1", "a2", "b1"]].set_axis(names, axis=1).to_csv("t.csv", index=False)
    assert read_table("t.csv", Format()).shape == (60, 3)


@pytest.mark.parametrize("label", ["Overall mean", "Subtotal", "Std. dev."])
def test_files_and_tables_know_the_same_footers(label):
    table = TABLE.drop(columns="status").set_index("id")
    table.loc[label] = 30
    table.to_csv("t.csv")
    direct = pcca.fit(
        [table[["a1", "a2"]], table[["b1", "b2"]]], table[["age"]][:60], model="ppcca"
    )
    assert direct._layout.n_rows == answer("t.csv")[1] == 60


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


def test_a_title_as_wide_as_the_table_and_round_numbers_as_names():
    table = B.assign(id=WORDS).set_axis(["site", 20, 25], axis=1)
    Path("t.csv").write_text(table.to_csv(index=False))
    assert read_table("t.csv", Format()).shape == (60, 3)
    Path("t.csv").write_text("Project,Mice,Spring\n\n" + B.to_csv(index=False))
    assert list(read_table("t.csv", Format())) == list(B)
