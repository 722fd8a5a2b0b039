"""Time and memory of large data, and of all that follows a fit.    Usage: speed.py [STUDY...]"""

import multiprocessing
import os
import signal
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from common import best_time, run_named, show
from peer import megabytes

import pcca

CACHE = tempfile.TemporaryDirectory()
# Every tool gets Python's bytecode cache, as an installed one has.
COLD = {k: v for k, v in os.environ.items() if "JAX" not in k and k != "PYTHONDONTWRITEBYTECODE"}
COLD["XDG_CACHE_HOME"] = CACHE.name
VIEWS, COVARIATES = {view: [f"{view}{j}" for j in range(9)] for view in "ab"}, ["x0", "x1"]
ROW_GROUP = 250_000


def simulate(n_rows, width, seed=0, gaps=0.0):
    """Three shared factors and two covariates. The seed changes only the rows."""
    weights = np.random.default_rng(0).normal(0, 0.5, (2, 5, width))
    rng = np.random.default_rng(seed + 1)
    causes = rng.standard_normal((n_rows, 5))
    views = [causes @ w + rng.standard_normal((n_rows, width)) for w in weights]
    for y in views if gaps else ():
        y[rng.random(y.shape) < gaps] = np.nan
    return dict(zip("ab", views, strict=True)), causes[:, 3:]


