"""Running Gibbs chains until they agree."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from pcca.inference.data.compressed import Compressed
from pcca.inference.posterior import Draws, Posterior, average
from pcca.inference.spec import Spec
from pcca.inference.summaries import canonical, mixing

# Chains stop doubling at about a minute for small data, and a quarter of an hour for large.
_MOST_SWEEPS = 64_000
_MOST_WORK = 5 * 10**11  # sweeps times cells times the columns of W


class State(NamedTuple):
    """Each view's W and Psi (a matrix, a column or one number), and alpha by view and column."""

    weights: tuple[np.ndarray, ...]
    noises: tuple[np.ndarray, ...]
    alpha: np.ndarray


def _stacked(kept: list[list[State]]) -> tuple[list[np.ndarray], ...]:
    """Flat draws of each view's W, Psi and alpha."""
    states = [state for own in kept for state in own]
    fields = (zip(*field, strict=True) for field in zip(*states, strict=True))
    return tuple(list(map(np.stack, views)) for views in fields)


def _agree(kept: list[list[State]], start: Posterior, supported: int) -> bool:
    """On the coefficients, and on the correlations that the start puts two standard errors up or
    that are `supported` in every pair."""
    shape, (weights, noises, _) = start.factors.shape, _stacked(kept)
    draws = Draws(shape.params(weights, noises), "", {}, {}, {}).in_chains(len(kept))
    clear = (np.sum(rho > 2 / np.sqrt(shape.n)) for rho in canonical.correlations(start.point))
    return mixing.agree(draws, tuple(max(int(rank), supported, 1) for rank in clear))


def run(
    chain: Callable[[np.random.Generator], Iterator[State]],
    data: Compressed,
    spec: Spec,
    start: Posterior,
    supported: int = 0,
) -> Posterior:
    """Unless told how many draws to make, chains double in length until they agree, and are
    thinned."""
    k, (chains, warmup, asked) = start.n_components, spec.sampling[:3]
    columns = data.x.shape[1] + k
    # As many as the check needs, if half of them could be afforded at twice the size.
    least = 2 * spec.affordable_draws(data.widths, 2 * columns, mixing.ENOUGH_DRAWS // 2)
    total = max(least, spec.affordable_draws(data.widths, columns, 4000))
    length = asked or 4 * -(-total // (4 * chains))
    most = min(_MOST_SWEEPS, _MOST_WORK // (data.cells * columns))
    most *= not asked and total >= mixing.ENOUGH_DRAWS
    *streams, last = np.random.default_rng(spec.seed).spawn(chains + 1)
    runs = [chain(rng) for rng in streams]

    def more(label: str, skip: int, count: int, step: int) -> list[list[State]]:
        """From each chain, `count` draws that are `step` sweeps apart."""
        out: list[list[State]] = [[] for _ in runs]
        with spec.track(label, chains * (skip + count * step)) as advance:
            for own, run in zip(out, runs, strict=True):
                for number, state in enumerate(islice(run, skip + count * step), 1 - skip):
                    own += [state] * (number > 0 and number % step == 0)
                    advance(1)
        return out

    kept, step = more("Gibbs sampling", warmup, length, 1), 1
    while 3 * step * length * chains <= most and not _agree(kept, start, supported):
        # Chains that disagree may still be leaving their start, so the older half goes.
        kept, step = [own[length // 2 + 1 :: 2] for own in kept], 2 * step
        later = more("Gibbs sampling, until the chains agree", 0, 3 * length // 4, step)
        kept = [own + new for own, new in zip(kept, later, strict=True)]
    weights, noises, alphas = _stacked(kept)
    free = [
        alpha[:, len(v.ard.fixed) :] for alpha, v in zip(alphas, start.factors.views, strict=True)
    ]
    flat = start.factors.with_priors("Gibbs sampling", (weights, noises, free), last)
    draws = flat.in_chains(chains)
    return Posterior(average(flat.params), draws, k, start.objective, True, None, start.factors)
