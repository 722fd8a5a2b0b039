"""From a digest of the user's rows to scaled, compressed data, setting aside useless columns."""

from typing import Literal

import numpy as np

from pcca.errors import InputError, listed
from pcca.inference.data.compressed import Compressed, Regression, compress
from pcca.inference.data.digest import Digest
from pcca.inference.data.sample import Sample, from_digest
from pcca.inference.linalg import RANK_TOLERANCE, independent_columns, lengths
from pcca.inputs.dataset import drop_notes
from pcca.inputs.layout import Block, Layout
from pcca.inputs.source import Source

Scaling = Literal["column", "view", "none"]
MIN_RESIDUAL_DF = 3
_RESOLUTION = 2.0**-30  # standard deviations: far above rounding error, far below what sets a rank


def standardise(
    source: Source, scaling: Scaling, sort: bool, linked: bool = False
) -> tuple[Layout, Sample, Compressed, list[str]]:
    """Scale by the spread left after the covariates. With `sort`, order columns by name, so
    that their order in the input cannot reach the random numbers. Some views may be `linked`."""
    if len(source.columns) < 2:
        raise InputError(f"there must be at least two views to compare, not {len(source.columns)}")
    names = [tuple(source.encoding.names), *source.columns.values()]
    used = [np.argsort(n, kind="stable") if sort else np.arange(len(n)) for n in names]
    added = len(source.added.terms) if source.added else 0
    used[0] = np.append(used[0], len(names[0]) + np.arange(added)).astype(int)
    names[0] += tuple(f"added term {number + 1}" for number in range(added))
    starts = np.cumsum([0, *map(len, names)])
    notes = [*source.notes, *drop_notes(source.dropped)]

    def centred() -> tuple[Sample, Compressed, list[np.ndarray]]:
        columns = np.concatenate([start + u for start, u in zip(starts, used, strict=False)])
        whole, widths = source.digest.select(columns), list(map(len, used))
        if whole.n_rows < 2:
            raise _too_few_rows(source, 0)
        _check_range(whole)
        sample, mean = from_digest(whole, widths[0], widths[1:])
        return sample, compress(sample), np.split(mean, np.cumsum(widths[:-1]))

    sample, data, centres = centred()
    means = [centre[np.argsort(u)] for centre, u in zip(centres, used, strict=True)]
    independent = independent_columns(data.covariates)
    if source.digest.n_rows - 1 - independent.sum() < MIN_RESIDUAL_DF:
        raise _too_few_rows(source, independent.sum())
    if not independent.all():
        redundant = listed(names[0][j] for j in np.sort(used[0][~independent]))
        notes.append(f"Set aside covariates that the others determine: {redundant}.")
        used[0] = used[0][independent]
        sample, data, _ = centred()

    p, fits, fixed = len(used[0]), data.regressions(), []
    x_scale = lengths(sample.x[:, 1:]) / np.sqrt(source.digest.n_rows - 1)
    if linked:
        # Their effects have a prior for one unit of this scale, and a rare category's sd is far
        # less than its step. This factor takes it to that step, and leaves a Gaussian's as it is.
        excess_kurtosis = np.mean((sample.x[:, 1:] / x_scale) ** 4, axis=0) - 3
        x_scale = x_scale * np.sqrt(1 + np.maximum(excess_kurtosis, 0))
    x_scale = np.ones(p) if scaling == "none" else x_scale
    for m, (view, y, fit) in enumerate(zip(source.columns, data.ys, fits, strict=True), 1):
        aside = np.zeros(y.shape[1], bool)
        for reason, found in _useless(y, fit).items():
            if (found := found & ~aside).any():
                columns = listed(names[m][j] for j in np.sort(used[m][found]))
                notes.append(f"Set aside from {view!r}, as {reason}: {columns}.")
                aside |= found
        if aside.all():
            raise InputError(
                f"view {view!r} has no usable column: each is constant, nearly empty or determined "
                "by the covariates; leave the view out, or leave its columns out of the covariates"
            )
        means[m][used[m][fit.df < MIN_RESIDUAL_DF]] = np.nan
        fixed.append(
            (fit.coefficients[aside, data.intercepts :] * x_scale)[np.argsort(used[m][aside])]
        )
        used[m] = used[m][~aside]
    if any(map(len, fixed)):
        sample, data, _ = centred()
        fits = data.regressions()

    scales = [_scale(fit, scaling) for fit in fits]
    x = data.x / np.append(np.ones(data.intercepts), x_scale)
    for part, scale in zip((sample.x[:, 1:], *sample.ys), (x_scale, *scales), strict=True):
        part /= scale
    # Tied or all but determined components turn on the last digits, which a change of units moves.
    # Without those digits, it leaves the refits the very same numbers.
    for y in sample.ys if scaling == "column" and sample.is_real else ():
        np.multiply(np.rint(y / _RESOLUTION), _RESOLUTION, out=y)
    data = data._replace(x=x, ys=tuple(y / s for y, s in zip(data.ys, scales, strict=True)))
    if data.gaps:  # then the model fills them for the coefficients, and needs those numbers too
        data = compress(sample)
    views = tuple(
        Block(view, names[m], source.named[view], used[m], means[m], scales[m - 1], fixed[m - 1])
        for m, view in enumerate(source.columns, 1)
    )
    covariates = Block("covariates", names[0], True, used[0], means[0], x_scale, np.zeros((0, p)))
    layout = Layout(
        views,
        covariates,
        source.encoding,
        source.id_column,
        data.covariates.T @ data.covariates / data.n,
        source.digest.n_rows,
        float(np.concatenate(data.column_rows) @ np.log(np.concatenate(scales))),
        source.added,
    )
    return layout, sample, data, notes + _unmeasured_effects(layout, sample, data)


