"""The flow from several sources of one shape into one target."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pcca.errors import InputError
from pcca.flow.series import Series, terms
from pcca.inference.linalg import basis, principal
from pcca.inference.series import granger
from pcca.inference.series.autoregression import lagged, products, with_history

_EXACT_UP_TO = 0.6
_REDUCE_TO = 0.33
_LONG = 300


class DeterminedError(InputError):
    """Nothing is left of a target for a source to predict."""


class Known:
    """An orthonormal basis of what is conditioned on. Given all the groups but the source, it is
    the same for every target, and so is what it leaves of the source and its surrogates."""

    def __init__(self, columns: np.ndarray) -> None:
        self.span = basis(columns)
        self.bases: dict[tuple[int, int], np.ndarray] = {}
        self.whitenings: dict[tuple[range, int], np.ndarray] = {}


class Setup(NamedTuple):
    """A target, what else is conditioned on, and how. Without `careful` it is the plug-in.

    `others` has what is used of the `given` series, side by side. The setups of one source whose
    target and `given` make up the same series may have one dict as `shared`.
    """

    target: Series
    given: tuple[Series, ...]
    others: np.ndarray
    source_lags: int
    target_lags: int
    careful: bool
    trend: bool = False
    offsets: bool = False
    shared: dict[tuple, Known] | None = None

    def rows(self, source: Series) -> np.ndarray:
        """The steps that have every value needed."""
        own = range(1, self.target_lags + 1)
        usable = self.target.complete & ~np.isnan(self.target.timeline.covariates).any(axis=1)
        usable &= with_history(source.complete, range(1, self.source_lags + 1))
        usable &= with_history(np.all([s.complete for s in (self.target, *self.given)], 0), own)
        return np.flatnonzero(usable)

    def exogenous(self) -> np.ndarray:
        timeline = self.target.timeline
        return np.hstack([terms(timeline, self.trend, self.offsets), timeline.covariates])

    def is_feasible(self, source: Series) -> bool:
        rows = self.rows(source)
        n = len(rows) - self.exogenous().shape[1] - self.target.timeline.rhythm.size(rows)
        if self.careful:
            return n >= 3 * (self.source_lags + self.target_lags * (1 + bool(self.given))) + 2
        past = self.target_lags * (self.target.rank + self.others.shape[1])
        return n - past > self.source_lags * source.rank + self.target.rank

    def most_lags(self, source: Series, limit: int) -> int:
        lags = 0
        while lags < limit and self._replace(
            source_lags=lags + 1, target_lags=lags + 1
        ).is_feasible(source):
            lags += 1
        return lags

    def check(self, source: Series) -> None:
        if not self.is_feasible(source):
            most = self.most_lags(source, max(self.source_lags, self.target_lags))
            remedy = f"at most {most} would do" if most else "not even 1 would do"
            raise InputError(
                f"too many lags for the flow from {source.name!r} to {self.target.name!r}, which "
                f"has {len(self.rows(source))} complete steps; {remedy}"
                + ("" if self.careful else ", or use model='auto', which needs fewer steps")
            )

    def conditioned(self, rows: np.ndarray) -> tuple[granger.Target, Known, bool]:
        """The target given the past, and whether that had to be cut to principal components.

        The present is cut along with its past, so each direction kept has its own history.
        """
        lags, exogenous = range(1, self.target_lags + 1), self.exogenous()[rows]
        spent = self.target.timeline.rhythm.size(rows)
        n, width = len(rows) - exogenous.shape[1] - spent, self.target.rank
        reduced = self.careful and (self.others.shape[1] + width) * len(lags) > _EXACT_UP_TO * n
        shared = {} if reduced or self.shared is None else self.shared
        if (key := (rows.tobytes(), len(lags))) not in shared:
            others = lagged(self.others, lags, rows)
            if reduced:
                if others.shape[1] > _REDUCE_TO * n:
                    others = principal(others - others.mean(axis=0))[0][:, : int(_REDUCE_TO * n)]
                room = max(_REDUCE_TO * n - others.shape[1], 0.15 * n)
                width = max(1, int(room / len(lags)))
            own = lagged(self.target.components[:, :width], lags, rows)
            shared.clear()  # one at a time bounds the memory
            shared[key] = Known(np.hstack([exogenous, others, own]))
        present, known = self.target.components[rows, :width], shared[key]
        return granger.condition(present, known.span, spent), known, reduced


class Flows(NamedTuple):
    """Arrays with an entry for each source. `centre` and `sd` give the interval, in bits.

    It is not `bounded` above if part of either series had to be left out.
    """

    bits: np.ndarray
    centre: np.ndarray
    sd: np.ndarray
    bounded: bool
    p_values: np.ndarray
    reduced: bool
    target: granger.Target
    bases: np.ndarray


def measure(setup: Setup, sources: list[Series], rows: np.ndarray) -> Flows:
    """The sources must have the same rank and the same usable `rows`."""
    target, known, reduced = setup.conditioned(rows)
    if target.present.shape[1] == 0:
        raise DeterminedError(
            f"{setup.target.name!r} is determined by its own past, the clock and the covariates"
        )
    lags = range(1, setup.source_lags + 1)
    past = lagged(np.stack([source.components for source in sources]), lags, rows)
    full = (past.shape[2], target.present.shape[1])
    keep, size = target.sizes(full[0]) if setup.careful else full
    target = target._replace(present=target.present[:, :size])

    def compare(stack: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if (key := (stack.shape[-1], keep)) not in known.bases:
            known.bases[key] = granger.source_bases(target.known, stack, keep)
        bases = known.bases[key]
        return bases, granger.correlations(target.present.T @ bases), _ranks(bases)

    bases, rho, ranks = compare(past)
    mean, variance = granger.null_moments(ranks, size, target.df)
    inflation = np.ones(len(sources))
    if setup.careful:
        inflation = granger.joint_tails(bases, target.present, rho, ranks)
        for index, source in enumerate(sources):
            short = target.df < _LONG * (keep + target.known.shape[1])
            if ranks[index] and (short or source.drifts):
                fakes = zip(*_fakes(setup, source, rows, known, target.present, keep), strict=True)
                inflation[index] *= max(_inflation(*fake, size, target.df) for fake in fakes)

    excess, null_sd = granger.statistic(rho) - inflation * mean, inflation * np.sqrt(variance)
    sd = np.sqrt(
        null_sd**2 + 4 * size * -np.expm1(-np.maximum(excess, 0) / size) / (target.df - ranks)
    )
    # Directions of the present that were left out could hold as much as chance would hide.
    bearable = max(size, min(full[1], (target.df - keep) // 2))
    sd = np.sqrt(sd**2 + granger.null_moments(ranks, bearable, target.df)[1] - variance)
    estimate = granger.statistic(rho)
    if setup.careful:
        # Later lags that add only noise get little weight (Akaike's), and cannot blur the answer.
        parts, scores = [], []
        for lag in lags:
            _, own, used = (
                compare(past[..., : lag * sources[0].rank])
                if lag < len(lags)
                else (bases, rho, ranks)
            )
            bias, spread = granger.null_moments(used, size, target.df)
            value = granger.statistic(own)
            parts.append(granger.shrunk(value - inflation * bias, inflation * np.sqrt(spread)))
            scores.append(target.df / 2 * (value / inflation - 2 * bias))
        estimate = np.sum(softmax(scores, axis=0) * parts, axis=0)
    p_values = granger.p_values(rho, ranks, size, target.df, inflation)
    bits, centre, sd = granger.BITS * np.array([estimate, excess, sd])
    return Flows(
        bits,
        centre,
        sd,
        keep == full[0] and not reduced,
        p_values,
        reduced or (keep, size) != full,
        target,
        bases,
    )


def _ranks(directions: np.ndarray) -> np.ndarray:
    return np.sum(directions.any(axis=-2), axis=-1)


def _fakes(
    setup: Setup, source: Series, rows: np.ndarray, known: Known, present: np.ndarray, keep: int
) -> tuple[np.ndarray, np.ndarray]:
    """The surrogates' correlations and ranks. They are many, so their residuals are never formed:
    the present is clear of what is known already."""
    lags = range(1, setup.source_lags + 1)
    stacks = source.surrogates(setup.trend, setup.offsets)
    if (whitening := known.whitenings.get((lags, keep))) is None:
        scatter = source.scatter(setup.trend, setup.offsets, lags, rows)
        inside, total = products(known.span, stacks, lags, rows), np.linalg.trace(scatter)
        whitening = granger.whitening(scatter - inside.mT @ inside, total, keep)
        if setup.shared is not None:
            known.whitenings[lags, keep] = whitening
    rho = granger.correlations(products(present, stacks, lags, rows) @ whitening)
    return rho, _ranks(whitening)


def _inflation(rho: np.ndarray, ranks: np.ndarray, size: int, df: int) -> float:
    """How far persistence lifts the statistic's upper tail above that for independent rows."""
    mean, variance = granger.null_moments(ranks, size, df)
    scores = (granger.statistic(rho) - mean) / np.sqrt(variance)
    shift, stretch = scores.mean(), max(scores.std(ddof=1), 1)
    tail = mean.mean() + np.sqrt(variance.mean()) * np.array([2, shift + 2 * stretch])
    return max(float(tail[1] / tail[0]), 1.0)
