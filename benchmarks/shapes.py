"""Whole processes with default settings on shapes drawn at random, beside the peers.

Usage: shapes.py [SEED [COUNT]] [STUDY...]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import HERE, peer_python, run_named, show
from speed import COLD

MOST_CELLS, PATIENCE, FACTORS = 20_000_000, 120, 3
NUMBERS = [int(word) for word in sys.argv[1:] if word.isdigit()]


class Shape(NamedTuple):
    """The last view is of the `kind` named, and the others are Gaussian."""

    n_rows: int
    widths: tuple[int, ...]
    gaps: float = 0.0
    covariates: int = 2
    group: int = 1
    kind: str = "gaussian"

    def __str__(self):
        columns = self.widths if len(self.widths) < 3 else f"{len(self.widths)} x {self.widths[0]}"
        more = [f"{self.gaps:.0%} gaps"] * (self.gaps > 0) + ["groups"] * (self.group > 1)
        return ", ".join([f"{self.n_rows:,} x {columns}", *more, *{self.kind} - {"gaussian"}])


def drawn(rng):
    def between(low, high):
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    while True:
        n_rows, views, width = between(100, 100_000), between(2, 30), between(5, 5000)
        if n_rows * views * width <= MOST_CELLS:
            kind = rng.choice(["gaussian", "binary", "count"], p=[2 / 3, 1 / 6, 1 / 6])
            rest = 0.2 * (rng.random() < 1 / 3), between(1, 10), 4 if rng.random() < 1 / 4 else 1
            return Shape(n_rows, (width,) * views, *rest, str(kind))


def simulate(shape, rng):
    """Three shared factors, and one private to each view."""
    n, x = shape.n_rows, rng.standard_normal((shape.n_rows, shape.covariates))
    z, groups, views = rng.standard_normal((n, FACTORS)), np.arange(n) // shape.group, []
    for d in shape.widths:
        own = rng.standard_normal((groups.max() + 1, 1))[groups]
        views.append(np.hstack([z, own]) @ rng.normal(0, 0.5, (FACTORS + 1, d)))
        views[-1] += x @ rng.normal(0, 0.3, (shape.covariates, d))
    last = views.pop()
    views = [y + rng.standard_normal(y.shape) for y in views]
    if shape.kind == "count":
        views.append(rng.poisson(np.exp(1 + last / 2 + rng.normal(0, 0.5, (n, 1)))))
    else:
        noisy = last + rng.standard_normal(last.shape)
        views.append(noisy > 0 if shape.kind == "binary" else noisy)
    return [np.where(rng.random(y.shape) < shape.gaps, np.nan, y) for y in views], x, groups, z


def process(command, patience=PATIENCE):
    """Its seconds, and the last line that it printed; infinity if it was stopped, and NaN if it
    failed.
    """
    start = time.perf_counter()
    try:
        how = {"env": COLD, "cwd": HERE, "text": True, "capture_output": True, "check": True}
        output = subprocess.run(list(map(str, command)), timeout=patience, **how).stdout
    except subprocess.TimeoutExpired:
        return np.inf, ""
    except subprocess.CalledProcessError:
        return np.nan, ""
    return time.perf_counter() - start, output.splitlines()[-1]


def measured(shape, rng, peers=True):
    views, x, groups, z = simulate(shape, rng)
    with tempfile.TemporaryDirectory() as folder:
        path, row = Path(folder) / "data.npz", {"shape": str(shape)}
        np.savez(path, *views, x=x, groups=groups, z=z, kind=shape.kind)
        row["pcca"], line = process([sys.executable, HERE / "whole.py", "pcca", path])
        row |= json.loads(line or "{}")
        names = [f"v{m}" for m in range(len(views))]
        tables = [
            pd.DataFrame(y).add_prefix(f"{k}_")
            for k, y in zip([*names, "x"], [*views, x], strict=True)
        ]
        pd.concat(tables, axis=1).assign(family=groups).to_parquet(
            file := path.with_suffix(".parquet")
        )
        command = [sys.executable, "-m", "pcca", "fit", file, "--covariates=x_*"]
        command += [f"--view={k}={k}_*" for k in names] + ["--groups=family"] * (shape.group > 1)
        row["command"] = process(command)[0]
        least = PATIENCE
        for tool in ("mofapy2", "cca-zoo") if peers else ():
            # Only the faster one counts, so the second is stopped at the first's time.
            row[tool] = process([peer_python(), HERE / "whole.py", tool, path], least)[0]
            least = np.fmin(least, row[tool])
        least = (
            np.nan
            if np.isnan([row.get(tool, 0) for tool in ("mofapy2", "cca-zoo")]).all()
            else least
        )
    row |= {"peer": least, "ratio": row["pcca"] / least} if peers else {}
    print(row, file=sys.stderr, flush=True)
    return row


def random_shapes():
    seed, count = [*NUMBERS, *(0, 20)[len(NUMBERS) :]]
    rng = np.random.default_rng(seed)
    rows = [measured(shape, rng) for shape in [drawn(rng) for _ in range(count)]]
    slow = pd.DataFrame(rows).query("peer >= 3")
    ratios = np.log(slow[["pcca", "command"]].div(slow.peer, axis=0))
    python, command = np.exp(ratios.mean(skipna=False))
    show(
        f"Seconds. Of a peer's 3 or more, we take {python:.2f}, and {command:.2f} by command",
        rows,
    )


def named_shapes():
    shapes = [Shape(400, (50, 50)), Shape(10_000, (15, 15), 0.3), Shape(300, (10,) * 30)]
    shapes += [Shape(200, (2500, 2500), 0.3), Shape(5000, (1500, 1500))]
    show("Seconds", [measured(shape, np.random.default_rng(0)) for shape in shapes])


def growth():
    shapes = [Shape(n, (15, 15), gaps) for gaps in (0, 0.3) for n in (10_000, 100_000)]
    shapes += [Shape(200, (d, d)) for d in (2500, 25_000)] + [
        Shape(1000, (20,) * m) for m in (3, 30)
    ]
    show(
        "Ten times the size", [measured(shape, np.random.default_rng(0), False) for shape in shapes]
    )


if __name__ == "__main__":
    run_named([random_shapes, named_shapes, growth])
