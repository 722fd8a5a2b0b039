"""Time, memory and accuracy beside the peers.    Usage: speed.py [STUDY...]"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from common import HERE, best_time, peer_python, run_named, show

from pcca.models.simulate import Case, model_selection

SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(SCRATCH.name)
# Every tool gets Python's bytecode cache, as an installed one has.
COLD = {k: v for k, v in os.environ.items() if "JAX" not in k and k != "PYTHONDONTWRITEBYTECODE"}
COLD["XDG_CACHE_HOME"] = SCRATCH.name


def simulate(n_rows, width, seed=0):
    return model_selection(Case((width, width), 5, 5, 10), n_rows, seed)


def saved(n_rows, width):
    simulation, path = simulate(n_rows, width), FOLDER / "data.npz"
    (a, b), (w_a, w_b) = simulation.views, simulation.loadings
    np.savez(path, a=a, b=b, x=simulation.covariates, cross=w_a @ w_b[:200].T)
    return path


def process(*command):
    """A fresh process's seconds and output."""
    run = {
        "env": COLD,
        "cwd": HERE,
        "check": True,
        "text": True,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
    }
    seconds, result = best_time(lambda: subprocess.run(list(map(str, command)), **run), 1)
    return seconds, result.stdout


def tool(name, path, repeats):
    python = sys.executable if name.startswith("pcca") else peer_python()
    seconds, output = process(python, HERE / "peer.py", name, path, repeats)
    return seconds, json.loads(output.splitlines()[-1])


def peers():
    rows = []
    for n_rows, width in [(400, 50), (20_000, 100), (200, 2000)]:
        path, small = saved(n_rows, width), width == 50
        repeats = {"pcca": 7, "cca-zoo GFA": 3 if small else 1, "mofapy2": 3 if small else 1}
        results = {name: tool(name, path, count)[1] for name, count in repeats.items()}
        for name, result in results.items():
            ratio = result["warm, s"] / results["pcca"]["warm, s"]
            rows.append(
                {"data": f"{n_rows:,} x {width:,}", "tool": name, **result, "times ours": ratio}
            )
    show("Five shared dimensions, K = 10; error is that of the cross-covariance", rows)


def startup():
    path, simulation = saved(400, 50), simulate(400, 50)
    blocks = zip("abx", [*simulation.views, simulation.covariates], strict=True)
    pd.concat([pd.DataFrame(v).add_prefix(k) for k, v in blocks], axis=1).to_csv(
        FOLDER / "data.csv", index=False
    )
    command = [
        sys.executable,
        "-m",
        "pcca",
        "fit",
        FOLDER / "data.csv",
        "--view=a=a*",
        "--view=b=b*",
        "--covariates=x*",
    ]
    scripts = {"cca-zoo GFA": "cca-zoo GFA", "mofapy2": "mofapy2", "pcca.fit": "pcca, default"}
    times = {k: min(tool(name, path, 1)[0] for _ in range(3)) for k, name in scripts.items()}
    times["pcca fit"] = min(process(*command)[0] for _ in range(3))
    times["pcca --help"] = process(sys.executable, "-m", "pcca", "--help")[0]
    rows = [
        {"whole process": k, "seconds": v, "times cca-zoo": v / times["cca-zoo GFA"]}
        for k, v in times.items()
    ]
    show("Start-up, 400 x 50", rows)


_MEASURE = """
import json, sys, time
import numpy as np, pcca, pcca.fitting, pcca.inputs.files
from peer import megabytes

def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start

settings = dict(model="gspcca", method="cavi", n_components=10, progress=False)
"""
_IN_MEMORY = """
table = np.load(sys.argv[1])
before = megabytes("VmRSS")
def fit():
    return pcca.fit([table[:, :100], table[:, 100:200]], table[:, 200:], **settings).n_shared
(_, first), (shared, warm) = timed(fit), timed(fit)
extra = megabytes("VmHWM") - before
views = [table[:, :100], table[:, 100:200]]
default = timed(lambda: pcca.fit(views, table[:, 200:], progress=False).summary())[1]
product = min(timed(lambda: table.T @ table)[1] for _ in range(2))
print(json.dumps({"first, s": first, "warm, s": warm, "A.T @ A, s": product,
                  "ratio": warm / product, "default with summary, ratio": default / product,
                  "MB beyond input": extra, "shared": shared}))
"""
_FROM_FILE = """
names = lambda prefix, count: [f"{prefix}{j}" for j in range(count)]
digest = lambda: pcca.digest(sys.argv[1], names("x", 5), views={v: names(v, 100) for v in "ab"})
shared, seconds = timed(lambda: pcca.fit(digest(), **settings).n_shared)
print(json.dumps({"seconds": seconds, "peak MB": round(megabytes("VmHWM")), "shared": shared}))
"""


def large():
    def measured(code, path):
        return json.loads(process(sys.executable, "-c", _MEASURE + code, path)[1])

    simulation = simulate(1_000_000, 100)
    table = np.hstack([*simulation.views, simulation.covariates])
    np.save(FOLDER / "table.npy", table)
    show("1,000,000 x 100 in memory", [measured(_IN_MEMORY, FOLDER / "table.npy")])

    names, rows = (
        [f"{v}{j}" for v, n in zip("abx", (100, 100, 5), strict=True) for j in range(n)],
        [],
    )
    for n_rows in (100_000, 1_000_000):
        columns = pa.table(dict(zip(names, table[:n_rows].T, strict=True)))
        pq.write_table(columns, FOLDER / "table.parquet", use_dictionary=False, compression=None)
        rows.append({"rows": f"{n_rows:,}", **measured(_FROM_FILE, FOLDER / "table.parquet")})
    show("From Parquet, 100 columns a view", rows)

    path = saved(200, 50_000)
    show(
        "200 x 50,000",
        [{"tool": name, **tool(name, path, 1)[1]} for name in ("pcca", "pcca, default")],
    )


if __name__ == "__main__":
    run_named([peers, startup, large])
