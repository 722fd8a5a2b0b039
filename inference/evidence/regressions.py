"""The two predictors that a forecast mixes, in forms that are quick to fit to any rows.

Both work on blocks: the covariates, and then each view.
"""

from typing import NamedTuple

import numpy as np

from pcca.inference.linalg import basis, count_spikes, principal, without
from pcca.inference.posterior import Params, ViewParams, stack
from pcca.inference.summaries.conditional import moments

Blocks = list[np.ndarray]
_MOST_AXES = 100  # in float32 they then take 20 MB for 50,000 columns
_IN_USE = 0.1  # a factor with less explains under 1% of a single column's noise


def conditioned(params: Params, x: np.ndarray, ys: Blocks) -> tuple[Blocks, Blocks]:
    """Each view's means and variances under one set of parameters."""
    means, variances = zip(*moments(stack([params]), x, ys), strict=True)
    return list(means), list(variances)


class Ridge(NamedTuple):
    """Each block's inverse penalty, and a factor for each principal component of the target."""

    weights: np.ndarray
    slopes: np.ndarray | None = None


class Axes(NamedTuple):
    """Each block's means, and its rows of a W for which W W' is nearly the sample's covariance.

    Ridge regression is the Gaussian conditional under that covariance with penalties added to
    its diagonal, so the one W serves whichever cells a row has.
    """

    means: Blocks
    loadings: Blocks

    def predict(self, ridge: Ridge, target: int, blocks: Blocks) -> tuple[np.ndarray, np.ndarray]:
        """The means of one block's missing cells, and variances that rank how much is known."""
        used = [m for m, y in enumerate(blocks) if m != target and not np.isnan(y).all()]
        used, views = [target, *(m for m in used if ridge.weights[m])], []
        for m in used:
            w = self.loadings[m].astype(float)
            if m == target and ridge.slopes is not None:
                axes = principal(w.T, len(ridge.slopes))[0]
                w = w @ (axes * ridge.slopes[: axes.shape[1]] @ axes.T)
            noise = np.full((len(w), 1), 1 / (ridge.weights[m] or 1))
            views.append(ViewParams(self.means[m], w[:, :0], w, noise))
        means, variances = conditioned(tuple(views), blocks[0][:, :0], [blocks[m] for m in used])
        return means[0], variances[0]


class Centred:
    """Whole rows, with the views' `residuals` from the `span` of the covariates."""

    def __init__(self, blocks: Blocks) -> None:
        self.means = [block.mean(axis=0) for block in blocks]
        self.blocks = [block - mean for block, mean in zip(blocks, self.means, strict=True)]
        self.span = basis(self.blocks[0])
        self.residuals = [without(self.span, y) for y in self.blocks[1:]]
        self.df = len(self.span) - 1 - self.span.shape[1]

    def axes(self) -> Axes:
        """The covariates' axes, and at most half as many principal ones as there are rows. A third
        of the residuals' dimensions is always left out, so that no row lies in the span of W."""
        count = min(len(self.span) // 2, 2 * self.df // 3, _MOST_AXES)
        # A view counts as the root of its width, so neither a wide nor a narrow one takes them all.
        joined = np.hstack([y / y.shape[1] ** 0.25 for y in self.residuals])
        vectors, values = principal(joined, count)
        # Each axis holds a share of every row. So of those in the noise, keep only as many as stand
        # clear of it, since weak signal lies next to strong; or as hold a tenth of a row.
        spikes = count_spikes(values, (self.df, joined.shape[1]), np.sum(joined**2))
        kept = np.hstack([self.span, vectors[:, : max(2 * spikes, len(vectors) // 10, 1)]])
        kept /= np.sqrt(len(kept))
        return Axes(self.means, [(block.T @ kept).astype(np.float32) for block in self.blocks])

    def like(self, model: Params) -> Params:
        """What the factor model would be on these rows: the likeliest loadings given its noise,
        with as many factors as it uses, in all and in each view."""
        whitened = [view.loadings / np.sqrt(view.noise) for view in model]
        parts = [y / np.sqrt(v.noise.T) for y, v in zip(self.residuals, model, strict=True)]
        scores, values = principal(np.hstack(parts), _factors(np.vstack(whitened)))
        scores = scores * np.sqrt(np.maximum(1 / max(self.df, 1) - 1 / values**2, 0))
        out, inverse = [], np.linalg.pinv(self.blocks[0])
        for m, view in enumerate(model):
            w, effects = parts[m].T @ scores, (inverse @ self.blocks[m + 1]).T
            own = principal(w.T, _factors(whitened[m]))[0]
            mean, w = self.means[m + 1] - effects @ self.means[0], w @ (own @ own.T)
            out.append(ViewParams(mean, effects, w * np.sqrt(view.noise), view.noise))
        return tuple(out)


def _factors(whitened: np.ndarray) -> int:
    return int(np.sum(np.linalg.eigvalsh(whitened.T @ whitened) > _IN_USE**2))
