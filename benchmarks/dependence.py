"""Do the error rates hold on data as people have them?    Usage: dependence.py [STUDY...]

Each kind of trouble is a function of a `Study`, so that two can be combined.
"""

import numpy as np
import pandas as pd
from calibration import covers, n_shared, quiet_fit
from common import run_named, seeds, show
from generators import diffuse
from scipy.signal import lfilter
from scipy.special import expit

import pcca

SHAPES = {"narrow": (200, (5, 4)), "wide": (100, (200, 100))}


class Study:
    """Two views with two private factors each, linear covariates, and `link` shared factors."""

    def __init__(self, seed, n_rows, widths, link=0.0):
        self.rng, self.n, self.widths, self.link = np.random.default_rng(seed), n_rows, widths, link
        self.age, self.site = self.rng.standard_normal(n_rows), self.rng.integers(0, 3, n_rows)
        self.filters, self.effects, self.endings, self.structure = [], [], [], {}

    def noise(self, width):
        values = self.rng.standard_normal((self.n, width))
        for change in self.filters:
            values = change(values)
        return values

    def data(self):
        """The views and covariates. It keeps the true effects of age, and the first correlation."""
        x, shared, views, parts = [self.age, self.site == 1, self.site == 2], self.noise(1), [], []
        x, self.truth = np.column_stack([*x, *self.effects]), []
        for d in self.widths:
            w_x, private = self.rng.normal(0, 1, (x.shape[1], d)), self.rng.normal(0, 0.7, (2, d))
            w_z = self.link * self.rng.standard_normal(d)
            views.append(x @ w_x + shared * w_z + self.noise(2) @ private + self.noise(d))
            covariance = np.eye(d) + private.T @ private + np.outer(w_z, w_z)
            parts.append(w_z @ np.linalg.solve(covariance, w_z))
            self.truth.extend(w_x[0])
        for ending in self.endings:
            views = ending(views)
        self.correlation = np.sqrt(np.prod(parts))
        return views, pd.DataFrame({"age": self.age, "site": pd.Categorical(self.site)})


def autoregressive(study, phi=0.7):
    def filtered(values):
        values[0] /= np.sqrt(1 - phi**2)
        return lfilter([np.sqrt(1 - phi**2)], [1, -phi], values, axis=0)

    study.filters.append(filtered)
    study.age = filtered(study.age.copy())


def random_walks(study):
    study.filters.append(lambda values: np.cumsum(values, axis=0) / 3)


def slow_factors(study):
    """The factors wander, under noise that does not."""
    study.filters.append(lambda e: np.cumsum(e, axis=0) / 3 if e.shape[1] <= 2 else e)


def trend_and_week(study):
    day = np.arange(study.n)
    study.effects += [2 * (day / study.n) ** 2, day % 7 >= 5]


def families(study, sizes=(4,)):
    label = np.repeat(np.arange(study.n), study.rng.choice(sizes, study.n))[: study.n]
    study.filters.append(lambda e: (e + study.rng.standard_normal(e.shape)[label]) / np.sqrt(2))
    study.age, study.structure["groups"] = study.age[label], label


def unequal_families(study):
    families(study, (1, 1, 2, 3, 5, 15))


def panel(study):
    """Ten visits each, with a trend and shocks common to all."""
    families(study, (10,))
    visit = study.structure["time"] = np.arange(study.n) % 10
    study.effects += [visit / 5, study.rng.normal(0, 0.5, 10)[visit]]


def curved(study):
    study.effects += [0.5 * study.age**2, np.sin(2 * study.age)]


def threshold(study):
    study.effects += [3 * (study.age > study.rng.uniform(-1, 1.5))]


def band(study):
    """Two thresholds, on a curve."""
    study.effects += [2 * (np.abs(study.age - 0.3) < 0.6), 0.5 * study.age**2]


