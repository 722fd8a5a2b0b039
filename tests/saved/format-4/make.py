"""How these files were made, by the first release that wrote format 4 (0.4.0).

Never make them again: they stand for what users have saved. The data are those of format 1.
"""

import runpy
from pathlib import Path

import pcca
import pcca.archive

HERE = Path(__file__).parent
THIRD = runpy.run_path(str(HERE.parent / "format-3" / "make.py"))
data, facts, answers = THIRD["data"], THIRD["facts"], THIRD["answers"]


def fits():
    few = {"n_components": 2, "options": pcca.Options(draws=12)}
    views, x = data()
    yield "default", pcca.fit(views, x, **few)
    views["b"].loc[x.age < x.age.quantile(0.7), "b0"] = None
    yield "scarce", pcca.fit(views, x, **few)


if __name__ == "__main__":
    assert pcca.archive.FORMAT_VERSION == 4
    THIRD["write"](HERE, fits())
