"""Leaving out a fold of units at a time. Each refit learns the covariates' effects anew."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pcca.inference.evidence.adjusted import Adjusted, Rows
from pcca.inference.linalg import RANK_TOLERANCE, is_tall, root, shortened
from pcca.inference.threads import side_by_side

FOLDS = 10  # a refit then sees 90% of the rows, and reaches nearly what the whole fit does
_ENOUGH_SCORES = 200  # held-out units, over which the luck of the deal moves a correlation by 0.02
_MOST_DEALS = 5  # the luck of the deal is then under half of one's, and far below the limits
_CHEAP = 1_000_000  # cells over all the deals, which take about a second


def deal(rows: Rows, seed: int, repeats: int = 1) -> list[np.ndarray]:
    """The rows of each fold, of one deal after another. Dealing the units in order of size keeps
    the folds alike."""
    rng, held = np.random.default_rng(seed), []
    for _ in range(repeats):
        shuffled = rng.permutation(len(rows.sizes))
        order = shuffled[np.argsort(-np.round(rows.sizes[shuffled]), kind="stable")]
        fold = np.argsort(order)[rows.unit] % FOLDS
        held += [np.flatnonzero(fold == number) for number in range(fold.max() + 1)]
    return held


def repeats_for(adjusted: Adjusted) -> int:
    """How often to deal. With no more units than folds, every deal is the same."""
    units, cells = len(adjusted.rows.sizes), sum(view.size for view in adjusted.views)
    wanted = min(_ENOUGH_SCORES // units, _MOST_DEALS, _CHEAP // cells)
    return max(wanted, 1) if units > FOLDS else 1


class Training(NamedTuple):
    """Rows with the cross-products of each view's residuals, and the degrees of freedom of each."""

    views: list[np.ndarray]
    dfs: list[float]


