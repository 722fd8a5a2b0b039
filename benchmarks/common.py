"""What the benchmarks share: real data, timing, and tables in Markdown."""

import os
import subprocess
import sys
import time
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parent
PEERS = ["mofapy2", "cca-zoo==4.0.1", "scikit-learn<1.9", "numpyro"]


def peer_python():
    """The peers' own environment, made on first use: cca-zoo needs an older scikit-learn."""
    folder = Path(os.environ.get("PCCA_PEERS", HERE.parent / ".venv-peers"))
    if not folder.exists():
        uv = HERE.parent / ".tools" / "bin" / "uv"
        subprocess.run([uv, "venv", "--python", sys.executable, folder], check=True)
        subprocess.run([uv, "pip", "install", "--python", folder, *PEERS], check=True)
    return folder / "bin" / "python"


def real_data(folder, name):
    """Views and covariates. benchmarks/README.md says where each data set comes from."""

    def read(file):
        how = {
            "index_col": 0,
            "keep_default_na": False,
            "na_values": ["", "NA"],
        }  # "None" is a level
        return pd.read_csv(Path(folder) / name / f"{file}.csv", **how)

    if name == "nutrimouse":
        return {view: read(view) for view in ("gene", "lipid")}, read("covariates")
    if name == "breast_tcga":
        views = {view: read(view) for view in ("mrna", "mirna", "protein")}
        return views, read("covariates")[["subtype"]]
    if name == "liver":
        given = read("treatment")[["Dose.Group", "Time.Group"]].astype("category")
        return {view: read(view) for view in ("gene", "clinic")}, given
    if name == "scmt":
        names = ("rna", "cpg_islands", "enhancers", "promoters")
        return {view: read(view) for view in names}, read("cells")[["culture"]]
    if name == "mite":
        table = read("environment")
        return {"species": read("species"), "soil": table.iloc[:, :2]}, table[["Shrub", "Topo"]]
    if name == "cll":
        return {view: read(view) for view in ("drugs", "mutations")}, read("patients")[["sex"]]
    if name == "finland_johansen":
        table = read("design").astype({"season": "category"})
        return {"change": table.iloc[:, :4], "level": table.iloc[:, 4:8]}, table.iloc[:, 8:]
    file, first, second, covariates = {
        "rohwer": ("rohwer", "SAT PPVT Raven", "n s ns na ss", "SES"),
        "mmreg": ("mmreg", "Control Concept Motivation", "Read Write Math Science Sex", ""),
        "nhanes_adults": (
            "nhanes",
            "Weight Height BMI",
            "Pulse BPSysAve BPDiaAve DirectChol TotChol",
            "Age Gender Race1",
        ),
    }[name]
    table = read(file)
    return {"a": table[first.split()], "b": table[second.split()]}, table[covariates.split()]


def halves(views, x, seed):
    """Two (views, covariates), each with half of the rows that have the covariates."""
    x = x.dropna()
    parts = np.array_split(np.random.default_rng(seed).permutation(len(x)), 2)
    labels = [x.index[np.sort(part)] for part in parts]
    return [({k: v.reindex(own) for k, v in views.items()}, x.loc[own]) for own in labels]


def seeds(*settings, runs):
    """Different data sets for each setting, and the same ones on every run."""
    first = zlib.crc32(repr(settings).encode())
    return range(first, first + runs)


def best_time(function, repeats=3):
    """The shortest of several runs, in seconds, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def show(title, rows):
    """Print a list of dicts as a Markdown table."""

    def cell(value):
        return f"{value:.3g}" if isinstance(value, float) else str(value)

    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [
        columns,
        ["---"] * len(columns),
        *([cell(r.get(c, "")) for c in columns] for r in rows),
    ]
    print(f"\n{title}\n", *("| " + " | ".join(line) + " |" for line in lines), sep="\n", flush=True)


def run_named(studies):
    """Run the studies named on the command line, or all of them."""
    by_name = {study.__name__: study for study in studies}
    for name in [word for word in sys.argv[1:] if word in by_name] or by_name:
        by_name[name]()
