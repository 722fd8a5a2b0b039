"""MOFA, in the peers' environment.    Usage: peer.py impute|expect DATA.npz FACTORS|KINDS"""

import contextlib
import io
import re
import sys
from pathlib import Path

import numpy as np

K = 10


def megabytes(field):
    """From Linux's account of this process; getrusage would report the parent's peak too."""
    return int(re.search(field + r":\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def mofa(views, factors=K, likelihoods=None):
    """Scores and each view's loadings; with `likelihoods`, each view's linear predictor."""
    from mofapy2.run.entry_point import entry_point

    model = entry_point()
    model.set_data_options(scale_views=False)
    model.set_data_matrix(
        [[y] for y in views], likelihoods=likelihoods or ["gaussian"] * len(views)
    )
    model.set_model_options(factors=factors)
    model.set_train_options(seed=0, quiet=True)
    model.build()
    model.run()
    nodes = model.model.getNodes()
    z, loadings = nodes["Z"].getExpectation(), nodes["W"].getExpectation()
    if likelihoods is None:
        return z, loadings
    # It keeps a view's intercepts as the means of its working values.
    means = [getattr(getattr(y, "normal_node", y), "means", 0) for y in nodes["Y"].nodes]
    return [z @ w.T + mean for w, mean in zip(loadings, means, strict=True)]


def mofa_imputation(path, factors):
    """Fill the gaps of the views in a file, and write them back."""
    views = list(np.load(path).values())
    with contextlib.redirect_stdout(io.StringIO()):
        z, loadings = mofa([view.copy() for view in views], int(factors))
    filled = [z @ w.T + np.nanmean(y, axis=0) for w, y in zip(loadings, views, strict=True)]
    np.savez(path, *filled)


def mofa_expectations(path, kinds):
    """Write back every cell's expected value, under MOFA's likelihood for each kind of view."""
    views, kinds = list(np.load(path).values()), kinds.split(",")
    names = {"gaussian": "gaussian", "binary": "bernoulli", "count": "poisson"}
    sds = [
        np.maximum(np.nanstd(y, axis=0), 1e-9) if kind == "gaussian" else 1.0
        for y, kind in zip(views, kinds, strict=True)
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        predictors = mofa(list(map(np.divide, views, sds)), K, [names[kind] for kind in kinds])
    links = {"binary": lambda t: 1 / (1 + np.exp(-t)), "count": lambda t: np.logaddexp(0, t)}
    expected = [
        links[kind](t) if kind in links else t * sd + np.nanmean(y, axis=0)
        for kind, t, sd, y in zip(kinds, predictors, sds, views, strict=True)
    ]
    np.savez(path, *expected)


if __name__ == "__main__":
    {"impute": mofa_imputation, "expect": mofa_expectations}[sys.argv[1]](*sys.argv[2:])
