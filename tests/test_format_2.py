"""What release 0.2.0 saved opens whole. Never make the files in saved/ again."""

import gzip
import json
import runpy
from pathlib import Path

import pandas as pd
import pytest
from cases import fit, without_empty

import pcca

SAVED = Path(__file__).parent / "saved" / "format-2"
MADE = runpy.run_path(str(SAVED / "make.py"))
RECORD = json.loads(gzip.decompress((SAVED / "answers.json.gz").read_bytes()))


def unpacked(name, folder):
    path = folder / f"{name}.nc"
    path.write_bytes(gzip.decompress((SAVED / f"{name}.nc.gz").read_bytes()))
    return path


@pytest.mark.parametrize("name", RECORD)
def test_fits_keep_their_answers(name, tmp_path):
    result = pcca.load(unpacked(name, tmp_path))
    assert MADE["facts"](result) == RECORD[name]["facts"]
    assert result.settings["added_terms"] or name != "added-terms"
    tables = MADE["answers"](result)
    for key, recorded in RECORD[name]["tables"].items():
        ours = pd.DataFrame(**without_empty(tables[key], ["q_value"]).to_dict("split"))
        # Draws and predictive limits are made anew from the seed, by this machine's LAPACK.
        pd.testing.assert_frame_equal(ours, pd.DataFrame(**recorded), rtol=1e-6, obj=key)


@pytest.mark.parametrize("gaps", [False, True])
def test_digests_give_their_rows_estimates(gaps, tmp_path):
    saved = pcca.load_digest(unpacked("digest-gaps" if gaps else "digest", tmp_path))
    fresh = pcca.digest(*MADE["data"](gaps=gaps))
    assert saved.n_rows == fresh.n_rows
    ours, theirs = (fit(one, method="cavi", n_components=2).coefficients for one in (saved, fresh))
    pd.testing.assert_series_equal(ours.estimate, theirs.estimate, rtol=1e-3)
