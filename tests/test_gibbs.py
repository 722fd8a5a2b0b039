"""The sampler leaves the joint distribution of parameters and data alone (Geweke, 2004)."""

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import sqrtm
from test_cavi import KINDS, with_effects

from pcca.inference.data.compressed import compress
from pcca.inference.data.sample import from_arrays
from pcca.inference.linalg import bartlett
from pcca.inference.methods import climbing, gibbs, latent, reparam, switching
from pcca.inference.methods.problem import pose
from pcca.inference.methods.updates import Given, Statistics
from pcca.inference.parts.gamma import Gamma
from pcca.inference.spec import Sampling, Spec
from pcca.inference.summaries import mixing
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


def largest_drift(kind, gaps, effect_sd, hyper=None, runs=1500, known=False):
    """A draw from the prior is an exact posterior draw for data simulated from it. It must
    still be one after some sweeps, so no feature may move on average."""
    rng, changes = np.random.default_rng(1), []
    hyper = hyper or with_effects(HYPER, effect_sd)
    if known:
        hyper = (hyper[0]._replace(known=((0, 0, 1.0, 0.3),)), hyper[1])
    for _ in range(runs):
        after = state = from_prior(rng, kind, int(gaps), effect_sd)
        if known:
            state.weights[0][0, int(gaps)] = rng.normal(1.0, 0.3)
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
@pytest.mark.parametrize(("kind", "gaps"), [("full", True), ("diagonal", False)])
def test_sweeps_keep_it_with_a_known_effect(kind, gaps):
    assert largest_drift(kind, gaps, FIXED, known=True) < 3.8


@pytest.mark.parametrize("dense", [False, True])
def test_resizing_alone_keeps_the_joint_distribution(dense):
    """In a sweep, the exact draws that follow could hide an error in it."""
    rng, prior, changes = np.random.default_rng(2), Gamma(2.0, 1.0), []
    u = rng.standard_normal((6, 3)) + 0.7
    psi = np.diag([0.3, 1.0, 3.0]) + 0.8 * dense
    precision, root = np.linalg.inv(psi) if dense else 1 / np.diag(psi)[:, None], sqrtm(psi)

    def sizes(w, alpha, y):
        left = y - u @ w.T
        squares = np.sum(w**2, axis=0)
        return np.log([*alpha[1:], *squares[1:], *(alpha * squares)[1:], *np.sum(left**2, axis=0)])

    for _ in range(3000):
        alpha = prior.sample(rng, 3)
        w = rng.standard_normal((3, 3)) / np.sqrt(alpha)
        y, after = u @ w.T + rng.standard_normal((6, 3)) @ root, (w, alpha)
        for _ in range(2):
            after = switching.resize(*after, 1, prior, (u.T @ u, y.T @ u, precision), rng)
        changes.append(sizes(*after, y) - sizes(w, alpha, y))
    assert np.abs(stats.ttest_1samp(changes, 0).statistic).max() < 3.8


@pytest.mark.parametrize("dense", [False, True])
def test_slides_alone_keep_the_joint_distribution(dense):
    """The second view has a factor switched off, and lacks some rows."""
    rng, changes, rows = np.random.default_rng(4), [], (8, 5)
    alpha, psi = np.array([[1, 0.5, 2, 1], [1, 1, 30, 4]]), np.diag([0.3, 1, 2]) + 0.5 * dense

    def energies(stats_, ws):
        out = [np.trace(stats_.uu)]
        for m, (w, yu) in enumerate(zip(ws, stats_.yu, strict=True)):
            left = w @ stats_.uu_of(m) @ w.T - 2 * yu @ w.T
            out += [*np.sum(w[:, 1:] ** 2, axis=0), np.trace(np.linalg.solve(psi, left))]
        return np.array(out)

    for _ in range(2000):
        u, ws = rng.standard_normal((8, 4)), rng.standard_normal((2, 3, 4)) / alpha[:, None] ** 0.5
        us, errors = [u[:n] for n in rows], rng.multivariate_normal(np.zeros(3), psi, (2, 8))
        yu = [(v @ w.T + e[: len(v)]).T @ v for v, w, e in zip(us, ws, errors, strict=True)]
        before = Statistics(u.T @ u, tuple(yu), (), 0.0, tuple(v.T @ v for v in us))
        given = Given.values(ws, [psi if dense else np.diag(psi)[:, None]] * 2)
        after = switching.slide(before, given, alpha, 1, rng)
        changes.append(energies(*after) - energies(before, ws))
    assert np.abs(stats.ttest_1samp(changes, 0).statistic).max() < 3.8


def test_turns_alone_keep_the_prior_of_w():
    rng, widths, changes = np.random.default_rng(3), (9, 4), []
    hyper = (HYPER[0]._replace(ard_shape=0.5), HYPER[1]._replace(ard_shape=1.0, ard_rate=0.1))
    data = compress(from_arrays(X, [rng.standard_normal((ROWS, d)) for d in widths]))
    problem = pose(data, KINDS["diagonal"], hyper)
    for _ in range(3000):
        views = zip(widths, problem.ards, strict=True)
        ws = [rng.standard_normal((d, 4)) / np.sqrt(ard.free.sample(rng, 4)) for d, ard in views]
        before = reparam.identity(np.eye(4), [w.T @ w for w in ws])
        after = switching.turn(switching.turn(before, problem, rng), problem, rng)
        logs = [np.log(at.ww.diagonal(axis1=1, axis2=2)) for at in (before, after)]
        changes.append((logs[1] - logs[0]).sum(axis=1))
    assert np.abs(stats.ttest_1samp(changes, 0).statistic).max() < 3.8


@pytest.mark.parametrize(("draws", "sweeps", "step"), [(None, 1150, 8), (30, 30, 1)])
def test_chains_double_until_they_agree_unless_given_a_length(draws, sweeps, step, monkeypatch):
    made, verdicts = [], iter([False, False, False, True])
    rng = np.random.default_rng(0)
    data = compress(from_arrays(X, simulate(rng, from_prior(rng, "diagonal", 0, FIXED), X)))
    spec = Spec("gspcca-diag", KINDS["diagonal"], HYPER, sampling=Sampling(4, 5, draws))

    def counting(problem, state, rng):
        made.append(None)
        first = state.weights[0].copy()
        first[0, 0] = np.floor(first[0, 0]) + 1
        return state._replace(weights=(first, state.weights[1]))

    start = climbing.run(data, spec, K)
    monkeypatch.setattr(gibbs, "sweep", counting)
    monkeypatch.setattr(mixing, "agree", lambda *_: next(verdicts))
    monkeypatch.setattr(Spec, "affordable_draws", lambda *_: 200)
    kept = gibbs.fit(data, spec, start).distribution.params[0].coefficients[..., 0, 0]
    assert len(made) == 4 * (5 + sweeps)
    np.testing.assert_array_equal(np.diff(kept), step)
    assert kept.shape == (4, draws or 100)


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
