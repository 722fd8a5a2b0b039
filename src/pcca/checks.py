"""The checks: what each looks for, the other way to take the data, and what settles it.

A check changes no table. A new kind of trouble is a new row of `KINDS`.
"""

import shlex
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pcca.errors import RowNote, listed
from pcca.inference.evidence import outliers, screens
from pcca.inference.evidence.study import Study
from pcca.inference.result import Check
from pcca.inputs import likelihoods
from pcca.inputs.source import Source
from pcca.inputs.structure import is_auto
from pcca.spec import Request


class Case(NamedTuple):
    """What a screen looks at. `rows` holds the `source`'s rows, or else a sample of them or None.
    `kinds` are the views' likelihoods."""

    source: Source
    rows: Source | None
    request: Request
    study: Study
    kinds: dict[str, str]

    def views(self) -> dict[str, np.ndarray]:
        """Those of `rows` that were taken as Gaussian."""
        if not (self.rows and self.rows.rows):
            return {}
        views = zip(self.rows.columns, self.rows.split(self.rows.rows.values), strict=True)
        return {name: y for name, y in views if self.kinds[name] == "gaussian"}

    def undeclared(self) -> dict[str, np.ndarray]:
        """Of those, the ones that the user gave no likelihood, by name or in a model."""
        asked = likelihoods.by_view(self.request.likelihood, "", list(self.kinds), "auto")
        views = {} if callable(self.request.model) else self.views()
        return {name: y for name, y in views.items() if is_auto(asked[name])}


class Trip(NamedTuple):
    """What a screen has `seen` in some `views` of a `source`. The `other` way may have `counts`."""

    seen: str
    views: list[str]
    source: Source
    other: Source
    counts: bool = False


def _order(case: Case) -> Trip | None:
    source, study = case.source, case.study
    if case.request.time_is_declared or study.design.clock or study.design.runs:
        return None
    if source.rows:
        found = screens.alike_in_order(study, np.argsort(source.places()))
    else:
        found = () if study.sample.simulated else screens.drifting(study)
    names = [name for m, name in enumerate(source.columns) if m in found]
    seen = f"Neighbouring rows are alike in {listed(names)}"
    if "groups" in source.structure:
        seen = "Rows at the same place in their groups are alike"
    return Trip(seen, names, source, source.timed()) if names else None


def _outliers(case: Case) -> Trip | None:
    source, sample = case.source, case.study.sample
    if case.request.outliers != "auto" or source.rows is None:
        return None
    gross = outliers.gross_rows(case.study.plain, sample.ys, sample.bounded)
    if not (count := gross.sum()):
        return None
    lie = f"{count:,} rows lie" if count > 1 else "One row lies"
    seen = RowNote.of(lie + " far outside the rest{}", f" ({source.named_rows(gross)})")
    return Trip(seen, [], source, source.without_gross(gross))


def _depth(case: Case) -> Trip | None:
    names = [name for name, y in case.undeclared().items() if likelihoods.may_be_reads(y)]
    if not (names and case.rows):
        return None
    seen = f"The many columns of {listed(names)} are positive and skewed, as reads are"
    rows = likelihoods.within_limit(case.rows, names, case.kinds)
    return rows and Trip(seen, names, rows, rows, counts=True)


def _cellwise(
    case: Case, views: dict[str, np.ndarray], pick: Callable, change: Callable, seen: str
) -> Trip | None:
    """With a `change` to the columns that are picked."""
    picked = {name: own for name, y in views.items() if len(own := pick(y))}
    if not (picked and case.rows and case.rows.rows):
        return None
    source, values = case.rows, case.rows.rows.values.copy()
    for name, y in zip(source.columns, source.split(values), strict=True):
        if name in picked:
            y[:, picked[name]] = change(y[:, picked[name]])
    where = " and ".join(
        f"{listed((source.columns[name][j] for j in own), 3)} of {name!r}"
        for name, own in list(picked.items())[:3]
    )
    where += f", and others of {len(picked) - 3:,} more views," * (len(picked) > 3)
    other = source.holding(case.rows.rows._replace(values=values)).sorted()
    return Trip(seen.format(where), list(picked), source, other)


def _skew(case: Case) -> Trip | None:
    seen = "The values in {} are skewed"
    return _cellwise(case, case.undeclared(), screens.skewed_columns, screens.logs, seen)


def _zeros(case: Case) -> Trip | None:
    def as_gaps(y: np.ndarray) -> np.ndarray:
        return np.where(y == 0, np.nan, y)

    views = case.undeclared() if case.source.missing_values is None else {}
    return _cellwise(case, views, screens.floored_columns, as_gaps, "Many values in {} are zero")


