"""One timed fit in this process, by us or by a peer.    Usage: peer.py TOOL DATA.npz [REPEATS]

It imports only the tool it runs, so the process's time and memory are that tool's own.
"""

import contextlib
import io
import json
import re
import sys
import time
from pathlib import Path

import numpy as np

K = 10


def megabytes(field):
    """From Linux's account of this process; getrusage would report the parent's peak too."""
    return int(re.search(field + r":\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def residualised(views, x):
    design = np.column_stack([np.ones(len(x)), x])
    return [y - design @ np.linalg.lstsq(design, y, rcond=None)[0] for y in views]


def shared(loadings):
    """The peers' count: factors that hold over 1% of the explained variance in both views."""
    shares = [np.sum(w**2, axis=0) / np.sum(w**2) for w in loadings]
    return int(np.sum(np.minimum(*shares) > 0.01)), loadings[0] @ loadings[1][:200].T


def ours(views, x):
    import pcca

    fit = pcca.fit(views, x, model="gspcca", method="cavi", n_components=K, progress=False)
    return fit.n_shared, lambda: cross_covariance(fit)


def cross_covariance(fit):
    tables = (own for _, own in fit.loadings.groupby("view"))
    a, b = (own.estimate.to_numpy().reshape(-1, fit.n_shared) for own in tables)
    return a @ b[:200].T


def ours_default(views, x):
    import pcca

    fit = pcca.fit(views, x, progress=False)
    fit.summary()
    return fit.n_shared, lambda: cross_covariance(fit)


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


def mofapy2(views, x):
    z, loadings = mofa(residualised(views, x))
    count, cross = shared([w * z.std(axis=0) for w in loadings])
    return count, lambda: cross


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
    scaled = [
        y / np.maximum(np.nanstd(y, axis=0), 1e-9) if kind == "gaussian" else y.astype(float)
        for y, kind in zip(views, kinds, strict=True)
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        predictors = mofa(scaled, K, [names[kind] for kind in kinds])
    links = {"binary": lambda t: 1 / (1 + np.exp(-t)), "count": lambda t: np.logaddexp(0, t)}
    np.savez(path, *(links.get(k, np.asarray)(t) for k, t in zip(kinds, predictors, strict=True)))


def cca_zoo(name, **settings):
    def run(views, x):
        from cca_zoo import probabilistic

        model = getattr(probabilistic, name)(K, random_state=0, **settings).fit(
            residualised(views, x)
        )
        count, cross = shared([np.asarray(w) for w in model.weights_])
        return count, lambda: cross

    return run


TOOLS = {
    "pcca": ours,
    "pcca, default": ours_default,
    "mofapy2": mofapy2,
    "cca-zoo GFA": cca_zoo("GFA"),
}


def main(tool, path, repeats="1"):
    data, times = np.load(path), []
    views, x = [data["a"], data["b"]], data["x"]
    for _ in range(int(repeats)):
        start = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            count, cross = TOOLS[tool](views, x)
        times.append(time.perf_counter() - start)
    peak = megabytes("VmHWM")
    error = float(np.sum((cross() - data["cross"]) ** 2) / np.sum(data["cross"] ** 2))
    print(
        json.dumps(
            {
                "first, s": times[0],
                "warm, s": min(times),
                "peak MB": round(peak),
                "shared": count,
                "error": error,
            }
        )
    )


if __name__ == "__main__":
    task = {"impute": mofa_imputation, "expect": mofa_expectations}.get(sys.argv[1])
    task(*sys.argv[2:]) if task else main(*sys.argv[1:])
