"""Hyperparameters of the conjugate priors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from types import MappingProxyType
from typing import NamedTuple

PerView = float | Sequence[float] | Mapping[str, float]


class Hyper(NamedTuple):
    """One view's hyperparameters. They enter compiled code as data, so changing one is free."""

    ard_shape: float = 1e-3
    ard_rate: float = 1e-3
    noise_shape: float = 1e-3
    noise_rate: float = 1e-3
    wishart_df: float = 2.0
    wishart_scale: float = 0.1


_DEFAULT = Hyper()


@dataclass(frozen=True)
class Prior:
    """Priors on standardised data.

        alpha_mk ~ Gamma(ard_shape, ard_rate)             precision of a column of W_m
        tau      ~ Gamma(noise_shape, noise_rate)         GSPCCA's noise precision
        Psi_m    ~ InverseWishart(d_m + wishart_df, wishart_scale * I)     BPCCA's noise

    Each value is a number, a sequence with an entry for each view, or a dict by view name
    (views left out get the default).
    """

    ard_shape: PerView = _DEFAULT.ard_shape
    ard_rate: PerView = _DEFAULT.ard_rate
    noise_shape: PerView = _DEFAULT.noise_shape
    noise_rate: PerView = _DEFAULT.noise_rate
    wishart_df: PerView = _DEFAULT.wishart_df
    wishart_scale: PerView = _DEFAULT.wishart_scale

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Mapping):
                object.__setattr__(self, field.name, MappingProxyType(dict(value)))
            elif isinstance(value, Sequence):
                object.__setattr__(self, field.name, tuple(value))

    def for_views(self, names: Sequence[str]) -> tuple[Hyper, ...]:
        """The hyperparameters of each named view."""
        columns = [_spread(key, getattr(self, key), names) for key in Hyper._fields]
        return tuple(Hyper(*row) for row in zip(*columns, strict=True))


def _spread(key: str, value: PerView, names: Sequence[str]) -> list[float]:
    if isinstance(value, Mapping):
        if unknown := sorted(set(value) - set(names)):
            raise ValueError(f"the prior's {key} names {unknown}, but the views are {list(names)}")
        values = [value.get(name, getattr(_DEFAULT, key)) for name in names]
    else:
        values = list(value) if isinstance(value, Sequence) else [value] * len(names)
    if len(values) != len(names):
        raise ValueError(f"the prior's {key} has {len(values)} entries for {len(names)} views")
    floor = -1 if key == "wishart_df" else 0
    if not all(floor < v < math.inf for v in values):
        raise ValueError(f"the prior's {key} must be finite and above {floor}, not {value}")
    return [float(v) for v in values]


PAPER_PRIOR = Prior(1e-14, 1e-14, 1e-14, 1e-14, wishart_df=0.0, wishart_scale=1e-14)
