"""How these files were made, by the first release that wrote format 5 (0.5.0).

Never make them again: they stand for what users have saved. The data are those of format 1.
"""

import runpy
import tempfile
import warnings
from pathlib import Path

import pcca
import pcca.archive

HERE = Path(__file__).parent
THIRD = runpy.run_path(str(HERE.parent / "format-3" / "make.py"))
data, facts, tables = THIRD["data"], THIRD["facts"], THIRD["answers"]


def answers(fit):
    return tables(fit) | {"checks": fit.checks}


def without_rows(fit):
    """Such a file predicts otherwise than the fit did, and it is the file's answers that count."""
    with tempfile.TemporaryDirectory() as folder:
        fit.save(path := Path(folder) / "fit.nc")
        return pcca.load(path)


def fits():
    few = {"n_components": 2, "options": pcca.Options(draws=12)}
    views, x = data()
    yield "default", without_rows(pcca.fit(views, x, **few))
    yield "gaps", pcca.fit(*data("abc", gaps=True), time=True, **few)
    views["a"].iloc[3] *= 30
    yield "checked", without_rows(pcca.fit(views, x, **few))


if __name__ == "__main__":
    assert pcca.archive.FORMAT_VERSION == 5
    warnings.simplefilter("ignore", pcca.CheckWarning)
    THIRD["write"].__globals__["answers"] = answers
    THIRD["write"](HERE, fits())
