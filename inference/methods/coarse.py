"""The default's fit of many rows that do not compress: a sample of them first, then all."""

import numpy as np

from pcca.inference.data.compressed import Compressed, by_pattern
from pcca.inference.data.sample import Sample
from pcca.inference.methods import climbing, weighted
from pcca.inference.methods.warm import Earlier
from pcca.inference.posterior import Posterior
from pcca.inference.spec import Spec

_SHARE = 8  # its twenty or so iterations then cost about as much as the three that all rows need
_FEWEST = 500  # rows, which find any factor that matters to a prediction


def fit(sample: Sample, data: Compressed, spec: Spec, n_shared: int, staged: bool) -> Posterior:
    """By coordinate ascent, which may be `staged`."""
    size = max(len(sample.x) // _SHARE, _FEWEST, 10 * sample.x.shape[1])
    size = max(size, 10 * max(data.widths)) if spec.noise.correlated else size
    size = round(size / max(data.scarcity, 1 / len(sample.x)))
    rows = len(sample.x) if sample.linked else len(data.x) if data.gaps else 0
    if staged and not spec.init and sample.is_real and rows > 3 * size:
        some = sample.subset(np.random.default_rng(0).choice(len(sample.x), size, replace=False))
        first = fit(some, by_pattern(some), spec, n_shared, staged)
        spec = spec._replace(
            init=Earlier(first.point, first.factors.views), n_components=first.n_components
        )
    return (
        weighted.fit(sample, spec, n_shared)
        if sample.linked
        else climbing.fit(data, spec, n_shared)
    )
