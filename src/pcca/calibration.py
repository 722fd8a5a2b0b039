"""`pcca.sbc`: simulation-based calibration."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from pcca import forking
from pcca.errors import InputError, listed
from pcca.inference import calibration
from pcca.inference.calibration import KEPT
from pcca.inference.data.compressed import Compressed
from pcca.inference.posterior import Params, apply
from pcca.inference.spec import Spec, Unsuitable, silently
from pcca.inference.threads import threads_for
from pcca.inputs import dataset
from pcca.inputs.layout import Layout
from pcca.inputs.standardise import standardise
from pcca.models.priors import Prior
from pcca.options import Options
from pcca.progress import tracked
from pcca.results.quantities import effective_draws, quantities
from pcca.spec import Request, resolve

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Every variance, of an effect, a loading or the noise, has mean 1 and a finite variance itself.
MODERATE = Prior(3.0, 2.0, 3.0, 2.0, wishart_df=5.0, wishart_scale=4.0, effects="ard")
# The runs are the replicates, so one chain does, with NUTS's shortest full schedule of adaptation.
_QUICK: dict[str, Any] = {"starts": 1, "chains": 1, "warmup": 150, "draws": 10 * KEPT}
_FEWEST_RUNS = 20  # one for each rank


@dataclass(frozen=True)
class Calibration:
    """`ranks` has a row for each run, and `table` one for each quantity.

    `coverage` is how often the 90% interval held the truth, and `ess` the median effective number
    of a run's draws: if that is under 19, slow mixing alone can fail. `p_value` tests that the
    ranks are uniform, and `failed` marks those that are not, at 5% over the whole table.
    """

    table: pd.DataFrame
    ranks: pd.DataFrame
    model: str
    method: str
    prior: Prior

    @property
    def passed(self) -> bool:
        return not self.table.failed.any()

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.3g}".format)
        failed = listed(self.table.index[self.table.failed])
        verdict = "passed" if self.passed else f"FAILED on {failed}"
        runs = f"In {len(self.ranks)} runs of {self.model}, {self.method} {verdict}."
        return f"{table}\n\n{runs}\nTruth and fits used {self.prior}."

    def plot(self) -> "Figure":
        """Histograms of the ranks, the least uniform first. A U means too narrow a posterior."""
        from pcca.display.workbench import rank_histograms

        return rank_histograms(self.ranks, self.table, KEPT + 1)


@tracked("Calibrating")
def sbc(
    model: str | Callable[..., Any],
    *,
    method: str = "auto",
    widths: Sequence[int] | Mapping[str, int] = (4, 3),
    n_rows: int = 60,
    n_covariates: int = 1,
    n_components: int = 2,
    runs: int = 150,
    prior: Prior | None = None,
    seed: int = 0,
    options: Options | None = None,
    progress: bool = True,
) -> Calibration:
    """Draw a truth and data from the NumPyro model, fit them, and rank the truth among the draws.

    The ranks are uniform if the method finds the posterior. Nothing is standardised or tested.

    Args:
        widths: Each view's number of columns, as a list or by name.
        n_covariates: They are standard normal, and the same in every run.
        runs: The number of data sets.
        prior: It makes the truth and fits it (default: `pcca.calibration.MODERATE`).
        options: Unless they say otherwise, each run has one chain of 190 draws.

    The other arguments are those of `pcca.fit`.
    """
    named = widths if isinstance(widths, Mapping) else _numbered(widths)
    counts = [
        ("runs", runs, _FEWEST_RUNS),
        ("n_rows", n_rows, 2),
        ("n_covariates", n_covariates, 0),
    ]
    counts += [("n_components", n_components, 1), *(("a width", d, 1) for d in named.values())]
    for name, value, floor in counts:
        if not isinstance(value, Integral) or int(value) < floor:
            raise InputError(f"{name} must be a whole number from {floor} up, not {value!r}")
    prior = MODERATE if prior is None else prior
    request = Request(model, method, n_components, prior, options, seed=seed, progress=progress)
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n_rows, n_covariates))
    posed = _resolved(request, x, named, rng)
    try:
        ranks, ess = _ranks(posed, x, runs, rng)
    except Unsuitable as error:
        raise InputError(str(error)) from None
    p_values = calibration.uniformity(ranks.to_numpy())
    table = pd.DataFrame({"coverage": ((ranks > 0) & (ranks < KEPT)).mean(), "ess": ess})
    table = table.assign(p_value=p_values, failed=p_values < 0.05 / len(table))
    return Calibration(table, ranks, posed.spec.model, posed.spec.method, prior)


def _numbered(widths: Any) -> dict[str, int]:
    if not np.iterable(widths):
        raise InputError(f"widths must have a number for each view, as in (4, 3), not {widths!r}")
    return {f"view{m + 1}": width for m, width in enumerate(widths)}


class _Posed(NamedTuple):
    """What all the runs share. `rows` are for a likelihood of the user's own."""

    spec: Spec
    layout: Layout
    data: Compressed
    rows: Any


def _posed(request: Request, x: np.ndarray, views: dict[str, np.ndarray]) -> _Posed:
    from pcca.results.declarative import rows_for, with_names

    source = dataset.read(views, x if x.size else None)
    layout, _, data, _ = standardise(source, "none", False)
    spec, _ = resolve(request, data, layout)
    return _Posed(with_names(spec, layout), layout, data, rows_for(spec, source, layout, data))


def _resolved(
    request: Request, x: np.ndarray, widths: Mapping[str, int], rng: np.random.Generator
) -> _Posed:
    """Noise of the right shape stands in for the data, so no run's prior can depend on its own."""
    forking.check_jax_can_run("sbc")
    options = request.options or Options()
    options = replace(options, **_QUICK | options.given(*_QUICK))
    if (options.draws or 0) < KEPT + 1:
        raise InputError(f"ranks need at least {KEPT + 1} draws; raise Options(draws)")
    request = replace(request, options=options)
    noise = {name: rng.random((len(x), width)) for name, width in widths.items()}
    try:
        return _posed(request, x, noise)
    except InputError:
        if not callable(request.model):
            raise
    # A discrete likelihood refuses fractions.
    return _posed(request, x, {name: 1.0 * (y > np.median(y, 0)) for name, y in noise.items()})


def _ranks(
    posed: _Posed, x: np.ndarray, runs: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    def measured(params: Params, ys: list[np.ndarray]) -> np.ndarray:
        density = calibration.log_likelihood(params, x, ys)
        return np.dstack([quantities(layout, params).values, density])

    spec, layout, data, rows = posed
    truth, views = calibration.simulate(spec, data, x, rows, runs)
    ranks, ess = [], []
    with spec.track("Calibrating", runs) as advance, threads_for(data.cells):
        for number, seed in enumerate(rng.integers(2**31, size=runs)):
            ys, own = [y[number] for y in views], spec._replace(seed=int(seed), track=silently)
            draws = measured(calibration.posterior_draws(own, x, ys, rows), ys)
            true = measured(apply(itemgetter(np.s_[:, [number]]), truth), ys)[0, 0]
            ranks.append(calibration.ranks(true, np.concatenate(draws), rng))
            ess.append(effective_draws(draws, spec.method))
            advance(1)
    names = pd.Index(
        [*quantities(layout, truth).quantity.values, "log likelihood"], name="quantity"
    )
    return pd.DataFrame(ranks, columns=names).rename_axis("run"), np.median(ess, axis=0)
