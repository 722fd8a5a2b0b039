"""Which views are binary or counts, and what stands in for them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pcca import limits
from pcca.errors import InputError, listed
from pcca.inference.data.compressed import Compressed, compress
from pcca.inference.data.links import Link, Linked
from pcca.inference.data.sample import Sample
from pcca.inference.evidence import screens
from pcca.inputs.layout import Layout
from pcca.inputs.source import Source
from pcca.inputs.structure import ALL, OFFSET, is_auto
from pcca.inputs.tables import comes_from, named_views

NAMES = ("auto", "gaussian", "binary", "count")
# With fewer columns, a row's total is more often the link itself than a depth.
MANY = 15
_NO_ROWS = "digests, streams and very large tables lack the rows"
_LOW = 5  # up to which a rare feature's largest count is often a tie
_SKEW = 0.25  # a Poisson count has less from a mean of 16 on, and is then as good as Gaussian
_FOLD = 100  # genes' mean reads differ by more, and measurements of one kind by less


def by_view(value: Any, what: str, names: Sequence[str], usual: Any) -> dict[str, Any]:
    """An argument that is for all views, or a dict for some."""
    if not isinstance(value, Mapping):
        return dict.fromkeys(names, value)
    if unknown := [name for name in value if name not in names]:
        raise InputError(f"{what} names {listed(unknown)}, but the views are {listed(names)}")
    return {name: value.get(name, usual) for name in names}


def _faults(y: np.ndarray, kind: str) -> np.ndarray:
    """The cells that such a view cannot hold. Estimated counts have fractions."""
    return (y != 0) & (y != 1) & ~np.isnan(y) if kind == "binary" else y < 0


def _varies(y: np.ndarray) -> np.ndarray:
    """Constant columns are set aside, so they say nothing of a view."""
    return np.fmin.reduce(y) < np.fmax.reduce(y)


def may_be_reads(y: np.ndarray) -> bool:
    """Many columns from 0 up, that are skewed and have no ceiling."""
    if np.any(np.any(y[:100] < 0, axis=0) & _varies(y[:100])):  # which settles most at no cost
        return False
    y = y[:, _varies(y)]
    if y.shape[1] < MANY or (y < 0).any():
        return False
    # Ratings and genotypes end at one value, which many columns reach.
    if np.mean((top := np.fmax.reduce(y)) == top.max()) > 1 / 4:
        return False
    # So do the best scores of a test, each in its own column.
    if np.sum((np.sum(y == top, axis=0) > 1) & (top > _LOW)) > y.shape[1] / 2:
        return False
    return bool(np.median(screens.skewness(y)) > _SKEW)


def _recognised(y: np.ndarray) -> str:
    """Reads and concentrations can have one shape, so only the plainest tables count as reads."""
    if np.any(np.any(y[:100] % 1 > 0, axis=0) & _varies(y[:100])):
        return "gaussian"
    if not (y := y[:, _varies(y)]).size or (y < 0).any() or (y % 1 > 0).any():
        return "gaussian"
    if not _faults(y, "binary").any():
        return "binary"
    means = np.nanmean(y, axis=0)
    plain = screens.many_zeros(y) or means.max() >= _FOLD * means.min()
    return "count" if plain and np.nanmax(y) > 2 and may_be_reads(y) else "gaussian"


def resolve(asked: Any, source: Source, allowed: Sequence[str], why: str) -> dict[str, str]:
    """The views that are not Gaussian. The fit has only the `allowed` likelihoods, for the reason
    `why`. "auto" is never refused."""
    asked = by_view(asked, "likelihood", list(source.columns), "auto")
    if unknown := [own for own in asked.values() if not (isinstance(own, str) and own in NAMES)]:
        raise InputError(f"likelihood must be one of {listed(NAMES)}, not {unknown[0]!r}")
    out: dict[str, str] = {}
    start = p = len(source.encoding.names)
    # A small digest has its rows, but its answer must not change as it grows.
    rows = None if source.from_digest else source.rows
    for name, columns in source.columns.items():
        kind, start = asked[name], start + len(columns)
        if kind == "gaussian" or (kind == "auto" and not (allowed and rows)):
            continue
        if kind != "auto" and not (kind in allowed and rows):
            lack = why if rows else _NO_ROWS
            raise InputError(
                f"view {name!r}, from column {columns[0]!r} on, cannot be {kind}: {lack}"
            )
        y = rows.values[:, start - len(columns) : start]  # type: ignore[union-attr]
        width = len(columns) + sum(len(source.columns[own]) for own in out)
        room = limits.links_fit(len(y), width, p)
        if kind == "auto":
            out |= {name: kind} if room and (kind := _recognised(y)) in allowed else {}
            continue
        limits.check_links(name, kind, room)
        if (bad := _faults(y, kind) & _varies(y)).any():
            refuse(name, kind, columns, y, bad)
        out[name] = kind
    return out


def within_limit(source: Source, counts: Sequence[str], kinds: Mapping[str, str]) -> Source | None:
    """As many of its rows as these views can have as `counts`: all, or a random half, and so on."""
    assert source.rows is not None
    linked = [name for name, kind in kinds.items() if name in counts or kind != "gaussian"]
    width, n_rows = sum(len(source.columns[name]) for name in linked), len(source.rows.values)
    size = n_rows
    while size and not limits.links_fit(size, width, len(source.encoding.names)):
        size //= 2
    source = source._replace(from_digest=False)
    return source if size == n_rows else source.subset(np.arange(size)) if size else None


def check_size(asked: Any, views: Any, covariates: Any) -> None:
    """Refuse a named likelihood by the tables' shapes alone, before any cell is read."""
    tables, width = named_views(views), 0
    for name, kind in by_view(asked, "likelihood", list(tables), "auto").items():
        if not (isinstance(kind, str) and kind in ("binary", "count")):
            continue
        if comes_from(tables[name], "dask"):
            raise InputError(f"view {name!r} cannot be {kind}: {_NO_ROWS}")
        shape: Sequence[int] = getattr(tables[name], "shape", ())
        if len(shape) == 2:
            rows, width = shape[0], width + shape[1]
            if isinstance(covariates, pd.DataFrame):  # rows that it lacks are dropped
                rows = min(rows, len(covariates))
            limits.check_links(name, kind, limits.links_fit(rows, width, 0))


