"""Data in pieces give what data in memory give."""

import os
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from cases import assert_same, fit, low
from hypothesis import given
from hypothesis import strategies as st

import pcca
from pcca.cli import main
from pcca.inference import cavi, digest
from pcca.models.priors import default_hyper
from pcca.models.simulate import Case, model_selection

VIEWS = {"a": [f"a{j}" for j in range(5)], "b": [f"b{j}" for j in range(4)]}
COVARIATES = ["age", "site"]


def big_table(missing=0.0):
    """Means of 1e9, and a reference category that turns up only in the last rows."""
    views, x = low(600, missing=missing)
    site = np.where(np.arange(600) < 500, np.resize(["north", "south"], 600), "east")
    return pd.concat([views["a"] + 1e9, views["b"], x.assign(site=site)], axis=1).reset_index(
        drop=True
    )


def in_memory(table, **keywords):
    return fit(
        {name: table[columns] for name, columns in VIEWS.items()}, table[COVARIATES], **keywords
    )


def pieces(table, size):
    return (table[start : start + size] for start in range(0, len(table), size))


@given(cuts=st.lists(st.integers(1, 59), max_size=8, unique=True), offset=st.sampled_from([0, 1e9]))
def test_digests_merge_exactly(cuts, offset):
    small = np.random.default_rng(0).integers(-1000, 1000, (60, 4)) / 64
    parts = [digest.digest([part]) for part in np.split(small + offset, sorted(cuts))]
    while len(parts) > 1:
        parts = [digest.combine(parts.pop(), parts.pop(0)), *parts]
    data, mean = digest.stand_in(parts[0], 0, [4])
    np.testing.assert_allclose(data.ys[0].T @ data.ys[0], 59 * np.cov(small.T), rtol=1e-11)
    np.testing.assert_allclose(mean, small.mean(axis=0) + offset, rtol=1e-15, atol=1e-13)


@pytest.mark.parametrize("source", ["frames", "pairs", "parquet", "csv", "memmap"])
def test_streams_equal_memory(source, tmp_path, monkeypatch):
    monkeypatch.setattr("pcca.streaming.CELLS_A_BATCH", 1000)
    table = big_table()
    expected = in_memory(table)
    if source == "memmap":
        np.save(tmp_path / "a.npy", table[VIEWS["a"]])
        views = {"a": np.load(tmp_path / "a.npy", mmap_mode="r"), "b": table[VIEWS["b"]]}
        pd.testing.assert_frame_equal(
            fit(views, table[COVARIATES]).correlations, expected.correlations, atol=1e-8, rtol=0
        )
        return
    if source == "pairs":
        whole = pcca.digest(
            ({k: t[v] for k, v in VIEWS.items()}, t[COVARIATES]) for t in pieces(table, 70)
        )
    else:
        data = pieces(table, 7) if source == "frames" else tmp_path / f"table.{source}"
        if source != "frames":
            getattr(table, f"to_{source}")(data, index=False)
        whole = pcca.digest(data, COVARIATES, views=VIEWS)
    assert_same(fit(whole), expected, 1e-8)


@pytest.mark.slow
def test_streams_with_gaps():
    table = big_table(missing=0.03)
    table.loc[:80, "age"] = np.nan
    result, expected = (
        fit(pcca.digest(pieces(table, 50), COVARIATES, views=VIEWS)),
        in_memory(table),
    )
    assert result.objective[-1] == pytest.approx(expected.objective[-1], abs=1e-7)
    assert result.notes == expected.notes


def test_the_command_streams(tmp_path, capsys):
    big_table().to_csv(tmp_path / "table.csv", index=False)
    arguments = [
        "fit",
        str(tmp_path / "table.csv"),
        "--view=a=a?",
        "--view=b=b?",
        "--covariates=age,site",
    ]
    outputs = [
        (main([*arguments, *extra]), capsys.readouterr().out) for extra in ([], ["--stream"])
    ]
    assert outputs[0] == outputs[1]
    assert outputs[0][0] == 0


