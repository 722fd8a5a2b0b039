"""How these files were made, by the first release that wrote format 2 (0.2.0).

Never make them again: they stand for what users have saved. The data are those of format 1.
"""

import gzip
import json
import runpy
import tempfile
from pathlib import Path

import numpy as np

import pcca
import pcca.archive

HERE = Path(__file__).parent
FIRST = runpy.run_path(str(HERE.parent / "format-1" / "make.py"))
data, answers, facts = FIRST["data"], FIRST["answers"], FIRST["facts"]


def fits():
    few = {"n_components": 2, "options": pcca.Options(chains=2, warmup=50, draws=12)}
    views, x = data()
    curve = (x.age - 45) ** 2 / 100
    curved = {name: view + np.outer(curve, view.std()) for name, view in views.items()}
    yield "added-terms", pcca.fit(curved, x, groups=np.arange(120) // 3, **few)
    yield "gaps", pcca.fit(*data("abc", gaps=True), **few)
    ard = pcca.Prior(effects="ard")
    yield "cavi", pcca.fit(views, x, model="bpcca", method="cavi", prior=ard, level=0.8, **few)
    yield "gibbs", pcca.fit(views, x, model="gspcca", method="gibbs", **few)
    yield "formula", pcca.fit(views, x, model="ppcca", formula="poly(age, 2) + C(site)", **few)


def store(saved, name, rows):
    with tempfile.TemporaryDirectory() as folder:
        saved.save(path := Path(folder) / name, rows=rows)
        (HERE / f"{name}.nc.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))


def main():
    assert pcca.archive.FORMAT_VERSION == 2
    record = {}
    for name, fit in fits():
        store(fit, name, rows=name == "gaps")
        tables = {key: table.to_dict("split") for key, table in answers(fit).items()}
        record[name] = {"tables": tables, "facts": facts(fit)}
    (HERE / "answers.json.gz").write_bytes(gzip.compress(json.dumps(record).encode(), mtime=0))
    store(pcca.digest(*data()), "digest", rows=False)
    store(pcca.digest(*data(gaps=True)), "digest-gaps", rows=True)


if __name__ == "__main__":
    main()
