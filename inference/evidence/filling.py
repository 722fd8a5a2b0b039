"""Filling gaps with their expected values, so that resampling works on whole rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pcca.inference.data.compressed import by_pattern, compress
from pcca.inference.data.sample import Sample
from pcca.inference.methods import coarse, latent
from pcca.inference.methods.problem import Problem, chunked, pose
from pcca.inference.methods.updates import Given
from pcca.inference.parts import NOISES
from pcca.inference.posterior import Params, ViewParams
from pcca.inference.spec import SETTLED, Climbing, Spec, model_for
from pcca.inference.threads import side_by_side
from pcca.models.priors import default_hyper


class Doubt(NamedTuple):
    """What filling leaves unknown under a view's `model`: the missing cells' covariance, summed
    over the rows, as a sum of `parts`. Each is a function that multiplies by it."""

    model: ViewParams
    parts: Sequence[Callable[[np.ndarray], np.ndarray]]

    def times(self, weights: np.ndarray) -> np.ndarray:
        return np.sum([part(weights) for part in self.parts], axis=0)


def completed(sample: Sample, params: Params) -> tuple[list[np.ndarray], list[Doubt]]:
    """Every cell's expected value under some parameters."""
    whole = chunked(pose(by_pattern(sample), NOISES["gspcca-diag"], ()))
    ys = [np.empty(y.shape) for y in sample.ys]
    given = Given.values([view.weights(1) for view in params], [view.noise for view in params])

    def fill(chunk: tuple[Any, Problem]) -> list[Callable]:
        rows, problem = chunk
        assert problem.gaps is not None
        z = latent.condition(problem, problem.gaps, given)
        u = np.hstack([problem.x, z.mean])
        for m, (cells, w) in enumerate(zip(z.views, given.means, strict=True)):
            own, absent = cells.filled(problem.ys[m], u, w), problem.gaps.present[m] == 0
            ys[m][rows] = (
                own + absent[problem.gaps.pattern, None] * u @ w.T if absent.any() else own
            )
        return [cells.multiplier(z.covariance) for cells in z.views]

    chunks = whole.chunks or [(slice(None), whole)]
    parts = side_by_side(fill, chunks, sum(y.size for y in ys) / len(chunks))
    doubts = list(map(Doubt, params, zip(*parts, strict=True)))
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
    (whole,), (doubt,) = completed(view, coarse.fit(view, data, spec, 0, True).point)
    return whole, doubt