def steps_in_time(study):
    """Something large is switched on, and later something else."""
    dates = study.rng.integers(study.n // 10, study.n - study.n // 10, 2)
    study.effects += [6 * (np.arange(study.n) >= date) for date in dates]


def growth(study):
    """A hundredfold, with noise in proportion. The covariates' effects do not grow."""
    level = 100 ** np.linspace(0, 1, study.n)
    study.filters.append(lambda e: e * level[:, None])
    study.effects += [10 * level]


def multiplying_growth(study, fold=100):
    """The covariates' effects grow too, as in sales or populations."""
    level = fold ** np.linspace(0, 1, study.n)[:, None]
    study.endings.insert(0, lambda views: [level * (10 + y) for y in views])


def batches(study, sizes=range(5, 51)):
    """Runs of rows with levels of their own in each view, which nobody passes as groups."""
    label = np.repeat(np.arange(study.n), study.rng.choice(sizes, study.n))[: study.n]
    study.filters.append(lambda e: (e + study.rng.standard_normal(e.shape)[label]) / np.sqrt(2))


def wandering_slopes(study):
    study.filters.append(lambda values: values.cumsum(axis=0).cumsum(axis=0) / 10)


def interaction(study):
    study.effects += [study.age * (study.site == 1)]


def unequal_spreads(study):
    """A tenth of the rows, the oldest, vary three times as much."""
    study.filters.append(lambda e: e * np.where(study.age > 1.28, 3, 1)[:, None])


def gaps_by_other_view(study):
    """Each view's first column is always there, and the higher it is the more the other lacks."""

    def hide(views):
        for y, other in zip(views, views[::-1], strict=True):
            chance = expit(2 * (other[:, :1] - other[:, 0].mean()) / other[:, 0].std() - 1)
            y[:, 1:][study.rng.random(y[:, 1:].shape) < chance] = np.nan
        return views

    study.endings.append(hide)


def gaps_by_unseen_values(study):
    """The same, but by the other view's mean, of which some is itself missing."""

    def hide(views):
        means = [y.mean(axis=1, keepdims=True) for y in views[::-1]]
        chances = [expit(2 * (mean - mean.mean()) / mean.std() - 1.5) for mean in means]
        return [
            np.where(study.rng.random(y.shape) < c, np.nan, y)
            for y, c in zip(views, chances, strict=True)
        ]

    study.endings.append(hide)


def binary(study):
    study.effects += [1.5 * study.age]
    study.endings.insert(0, lambda views: [(y > 1).astype(float) for y in views])


def gross_rows(study):
    def spoil(views):
        rows = study.rng.choice(study.n, 3, replace=False)
        for y in views:
            y[rows] += 15 * study.rng.standard_normal(y.shape[1])
        return views

    study.endings.insert(0, spoil)


ALONE = [autoregressive, random_walks, slow_factors, trend_and_week, families, unequal_families]
ALONE += [panel, curved, interaction, unequal_spreads, gaps_by_other_view, gaps_by_unseen_values]
ALONE += [binary, gross_rows, threshold, band, steps_in_time, growth, wandering_slopes]
ALONE += [multiplying_growth, batches]
COMBINED = [(autoregressive, curved), (random_walks, interaction), (families, curved)]
COMBINED += [(families, binary), (families, gaps_by_other_view), (autoregressive, binary)]
COMBINED += [(autoregressive, gaps_by_other_view), (curved, gaps_by_other_view)]
COMBINED += [(random_walks, threshold), (families, threshold), (autoregressive, steps_in_time)]
COMBINED += [(random_walks, growth), (autoregressive, multiplying_growth)]
IN_TIME = {autoregressive, random_walks, slow_factors, trend_and_week, steps_in_time, growth}
IN_TIME |= {wandering_slopes, multiplying_growth, batches}


def made(seed, shape, kinds, link=0.0):
    """Its `structure` declares any groups and time."""
    study = Study(seed, *shape, link)
    for kind in kinds:
        kind(study)
        study.structure |= {"time": True} if kind in IN_TIME else {}
    return study, study.data()


def found(shape, kinds, runs, link=0.0):
    """The share of runs that find something."""
    studies = (made(s, shape, kinds, link) for s in seeds(shape, name(kinds), runs=runs))
    return float(np.mean([n_shared(*data, **study.structure) > 0 for study, data in studies]))


def name(kinds):
    return " and ".join(kind.__name__.replace("_", " ") for kind in kinds) or "independent rows"


def nothing_shared(runs=300):
    rows = [
        {"data": name(kinds)}
        | {label: found(shape, kinds, runs) for label, shape in SHAPES.items()}
        for kinds in [(), *((kind,) for kind in ALONE), *COMBINED]
    ]
    rates = pd.DataFrame(rows)[list(SHAPES)].to_numpy()
    show(f"False findings in {runs} runs: mean {rates.mean():.3f}, most {rates.max():.3f}", rows)


def power_row(n_rows, widths, correlations, runs):
    results = []
    for seed in seeds("power", n_rows, widths, correlations, runs=runs):
        views, x = diffuse(n_rows, seed, widths, correlations)[:2]
        row = {"Wilks": pcca.fit(views, x, model="ppcca", test="wilks").n_shared > 0}
        orders = {"default": slice(None), "sorted by a column": np.argsort(views[0][:, 0])}
        for label, order in (orders | {"sorted by a covariate": np.argsort(x[:, 0])}).items():
            row[label] = n_shared([y[order] for y in views], x[order]) > 0
        results.append(row)
    return {
        "rows": n_rows,
        "columns": widths,
        "links": correlations,
        **pd.DataFrame(results).mean(),
    }


def few_of_many(seed, n_rows=150, widths=(400, 250), linked=(3, 2), loading=1.2):
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((n_rows, 1))
    pairs = zip(widths, linked, strict=True)
    return [loading * z * (np.arange(d) < k) + rng.standard_normal((n_rows, d)) for d, k in pairs]


def power(runs=300):
    settings = [(200, (5, 4), [0.3]), (200, (5, 4), [0.17] * 4), (60, (5, 4), [0.55])]
    settings += [(150, (15, 15), [0.55]), (150, (15, 15), [0.3] * 5), (70, (15, 15), [0.55] * 3)]
    show("Found, on independent Gaussian rows", [power_row(*one, runs) for one in settings])
    sparse = {
        "3 + 2 of 400 + 250 columns": {},
        "0.95 in 1 + 1 of 100 + 100": {"widths": (100, 100), "linked": (1, 1), "loading": 19**0.5},
    }
    rows = [
        {
            "link": label,
            "found": np.mean([n_shared(few_of_many(s, **how)) > 0 for s in range(runs)]),
        }
        for label, how in sparse.items()
    ]
    rows += [
        {"link": f"with {name([kind])}", "found": found(SHAPES["narrow"], [kind], runs // 3, 0.5)}
        for kind in ALONE
    ]
    show("Found", rows)


def coverage_row(kinds, runs, shape=(300, (5, 4))):
    results = []
    for seed in seeds("coverage", name(kinds), runs=runs):
        study, data = made(seed, shape, kinds, link=0.7)
        fit = quiet_fit(*data, **study.structure)
        age = fit.coefficients.query("covariate == 'age'")
        first = covers(fit.correlations.iloc[0], study.correlation)
        results.append({"coefficients": covers(age, study.truth).mean(), "correlation": first})
    return {"data": name(kinds), **pd.DataFrame(results).astype(float).mean()}


def coverage(runs=300):
    kinds = [families, unequal_families, autoregressive, random_walks, unequal_spreads]
    show("Covered by 90% limits", [coverage_row([kind], runs) for kind in kinds])


if __name__ == "__main__":
    run_named([nothing_shared, power, coverage])
