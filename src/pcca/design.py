"""Which rows are independent: what the evidence is told, and what it found, in words."""

import numpy as np
from scipy.special import gammaln

from pcca.errors import InputError, RowNote, listed
from pcca.inference.evidence.serial import Clock
from pcca.inference.evidence.study import Design, Study
from pcca.inference.evidence.tests import LEVEL
from pcca.inputs.dataset import Source
from pcca.inputs.layout import Layout
from pcca.spec import Request


def design(source: Source, request: Request) -> Design:
    robust = request.is_careful and request.test == "auto"
    ordered = robust and request.order_may_matter
    if source.rows is None:
        if request.test == "permutation":
            raise InputError(
                "permutation tests need rows that this fit does not hold; use test='auto', or "
                "fit a subset in memory"
            )
        return Design(runs=ordered)
    groups, time, blocks = (source.structure.get(what) for what in ("groups", "time", "blocks"))
    order, views = source.rows.order, len(source.columns)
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
        blocks = np.zeros(len(order), int)
    clock = None
    if time is not None:
        order = order[np.argsort(time[order], kind="stable")]
        clock = Clock(order, time[order])
    elif ordered and not source.structure:
        clock = Clock(order)
    return Design(groups, clock, blocks, robust, ordered and groups is not None)


def notes(study: Study, source: Source, layout: Layout) -> list[str]:
    """What was allowed for."""
    out, timing, groups = [], study.timing, study.design.groups
    if layout.added:
        out.append(
            f"Allowed for effects that the views have in common: {listed(layout.added.labels)}."
        )
    if groups is not None:
        time = "time" if study.design.clock else "place in the group's rows"
        when = f", and allow for what they have in common at a {time}" * bool(timing.trend)
        out.append(f"Tests and limits take {groups.max() + 1:,} groups as independent{when}.")
    if timing.dependent:
        order = "in time" if "time" in source.structure else "in the order given"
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
            f"their neighbours {order}; tests and limits allow for {' and for '.join(found)}."
            + f" They are so persistent that {', '.join(changes)} are those of the changes from "
            "row to row."
            * bool(changes)
            + " Scores and predictions do not know a row's time, so they keep its trend and level."
            * bool(timing.trend or batched or timing.growth > 1)
            + " To test for a link between the stretches' levels too, pass them as groups."
            * batched
            + " If the rows are merely sorted, pass time=None, or what sorts them as a covariate."
            * ("time" not in source.structure)
        )
    if len(study.gross) and source.rows:
        labels = source.rows.labels[study.gross]
        text = "Rows {}lie far outside the rest; check them. Tests and correlations leave them out."
        out.append(RowNote.of(text, f"{listed(labels, 10)} "))
    if source.rows is None and not source.searched and layout.encoding.columns:
        out.append("The rows were not at hand, so each covariate's effect is taken as linear.")
    return out
