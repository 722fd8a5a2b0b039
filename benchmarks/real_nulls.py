"""Does the error rate hold on real tables made independent?    Usage: real_nulls.py DATA_FOLDER

Each null is a function of a random generator, and gives the arguments of `pcca.fit`. The runs of
one setting reuse one table, so a rate is that of this table, not of all tables like it.
"""

import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from calibration import n_shared
from common import seeds, show

YEAR = 365


@cache
def read(file):
    """Only an empty cell is missing: "None" is one of the mites' amounts of shrub."""
    path = Path(sys.argv[1]) / f"{file}.csv"
    return pd.read_csv(path, index_col=0, keep_default_na=False, na_values=[""])


def some_columns(rng, table, width):
    return table.iloc[:, rng.permutation(table.shape[1])[:width]]


def vac18(rng, width):
    """The second view comes from a random subject, under the same stimulation.

    That subject is drawn without regard to the first view, so only the stimulation links them,
    while each view keeps its subjects' levels. Rows that the donor lacks are dropped.
    """
    design, genes = read("vac18/design"), some_columns(rng, read("vac18/genes"), 2 * width)
    subjects = design.subject.unique()
    donor = design.subject.map(dict(zip(subjects, rng.permutation(subjects), strict=True)))
    rows = pd.MultiIndex.from_frame(design).get_indexer(
        pd.MultiIndex.from_arrays([donor, design.stimulation])
    )
    kept, genes = rows >= 0, genes.loc[design.index].to_numpy()
    return {
        "views": [genes[kept, :width], genes[rows[kept], width:]],
        "covariates": design.loc[kept, ["stimulation"]].reset_index(drop=True),
        "groups": design.subject.to_numpy()[kept],
    }


@cache
def temperatures():
    table = read("noaa_us_daily/weather").filter(regex="_tm(ax|in)$")
    return table.loc[:, table.notna().all()]


def noaa(rng, days, width, same_season):
    """Different thermometers, in windows that start at least a year and a half apart.

    Weather forgets within weeks, so the views have only the calendar in common: they are
    independent given the date. In the same season both follow the same part of the year's cycle.
    """
    values = some_columns(rng, temperatures(), 2 * width).to_numpy(float)
    apart = 2 * YEAR + (0 if same_season else rng.choice([-1, 1]) * rng.integers(60, YEAR // 2))
    start = rng.integers(len(values) - apart - days + 1)
    views = [values[start:][:days, :width], values[start + apart :][:days, width:]]
    return {"views": views, "time": True}


@cache
def people():
    table = read("nhanes_adults/nhanes").reset_index(drop=True)
    return table, table.groupby(["Age", "Gender", "Race1"]).ngroup().to_numpy()


def nhanes(rng, n_rows):
    """Each row joins two people of one age, sex and race, and nobody is used twice.

    Strangers are independent given those three, whose real curves and interactions remain, as do
    the gaps. A permutation would not do: it leaves some people with their own values.
    """
    table, cell = people()
    order = np.lexsort((rng.random(len(cell)), cell))
    pairs = order[: len(order) // 2 * 2].reshape(-1, 2)
    first, second = rng.permutation(pairs[cell[pairs[:, 0]] == cell[pairs[:, 1]]])[:n_rows].T
    body = table[["Weight", "Height", "BMI"]].to_numpy()
    blood = table[["Pulse", "BPSysAve", "BPDiaAve", "DirectChol", "TotChol"]].to_numpy()
    covariates = table.loc[first, ["Age", "Gender", "Race1"]].reset_index(drop=True)
    return {"views": [body[first], blood[second]], "covariates": covariates}


def within_cells(rng, kept, moved, cells, width=100):
    """The rows of `moved` are permuted, gaps and all, within each combination of the covariates.

    Every such permutation is as likely, whatever `kept` holds, so the views are independent given
    the cell. Each keeps its cells' means and spreads, and thus any interaction.
    """
    cells, rows = cells.loc[kept.index].reset_index(drop=True), np.arange(len(kept))
    for own in cells.groupby(list(cells), observed=True).indices.values():
        rows[own] = rng.permutation(own)
    views = [some_columns(rng, y, width).to_numpy(float) for y in (kept, moved.reindex(kept.index))]
    return {"views": [views[0], views[1][rows]], "covariates": cells}


def liver(rng, kind):
    cells = read("liver/treatment")[["Dose.Group", "Time.Group"]].astype(kind)
    return within_cells(rng, read("liver/gene"), read("liver/clinic"), cells)


def cll(rng):
    cells = read("cll/patients")[["sex"]]
    return within_cells(rng, read("cll/drugs"), read("cll/mutations"), cells, width=30)


def nutrimouse(rng):
    files = ("gene", "lipid", "covariates")
    return within_cells(rng, *(read(f"nutrimouse/{file}") for file in files))


def breast_tcga(rng, moved):
    kept, cells = read("breast_tcga/mrna"), read("breast_tcga/covariates")[["subtype"]]
    return within_cells(rng, kept, read(f"breast_tcga/{moved}"), cells, width=30)


def mite(rng):
    """The counts keep their zeros, totals and order on the ground; the soil's values move."""
    ground = read("mite/environment")
    soil, cells = ground[["SubsDens", "WatrCont"]], ground[["Shrub", "Topo"]]
    return within_cells(rng, read("mite/species"), soil, cells)


NULLS = {f"vac18, {width} + {width} genes": partial(vac18, width=width) for width in (5, 200)}
NULLS |= {
    f"noaa, {days} days, {width} + {width}, {'same' if same else 'other'} season": partial(
        noaa, days=days, width=width, same_season=same
    )
    for days, width in [(60, 4), (60, 40), (150, 4), (150, 40), (365, 4)]
    for same in (True, False)
}
NULLS["noaa, 365 days, 40 + 40, same season"] = partial(noaa, days=365, width=40, same_season=True)
NULLS |= {f"nhanes, {n} rows": partial(nhanes, n_rows=n) for n in (300, 2000)}
NULLS["liver, dose and time as numbers"] = partial(liver, kind=float)
NULLS["liver, dose and time as categories"] = partial(liver, kind="category")
NULLS |= {"cll": cll, "nutrimouse": nutrimouse, "mite": mite}
NULLS |= {f"breast_tcga, {view}": partial(breast_tcga, moved=view) for view in ("mirna", "protein")}


def found(name, runs):
    """The share of runs that find something."""
    studies = (NULLS[name](np.random.default_rng(seed)) for seed in seeds(name, runs=runs))
    return float(np.mean([n_shared(**study) > 0 for study in studies]))


def nothing_shared(runs=300):
    rates = {name: found(name, runs) for name in NULLS}
    mean, most = np.mean(list(rates.values())), max(rates.values())
    rows = [{"data": name, "found something": rate} for name, rate in rates.items()]
    show(f"False findings in {runs} runs: mean {mean:.3f}, most {most:.3f}", rows)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    nothing_shared()
