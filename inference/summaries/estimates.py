"""Estimates that can give their limits at any level."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import stdtrit


class Estimate(Protocol):
    @property
    def value(self) -> np.ndarray: ...

    def limits(self, level: float) -> np.ndarray:
        """Lower and upper ends, along a new first axis."""


def _ends(level: float) -> np.ndarray:
    return np.array([1 - level, 1 + level]) / 2


def fisher(correlations: Any) -> np.ndarray:
    return np.arctanh(np.clip(correlations, 1e-15 - 1, 1 - 1e-15))


class Drawn(NamedTuple):
    """With the quantiles of draws (chain, draw, ...) for limits."""

    value: np.ndarray
    draws: np.ndarray

    def limits(self, level: float) -> np.ndarray:
        if self.value.size == 0:
            return np.stack([self.value] * 2)
        return np.quantile(self.draws, _ends(level), axis=(0, 1))


class Spread(NamedTuple):
    """With Student's limits about a `centre`."""

    value: np.ndarray
    centre: np.ndarray
    error: np.ndarray
    df: Any

    def limits(self, level: float) -> np.ndarray:
        half = stdtrit(self.df, _ends(level)[1]) * self.error
        return np.stack([self.centre - half, self.centre + half])


class Reach(NamedTuple):
    """The correlations of fixed scores, with their standard errors on Fisher's scale."""

    value: np.ndarray
    error: np.ndarray
    df: float

    @classmethod
    def unknown(cls, k: int) -> "Reach":
        return cls(np.full(k, np.nan), np.full(k, np.nan), 1.0)

    @classmethod
    def mean(cls, deals: Sequence["Reach"]) -> "Reach":
        """Over deals of the same rows, which are no more rows for that."""
        z, variance = np.mean([(fisher(own.value), own.error**2) for own in deals], axis=0)
        return cls(np.tanh(z), np.sqrt(variance), deals[0].df)

    def where(self, kept: np.ndarray, other: "Reach") -> "Reach":
        value, error = np.where(kept, self[:2], other[:2])
        return Reach(value, error, self.df)

    def take(self, at: np.ndarray) -> "Reach":
        return Reach(self.value[at], self.error[at], self.df)

    def then(self, other: "Reach") -> "Reach":
        return Reach(
            np.append(self.value, other.value), np.append(self.error, other.error), other.df
        )

    def limits(self, level: float) -> np.ndarray:
        # Where there is no link, a fold and its refit pull apart, and the value falls below zero.
        # Directions cannot be expected to do worse than chance, so the upper end ignores that.
        half, z = stdtrit(self.df, _ends(level)[1]) * self.error, fisher(self.value)
        return np.tanh(np.stack([z - half, np.maximum(z, 0) + half]))


class Bracket(NamedTuple):
    """Canonical correlations, which lie between what fitted directions reach `outside` the rows
    they were fitted to and `inside` them; the two trade places if the first is higher. Gaps weaken
    both by the scores' `reliability`."""

    value: np.ndarray
    outside: Reach
    inside: Reach
    reliability: np.ndarray

    @classmethod
    def unknown(cls, k: int) -> "Bracket":
        return cls(np.full(k, np.nan), Reach.unknown(k), Reach.unknown(k), np.ones(k))

    def take(self, at: np.ndarray) -> "Bracket":
        reaches = self.outside.take(at), self.inside.take(at)
        return Bracket(self.value[at], *reaches, self.reliability[at])

    def then(self, other: "Bracket") -> "Bracket":
        reaches = self.outside.then(other.outside), self.inside.then(other.inside)
        value = np.append(self.value, other.value)
        return Bracket(value, *reaches, np.append(self.reliability, other.reliability))

    def limits(self, level: float) -> np.ndarray:
        lower, upper = self.outside.limits(level)[0], self.inside.limits(level)[1]
        return np.stack([np.fmax(lower, 0), np.maximum(np.fmin(upper / self.reliability, 1), 0)])
