"""What was saved in formats 2 to 5 opens whole. Never make the files in saved/ again."""

import gzip
import json
import runpy
from pathlib import Path

import pandas as pd
import pytest
from cases import fit, without_empty

import pcca

FOLDERS = {number: Path(__file__).parent / "saved" / f"format-{number}" for number in range(2, 6)}
MADE = {number: runpy.run_path(str(folder / "make.py")) for number, folder in FOLDERS.items()}
RECORDS = {
    (number, name): record
    for number, folder in FOLDERS.items()
    for name, record in json.loads(
        gzip.decompress((folder / "answers.json.gz").read_bytes())
    ).items()
}


def unpacked(number, name, folder):
    path = folder / f"{name}.nc"
    path.write_bytes(gzip.decompress((FOLDERS[number] / f"{name}.nc.gz").read_bytes()))
    return path


@pytest.mark.parametrize(("number", "name"), RECORDS)
def test_fits_keep_their_answers(number, name, tmp_path):
    result, record = pcca.load(unpacked(number, name, tmp_path)), RECORDS[number, name]
    assert MADE[number]["facts"](result) == record["facts"]
    assert result.settings["added_terms"] or name != "added-terms"
    tables = MADE[number]["answers"](result)
    for key, recorded in record["tables"].items():
        table = without_empty(tables[key], ["q_value"]) if number == 2 else tables[key]
        ours = pd.DataFrame(**table.to_dict("split"))
        # Draws and predictive limits are made anew from the seed, by this machine's LAPACK.
        pd.testing.assert_frame_equal(ours, pd.DataFrame(**recorded), rtol=1e-6, obj=key)


@pytest.mark.parametrize("number", FOLDERS)
@pytest.mark.parametrize("gaps", [False, True])
def test_digests_give_their_rows_estimates(number, gaps, tmp_path):
    saved = pcca.load_digest(unpacked(number, "digest-gaps" if gaps else "digest", tmp_path))
    fresh = pcca.digest(*MADE[number]["data"](gaps=gaps))
    assert saved.n_rows == fresh.n_rows
    ours, theirs = (fit(one, method="cavi", n_components=2).coefficients for one in (saved, fresh))
    pd.testing.assert_series_equal(ours.estimate, theirs.estimate, rtol=1e-3)
