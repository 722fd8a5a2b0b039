"""Data for the tests."""

import numpy as np
import pandas as pd

import pcca
from pcca.inference.data.compressed import compress
from pcca.inference.data.sample import from_arrays
from pcca.models.priors import Hyper
from pcca.models.simulate import LOW, model_selection

KINDS = ["isotropic", "diagonal", "full"]
BAYESIAN = ["bpcca", "gspcca", "gspcca-diag"]
HYPER = (Hyper(0.5, 0.2, 1.5, 0.7, 2.0, 0.3), Hyper(0.1, 0.05, 0.3, 0.1, 1.0, 0.6))


def low(n_rows=120, seed=0, missing=0.0):
    """The paper's low-dimensional case as labelled tables."""
    simulation = model_selection(LOW, n_rows, seed)
    index = pd.Index([f"s{i:04}" for i in range(n_rows)], name="id")
    rng, views = np.random.default_rng(seed + 1), {}
    for name, y in zip("ab", simulation.views, strict=True):
        y = np.where(rng.random(y.shape) < missing, np.nan, y)
        views[name] = pd.DataFrame(y, index, [f"{name}{j}" for j in range(y.shape[1])])
    return views, pd.DataFrame(simulation.covariates, index, ["age", "dose", "size"])


def compressed(n_rows=120, seed=0):
    simulation = model_selection(LOW, n_rows, seed)
    return compress(from_arrays(simulation.covariates, simulation.views))


def fit(*arguments, **keywords):
    return pcca.fit(*arguments, progress=False, **keywords)


def residuals(y, x):
    design = np.column_stack([np.ones(len(y)), x])
    return np.asarray(y) - design @ np.linalg.lstsq(design, y)[0]


def assert_same(a, b, tolerance=1e-6):
    """Two fits give the same answer, whatever order their tables are in."""
    assert a.n_shared == b.n_shared
    for name in ("correlations", "coefficients", "loadings"):
        tables = [getattr(one, name) for one in (a, b)]
        keys = list(tables[0].columns[:3])
        left, right = (table.sort_values(keys, ignore_index=True) for table in tables)
        pd.testing.assert_frame_equal(left, right, rtol=tolerance, atol=tolerance)


def without_empty(table, columns):
    """Without the columns that an older format lacked, which must hold nothing."""
    there = table.columns.intersection(columns)
    assert table[there].isna().all(axis=None)
    return table.drop(columns=there) if len(there) else table