def _unmeasured_effects(layout: Layout, sample: Sample, data: Compressed) -> list[str]:
    """A view that one site never collected, say, tells nothing of that site's effect on it."""
    notes, x = [], layout.effects
    for view, y, rows in zip(layout.names, sample.ys, data.view_rows, strict=True):
        if rows == data.n:
            continue
        measured = independent_columns(sample.x[~np.isnan(y).all(axis=1)])[1 : len(x.used) + 1]
        if len(lost := np.sort(x.used[~measured])):
            notes.append(
                f"The rows that have {view!r} cannot tell {listed(x.columns[j] for j in lost)} "
                "apart from the mean and the other covariates, so those effects on it, and its "
                "values in the other rows, rest on the prior."
            )
    return notes


def _too_few_rows(source: Source, rank: int) -> InputError:
    return InputError(
        f"too few rows: {source.digest.n_rows} can be used, and the mean and {rank} covariate "
        f"columns need at least {rank + 1 + MIN_RESIDUAL_DF}; add rows or use fewer covariates "
        f"(each category counts as one). {' '.join(drop_notes(source.dropped))}".strip()
    )


def _check_range(whole: Digest) -> None:
    ends = (
        reduce(whole.loose, axis=None, initial=0) for reduce in (np.fmax.reduce, np.fmin.reduce)
    )
    if max(map(abs, ends)) > 1e150 or not all(np.isfinite(b.scatter).all() for b in whole.packed):
        raise InputError("some values are too large to square (over 1e150); rescale those columns")


def _useless(y: np.ndarray, fit: Regression) -> dict[str, np.ndarray]:
    total, left = np.linalg.norm(y, axis=0), np.linalg.norm(fit.residuals, axis=0)
    return {
        "empty or nearly so": fit.df < MIN_RESIDUAL_DF,
        "constant": total == 0,
        "determined by the covariates": left < RANK_TOLERANCE * total,
    }


def _scale(fit: Regression, scaling: Scaling) -> np.ndarray:
    spread = fit.scale()
    if scaling == "column":
        return spread
    return np.full(len(spread), np.sqrt(np.mean(spread**2)) if scaling == "view" else 1.0)
