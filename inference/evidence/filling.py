"""Filling gaps with their expected values, so that resampling works on whole rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pcca.inference.data.compressed import by_pattern, compress
from pcca.inference.data.sample import Sample
from pcca.inference.methods import climbing
from pcca.inference.methods.problem import chunked, pose
from pcca.inference.parts import NOISES
from pcca.inference.posterior import Params, ViewParams
from pcca.inference.spec import SETTLED, Climbing, Spec, model_for
from pcca.inference.summaries.conditional import under
from pcca.models.priors import default_hyper


class Doubt(NamedTuple):
    """What filling leaves unknown under a view's `model`: the missing cells' covariance, summed
    over the rows, as a sum of `parts`. Each is a function that multiplies by it."""

    model: ViewParams
    parts: list[Callable[[np.ndarray], np.ndarray]]

    def times(self, weights: np.ndarray) -> np.ndarray:
        return np.sum([part(weights) for part in self.parts], axis=0)


def completed(sample: Sample, params: Params) -> tuple[list[np.ndarray], list[Doubt]]:
    """Every cell's expected value under some parameters."""
    whole = chunked(pose(by_pattern(sample), NOISES["gspcca-diag"], ()))
    ys, doubts = [np.empty(y.shape) for y in sample.ys], [Doubt(view, []) for view in params]
    for rows, problem in whole.chunks or [(slice(None), whole)]:
        found = under(problem, params)
        for y, mean, doubt, cells in zip(ys, found.means, doubts, found.z.views, strict=True):
            y[rows] = mean
            doubt.parts.append(cells.multiplier(found.z.root @ found.z.root.mT))
    return ys, doubts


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
    (whole,), (doubt,) = completed(view, climbing.fit(data, spec).point)
    return whole, doubt
