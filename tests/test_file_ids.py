"""Finding each file's ids, whatever its layout."""

import pandas as pd
import pytest
from file_cases import (
    NUMBERS,
    RIGHT,
    TABLE,
    VIEWS,
    WORDS,
    A,
    B,
    answer,
    fitted,
)

import pcca

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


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
