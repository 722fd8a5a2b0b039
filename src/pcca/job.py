"""One fit's resolved inputs, and what a method hands back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from pcca import limits
from pcca.choose import NOISE
from pcca.inference.cavi import State
from pcca.inference.compress import Compressed
from pcca.inference.factors import NoiseKind
from pcca.inference.params import Draws, Params
from pcca.models.priors import Hyper
from pcca.options import Options


class Job(NamedTuple):
    """`model` is a name; where it is "custom", `custom` is the user's NumPyro model."""

    data: Compressed
    model: str
    custom: Callable[..., Any] | None
    method: str
    hyper: tuple[Hyper, ...]
    n_components: int | str | None
    options: Options
    seed: int
    progress: bool

    @property
    def kind(self) -> NoiseKind:
        """A custom model borrows diagonal noise to find its size and a start."""
        return NOISE.get(self.model, "diagonal")

    @property
    def p(self) -> int:
        return self.data.x.shape[1]

    def bar(self, label: str, total: int) -> tqdm:
        """A progress bar that appears only once the work has taken a while."""
        return tqdm(desc=label, total=total, delay=3, leave=False, disable=not self.progress)

    def sweep_milliseconds(self, k: int) -> float:
        """The rough cost of a Gibbs sweep, by its multiplications."""
        data, columns = self.data, sum(self.data.widths)
        patterns = len(data.gaps.counts) if data.gaps else 0
        full = sum(d**3 for d in data.widths) if self.kind == "full" else 0
        return (columns * (len(data.x) * (self.p + k) + patterns * k * k) + full) / 2e6

    def affordable_draws(self, k: int, wanted: int, least: int = 200) -> int:
        """As many of the wanted draws as memory comfortably allows."""
        size = sum(d * (self.p + k + (d if self.kind == "full" else 1)) for d in self.data.widths)
        usual = max(limits.USUAL_DRAWN_VALUES // size, least)
        return max(8, min(wanted, usual, limits.MAX_DRAWN_VALUES // size))


class Outcome(NamedTuple):
    """`estimate` is in the form of the compressed data: with gaps, mu is still a coefficient.

    `state` holds mean-field factors, and `draws` a method's own draws, where there are any.
    `bound` is an approximation's final bound, on the standardised data. For a likelihood of the
    user's own, `pointwise` gives each draw's log density of each row, and its simulated rows.
    """

    estimate: Params
    objective: np.ndarray
    converged: bool
    n_components: int
    state: State | None = None
    draws: Draws | None = None
    notes: tuple[str, ...] = ()
    bound: float | None = None
    pointwise: Callable[[], tuple[np.ndarray, np.ndarray]] | None = None