class Folds:
    """Of `views`: the adjusted ones, or any linear maps of their columns.

    Fits are numbered from 0, which has all rows; fit 1 leaves out the first of the `held` folds.
    Those may come from several deals, of `size` folds each.
    """

    def __init__(self, adjusted: Adjusted, views: Sequence[np.ndarray], held: list[np.ndarray]):
        self.adjusted, self.views, self.held = adjusted, views, held
        self.effects: dict[int | None, list[np.ndarray]] = {}
        self.deals = sum(map(len, held)) // len(views[0])
        self.size = len(held) // self.deals
        # Where each fold lies in an array of (deal, row).
        self.places = [(fold // self.size, rows) for fold, rows in enumerate(held)]

    @cached_property
    def kept(self) -> np.ndarray:
        """(fit, n): ones, with zeros in the rows that each fit leaves out."""
        out = np.ones((len(self.held) + 1, len(self.views[0])))
        for own, rows in zip(out[1:], self.held, strict=True):
            own[rows] = 0
        return out

    def variates(self, m: int, weights: np.ndarray) -> np.ndarray:
        """(fit, n, k): a view times each fit's weights, on that fit's rows. One product serves
        all the fits, since it is reading the view that costs."""
        out = np.tensordot(weights, self.views[m], (1, 1))
        out *= self.kept[:, None]
        return out.mT

    def covariances(self, m: int, variates: np.ndarray) -> np.ndarray:
        """(fit, d, k): the sums of products of a view's columns with such variates."""
        return np.tensordot(variates.mT, self.views[m], 1).mT

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Over each fit's rows."""
        lost = np.array([0 * values[0], *(values[rows].sum(axis=0) for rows in self.held)])
        return lost[: self.size + 1].sum(axis=0) - lost

    @cached_property
    def dfs(self) -> np.ndarray:
        """Each fit's degrees of freedom in each view."""
        weights = self.adjusted.rows.weight[:, None] * np.transpose(self.adjusted.present)
        kept = self.sums(weights)
        return np.maximum(self.adjusted.dfs - (kept[0] - kept), 1.0)

    @cached_property
    def _parts(self) -> tuple[list[np.ndarray], np.ndarray, list[int]]:
        """Each fold's covariates and views side by side, their edges, and each view's covariates.

        Where a view is absent from some rows, its covariates are those of the others.
        """
        masks = {present.tobytes(): present for present in self.adjusted.present}
        which = [list(masks).index(present.tobytes()) for present in self.adjusted.present]
        known = self.adjusted.rows.known
        blocks = [*(known * mask[:, None] for mask in masks.values()), *self.views]
        parts = side_by_side(
            lambda rows: shortened(np.hstack([block[rows] for block in blocks])),
            self.held,
            sum(block.size for block in blocks) / self.size,
        )
        return parts, np.cumsum([block.shape[1] for block in blocks[:-1]]), which

    @cached_property
    def _gram(self) -> np.ndarray:
        rows = np.concatenate(self._parts[0][: self.size])
        return rows.T @ rows

    def training(self, left_out: int | None) -> Training:
        """Without one fold, or with all. It keeps the covariates' `effects` for `scores`."""
        parts, edges, which = self._parts
        first = (left_out or 0) // self.size * self.size
        kept = [parts[at] for at in range(first, first + self.size) if at != left_out]
        if is_tall(sum(map(len, kept)), parts[0].shape[1]):
            lost = 0 if left_out is None else parts[left_out].T @ parts[left_out]
            blocks = np.split(root(self._gram - lost), edges, axis=1)
        else:
            blocks = np.split(np.concatenate(kept), edges, axis=1)
        inverses = [np.linalg.pinv(x, rtol=RANK_TOLERANCE) for x in blocks[: -len(self.views)]]
        pairs = list(zip(which, blocks[-len(self.views) :], strict=True))
        self.effects[left_out] = effects = [inverses[at] @ y for at, y in pairs]
        return Training(
            [y - blocks[at] @ b for (at, y), b in zip(pairs, effects, strict=True)],
            self.dfs[0 if left_out is None else left_out + 1].tolist(),
        )

    def crosses(self, pair: Sequence[int], maps: Sequence[np.ndarray]) -> np.ndarray:
        """Each fit's cross-products of two views' training rows, times their (fit, d, r) `maps`.
        One pass over the rows serves all the fits. `training` must have seen them."""
        (parts, edges, which), fits = self._parts, [None, *range(len(self.held))]
        ends, first = [0, *edges, parts[0].shape[1]], len(edges) + 1 - len(self.views)
        columns, whole = [], []
        for m, own in zip(pair, maps, strict=True):
            columns.append(np.r_[tuple(slice(*ends[at : at + 2]) for at in (which[m], first + m))])
            effects = np.stack([self.effects[fit][m] for fit in fits])
            whole.append(np.concatenate([-effects @ own, own], axis=1))
        lost = np.stack([part.take(columns[0], 1).T @ part.take(columns[1], 1) for part in parts])
        total = lost[: self.size].sum(axis=0, keepdims=True)
        return whole[0].mT @ np.concatenate([total, total - lost]) @ whole[1]

    def each(self, refit: Callable[[int, Training], Any], first: int = 0) -> list:
        """For each fit from the `first`, given its number and its training rows."""
        parts = self._parts[0][: self.size]
        rows, width = sum(map(len, parts)), parts[0].shape[1]
        return side_by_side(
            lambda fit: refit(fit, self.training(fit - 1 if fit else None)),
            range(first, len(self.held) + 1),
            width * (width if is_tall(rows, width) else rows),
        )

    def scores(self, m: int, weights: np.ndarray) -> np.ndarray:
        """(deal, n, k): each row's scores, by the (fold, d, k) `weights` that left it out."""
        out = np.empty((self.deals, len(self.views[m]), weights.shape[-1]))
        for fold, ((at, rows), w) in enumerate(zip(self.places, weights, strict=True)):
            if fold not in self.effects:
                self.training(fold)
            fitted = self.adjusted.rows.known.take(rows, 0) @ (self.effects[fold][m] @ w)
            out[at, rows] = self.views[m].take(rows, 0) @ w - fitted
        return out * self.adjusted.present[m][:, None]
