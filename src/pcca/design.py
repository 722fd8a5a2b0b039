"""Which rows are independent: what the evidence is told, and what it found, in words."""

import numpy as np
from scipy.special import gammaln

from pcca.errors import InputError, listed
from pcca.inference.evidence.serial import Clock
from pcca.inference.evidence.study import Design, Study
from pcca.inference.evidence.tests import LEVEL
from pcca.inputs.layout import Layout
from pcca.inputs.source import Source
from pcca.spec import Request

LINEAR_ONLY = (
    "The rows could not be read a second time, so each covariate's effect is taken as linear, and "
    "a curved effect or an interaction would look shared; add any such term as a covariate."
)


def design(source: Source, request: Request) -> Design:
    if source.rows is None:
        if request.test == "permutation":
            raise InputError(
                "permutation tests need rows that this fit does not hold; use test='auto', or "
                "fit a subset in memory"
            )
        if source.in_time and source.digest.pooled:
            raise InputError("a saved digest has lost the order of its rows; leave time out")
        return Design(runs=source.in_time)
    groups, time, blocks = (source.structure.get(what) for what in ("groups", "time", "blocks"))
    views = len(source.columns)
    # A test reaches its level only if it has more rearrangements than one over that level.
    needed = np.log(max(views * (views - 1) / 2, 1) / LEVEL)
    # One group's sign counts for nothing, and the tests between and within get half a level each.
    fewest = int(np.ceil(needed / np.log(2))) + 2
    if groups is not None and (count := groups.max() + 1) < fewest:
        raise InputError(
            f"there are {count} groups, too few for any test, which needs "
            f"{fewest}; pass them as a covariate instead, which asks what "
            "the views share within groups"
        )
    if blocks is not None and gammaln(np.bincount(blocks) + 1).sum() < needed:
        raise InputError(
            "the blocks leave next to nothing to permute, as nearly every row has its own; pass "
            "labels that several rows share"
        )
    if blocks is None and request.test == "permutation":
        blocks = np.zeros(len(source.rows.values), int)
    if time is None:
        return Design(groups, None, blocks)
    order = np.lexsort((source.places(), time))
    return Design(groups, Clock(order, time[order]), blocks)


def notes(study: Study, source: Source, layout: Layout) -> list[str]:
    """What was allowed for."""
    out, timing, groups = [], study.timing, study.design.groups
    if layout.added:
        out.append(
            f"Allowed for effects that the views have in common: {listed(layout.added.labels)}."
        )
    if groups is not None:
        when = ", and allow for what they have in common at a time" * bool(timing.trend)
        out.append(f"Tests and limits take {groups.max() + 1:,} groups as independent{when}.")
    if timing.dependent:
        found, batched = ["that", *["a trend"] * bool(timing.trend)], bool(timing.starts)
        found += [f"a {timing.growth:,.0f}-fold change of scale"] * (timing.growth > 1)
        found += ["effects of the covariates that drift"] * timing.drift
        found += [f"{len(timing.starts) + 1:,} stretches with levels of their own"] * batched
        found += [f"a cycle of {period:.3g} steps" for period in timing.periods[:3]]
        changes = ["correlations", "loadings"] * timing.of_changes + ["coefficients"] * bool(
            timing.phi
        )
        out.append(
            f"Rows of {listed(layout.names[m] for m in timing.dependent)} are taken to depend on "
            f"their neighbours in time; tests and limits allow for {' and for '.join(found)}."
            + f" They are so persistent that {', '.join(changes)} are those of the changes from "
            "row to row."
            * bool(changes)
            + " Scores and predictions do not know a row's time, so they keep its trend and level."
            * bool(timing.trend or batched or timing.growth > 1)
            + " To test for a link between the stretches' levels too, pass them as groups."
            * batched
        )
    if source.rows is None and not source.searched and _could_be_curved(layout):
        out.append(LINEAR_ONLY)
    return out


def _could_be_curved(layout: Layout) -> bool:
    """One category alone has no curve and nothing to interact with."""
    encoding = layout.encoding
    return len(encoding.columns) > 1 or len(encoding.columns) > len(encoding.levels)
