"""Finding curves, steps and interactions of the covariates that would pass for a link.

A term confounds only if two views show it. Adding one needlessly costs a degree of freedom.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from pcca.inference.data.compressed import regress
from pcca.inference.data.terms import CURVES, Added, Term, curve, evaluate, has_step
from pcca.inference.evidence.adjusted import FEW, Adjusted, Rows
from pcca.inference.evidence.groups import between_and_within
from pcca.inference.evidence.serial import changes, lag_one, persistence
from pcca.inference.evidence.trends import likeliest_steps
from pcca.inference.linalg import (
    RANK_TOLERANCE,
    TINY,
    basis,
    independent_columns,
    principal,
    remainder,
    unit_columns,
    without,
)
from pcca.inference.threads import side_by_side

_CLEAR = 0.05  # for the view that shows a term best, shared among all the candidates
_FAINT = 0.1  # for a second view; what shows less than this is the size of chance
_AXES = 20  # of a view, to place a step by: one large enough to confound is among its leading ones
_MOST_CROSSED = 20  # covariates whose pairs are tried: the 190 pairs cost about one refit


class _Candidate(NamedTuple):
    """An interaction; or `of` a covariate, a curve of some `level` or the best of `tried` steps."""

    label: str
    terms: list[Term]
    of: str = ""
    level: int = 0
    tried: int = 1


def enough_rows(n_rows: int) -> int:
    """To search on. What m rows cannot show in both views makes a correlation of about 10 / m, and
    n rows cannot tell that from none if m is 30 sqrt(n)."""
    return min(n_rows, max(2000, int(30 * np.sqrt(n_rows))))


def some_rows(n_rows: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(n_rows, enough_rows(n_rows), replace=False))


def choose(
    x: np.ndarray,
    covariates: Mapping[str, Sequence[int]],
    ys: Sequence[np.ndarray],
    some: np.ndarray,
    unit: np.ndarray | None,
    order: np.ndarray | None,
) -> Added | None:
    """Forward selection on `some` rows of `x`, which `ys` and `unit` hold.

    `covariates` gives each one's columns in `x`. `order` puts those rows in time, if it may matter.
    """
    if not covariates:
        return None
    added = Added([], [], x.min(axis=0), x.max(axis=0), np.zeros(0))
    own, ones = added.scaled(x[some]), np.ones((len(some), 1))
    blocks: dict[str, list[Term]] = {
        name: [((j, None),) for j in columns] for name, columns in sorted(covariates.items())
    }
    levels = {
        name: 0
        for name, columns in sorted(covariates.items())
        if len(columns) == 1 and len(np.unique(own[:, columns[0]])) > 2
    }
    column = {name: covariates[name][0] for name in levels}
    known = basis(np.hstack([ones, own]))
    room, crossed = (len(some) - known.shape[1]) // 3, _most_relevant(blocks, own, ys)
    crossings = {
        f"{a} x {b}": _times(blocks[a], blocks[b], room) for a, b in combinations(crossed, 2)
    }
    numbers = np.arange(len(some)) if unit is None else np.unique(unit, return_inverse=True)[1]

    while len(added.terms) < room and (levels or crossings):
        rows = Rows(known, numbers, ones[:, 0])
        residuals = _residuals(rows, ys)
        wander = order if order is not None and _wander(residuals, order) else None
        searched = {name: column[name] for name in levels if name in crossed or levels[name]}
        candidates = [_Candidate(label, terms) for label, terms in crossings.items()] + [
            _Candidate(f"curved {name}", curve(column[name], own[:, column[name]], at), name, at)
            for name, reached in levels.items()
            for at in range(reached + 1, min(reached + 4, CURVES))
        ]
        candidates += _steps(searched, own, known, residuals, wander)
        fresh = [_fresh(known, evaluate(one.terms, own)) for one in candidates]
        usable = [at for at, t in enumerate(fresh) if 0 < t.shape[1] <= room - len(added.terms)]
        usable = [at for at in usable if not _singles_out(candidates[at].terms, fresh[at], known)]
        if not usable:
            break
        candidates, fresh = [candidates[at] for at in usable], [fresh[at] for at in usable]
        shown = np.sort(_shown(rows, wander, residuals, fresh), axis=0)
        # Among many views, some show a term by chance; two views have been allowed for.
        shown[0] *= np.array([one.tried for one in candidates]) * len(ys) / 2
        # Once a covariate is known to be curved, asking how curved is no search.
        refines = [bool(one.level and levels[one.of]) for one in candidates]
        passes = np.where(
            refines, shown[1] < 2 * _FAINT, (shown[0] < _CLEAR / len(usable)) & (shown[1] < _FAINT)
        )
        if not passes.any():
            break
        best = int(np.argmin(np.where(passes, np.log(shown[:2] + TINY).sum(0), np.inf)))
        label, terms, of, level, _ = candidates[best]
        new = independent_columns(np.hstack([known, evaluate(terms, own)]))[known.shape[1] :]
        added.terms.extend(term for term, is_new in zip(terms, new, strict=True) if is_new)
        known = np.hstack([known, fresh[best]])
        crossings.pop(label, None)
        if level:
            levels[of] = level
        if label not in added.labels:
            added.labels.append(label)
        # What has been found may itself depend on another covariate.
        for other in crossed if level < 3 else []:
            if other != of:
                crossings[f"{label} x {other}"] = _times(terms, blocks[other], room)
    if not added.terms:
        return None
    design = np.column_stack([np.ones(len(x)), whole := added.scaled(x)])
    return added._replace(linear=np.linalg.lstsq(design, evaluate(added.terms, whole))[0])


def confounds(rows: Rows, ys: Sequence[np.ndarray], terms: np.ndarray) -> bool:
    """Whether two of the views show these columns."""
    if not (fresh := _fresh(rows.known, terms)).size:
        return False
    shown = np.sort(_shown(rows, None, _residuals(rows, ys), [fresh])[:, 0])
    return bool(shown[0] < _CLEAR and shown[1] < _FAINT)


def _times(first: list[Term], second: list[Term], most: int) -> list[Term]:
    return [a + b for a, b in product(first, second)] if len(first) * len(second) <= most else []


def _most_relevant(
    blocks: Mapping[str, list], x: np.ndarray, ys: Sequence[np.ndarray]
) -> list[str]:
    """The covariates that go most with the views' columns, if there are too many to cross."""
    if len(blocks) <= _MOST_CROSSED:
        return list(blocks)
    centred = unit_columns(np.nan_to_num(np.hstack(ys) - np.hstack([_means(y) for y in ys])))
    strength = np.sum((unit_columns(x - x.mean(axis=0)).T @ centred) ** 2, axis=1)
    mean = {
        name: np.mean([strength[t[0][0]] for t in terms] or 0) for name, terms in blocks.items()
    }
    return sorted(sorted(blocks, key=lambda name: -mean[name])[:_MOST_CROSSED])


