"""Predictions whose shrinkage is chosen on rows that they were not fitted to."""

from typing import NamedTuple

from pcca.inference.evidence.study import Study
from pcca.inference.posterior import Posterior
from pcca.inference.spec import Spec


class Forecast(NamedTuple):
    pass


TYPES = (Forecast,)


def learn(study: Study, spec: Spec, posterior: Posterior) -> Forecast | None:
    return None
