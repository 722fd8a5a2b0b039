"""The sampler leaves the joint distribution of parameters and data alone (Geweke, 2004)."""

import jax
import numpy as np
import pytest
from cases import KINDS
from scipy import stats

from pcca.inference import gibbs
from pcca.inference.compress import INTERCEPT
from pcca.inference.digest import compress
from pcca.inference.innovations import bartlett, innovations, with_zero_rows
from pcca.inference.problem import pose
from pcca.models.priors import Hyper

HYPER = (Hyper(3.0, 2.0, 4.0, 3.0, 6.0, 5.0), Hyper(4.0, 2.0, 5.0, 2.0, 7.0, 3.0))
WIDTHS, K, ROWS, SWEEPS = (3, 2), 2, 24, 3
X = np.random.default_rng(0).standard_normal((ROWS, 1)) / 2
X -= X.mean()


def from_prior(rng, kind, columns):
    alpha = np.array([rng.gamma(h.ard_shape, 1 / h.ard_rate, columns) for h in HYPER])
    weights, noises = [], []
    for a, d, h in zip(alpha, WIDTHS, HYPER, strict=True):
        weights.append(rng.standard_normal((d, columns)) / np.sqrt(a))
        if kind == "full":
            noises.append(
                stats.invwishart.rvs(d + h.wishart_df, h.wishart_scale * np.eye(d), 1, rng)
            )
        else:
            noises.append(
                h.noise_rate / rng.gamma(h.noise_shape, size=(d if kind == "diagonal" else 1, 1))
            )
    return gibbs.State(tuple(weights), tuple(noises), alpha)


def simulate(rng, state, x):
    u = np.hstack([x, rng.standard_normal((ROWS, K))])
    roots = [
        np.linalg.cholesky(n if n.shape[1] > 1 else n * np.eye(d))
        for n, d in zip(state.noises, WIDTHS, strict=True)
    ]
    return [
        u @ w.T + rng.standard_normal((ROWS, len(w))) @ r.T
        for w, r in zip(state.weights, roots, strict=True)
    ]


def features(state, ys):
    (a, b), (first, second), alpha = jax.tree.map(np.asarray, state)
    cross = a[:, -K:] @ b[:, -K:].T
    logs = np.log(
        [
            *alpha[:, [0, -1]].ravel(),
            first[0, 0],
            second[-1, -1],
            np.sum(a[:, -1] ** 2),
            np.sum(b[:, 0] ** 2),
        ]
    )
    # The last two tie the parameters to the data, which a sampler that ignored it would fail.
    left = [np.nan_to_num(y - np.nanmean(y, axis=0)) for y in ys]
    with_data = [a[0, 0] * (X[:, 0] @ left[0][:, 0]), np.sum(cross * (left[0].T @ left[1]))]
    return np.concatenate([logs, np.arcsinh([a[0, -1] * a[0, -2], first[0, -1], *with_data])])


def largest_drift(kind, gaps, runs, hyper=HYPER):
    """A draw from the prior is an exact posterior draw for data simulated from it. It must
    still be one after some sweeps, so no feature may move on average."""
    rng, changes = np.random.default_rng(1), []
    for _ in range(runs):
        state = from_prior(rng, kind, 1 + gaps + K)
        ys = simulate(rng, state, np.hstack([X, np.ones((ROWS, int(gaps)))]))
        data = compress(X, ys)
        if gaps:
            ys[1][:12], ys[0][20:22, 1], ys[0][22, ::2] = np.nan, np.nan, np.nan
            data = uncentred(compress(X, ys), ys)
        new = innovations(rng, SWEEPS, data, kind, hyper, K)
        with jax.enable_x64(True):
            problem = pose(with_zero_rows(data, K), kind, hyper)
            after, _ = gibbs._sweeps(problem, np.zeros_like(state.alpha), state, new)
        changes.append(features(after, ys) - features(state, ys))
    assert np.std(changes, axis=0).min() > 0.1
    return np.abs(np.mean(changes, axis=0) / np.std(changes, axis=0)).max() * np.sqrt(runs)


def uncentred(data, ys):
    """Put the means back, so that the intercept has the very prior it was drawn from."""
    ones = data.x[:, 1:] / INTERCEPT
    present = [~missing[data.gaps.pattern] for missing in data.gaps.missing]
    moved = [
        own + ones * np.nanmean(y, axis=0) * seen
        for own, y, seen in zip(data.ys, ys, present, strict=True)
    ]
    return data._replace(x=np.hstack([data.x[:, :1], ones]), ys=tuple(moved))


@pytest.mark.parametrize("gaps", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", KINDS)
def test_sweeps_keep_the_joint_distribution(kind, gaps):
    assert largest_drift(kind, gaps, runs=1500) < 3.8


def test_the_check_notices_a_wrong_prior():
    wrong = (HYPER[0]._replace(ard_rate=2.6), HYPER[1])
    assert largest_drift("diagonal", False, 1500, wrong) > 5


@pytest.mark.parametrize("df", [0, 2, 9])
def test_bartlett_rows_have_wishart_moments(df):
    rows = bartlett(np.random.default_rng(0), 20_000, df, 4)
    products = rows.mT @ rows
    np.testing.assert_allclose(products.mean(axis=0), df * np.eye(4), atol=0.1)
    np.testing.assert_allclose(products.var(axis=0), df * (1 + np.eye(4)), rtol=0.08)
