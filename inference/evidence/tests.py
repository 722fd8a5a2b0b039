"""A p-value for each component of each pair of views, on the columns that the rows can bear."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pcca.inference.evidence import sparse
from pcca.inference.evidence.adjusted import FEW, MOST_FLIPPED, Adjusted, Rows
from pcca.inference.evidence.classical import Tests
from pcca.inference.evidence.groups import between_and_within
from pcca.inference.evidence.outliers import evened
from pcca.inference.evidence.rearranging import PLAIN
from pcca.inference.evidence.stepwise import Stepwise
from pcca.inference.spec import Spec, Unsuitable
from pcca.inference.summaries.canonical import pairs
from pcca.inference.threads import side_by_side

LEVEL = 0.05
NO_TEST = "none: too few rows have both views"
LEAST_DF = 3
ROWS_A_COLUMN = 3  # with fewer, Wilks's test loses a link in the leading components among noise


class PairTest(NamedTuple):
    """Entry k of `p_values` tests component k on the premise that the earlier ones are real.

    With `sparse`, only the test of single columns found the first.
    """

    name: str
    n_rows: int
    p_values: np.ndarray
    classical: Tests | None = None
    sparse: bool = False

    def p_value(self, component: int) -> float:
        """Without that premise: no smaller than any earlier one."""
        return float(np.append(self.p_values, 1.0)[: component + 1].max())

    def count(self, level: float) -> int:
        """The components up to the first that fails."""
        return int(np.cumprod(self.p_values <= level).sum())


class Found(NamedTuple):
    """A test, and the weights of each view and the correlations of the components that pass."""

    test: PairTest
    weights: Sequence[np.ndarray] = ()
    correlations: np.ndarray = np.zeros(0)


class _Part:
    """Views to test, with what each needs for flips made once for all its pairs."""

    def __init__(self, views: Adjusted, bounded: Sequence[bool]) -> None:
        self.views, self.bounded = views, bounded

    @cached_property
    def even(self) -> Adjusted:
        return evened(self.views, self.bounded) if self.views.rows.are_real else self.views


class Tester(NamedTuple):
    """Tests at a `level`. `simulated` rows cannot show that the real ones are not Gaussian.

    With `grouped`, the units are groups whose members are alike. `bounded` is for `evened`.
    """

    spec: Spec
    level: float
    simulated: bool = False
    grouped: bool = False
    bounded: Sequence[bool] = (False, False)

    def test(self, views: Adjusted, blocks: np.ndarray | None = None) -> list[Found]:
        """Of each pair. `blocks` numbers the groups within which rows may be permuted."""

        def parts(own: Adjusted, bounded: Sequence[bool]) -> dict[str, _Part]:
            found = between_and_within(own) if self.grouped and blocks is None else {"": own}
            return {
                name: _Part(part, bounded)
                for name, part in found.items()
                if part.rows.df >= LEAST_DF and len(part.rows.sizes) > 1
            }

        whole = [m for m, present in enumerate(views.present) if present.all()]
        shared = parts(views.only(whole), [self.bounded[m] for m in whole]) if whole[1:] else {}
        for part in shared.values():
            side_by_side(part.views.space, range(len(whole)), views.cells)

        def of_pair(pair: tuple[int, int]) -> Found:
            a, b = pair
            if a in whole and b in whole:
                return self._of_parts(shared, (whole.index(a), whole.index(b)), views.rows, blocks)
            own, within = (
                views.pair(a, b),
                None if blocks is None else blocks[views.common(a, b)[0]],
            )
            return self._of_parts(
                parts(own, [self.bounded[m] for m in pair]), (0, 1), own.rows, within
            )

        return side_by_side(of_pair, pairs(len(views.views)), views.cells)

    def _of_parts(
        self, parts: dict[str, _Part], pair: tuple[int, int], rows: Rows, blocks: np.ndarray | None
    ) -> Found:
        parts = {
            name: part
            for name, part in parts.items()
            if all(part.views.space(m).leading for m in pair)
        }
        if not parts:
            return Found(PairTest(NO_TEST, rows.n_rows, np.ones(1)))
        tester = self._replace(level=self.level / len(parts))
        results = [tester._test(part, pair, blocks) for part in parts.values()]
        best = max(results, key=lambda own: (own.test.count(tester.level), -own.test.p_values[0]))
        if not self.grouped:
            return best
        names = [
            f"{own.test.name} {name}".strip() for own, name in zip(results, parts, strict=True)
        ]
        p_values = _combined([own.test.p_values for own in results], np.ones(len(results)))
        test = PairTest("; ".join(names), rows.n_rows, p_values, None, best.test.sparse)
        return best._replace(test=test)

    def _test(self, part: _Part, views: tuple[int, int], blocks: np.ndarray | None) -> Found:
        pair = part.views.pair(*views)
        spec, rows, sets = self.spec, pair.rows, self._sets(pair)
        name = "pillai" if spec.test == "pillai" else "wilks"
        classical = sets["all columns"].tests if "all columns" in sets else None
        if spec.test == name or self.simulated or all(own.agrees for own in sets.values()):
            table = [getattr(own.tests, f"p_{name}") for own in sets.values()]
        else:
            if (rest := self._uncarried(pair, sets)) is pair:
                pair = part.even.pair(*views)
            elif _can_test(rest):
                pair = evened(rest, [part.bounded[m] for m in views])
            else:
                return Found(PairTest(NO_TEST, rows.n_rows, np.ones(1)))
            name, sets = "sign flips", self._sets(pair)
            if most := min(filter(None, (own.bearable for own in sets.values())), default=0):
                sets = {"leading components": _stepwise(pair, [most] * 2)}
            table, settled = [], 0
            for own in reversed(sets.values()):  # the narrowest is the cheapest
                table.insert(0, own.by_flips(spec.rearrangements, spec.seed, self.level, settled))
                settled = max(settled, int(np.cumprod(table[0] < PLAIN).sum()))
        if blocks is not None:
            # No tail is fitted to these, so a lower level takes more of them to reach.
            count = max(spec.rearrangements, round(3 / self.level) - 60)
            how, name = (count, spec.seed, blocks), "permutation"
            table = list(map(np.maximum, table, (s.by_permutations(*how) for s in sets.values())))

        single = "leading components" in sets and spec.test == "flips" and rows.are_real
        first, shares = next(iter(sets.values())), np.ones(len(sets) + single)
        if "all columns" in sets and rows.df >= 1.5 * sum(first.ranks):
            # While it has rows to spare it keeps four fifths, and loses at most 4 points of power.
            shares[0] = max(4 * (len(shares) - 1), 1)
        name += f" on {', '.join(sets)}" * (list(sets) != ["all columns"])
        test = PairTest(
            name, rows.n_rows, _combined(table + [np.ones(1)] * single, shares), classical
        )
        if single and not test.count(self.level):  # it is dear, so it waits for the rest to fail
            tops = sparse.largest(*pair.views)
            p_value = np.array(
                [sparse.p_value(rows, pair.views[0], pair.views[1], tops[0].max(), LEVEL)]
            )
            test = test._replace(
                name=f"{name}, single columns", p_values=_combined([*table, p_value], shares)
            )
            if test.count(self.level):
                weights = [1.0 * (np.arange(len(r)) == r.argmax())[:, None] for r in tops]
                found = test._replace(p_values=test.p_values[:1], sparse=True)
                return Found(found, weights, tops[0].max(keepdims=True))
        # The narrowest set that shows them all has the least noise in its weights.
        k, each = test.count(self.level), zip(table[::-1], reversed(sets.values()), strict=True)
        best = max(each, key=lambda own: np.cumprod(own[0][:k] < LEVEL).sum())[1]
        weights = [pair.weights(m, side[:, :k]) for m, side in enumerate((best.a, best.b))]
        return Found(test, weights, best.tests.correlation[:k])

    def _uncarried(self, pair: Adjusted, sets: dict[str, Stepwise]) -> Adjusted:
        """Given each row that, with one other, holds over half of a component.

        Least squares spreads such a row over the others, alike in both views, so that no flip would
        come near the data. Its size need not show it, if it lies where the others hardly vary.
        """
        while lone := [own.carried[1] for own in sets.values() if own.carried[0] > 1 / 2]:
            pair = pair.given(np.arange(len(pair.rows.unit))[:, None] == lone[0])
            sets = self._sets(pair) if _can_test(pair) else {}
        return pair

    def _sets(self, pair: Adjusted) -> dict[str, Stepwise]:
        """All the columns if rows allow. Unless rows are plentiful, the leading components too,
        and if those are many, the first few, since a link there would be lost among the rest."""
        spaces, df = [pair.space(0), pair.space(1)], pair.rows.df
        ranks, leading = [len(s.values) for s in spaces], [s.leading for s in spaces]
        possible = all(space.complete for space in spaces) and sum(ranks) <= df
        if (classical := self.spec.test in ("wilks", "pillai")) and not possible:
            raise Unsuitable(
                f"test={self.spec.test!r} needs more rows than columns, and has {df} degrees of "
                f"freedom for {sum(ranks)} or more; use test='auto'"
            )
        sizes = {"all columns": ranks} if possible else {}
        plenty = df >= ROWS_A_COLUMN * sum(ranks) and max(ranks) <= MOST_FLIPPED
        if not (possible and (plenty or classical or leading == ranks)):
            sizes["leading components"] = leading
            if sum(leading) > 2 * sum(few := [min(size, FEW) for size in leading]):
                sizes["the first few"] = few
        return {name: _stepwise(pair, own) for name, own in sizes.items()}


def _can_test(pair: Adjusted) -> bool:
    return pair.rows.df >= LEAST_DF and all(view.any() for view in pair.views)


def _stepwise(pair: Adjusted, sizes: list[int]) -> Stepwise:
    return Stepwise(pair.rows, *(pair.space(m).vectors[:, :size] for m, size in enumerate(sizes)))


def _combined(table: list[np.ndarray], shares: np.ndarray) -> np.ndarray:
    """Bonferroni's p-values, with each step's level shared among the tests that have that step."""
    steps = np.arange(max(map(len, table)))
    total = shares @ (steps < np.array(list(map(len, table)))[:, None])
    padded = [np.pad(p, (0, len(steps) - len(p)), constant_values=np.inf) for p in table]
    return np.minimum(np.min(padded / shares[:, None], axis=0) * total, 1)
