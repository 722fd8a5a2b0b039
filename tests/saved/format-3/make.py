"""How these files were made, by the first release that wrote format 3 (0.3.0).

Never make them again: they stand for what users have saved. The data are those of format 1.
"""

import gzip
import json
import runpy
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import pcca
import pcca.archive

HERE = Path(__file__).parent
FIRST = runpy.run_path(str(HERE.parent / "format-1" / "make.py"))
data, facts = FIRST["data"], FIRST["facts"]


def linked():
    """View a as calls of 0 and 1, and b as counts."""
    views, x = data()
    a, b = ((view - view.mean()) / view.std() for view in views.values())
    return {"a": 1 * (a > 0), "b": np.exp(2 + b / 2).round()}, x


def answers(fit):
    """All that a user can read from a fit, as tables."""
    if "count" not in fit.settings["likelihood"].values():
        return FIRST["answers"](fit) | {"components": fit.components}
    views, x = linked()
    views, x = {name: view[:4] for name, view in views.items()}, x[:4]
    out = {name: getattr(fit, name) for name in [*FIRST["TABLES"], "components"]}
    out |= {"transform": fit.transform(views, x), "score": pd.DataFrame([fit.score(views, x)])}
    return out | {"predict": fit.predict({"a": views["a"]}, x)["b"]}


def fits():
    few = {"n_components": 2, "options": pcca.Options(chains=2, warmup=50, draws=12)}
    views, x = data()
    yield "default", pcca.fit(views, x, **few)
    yield "gaps", pcca.fit(*data("abc", gaps=True), **few)
    yield "linked", pcca.fit(*linked(), likelihood={"a": "binary", "b": "count"}, **few)
    yield "sparse", pcca.fit(views, x, sparse=True, **few)
    known = pcca.Prior(effects={("a", "a0", "age"): (0.1, 0.05)})
    yield "known-effect", pcca.fit(views, x, model="gspcca", method="gibbs", prior=known, **few)


def store(saved, target, name, rows):
    with tempfile.TemporaryDirectory() as folder:
        saved.save(path := Path(folder) / name, rows=rows)
        (target / f"{name}.nc.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))


def write(target, named):
    record = {}
    for name, fit in named:
        store(fit, target, name, rows=name == "gaps")
        tables = {key: table.to_dict("split") for key, table in answers(fit).items()}
        record[name] = {"tables": tables, "facts": facts(fit)}
    (target / "answers.json.gz").write_bytes(gzip.compress(json.dumps(record).encode(), mtime=0))
    store(pcca.digest(*data()), target, "digest", rows=False)
    store(pcca.digest(*data(gaps=True)), target, "digest-gaps", rows=True)


if __name__ == "__main__":
    assert pcca.archive.FORMAT_VERSION == 3
    write(HERE, fits())