def _copies(case: Case) -> Trip | None:
    if not (case.rows and (rows := case.rows.rows)):
        return None
    source, names = case.rows, list(case.rows.columns)
    x, views = rows.values[:, : len(source.encoding.names)], source.split(rows.values)
    if not (found := screens.copies(x, views)):
        return None
    # From the wider view, which can best spare it.
    spare = {max(pair, key=lambda own: (views[own[0]].shape[1], own)) for pair in found}
    kept = np.array([(m, j) not in spare for m, y in enumerate(views) for j in range(y.shape[1])])
    columns = {
        name: tuple(column for j, column in enumerate(own) if (m, j) not in spare)
        for m, (name, own) in enumerate(source.columns.items())
    }
    values = rows.values[:, np.append(np.ones(len(source.encoding.names), bool), kept)]
    other = source._replace(columns={name: own for name, own in columns.items() if own})
    first, second = (f"{source.columns[names[m]][j]!r} of {names[m]!r}" for m, j in found[0])
    more = f", and likewise {len(found) - 1:,} more" * (len(found) > 1)
    both = [name for m, name in enumerate(names) if any(m == one[0] for p in found for one in p)]
    other = other.holding(rows._replace(values=values)).sorted()
    return Trip(f"Column {first} is {second} again{more}", both, source, other)


class Kind(NamedTuple):
    """The `other_way` leads into its answer. The `remedy` has a place for each of `_ARGUMENTS`.
    A check that `moves` also matters when the first held-out correlation leaves its limits."""

    screen: Callable[[Case], Trip | None]
    other_way: str
    remedy: str
    moves: bool = True


KINDS = {
    "order": Kind(
        _order,
        "Taken in time order",
        "if they are in time order, pass {ordered}; if they are merely sorted, the result stands, "
        "and {independent} says so",
        moves=False,
    ),
    "outliers": Kind(
        _outliers,
        "With those left out",
        "if they are errors, pass {drop}; if they are real, the result stands, and {keep} says so",
    ),
    "depth": Kind(
        _depth,
        "Taken as counts, given each row's depth",
        "if they are reads, fit them in memory with {count}; if not, pass {gaussian}",
    ),
    "skew": Kind(_skew, "On their logs", "take logs, or pass {gaussian} to keep them as they are"),
    "zeros": Kind(
        _zeros,
        "With those as gaps",
        "if they were not measured, empty those cells, or pass {zero} if no 0 in any table was; "
        "if they were measured, pass {no_codes}",
    ),
    "duplicate": Kind(_copies, "With one copy only", "leave it out of one view"),
}
# In Python, and on the command line.
_ARGUMENTS = {
    "ordered": ("time=True", "--ordered"),
    "independent": ("time=None", "--independent"),
    "drop": ('outliers="drop"', "--outliers drop"),
    "keep": ('outliers="keep"', "--outliers keep"),
    "zero": ("missing_values=[0]", "--missing-values 0"),
    "no_codes": ("missing_values=[]", "--missing-values ''"),
}


def remedy(check: Check, command: bool = False) -> str:
    """In the terms of Python, or of the `command` line."""
    terms: dict[str, Any] = {name: both[command] for name, both in _ARGUMENTS.items()}
    for kind in ("count", "gaussian"):
        flag = shlex.quote(",".join(f"{view}={kind}" for view in check.views))
        python = f"likelihood={dict.fromkeys(check.views, kind)}"
        terms[kind] = f"--likelihood {flag}" if command else python
    return KINDS[check.check].remedy.format(**terms)


def caution(check: Check, command: bool = False) -> str:
    """What the reader must know of one that matters."""
    kind, advice = KINDS[check.check], remedy(check, command)
    if not kind.moves:  # most sorted tables trip it, and their other answer would only mislead
        return f"{check.seen}: {advice}."
    answer = "nothing is shared"
    if check.n_shared:
        answer = f"{check.n_shared} dimension{'s are' if check.n_shared > 1 else ' is'} shared"
        answer += f", at {check.held_out:.2f} held out" * bool(np.isfinite(check.held_out))
    return f"{check.seen}. {kind.other_way}, {answer}. {advice[0].upper()}{advice[1:]}."


def note(check: Check) -> str:
    """Of one that does not matter."""
    rest = f". {KINDS[check.check].other_way}, the verdict is the same."
    unnamed = check.seen.unnamed if isinstance(check.seen, RowNote) else check.seen
    return RowNote.having(check.seen + rest, unnamed + rest)
