"""Constants of the priors for binary and count views."""

import math
from typing import NamedTuple

# In log odds or log rates for one sd of a covariate: wide, yet finite where it separates a column
# (Gelman et al., 2008).
LINK_SD = 2.5


class Normal(NamedTuple):
    mean: float
    sd: float


# Two sds reach from all but Poisson, at 0.01, to counts that come in clumps, at 6.
LOG_DISPERSION = Normal(math.log(0.25), 1.6)


def link_ard(width: int) -> dict[str, float]:
    """The `Hyper` of such a view's loadings. A column's variance bounds a Gaussian loading, but
    these likelihoods level off as one grows, so here the prior's tail must."""
    return {
        "ard_shape": 1.0,  # the least whole shape that gives a loading a mean
        "ard_rate": 0.05 / width,  # an unused factor adds 1.5% of one column's logistic variance
    }
