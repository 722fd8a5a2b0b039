"""One way in for every method."""

from collections.abc import Iterator
from functools import partial

from pcca.inference.data.compressed import Compressed, by_row
from pcca.inference.data.sample import Sample
from pcca.inference.methods import climbing, coarse, gibbs, polya, ppcca, selection, weighted
from pcca.inference.posterior import Posterior
from pcca.inference.spec import Spec


def run(
    sample: Sample, data: Compressed, spec: Spec, n_shared: int, rows: tuple | None
) -> Posterior:
    """`n_shared` is what the tests support. `rows` are for a likelihood of the user's own.

    Samplers and SVI take their number of factors, and their start, from a closed-form fit.
    """
    if spec.model == "ppcca":
        counted = data._replace(n=data.n + 1)
        start = ppcca.fit(counted, spec, _dimension(sample, counted, spec))
    elif sample.linked:
        return _with_links(sample, spec, coarse.fit(sample, data, spec, n_shared, spec.compete))
    else:
        start = coarse.fit(sample, data, spec, n_shared, spec.compete)
    if spec.method == "gibbs":
        return gibbs.fit(data, spec, start, n_shared if len(data.ys) == 2 else 0)
    if not spec.shows_posterior:
        return start
    from pcca.inference.methods import declared  # which imports JAX

    if spec.custom and spec.n_components is None:
        # The user's prior may not switch factors off, so it gets just one to spare.
        k = max(int(start.factors.active().sum()), n_shared) + 1
        start = climbing.run(data, spec, k) if k < start.n_components else start
    return declared.fit(data, spec, start, rows)


def _with_links(sample: Sample, spec: Spec, start: Posterior) -> Posterior:
    if spec.method == "gibbs":
        return polya.fit(sample, spec, start)
    if not spec.shows_posterior:
        return start
    from pcca.inference.methods import linked  # which imports JAX

    return linked.fit(sample, spec, start)


def path(sample: Sample, data: Compressed, spec: Spec, n_shared: int) -> Iterator[Posterior]:
    """Each iteration of coordinate ascent."""
    if sample.linked:
        return climbing.path(by_row(sample), spec, n_shared, partial(weighted.engine, sample))
    return climbing.path(data, spec, n_shared)


def _dimension(sample: Sample, data: Compressed, spec: Spec) -> int:
    most = spec.most_components(data.widths, data.residual_df)
    if spec.n_components == "bic":
        return selection.by_bic(data, most)
    if spec.n_components == "cv":
        return selection.by_cross_validation(sample, most, spec.seed)
    return most if spec.n_components is None else spec.n_components
