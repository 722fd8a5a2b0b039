"""The mean-field family as a NumPyro guide, whose parameters start at given factors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints

from pcca.inference.distributions import LoadingsNormal, QuickGamma, QuickInverseWishart
from pcca.inference.factors import Gamma, InverseWishart, Latent, Loadings, NoiseKind, View

Param = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Guide:
    """Takes the arguments of `generative.Model`. Each row stands for `weight` rows."""

    views: tuple[View, ...]
    latent: Latent
    kind: NoiseKind
    weight: float = 1.0

    def factors(self, param: Param = numpyro.param) -> tuple[tuple[View, ...], Latent]:
        """The factors, each number passed through `param(name, start, constraint=...)`."""
        views = tuple(
            View(
                _loadings(param, f"w_{m}", view.loadings),
                _gamma(param, f"alpha_{m}", view.ard),
                _gamma(param, f"tau_{m}", view.noise)
                if isinstance(view.noise, Gamma)
                else _inverse_wishart(param, f"psi_{m}", view.noise),
            )
            for m, view in enumerate(self.views)
        )
        from_x, from_ys, covariance = self.latent
        from_ys = tuple(param(f"z_from_y_{m}", jnp.array(h)) for m, h in enumerate(from_ys))
        root = _root(param, "z_root", covariance)
        return views, Latent(param("z_from_x", jnp.array(from_x)), from_ys, root @ root.T)

    def __call__(
        self, x: Array, widths: Sequence[int], n_components: int, ys: Sequence[Array] | None = None
    ) -> None:
        views, latent = self.factors()
        for m, (w, alpha, noise) in enumerate(views):
            numpyro.sample(f"alpha_{m}", QuickGamma(*alpha).to_event(1))
            numpyro.sample(f"w_{m}", LoadingsNormal(w))
            if isinstance(noise, InverseWishart):
                numpyro.sample(f"psi_{m}", QuickInverseWishart(noise.df, noise.scale))
            else:
                rate = noise.rate[:, 0] if self.kind == "diagonal" else noise.rate[0, 0]
                numpyro.sample(
                    f"tau_{m}", QuickGamma(noise.concentration, rate).to_event(rate.ndim)
                )
        if ys is None:
            return  # new rows take their z from the model's prior
        with numpyro.plate("row", len(x)), numpyro.handlers.scale(scale=self.weight):
            numpyro.sample(
                "z", dist.MultivariateNormal(latent.mean(x, tuple(ys)), latent.covariance)
            )


def _positive(param: Param, name: str, start: Array) -> Array:
    return param(name, jnp.array(start), constraint=constraints.positive)


def _root(param: Param, name: str, start: Array) -> Array:
    root = jnp.linalg.cholesky(jnp.array(start))
    return param(name, root, constraint=constraints.scaled_unit_lower_cholesky)


def _loadings(param: Param, name: str, w: Loadings) -> Loadings:
    mean, basis = (
        param(f"{name}_{part}", jnp.array(getattr(w, part))) for part in ("mean", "basis")
    )
    mixing = None if w.mixing is None else param(f"{name}_mixing", jnp.array(w.mixing))
    return Loadings(mean, basis, _positive(param, f"{name}_variance", w.variance), mixing)


# Both are parametrised by their centre and concentration, which gradients can move separately.


def _gamma(param: Param, name: str, q: Gamma) -> Gamma:
    shape = _positive(param, f"{name}_shape", q.concentration)
    return Gamma(shape, shape / _positive(param, f"{name}_mean", q.precision()))


def _inverse_wishart(param: Param, name: str, q: InverseWishart) -> InverseWishart:
    df = len(q.scale) - 1 + _positive(param, f"{name}_df", q.df - len(q.scale) + 1)
    root = _root(param, f"{name}_root", q.estimate())
    return InverseWishart(df, df * root @ root.T)
