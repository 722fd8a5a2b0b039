"""What fitted parameters say of rows, where some views are binary or counts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pcca.inference.arrays import inverse_root
from pcca.inference.data.links import Linked
from pcca.inference.linalg import alike
from pcca.inference.parts.logistic import Sites, averaged
from pcca.inference.posterior import Params, ViewParams, apply
from pcca.inference.summaries.conditional import Split

_STEPS = 30  # of the weights, which settle in about ten
_SETTLED = 1e-3  # of a standard deviation of z
_SHARE = 0.7  # of each step; a whole one makes the weights of well-predicted cells swing


class _Rows(NamedTuple):
    """Each row's q(z), and its Gaussian cells' log density less q's divergence from N(0, I)."""

    mean: np.ndarray
    root: np.ndarray
    log_density: np.ndarray

    def through(self, fitted: np.ndarray, slope: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of fitted + slope z."""
        covariance = (self.root @ self.root.mT).reshape(len(self.root), -1)
        squares = (slope[:, :, None] * slope[:, None, :]).reshape(len(slope), covariance.shape[1])
        return fitted + self.mean @ slope.T, covariance @ squares.T


class _Under:
    """Rows under one set of parameters. A linked view's are put back on the link's scale."""

    def __init__(
        self, params: Params, x: np.ndarray, ys: list[np.ndarray], linked: Sequence[Linked | None]
    ):
        self.x, self.ys, self.params = x, ys, params
        self.linked = {m: own for m, own in enumerate(linked) if own}
        self.slopes = {m: params[m].loadings * own.scale[:, None] for m, own in self.linked.items()}
        self.fitted = {m: params[m].fitted(x.T).T * own.scale for m, own in self.linked.items()}
        n, k = len(x), params[0].loadings.shape[1]
        self.precision, self.linear, self.constant = (
            np.zeros((n, k, k)),
            np.zeros((n, k)),
            np.zeros(n),
        )
        for _, rows, split, residual in self.gaussian():
            self.precision[rows] += split.information
            self.linear[rows] += residual.T @ split.scaled
            self.constant[rows] -= (
                split.logdet + np.sum(residual * split.own.solve_noise(residual), 0)
            ) / 2

    def gaussian(self) -> Iterator[tuple[int, np.ndarray, Split, np.ndarray]]:
        """For each Gaussian view and pattern of gaps: its rows, and their observed residuals."""
        for m, (view, y) in enumerate(zip(self.params, self.ys, strict=True)):
            for rows in [] if m in self.linked else alike(np.isnan(y)):
                split = Split(view, np.isnan(y[rows[0]]), 0)
                yield (
                    m,
                    rows,
                    split,
                    y[np.ix_(rows, split.seen)].T - split.own.fitted(self.x[rows].T),
                )

    def dispersion(self, m: int) -> np.ndarray | None:
        link, scale = self.linked[m].link, self.linked[m].scale
        value = self.params[m].noise_variance() * scale**2 - link.floor
        return None if link.dispersion is None else np.maximum(value, 1e-9)

    def rows(self, sites: dict[int, Sites]) -> _Rows:
        precision, linear = self.precision + np.eye(self.linear.shape[1]), self.linear.copy()
        for m, (weight, pull) in sites.items():
            w = self.slopes[m]
            precision += np.tensordot(weight, w[:, :, None] * w[:, None, :], 1)
            linear += (pull - weight * self.fitted[m]) @ w
        root, logdet = inverse_root(precision)
        mean = np.einsum("nab,nb->na", root, np.einsum("nab,na->nb", root, linear))
        seconds = root @ root.mT + mean[:, :, None] * mean[:, None, :]
        squares = np.einsum("nab,nab->n", seconds, self.precision + np.eye(mean.shape[1]))
        own = self.constant + np.sum(self.linear * mean, axis=1) - squares / 2
        return _Rows(mean, root, own + logdet + mean.shape[1] / 2)

    def local(self, rows: _Rows) -> dict:
        return {
            m: own.outcomes.about(*rows.through(self.fitted[m], self.slopes[m]), self.dispersion(m))
            for m, own in self.linked.items()
        }

    def sites(self) -> dict[int, Sites]:
        rows = self.rows({})
        sites = {m: own.sites for m, own in self.local(rows).items()}
        for _ in range(_STEPS):
            before, rows = rows, self.rows(sites)
            # A first step from a count far above its mean can overshoot without limit.
            move = rows.mean - before.mean
            rows = rows._replace(
                mean=before.mean + move / np.maximum(np.abs(move).max(1, keepdims=True), 1)
            )
            sites = {m: sites[m].toward(own.sites, _SHARE) for m, own in self.local(rows).items()}
            if np.abs(move).max(initial=0) < _SETTLED:
                break
        return sites


def _each(draws: Params) -> Iterator[Params]:
    return (apply(lambda a, at=at: a[at], draws) for at in range(len(draws[0].mean)))  # type: ignore[misc]


def log_density(
    point: Params,
    draws: Params,
    x: np.ndarray,
    ys: list[np.ndarray],
    linked: Sequence[Linked | None],
) -> np.ndarray:
    """Each row's under each draw, with z integrated out by its Gaussian bound. The cells' weights
    are found once, at the `point`."""
    sites, out = _Under(point, x, ys, linked).sites(), []
    for under in (_Under(one, x, ys, linked) for one in _each(draws)):
        rows = under.rows(sites)
        out.append(rows.log_density + sum(own.log_density for own in under.local(rows).values()))
    return np.array(out)


def moments(
    point: Params,
    draws: Params,
    x: np.ndarray,
    ys: list[np.ndarray],
    linked: Sequence[Linked | None],
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Over the draws, the mean and variance of each missing Gaussian cell, and of each linked
    cell's linear predictor."""
    sites, count = _Under(point, x, ys, linked).sites(), len(draws[0].mean)
    means, squares = ([np.zeros(y.shape) for y in ys] for _ in range(2))
    for under in (_Under(one, x, ys, linked) for one in _each(draws)):
        rows = under.rows(sites)
        found: list[tuple] = [
            (m, ..., *rows.through(under.fitted[m], under.slopes[m])) for m in under.linked
        ]
        for m, at, split, residual in under.gaussian():
            fitted = split.other.fitted(x[at].T)
            fitted += 0 if split.cross is None else split.cross @ split.own.solve_noise(residual)
            mean, variance = _Rows(*(own[at] for own in rows)).through(fitted.T, split.slope)
            found.append((m, np.ix_(at, split.unseen), mean, variance + split.left))
        for m, cells, mean, variance in found:
            means[m][cells] += mean / count
            squares[m][cells] += (variance + mean**2) / count
    return means, [np.maximum(s - mean**2, 0) for s, mean in zip(squares, means, strict=True)]


def expected(own: Linked, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Probabilities, or expected counts."""
    if own.link.dispersion is None:
        return averaged(mean, np.sqrt(variance))[1]
    return np.exp(mean + own.outcomes.offset[:, None] + variance / 2)


def quantile(
    own: Linked, view: ViewParams, mean: np.ndarray, variance: np.ndarray, share: float
) -> np.ndarray:
    """Of a new value; of a count, by the negative binomial with its mean and variance."""
    centre = expected(own, mean, variance)
    if own.link.dispersion is None:
        return 1.0 * (centre > 1 - share)
    from scipy.stats import nbinom

    dispersion = np.maximum(view.noise_variance() * own.scale**2 - own.link.floor, 0)
    size = 1 / np.maximum((1 + dispersion) * np.exp(variance) - 1, 1e-9)
    return nbinom.ppf(share, size, size / (size + centre))
