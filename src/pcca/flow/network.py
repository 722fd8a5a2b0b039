"""`pcca.flow_network`."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import pandas as pd
from tqdm import tqdm

from pcca.errors import InputError
from pcca.flow.entropy import REDUCED, limits
from pcca.flow.measure import DeterminedError, Setup
from pcca.flow.plan import Request
from pcca.flow.series import Series
from pcca.inference.evidence.members import false_discovery_rates

_VALUES_A_BATCH = 4_000_000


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
    request, series, notes = request.prepare(groups, covariates, needed=0)
    found: dict[tuple[str, str], list[float]] = {}

    total = len(series) * (len(series) - 1)
    with tqdm(desc="Pairs", total=total, delay=3, leave=False, disable=not progress) as bar:
        for target in series:
            for setup, sources in _batches(request, series, target, conditional):
                try:
                    flows, _ = request.run(setup, sources, setup.rows(sources[0]))
                except DeterminedError as error:
                    found |= {(s.name, target.name): [0.0, 1.0, 0.0, 0.0] for s in sources}
                    notes.append(f"Nothing flows in, since {error}.")
                    continue
                columns = (flows.bits, flows.p_values[:, 0], *limits(flows, 0.9))
                found |= {
                    (s.name, target.name): row for s, *row in zip(sources, *columns, strict=True)
                }
                notes += [REDUCED] * flows.reduced
                bar.update(len(sources))

    pairs = [(a.name, b.name) for a in series for b in series if a is not b]
    names = ["source", "target", "bits", "p_value", "lower", "upper"]
    table = pd.DataFrame([(*pair, *found[pair]) for pair in pairs], columns=names)
    table.insert(4, "q_value", false_discovery_rates(table.p_value.to_numpy()))
    table.attrs["notes"] = list(dict.fromkeys(notes))
    return table


def _batches(
    request: Request, series: list[Series], target: Series, conditional: bool
) -> list[tuple[Setup, list[Series]]]:
    """Sources that have the same shape, gaps and treatment are measured together."""
    alike = defaultdict(list)
    for source in series:
        if source is not target:
            alone = conditional or request.source_lags == "auto"
            signs = request.trends != "ignore" and (source.drifts, source.signs.offsets.any())
            alike[source.name if alone else (source.rank, source.complete.tobytes(), signs)].append(
                source
            )
    batches = []
    for sources in alike.values():
        rest = tuple(s for s in series if conditional and s not in (target, sources[0]))
        setup = request.setup(sources[0], target, rest)
        size = max(1, _VALUES_A_BATCH // (sources[0].components.size * setup.source_lags))
        batches += [
            (setup, sources[start : start + size]) for start in range(0, len(sources), size)
        ]
    return batches
