"""Do the checks speak when they should, and only then?

Usage: checks.py [DATA_FOLDER] [STUDY...]
"""

import sys
from itertools import product
from pathlib import Path

import dependence
import numpy as np
import pandas as pd
from calibration import n_shared, quiet_fit
from common import real_data, run_named, seeds, show

from pcca.checks import KINDS, Case
from pcca.inputs import dataset
from pcca.planning import plan
from pcca.spec import Request


def is_silent(views, x):
    """Whether a link is claimed and the check of order does not matter. Tests alone decide that,
    so nothing is fitted."""
    own = plan(dataset.read(views, x, search=True), Request())
    case = Case(own.examined.kept, None, own.request, own.study, {})
    trip = own.study.shared.total and KINDS["order"].screen(case)
    return trip is None or bool(trip and plan(trip.other, Request()).study.shared.total)


def unwarned(shape, kind, runs):
    """The share of series whose time is not declared that do so."""
    each = seeds("undeclared", shape, kind.__name__, runs=runs)
    return float(np.mean([is_silent(*dependence.made(s, shape, [kind])[1]) for s in each]))


def undeclared_time(runs=200):
    rows = [
        {"data": dependence.name([kind])}
        | {label: unwarned(shape, kind, runs) for label, shape in dependence.SHAPES.items()}
        for kind in (dependence.autoregressive, dependence.random_walks)
    ]
    show(f"A link is claimed without a word on order, in {runs} runs", rows)


def alarms(shape, link, runs):
    """On independent Gaussian rows. Every other table is positive, as most measurements are."""
    found = []
    for seed in seeds("alarms", shape, link, runs=runs):
        views, x = dependence.made(seed, shape, [], link)[1]
        checks = quiet_fit([y + 30 * (seed % 2) for y in views], x).checks
        found.append({"trips": len(checks) > 0, "matters": checks.matters.any()})
    return dict(pd.DataFrame(found).mean())


def false_alarms(runs=100):
    shapes = [(30, (4, 3)), (60, (20, 15)), *dependence.SHAPES.values()]
    rows = [
        {"shape": shape, "link": link} | alarms(shape, link, runs)
        for shape, link in product(shapes, (0.0, 0.5))
    ]
    show(f"Any check, on Gaussian rows, in {runs} runs", rows)


def _slip(y, rows):
    y[:rows, 0] += 1000


def _gross(y, rows):
    y[:rows] += 30 * y[-1]


def _one_off(y, rows):
    y[:, 0] = np.arange(len(y)) < rows


def _broken_sum(y, rows):
    y[:, 0] = y[:, 1] + y[:, 2] + (np.arange(len(y)) < rows)


def _rare_call(y, rows):
    y[:] = y > 0.5
    _one_off(y, rows)


SPOILS = {"a slip of the decimal point": _slip, "gross rows": _gross, "a one-off feature": _one_off}
SPOILS |= {"a total that does not add up": _broken_sum, "a one-off binary feature": _rare_call}


def won_by_few(name, shape, rows, runs):
    """The share of runs with a link, where both views are spoilt in the same rows."""
    found = []
    for seed in seeds(name, shape, rows, runs=runs):
        rng = np.random.default_rng(seed)
        x, *views = (rng.standard_normal((shape[0], d)) for d in (2, *shape[1]))
        for y in views:
            SPOILS[name](y, rows)
        found.append(n_shared(views, x) > 0)
    return float(np.mean(found))


def few_rows(runs=100):
    shapes = [(30, (4, 3)), (300, (5, 4)), (60, (100, 80))]
    rows = [
        {"both views have": name, "rows": count}
        | {str(shape): won_by_few(name, shape, count, runs) for shape in shapes}
        for name, count in product(SPOILS, (1, 2))
    ]
    show(f"False findings in {runs} runs", rows)


def luck_of_the_deal():
    folder = Path(sys.argv[1])
    drugs = {
        name: pd.read_csv(folder / "multidrug" / f"{name}.csv", index_col=0)
        for name in ("transporters", "compounds")
    }
    mice, rats = real_data(folder, "nutrimouse"), real_data(folder, "liver")
    studies = {"multidrug": (drugs, None), "liver": (rats[0], None), "liver, given both": rats}
    studies |= {"nutrimouse": (mice[0], None)}
    studies |= {f"nutrimouse, given {name}": (mice[0], mice[1][[name]]) for name in mice[1]}
    rows = []
    for name, data in studies.items():
        fits = [quiet_fit(*data, seed=seed) for seed in range(8)]
        first = pd.Series([fit.correlations.held_out[0] for fit in fits])
        counts = sorted({fit.n_shared for fit in fits})
        rows.append({"data": name, "n_shared": counts, "held_out": first.mean(), "sd": first.std()})
    show("The first component, over eight seeds", rows)


if __name__ == "__main__":
    run_named([undeclared_time, false_alarms, few_rows, luck_of_the_deal])
