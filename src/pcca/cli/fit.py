"""`pcca fit`."""

import warnings
from argparse import Namespace
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from pcca.cli.inputs import fit_arguments
from pcca.cli.outputs import check_free, staged, write_csv
from pcca.display.report import write_report
from pcca.display.summary import summary
from pcca.errors import InputError
from pcca.fitted import Fit, load
from pcca.fitting import fit
from pcca.inputs import outcomes, typed
from pcca.inputs.codes import declared
from pcca.inputs.covariates import complete_rows
from pcca.inputs.files import stem
from pcca.options import PAPER, Options
from pcca.results.annotation import annotate
from pcca.results.association import Cohort

_TABLES = ["correlations", "components", "coefficients", "loadings", "weights", "tests"]
_OTHERS = ["checks", "variance_explained", "private_loadings", "scores", "associations"]


def run(args: Namespace) -> None:
    copies = _copies(args)
    names = [f"{name}.csv" for name in _TABLES + _OTHERS]
    check_free(args, [*names, *copies, "summary.txt", "fit.nc", "report.html"])
    if args.paper and args.effect:
        raise InputError("--paper has its own prior, so it cannot take --effect; choose one")
    init = args.init and load(args.init)
    arguments, read, given = fit_arguments(args)
    arguments |= {"method": args.method, "test": args.test, "level": args.level, "init": init}
    arguments["outliers"] = args.outliers
    arguments |= {"time": args.ordered or None} if args.ordered or args.independent else {}
    arguments.update(PAPER if args.paper else {"options": Options()})
    arguments["options"] = replace(arguments["options"], draws=args.draws)
    known = declared(args.missing_values)
    if given is not None:  # a fault in them should not wait for the fit
        given = outcomes.read(given, given.index, None, known)
    result = fit(**arguments)
    if args.keep_rows and not result._rows:
        raise InputError("these data are too large for --keep-rows; leave it out")
    result._settings["read"] = read + result._settings["read"]
    result._settings["missing_values"] = known  # a digest keeps none
    found = None
    if given is not None:
        cohort = Cohort(result, *_rows(result, arguments))
        given = cohort.outcomes(given)
        found = cohort.associations(given)
    text = summary(result, found, command=True)
    print(text)
    if args.out is None:
        return
    with staged(args) as folder:
        _write_tables(result, found, folder)
        for name, path in copies.items():
            _write_copy(result, result.transform(*_rows(result, arguments)), path, folder / name)
        result.save(folder / "fit.nc", rows=args.keep_rows)
        write_report(result, folder / "report.html", False, given, found, command=True)
        (folder / "summary.txt").write_text(text + "\n", encoding="utf-8")


def _copies(args: Namespace) -> dict[str, Path]:
    """The files to annotate, by the names of their copies."""
    if not args.annotate:
        return {}
    paths = [path for path in args.files if path.suffix.lower() in typed.ANNOTATED]
    if not paths or args.out is None:
        raise InputError("--annotate writes copies of h5ad or h5mu files; pass one, and --out DIR")
    return {f"{path.stem}_annotated{path.suffix.lower()}": path for path in paths}


def _write_copy(result: Fit, scores: pd.DataFrame, source: Path, copy: Path) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # meant for the libraries' own users
        read = getattr(import_module(typed.ANNOTATED[copy.suffix]), f"read_{copy.suffix[1:]}")
        annotate(result, data := read(source), scores, stem(source))
        data.write(copy)


def _rows(result: Fit, arguments: dict[str, Any]) -> tuple[Any, Any]:
    """The views and covariates, if they were too large for the fit to keep."""
    if result._rows:
        return None, None
    views, covariates = arguments["views"], arguments["covariates"]
    if covariates is None:
        return views, None
    complete = covariates.index[complete_rows(covariates)]
    return {name: view[view.index.isin(complete)] for name, view in views.items()}, covariates


def _write_tables(result: Fit, found: pd.DataFrame | None, folder: Path) -> None:
    for name in _TABLES:
        write_csv(getattr(result, name), folder / f"{name}.csv")
    write_csv(result._checks(command=True), folder / "checks.csv")
    write_csv(result.variance_explained, folder / "variance_explained.csv", index=True)
    private = result.components.query("kind == 'private'").component
    if len(private):
        table = result.with_private().loadings
        write_csv(
            table[table.component.isin(private)].dropna(axis=1, how="all"),
            folder / "private_loadings.csv",
        )
    if result._rows:
        write_csv(result.transform().add_prefix("component_"), folder / "scores.csv", index=True)
    if found is not None:
        write_csv(found, folder / "associations.csv")
