"""The mean-field factors as a posterior."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pcca.inference import posterior
from pcca.inference.arrays import LOG_2PI
from pcca.inference.data.compressed import Compressed
from pcca.inference.methods import updates
from pcca.inference.methods.bound import View
from pcca.inference.methods.problem import pose
from pcca.inference.parts import forms
from pcca.inference.parts.ard import Ard
from pcca.inference.parts.columns import Spikes
from pcca.inference.parts.known import Known
from pcca.inference.parts.loadings import Loadings
from pcca.inference.posterior import Draws, Params, Posterior, ViewParams
from pcca.inference.spec import Spec
from pcca.models.priors import Hyper

KIND = "mean-field approximation, narrower than the posterior"
_ROW_DRAWS = 500 * posterior.PREDICTIVE_DRAWS


class Shape(NamedTuple):
    """The data's `n`, the columns of its `x`, and how many of those are intercepts.

    A view that has `scales` was fitted on its link's scale, and they standardise it.
    """

    n: int
    p: int
    intercepts: int
    scales: tuple[np.ndarray | None, ...] = ()

    def params(self, weights: Sequence, noises: Sequence) -> Params:
        pairs = list(zip(weights, noises, strict=True))
        for m, scale in enumerate(self.scales):
            if scale is not None:
                pairs[m] = weights[m] / scale[:, None], noises[m] / scale[:, None] ** 2
        return tuple(ViewParams.from_weights(w, n, self.p, self.intercepts) for w, n in pairs)

    def drawn(self, weights: Sequence, noises: Sequence, rng: np.random.Generator) -> Params:
        """Draws, with those of mu if centring had integrated it out."""
        params = self.params(weights, noises)
        return params if self.intercepts else posterior.with_mean_error(params, self.n + 1, rng)


class MeanField(NamedTuple):
    """q, and what it takes to make the same `n_draws` draws from it at any time.

    `data` serve only to weigh those draws against the posterior, and are never saved.
    """

    views: tuple[View, ...]
    hyper: tuple[Hyper, ...]
    shape: Shape
    n_draws: int
    seed: int
    data: Compressed | None

    @classmethod
    def of(cls, views: tuple[View, ...], data: Compressed, spec: Spec) -> "MeanField":
        columns = views[0].loadings.mean.shape[1]
        count = spec.sampling.draws or spec.affordable_draws(data.widths, columns, 1000)
        shape = Shape(data.n, data.x.shape[1], data.intercepts)
        return cls(views, spec.hyper, shape, count, spec.seed, data)

    def on_scales(self, scales: tuple[np.ndarray | None, ...]) -> "MeanField":
        return self._replace(shape=self.shape._replace(scales=scales), data=None)

    def posterior(self, objective: np.ndarray, converged: bool, bound: float) -> Posterior:
        """Its point has W at its mean, and the noise at the inverse of its mean precision."""
        noises = [forms.inverse(view.noise.precision()) for view in self.views]
        point = self.shape.params([view.loadings.mean for view in self.views], noises)
        k = point[0].loadings.shape[1]
        return Posterior(point, self, k, objective, converged, float(bound), self)

    def active(self) -> np.ndarray:
        """Which latent columns some view uses: there, over a third of <w'w> comes from the mean."""
        shares = [
            np.sum(w.mean**2, axis=0) / w.gram(len(w.mean)).diagonal() for w, _, _ in self.views
        ]
        return np.max(shares, axis=0)[self.shape.p :] > 1 / 3

    def relevance(self) -> np.ndarray:
        """<alpha> for each view and latent column."""
        return np.array([view.ard.precision()[self.shape.p :] for view in self.views])

    def _sample(self, count: int, rng: np.random.Generator) -> tuple[list, list, list]:
        normals = [rng.standard_normal((count, *view.loadings.mean.shape)) for view in self.views]
        # Each is still standard normal, and a mean that rests on a wide prior is not blurred.
        normals = [(e - e.mean(axis=0)) * np.sqrt(count / (count - 1)) for e in normals]
        weights = [view.loadings.draw(e) for view, e in zip(self.views, normals, strict=True)]
        return weights, [view.noise.draw(rng, count) for view in self.views], normals

    def predictive(self) -> Params:
        rng = np.random.default_rng([self.seed, 1])
        # The parameters' uncertainty falls with the rows, and fewer draws of it then do as well.
        wanted = np.clip(_ROW_DRAWS // self.shape.n, 8, posterior.PREDICTIVE_DRAWS)
        weights, noises, _ = self._sample(min(int(wanted), self.n_draws), rng)
        return self.shape.drawn(weights, noises, rng)

    def with_priors(self, kind: str, values: Sequence, rng: np.random.Generator) -> Draws:
        """Flat draws with their log priors, from each view's W, Psi and free alphas."""
        sites, log_prior = {}, {}
        for m, (hyper, w, psi, free) in enumerate(zip(self.hyper, *values, strict=True)):
            ard, width = Ard.prior(hyper, self.shape.p, self.shape.intercepts), w.shape[1]
            alpha = np.hstack([np.tile(ard.fixed, (len(w), 1)), free])
            noise, squares = self.views[m].noise.prior(hyper, width), np.einsum("ndk,ndk->nk", w, w)
            sites[f"alpha_{m}"], log_prior[f"alpha_{m}"] = free, ard.free.log_density(free)
            counts, own = np.count_nonzero(w, axis=1), self.views[m].loadings
            log_prior[f"w_{m}"] = (
                np.sum(counts * (np.log(alpha) - LOG_2PI) - alpha * squares, 1) / 2
            )
            log_prior[f"w_{m}"] += own.log_rates(counts) if isinstance(own, Spikes) else 0
            if known := Known.of(hyper, self.shape.intercepts):
                log_prior[f"w_{m}"] += [known.log_factor(Loadings.at(one)) for one in w]
            log_prior[f"{noise.site}_{m}"] = noise.log_density(noise.site_value(psi))
        return Draws(self.shape.drawn(values[0], values[1], rng), kind, sites, log_prior, {})

    def draws(self) -> Draws:
        rng = np.random.default_rng(self.seed)
        weights, noises, normals = self._sample(self.n_draws, rng)
        alphas = [view.ard.free.sample(rng, self.n_draws) for view in self.views]
        flat = self.with_priors(KIND, (weights, noises, alphas), rng)
        sparse = any(isinstance(view.loadings, Spikes) for view in self.views)
        if self.data is None or self.shape.intercepts or sparse:
            return flat.in_chains()

        problem = pose(self.data, type(self.views[0].noise), self.hyper)
        each = zip(zip(*weights, strict=True), zip(*noises, strict=True), strict=True)
        ratio = np.array([updates.log_likelihood(problem, *one) for one in each])
        ratio += sum(flat.log_prior.values())
        for (w, ard, noise), e, psi, alpha in zip(self.views, normals, noises, alphas, strict=True):
            ratio -= np.sum(1 - e**2, axis=(1, 2)) / 2 - w.entropy(len(w.mean))
            ratio -= ard.free.log_density(alpha) + noise.log_density(noise.site_value(psi))
        return flat._replace(stats={"log_ratio": ratio}).in_chains()
