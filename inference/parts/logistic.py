"""The Bernoulli and negative binomial likelihoods, which have one form:

    log p(y | eta) = y t - (y + r or 1) log(1 + exp t) + constant,      t = eta - log r or eta.

Each cell gets a weight and a working value, and then the Gaussian updates serve. That is a
natural-gradient step on the true bound (Khan and Lin, 2017).
"""

from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import digamma, gammaln

from pcca.inference.arrays import LOG_2PI, Array
from pcca.inference.linalg import grams
from pcca.models.links import LOG_DISPERSION
from pcca.models.priors import Hyper

# Seven nodes are within 1% of <sigma'> up to a spread of 2, which is most of 0 to 1.
_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(7)
_MASSES = _MASSES / _MASSES.sum()
_IN_CACHE = 14_000  # values of each of six arrays, which then fit a core's own megabyte
_CAP = 700.0  # whose exponential is still finite
NEAR = 2.0  # on the link's scale, over which a cell's weight changes at most sevenfold
_LONGEST_STEP = 1.0  # in log dispersion, over which its curvature changes e-fold


def averaged(mean: np.ndarray, sd: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """<log(1 + exp t)> and its first two derivatives, for a normal t."""
    out, means = np.empty((3, mean.size)), mean.reshape(1, -1)
    masses, spreads = (np.ones(1), None) if sd is None else (_MASSES, sd.ravel())
    for start in range(0, mean.size, step := _IN_CACHE // len(masses)):
        part = np.s_[start : start + step]
        t = means[:, part] if spreads is None else means[:, part] + _NODES[:, None] * spreads[part]
        # Past the cap, both derivatives are at their limits to every digit.
        odds = np.exp(capped := np.minimum(t, _CAP))
        rest = 1 / (1 + odds)
        out[0, part] = masses @ (t - capped + np.log1p(odds))
        out[1, part] = masses @ (share := odds * rest)
        out[2, part] = masses @ (share * rest)
    return tuple(out.reshape(3, *mean.shape))


class Sites(NamedTuple):
    """Each cell's likelihood as exp(linear u - weight u^2 / 2), where u is eta less the offset.
    Both are zero in a gap."""

    weight: np.ndarray
    linear: np.ndarray

    def toward(self, other: "Sites", share: float) -> "Sites":
        return Sites(*(a + share * (b - a) for a, b in zip(self, other, strict=True)))

    def on_factors(self, fitted: np.ndarray, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The precision and the linear term that each row's z gets, if u = fitted + W z."""
        return grams(w, self.weight.T), (self.linear - self.weight * fitted) @ w


class Local(NamedTuple):
    """A view's likelihood about the present eta: each row's expected log density, the `sites`
    that match it there, and each column's slope and curvature in its log dispersion."""

    log_density: np.ndarray
    sites: Sites
    slope: np.ndarray
    curvature: np.ndarray
    at: np.ndarray

    def cautious(self) -> Sites:
        """Sites with the same slope, whose working values lie near. Far out in a tail the
        likelihood is all but straight, and its own curvature would send a step far past."""
        gradient = self.sites.linear - self.sites.weight * self.at
        weight = np.maximum(self.sites.weight, np.abs(gradient) / NEAR)
        return Sites(weight, gradient + weight * self.at)


class Outcomes:
    """A view's own values, with NaN in the gaps, and each row's log exposure. `doubt` is that
    one's variance, in the rows where it is not known."""

    def __init__(self, y: np.ndarray, offset: np.ndarray, doubt: Array = 0.0) -> None:
        self.y, self.offset, self.doubt = y, offset, np.broadcast_to(doubt, len(y))
        self.cells = np.flatnonzero(~np.isnan(y))
        self.rows, self.columns = np.divmod(self.cells, y.shape[1])
        self.values = np.take(y, self.cells)

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns and values that occur together, and which pair each cell has. Counts repeat,
        so their gamma functions are needed far less often than there are cells."""
        values, number = np.unique(self.values, return_inverse=True)
        both, which = np.unique(self.columns * len(values) + number, return_inverse=True)
        return both // max(len(values), 1), values[both % max(len(values), 1)], which

    def subset(self, rows: np.ndarray) -> "Outcomes":
        return Outcomes(self.y[rows], self.offset[rows])

    def _dense(self, values: np.ndarray) -> np.ndarray:
        out = np.zeros(self.y.shape)
        out.ravel()[self.cells] = values
        return out

    def about(
        self, mean: np.ndarray, variance: np.ndarray | None, dispersion: np.ndarray | None
    ) -> Local:
        """`mean` leaves out the offset. Without a `dispersion` the view is binary."""
        (rows, columns), y, (n, d) = (self.rows, self.columns), self.values, self.y.shape
        u = np.take(mean, self.cells)
        sd = None if variance is None else np.sqrt(np.maximum(np.take(variance, self.cells), 0))
        size = 1.0 if dispersion is None else (1 / dispersion)[columns]
        t, trials = (
            (u, size)
            if dispersion is None
            else (u + self.offset[rows] + np.log(dispersion)[columns], y + size)
        )
        softplus, sigma, bend = averaged(t, sd)
        density, gradient, weight = y * t - trials * softplus, y - trials * sigma, trials * bend
        slope: np.ndarray = np.zeros(d)
        curvature = slope
        if dispersion is not None:
            (at, count, which), r = self._distinct, 1 / dispersion
            density += (gammaln(count + r[at]) - gammaln(r)[at] - gammaln(count + 1))[which]
            score = gradient - size * ((digamma(count + r[at]) - digamma(r)[at])[which] - softplus)
            slope, curvature = (np.bincount(columns, own, d) for own in (score, score**2))
        sites = Sites(self._dense(weight), self._dense(gradient + weight * u))
        return Local(np.bincount(rows, density, n), sites, slope, curvature, mean)


class Dispersion(NamedTuple):
    """What stands for a view's noise: a normal q of each column's log dispersion, or None for a
    binary view. A count has the variance mu + dispersion mu^2.

    As a noise it is the variance of a working value: the dispersion, and a `floor` that counting
    leaves however small that is.
    """

    floor: np.ndarray
    centre: Array = None
    sd: Array = None

    @property
    def value(self) -> np.ndarray | None:
        return None if self.centre is None else np.exp(self.centre)

    def updated(self, local: Local, share: float = 1.0) -> Self:
        """A Newton step to the mode, with Laplace's spread."""
        if self.centre is None:
            return self
        curvature = local.curvature + LOG_DISPERSION.sd**-2
        step = (
            local.slope - (self.centre - LOG_DISPERSION.mean) / LOG_DISPERSION.sd**2
        ) / curvature
        centre = self.centre + share * np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)
        return self._replace(centre=centre, sd=curvature**-0.5)

    def log_density(self, value: np.ndarray) -> np.ndarray:
        """The prior's, of log dispersions with one leading axis."""
        squares = ((value - LOG_DISPERSION.mean) / LOG_DISPERSION.sd) ** 2
        return -np.sum(squares + LOG_2PI + 2 * np.log(LOG_DISPERSION.sd), axis=-1) / 2

    def log_prior(self) -> float:
        return 0.0 if self.centre is None else float(self.log_density(self.centre))


class Counting(Dispersion):
    """The rest of what a posterior asks of a noise."""

    site: ClassVar[str] = "log_dispersion"
    correlated: ClassVar[bool] = False

    def prior(self, hyper: Hyper, width: int) -> Self:
        return self

    def precision(self) -> np.ndarray:
        return 1 / (self.floor + (0 if self.centre is None else np.exp(self.centre)))[:, None]

    def draw(self, rng: np.random.Generator, *batch: int) -> np.ndarray:
        more = np.zeros((*batch, len(self.floor)))
        more += 0 if self.centre is None else rng.lognormal(self.centre, self.sd, more.shape)
        return (self.floor + more)[..., None]

    def site_value(self, covariance: np.ndarray) -> np.ndarray:
        return (
            covariance[..., :0, 0]
            if self.centre is None
            else np.log(covariance[..., 0] - self.floor)
        )
