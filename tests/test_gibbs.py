"""The sampler leaves the joint distribution of parameters and data alone (Geweke, 2004)."""

import numpy as np
import pytest
from scipy import stats
from test_cavi import KINDS, with_effects

from pcca.inference.data.compressed import compress
from pcca.inference.data.sample import from_arrays
from pcca.inference.linalg import bartlett
from pcca.inference.methods import gibbs, latent
from pcca.inference.methods.problem import pose
from pcca.models.priors import WIDE, Hyper

HYPER = (Hyper(3.0, 2.0, 4.0, 3.0, 6.0, 5.0), Hyper(4.0, 2.0, 5.0, 2.0, 7.0, 3.0))
WIDTHS, K, ROWS, SWEEPS = (3, 2), 2, 24, 3
X = np.random.default_rng(0).standard_normal((ROWS, 1)) / 2
X -= X.mean()
FIXED = 0.8  # the default's kind of prior on effects, but narrow enough for an error in it to show
slow = pytest.mark.slow


def from_prior(rng, kind, intercepts, effect_sd):
    columns = intercepts + 1 + K
    alpha = np.array([rng.gamma(h.ard_shape, 1 / h.ard_rate, columns) for h in HYPER])
    alpha[:, : intercepts + bool(effect_sd)] = (effect_sd or WIDE) ** -2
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


def features(state, ys, effect_sd):
    (a, b), (first, second), alpha = state
    cross, effect = a[:, -K:] @ b[:, -K:].T, -K - 1
    alphas = alpha[:, [-K if effect_sd else effect, -1]].ravel()
    sizes = [np.sum(a[:, -1] ** 2), np.sum(b[:, effect] ** 2)]
    logs = np.log([*alphas, first[0, 0], second[-1, -1], *sizes])
    # The last two tie the parameters to the data, which a sampler that ignored it would fail.
    left = [np.nan_to_num(y - np.nanmean(y, axis=0)) for y in ys]
    with_data = [a[0, effect] * (X[:, 0] @ left[0][:, 0]), np.sum(cross * (left[0].T @ left[1]))]
    return np.concatenate([logs, np.arcsinh([a[0, -1] * a[0, -2], first[0, -1], *with_data])])


def largest_drift(kind, gaps, effect_sd, hyper=None, runs=1500):
    """A draw from the prior is an exact posterior draw for data simulated from it. It must
    still be one after some sweeps, so no feature may move on average."""
    rng, changes = np.random.default_rng(1), []
    hyper = hyper or with_effects(HYPER, effect_sd)
    for _ in range(runs):
        after = state = from_prior(rng, kind, int(gaps), effect_sd)
        ys = simulate(rng, state, np.hstack([np.ones((ROWS, int(gaps))), X]))
        sample = from_arrays(X, ys)
        if gaps:
            ys[1][:12], ys[0][20:22, 1], ys[0][22, ::2] = np.nan, np.nan, np.nan
            # Uncentred, so that the intercept has the very prior it was drawn from.
            sample = sample._replace(ys=tuple(ys))
        problem = pose(latent.with_zero_rows(compress(sample), K), KINDS[kind], hyper)
        for _ in range(SWEEPS):
            after = gibbs.sweep(problem, after, rng)
        changes.append(features(after, ys, effect_sd) - features(state, ys, effect_sd))
    assert np.std(changes, axis=0).min() > 0.1
    return np.abs(np.mean(changes, axis=0) / np.std(changes, axis=0)).max() * np.sqrt(runs)


@pytest.mark.parametrize("effect_sd", [FIXED, pytest.param(None, marks=slow)])
@pytest.mark.parametrize("gaps", [False, pytest.param(True, marks=slow)])
@pytest.mark.parametrize("kind", KINDS)
def test_sweeps_keep_the_joint_distribution(kind, gaps, effect_sd):
    assert largest_drift(kind, gaps, effect_sd) < 3.8


@slow
@pytest.mark.parametrize(
    ("effect_sd", "error"), [(None, {"ard_rate": 2.6}), (FIXED, {"effect_sd": 0.6})]
)
def test_the_check_notices_a_wrong_prior(effect_sd, error):
    first, second = with_effects(HYPER, effect_sd)
    wrong = (first._replace(**error), second._replace(**error) if effect_sd else second)
    assert largest_drift("diagonal", False, effect_sd, wrong) > 5


@pytest.mark.parametrize("df", [0, 2, 9])
def test_bartlett_rows_have_wishart_moments(df):
    rows = bartlett(np.random.default_rng(0), df, 4, 20_000)
    products = rows.mT @ rows
    np.testing.assert_allclose(products.mean(axis=0), df * np.eye(4), atol=0.1)
    np.testing.assert_allclose(products.var(axis=0), df * (1 + np.eye(4)), rtol=0.08)
