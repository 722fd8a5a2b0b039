"""Starting from an earlier fit."""

from typing import NamedTuple

import numpy as np

from pcca.inference.data.compressed import Compressed
from pcca.inference.methods.bound import View
from pcca.inference.methods.problem import Problem
from pcca.inference.parts import forms
from pcca.inference.parts.loadings import Loadings
from pcca.inference.posterior import Params

_UNUSED = 0.01  # of a column's sd, over all columns


class Earlier(NamedTuple):
    """An earlier fit's `point`, with its columns in the present order. Its mean-field `views` are
    there if they suit the present model, and its `refits` if the folds are the same too."""

    point: Params
    views: tuple[View, ...] | None = None
    refits: tuple["Earlier", ...] = ()

    @property
    def n_components(self) -> int:
        return self.point[0].loadings.shape[1]

    def loadings(self, k: int) -> list[np.ndarray]:
        """The `k` strongest columns of W_z. The rest are small, since zeros would stay zeros."""
        joined = np.vstack([view.loadings for view in self.point])
        sizes = np.linalg.norm(joined, axis=0)
        joined = joined[:, np.argsort(-sizes)[: min(k, np.sum(sizes > _UNUSED))]]
        more = np.random.default_rng(0).standard_normal((len(joined), k - joined.shape[1])) / 10
        return np.split(
            np.hstack([joined, more]), np.cumsum([len(v.mean) for v in self.point[:-1]])
        )

    def factors(self, data: Compressed, problem: Problem, k: int) -> tuple[View, ...]:
        """Under the problem's priors."""
        if self.views and k == self.n_components:
            parts = [(view.loadings, view.noise) for view in self.views]
        else:
            parts = []
            each = zip(
                data.regressions(), self.loadings(k), self.point, problem.noises, strict=True
            )
            for fit, w_z, view, prior in each:
                sd, d = np.sqrt(view.noise_variance())[:, None], len(w_z)
                noise = (
                    forms.times(view.noise, np.eye(d)) if prior.correlated else prior.outer(sd, sd)
                )
                w = Loadings.at(np.hstack([fit.coefficients, w_z]), 1 / data.n)
                parts.append((w, prior.given(data.n, d, data.n * noise)))
        return tuple(
            View(
                w,
                ard.given(w.counts(d), w.gram(d)),
                noise,
            )
            for (w, noise), ard, d in zip(parts, problem.ards, problem.widths, strict=True)
        )
