"""One default fit of a file of benchmarks/shapes.py.    Usage: whole.py TOOL DATA.npz"""

import contextlib
import io
import json
import sys

import numpy as np
from peer import K, megabytes, mofa


def ours(views, data):
    import pcca

    groups = data["groups"] if data["groups"].max() + 1 < len(views[0]) else None
    fit = pcca.fit(views, data["x"], groups=groups, progress=False)
    fit.summary()
    x, z, *some = (rows[:100] for rows in (data["x"], data["z"], *views))
    scores = np.column_stack([np.ones(len(z)), fit.transform(some, x)])
    left = z - scores @ np.linalg.lstsq(scores, z)[0]
    return {"shared": fit.n_shared, "R2": float(1 - np.sum(left**2) / np.sum(z**2))}


def residualised(views, x):
    """With gaps at their columns' means."""
    design = np.column_stack([np.ones(len(x)), x])
    filled = (np.where(np.isnan(y), np.nanmean(y, axis=0), y) for y in views)
    return [y - design @ np.linalg.lstsq(design, y, rcond=None)[0] for y in filled]


def mofapy2(views, data):
    kind = {"gaussian": "gaussian", "binary": "bernoulli", "count": "poisson"}[str(data["kind"])]
    given = [r + 0 * y for r, y in zip(residualised(views, data["x"]), views, strict=True)]
    given[-1] = given[-1] if kind == "gaussian" else views[-1]
    mofa(given, K, ["gaussian"] * (len(views) - 1) + [kind])


def cca_zoo(views, data):
    from cca_zoo.probabilistic import GFA

    GFA(K, random_state=0).fit(residualised(views, data["x"]))


if __name__ == "__main__":
    data, tool = np.load(sys.argv[2]), {"pcca": ours, "mofapy2": mofapy2, "cca-zoo": cca_zoo}
    with contextlib.redirect_stdout(io.StringIO()):
        found = tool[sys.argv[1]]([data[key] for key in data if key.startswith("arr_")], data)
    print(json.dumps({**(found or {}), "MB": round(megabytes("VmHWM"))}))
