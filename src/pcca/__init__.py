"""Probabilistic partial CCA: what sets of measurements share, given covariates."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pcca.calibration import sbc as sbc
    from pcca.comparison import compare as compare
    from pcca.errors import CheckWarning as CheckWarning
    from pcca.errors import ConvergenceWarning as ConvergenceWarning
    from pcca.errors import InputError as InputError
    from pcca.examples import penguins as penguins
    from pcca.fitted import Fit as Fit
    from pcca.fitted import load as load
    from pcca.fitting import fit as fit
    from pcca.flow.entropy import transfer_entropy as transfer_entropy
    from pcca.flow.network import flow_network as flow_network
    from pcca.flow.plots import plot_flow as plot_flow
    from pcca.inputs.digests import Digest as Digest
    from pcca.inputs.streaming import digest as digest
    from pcca.models.priors import Prior as Prior
    from pcca.options import PAPER as PAPER
    from pcca.options import Options as Options
    from pcca.priorcheck import prior_predictive as prior_predictive
    from pcca.results.storage import load_digest as load_digest
    from pcca.stepping import steps as steps

# Names load on first use, so that `pcca --help` waits for nothing.
_HOMES = {
    "CheckWarning": "errors",
    "ConvergenceWarning": "errors",
    "InputError": "errors",
    "penguins": "examples",
    "fit": "fitting",
    "compare": "comparison",
    "steps": "stepping",
    "sbc": "calibration",
    "prior_predictive": "priorcheck",
    "Prior": "models.priors",
    "PAPER": "options",
    "Options": "options",
    "Fit": "fitted",
    "load": "fitted",
    "digest": "inputs.streaming",
    "Digest": "inputs.digests",
    "load_digest": "results.storage",
    "transfer_entropy": "flow.entropy",
    "flow_network": "flow.network",
    "plot_flow": "flow.plots",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("pcca")
    if name not in _HOMES:
        raise AttributeError(f"module 'pcca' has no attribute {name!r}")
    return getattr(import_module(f"pcca.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
