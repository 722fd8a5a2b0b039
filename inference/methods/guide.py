"""The mean-field family as a NumPyro guide, whose parameters start at given factors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.primitives import Messenger
from numpyro.util import identity

from pcca.inference.methods.bound import View
from pcca.inference.methods.updates import Latent
from pcca.inference.parts.columns import Separate
from pcca.inference.parts.distributions import LoadingsNormal, positive, triangle
from pcca.inference.parts.loadings import Loadings

Param = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Guide:
    """Takes the arguments of `generative.Model`. Each row stands for `weight` rows.

    Without a `latent`, it is for a model with gaps: z is integrated out, and W starts with mu.
    """

    views: tuple[View, ...]
    latent: Latent | None
    weight: float = 1.0

    def factors(self, param: Param = numpyro.param) -> tuple[tuple[View, ...], Latent | None]:
        """The factors, each number passed through `param(name, start, constraint=...)`."""
        views = []
        for m, (w, ard, noise) in enumerate(self.views):
            ard = ard._replace(free=ard.free.trainable(param, f"alpha_{m}"))
            noise = noise.trainable(param, f"{noise.site}_{m}")
            views.append(View(_loadings(param, f"w_{m}", w), ard, noise))
        if self.latent is None:
            return tuple(views), None
        from_x, from_ys, covariance = self.latent
        from_ys = tuple(param(f"z_from_y_{m}", jnp.array(h)) for m, h in enumerate(from_ys))
        root = triangle(param, "z_root", covariance)
        return tuple(views), Latent(param("z_from_x", jnp.array(from_x)), from_ys, root @ root.T)

    def __call__(
        self, x: Array, widths: Sequence[int], n_components: int, ys: Sequence[Array] | None = None
    ) -> None:
        views, latent = self.factors()
        for m, (w, ard, noise) in enumerate(views):
            numpyro.sample(f"alpha_{m}", ard.free.distribution())
            if latent is None:
                _with_mean(m, LoadingsNormal(w))
            else:
                numpyro.sample(f"w_{m}", LoadingsNormal(w))
            numpyro.sample(f"{noise.site}_{m}", noise.distribution())
        if ys is None or latent is None:
            return  # new rows take their z from the model's prior
        with numpyro.plate("row", len(x)), numpyro.handlers.scale(scale=self.weight):
            numpyro.sample("z", dist.MultivariateNormal(latent.mean(x, ys), latent.covariance))


@dataclass(frozen=True, eq=False)
class MeanFieldByRow:
    """For a model with binary or count views: each row's z has a mean and a covariance."""

    views: tuple[View, ...]
    mean: Any
    covariance: Any

    def __call__(
        self, x: Array, widths: Sequence[int], n_components: int, ys: Sequence[Array] | None = None
    ) -> None:
        param = numpyro.param
        for m, (w, ard, noise) in enumerate(self.views):
            numpyro.sample(f"alpha_{m}", ard.free.trainable(param, f"alpha_{m}").distribution())
            site = f"{noise.site}_{m}"
            if not isinstance(w, Separate):
                _with_mean(m, LoadingsNormal(_loadings(param, f"w_{m}", w)))
                numpyro.sample(site, noise.trainable(param, site).distribution())
                continue
            _with_mean(m, _normals(f"w_{m}", w.mean, w.root @ w.root.mT).to_event(1))
            if noise.centre is not None:
                centre = param(f"{site}_mean", jnp.array(noise.centre))
                sd = positive(param, f"{site}_sd", noise.sd)
                numpyro.sample(site, dist.Normal(centre, sd).to_event(1))
        if ys is not None:  # new rows take their z from the model's prior
            z = _normals("z", self.mean, self.covariance)
            with numpyro.plate("row", len(x)):
                numpyro.sample("z", z)


def _normals(name: str, mean: Any, covariance: Any) -> dist.Distribution:
    root = triangle(numpyro.param, f"{name}_root", covariance)
    return dist.MultivariateNormal(numpyro.param(f"{name}_mean", jnp.array(mean)), scale_tril=root)


def _with_mean(m: int, q: dist.Distribution) -> None:
    """The sites mu and W, from one distribution of [mu W]."""
    both = numpyro.sample(f"mu_w_{m}", q, infer={"is_auxiliary": True})
    numpyro.sample(f"mu_{m}", dist.Delta(both[:, 0], event_dim=1))
    numpyro.sample(f"w_{m}", dist.Delta(both[:, 1:], event_dim=2))


def _loadings(param: Param, name: str, w: Loadings) -> Loadings:
    mean = param(f"{name}_mean", jnp.array(w.mean))
    # Relative to its start, whose entries can be as small as an optimiser's steps.
    basis = w.basis @ param(f"{name}_basis", jnp.eye(len(w.basis)))
    mixing = None if w.mixing is None else param(f"{name}_mixing", jnp.array(w.mixing))
    variance = positive(param, f"{name}_variance", w.variance)
    # Fixed, since the density needs these directions to stay orthogonal.
    return Loadings(mean, basis, variance, mixing, w.observed)


def starting_at(guide: Callable, params: dict, *arguments: Any, **keywords: Any) -> Any:
    """The guide with `params` as its starting values, so that it can still be trained."""
    with _Starting(params):
        return guide(*arguments, **keywords)


class _Starting(Messenger):
    def __init__(self, params: dict) -> None:
        self.params = params
        super().__init__()

    def process_message(self, msg: dict) -> None:
        if msg["type"] == "param" and msg["name"] in self.params:
            msg["fn"], msg["args"] = identity, (jnp.asarray(self.params[msg["name"]]),)
