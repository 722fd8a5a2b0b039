"""A p-value for each component of each pair of views, by the test that suits the data."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from pcca.dataset import Rows
from pcca.errors import InputError
from pcca.inference import canonical, classical, permutation
from pcca.inference.classical import Tests
from pcca.inference.compress import Compressed, principal, regress
from pcca.layout import Layout

TESTS = ("auto", "wilks", "pillai", "permutation")
NO_TEST = "none: too few rows have both views"
_ROWS_A_COLUMN = 3


class PairTest(NamedTuple):
    """Entry k of `p_values` tests component k on the premise that the earlier ones are real.

    `stretch` widens the leading correlations' intervals where the rows have heavy tails.
    """

    name: str
    n_rows: int
    p_values: np.ndarray
    classical: Tests | None = None
    stretch: np.ndarray | None = None

    def p_value(self, component: int) -> float:
        """Without that premise: no smaller than any earlier one."""
        return max(map(self.step, range(component + 1)))

    def step(self, component: int) -> float:
        return float(self.p_values[component]) if component < len(self.p_values) else 1.0


class Tester(NamedTuple):
    """`rows` may be a sample of the data, or None where only summaries were shared."""

    data: Compressed
    layout: Layout
    rows: Rows | None
    test: str
    permutations: int
    seed: int

    @property
    def blocks(self) -> np.ndarray | None:
        return self.rows.blocks if self.rows else None

    def pairs(self) -> list[PairTest]:
        pairs = canonical.pairs(len(self.data.ys))
        if self.data.gaps is not None:
            x, ys = self._all_rows(whole=False)
            return [self._with_gaps(x, ys[a], ys[b]) for a, b in pairs]
        fits, df = self.data.regressions(), self.data.residual_df
        basis = cache(lambda m: principal(fits[m].residuals))

        def rank(m: int) -> int:
            return df if self.data.widths[m] > 2 * df else len(basis(m)[1])

        def variates(m: int, turn: np.ndarray) -> np.ndarray:
            # Whitening found on the compressed rows applies to the real ones as well.
            vectors, values = basis(m)
            return self._combined(
                m, fits[m].coefficients, fits[m].residuals.T @ (vectors / values**2) @ turn
            )

        results = []
        for a, b in pairs:
            if self._is_classical(rank(a), rank(b), df):
                makers = [partial(variates, m) for m in (a, b) if self.rows]
                results.append(
                    self._classical(basis(a)[0].T @ basis(b)[0], makers, df, self.data.n + 1)
                )
            else:
                x, ys = self._all_rows(whole=True)
                results.append(self._permute(x, [ys[a], ys[b]], self.blocks))
        return results

    def _all_rows(self, whole: bool) -> tuple[np.ndarray, list[np.ndarray]]:
        if self.rows is None or (whole and not self.rows.whole):
            raise InputError(
                "permutation tests, and tests of data with gaps, need rows that this fit does not "
                "hold; use test='wilks' on complete rows without blocks, or fit a subset in memory"
            )
        return self.layout.standardise(self.rows.values)

    def _combined(self, m: int, coefficients: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A view's residual rows times `weights`, with the scaling folded in to spare copies."""
        assert self.rows is not None
        parts, total = self.layout.split(self.rows.values), np.zeros(())
        sides = [
            (self.layout.views[m], m + 1, weights),
            (self.layout.covariates, 0, -coefficients.T @ weights),
        ]
        for block, position, own in sides:
            used, values = np.sort(block.used), parts[position]
            values = values if len(used) == values.shape[1] else values[:, used]
            total = total + (values - block.mean[used]) @ (own / block.scale[:, None])[block.order]
        return total

    def _is_classical(self, rank_a: int, rank_b: int, df: int) -> bool:
        if self.test in ("wilks", "pillai"):
            if rank_a + rank_b > df:
                raise InputError(
                    f"test={self.test!r} needs more rows than columns, and has {df} degrees of "
                    f"freedom for {rank_a + rank_b} or more; use test='permutation'"
                )
            return True
        plenty = df >= _ROWS_A_COLUMN * (rank_a + rank_b)
        return plenty and self.test == "auto" and self.blocks is None

    def _classical(
        self, cross: np.ndarray, variates: Sequence[Callable], df: int, n: int
    ) -> PairTest:
        """`variates` turn each view's canonical directions into rows, where there are rows."""
        left, rho, right = np.linalg.svd(cross)
        tests = classical.sequential(np.minimum(rho, 1), len(left), len(right), df)
        name, p = ("pillai", tests.p_pillai) if self.test == "pillai" else ("wilks", tests.p_wilks)
        if self.test == "auto" and variates:
            a, b = variates[0](left), variates[1](right.T)
            robust = classical.heavy_tailed(tests, a, b, df)
            name = "wilks, corrected for heavy tails" if np.any(robust > p) else name
            return PairTest(
                name, n, np.maximum(p, robust), tests, classical.interval_stretch(tests, a, b)
            )
        return PairTest(name, n, p, tests)

    def _permute(
        self, x: np.ndarray, views: list[np.ndarray], blocks: np.ndarray | None
    ) -> PairTest:
        design, rng = np.column_stack([np.ones(len(x)), x]), np.random.default_rng(self.seed)
        p_values = permutation.stepwise(design, views, self.permutations, rng, blocks)
        return PairTest("permutation", len(x), p_values)

    def _with_gaps(self, x: np.ndarray, first: np.ndarray, second: np.ndarray) -> PairTest:
        """Use the complete rows if they are most of the rows. Otherwise fill each cell from the
        covariates alone, which cannot carry anything from one view to the other."""
        gaps = [np.isnan(first), np.isnan(second)]
        usable = ~gaps[0].all(axis=1) & ~gaps[1].all(axis=1)
        complete = ~gaps[0].any(axis=1) & ~gaps[1].any(axis=1)
        rows = complete if complete.sum() >= 0.8 * usable.sum() else usable
        x = np.column_stack([np.ones(rows.sum()), x[rows]])
        df = len(x) - (len(principal(x)[1]) if len(x) else 0)
        if df < 3:
            return PairTest(NO_TEST, len(x), np.ones(1))
        views = []
        for y in (first[rows], second[rows]):
            fit = regress(x, y, np.isnan(y), np.sum(~np.isnan(y), axis=0))
            views.append(fit.residuals * (fit.df > 0))
        (a, _), (b, _) = map(principal, views)
        if min(a.size, b.size) == 0:
            return PairTest(NO_TEST, len(x), np.ones(1))
        if self._is_classical(a.shape[1], b.shape[1], df):
            return self._classical(
                a.T @ b, [partial(np.matmul, a), partial(np.matmul, b)], df, len(x)
            )
        return self._permute(x[:, 1:], views, None if self.blocks is None else self.blocks[rows])
