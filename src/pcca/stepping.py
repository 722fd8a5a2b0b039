"""`pcca.steps`: coordinate ascent, one iteration at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pcca.errors import InputError
from pcca.fitted import Fit
from pcca.fitting import carry_out
from pcca.inference.methods import run
from pcca.inference.posterior import Posterior
from pcca.inputs import dataset
from pcca.models.priors import Prior
from pcca.options import Options
from pcca.planning import Plan, plan
from pcca.spec import Request, methods_for


@dataclass(frozen=True)
class Step:
    """The state after `number` iterations. `bound` is in the data's units, as `fit.objective`."""

    number: int
    bound: float
    _plan: Plan = field(repr=False)
    _posterior: Posterior = field(repr=False)

    @cached_property
    def fit(self) -> Fit:
        """As if the ascent had stopped here."""
        return carry_out(self._plan, 0.9, self._posterior)

    @property
    def guide(self) -> Any:
        """q as a NumPyro guide. `fit.to_numpyro()` has its model and arguments too."""
        return self.fit.to_numpyro().guide


def steps(
    views: Any,
    covariates: Any = None,
    *,
    model: Any = "auto",
    n_components: int | None = None,
    prior: Prior | None = None,
    seed: int = 0,
    likelihood: Any = "auto",
    sparse: Any = "auto",
    options: Options | None = None,
    init: Fit | None = None,
    **reading: Any,
) -> Iterator[Step]:
    """The iterations of `pcca.fit(..., method="cavi")` from its first start, until they settle.

    Each is computed when it is asked for. The arguments are those of `pcca.fit`; `reading` may be
    `formula`, `id_column` and `missing_values`.
    """
    if unknown := set(reading) - {"formula", "id_column", "missing_values"}:
        raise InputError(f"steps does not take {sorted(unknown)}")
    if "cavi" not in methods_for(model):
        raise InputError("steps needs a built-in Bayesian model, which has coordinate ascent")
    request = Request(
        model,
        "cavi",
        n_components,
        prior,
        options,
        seed=seed,
        progress=False,
        likelihood=likelihood,
        sparse=sparse,
    )
    own = plan(dataset.read(views, covariates, search=request.is_careful, **reading), request, init)
    path = run.path(own.study.sample, own.data, own.spec, own.study.shared.total)
    return (
        Step(len(one.objective), float(one.objective[-1] - own.layout.log_scale), own, one)
        for one in path
    )
