"""Filling gaps with their expected values, so that resampling works on whole rows."""

from typing import NamedTuple

import numpy as np

from pcca.inference.data.compressed import by_pattern, compress
from pcca.inference.data.sample import Sample
from pcca.inference.methods import cavi, latent
from pcca.inference.methods.problem import pose
from pcca.inference.methods.updates import Given
from pcca.inference.parts import NOISES
from pcca.inference.parts.cells import Cells
from pcca.inference.posterior import Params, ViewParams
from pcca.inference.spec import SETTLED, Climbing, Spec, model_for
from pcca.models.priors import default_hyper


class Doubt(NamedTuple):
    """What filling leaves unknown, given a view's `model` and each pattern's `covariance` of z."""

    model: ViewParams
    cells: Cells
    covariance: np.ndarray

    def times(self, weights: np.ndarray) -> np.ndarray:
        """The missing cells' covariance, summed over the rows, times `weights`."""
        return self.cells.covariance_times(self.covariance, weights)


def completed(sample: Sample, params: Params) -> tuple[list[np.ndarray], list[Doubt]]:
    """Every cell's expected value under some parameters."""
    problem = pose(by_pattern(sample), NOISES["gspcca-diag"], ())
    assert problem.gaps is not None
    given = Given.values([view.weights(1) for view in params], [view.noise for view in params])
    rows = latent.condition(problem, problem.gaps, given)
    u, ys = np.hstack([sample.x, rows.mean]), []
    for view, y, present, w, lam, _ in zip(
        rows.views, problem.ys, problem.gaps.present, *given, strict=True
    ):
        has_view = present[problem.gaps.pattern, None] > 0
        ys.append(np.where(has_view, latent.filled(view, y, u @ w.T, lam), u @ w.T))
    return ys, [
        Doubt(*own, rows.root @ rows.root.mT) for own in zip(params, rows.views, strict=True)
    ]


def from_itself(view: Sample) -> tuple[np.ndarray, Doubt]:
    """One view, filled by a model of that view alone, which cannot carry another into it."""
    data = compress(view)
    model = model_for(data)
    hyper = (default_hyper(*data.widths),)
    # Whitened by itself, a view has no leading direction to start from.
    spec = Spec(
        model,
        NOISES[model],
        hyper,
        climbing=Climbing(starts=1, tolerance=SETTLED, random_starts=NOISES[model].correlated),
    )
    (whole,), (doubt,) = completed(view, cavi.fit(data, spec).point)
    return whole, doubt
