"""Binary and count views as working residuals, which tests and refits treat as any other.

They are what a regression of each column on the covariates and its row's depth leaves, so they
look at one view alone.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, gammaln, xlog1py

from pcca.inference.linalg import RANK_TOLERANCE, grams
from pcca.inference.parts.logistic import NEAR, Counting, Outcomes, averaged
from pcca.models.links import LINK_SD, LOG_DISPERSION

_STEPS = 50  # of Newton's method, which needs about ten unless a column is separated
_SETTLED = 1e-4  # on the link's scale, which is far below any standard error
_SMALL = 0.01  # Newton's next step would be about its square
_USUAL = LOG_DISPERSION.mean + np.array([-2, 2]) * LOG_DISPERSION.sd
_DEPTH_SD = 3.0  # of a row's log depth: wide enough to matter only for a row of zeros


class Depth(NamedTuple):
    """The columns' mean counts at a usual depth, and their dispersions."""

    means: np.ndarray
    dispersion: np.ndarray

    def of(self, y: np.ndarray) -> np.ndarray:
        """Each row's likeliest log depth. No column weighs more than one over its dispersion,
        however abundant it is, where in a row's total it would outweigh the rest."""
        seen, y = ~np.isnan(y), np.nan_to_num(y)
        depth = np.log((y.sum(axis=1) + 1 / 2) / (seen @ self.means + 1 / 2))
        for _ in range(_STEPS):
            mu = np.exp(depth)[:, None] * self.means
            damped = seen / (1 + self.dispersion * mu)
            slope = np.sum((y - mu) * damped, axis=1) - depth / _DEPTH_SD**2
            curvature = np.sum((1 + self.dispersion * y) * mu * damped**2, axis=1) + _DEPTH_SD**-2
            depth += (step := np.clip(slope / curvature, -1, 1))
            if np.abs(step).max(initial=0) < _SETTLED:
                break
        return depth

    @classmethod
    def learn(cls, y: np.ndarray) -> "Depth":
        """Twice from the columns to the rows and back, starting from the rows' mean logs."""
        logs, seen = np.log(y + 1 / 2), ~np.isnan(y)
        depth = np.nansum(logs - np.nanmean(logs, axis=0), axis=1) / np.maximum(seen.sum(axis=1), 1)
        for _ in range(2):
            level = np.log(np.nanmean(y, axis=0)).mean()
            fit = _regression(np.ones((len(y), 1)), Outcomes(y, depth + level), True)
            # A column that seems all but free of noise must not decide the depth by itself.
            own = cls(np.exp(fit[0][:, 0] + level), np.maximum(fit[1], np.median(fit[1])))
            depth = own.of(y)
        return own


class Link(NamedTuple):
    """A view's regression on [1 x]: its `effects` (d, 1 + p), and a count's `dispersion`.

    A count's log exposure is [1 x] @ `level` plus its `depth` or, if it `needs_offset`, the user's,
    which lies about `usual` with this `spread`.
    `slope` is what a residual gains for one unit on the link's scale, `floor` is `Counting`'s,
    and `drift` is what least squares still finds of [1 x] in the residuals.
    """

    effects: np.ndarray
    dispersion: np.ndarray | None
    level: np.ndarray
    depth: Depth | None
    needs_offset: bool
    usual: float
    spread: float
    slope: np.ndarray
    floor: np.ndarray
    drift: np.ndarray

    @property
    def name(self) -> str:
        return "binary" if self.dispersion is None else "count"

    @classmethod
    def learn(
        cls, x: np.ndarray, y: np.ndarray, count: bool, offset: np.ndarray | str | None
    ) -> "Link":
        """`x` starts with ones. `offset` is each row's log exposure, or "depth" to estimate it."""
        depth, given = Depth.learn(y) if isinstance(offset, str) else None, np.zeros(len(y))
        given = depth.of(y) if depth else given if offset is None else np.asarray(offset)
        given = np.where(np.isnan(given), np.nanmean(given), given)
        level = float(np.log(np.nanmean(y, axis=0)).mean() - given.mean()) if count else 0.0
        effects, dispersion = _regression(x, own := Outcomes(y, given + level), count)
        tilt = np.zeros(x.shape[1])
        if depth:
            # A depth takes up the columns' mean effect, so count from the median column's.
            tilt[1:] = np.median(effects[:, 1:], axis=0)
            effects, own = effects - tilt, Outcomes(y, own.offset + x @ tilt)
        tilt[0], known = level, given[~np.isnan(y).all(axis=1)]
        fitted, seen = x @ effects.T, np.sum(~np.isnan(y), axis=0)
        residuals, *rest = _residuals(own, fitted, dispersion if count else None)
        slope, weight = (np.maximum(np.nansum(one, axis=0) / seen, RANK_TOLERANCE) for one in rest)
        floor = np.maximum(1 / weight - dispersion, RANK_TOLERANCE / weight)
        left, there = np.nan_to_num(residuals), ~np.isnan(y)
        drift = _solve(grams(x, there), left.T @ x) / slope[:, None]
        needs = offset is not None and not depth
        return cls(
            effects,
            dispersion if count else None,
            tilt,
            depth,
            needs,
            float(known.mean()),
            float(known.std()),
            slope,
            floor,
            drift,
        )

    def outcomes(self, x: np.ndarray, y: np.ndarray, offset: np.ndarray | None = None) -> Outcomes:
        """`x` starts with ones. Rows without an offset, or a depth, get the usual one."""
        given = np.full(len(y), np.nan) if offset is None else offset
        if self.depth:
            given = np.where(np.isnan(y).all(axis=1), np.nan, self.depth.of(y))
        unknown = np.isnan(given)
        given = np.where(unknown, self.usual, given) + x @ self.level
        return Outcomes(y, given, unknown * self.spread**2)

    def residuals(self, x: np.ndarray, own: Outcomes) -> np.ndarray:
        """On the link's scale. `x` starts with ones."""
        return (
            _residuals(own, x @ self.effects.T, self.dispersion)[0] / self.slope - x @ self.drift.T
        )

    def noise(self) -> Counting:
        return Counting(self.floor, None if self.dispersion is None else np.log(self.dispersion))


