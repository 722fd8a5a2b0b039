"""Standard errors of the covariates' effects that hold whatever each unit's spread."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from pcca.inference.data import scarce
from pcca.inference.data.compressed import regress
from pcca.inference.data.links import Linked
from pcca.inference.evidence.adjusted import Rows
from pcca.inference.evidence.filling import completed
from pcca.inference.evidence.study import Study
from pcca.inference.linalg import RANK_TOLERANCE, TINY, alike, basis, grams, without
from pcca.inference.parts.cells import through
from pcca.inference.posterior import Params, ViewParams, working
from pcca.inference.summaries.estimates import Spread
from pcca.inference.threads import side_by_side
from pcca.models.links import LINK_SD
from pcca.models.priors import Hyper

_CELLS = 500_000  # of the units' scores at a time, which then stay in cache
_ALONE = 1e-6  # a unit with less of its variance left in its residuals says nothing of it


def coefficients(study: Study, point: Params, linear: int, hyper: Sequence[Hyper]) -> list[Spread]:
    """The first `linear` covariates' effects, by least squares on completed rows; or the model's,
    if it has a link or the paper's shrinkage.

    What added terms explain counts as residual, since an average effect depends on who was drawn.
    """
    sample = study.sample
    plain = zip_longest(sample.ys, sample.linked)
    gappy = linear and any(np.isnan(y).any() for y, own in plain if not own)
    wholes = completed(sample, working(point, sample.linked))[0] if gappy else sample.ys
    x = study.filtered(sample.x[:, : 1 + linear])
    inverse = np.linalg.pinv(x, rtol=RANK_TOLERANCE)[1:]

    def of_view(m: int) -> Spread:
        view, y, whole = point[m], study.filtered(sample.ys[m]), study.filtered(wholes[m])
        if sample.linked and (own := sample.linked[m]):
            return _with_known(_linked(study, view, own, linear), hyper[m], own.scale)
        missing, (error, df) = np.isnan(y), np.empty((2, y.shape[1], linear))
        groups = alike(missing.T) if linear else []
        if len(groups) > x.shape[1] ** 2 and sample.is_real:
            groups, (error, df) = [], _by_column(x, y, Rows(x, sample.unit, sample.weight))
        for columns in groups:
            rows = ~missing[:, columns[0]]
            unit = np.unique(sample.unit[rows], return_inverse=True)[1]
            units = Rows(basis(x[rows]), unit, sample.weight[rows])
            cells = y[np.ix_(rows, columns)] if gappy else y
            error[columns], df[columns] = _errors(x[rows], cells, units, sample.simulated)
        if sample.x.shape[1] > x.shape[1] and (few := scarce.of_view(sample, m)):
            # The average effect then rests on carrying the added terms beyond the column's rows.
            least = np.sqrt(np.einsum("dqq->dq", few.covariances)[:, 1 : 1 + linear])
            error[few.columns] = np.maximum(error[few.columns], least)
        # The model takes rows as independent, so it knows less than their changes do.
        shrunk = hyper[m].effect_sd is None and not study.timing.phi
        value = view.coefficients[:, :linear] if shrunk else (inverse @ whole).T
        return _with_known(Spread(value, value, error, df), hyper[m], None)

    return side_by_side(of_view, range(len(point)), study.adjusted.cells)


def _with_known(own: Spread, hyper: Hyper, scale: np.ndarray | None) -> Spread:
    """What a prior says of single effects counts as one more, independent measurement. A linked
    view, which has a `scale`, is centred on a model's estimate that has heard it already."""
    centre, error = own.centre.copy(), own.error.copy()
    for j, c, mean, sd in hyper.known:
        sd = sd if scale is None else sd / scale[j]
        share = 1 / (1 + (sd / (error[j, c] + TINY)) ** 2)
        centre[j, c] += share * (mean - centre[j, c]) * (scale is None)
        error[j, c] = sd * np.sqrt(share)
    return Spread(centre, centre, error, own.df)


def _linked(study: Study, view: ViewParams, own: Linked, linear: int) -> Spread:
    """The sandwich of the view's regression on the covariates, as a jackknife would have it (HC3),
    and never less than that regression's own error, which is all that separation leaves."""
    x, link = study.sample.x, own.link
    rows = Rows(x, study.sample.unit, study.sample.weight)
    weight, pull = own.outcomes.about(fitted := x @ link.effects.T, None, link.dispersion).sites
    inverse = np.linalg.inv(grams(x, weight) + np.eye(x.shape[1]) / LINK_SD**2)
    leverage = weight * through(x, inverse).T
    left, variance = (
        np.maximum(1 - rows.sums(leverage) / (1 if rows.are_units else x.shape[1]), 0.1),
        [],
    )
    for j in range(1, linear + 1):
        moves = rows.sums((pull - weight * fitted) * (x @ inverse[:, j].T)) / left
        variance.append(np.maximum(np.sum(moves**2, axis=0), inverse[:, j, j]))
    error = np.sqrt(np.reshape(variance, (linear, len(inverse)))).T
    if link.dispersion is None:
        # The factors flatten a logistic curve by this much, and the model's effects undo that.
        spread = np.sum(view.loadings**2, axis=1) * own.scale**2
        error *= np.sqrt(1 + spread * 3 / np.pi**2)[:, None]
    value = view.coefficients[:, :linear]
    return Spread(
        value, value, error / own.scale[:, None], max(min(rows.units, rows.df + 1) - 1, 1)
    )


