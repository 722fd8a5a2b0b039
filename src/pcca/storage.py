"""Saving and loading fits.

The field names of the tuples saved here are the file format. To change one, raise
`archive.FORMAT_VERSION` and migrate older content in `load`.
"""

from dataclasses import asdict
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pcca import archive
from pcca.analysis import LeastSquares
from pcca.count import Count
from pcca.covariates import Encoding
from pcca.dataset import Rows
from pcca.errors import InputError
from pcca.inference.classical import Tests
from pcca.inference.params import Draws, Params, ViewParams
from pcca.layout import Block, Layout
from pcca.result import Fit
from pcca.significance import PairTest


class Saved(NamedTuple):
    """Everything that an `Analysis` computes."""

    estimate: Params
    objective: np.ndarray
    converged: bool
    tests: list[PairTest]
    shared: Count
    calibrated: Draws
    own: Draws
    least_squares: LeastSquares | None
    notes: list[str]


def save(fit: Fit, path: str | PathLike, with_rows: bool, overwrite: bool) -> None:
    results = {name: getattr(fit._results, name) for name in Saved._fields}
    if results["own"] is results["calibrated"]:
        results["own"] = None
    if with_rows and not (fit._rows and fit._rows.whole):
        raise InputError("this fit does not hold all its rows; save it without rows=True")
    content = {
        "layout": fit._layout._replace(encoding=asdict(fit._layout.encoding)),  # type: ignore[arg-type]
        "results": results,
        "rows": plain_rows(fit._rows) if with_rows else None,
        "settings": fit._settings,
        "notes": fit._notes,
        "level": fit.level,
    }
    archive.write(path, "fit", content, overwrite)


def load(path: str | PathLike) -> Fit:
    """Open a fit that `Fit.save` wrote. Nothing is unpickled."""
    content = archive.read(path, "fit")
    layout, results = content["layout"], content["results"]
    layout |= {
        "views": tuple(map(_block, layout["views"])),
        "covariates": _block(layout["covariates"]),
        "encoding": Encoding(**layout["encoding"]),
    }
    calibrated, exact = _draws(results["calibrated"]), results["least_squares"]
    results |= {
        "estimate": _params(results["estimate"]),
        "tests": [
            PairTest(**t | {"classical": t["classical"] and Tests(**t["classical"])})
            for t in results["tests"]
        ],
        "shared": Count(tuple(results["shared"]["by_pair"]), results["shared"]["total"]),
        "calibrated": calibrated,
        "own": _draws(results["own"]) if results["own"] else calibrated,
        "least_squares": exact and LeastSquares(**exact),
    }
    rows, notes = restored_rows(content["rows"]), tuple(content["notes"])
    return Fit(
        Layout(**layout), Saved(**results), rows, content["settings"], notes, content["level"]
    )


def plain_rows(rows: Rows | None) -> dict[str, Any] | None:
    if rows is None:
        return None
    labels = rows.labels
    values = labels.to_numpy() if labels.dtype.kind in "iuf" else list(map(str, labels))
    return rows._asdict() | {"labels": values, "label_name": labels.name and str(labels.name)}


def restored_rows(fields: dict[str, Any] | None) -> Rows | None:
    if fields is None:
        return None
    labels = pd.Index(fields.pop("labels"), name=fields.pop("label_name"))
    return Rows(labels=labels, **fields)


def _block(fields: dict[str, Any]) -> Block:
    return Block(**fields)._replace(columns=tuple(fields["columns"]))


def _params(views: list[dict[str, Any]]) -> Params:
    return tuple(ViewParams(**view) for view in views)


def _draws(fields: dict[str, Any]) -> Draws:
    return Draws(**fields)._replace(params=_params(fields["params"]))
