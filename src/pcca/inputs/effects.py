"""What a prior says of single effects, from the user's names and units to the model's."""

from collections.abc import Mapping, Sequence
from typing import Any

from pcca.errors import InputError, listed
from pcca.inputs.layout import Layout
from pcca.models.priors import Hyper

# Each update works on an array of this many rows of W, which then takes about 100 MB.
_MOST_ROWS = 500_000
_LARGEST = 1e100  # whose square is still finite
_NARROWEST = 1e-6  # of a residual sd; below it, rounding error would swamp what is left of q(W)


def with_known(
    hyper: Sequence[Hyper], known: Mapping[Any, Any], layout: Layout
) -> tuple[Hyper, ...]:
    entries: list[list] = [[] for _ in hyper]
    for key, value in known.items():
        try:
            (view, feature, covariate), (mean, sd) = key, map(float, value)
        except (TypeError, ValueError):
            raise InputError(
                f"each effect needs (view, feature, covariate): (mean, sd), not {key!r}: {value!r}"
            ) from None
        if not (abs(mean) < _LARGEST and 0 < sd < _LARGEST):
            raise InputError(f"the effect {key!r} needs a finite mean and positive sd")
        block = layout.views[m := _place(view, layout.names, "view", key)]
        j = _place(feature, block.modelled, "feature", key)
        c = _place(covariate, layout.effects.modelled, "covariate", key)
        unit = (1.0 if block.link else block.scale[j]) / layout.effects.scale[c]
        entries[m].append((j, c, float(mean / unit), float(max(sd / unit, _NARROWEST))))
    for view, own in zip(layout.views, entries, strict=True):
        if len(own) > (most := _MOST_ROWS // max(len(view.used), 500)):
            raise InputError(
                f"view {view.name!r} can have a prior on at most {most:,} single effects"
            )
    return tuple(h._replace(known=tuple(own)) for h, own in zip(hyper, entries, strict=True))


def _place(name: Any, names: list[str], what: str, key: Any) -> int:
    if str(name) not in names:
        raise InputError(
            f"the prior on the effect {key!r} names no {what} of this fit; "
            f"it has {listed(names) or 'none'}"
        )
    return names.index(str(name))
