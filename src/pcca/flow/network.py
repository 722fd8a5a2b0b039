"""`pcca.flow_network`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from pcca.errors import InputError
from pcca.flow.entropy import REDUCED, limits
from pcca.flow.measure import DeterminedError, Setup
from pcca.flow.plan import Request
from pcca.flow.series import Series
from pcca.inference.evidence.members import false_discovery_rates
from pcca.progress import track, tracked

_VALUES_A_BATCH = 4_000_000


@tracked("Preparing the series")
def flow_network(
    groups: Mapping[str, Any],
    *,
    lags: int | str = 1,
    conditional: bool = False,
    model: str = "auto",
    seed: int = 0,
    source_lags: int | str | None = None,
    target_lags: int | str | None = None,
    covariates: Any = None,
    trends: str = "auto",
    progress: bool = True,
) -> pd.DataFrame:
    """The transfer entropy between every ordered pair of groups.

    With `conditional`, each pair is conditioned on all the other groups, which removes indirect
    links. The other arguments are those of `pcca.transfer_entropy`.

    Returns:
        A row for each pair: `source`, `target`, `bits`, `p_value`, `q_value` (Benjamini and
        Hochberg's false discovery rate), and the 90% interval `lower` to `upper`.
        `attrs["notes"]` says what was set aside or allowed for.
    """
    own = (lags if value is None else value for value in (source_lags, target_lags))
    request = Request(next(own), next(own), model, trends, seed)
    request.check()
    if not isinstance(groups, Mapping) or len(groups) < 2:
        raise InputError("groups must be a dict of name to series, with two entries or more")
    found: dict[tuple[str, str], tuple[float, ...]] = {}
    request, series, notes = request.prepare(groups, covariates, needed=0)
    with track("Pairs", len(series) * (len(series) - 1)) as advance:
        for setup, sources in (_conditional if conditional else _batches)(request, series):
            measured = _measured(request, setup, sources, notes)
            keys = [(source.name, setup.target.name) for source in sources]
            found |= dict(zip(keys, measured, strict=True))
            advance(len(sources))

    pairs = [(a.name, b.name) for a in series for b in series if a is not b]
    names = ["source", "target", "bits", "p_value", "lower", "upper"]
    table = pd.DataFrame([(*pair, *found[pair]) for pair in pairs], columns=names)
    table.insert(4, "q_value", false_discovery_rates(table.p_value.to_numpy()))
    table.attrs["notes"] = list(dict.fromkeys(notes))
    return table


def _measured(request: Request, setup: Setup, sources: list[Series], notes: list[str]) -> list:
    """Each source's bits, p-value and limits. Adds to the `notes`."""
    try:
        flows, _ = request.run(setup, sources, setup.rows(sources[0]))
    except DeterminedError as error:
        notes.append(f"Nothing flows in, since {error}.")
        return [(0.0, 1.0, 0.0, 0.0)] * len(sources)
    notes += [REDUCED] * flows.reduced
    return list(zip(flows.bits, flows.p_values[:, 0], *limits(flows, 0.9), strict=True))


def _conditional(request: Request, series: list[Series]) -> Iterator[tuple[Setup, list[Series]]]:
    """A source's targets share what is conditioned on: the pasts of all the other groups."""
    for source in series:
        # Which sums of related channels are left out depends on the target.
        shared: dict | None = None if request.relations else {}
        rest = [one for one in series if one is not source]
        for target in rest:
            given = tuple(one for one in rest if one is not target)
            yield request.setup(source, target, given)._replace(shared=shared), [source]


def _batches(request: Request, series: list[Series]) -> Iterator[tuple[Setup, list[Series]]]:
    """Sources that have the same shape, gaps and treatment are measured together."""
    for target in series:
        alike = defaultdict(list)
        for source in (one for one in series if one is not target):
            signs = request.trends != "ignore" and (source.drifts, source.signs.offsets.any())
            kind = source.rank, source.complete.tobytes(), signs
            alike[source.name if request.source_lags == "auto" else kind].append(source)
        for sources in alike.values():
            setup = request.setup(sources[0], target, ())
            size = max(1, _VALUES_A_BATCH // (sources[0].components.size * setup.source_lags))
            for start in range(0, len(sources), size):
                yield setup, sources[start : start + size]
