"""A p-value for each component of each pair of views.

Sign flips of whole units are the reference. Rao's F stands in for them where they agree.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from pcca.inference.evidence import classical, rearranging
from pcca.inference.evidence.adjusted import Adjusted, Rows
from pcca.inference.evidence.classical import Tests
from pcca.inference.linalg import count_spikes, principal, unit_columns, without
from pcca.inference.spec import Spec, Unsuitable
from pcca.inference.summaries.canonical import pairs

NO_TEST = "none: too few rows have both views"
LEAST_DF = 3
_ROWS_A_COLUMN = 3  # with fewer, Wilks's test loses a link in the leading components among noise
_MOST_FLIPPED = 200  # each flip costs the cube of a view's width
_LEAST_LEADING = 5  # a weak factor can lie among the first few components of noise
_GIVE_UP_AT = 0.5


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
    """A view's principal components, and how many of them stand clear of its noise."""

    vectors: np.ndarray
    spikes: int
    complete: bool

    @classmethod
    def of(cls, residuals: np.ndarray, df: int) -> "Space":
        """This looks at one view alone, so it takes nothing from a test's validity."""
        rows, wide = unit_columns(residuals), residuals.shape[1] > 2 * df
        vectors, values = principal(rows, _MOST_FLIPPED if wide else None)
        spikes = count_spikes(values, (df, rows.shape[1]), np.sum(rows**2))
        return cls(vectors, spikes, not wide or len(values) < min(df, _MOST_FLIPPED))

    def leading(self, df: int) -> np.ndarray:
        """Two views' leading components must leave rows to spare."""
        most = min(max(1, int(0.45 * df)), _MOST_FLIPPED)
        return self.vectors[:, : min(max(self.spikes, _LEAST_LEADING), most)]


class Outcome(NamedTuple):
    """Of testing two sets of columns: the canonical variates, and what was used at some step."""

    p_values: np.ndarray
    variates: tuple[np.ndarray, np.ndarray]
    classical: Tests
    references: set[str]


def test_pairs(
    adjusted: Adjusted, spec: Spec, trust_rao: bool, blocks: np.ndarray | None
) -> tuple[list[PairTest], list[tuple[np.ndarray, ...]]]:
    """Each pair's test, and the canonical variates that it found, on all rows.

    With `trust_rao`, the rows cannot show that they are not Gaussian. `blocks` numbers the groups
    within which rows may be permuted.
    """
    every = pairs(len(adjusted.views))
    # With many pairs, each is tested at a level that takes more rearrangements to reach.
    spec = spec._replace(rearrangements=max(spec.rearrangements, 60 * (len(every) - 1)))
    whole = cache(lambda m: Space.of(adjusted.views[m], adjusted.rows.df))
    tests, variates = [], []
    for a, b in every:
        keep, rows = adjusted.common(a, b)
        found = [np.zeros((0, 0))] * 2
        test = PairTest(NO_TEST, rows.n_rows, np.ones(1))
        if rows.df >= LEAST_DF:
            spaces = [
                whole(m)
                if keep.all()
                else Space.of(without(rows.known, adjusted.views[m][keep]), rows.df)
                for m in (a, b)
            ]
            if all(space.vectors.size for space in spaces):
                own = None if blocks is None else blocks[keep]
                test, found = _test(
                    rows, spaces, spec, partial(_stepwise, rows, spec, trust_rao, own)
                )
        tests.append(test)
        variates.append(tuple(_placed(one, keep) for one in found))
    return tests, variates


def _placed(variates: np.ndarray, keep: np.ndarray) -> np.ndarray:
    out = np.zeros((len(keep), variates.shape[1]))
    out[keep[:, None] & np.ones(variates.shape[1], bool)] = variates.ravel()
    return out


def _test(
    rows: Rows, spaces: list[Space], spec: Spec, stepwise: Callable[..., Outcome]
) -> tuple[PairTest, list[np.ndarray]]:
    """Test all the columns, the leading components, or both at half the level each."""
    ranks, df = [space.vectors.shape[1] for space in spaces], rows.df
    possible = all(space.complete for space in spaces) and sum(ranks) <= df
    if spec.test in ("wilks", "pillai") and not possible:
        raise Unsuitable(
            f"test={spec.test!r} needs more rows than columns, and has {df} degrees of "
            f"freedom for {sum(ranks)} or more; use test='auto'"
        )
    plenty = df >= _ROWS_A_COLUMN * sum(ranks) and max(ranks) <= _MOST_FLIPPED
    enough = possible and (plenty or spec.test in ("wilks", "pillai"))
    leading = [space.leading(df) for space in spaces]
    sets = [[space.vectors for space in spaces]] * possible
    if not (enough or (possible and [one.shape[1] for one in leading] == ranks)):
        sets.append(leading)
    outcomes = [stepwise(*columns) for columns in sets]

    steps = max(len(outcome.p_values) for outcome in outcomes)
    table = np.array(
        [np.pad(o.p_values, (0, steps - len(o.p_values)), constant_values=1) for o in outcomes]
    )
    p_values = np.minimum(len(outcomes) * table.min(axis=0), 1)
    references = sorted(set().union(*(outcome.references for outcome in outcomes)))
    name = " and ".join(references) + ", on leading components" * (sets[-1] is leading)
    name += " too" * (len(sets) > 1)
    # The variates of whichever set supports more components.
    clearest = outcomes[int(np.argmax(np.sum(np.maximum.accumulate(table, axis=1) < 0.05, axis=1)))]
    shown = int(np.sum(np.maximum.accumulate(p_values) <= _GIVE_UP_AT))
    test = PairTest(name, rows.n_rows, p_values, outcomes[0].classical if possible else None)
    return test, [side[:, :shown] for side in clearest.variates]