def test_sites_share_digests_but_not_rows(tmp_path):
    table, paths = big_table(), [tmp_path / "one.nc", tmp_path / "two.nc"]
    for rows, path in zip((table[:400], table[400:]), paths, strict=True):
        order = VIEWS if path is paths[0] else {name: own[::-1] for name, own in VIEWS.items()}
        pcca.digest(rows, COVARIATES, views=order).save(path)
        content = path.read_bytes()
        assert not any(value.tobytes() in content for value in rows.b0.to_numpy())
    assert_same(fit(sum(map(pcca.load_digest, paths))), in_memory(table), 1e-8)
    for rows, message in [
        (table[:8], "holds rows as they are"),
        (table[:502], "'site: east' have under 5"),
    ]:
        with pytest.raises(pcca.InputError, match=message):
            pcca.digest(rows, COVARIATES, views=VIEWS).save(tmp_path / "risky.nc")


def test_chunks_that_disagree_are_refused():
    table = big_table()
    with pytest.raises(pcca.InputError, match="'age' are numbers in some chunks"):
        pcca.digest([table, table.assign(age="unknown")], COVARIATES, views=VIEWS)
    with pytest.raises(pcca.InputError, match="letter case"):
        fit(pcca.digest([table, table.assign(site="North")], COVARIATES, views=VIEWS))
    with pytest.raises(pcca.InputError, match="used up"):
        pcca.digest(iter([]))


def die_once(part, marker):
    if part.index[0] == 300 and not marker.exists():
        marker.touch()
        os._exit(1)
    return part


@pytest.mark.slow
@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_a_dask_cluster_that_loses_a_worker(tmp_path):
    import dask.array as da
    import dask.dataframe as dd
    from dask.distributed import Client, LocalCluster

    table, marker = big_table(), tmp_path / "died"
    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "local_directory": str(tmp_path),
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster):
        frame = dd.from_pandas(table, npartitions=12)
        frame = frame.map_partitions(die_once, marker, meta=frame._meta)
        assert_same(fit(pcca.digest(frame, COVARIATES, views=VIEWS)), in_memory(table), 1e-8)
        assert marker.exists()
        views = {name: frame[columns] for name, columns in VIEWS.items()}
        assert_same(fit(views, frame[COVARIATES]), in_memory(table), 1e-8)
        arrays = [
            table[columns].to_numpy() for columns in (*VIEWS.values(), ["age", "dose", "size"])
        ]
        lazy = [
            da.from_array(a, chunks=(size, 2))
            for a, size in zip(arrays, (100, 70, 600), strict=True)
        ]
        assert_same(fit(lazy[:2], lazy[2]), fit(arrays[:2], arrays[2]), 1e-8)


@pytest.mark.slow
def test_narrowing_wide_views_changes_nothing(monkeypatch):
    simulation = model_selection(Case((90, 5), 2, 2, 4), 20, 0)
    data, hyper = (
        digest.compress(simulation.covariates, simulation.views),
        (default_hyper(90), default_hyper(5)),
    )
    settings = cavi.Settings(
        starts=1, tolerance=-1, max_iterations=8, scheme=cavi.Scheme(rotate=False)
    )
    narrow = cavi.run(data, "isotropic", hyper, 5, settings)
    monkeypatch.setattr(cavi, "_narrowed", lambda data, kind: (data, [np.asarray] * 2))
    plain = cavi.run(data, "isotropic", hyper, 5, settings)
    np.testing.assert_allclose(narrow.objective, plain.objective, rtol=1e-10)
    np.testing.assert_allclose(
        *(a.state.views[0].loadings.mean for a in (narrow, plain)), atol=1e-8
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pcca.ConvergenceWarning")
def test_wide_views_never_form_a_square_matrix(tmp_path):
    """At 12,000 columns one such matrix would take 1.15 GB."""
    simulation = model_selection(Case((12_000, 12_000), 1, 2, 4), 24, 0)
    tracemalloc.start()
    result = fit(
        simulation.views,
        simulation.covariates,
        n_components=5,
        options=pcca.Options(chains=1, warmup=10, draws=20),
    )
    (
        result.summary(),
        result.loadings,
        result.weights,
        result.to_arviz(),
        result.save(tmp_path / "fit.nc"),
    )
    result.predict({"view1": simulation.views[0]}, simulation.covariates)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.n_shared == 2
    assert peak < 0.8e9
