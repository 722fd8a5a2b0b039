"""What a fit's prior expected, beside what the fit found."""

import numpy as np

from pcca.display.canvas import BLUE, GREY, ORANGE, Figure, panels
from pcca.errors import InputError
from pcca.inference.parts import NOISES
from pcca.inference.summaries import canonical, expected
from pcca.models.priors import Hyper
from pcca.results.tables import Tables

_DRAWS = 2000  # a bar of average height is then known to a tenth


def prior(fit: Tables) -> Figure:
    """The prior of the first correlation and of a column's noise share, pooled over the views."""
    settings, point = fit._settings, fit._result.posterior.point
    if settings["model"] == "ppcca":
        raise InputError("model 'ppcca' has no prior to draw; fit a Bayesian model such as 'bpcca'")
    if settings["model"] == "custom":
        raise InputError("to see the prior of a model of your own, use pcca.prior_predictive")
    noise, k = NOISES[settings["model"]], settings["n_components"]
    widths, hyper = [len(view.mean) for view in point], [Hyper(**h) for h in settings["prior"]]
    size = sum(d * (k + d * noise.correlated) for d in widths)
    try:
        first, shares = expected.draw(noise, hyper, widths, k, np.clip(10**7 // size, 100, _DRAWS))
    except (FloatingPointError, np.linalg.LinAlgError):
        raise InputError("this prior is too vague to draw; raise its shape parameters") from None

    figure, (left, right) = panels(8, 3, columns=2)
    bins = np.linspace(0, 1, 21)
    for ax, drawn in ((left, first), (right, shares)):
        ax.hist(drawn.clip(0, 1).ravel(), bins, density=True, color=GREY, label="prior")
        ax.set(xlim=(-0.02, 1.02), yticks=[])
    own = [rho[0] for rho in canonical.correlations(point)]
    marks = {"ymin": 0, "transform": left.get_xaxis_transform()}
    left.vlines(own, ymax=1, color=ORANGE, linewidth=2, label="fitted model", **marks)
    left.set(xlabel="First correlation", ylabel="Density")
    left.set_title(f"{np.mean(first > 0.99):.0%} of the prior is above 0.99", fontsize="medium")
    found = np.concatenate(expected.noise_shares(point))
    marks["transform"] = right.get_xaxis_transform()
    shown = np.quantile(found, np.linspace(0, 1, min(len(found), 200)))
    right.vlines(shown, ymax=0.1, color=BLUE, linewidth=1, label="fitted columns", **marks)
    right.axvline(np.median(found), color=ORANGE, linewidth=2, label="their median")
    right.set(xlabel="Share of a column's variance that is noise")
    for ax in (left, right):
        ax.legend(framealpha=0.9, edgecolor="none", fontsize="small")
    return figure
