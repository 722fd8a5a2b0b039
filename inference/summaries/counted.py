"""What fitted parameters say of rows, where some views are binary or counts."""

from collections.abc import Sequence

import numpy as np

from pcca.inference.data.links import Linked
from pcca.inference.methods import latent
from pcca.inference.parts.cells import through
from pcca.inference.parts.logistic import Local, Sites, averaged
from pcca.inference.posterior import Params, ViewParams
from pcca.inference.summaries.conditional import Moments, Under, each, mixture, posed

_STEPS = 30  # of the weights, which settle in about ten
_SETTLED = 1e-3  # of a standard deviation of z
_SHARE = 0.7  # of each step; a whole one makes the weights of well-predicted cells swing


class _Rows:
    """Under one set of parameters at a time. A linked view's are put back on the link's scale."""

    def __init__(
        self, x: np.ndarray, ys: list[np.ndarray], linked: Sequence[Linked | None]
    ) -> None:
        self.x, self.linked = x, {m: own for m, own in enumerate(linked) if own}
        self.plain = [m for m in range(len(ys)) if m not in self.linked]
        self.problem = posed(x, [ys[m] for m in self.plain], each_row=True)

    def _line(self, params: Params, m: int) -> tuple[np.ndarray, np.ndarray]:
        """The linear predictor at z = 0, and its slopes."""
        scale = self.linked[m].scale
        return params[m].fitted(self.x.T).T * scale, params[m].loadings * scale[:, None]

    def given(self, params: Params, sites: dict[int, Sites]) -> tuple[Under, np.ndarray]:
        """And the precision that the sites give z."""
        n, k = len(self.x), params[0].loadings.shape[1]
        precision, linear = np.zeros((n, k, k)), np.zeros((n, k))
        for m, cells in sites.items():
            gram, pull = cells.on_factors(*self._line(params, m))
            precision += gram
            linear += pull
        plain = tuple(params[m] for m in self.plain)
        return Under(self.problem, plain, (precision + np.eye(k), linear)), precision

    def predictors(self, params: Params, z: latent.Rows) -> dict[int, Moments]:
        """Their means and variances."""
        lines = {m: self._line(params, m) for m in self.linked}
        return {m: (at + z.mean @ w.T, through(w, z.covariance)) for m, (at, w) in lines.items()}

    def local(self, params: Params, z: latent.Rows) -> dict[int, Local]:
        return {
            m: (own := self.linked[m]).outcomes.about(*moments, dispersion(own, params[m]))
            for m, moments in self.predictors(params, z).items()
        }

    def sites(self, params: Params) -> dict[int, Sites]:
        z = self.given(params, {})[0].z
        sites = {m: own.cautious() for m, own in self.local(params, z).items()}
        for _ in range(_STEPS):
            before, z = z, self.given(params, sites)[0].z
            # A first step from a count far above its mean can overshoot without limit.
            longest = np.abs(move := z.mean - before.mean).max(axis=1, keepdims=True)
            z = z._replace(mean=before.mean + move / np.maximum(longest, 1))
            fresh = self.local(params, z)
            sites = {m: sites[m].toward(own.sites, _SHARE) for m, own in fresh.items()}
            if longest.max(initial=0) < _SETTLED:
                break
        return sites


def dispersion(own: Linked, view: ViewParams) -> np.ndarray | None:
    """A count's, from the noise that stands for it."""
    value = view.noise_variance() * own.scale**2 - own.link.floor
    return None if own.link.dispersion is None else np.maximum(value, 1e-9)


def log_density(
    point: Params,
    draws: Params,
    x: np.ndarray,
    ys: list[np.ndarray],
    linked: Sequence[Linked | None],
) -> np.ndarray:
    """Each row's under each draw, with z integrated out by its Gaussian bound. The cells' weights
    are found once, at the `point`."""
    rows, out = _Rows(x, ys, linked), []
    sites = rows.sites(point)
    for params in each(draws):
        own, precision = rows.given(params, sites)
        # The Gaussian cells' density under q(z), less q's divergence from N(0, I).
        plain = own.log_density() + np.sum(precision * own.z.covariance, axis=(1, 2)) / 2
        out.append(plain + sum(one.log_density for one in rows.local(params, own.z).values()))
    return np.array(out)


def moments(
    point: Params,
    draws: Params,
    x: np.ndarray,
    ys: list[np.ndarray],
    linked: Sequence[Linked | None],
) -> list[Moments]:
    """Over the draws, the mean and variance of each Gaussian cell, and of each linked cell's
    linear predictor."""
    rows = _Rows(x, ys, linked)
    sites = rows.sites(point)

    def under(params: Params) -> list[Moments]:
        own = rows.given(params, sites)[0]
        found = {m: own.moments(at) for at, m in enumerate(rows.plain)}
        found |= rows.predictors(params, own.z)
        return [found[m] for m in range(len(ys))]

    return mixture(map(under, each(draws)))


def expected(own: Linked, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Probabilities, or expected counts."""
    if own.link.dispersion is None:
        return averaged(mean, np.sqrt(variance))[1]
    return np.exp(
        mean + own.outcomes.offset[:, None] + (variance + own.outcomes.doubt[:, None]) / 2
    )


def simulate(
    own: Linked, view: ViewParams, x: np.ndarray, z: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """New values (..., row, column) for each draw's parameters and factors `z`."""
    eta = (view.fitted(x.T).mT + z @ view.loadings.mT) * own.scale
    if (spread := dispersion(own, view)) is None:
        return 1 * (rng.logistic(size=eta.shape) < eta)
    spread = spread[..., None, :]
    rate = np.exp(eta + own.outcomes.offset[:, None]) * rng.gamma(1 / spread, spread, eta.shape)
    return rng.poisson(np.minimum(rate, 1e18))  # beyond which a count overflows


def quantile(
    own: Linked, view: ViewParams, mean: np.ndarray, variance: np.ndarray, share: float
) -> np.ndarray:
    """Of a new value; of a count, by the negative binomial with its mean and variance."""
    centre = expected(own, mean, variance)
    if (own_dispersion := dispersion(own, view)) is None:
        return 1.0 * (centre > 1 - share)
    from scipy.stats import nbinom

    size = 1 / np.maximum(
        (1 + own_dispersion) * np.exp(variance + own.outcomes.doubt[:, None]) - 1, 1e-9
    )
    return nbinom.ppf(share, size, size / (size + centre))
