"""Testing the canonical correlations of two sets of columns, one after another.

Sign flips of whole units are the reference. Rao's F stands in for them where they agree.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from pcca.inference.evidence import classical, rearranging
from pcca.inference.evidence.adjusted import MOST_FLIPPED, Rows
from pcca.inference.linalg import RANK_TOLERANCE, TINY

_CROWDED = 1.25  # a flips' mean so far above a Gaussian's is past chance with ten or more columns
_NEARLY_ALL = 0.9  # of a component, which two of even ten Gaussian rows seldom hold
GIVE_UP_AT = 0.5  # later components are then no candidates


def _squares(rows: Rows, a: np.ndarray, b: np.ndarray) -> Iterator[float]:
    """sum_u |A_u'B_u|^2, and then without the first column of each, the first two, and so on.

    It is also sum_u <A_u A_u', B_u B_u'>, which is cheaper where units are small and views wide.
    """
    steps, counts = range(min(a.shape[1], b.shape[1])), np.bincount(rows.unit)
    if rows.are_units:
        i = j = np.arange(len(a))
        grams = [np.einsum("nk,nk->n", side, side) for side in (a, b)]
    elif np.mean(counts**2) < a.shape[1] * b.shape[1] / 4:  # four arrays are kept, not one
        stacks = [own for _, own in rows.stacks()]
        i = np.hstack([own.repeat(own.shape[1]) for own in stacks])
        j = np.hstack([np.tile(own, own.shape[1]).ravel() for own in stacks])
        grams = [
            np.hstack([((own := side[r]) @ own.mT).ravel() for r in stacks]) for side in (a, b)
        ]
    else:
        products = (a[own].mT @ b[own] for _, own in rows.stacks())
        squares = sum(np.einsum("uab,uab->ab", own, own) for own in products)
        yield from (np.sum(np.asarray(squares)[k:, k:]) for k in steps)
        return
    for k in steps:
        yield np.dot(*grams)
        grams = [own - side[i, k] * side[j, k] for own, side in zip(grams, (a, b), strict=True)]


class Stepwise:
    """For orthonormal columns, which `a` and `b` hold as canonical variates."""

    def __init__(self, rows: Rows, a: np.ndarray, b: np.ndarray) -> None:
        left, rho, right = np.linalg.svd(a.T @ b)
        self.rows, self.a, self.b, self.ranks = rows, a @ left, b @ right.T, (len(left), len(right))
        self.tests = classical.sequential(np.minimum(rho, 1), *self.ranks, rows.df)

    def _excess(self) -> Iterator[tuple[float, bool]]:
        """At each step: the mean of Pillai's trace under flips, sum_u |A_u'B_u|^2, over what
        Gaussian rows would give; and whether that is within two standard errors of one."""
        a, b = self.a, self.b
        rows = self.rows if self.rows.are_units else self.rows.merged(rearranging.MOST_UNITS)
        sizes, free = rows.sizes, rows.sizes - rows.sums(np.sum(rows.known**2, axis=1))
        for k, (pillai, squares) in enumerate(
            zip(self.tests.pillai, _squares(rows, a, b), strict=False)
        ):
            df, ranks, own = rows.df - k, np.array(self.ranks) - k, free**2 / sizes
            mean = df**2 * squares
            expected = ranks.prod() * own.sum() + (pillai - ranks.prod() / df) * (own @ (sizes + 1))
            variance = 2 * np.prod(ranks * (1 - ranks / df)) * (own**2 @ (1 + 1 / sizes))
            yield mean / max(expected, TINY), mean <= expected + 2 * np.sqrt(variance)
            free = free - rows.sums(a[:, k] ** 2)

    def _has_heavy_tails(self, side: np.ndarray) -> bool:
        """Whether Mardia's kurtosis lies two standard errors above a Gaussian's."""
        rows, d = self.rows, side.shape[1]
        free = np.sum((1 - np.sum(rows.known**2, axis=1)) ** 2)
        kurtosis = np.sum(np.einsum("nk,nk->n", side, side) ** 2) * rows.df * (rows.df + 2) / free
        return kurtosis > d * (d + 2) + 2 * np.sqrt(8 * d * (d + 2) / rows.df)

    @cached_property
    def agrees(self) -> bool:
        """Whether flips would say what Rao's F does, at every step that matters."""
        if not self.rows.are_units and self.rows.are_real:
            return False  # a few groups' sums may not show the dependence within them
        if self.rows.are_units and all(map(self._has_heavy_tails, (self.a, self.b))):
            return False  # Rao's F needs one of the views to be Gaussian, even if their means agree
        if self.carried[0] > _NEARLY_ALL:
            return False  # which the kurtosis of a dozen rows cannot show
        steps = np.cumprod(self.tests.p_wilks <= GIVE_UP_AT).sum() + 1
        return all(fine for _, (_, fine) in zip(range(steps), self._excess(), strict=False))

    @property
    def bearable(self) -> int | None:
        """How many components each view may keep, if it has too many for its units.

        That is so if both views single out the same few rows or units, which residualising
        after a flip pulls apart. With five units' worth for each component, they do not.
        """
        ratio = next(self._excess())[0]
        worth = min(self.rows.units, self.rows.df / max(ratio, 1))
        crowded = self.rows.are_real and ratio > _CROWDED and sum(self.ranks) > worth / 2
        return max(1, int(worth / 5)) if crowded else None

    @cached_property
    def carried(self) -> tuple[float, int]:
        """The largest share of both variates of a component that goes with two rows, and the
        larger of those rows."""
        if not self.rows.are_real:
            return 0.0, 0
        k, known = np.arange(min(self.ranks)), self.rows.known
        sizes = np.minimum(self.a[:, k] ** 2, self.b[:, k] ** 2)
        sizes /= np.maximum(1 - np.sum(known**2, axis=1, keepdims=True), RANK_TOLERANCE)
        top = np.argpartition(sizes, -2, axis=0)[-2:].T
        # What leaving rows out takes from a sum of squared residuals r is r' (I - H)^-1 r.
        free = (1 + RANK_TOLERANCE) * np.eye(2) - known[top] @ known[top].mT
        own = np.stack([side[top, k[:, None]] for side in (self.a, self.b)], axis=-1)
        shares = np.sum(own * np.linalg.solve(free, own), axis=1).min(axis=1)
        return float(shares.max()), int(top[shares.argmax(), 1])

    def _rearranged(
        self, made: rearranging.Rearrangements, level: float = 1, settled: int = 0
    ) -> np.ndarray:
        p_values = np.ones(len(self.tests.wilks))
        for k, wilks in enumerate(self.tests.wilks):
            p_values[k] = made.p_value(-np.log(max(wilks, TINY)), k, level, k < settled)
            if p_values[k] > GIVE_UP_AT:
                break
        return p_values

    def _sides(self) -> tuple[Rows, np.ndarray, np.ndarray]:
        """With the narrower view last, as it is the cheaper one to rearrange."""
        wider = self.ranks[0] >= self.ranks[1]
        return (self.rows, self.a, self.b) if wider else (self.rows, self.b, self.a)

    def by_flips(self, count: int, seed: int, level: float, settled: int) -> np.ndarray:
        """Another test has `settled` the first steps."""
        if max(self.ranks) <= MOST_FLIPPED:
            rng = np.random.default_rng(seed)
            return self._rearranged(rearranging.flips(*self._sides(), count, rng), level, settled)
        # Over so many columns the null only stretches, and its mean says by how much. After the
        # first step that is too rough for a statistic whose spread is a thousandth of its mean.
        ratio = max(next(self._excess())[0], 1)
        deflated = np.sqrt(1 - (1 - self.tests.correlation**2) ** (1 / ratio))
        return classical.sequential(deflated, *self.ranks, self.rows.df).p_wilks[:1]

    def by_permutations(self, count: int, seed: int, blocks: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng(seed)
        return self._rearranged(rearranging.permutations(*self._sides(), count, rng, blocks))