def refuse(name: str, kind: str, columns: Sequence[str], y: np.ndarray, bad: np.ndarray) -> None:
    j = int(bad.any(axis=0).argmax())
    holds = "0 and 1" if kind == "binary" else "numbers from 0 up"
    raise InputError(
        f"column {columns[j]!r} of view {name!r} holds {y[bad[:, j], j][0]:g}, but a {kind} view "
        f"holds only {holds}; correct it, or fit with likelihood='gaussian'"
    )


def check_new(
    layout: Layout, values: np.ndarray, given: Mapping[str, np.ndarray], labels: Any
) -> None:
    """New rows, and the offsets `given` for them, must be as the fitted ones were."""
    needy = [view.name for view in layout.views if view.link and view.link.needs_offset]
    if unknown := [name for name in given if name not in needy and not (name == ALL and needy)]:
        raise InputError(f"the fit was given no offset for {listed(unknown)}; leave it out")
    for view, y in zip(layout.views, layout.split(values)[1:], strict=True):
        if view.link and (bad := _faults(y[:, view.used], view.link.name)).any():
            refuse(view.name, view.link.name, view.modelled, y[:, view.used], bad)
        if (
            view.name in needy
            and offset_of(view.name, given, y, labels) is None
            and not np.isnan(y).all()
        ):
            raise InputError(
                f"view {view.name!r} was fitted with an offset; pass offset= for these rows"
            )


