"""Hyperparameters of the conjugate priors."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from pcca.models.links import link_ard

PerView = float | Sequence[float] | Mapping[str, float] | None
# In residual sds for one sd of a covariate: flat for any effect that leaves noise to measure.
WIDE = 1000.0


class Hyper(NamedTuple):
    """One view's hyperparameters. Without an `effect_sd`, W_x is under ARD like W_z.

    `known` lists the (row, column, mean, sd) of entries of W_x with a normal prior of their own.
    """

    ard_shape: float
    ard_rate: float
    noise_shape: float
    noise_rate: float
    wishart_df: float
    wishart_scale: float
    effect_sd: float | None = WIDE
    known: tuple[tuple[int, int, float, float], ...] = ()


def default_hyper(width: int) -> Hyper:
    """For standardised data. A priori the first correlation is spread over its range."""
    floor = 0.05  # among n rows, a column's noise can fall to about 2 floor / n of its variance
    return Hyper(
        ard_shape=1 / 3,  # less expects correlations of 1, and more shrinks weak factors
        ard_rate=5e-3 / width,  # an unused factor adds about 1% of one column, at any width
        noise_shape=1.0,  # worth two rows
        noise_rate=floor,
        wishart_df=2.0,  # the fewest whole degrees of freedom that give Psi a mean
        wishart_scale=floor * (width + 2),  # the mean precision is then that of diagonal noise
    )


@dataclass(frozen=True)
class Prior:
    """Priors on standardised data.

        alpha_mk ~ Gamma(ard_shape, ard_rate)             precision of a column of W_z
        tau      ~ Gamma(noise_shape, noise_rate)         GSPCCA's noise precision
        Psi_m    ~ InverseWishart(d_m + wishart_df, wishart_scale * I)     BPCCA's noise
        W_x      ~ N(0, 1000^2), or with effects="ard" as W_z is, which is the paper's

    Each hyperparameter is a number, a sequence with an entry for each view, or a dict by view name.
    Whatever is left out comes from `default_hyper`.

    `effects` may also say what is known of single effects, in the units of `fit.coefficients`, as
    {(view, feature, covariate): (mean, sd)}.
    """

    ard_shape: PerView = None
    ard_rate: PerView = None
    noise_shape: PerView = None
    noise_rate: PerView = None
    wishart_df: PerView = None
    wishart_scale: PerView = None
    effects: str | Mapping[tuple[str, str, str], tuple[float, float]] | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Mapping):
                object.__setattr__(self, field.name, _ByName(value.items()))
            elif isinstance(value, Sequence) and not isinstance(value, str):
                object.__setattr__(self, field.name, tuple(value))

    @property
    def known(self) -> dict[Any, Any]:
        """What `effects` says of single effects."""
        return dict(self.effects) if isinstance(self.effects, _ByName) else {}

    def for_views(
        self, widths: Mapping[str, int], linked: Container[str] = ()
    ) -> tuple[Hyper, ...]:
        """The hyperparameters of views with these names and widths. The `linked` ones are binary
        or counts."""
        if self.effects not in (None, "ard") and not isinstance(self.effects, _ByName):
            raise ValueError(
                "the prior's effects must be None, 'ard' or a dict from (view, feature, covariate) "
                f"to (mean, sd), not {self.effects!r}"
            )
        given: dict[str, Any] = {
            key: _spread(key, getattr(self, key), list(widths)) for key in Hyper._fields[:-2]
        }
        given["effect_sd"] = dict.fromkeys(widths if self.effects == "ard" else ())
        out = []
        for name, width in widths.items():
            own: dict[str, Any] = dict(link_ard(width) if name in linked else {})
            own |= {key: values[name] for key, values in given.items() if name in values}
            out.append(default_hyper(width)._replace(**own))
        return tuple(out)


class _ByName(tuple):
    """A dict's items, frozen."""


def _spread(key: str, value: Any, names: list[str]) -> dict[str, float]:
    if value is None:
        return {}
    if not isinstance(value, _ByName):
        values = value if isinstance(value, tuple) else [value] * len(names)
        if len(values) != len(names):
            raise ValueError(f"the prior's {key} has {len(values)} entries for {len(names)} views")
        value = zip(names, values, strict=True)
    spread = {name: float(number) for name, number in value}
    if unknown := sorted(set(spread) - set(names)):
        raise ValueError(f"the prior's {key} names {unknown}, but the views are {names}")
    floor = -1 if key == "wishart_df" else 0
    if not all(floor < number < math.inf for number in spread.values()):
        raise ValueError(f"the prior's {key} must be finite and above {floor}, not {spread}")
    return spread


PAPER_PRIOR = Prior(1e-14, 1e-14, 1e-14, 1e-14, wishart_df=0.0, wishart_scale=1e-14, effects="ard")