def _means(y: np.ndarray) -> np.ndarray:
    return np.nansum(y, axis=0) / np.maximum(np.sum(~np.isnan(y), axis=0), 1)


def _fresh(known: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """An orthonormal basis for what the columns add."""
    return basis(without(known, basis(remainder(known, columns))))


def _steps(
    columns: Mapping[str, int],
    x: np.ndarray,
    known: np.ndarray,
    ys: list[np.ndarray],
    order: np.ndarray | None,
) -> list[_Candidate]:
    """The likeliest in each of these covariates, by the changes if the rows wander in `order`."""
    if not columns:
        return []
    if order is not None:
        x, known, ys = x[order], known[order], [changes(y[order], 1.0) for y in ys]
    most, cells = min(_AXES, len(x) // 3), max(y.size for y in ys)
    y = np.hstack(side_by_side(lambda y: principal(unit_columns(y), most)[0], ys, cells))
    y, phi = (y, 0.0) if order is None else (y.cumsum(axis=0), 1.0)
    found = likeliest_steps(x, list(columns.values()), known, y, phi)
    return [
        _Candidate(f"a step in {name}", terms, name, tried=len(np.unique(x[:, j])))
        for (name, j), terms in zip(columns.items(), found, strict=True)
    ]


def _singles_out(terms: list[Term], fresh: np.ndarray, known: np.ndarray) -> bool:
    """Whether steps would fence off one row, whose values their coefficients would give away."""
    if not has_step(terms):
        return False
    free = 1 - np.sum(known**2, axis=1)
    return bool(np.any((free > RANK_TOLERANCE) & (free - np.sum(fresh**2, 1) < RANK_TOLERANCE)))


def _residuals(rows: Rows, ys: Sequence[np.ndarray]) -> list[np.ndarray]:
    residuals = []
    for y in (y - _means(y) for y in ys):
        if (gaps := np.isnan(y)).any():
            left = regress(rows.known, y, gaps, np.sum(~gaps, axis=0)).residuals
        else:
            left = without(rows.known, y)
        real = np.linalg.norm(left, axis=0) > RANK_TOLERANCE * np.sqrt(np.nansum(y**2, axis=0))
        residuals.append(left * real)
    return residuals


def _wander(residuals: list[np.ndarray], order: np.ndarray) -> bool:
    return bool(np.mean([lag_one(y[order]) for y in residuals]) > 3 / len(order) ** 0.5)


def _shown(
    rows: Rows, order: np.ndarray | None, ys: list[np.ndarray], candidates: list[np.ndarray]
) -> np.ndarray:
    """A p-value for each view's residuals and each candidate.

    Groups show a term between them or within them, and series that wander in an `order` show it
    in what an AR(1) filter leaves.
    """
    whole, crowding = Adjusted.of(rows, [*ys, *candidates]), _crowding(ys, candidates)
    parts, p_values = (
        [whole] if rows.are_units else list(between_and_within(whole, len(ys)).values()),
        [],
    )
    if order is not None:
        # Plain differences of noise about a trend depend on each other, and would show any term.
        known = np.hstack([rows.known[order], np.vander(np.linspace(-1, 1, len(order)), 4)])
        phi = persistence(np.hstack(ys)[order], known).mean()
        known = principal(changes(known, phi)[1:])[0]
        steps = [without(known, changes(view[order], phi)[1:]) for view in whole.views]
        parts.append(Adjusted.of(Rows(known, np.arange(len(known)), rows.weight[1:]), steps))
    for part in parts:
        terms = [own if part is whole else basis(own) for own in part.views[len(ys) :]]
        test = partial(_tested, part, terms=terms, crowding=crowding)
        p_values.append(side_by_side(test, range(len(ys)), max(y.size for y in ys)))
    return np.min(p_values, axis=0) * len(parts)


def _crowding(ys: list[np.ndarray], candidates: list[np.ndarray]) -> list[np.ndarray]:
    """(candidate, column) for each view: how many times more chance gives a column whose gaps,
    which hold zero, spare the rows where the candidate is largest."""
    sizes = np.array([np.mean(own**2, axis=1) * len(own) for own in candidates])
    return [np.maximum(sizes @ (y != 0) / np.maximum(np.count_nonzero(y, 0), 1), 1) for y in ys]


def _tested(
    part: Adjusted, m: int, terms: list[np.ndarray], crowding: list[np.ndarray]
) -> np.ndarray:
    """By Pillai's trace on the view's components, or by its clearest column."""
    space, df, columns = part.space(m), part.rows.df, unit_columns(part.views[m])
    plenty = space.complete and df >= 3 * len(space.values)
    vectors, p_values = space.vectors[:, : None if plenty else min(FEW, space.leading)], []
    every, edges = np.hstack(terms), np.cumsum([own.shape[1] for own in terms])[:-1]
    seen = (np.split((every.T @ side) ** 2, edges) for side in (vectors, columns))
    for own, times, in_vectors, in_columns in zip(terms, crowding[m], *seen, strict=True):
        least, most = sorted([own.shape[1], vectors.shape[1]])
        if not 0 < least <= most < df:
            p_values.append(1.0)
            continue
        pillai, clearest = in_vectors.sum() / times.mean(), np.max(in_columns.sum(axis=0) / times)
        by_space = betainc(least * (df - most) / 2, least * most / 2, max(1 - pillai / least, 0))
        by_column = betainc((df - own.shape[1]) / 2, own.shape[1] / 2, max(1 - clearest, 0))
        p_values.append(2 * min(by_space, columns.shape[1] * by_column))
    return np.array(p_values)