def apart(function, *arguments):
    """In a fresh process, so that the peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def timed(function):
    """Its result, its CPU seconds, and the most of them for which Ctrl-C would have to wait."""
    heard = [time.process_time()]
    signal.signal(signal.SIGALRM, lambda *_: heard.append(time.process_time()))
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    try:
        result = function()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    heard.append(time.process_time())
    return result, heard[-1] - heard[0], float(np.diff(heard).max())


def _operations(n_rows, width, gaps):
    (views, x), (new, new_x) = (simulate(n_rows, width, seed, gaps) for seed in (0, 1))
    row, waits = {"data": f"{n_rows:,} x {width:,}" + f", {gaps:.0%} gaps" * (gaps > 0)}, {}

    def measure(name, function):
        result, row[name], waits[name] = timed(function)
        return result

    with tempfile.TemporaryDirectory() as folder:
        fit = measure("fit", lambda: pcca.fit(views, x, progress=False))
        measure("summary", fit.summary)
        measure("transform", lambda: fit.transform(new, new_x))
        measure("predict", lambda: fit.predict({"a": new["a"]}, new_x))
        measure("impute", lambda: fit.impute(new, new_x))
        measure("save", lambda: fit.save(f"{folder}/fit.nc"))
        measure("load", lambda: pcca.load(f"{folder}/fit.nc"))
        measure("report", lambda: fit.report(f"{folder}/report.html"))
        measure("digest", lambda: pcca.digest(views, x, progress=False))
        row["saved MB"] = os.path.getsize(f"{folder}/fit.nc") / 1e6
    worst = max(waits, key=waits.get)
    return row | {"peak MB": round(megabytes("VmHWM")), "Ctrl-C": f"{waits[worst]:.2f} ({worst})"}


def operations():
    shapes = [(400, 50, 0), (10_000, 15, 0.3), (100_000, 50, 0), (5000, 1500, 0), (200, 25_000, 0)]
    rows = [apart(_operations, *shape) for shape in shapes]
    show("CPU seconds, for two views. A first use includes its imports", rows)


def _seconds(work, function):
    _, seconds, wait = timed(function)
    return {"work": work, "CPU seconds": seconds, "Ctrl-C": wait}


def _compare(n_rows, width):
    data, how = simulate(n_rows, width), {"methods": ["cavi", "gibbs"], "progress": False}
    return _seconds(f"compare, {n_rows:,} x {width}", lambda: pcca.compare(*data, **how))


def _flow(count, length, conditional):
    groups = dict(enumerate(np.random.default_rng(0).standard_normal((count, length, 3))))
    work = f"flow, {count} groups of {length:,} steps" + ", conditional" * conditional
    how = {"lags": 2, "conditional": conditional, "progress": False}
    return _seconds(work, lambda: pcca.flow_network({f"g{k}": v for k, v in groups.items()}, **how))


def compare_and_flow():
    rows = [apart(_compare, *shape) for shape in [(400, 10), (20_000, 50)]]
    networks = [(2, 500, False), (2, 100_000, False), (50, 2000, False), (50, 2000, True)]
    rows += [apart(_flow, *network) for network in networks]
    show("Coordinate ascent beside Gibbs; networks with 3 channels a group and 2 lags", rows)


def _sites(count):
    views, _ = simulate(10_000, 15)
    site = pd.DataFrame({"site": pd.Categorical(np.arange(10_000) % count)})
    row = _seconds(f"{count} sites", lambda: pcca.fit(views, site, progress=False).summary())
    return row | {"peak MB": round(megabytes("VmHWM"))}


def sites():
    show("10,000 x (15, 15) with a category", [apart(_sites, count) for count in (30, 300)])


def _in_memory():
    views, x = simulate(1_000_000, 100)
    before = megabytes("VmRSS")
    seconds = best_time(lambda: pcca.fit(views, x, progress=False).summary(), 1)[0]
    extra, table = megabytes("VmHWM") - before, np.hstack([*views.values(), x])
    product = best_time(lambda: table.T @ table, 2)[0]
    return {"seconds": seconds, "A.T @ A, s": product, "MB beyond input": round(extra)}


def in_memory():
    show("1,000,000 x 100 in memory, through the summary", [apart(_in_memory)])


def _write(path, n_rows):
    names = [*VIEWS["a"], *VIEWS["b"], *COVARIATES]
    schema = pa.schema(dict.fromkeys(names, pa.float64()))
    with pq.ParquetWriter(path, schema, use_dictionary=False) as file:
        for seed in range(n_rows // ROW_GROUP):
            views, x = simulate(ROW_GROUP, 9, seed)
            file.write_table(pa.table(list(np.hstack([*views.values(), x]).T), names))


def _streamed(data):
    start = time.perf_counter()
    fit = pcca.fit(pcca.digest(data, COVARIATES, views=VIEWS, progress=False), progress=False)
    fit.summary()
    row = {"rows": f"{fit.n_rows:,}", "seconds": time.perf_counter() - start}
    answer = pd.concat([fit.tests.correlation, fit.coefficients.estimate]).to_numpy()
    return row | {"shared": fit.n_shared}, answer


def _alone(path):
    row, answer = _streamed(path)
    return row | {"CPU seconds": time.process_time(), "peak MB": round(megabytes("VmHWM"))}, answer


def _die_once(part, marker, partition_info=None):
    if partition_info["number"] == 20 and not marker.exists():
        marker.touch()
        os._exit(1)
    return part


def _on_cluster(path):
    import dask.dataframe as dd
    from dask.distributed import Client, LocalCluster

    how = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": path.parent}
    with LocalCluster(n_workers=2, threads_per_worker=1, **how) as cluster, Client(cluster):
        frame, marker = dd.read_parquet(path, split_row_groups=True), path.with_name("died")
        found = {"Dask": _streamed(frame)}
        frame = frame.map_partitions(_die_once, marker, meta=frame._meta)
        found["Dask, a worker killed"] = _streamed(frame)
    assert marker.exists()
    return found


def streaming():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.parquet"
        for n_rows in (1_000_000, 10_000_000):
            _write(path, n_rows)
            row, answer = apart(_alone, path)
            rows.append({"by": "one process", **row})
        for by, (row, own) in _on_cluster(path).items():
            rows.append({"by": by, **row, "largest difference": np.abs(own - answer).max()})
    show("20 columns from Parquet, through the summary", rows)


if __name__ == "__main__":
    run_named([operations, compare_and_flow, sites, in_memory, streaming])
