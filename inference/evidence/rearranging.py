"""The null distribution of Wilks's statistic, from flipping whole units or permuting rows.

One view's canonical variates are rearranged and residualised again (Freedman and Lane, 1983).
Earlier components count as covariates, so each step tests what is left (Winkler et al., 2020).
"""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
from scipy.special import gammaincc

from pcca.inference.evidence.adjusted import Rows

MOST_UNITS = 256  # more add under a point of power, so neighbours are flipped together
_BATCH = 50
_ENOUGH_HITS = 50  # then a p-value is known to a seventh of itself
_FEW_HITS = 10  # with fewer, a fitted tail is more exact than the count
_WELL_FITTED = 1000  # from so many, a tail a hundred times beyond the last flip's is no error
_FAR = 20  # times above or below the level, a p-value known to a third of itself will do
PLAIN = 1e-8  # no level that we test at is within reach of such a tail's error


class Rearrangements:
    """Batches of [known A]' (B rearranged), made when first needed and shared by all steps.

    A p-value is never below `least`. Without that, it is always a count, and no tail is fitted.
    """

    def __init__(
        self, make: Callable[[], np.ndarray], p: int, count: int, least: float | None
    ) -> None:
        self.make, self.p, self.count, self.least = make, p, count, least
        self.made: list[np.ndarray] = []

    def _more(self) -> Iterator[np.ndarray]:
        while len(self.made) * _BATCH < self.count:
            self.made.append(self.make()[: self.count - len(self.made) * _BATCH])
            yield self.made[-1]

    def p_value(self, observed: float, step: int, level: float = 1, moot: bool = False) -> float:
        """Stops once the answer is plain (Besag and Clifford, 1991) for a test at this `level`.

        It is `moot` if another test has settled the step, and one batch then does.
        """
        null, hits, tail = np.zeros(0), 0, 1.0
        for batch in chain(list(self.made), self._more()):
            cross = batch[:, :, step:]
            with np.errstate(invalid="ignore"):
                values = _log_left(cross[:, : self.p + step]) - _log_left(cross)
            null = np.append(null, np.nan_to_num(values, nan=np.inf, posinf=np.inf))
            hits = int(np.sum(null >= observed * (1 - 1e-9)))
            tail = 1.0 if self.least is None else max(gamma_tail(observed, null), self.least)
            high = hits >= _ENOUGH_HITS or hits >= max(_FEW_HITS, _FAR * level * len(null))
            low = PLAIN if len(null) < _WELL_FITTED else min(0.01 / len(null), level / _FAR)
            if moot or high or tail < low:
                break
        counted = (hits + 1) / (len(null) + 1)
        return counted if hits >= _FEW_HITS else min(tail, counted)


def _log_left(cross: np.ndarray) -> np.ndarray:
    """log det(I - H'H): the volume of orthonormal columns that a basis leaves unexplained."""
    gram = cross @ cross.mT if cross.shape[1] < cross.shape[2] else cross.mT @ cross
    sign, logdet = np.linalg.slogdet(np.eye(gram.shape[1]) - gram)
    return np.where(sign > 0, logdet, -np.inf)


def gamma_tail(observed: float, null: np.ndarray) -> float:
    """Beyond `observed`, under the Gamma distribution with the null's mean and variance."""
    if not np.isfinite(null).all() or not null.var() > 0:
        return 1.0
    rate = null.mean() / null.var(ddof=1)
    return float(gammaincc(null.mean() * rate, observed * rate))


def flips(
    rows: Rows, a: np.ndarray, b: np.ndarray, count: int, rng: np.random.Generator
) -> Rearrangements:
    """Flips allow units of any size and spread, so long as they are independent."""
    left = np.hstack([rows.known, a])
    rows = rows.merged(int(np.clip(16_000_000 // (left.shape[1] * b.shape[1]), 32, MOST_UNITS)))
    by_unit = rows.cross_products(left, b)

    def make() -> np.ndarray:
        return np.tensordot(rng.choice([-1.0, 1.0], (_BATCH, len(by_unit))), by_unit, 1)

    return Rearrangements(make, rows.known.shape[1], count, 0.5 ** (len(by_unit) - 1))


def permutations(
    rows: Rows,
    a: np.ndarray,
    b: np.ndarray,
    count: int,
    rng: np.random.Generator,
    blocks: np.ndarray,
) -> Rearrangements:
    """Of rows within blocks, which leaves alone whatever a block's rows have in common."""
    left = np.hstack([rows.known, a])[np.argsort(blocks, kind="stable")].T

    def make() -> np.ndarray:
        return np.stack([left @ b[np.argsort(blocks + rng.random(len(b)))] for _ in range(_BATCH)])

    return Rearrangements(make, rows.known.shape[1], count, None)
