"""Standard errors of the covariates' effects that hold whatever each unit's spread."""

import numpy as np

from pcca.inference.evidence.adjusted import Rows
from pcca.inference.evidence.filling import completed
from pcca.inference.evidence.study import Study
from pcca.inference.linalg import RANK_TOLERANCE, TINY, alike, basis, without
from pcca.inference.posterior import Params
from pcca.inference.summaries.estimates import Spread

_ALONE = 1e-6  # a unit with less of its variance left in its residuals says nothing of it


def coefficients(study: Study, point: Params, linear: int) -> list[Spread]:
    """The first `linear` covariates' effects, with limits about least squares on completed rows.

    What added terms explain counts as residual, since an average effect depends on who was drawn.
    """
    sample, out = study.sample, []
    gappy = any(np.isnan(y).any() for y in sample.ys)
    wholes = map(study.filtered, completed(sample, point)[0] if gappy else sample.ys)
    x = study.filtered(sample.x[:, : 1 + linear])
    inverse = np.linalg.pinv(x, rtol=RANK_TOLERANCE)[1:]
    for view, y, whole in zip(point, map(study.filtered, sample.ys), wholes, strict=True):
        missing, (error, df) = np.isnan(y), np.empty((2, y.shape[1], linear))
        for columns in alike(missing.T) if linear else []:
            rows = ~missing[:, columns[0]]
            unit = np.unique(sample.unit[rows], return_inverse=True)[1]
            own = Rows(basis(x[rows]), unit, sample.weight[rows])
            cells = y[np.ix_(rows, columns)] if gappy else y
            error[columns], df[columns] = _errors(x[rows], cells, own, sample.simulated)
        # The model takes rows as independent, so it knows less than their changes do.
        centre = (inverse @ whole).T
        out.append(
            Spread(centre if study.timing.phi else view.coefficients[:, :linear], centre, error, df)
        )
    return out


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
        for unit, own in enumerate(rows.members() if rows.n_rows else []):
            lost = np.sum((rows.known[own].T @ influence[own]) ** 2, axis=0)
            kept[unit] = 1 - lost / np.maximum(size[unit], TINY)
            scale = (kept[unit] >= _ALONE) * (not classical) / np.maximum(kept[unit], _ALONE)
            variance += (residuals[own].T @ influence[own]) ** 2 * scale
        alone = (kept < _ALONE) | classical
    variance += pooled * np.sum(size * alone, axis=0)
    shares = size / np.maximum(size.sum(axis=0), TINY)
    doubt = np.sum(shares**2 * ~alone / np.maximum(kept, _ALONE), axis=0)
    # Where no row measures an effect, it can be anything.
    measured = np.diagonal(influence.T @ x, offset=1) > 1 - RANK_TOLERANCE
    df = 1 / np.clip(doubt, 1 / max(rows.df, 1), 1)
    return np.where(measured, np.sqrt(variance), np.inf), df
