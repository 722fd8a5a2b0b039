"""What a fit may take over from an earlier one."""

from typing import Any

import numpy as np
import pandas as pd

from pcca.errors import InputError, listed
from pcca.inference.data.compressed import Compressed
from pcca.inference.methods.mean_field import MeanField
from pcca.inference.methods.warm import Earlier
from pcca.inference.parts.logistic import Counting
from pcca.inference.spec import Spec
from pcca.inputs.layout import Layout
from pcca.inputs.source import Source
from pcca.results.tables import Tables


def same_rows(a: Source, b: Source) -> bool:
    if not (a.rows and b.rows and a.rows.labels.equals(b.rows.labels)):
        return False
    if any(
        getattr(a, key) != getattr(b, key)
        for key in ("columns", "named", "encoding", "read", "notes")
    ):
        return False
    arrays = ([own.values, own.order, *own.offsets.values()] for own in (a.rows, b.rows))
    return [*a.structure, *a.rows.offsets] == [*b.structure, *b.rows.offsets] and all(
        np.array_equal(x, y, equal_nan=True)
        for x, y in (
            *zip(*arrays, strict=True),
            *((v, b.structure[k]) for k, v in a.structure.items()),
        )
    )


def earlier(init: Any, layout: Layout, data: Compressed, spec: Spec, same: bool) -> Earlier:
    """`init` as a start for these data, which may be the `same` as its own."""
    if not isinstance(init, Tables) or sorted(init.view_names) != sorted(layout.names):
        raise InputError(f"init must be a Fit of the views {listed(layout.names)}")
    old, posterior, point = init._layout, init._result.posterior, []
    for view in layout.views:
        m = old.names.index(view.name)
        places = pd.Index(old.views[m].modelled).get_indexer(own := pd.Index(view.modelled))
        if (places < 0).any():
            raise InputError(
                f"init did not model {listed(own[places < 0])} of view {view.name!r}; leave it out"
            )
        point.append(posterior.point[m].select(places))
    q = posterior.factors or posterior.distribution
    kinds = {"likelihood": layout.likelihoods, "sparse": list(spec.sparse)}
    blocks = zip((old.covariates, *old.views), (layout.covariates, *layout.views), strict=True)
    if not (
        isinstance(q, MeanField)
        and [type(view.noise) for view in q.views]
        == [Counting if v.link else spec.noise for v in layout.views]
        and all(init._settings.get(key, own) == own for key, own in kinds.items())
        and q.shape.intercepts == (data.intercepts or any(view.link for view in layout.views))
        and all((a.name, a.modelled) == (b.name, b.modelled) for a, b in blocks)
    ):
        return Earlier(tuple(point))
    return Earlier(
        tuple(point), q.views, tuple(init._result.kept.get("refits", ())) if same else ()
    )