def _stepwise(
    rows: Rows, spec: Spec, trust_rao: bool, blocks: np.ndarray | None, a: np.ndarray, b: np.ndarray
) -> Outcome:
    """For orthonormal columns `a` and `b`."""
    left, rho, right = np.linalg.svd(a.T @ b)
    a, b = a @ left, b @ right.T
    tests = classical.sequential(np.minimum(rho, 1), a.shape[1], b.shape[1], rows.df)
    if spec.test == "pillai":
        return Outcome(tests.p_pillai, (a, b), tests, {"pillai"})
    if spec.test == "wilks" or trust_rao:
        return Outcome(tests.p_wilks, (a, b), tests, {"wilks"})

    sides = (rows, *((a, b) if a.shape[1] >= b.shape[1] else (b, a)))
    arguments = (*sides, spec.rearrangements, np.random.default_rng(spec.seed))
    flips = cache(lambda: rearranging.flips(*arguments))
    permutations = None if blocks is None else rearranging.permutations(*arguments, blocks)
    excess = _excess(rows, a, b, tests)
    p_values, references = tests.p_wilks.copy(), set()
    for k, statistic in enumerate(-np.log(np.maximum(tests.wilks, 1e-300))):
        ratio, agrees = excess(k)
        if agrees and permutations is None:
            references.add("wilks")
        elif max(a.shape[1], b.shape[1]) > _MOST_FLIPPED and permutations is None:
            # Over so many columns the null only stretches, and its mean says by how much.
            deflated = np.sqrt(1 - (1 - tests.correlation**2) ** (1 / max(ratio, 1)))
            p_values[k] = classical.sequential(deflated, a.shape[1], b.shape[1], rows.df).p_wilks[k]
            references.add("wilks, matched to sign flips")
        else:
            p_values[k] = 0 if agrees else flips().p_value(statistic, k)
            references |= set() if agrees else {"sign flips"}
        if permutations is not None:
            p_values[k] = max(p_values[k], permutations.p_value(statistic, k))
            references.add("permutation")
        if p_values[k] > _GIVE_UP_AT:
            p_values[k + 1 :] = p_values[k + 1 :] if references == {"wilks"} else 1
            break
    return Outcome(p_values, (a, b), tests, references)


def _excess(
    rows: Rows, a: np.ndarray, b: np.ndarray, tests: Tests
) -> Callable[[int], tuple[float, bool]]:
    """For a step: the mean of Pillai's trace under flips over what Gaussian rows would give,
    and whether that is within two standard errors of one. The mean is sum_u |A_u'B_u|^2."""
    rows = rows if rows.are_units else rows.merged(rearranging.MOST_UNITS)
    squares = None if rows.are_units else np.sum(rows.cross_products(a, b) ** 2, axis=0)
    sizes, leverage = rows.sizes, rows.sums(np.sum(rows.known**2, axis=1))
    # Groups and runs of time hold dependence that their few sums may not show.
    may_agree = rows.are_units or len(rows.unit) < rows.n_rows

    def at(k: int) -> tuple[float, bool]:
        norms = (np.einsum("nk,nk->n", side[:, k:], side[:, k:]) for side in (a, b))
        mean = np.dot(*norms) if squares is None else squares[k:, k:].sum()
        free = np.maximum(sizes - leverage - rows.sums(np.sum(a[:, :k] ** 2, axis=1)), 0)
        df, ranks = rows.df - k, np.array([a.shape[1], b.shape[1]]) - k
        cells, own = ranks.prod(), free**2 / sizes
        expected = cells * own.sum() + (tests.pillai[k] - cells / df) * (own @ (sizes + 1))
        variance = 2 * cells * np.prod(1 - ranks / df) * (own**2 @ (1 + 1 / sizes))
        return mean * df**2 / expected, may_agree and mean * df**2 <= expected + 2 * variance**0.5

    return at