class Linked(NamedTuple):
    """Some rows of such a view. `scale` is what its standardised residuals were divided by."""

    link: Link
    outcomes: Outcomes
    scale: np.ndarray


def _residuals(
    own: Outcomes, fitted: np.ndarray, dispersion: np.ndarray | None
) -> tuple[np.ndarray, ...]:
    """Each value's mid-quantile less a half; its slope in eta; and the cell's expected weight.

    All are NaN in the gaps. Unlike Pearson's residuals these are bounded, and no sum of them is
    tied to the depth by the equation that found it.
    """
    if dispersion is None:
        _, p, weight = averaged(fitted, None)
        return (own.y - p) / 2, weight / 2 + 0 * own.y, weight + 0 * own.y
    y, mu = own.y, np.exp(fitted + own.offset[:, None])
    size, share = 1 / dispersion, 1 / (1 + dispersion * mu)
    mass = (
        gammaln(y + size)
        - gammaln(size)
        - gammaln(y + 1)
        + size * np.log(share)
        + xlog1py(y, -share)
    )
    residuals = betainc(size, y + 1, share) - np.exp(mass) / 2 - 1 / 2
    return residuals, residuals * (y - mu) * share, mu * share + 0 * y


def _solve(squares: np.ndarray, right: np.ndarray) -> np.ndarray:
    ridge = RANK_TOLERANCE**2 * np.einsum("dqq->d", squares)[:, None, None] * np.eye(right.shape[1])
    return np.linalg.solve(squares + ridge, right[..., None])[..., 0]


def _regression(x: np.ndarray, own: Outcomes, count: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each column's effects and dispersion, at their mode under the model's prior. That keeps
    them finite where a covariate separates a column's values."""
    d, prior = own.y.shape[1], np.eye(x.shape[1]) / LINK_SD**2
    effects, (logs, last), share = np.zeros((d, x.shape[1])), np.zeros((2, d)), np.ones(d)
    if count:
        effects[:, 0] = np.log(np.nanmean(own.y / np.exp(own.offset)[:, None], axis=0))
        mu = np.exp(effects[:, 0] + own.offset[:, None])
        excess = np.nansum((own.y - mu) ** 2 - mu, axis=0) / np.nansum(mu**2 + 0 * own.y, axis=0)
        logs = np.log(np.clip(excess, *np.exp(_USUAL)))
    at = np.arange(d)
    for _ in range(_STEPS):
        noise = Counting(np.zeros(len(at)), logs[at] if count else None)
        local = own.about(x @ effects[at].T, None, noise.value)
        step = _solve(grams(x, local.sites.weight) + prior, local.sites.linear.T @ x) - effects[at]
        longest = np.abs(x @ step.T).max(axis=0)
        effects[at] += step / np.maximum(longest / NEAR, 1)[:, None]
        moving = longest >= _SMALL
        if count:
            # The steps of a column that is all but Poisson overshoot, so each turn halves them.
            move = (noise := noise.updated(local)).centre - logs[at]
            share[at] /= 1 + (move * last[at] < 0)
            logs[at], last[at] = logs[at] + share[at] * move, move
            moving |= np.abs(move) >= noise.sd / 4
        if not moving.any():
            break
        if moving.mean() < 1 / 2:  # the settled columns then cost more than leaving them out
            at, own = at[moving], Outcomes(own.y[:, moving], own.offset)
    return effects, np.exp(logs) * count
