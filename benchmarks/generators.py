"""Data with a known truth that is unlike the paper's."""

import numpy as np

from pcca.models.simulate import HIGH, LOW, Simulation, model_selection


def _rows(rng, x, coefficients, loadings, noise, scale=1.0):
    z = rng.standard_normal((len(x), loadings[0].shape[1]))
    views = [
        x @ w_x.T + scale * (z @ w_z.T + rng.multivariate_normal(0 * psi[0], psi, len(x)))
        for w_x, w_z, psi in zip(coefficients, loadings, noise, strict=True)
    ]
    return Simulation(views, x, coefficients, loadings, noise)


def chained(n_rows, seed, widths=(12, 8)):
    """Noise that is correlated between neighbouring columns and unequal in level, two factors of
    unlike strength, rows with t(8) tails, and a skewed and a binary covariate."""
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.exponential(size=n_rows), rng.random(n_rows) < 0.3])
    noise = []
    for d in widths:
        level = 10 ** rng.uniform(-0.3, 0.3, d)
        noise.append(0.7 ** np.abs(np.subtract.outer(range(d), range(d))) * np.outer(level, level))
    loadings = [rng.standard_normal((d, 2)) * [0.6, 0.2] for d in widths]
    coefficients = [rng.standard_normal((d, 2)) for d in widths]
    return _rows(rng, x, coefficients, loadings, noise, np.sqrt(6 / rng.chisquare(8, (n_rows, 1))))


def diffuse(n_rows, seed, widths, correlations):
    """Links spread over columns that are otherwise uncorrelated."""
    rng, k = np.random.default_rng(seed), len(correlations)
    loadings = [np.linalg.qr(rng.normal(size=(d, k)))[0] * np.sqrt(correlations) for d in widths]
    noise = [np.eye(len(w)) - w @ w.T for w in loadings]
    coefficients = [rng.standard_normal((d, 2)) for d in widths]
    return _rows(rng, rng.standard_normal((n_rows, 2)), coefficients, loadings, noise)


def lone_effect(n_rows, seed):
    """The paper's high case, but the first covariate moves one of the first view's 50 columns."""
    simulation = model_selection(HIGH, n_rows, seed)
    truth = simulation.coefficients[0]
    change = np.where(np.arange(len(truth)) == 0, 0.6, 0) - truth[:, 0]
    simulation.views[0] += np.outer(simulation.covariates[:, 0], change)
    truth[:, 0] += change
    return simulation


GENERATORS = {
    "low": lambda n_rows, seed: model_selection(LOW, n_rows, seed),
    "high": lambda n_rows, seed: model_selection(HIGH, n_rows, seed),
    "chained": chained,
    "lone effect": lone_effect,
    "0.4 over (5, 4)": lambda n_rows, seed: diffuse(n_rows, seed, (5, 4), [0.4]),
    "0.6 over (15, 15)": lambda n_rows, seed: diffuse(n_rows, seed, (15, 15), [0.6]),
}


def true_loadings(simulation):
    """Both views' canonical loadings, C A P^(1/2), one above the other."""
    pairs = zip(simulation.loadings, simulation.noise, strict=True)
    roots = [np.linalg.cholesky(w @ w.T + psi) for w, psi in pairs]
    a, b = map(np.linalg.solve, roots, simulation.loadings)
    left, rho, right = np.linalg.svd(a @ b.T, full_matrices=False)
    return np.vstack([roots[0] @ left, roots[1] @ right.T]) * np.sqrt(rho)


def hidden(views, share, seed):
    """With cells missing at random."""
    rng = np.random.default_rng([seed, 1])
    return [np.where(rng.random(y.shape) < share, np.nan, y) for y in views]
