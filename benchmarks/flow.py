"""Transfer entropy's error rates, and the paper's Figure 7.

Usage: flow.py [STUDY...] [--figures FOLDER] [--noaa FOLDER]
"""

import sys
from math import prod
from pathlib import Path

import numpy as np
import pandas as pd
from common import run_named, seeds, show
from scipy.signal import lfilter

import pcca
from pcca.display.canvas import panels
from pcca.models.simulate import coupled_series

LENGTHS = (25, 50, 100, 200, 400)


def paper_row(length, noise, runs, model="auto"):
    results = []
    for seed in seeds(length, noise, runs=runs):
        series, row = coupled_series(length, noise, seed), {}
        for label, pair in {"": series[:2], " back": series[1::-1]}.items():
            try:
                flow = pcca.transfer_entropy(
                    *pair, model=model, trends="auto" if model == "auto" else "ignore"
                )
            except pcca.InputError:
                continue  # too short for the plug-in
            row |= {f"bits{label}": flow.bits, f"p < 0.05{label}": flow.p_value < 0.05}
            row |= {} if label else {"covered": flow.lower <= series.bits <= flow.upper}
        results.append({"truth": series.bits} | row)
    return {"r": noise, "T": length, **pd.DataFrame(results).mean()}


def paper_series():
    rows = [paper_row(length, noise, 100) for noise in (0, 0.01, 0.1) for length in LENGTHS]
    show("The paper's series, 100 each", rows)


def autoregressive(rng, length, width, phi):
    return lfilter([1], [1, -phi], rng.standard_normal((length + 200, width)), axis=0)[200:]


def without_flow(rng, kind, length, width):
    """A source, a target and what to condition on."""
    if kind == "common driver":
        driver = autoregressive(rng, length + 201, 3, 0.8)
        pushes = (driver[:-1] @ rng.standard_normal((3, width)) for _ in range(2))
        a, b = (
            lfilter([1], [1, -0.5], p + rng.standard_normal(p.shape), axis=0)[200:] for p in pushes
        )
        return a, b, driver[201:]
    phi = {"AR 0.9": 0.9, "AR 0.98": 0.98, "random walks": 1, "trends": 0.5}[kind]
    slope = np.linspace(0, 8, length)[:, None] * (kind == "trends")
    a, b = (
        autoregressive(rng, length, width, phi) + slope * rng.standard_normal(width)
        for _ in range(2)
    )
    return a, b, None


def false_alarms(kind, length, width, runs):
    found = []
    for seed in seeds(kind, length, width, runs=runs):
        source, target, given = without_flow(np.random.default_rng(seed), kind, length, width)
        found.append(pcca.transfer_entropy(source, target, given=given).p_value < 0.05)
    return np.mean(found)


def no_flow():
    kinds = ("AR 0.9", "AR 0.98", "common driver", "random walks", "trends")
    rows = [
        {"series": kind, "channels": width}
        | {f"T = {t}": false_alarms(kind, t, width, 150) for t in (25, 50, 100, 400)}
        for kind in kinds
        for width in (1, 5, 20)[: 3 if kind in ("AR 0.9", "common driver") else 2]
    ]
    show("No flow: share of 150 runs with p < 0.05", rows)


def with_rhythm(rng, kind, size, phi, shape):
    """Two series of (trials, length, width) that share only something that the clock predicts.

    The second shows it a step later, which looks most like flow.
    """
    trials, length, width = shape
    time = np.arange(length) - np.arange(2)[:, None, None]
    if kind == "days of the week":
        pattern = rng.standard_normal(7)[time % 7]
    elif kind == "evoked":
        pattern = np.sin(4 * np.pi * time / length) * np.exp(-((5 * time / length - 2) ** 2))
    else:
        period = 7 if kind == "weekly wave" else rng.uniform(3, 15)
        pattern = np.cos(2 * np.pi * (time / period + rng.random((trials, 1))))
    pattern = size * (pattern - pattern.mean()) / pattern.std()
    noise = [[autoregressive(rng, length, width, phi) for _ in range(trials)] for _ in range(2)]
    return np.array(noise) + pattern[..., None] * rng.choice([-1, 1], (2, 1, 1, width))


def rhythm_alarms(kind, size, phi, shape, runs, **keywords):
    pairs = (
        with_rhythm(np.random.default_rng(seed), kind, size, phi, shape)
        for seed in seeds(kind, size, phi, shape, runs=runs)
    )
    return np.mean([pcca.transfer_entropy(*pair, **keywords).p_value < 0.05 for pair in pairs])


