"""How well Gibbs sampling mixes with default options.    Usage: mixing.py [STUDY...]

Real data are read from the folder $PCCA_DATA. `breast_tcga` takes a quarter of an hour.
"""

import os
import time

from calibration import quiet_fit
from common import real_data, run_named, show

from pcca.inference.summaries import mixing
from pcca.models.simulate import HIGH, model_selection


def _row(*data, **how):
    start = time.process_time()
    result = quiet_fit(*data, method="gibbs", **how)._result
    seconds, ranks = time.process_time() - start, tuple(max(k, 1) for k in result.count.by_pair)
    values = mixing.identified(result.posterior.distribution.draws(), ranks)
    r_hat, ess = mixing.r_hat_and_ess(values)
    return {"R-hat": f"{r_hat:.3f}", "ESS": round(ess), "CPU s": seconds, "ESS/s": ess / seconds}


def high():
    data = model_selection(HIGH, 400, seed=0)[:2]
    rows = [_row(*data, model="gspcca", n_components=10, seed=seed) for seed in range(2)]
    show("The paper's high-dimensional case; the first run includes imports", rows)


def _real(name, runs):
    data = real_data(os.environ["PCCA_DATA"], name)
    show(name, [_row(*data, seed=seed) for seed in range(runs)])


def nutrimouse():
    _real("nutrimouse", 3)


def breast_tcga():
    _real("breast_tcga", 1)


if __name__ == "__main__":
    run_named([high, nutrimouse, breast_tcga])