def _by_column(x: np.ndarray, y: np.ndarray, rows: Rows) -> tuple[np.ndarray, ...]:
    """`_errors` of real rows, for all columns at once where each has its own gaps."""
    seen, scale = ~np.isnan(y), np.linalg.norm(x, axis=0)
    x, fit = x / scale, regress(x, y, ~seen, seen.sum(axis=0))
    inverse = np.linalg.pinv(squares := grams(x, seen), rtol=RANK_TOLERANCE**2, hermitian=True)
    variance, doubt, total = np.zeros((3, y.shape[1], x.shape[1]))
    pooled = fit.scale()[:, None] ** 2

    def add(at: Any, size: np.ndarray, kept: np.ndarray, score: np.ndarray) -> None:
        """Some units', along the first axis."""
        weight = (kept >= _ALONE) / np.maximum(kept, _ALONE)
        variance[at] += np.sum(score**2 * weight + pooled * size * (weight == 0), axis=0)
        doubt[at] += np.sum(size**2 * weight, axis=0)
        total[at] += size.sum(axis=0)

    if rows.are_units:
        kept = 1 - through(x, inverse).T[..., None]
        for j in range(1, x.shape[1]):
            influence = (seen * (x @ inverse[:, j].T))[..., None]
            add(np.s_[:, j : j + 1], influence**2, kept, influence * fit.residuals[..., None])
    for own in [] if rows.are_units else rows.members():
        share = inverse @ grams(x[own], seen[own])
        size, lost = (
            np.einsum("dab,dab->da", a, b) for a, b in [(share, inverse), (share @ inverse, share)]
        )
        score = np.einsum("dab,db->da", inverse, fit.residuals[own].T @ x[own])
        add(..., size[None], 1 - lost / np.maximum(size, TINY), score)
    measured = np.einsum("dab,dab->da", inverse, squares) > 1 - RANK_TOLERANCE
    df = 1 / np.clip(doubt / (total**2 + TINY), 1 / np.maximum(fit.df, 1)[:, None], 1)
    return np.where(measured, np.sqrt(variance) / scale, np.inf)[:, 1:], df[:, 1:]


def _errors(x: np.ndarray, y: np.ndarray, rows: Rows, classical: bool) -> tuple[np.ndarray, ...]:
    """Each unit's squared score is divided by the share of it that residuals keep, and the
    degrees of freedom are Satterthwaite's (Bell and McCaffrey, 2002)."""
    inverse = np.linalg.pinv(rows.known.T @ x, rtol=RANK_TOLERANCE)[1:]
    influence, residuals = rows.known @ inverse.T, without(rows.known, y)
    pooled = np.sum(residuals**2, axis=0)[:, None] / max(rows.df, 1)
    size = rows.sums(influence**2)
    if rows.are_units:
        kept = np.broadcast_to(1 - rows.sums(np.sum(rows.known**2, axis=1))[:, None], size.shape)
        alone = (kept < _ALONE) | classical
        variance = rows.sums(residuals**2).T @ (size * ~alone / np.maximum(kept, _ALONE))
    else:
        kept, variance = np.empty(size.shape), np.zeros((y.shape[1], len(inverse)))
        most = max(_CELLS // ((y.shape[1] + x.shape[1]) * len(inverse)), 1)
        for units, own in rows.stacks(most) if rows.n_rows else []:
            lost = np.sum((rows.known[own].mT @ influence[own]) ** 2, axis=1)
            kept[units] = 1 - lost / np.maximum(size[units], TINY)
            scale = (kept[units] >= _ALONE) * (not classical) / np.maximum(kept[units], _ALONE)
            variance += np.einsum("udp,up->dp", (residuals[own].mT @ influence[own]) ** 2, scale)
        alone = (kept < _ALONE) | classical
    variance += pooled * np.sum(size * alone, axis=0)
    shares = size / np.maximum(size.sum(axis=0), TINY)
    doubt = np.sum(shares**2 * ~alone / np.maximum(kept, _ALONE), axis=0)
    # Where no row measures an effect, it can be anything.
    measured = np.diagonal(influence.T @ x, offset=1) > 1 - RANK_TOLERANCE
    df = 1 / np.clip(doubt, 1 / max(rows.df, 1), 1)
    return np.where(measured, np.sqrt(variance), np.inf), df
