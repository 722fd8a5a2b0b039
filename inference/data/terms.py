"""Curves, steps and interactions of the covariates, made the same way for new rows."""

from typing import NamedTuple

import numpy as np

# A factor is a covariate's position and a knot: the covariate itself if the knot is None, and
# otherwise the cube of its excess over the knot. With a third entry, it is a step up at the knot.
# A term is a product of factors.
Term = tuple[tuple[int, float | None] | tuple[int, float, str], ...]
CURVES = 6


def curve(column: int, values: np.ndarray, level: int) -> list[Term]:
    """Nested bases: a line, a parabola, a cubic, then cubic splines with 3, 7 and 15 knots."""
    powers: list[Term] = [((column, None),) * (power + 1) for power in range(min(level + 1, 3))]
    knots = np.quantile(values, np.linspace(0, 1, 2 ** (level - 1) + 1)[1:-1]) if level > 2 else []
    return powers + [((column, float(knot)),) for knot in np.unique(knots)]


def step(column: int, knot: float) -> Term:
    return ((column, knot, "step"),)


def has_step(terms: list[Term]) -> bool:
    return any("step" in factor for term in terms for factor in term)


def evaluate(terms: list[Term], x: np.ndarray) -> np.ndarray:
    out = np.ones((len(x), len(terms)), order="F")
    for column, term in zip(out.T, terms, strict=True):
        for j, knot, *is_step in term:
            if knot is None:
                column *= x[:, j]
            else:
                column *= x[:, j] > knot if is_step else np.maximum(x[:, j] - knot, 0) ** 3
    return out


class Added(NamedTuple):
    """Terms less their `linear` part, so that each covariate keeps its average linear effect.

    They are of covariates mapped from `low` and `high` to -1 and 1. Beyond that range they stay
    level, where a cubic would run wild. `labels` names what they allow for.
    """

    terms: list[Term]
    labels: list[str]
    low: np.ndarray
    high: np.ndarray
    linear: np.ndarray

    def scaled(self, x: np.ndarray) -> np.ndarray:
        span = np.where(self.high > self.low, self.high - self.low, 1.0)
        return np.clip(2 * (x - self.low) / span - 1, -1, 1)

    def inserted(self, rows: np.ndarray) -> np.ndarray:
        """Rows [X ...] as [X terms ...]."""
        x = self.scaled(rows[:, : (p := len(self.low))])
        terms = evaluate(self.terms, x) - self.linear[0] - x @ self.linear[1:]
        return np.hstack([rows[:, :p], terms, rows[:, p:]])
