"""Data in pieces give what data in memory give.

Small streams keep their rows, and match in everything. Large ones and saved digests have other
folds, so they match in the posterior, and within sampling noise in what comes from refits.
"""

import os
import tracemalloc
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from cases import assert_same, fit, low
from hypothesis import given
from hypothesis import strategies as st

import pcca
from pcca.cli import main
from pcca.inference.data import digest, sample
from pcca.inference.data.compressed import compress
from pcca.inference.methods import cavi, climbing
from pcca.inference.parts import NOISES
from pcca.inference.spec import Climbing, Scheme, Spec
from pcca.models.simulate import Case, model_selection

VIEWS = {"a": [f"a{j}" for j in range(5)], "b": [f"b{j}" for j in range(4)]}
COVARIATES = ["age", "site"]


def big_table(n_rows=600, missing=0.0):
    """Means of 1e9, and a reference category that turns up only in the last sixth of the rows."""
    views, x = low(n_rows, missing=missing)
    site = np.append(np.resize(["north", "south"], n_rows * 5 // 6), ["east"] * (n_rows // 6))
    table = pd.concat([views["a"] + 1e9, views["b"], x.assign(site=site)], axis=1)
    return table.reset_index(drop=True)


def in_memory(table, **keywords):
    return fit(
        {name: table[columns] for name, columns in VIEWS.items()}, table[COVARIATES], **keywords
    )


def pieces(table, size):
    return (table[start : start + size] for start in range(0, len(table), size))


def assert_same_posterior(a, b):
    notes = [[note for note in one.notes if "taken as linear" not in note] for one in (a, b)]
    assert notes[0] == notes[1]
    assert (a.n_shared, a.n_rows, a.settings) == (
        b.n_shared,
        b.n_rows,
        b.settings,
    )
    assert a.objective[-1] == pytest.approx(b.objective[-1], abs=1e-7)
    np.testing.assert_allclose(a.coefficients.estimate, b.coefficients.estimate, 1e-8, 1e-8)
    for column in ("n_rows", "correlation", "wilks", "pillai", "p_wilks"):
        np.testing.assert_allclose(a.tests[column], b.tests[column], 1e-8, 1e-12, err_msg=column)


def assert_same_within_noise(a, b):
    """Estimates differ by under a standard error, and intervals are about as wide.

    A width from ten folds has an error of a quarter, so single ones may differ severalfold.
    """
    assert_same_posterior(a, b)
    columns = [(name, "estimate", "") for name in ("correlations", "coefficients", "loadings")]
    for name, centre, prefix in [*columns, ("correlations", "held_out", "held_out_")]:
        ours, theirs = getattr(a, name), getattr(b, name)
        if name == "correlations":
            ours, theirs = ours[: a.n_shared], theirs[: a.n_shared]
        widths = [table[f"{prefix}upper"] - table[f"{prefix}lower"] for table in (ours, theirs)]
        assert (abs(ours[centre] - theirs[centre]) < widths[1] / 3.3).all(), (name, centre)
        assert 2 / 3 < (widths[0] / widths[1]).median(skipna=False) < 3 / 2, (name, centre)
        assert (widths[0] / widths[1]).between(1 / 4, 4).all(), (name, centre)


@pytest.fixture
def packing(monkeypatch):
    """Streams of over 800 rows count as large."""
    for module in (digest, sample):
        monkeypatch.setattr(module, "KEPT_CELLS", 10_000)


@pytest.mark.parametrize("kept_cells", [digest.KEPT_CELLS, 1])
@given(cuts=st.lists(st.integers(1, 59), max_size=8, unique=True), offset=st.sampled_from([0, 1e9]))
def test_digests_merge_exactly(kept_cells, cuts, offset):
    small = np.random.default_rng(0).integers(-1000, 1000, (60, 4)) / 64
    with patch.object(digest, "KEPT_CELLS", kept_cells):
        parts = [digest.digest([part]) for part in np.split(small + offset, sorted(cuts))]
        while len(parts) > 1:
            parts = [digest.combine(parts.pop(), parts.pop(0)), *parts]
    assert bool(parts[0].blocks) == (kept_cells == 1)
    for whole in (parts[0], parts[0].total()):
        rows, mean = sample.from_digest(whole, 0, [4])
        (y,) = compress(rows).ys
        np.testing.assert_allclose(y.T @ y, 59 * np.cov(small.T), rtol=1e-11)
        np.testing.assert_allclose(mean, small.mean(axis=0) + offset, rtol=1e-15, atol=1e-13)


def streamed(table, source, folder, monkeypatch):
    monkeypatch.setattr("pcca.inputs.streaming.CELLS_A_BATCH", 1000)
    if source == "pairs":
        pairs = (({k: t[v] for k, v in VIEWS.items()}, t[COVARIATES]) for t in pieces(table, 70))
        return pcca.digest(pairs)
    if source == "frames":
        return pcca.digest(pieces(table, len(table) // 85), COVARIATES, views=VIEWS)
    getattr(table, f"to_{source}")(path := folder / f"table.{source}", index=False)
    return pcca.digest(path, COVARIATES, views=VIEWS)


@pytest.mark.parametrize("source", ["frames", "pairs", "parquet", "csv"])
def test_small_streams_equal_memory(source, tmp_path, monkeypatch):
    table = big_table()
    result, expected = fit(streamed(table, source, tmp_path, monkeypatch)), in_memory(table)
    assert_same(result, expected, 1e-8)
    pd.testing.assert_frame_equal(result.transform(), expected.transform(), atol=1e-8, rtol=0)


@pytest.mark.parametrize("source", ["frames", "parquet"])
def test_large_streams_are_packed(source, tmp_path, monkeypatch, packing):
    table = big_table(3000)
    whole = streamed(table, source, tmp_path, monkeypatch)
    assert (len(whole.rows.loose), whole.n_rows) == (0, 3000)
    assert 10 <= len(whole.rows.blocks) <= digest.most_blocks(12)
    assert_same_within_noise(result := fit(whole), in_memory(table))
    with pytest.raises(pcca.InputError, match="does not hold its rows"):
        result.transform()
    with pytest.raises(pcca.InputError, match="permutation tests need rows"):
        fit(whole, test="permutation")


def test_tables_too_large_to_copy_are_packed(monkeypatch, packing):
    table = big_table(3000)
    expected = in_memory(table)
    monkeypatch.setattr("pcca.limits.MAX_COPIED_CELLS", 10_000)
    assert_same_within_noise(result := in_memory(table), expected)
    with pytest.raises(pcca.InputError, match="does not hold its rows"):
        result.transform()


def test_a_memory_map_equals_memory(tmp_path):
    table = big_table()
    np.save(tmp_path / "a.npy", table[VIEWS["a"]])
    views = {"a": np.load(tmp_path / "a.npy", mmap_mode="r"), "b": table[VIEWS["b"]]}
    result, expected = fit(views, table[COVARIATES]), in_memory(table)
    pd.testing.assert_frame_equal(result.correlations, expected.correlations, atol=1e-8, rtol=0)


@pytest.mark.parametrize("n_rows", [600, 3000])
def test_streams_with_gaps(n_rows, tmp_path, packing):
    table = big_table(n_rows, missing=0.03)
    table.loc[:80, "age"] = np.nan
    whole, expected = pcca.digest(pieces(table, 50), COVARIATES, views=VIEWS), in_memory(table)
    assert bool(whole.rows.blocks) == (n_rows == 3000)
    with pytest.raises(pcca.InputError, match="holds rows as they are"):
        whole.save(tmp_path / "digest.nc")
    whole.save(tmp_path / "digest.nc", rows=True)
    for result in map(fit, (whole, pcca.load_digest(tmp_path / "digest.nc"))):
        assert_same_within_noise(result, expected)
        if not whole.rows.blocks:
            assert_same(result, expected, 1e-8)


def test_the_command_streams(tmp_path, capsys):
    big_table().to_csv(path := tmp_path / "table.csv", index=False)
    command = ["fit", str(path), "--view=a=a?", "--view=b=b?", "--covariates=age,site"]
    outputs = [(main(command + extra), capsys.readouterr().out) for extra in ([], ["--stream"])]
    assert outputs[0] == outputs[1]
    assert outputs[0][0] == 0


@pytest.mark.parametrize("n_rows", [600, 3000])
def test_sites_share_digests_but_not_rows(n_rows, tmp_path, packing):
    table, paths = big_table(n_rows), [tmp_path / "one.nc", tmp_path / "two.nc"]
    sites = table[: n_rows * 2 // 3], table[n_rows * 2 // 3 :]
    for rows, path in zip(sites, paths, strict=True):
        order = VIEWS if path is paths[0] else {name: own[::-1] for name, own in VIEWS.items()}
        whole = pcca.digest(rows, COVARIATES, views=order)
        assert bool(whole.rows.blocks) == (n_rows == 3000)
        whole.save(path)
        loose, blocks, total = pcca.load_digest(path).rows
        assert (len(loose), blocks, total.n_rows) == (0, (), len(rows))
        # Small arrays are stored as text.
        content, cells = path.read_bytes(), rows.b0.to_numpy()
        assert not any(v.tobytes() in content or str(v).encode() in content for v in cells)
    first, second = map(pcca.load_digest, paths)
    assert_same_within_noise(fit(sum([first, second])), in_memory(table))
    local = pcca.digest(sites[1], COVARIATES, views=VIEWS)
    assert_same_within_noise(fit(first + local), in_memory(table))


def test_digests_that_would_give_rows_away_are_saved_only_on_request(tmp_path):
    table, path = big_table(), tmp_path / "risky.nc"
    for size, message in [(8, "holds rows as they are"), (502, "'site: east' have under 5")]:
        whole = pcca.digest(table[:size], COVARIATES, views=VIEWS)
        with pytest.raises(pcca.InputError, match=message):
            whole.save(path)
        whole.save(path, rows=True)
        np.testing.assert_array_equal(pcca.load_digest(path).rows.loose, whole.rows.loose)


def test_chunks_that_disagree_are_refused():
    table = big_table()
    with pytest.raises(pcca.InputError, match="'age' are numbers in some chunks"):
        pcca.digest([table, table.assign(age="unknown")], COVARIATES, views=VIEWS)
    with pytest.raises(pcca.InputError, match="letter case"):
        fit(pcca.digest([table, table.assign(site="North")], COVARIATES, views=VIEWS))
    with pytest.raises(pcca.InputError, match="used up"):
        pcca.digest(iter([]))
    with pytest.raises(pcca.InputError, match="lacks the columns 'b0'; it has 'a0'"):
        pcca.digest([table, table.drop(columns="b0")], COVARIATES, views=VIEWS)
    with pytest.raises(pcca.InputError, match="only some chunks have the columns 'b: b0'"):
        pcca.digest(table, views=VIEWS) + pcca.digest(table, views=VIEWS | {"b": VIEWS["b"][1:]})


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
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    local |= {"n_workers": 2, "threads_per_worker": 1, "local_directory": str(tmp_path)}
    with LocalCluster(**local) as cluster, Client(cluster):
        frame = dd.from_pandas(table, npartitions=12)
        frame = frame.map_partitions(die_once, marker, meta=frame._meta)
        assert_same(fit(pcca.digest(frame, COVARIATES, views=VIEWS)), in_memory(table), 1e-8)
        assert marker.exists()
        views = {name: frame[columns] for name, columns in VIEWS.items()}
        assert_same(fit(views, frame[COVARIATES]), in_memory(table), 1e-8)
        arrays = [table[own].to_numpy() for own in (*VIEWS.values(), ["age", "dose", "size"])]
        lazy = [da.from_array(a, (size, 2)) for a, size in zip(arrays, (100, 70, 600), strict=True)]
        assert_same(fit(lazy[:2], lazy[2]), fit(arrays[:2], arrays[2]), 1e-8)
        assert_same(fit(lazy[:2]), fit(arrays[:2]), 1e-8)


def test_narrowing_wide_views_changes_nothing(monkeypatch):
    simulation = model_selection(Case((90, 5), 2, 2, 4), 20, 0)
    data = compress(sample.from_arrays(simulation.covariates, simulation.views))
    how = Climbing(starts=1, tolerance=-1, max_iterations=8, scheme=Scheme(rotate=False))
    hyper = pcca.Prior().for_views({"a": 90, "b": 5})
    spec = Spec("gspcca", NOISES["gspcca"], hyper, climbing=how)
    assert cavi._narrowed(data, spec)[0].widths == (19, 5)
    narrow = climbing.run(data, spec, 5)
    monkeypatch.setattr(cavi, "_narrowed", lambda data, spec: (data, [()] * 2))
    plain = climbing.run(data, spec, 5)
    np.testing.assert_allclose(narrow.objective, plain.objective, rtol=1e-10)
    np.testing.assert_allclose(narrow.point[0].weights(), plain.point[0].weights(), atol=1e-8)


@pytest.mark.slow
def test_wide_views_never_form_a_square_matrix(tmp_path):
    """At 12,000 columns one such matrix would take 1.15 GB."""
    simulation = model_selection(Case((12_000, 12_000), 1, 2, 4), 24, 0)
    tracemalloc.start()
    options = pcca.Options(draws=20)
    result = fit(simulation.views, simulation.covariates, n_components=5, options=options)
    result.summary(), result.loadings, result.weights, result.to_arviz()
    result.save(tmp_path / "fit.nc")
    result.predict({"view1": simulation.views[0]}, simulation.covariates)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.n_shared == 2
    assert peak < 0.8e9
