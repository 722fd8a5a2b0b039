"""What to fit and how, with every choice made."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from pcca.inference.data.compressed import Compressed
from pcca.inference.parts.noise import Noise
from pcca.models.priors import Hyper

# A tolerance for fits whose directions or means alone matter: those settle long before the
# precisions of unused factors do.
SETTLED = 1e-4
# With this many rows a column, full noise predicts as well as diagonal noise where that is right.
_ROWS_A_COLUMN = 20
_WIDEST_FULL = 200  # each iteration costs the cube of the width
Advance = Callable[[int], object]
# Takes a label and the number of steps, or 0 if that is not known.
Track = Callable[[str, int], AbstractContextManager[Advance]]


class Unsuitable(ValueError):
    """The data do not suit what was asked for. The message names the cause and the remedy."""


@contextmanager
def silently(label: str, total: int) -> Iterator[Advance]:
    yield lambda steps: None


def model_for(data: Compressed) -> str:
    """The default model: full noise if rows are plentiful."""
    rows = min(int(counts.min()) for counts in data.column_rows) - data.x.shape[1]
    plenty = rows >= _ROWS_A_COLUMN * sum(data.widths) and max(data.widths) <= _WIDEST_FULL
    return "bpcca" if plenty else "gspcca-diag"


class Scheme(NamedTuple):
    """Which steps an iteration takes. `by_row` is the paper's q(W) for full noise."""

    shift: bool = True
    rotate: bool = True
    by_row: bool = False


class Climbing(NamedTuple):
    """`tolerance` is in nats for each cell of the views, or a share of the bound if `relative`.

    With `until_repeated`, restarts end once two have reached the same, highest bound.
    """

    starts: int = 3
    random_starts: bool = False
    tolerance: float = 1e-6
    relative: bool = False
    max_iterations: int = 5000
    scheme: Scheme = Scheme()
    until_repeated: bool = False


class Sampling(NamedTuple):
    """`draws` counts those of each chain; None means as many as memory comfortably holds."""

    chains: int = 4
    warmup: int = 200
    draws: int | None = None
    target_accept: float = 0.9
    svi_steps: int = 12_000
    guide: Callable[..., Any] | None = None


class Spec(NamedTuple):
    """A model with its prior, and a method.

    `model` is a name; where it is "custom", `custom` is the user's NumPyro model, and `noise`
    serves only to find a start. `n_components` is a number, PPCCA's "bic" or "cv", or None for
    as many as the data use. With `compete`, ridge-regularised directions vie with the model's.
    `count` is "evidence" or "ard". `track` shows progress. `init` is a
    `warm.Earlier` to start from. `sparse` says which views have spike-and-slab loadings.
    With `forecasts`, ridge regression helps to predict. It takes the long tail of a real spectrum
    far sooner than more factors would, so the model gets no more.
    """

    model: str
    noise: type[Noise]
    hyper: tuple[Hyper, ...]
    method: str = "cavi"
    n_components: Any = None
    compete: bool = False
    climbing: Climbing = Climbing()
    sampling: Sampling = Sampling()
    test: str = "auto"
    rearrangements: int = 999
    count: str = "evidence"  # type: ignore[assignment]
    seed: int = 0
    custom: Callable[..., Any] | None = None
    track: Track = silently
    init: Any = None
    sparse: tuple[bool, ...] = ()
    forecasts: bool = False

    @property
    def start_seed(self) -> int:
        """The default has one start, which is all but fixed by the data."""
        return 0 if self.compete else self.seed

    @property
    def shows_posterior(self) -> bool:
        """Whether estimates and limits are the posterior's own."""
        return self.method in ("gibbs", "nuts", "svi")

    def most_components(self, widths: tuple[int, ...], df: int) -> int:
        """More factors than this add nothing."""
        if self.noise.correlated:
            return max(1, sum(widths) - max(widths))
        return max(1, min(sum(widths) - 1, df - 1))

    def affordable_draws(self, widths: tuple[int, ...], columns: int, wanted: int) -> int:
        """As many of the wanted draws as fit in 40 MB; 200 if those fit in 320 MB."""
        size = sum(d * (columns + (d if self.noise.correlated else 1)) for d in widths)
        return max(8, min(wanted, max(5_000_000 // size, 200), 40_000_000 // size))
