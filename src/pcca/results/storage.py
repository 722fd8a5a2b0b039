"""Saving and loading fits and digests.

The names and fields of the tuples in `TYPES` are the file format. To change one, raise
`archive.FORMAT_VERSION` and migrate older content, as `format_1.py` does.
"""

from collections.abc import Mapping
from dataclasses import asdict
from os import PathLike
from typing import Any

import pandas as pd

from pcca import archive
from pcca.errors import InputError, RowNote
from pcca.inference.data import digest
from pcca.inference.data.links import Depth, Link
from pcca.inference.data.scarce import Scarce
from pcca.inference.data.terms import Added
from pcca.inference.evidence import forecast
from pcca.inference.evidence.classical import Tests
from pcca.inference.evidence.count import Count
from pcca.inference.evidence.private import Private
from pcca.inference.evidence.serial import Clock
from pcca.inference.evidence.study import Design
from pcca.inference.evidence.tests import PairTest
from pcca.inference.findings import Findings
from pcca.inference.methods.bound import View
from pcca.inference.methods.mean_field import MeanField, Shape
from pcca.inference.methods.ppcca import Bootstrap
from pcca.inference.parts import NOISES
from pcca.inference.parts.ard import Ard
from pcca.inference.parts.columns import Separate, Spikes
from pcca.inference.parts.gamma import Gamma
from pcca.inference.parts.loadings import Loadings
from pcca.inference.parts.logistic import Counting
from pcca.inference.posterior import Draws, Posterior, ViewParams
from pcca.inference.result import Check, Result
from pcca.inference.summaries.components import Components
from pcca.inference.summaries.estimates import Bracket, Drawn, Reach, Spread
from pcca.inputs.covariates import Encoding
from pcca.inputs.digests import Digest
from pcca.inputs.layout import Block, Layout
from pcca.inputs.source import Rows
from pcca.models.priors import Hyper
from pcca.results import format_1
from pcca.results.tables import Tables
from pcca.results.withholding import without_rows

TYPES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(Layout, Block, Added, digest.Digest, digest.Moments),
        *(Posterior, ViewParams, Draws, Bootstrap, MeanField, Shape, Hyper),
        *(View, Loadings, Ard, Gamma, *NOISES.values()),
        *(PairTest, Tests, Count, Findings, Components, Bracket, Drawn, Reach, Spread),
        *(Link, Depth, Counting, Separate, Spikes, Design, Clock, Private, Scarce, Check),
        *forecast.TYPES,
        *format_1.TYPES,
    )
}
_PARTS = ("tests", "count", "findings", "private", "forecast", "scarce", "design", "checks")


def _design(clock: Clock | None, runs: bool, robust: bool | None = None, **fields: Any) -> Design:
    """Formats 3 and 4, which have `robust`, took an order that nobody had declared for time."""
    declared = clock if clock and clock.time is not None else None
    return Design(clock=declared, runs=runs and robust is None, **fields)


def save(fit: Tables, path: str | PathLike, with_rows: bool, overwrite: bool) -> None:
    if with_rows and fit._rows is None:
        raise InputError("this fit does not hold all its rows; save it without rows=True")
    result, layout = fit._result, fit._layout
    own = result.posterior.distribution
    if isinstance(own, MeanField):
        own = own._replace(data=None)
    elif isinstance(own, Draws):
        own = own._replace(pointwise=None, row_sites=own.row_sites if with_rows else None)
    parts = {name: getattr(result, name) for name in _PARTS}
    parts["posterior"] = result.posterior._replace(distribution=own, factors=None)
    parts, lacks = (parts, []) if with_rows else without_rows(fit, parts)
    told = [*fit._notes, *fit._settings.get("read", []), *(check.seen for check in result.checks)]
    unnamed = {note: note.unnamed for note in told if isinstance(note, RowNote)}
    content: dict[str, Any] = {
        "layout": layout._replace(encoding=asdict(layout.encoding)),  # type: ignore[arg-type]
        "result": parts,
        "rows": _plain(fit._rows) if fit._rows and with_rows else None,
        "settings": fit._settings,
        "notes": (*fit._notes, *lacks),
        "level": fit.level,
    }
    content = content | {"unnamed": unnamed} if with_rows else _reworded(content, unnamed)
    archive.write(path, "fit", content, overwrite)


def _reworded(content: dict[str, Any], changes: Mapping[Any, str]) -> dict[str, Any]:
    def changed(notes: Any) -> Any:
        return type(notes)(changes.get(note, note) for note in notes)

    settings = {k: changed(v) if k == "read" else v for k, v in content["settings"].items()}
    checks = content["result"].get("checks", [])
    checks = [check._replace(seen=changes.get(check.seen, check.seen)) for check in checks]
    result = content["result"] | {"checks": checks}
    return content | {"notes": changed(content["notes"]), "settings": settings, "result": result}


def _plain(rows: Rows) -> dict[str, Any]:
    labels = rows.labels
    values = labels.to_numpy() if labels.dtype.kind in "iuf" else list(map(str, labels))
    return rows._asdict() | {"labels": values, "label_name": labels.name and str(labels.name)}


def read_fit(path: str | PathLike) -> dict[str, Any]:
    """The arguments of a `Fit`."""
    version, content = archive.read(path, "fit", TYPES | {"Design": _design})
    content = format_1.fit(content) if version == 1 else content
    unnamed = content.pop("unnamed", {})
    content = _reworded(content, {note: RowNote.having(note, unnamed[note]) for note in unnamed})
    layout, rows = content["layout"], content["rows"]
    if rows is not None:
        labels = pd.Index(rows["labels"], name=rows["label_name"])
        rows = Rows(rows["values"], labels, rows["order"], rows.get("offsets", {}))
    layout = layout._replace(encoding=Encoding(**layout.encoding))
    return content | {"layout": layout, "result": Result(**content["result"]), "rows": rows}


def load_digest(path: str | PathLike) -> Digest:
    """Open a digest that `Digest.save` wrote."""
    version, content = archive.read(path, "digest", TYPES)
    return Digest(**(format_1.digest(content) if version == 1 else content))
