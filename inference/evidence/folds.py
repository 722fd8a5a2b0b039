"""Leaving out a fold of units at a time. Each refit learns the covariates' effects anew."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pcca.inference.evidence.adjusted import Adjusted, Rows
from pcca.inference.linalg import RANK_TOLERANCE, shortened

FOLDS = 10  # a refit then sees 90% of the rows, and reaches nearly what the whole fit does


def deal(rows: Rows, seed: int) -> list[np.ndarray]:
    """The rows of each fold. Dealing the units in order of size keeps the folds alike."""
    shuffled = np.random.default_rng(seed).permutation(len(rows.sizes))
    order = shuffled[np.argsort(-np.round(rows.sizes[shuffled]), kind="stable")]
    fold = np.argsort(order)[rows.unit] % FOLDS
    return [np.flatnonzero(fold == number) for number in range(fold.max() + 1)]


class Training(NamedTuple):
    """Rows with the cross-products of each view's residuals, and the degrees of freedom of each."""

    views: list[np.ndarray]
    dfs: list[float]


class Folds:
    """Of `views`: the adjusted ones, or any linear maps of their columns."""

    def __init__(self, adjusted: Adjusted, views: Sequence[np.ndarray], held: list[np.ndarray]):
        self.adjusted, self.views, self.held, known = adjusted, views, held, adjusted.rows.known
        # Where a view is absent from some rows, its covariates are those of the others.
        masks = {present.tobytes(): present for present in adjusted.present}
        self.which = [list(masks).index(present.tobytes()) for present in adjusted.present]
        blocks = [*(known * mask[:, None] for mask in masks.values()), *views]
        self.edges = np.cumsum([block.shape[1] for block in blocks[:-1]])
        self.parts = [shortened(np.hstack([block[rows] for block in blocks])) for rows in held]
        self.effects: dict[int | None, list[np.ndarray]] = {}

    def training(self, left_out: int | None) -> Training:
        """Without one fold, or with all. It keeps the covariates' `effects` for `scores`."""
        rows = np.concatenate([part for at, part in enumerate(self.parts) if at != left_out])
        blocks = np.split(shortened(rows), self.edges, axis=1)
        inverses = [np.linalg.pinv(x, rtol=RANK_TOLERANCE) for x in blocks[: -len(self.views)]]
        pairs = list(zip(self.which, blocks[-len(self.views) :], strict=True))
        self.effects[left_out] = effects = [inverses[at] @ y for at, y in pairs]
        held = np.zeros(0, int) if left_out is None else self.held[left_out]
        lost = [self.adjusted.rows.weight[held] @ own[held] for own in self.adjusted.present]
        return Training(
            [y - blocks[at] @ b for (at, y), b in zip(pairs, effects, strict=True)],
            [max(df - own, 1.0) for df, own in zip(self.adjusted.dfs, lost, strict=True)],
        )

    def scores(self, m: int, weights: np.ndarray) -> np.ndarray:
        """Each row's scores from view `m`, by the `weights` (fold, ..., d, k) that left it out."""
        out = np.empty((*weights.shape[1:-2], len(self.views[m]), weights.shape[-1]))
        for fold, (rows, w) in enumerate(zip(self.held, weights, strict=True)):
            fitted = self.adjusted.rows.known[rows] @ (self.effects[fold][m] @ w)
            out[..., rows, :] = self.views[m][rows] @ w - fitted
        return out
