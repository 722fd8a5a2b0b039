"""A p-value for each component of each pair of views, on the columns that the rows can bear."""

from functools import cache
from typing import NamedTuple

import numpy as np

from pcca.inference.evidence.adjusted import Adjusted, Rows
from pcca.inference.evidence.classical import Tests
from pcca.inference.evidence.stepwise import GIVE_UP_AT, MOST_FLIPPED, Stepwise
from pcca.inference.evidence.taming import evened
from pcca.inference.linalg import count_spikes, principal, unit_columns, without
from pcca.inference.spec import Spec, Unsuitable
from pcca.inference.summaries.canonical import pairs

LEVEL = 0.05
NO_TEST = "none: too few rows have both views"
LEAST_DF = 3
_ROWS_A_COLUMN = 3  # with fewer, Wilks's test loses a link in the leading components among noise
_FEW = 5  # a weak factor can lie among the first few components of noise


class PairTest(NamedTuple):
    """Entry k of `p_values` tests component k on the premise that the earlier ones are real."""

    name: str
    n_rows: int
    p_values: np.ndarray
    classical: Tests | None = None

    def p_value(self, component: int) -> float:
        """Without that premise: no smaller than any earlier one."""
        return float(np.append(self.p_values, 1.0)[: component + 1].max())


class Space(NamedTuple):
    """A view's principal components: all if `complete`. The `leading` stand clear of its noise."""

    vectors: np.ndarray
    leading: int
    complete: bool

    @classmethod
    def of(cls, residuals: np.ndarray, df: int) -> "Space":
        """This looks at one view alone, so it takes nothing from a test's validity."""
        rows, wide = unit_columns(residuals), residuals.shape[1] > 2 * df
        vectors, values = principal(rows, MOST_FLIPPED if wide else None)
        spikes = count_spikes(values, (df, rows.shape[1]), np.einsum("nd,nd->", rows, rows))
        # Two views' leading components must leave rows to spare.
        leading = min(max(spikes, _FEW), max(1, int(0.45 * df)), MOST_FLIPPED, len(values))
        return cls(vectors, leading, not wide or len(values) < min(df, MOST_FLIPPED))


def _sets(rows: Rows, spaces: list[Space], spec: Spec) -> dict[str, Stepwise]:
    """All the columns if rows allow. Unless rows are plentiful, the leading components too, and
    if those are many, the first few, since a link there would be lost among the rest."""
    ranks, leading = [space.vectors.shape[1] for space in spaces], [s.leading for s in spaces]
    possible = all(space.complete for space in spaces) and sum(ranks) <= rows.df
    if (classical := spec.test in ("wilks", "pillai")) and not possible:
        raise Unsuitable(
            f"test={spec.test!r} needs more rows than columns, and has {rows.df} degrees of "
            f"freedom for {sum(ranks)} or more; use test='auto'"
        )
    sizes = {"all columns": ranks} if possible else {}
    plenty = rows.df >= _ROWS_A_COLUMN * sum(ranks) and max(ranks) <= MOST_FLIPPED
    if not (possible and (plenty or classical or leading == ranks)):
        sizes["leading components"] = leading
        if sum(leading) > 2 * sum(few := [min(size, _FEW) for size in leading]):
            sizes["the first few"] = few
    return {
        name: Stepwise(rows, *(s.vectors[:, :size] for s, size in zip(spaces, own, strict=True)))
        for name, own in sizes.items()
    }


def test_pairs(
    adjusted: Adjusted, spec: Spec, simulated: bool, blocks: np.ndarray | None
) -> tuple[list[PairTest], list[list[np.ndarray]]]:
    """Each pair's test, and the canonical variates that it found, on all rows.

    `simulated` rows cannot show that the real ones are not Gaussian. `blocks` numbers the groups
    within which rows may be permuted.
    """
    every = pairs(len(adjusted.views))
    # With many pairs, each is tested at a level that takes more rearrangements to reach.
    count = max(spec.rearrangements, 60 * (len(every) - 1))

    def space(m: int, keep: np.ndarray, rows: Rows, tame: bool) -> Space:
        view = adjusted.views[m] if keep.all() else without(rows.known, adjusted.views[m][keep])
        return Space.of(evened(rows.known, view) if tame else view, rows.df)

    whole = cache(lambda m, tame: space(m, np.ones(1, bool), adjusted.rows, tame))

    def test(pair: tuple[int, int]) -> tuple[PairTest, list[np.ndarray]]:
        keep, rows = adjusted.common(*pair)

        def spaces(tame: bool) -> list[Space]:
            return [whole(m, tame) if keep.all() else space(m, keep, rows, tame) for m in pair]

        plain = spaces(False) if rows.df >= LEAST_DF else []
        if not plain or not all(own.leading for own in plain):
            return PairTest(NO_TEST, rows.n_rows, np.ones(1)), [np.zeros((len(keep), 0))] * 2
        sets = _sets(rows, plain, spec)
        tests = sets["all columns"].tests if "all columns" in sets else None
        name = "pillai" if spec.test == "pillai" else "wilks"
        if spec.test == name or simulated or all(own.agrees for own in sets.values()):
            table = [getattr(own.tests, f"p_{name}") for own in sets.values()]
        else:
            sets = _sets(rows, spaces(True), spec) if len(rows.unit) == rows.n_rows else sets
            name, table = "sign flips", [own.by_flips(count, spec.seed) for own in sets.values()]
        if blocks is not None:
            name, own = "permutation", zip(table, sets.values(), strict=True)
            table = [
                np.maximum(p, s.by_permutations(count, spec.seed, blocks[keep])) for p, s in own
            ]
        name += f" on {' and '.join(sets)}" * (list(sets) != ["all columns"])
        p_values = _combined(table, _shares(sets, rows.df))
        # The variates of whichever set supports the most components.
        best = list(sets.values())[int(np.argmax([np.cumprod(p < LEVEL).sum() for p in table]))]
        shown, variates = int(np.cumprod(p_values <= GIVE_UP_AT).sum()), []
        for side in (best.a[:, :shown], best.b[:, :shown]):
            variates.append(np.zeros((len(keep), side.shape[1])))
            variates[-1][keep] = side
        return PairTest(name, rows.n_rows, p_values, tests), variates

    results = list(map(test, every))
    return [own for own, _ in results], [own for _, own in results]


def _shares(sets: dict[str, Stepwise], df: int) -> np.ndarray:
    """Of the level. While Wilks's test of all columns has rows to spare it keeps four fifths,
    which costs it at most four points of power."""
    first, shares = next(iter(sets.values())), np.ones(len(sets))
    if "all columns" in sets and df >= 1.5 * sum(first.ranks):
        shares[0] = max(4 * (len(sets) - 1), 1)
    return shares


def _combined(table: list[np.ndarray], shares: np.ndarray) -> np.ndarray:
    """Bonferroni's p-values, with each step's level shared among the sets that have that step."""
    steps = np.arange(max(map(len, table)))
    total = shares @ (steps < np.array(list(map(len, table)))[:, None])
    padded = [np.pad(p, (0, len(steps) - len(p)), constant_values=np.inf) for p in table]
    return np.minimum(np.min(padded / shares[:, None], axis=0) * total, 1)