def offsets(asked: Any) -> dict[str, Any]:
    """Those that the user gives as columns, as `dataset.read` takes them."""
    own = asked if isinstance(asked, Mapping) else {ALL: asked}
    return {f"{OFFSET}{name}": v for name, v in own.items() if v is not None and not is_auto(v)}


def depths(asked: Any, source: Source, kinds: Mapping[str, str]) -> list[str]:
    """The views whose depth is to be estimated."""
    own = by_view(asked, "offset", list(source.columns), "auto")
    counts = [name for name, kind in kinds.items() if kind == "count"]
    for name in source.rows.offsets if source.rows else ():
        if name not in counts and not (name == ALL and counts):
            which = "no view is" if name == ALL else f"{name!r} is not"
            raise InputError(
                f"an offset needs a view of counts, and {which}; pass likelihood='count'"
            )
    return [name for name in counts if is_auto(own[name])]


def offset_columns(asked: Any, layout: Layout) -> dict[str, str]:
    """By view, the column of the covariate table that holds its offset, if one does."""
    own = by_view(asked, "offset", layout.names, None)
    needy = (view.name for view in layout.views if view.link and view.link.needs_offset)
    return {name: own[name] for name in needy if isinstance(own[name], str)}


def offset_of(
    view: str, given: Mapping[str, np.ndarray], y: np.ndarray, labels: Any
) -> np.ndarray | None:
    """Rows that lack the view may lack its offset."""
    own = given.get(view, given.get(ALL))
    if own is not None and len(bad := labels[np.isnan(own) & ~np.isnan(y).all(axis=1)]):
        raise InputError(f"{OFFSET}{view!r} is missing in rows {listed(bad)}")
    return own


def linked(
    kinds: Mapping[str, str], depths: Sequence[str], source: Source, layout: Layout, sample: Sample
) -> tuple[Layout, Sample, Compressed]:
    """With working residuals in place of the views of these `kinds`. Those that are named in
    `depths` get each row's depth as their offset, if they have many columns."""
    assert source.rows is not None
    views, ys, links, log_scale = [], [], [], 0.0
    raw = layout.split(source.rows.values)[1:]
    for view, y, values in zip(layout.views, sample.ys, raw, strict=True):
        own = None
        if kind := kinds.get(view.name):
            values, rows = values[:, view.used], source.rows
            offset = (
                offset_of(view.name, rows.offsets, values, rows.labels) if kind == "count" else None
            )
            deep = kind == "count" and view.name in depths and len(view.used) >= MANY
            link = Link.learn(sample.x, values, kind == "count", "depth" if deep else offset)
            y = link.residuals(sample.x, outcomes := link.outcomes(sample.x, values, offset))
            seen = np.sum(~np.isnan(y), axis=0)
            scale = np.sqrt(np.nansum(y**2, axis=0) / np.maximum(seen - sample.x.shape[1], 1))
            mean = view.mean.copy()
            mean[view.used] = 0
            view, y = view._replace(mean=mean, scale=scale, link=link), y / scale
            own = Linked(link, outcomes, scale)
        else:
            log_scale += float(np.sum(~np.isnan(y), axis=0) @ np.log(view.scale))
        views.append(view)
        ys.append(y)
        links.append(own)
    sample = sample._replace(ys=tuple(ys), linked=tuple(links))
    return layout._replace(views=tuple(views), log_scale=log_scale), sample, compress(sample)


def notes(layout: Layout) -> list[str]:
    """What each such view is taken for, and the units of its coefficients."""
    out = []
    for name, link in ((view.name, view.link) for view in layout.views if view.link):
        offset = (
            ", given each row's depth" * bool(link.depth) + ", given its offset" * link.needs_offset
        )
        what, units = ("binary", "log odds") if link.name == "binary" else ("counts", "log rates")
        out.append(f"Took {name!r} as {what}{offset}; its coefficients and loadings are {units}.")
    return out
