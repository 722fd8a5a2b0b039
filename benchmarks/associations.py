"""False findings and coverage of `fit.associate`. Usage: associations.py [RUNS]"""

import sys

import numpy as np
import pandas as pd
from common import seeds, show

import pcca

ROWS, LINK = 200, 0.4


def draw(kind, rng):
    """Views of one factor, covariates, the fit's options, and outcomes that owe it nothing."""
    age, site = rng.uniform(-1.7, 1.7, ROWS), rng.random(ROWS) < 0.1
    family = np.arange(ROWS) // 5

    def noise(*shape):
        values = rng.standard_normal((ROWS, *shape))
        if kind == "families":
            return (values + rng.standard_normal(values.shape)[family]) / np.sqrt(2)
        if kind == "AR(0.7)":
            for t in range(1, ROWS):
                values[t] = 0.7 * values[t - 1] + np.sqrt(1 - 0.7**2) * values[t]
        return values * np.where(site & (kind == "unequal spreads"), 3, 1).reshape(
            -1, *[1] * len(shape)
        )

    bend = age**2 * (kind == "a curve in one view and the outcomes")
    factor = noise()
    views = {"a": (factor + bend)[:, None] + noise(4), "b": factor[:, None] + noise(3)}
    lean = age + bend
    outcomes = {
        "number": lean + noise(),
        "skewed": np.exp(noise()) + lean,
        "rare (3%)": (rare := lean / 2 + noise()) > np.quantile(rare, 0.97),
        "four levels": pd.qcut(lean + noise(), [0, 0.02, 0.3, 0.6, 1], list("abcd")),
    }
    options = {"groups": family} if kind == "families" else {"time": kind == "AR(0.7)"}
    return views, pd.DataFrame({"age": age, "site": site}), options, outcomes, noise()


def study(kind, runs):
    false, covers_zero, covers_link = [], [], []
    for seed in seeds(kind, runs=runs):
        views, x, options, outcomes, spare = draw(kind, np.random.default_rng(seed))
        fit = pcca.fit(views, x, progress=False, **options)
        if not fit.n_shared:
            continue
        # The score's spread is near its expectation, so this has a known correlation with it.
        score = fit.transform()[1]
        linked = LINK * score / score.std() + np.sqrt(1 - LINK**2) * spare / spare.std()
        table = fit.associate(outcomes | {"linked": linked}).query("component == 1")
        null, link = table[table.outcome != "linked"], table.iloc[-1]
        false.append(null.groupby("outcome", sort=False).p_value.min() <= 0.05)
        covers_zero += list((null.lower * null.upper).dropna() <= 0)
        covers_link.append(link.lower <= LINK <= link.upper)
    rates = {f"false: {name}": own for name, own in pd.DataFrame(false).mean().items()}
    return {
        "data": kind,
        **rates,
        "covers 0": np.mean(covers_zero),
        "covers 0.4": np.mean(covers_link),
    }


if __name__ == "__main__":
    kinds = [
        "independent",
        "families",
        "AR(0.7)",
        "unequal spreads",
        "a curve in one view and the outcomes",
    ]
    runs = int(sys.argv[1]) if sys.argv[1:] else 300
    show("Tests at 5%, and 90% limits", [study(kind, runs) for kind in kinds])