def rhythms():
    """Five standard errors is about the worst size: it fakes flow, and is often not seen."""
    shapes = {
        "weekly wave": [(1, 60, 1), (1, 400, 5)],
        "days of the week": [(1, 60, 1), (1, 60, 5), (1, 400, 1)],
        "any period": [(1, 100, 1), (4, 100, 1)],
        "evoked": [(3, 100, 1), (3, 100, 5), (40, 30, 1)],
    }
    rows = [
        {"in common": kind, "trials, length, channels": shape}
        | {
            f"{name}, AR {phi}": rhythm_alarms(kind, size, phi, shape, 300)
            for name, size in [("weak", round(5 / prod(shape) ** 0.5, 2)), ("strong", 2)]
            for phi in (0, 0.7)
        }
        for kind in shapes
        for shape in shapes[kind]
    ]
    show("Only a rhythm in common: share of 300 runs with p < 0.05", rows)


def real_flow():
    def found(seed, poles, shape, size):
        rng = np.random.default_rng(seed)
        noise = rng.standard_normal((2, shape[0], shape[1] + 200, shape[2]))
        source, target = lfilter([1], poles, noise[0], axis=1)[:, 200:], noise[1, :, 200:]
        target[:, 1:, 0] += size / np.sqrt(shape[0] * shape[1]) * source[:, :-1, 0] / source.std()
        flows = (pcca.transfer_entropy(source, target, trends=t) for t in ("auto", "ignore"))
        return [flow.p_value < 0.05 for flow in flows]

    sources = {"AR 0.5": [1, -0.5], "oscillating": [1, -1.9 * np.cos(2 * np.pi / 7), 0.95**2]}
    rows = []
    for name, poles in sources.items():
        for shape, size in [((1, 60, 1), 3), ((1, 400, 1), 3), ((1, 100, 5), 5), ((3, 100, 1), 3)]:
            runs = [found(seed, poles, shape, size) for seed in seeds(name, shape, runs=300)]
            shares = zip(("default", "trends='ignore'"), np.mean(runs, axis=0), strict=True)
            rows.append({"source": name, "trials, length, channels": shape, **dict(shares)})
    show("Real flow: share of 300 runs with p < 0.05", rows)


def distant_years():
    """Two stations on the same dates, two years apart or more; the years wrap round."""
    if "--noaa" not in sys.argv:
        return
    table = pd.read_csv(Path(sys.argv[sys.argv.index("--noaa") + 1]) / "weather.csv", index_col=0)
    table = table.loc[:, table.isna().mean() < 0.01]
    stations, rows = [c[:-4] for c in table if c.endswith("tmax") and c[:-4] + "tmin" in table], []
    for length in (60, 365, 730, 1461):
        found = []
        for seed in seeds("years", length, runs=300):
            rng = np.random.default_rng(seed)
            days = rng.integers(len(table) - length + 1) + np.arange(length)
            pair = [
                table[[name + "tmax", name + "tmin"]].to_numpy()[(days + shift) % len(table)]
                for name, shift in zip(rng.choice(stations, 2), (0, 730), strict=True)
            ]
            flows = (pcca.transfer_entropy(*pair, trends=t) for t in ("auto", "ignore"))
            found.append([flow.p_value < 0.05 for flow in flows])
        shares = zip(("default", "trends='ignore'"), np.mean(found, axis=0), strict=True)
        rows.append({"days": length, **dict(shares)})
    show("Temperatures from distant years: share of 300 runs with p < 0.05", rows)


def figure_7_table(runs, noises=(0, 0.01, 0.1), lengths=LENGTHS):
    names = {"auto": "default", "gspcca": "GSPCCA (paper)", "ppcca": "plug-in"}
    settings = [(m, r, t) for m in names for r in noises for t in lengths]
    return pd.DataFrame([{"method": names[m]} | paper_row(t, r, runs, m) for m, r, t in settings])


def draw(table):
    figure, axes = panels(
        3 * table.r.nunique() + 2, 5.2, 2, table.r.nunique(), sharex=True, sharey="row"
    )
    for (noise, own), (top, bottom) in zip(table.groupby("r"), axes.reshape(2, -1).T, strict=True):
        truth = own.groupby("T").truth.mean()
        for ax, column, true in [(top, "bits", truth), (bottom, "bits back", 0 * truth)]:
            for method, line in own.groupby("method", sort=False):
                ax.plot(
                    line["T"],
                    line[column],
                    "o-",
                    label=method,
                    linewidth=3 if method == "default" else 1,
                )
            ax.plot(true, "k--", label="truth")
            ax.set_xscale("log")
            ax.set_xticks(truth.index, truth.index)
            ax.minorticks_off()
        top.set_title(f"r = {noise:g}")
        bottom.set_xlabel("length")
    axes[0].set_ylabel("bits, x to y")
    axes[table.r.nunique()].set_ylabel("bits, y to x")
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    return figure


def figure_7():
    table = figure_7_table(runs=6)
    show("Figure 7", table.to_dict("records"))
    if "--figures" in sys.argv:
        draw(table).savefig(
            Path(sys.argv[sys.argv.index("--figures") + 1]) / "figure_7.png", dpi=110
        )


if __name__ == "__main__":
    run_named([paper_series, no_flow, rhythms, real_flow, distant_years, figure_7])
