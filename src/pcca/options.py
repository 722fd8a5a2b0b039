"""Settings that most fits leave alone, and the paper's."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from types import MappingProxyType
from typing import Any, Literal

from pcca.errors import InputError
from pcca.models.priors import PAPER_PRIOR


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, as in 0.95, not {level!r}")


@dataclass(frozen=True)
class Options:
    """Fine control of `pcca.fit`. None means the method's own default.

    Attributes:
        starts: Starting points for coordinate ascent or EM; the best is kept.
        random_starts: Start from random projections, not from principal components.
        tolerance: Stop when an iteration gains fewer nats than this for each cell of the views.
        relative: Read `tolerance` as a share of the objective instead.
        max_iterations: For each start; for SVI, the number of gradient steps.
        shift: Take the B step, which trades the factors against the covariates.
        rotate: Take the R step, which mixes the factors.
        by_row: For BPCCA, the paper's row-by-row q(W) in place of the joint one.
        scale: Standardise the columns. Without it, results depend on units.
        count: "evidence" counts the shared dimensions that pass tests. "ard" is the paper's
            rule: columns with a mean ARD precision under 50 in two views or more.
        chains: Chains of Gibbs sampling or NUTS.
        warmup: Discarded draws at the start of each chain.
        draws: Kept draws in each chain.
        target_accept: The acceptance rate that NUTS adapts to.
        guide: For SVI, a NumPyro autoguide class, or any function from a model to a guide.
        permutations: The most sign flips or permutations in a test.
    """

    starts: int | None = None
    random_starts: bool = False
    tolerance: float | None = None
    relative: bool = False
    max_iterations: int | None = None
    shift: bool = True
    rotate: bool = True
    by_row: bool = False
    scale: bool = True
    count: Literal["evidence", "ard"] = "evidence"
    chains: int | None = None
    warmup: int | None = None
    draws: int | None = None
    target_accept: float = 0.9
    guide: Callable[..., Any] | None = None
    permutations: int = 999

    def __post_init__(self) -> None:
        floors = {"starts": 1, "max_iterations": 1, "chains": 1, "warmup": 0, "draws": 4}
        for name, floor in {**floors, "permutations": 19}.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and int(value) >= floor):
                raise InputError(f"{name} must be a whole number from {floor} up, not {value!r}")
        if self.tolerance is not None and not self.tolerance >= 0:
            raise InputError(f"tolerance must be zero or more, not {self.tolerance!r}")
        if not 0 < self.target_accept < 1:
            raise InputError(f"target_accept must lie between 0 and 1, not {self.target_accept!r}")
        if self.count not in ("evidence", "ard"):
            raise InputError(f"count must be 'evidence' or 'ard', not {self.count!r}")

    def given(self, *names: str) -> dict[str, Any]:
        """Those of the named options that are not left to the method."""
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


PAPER = MappingProxyType(
    {
        "method": "cavi",
        "prior": PAPER_PRIOR,
        "options": Options(
            starts=10,
            random_starts=True,
            tolerance=1e-4,
            relative=True,
            shift=False,
            by_row=True,
            scale=False,
            count="ard",
        ),
    }
)
