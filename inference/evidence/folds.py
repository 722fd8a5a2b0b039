"""Leaving out a fold of units at a time. Each refit learns the covariates' effects anew."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pcca.inference.evidence.adjusted import Adjusted
from pcca.inference.linalg import RANK_TOLERANCE, shortened

FOLDS = 10  # a refit then sees 90% of the rows, and reaches nearly what the whole fit does
LEAST_UNITS = 3


class Training(NamedTuple):
    """Rows with the cross-products of each view's residuals, and the degrees of freedom of each.

    `effects` are the views' coefficients on `Rows.known`, as these rows estimate them.
    """

    views: list[np.ndarray]
    dfs: list[float]
    effects: list[np.ndarray]


class Folds:
    """Of `views`: the adjusted ones, or any linear maps of their columns."""

    def __init__(self, adjusted: Adjusted, views: Sequence[np.ndarray], seed: int) -> None:
        rows, rng = adjusted.rows, np.random.default_rng(seed)
        # Dealing the units in order of size keeps the folds' sizes alike.
        shuffled = rng.permutation(len(rows.sizes))
        order = shuffled[np.argsort(-np.round(rows.sizes[shuffled]), kind="stable")]
        fold = np.argsort(order)[rows.unit] % FOLDS
        self.adjusted, self.views = adjusted, views
        self.held = [np.flatnonzero(fold == number) for number in range(fold.max() + 1)]
        # Where a view is absent from some rows, its covariates are those of the others.
        masks = {present.tobytes(): present for present in adjusted.present}
        self.masks = list(masks.values())
        self.which = [list(masks).index(present.tobytes()) for present in adjusted.present]
        widths = [rows.known.shape[1]] * len(self.masks) + [view.shape[1] for view in views]
        self.edges = np.cumsum(widths[:-1])
        self.parts = [shortened(self._joined(held)) for held in self.held]

    def _joined(self, rows: np.ndarray) -> np.ndarray:
        known = self.adjusted.rows.known[rows]
        columns = [
            *(known * mask[rows, None] for mask in self.masks),
            *(v[rows] for v in self.views),
        ]
        return np.hstack(columns)

    def training(self, left_out: int | None) -> Training:
        """Without one fold, or with all."""
        rows = np.concatenate([part for at, part in enumerate(self.parts) if at != left_out])
        blocks = np.split(shortened(rows), self.edges, axis=1)
        knowns, views = blocks[: len(self.masks)], blocks[len(self.masks) :]
        inverses = [np.linalg.pinv(known, rtol=RANK_TOLERANCE) for known in knowns]
        effects = [inverses[at] @ view for at, view in zip(self.which, views, strict=True)]
        held = self.held[left_out] if left_out is not None else np.zeros(0, int)
        lost = [self.adjusted.rows.weight[held] @ own[held] for own in self.adjusted.present]
        return Training(
            [view - knowns[at] @ b for at, view, b in zip(self.which, views, effects, strict=True)],
            [max(df - own, 1.0) for df, own in zip(self.adjusted.dfs, lost, strict=True)],
            effects,
        )

    def __iter__(self) -> Iterator[Training]:
        return map(self.training, range(len(self.held)))

    def scores(self, m: int, weights: np.ndarray, effects: Sequence[np.ndarray]) -> np.ndarray:
        """Each row's scores from view `m` under the refit that left it out.

        `weights` are (fold, ..., d, k), and `effects` each refit's own for that view.
        """
        out = np.empty((*weights.shape[1:-2], len(self.views[m]), weights.shape[-1]))
        for rows, w, b in zip(self.held, weights, effects, strict=True):
            out[..., rows, :] = self.views[m][rows] @ w - self.adjusted.rows.known[rows] @ (b @ w)
        return out
