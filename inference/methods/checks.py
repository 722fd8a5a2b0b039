"""Refusing a user's model before sampling, if its sites or its parts have the wrong shape."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.infer.util import compute_log_probs

from pcca.inference.methods.observed import holds_rows
from pcca.inference.spec import Unsuitable
from pcca.models.generative import Model


def _run(what: str, needs: str, function: Callable, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Unsuitable:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, AssertionError) as error:
        why = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        raise Unsuitable(f"{what} raised {why.rstrip('.')}. It must give {needs}") from error


def _part(part: Callable, kind: str, view: Any, width: int, *rest: Any) -> Any:
    loadings = kind == "loadings"
    shapes = [(width, rest[0] + rest[1])] if loadings else [(width,), (width, width)]
    what = f"the {kind} part for view {view.name!r}"
    needs = f"site '{'w' if loadings else kind}_{view}' of shape {' or '.join(map(str, shapes))}"
    with handlers.trace() as seen:
        value = _run(what, needs, part, view, width, *rest)
    if (shape := getattr(value, "shape", None)) not in shapes:
        found = type(value).__name__ if shape is None else f"shape {shape}"
        raise Unsuitable(f"{what} must return the {needs}, not {found}")
    if loadings and seen.get(f"w_{view}", {"value": value})["value"] is not value:
        raise Unsuitable(
            f"{what} must return its {needs} as it is; give what it samples another name, and "
            "record the result with numpyro.deterministic"
        )
    return value


def _observations(n_rows: int, widths: tuple[int, ...]) -> str:
    each = ", ".join(f"'y_{m}' of shape {(n_rows, d)}" for m, d in enumerate(widths))
    return f"the observed sites {each}, or one 'y' of shape {(n_rows, sum(widths))}"


def _outline(model: Callable, arguments: tuple, densities: bool) -> dict[str, dict]:
    """The sites of a run that computes nothing."""
    x, widths, k, _ = arguments
    needs, sites = _observations(len(x), widths), {}
    if isinstance(model, Model):
        parts = {kind: partial(_part, getattr(model, kind), kind) for kind in ("loadings", "noise")}
        model = replace(model, likelihood=partial(_run, "the likelihood", needs, model.likelihood))
        model = replace(model, **parts)  # type: ignore[arg-type]
    shapes = ", ".join(f"'w_{m}' of shape {(d, x.shape[1] + k)}" for m, d in enumerate(widths))

    def once() -> None:
        seeded = handlers.seed(model, 0)
        sites.update(handlers.trace(seeded).get_trace(*arguments))
        for name, site in sites.items():
            _check_site(name, site, len(x))
        if densities:
            compute_log_probs(seeded, arguments, {}, {})

    with jax.enable_x64(True):
        _run("the model", f"{shapes}, and {needs}", jax.eval_shape, once)
    return sites


def _check_site(name: str, site: dict, n_rows: int) -> None:
    if holds_rows(site, n_rows) and (own := site["fn"].shape()) != np.shape(site["value"]):
        raise Unsuitable(
            f"site {name!r} needs a distribution of shape {np.shape(site['value'])}, as its data "
            f"have, not {own}"
        )
    if holds_rows(site, n_rows) and isinstance(value := site["value"], np.ndarray):
        support = site["fn"].support
        while isinstance(support, constraints.independent):
            support = support.base_constraint
        allowed = True if support.event_dim else support(value)
        if isinstance(allowed, np.ndarray) and len(bad := value[~allowed & ~np.isnan(value)]):
            raise Unsuitable(
                f"site {name!r} observes {bad[0]:g}, which its distribution cannot give; check "
                "the order of the views, or use another distribution"
            )
    if site["type"] == "sample" and not site["is_observed"] and site["fn"].support.is_discrete:
        raise Unsuitable(
            f"site {name!r} is discrete and unobserved, so has no gradient; sum it out"
        )


def discrete_views(model: Callable, arguments: tuple) -> list[bool]:
    """Which views have a discrete likelihood. If it is written as a factor: those of 0 and 1."""
    x, widths, _, ys = arguments
    sites, columns = _outline(model, arguments, densities=False), []
    for site in sites.values():
        if holds_rows(site, len(x)):
            columns += [site["fn"].support.is_discrete] * (np.size(site["value"]) // len(x))
    if len(columns) >= sum(widths):
        return [bool(own.all()) for own in np.split(np.array(columns), np.cumsum(widths))[:-1]]
    observed = {n: np.shape(s["value"]) for n, s in sites.items() if s.get("is_observed")}
    if any(0 in shape for shape in observed.values()) and not np.isnan(np.hstack(ys)).any():
        return [bool(np.isin(y, (0, 1)).all()) for y in ys]
    _check_parameters(sites, arguments, [True] * len(widths))
    raise Unsuitable(f"the model needs {_observations(len(x), widths)}; it observes {observed}")


def check(model: Callable, arguments: tuple, noiseless: list[bool]) -> None:
    """A model's sites must include each view's weights, and its noise unless it is `noiseless`."""
    _check_parameters(_outline(model, arguments, densities=True), arguments, noiseless)


def _check_parameters(sites: dict[str, dict], arguments: tuple, noiseless: list[bool]) -> None:
    x, widths, k, _ = arguments
    shapes = {name: np.shape(site["value"]) for name, site in sites.items()}
    for m, d in enumerate(widths):
        weights, noise = (d, x.shape[1] + k), shapes.get(f"noise_{m}", noiseless[m] and (d,))
        if shapes.get(f"w_{m}") != weights or noise not in [(d,), (d, d)]:
            raise Unsuitable(
                f"the model needs a site 'w_{m}' of shape {weights} and a site 'noise_{m}' of "
                f"shape {(d,)} or {(d, d)}; record them with numpyro.deterministic"
            )
