"""The methods side by side, on the paper's cases.    Usage: methods.py [low] [high]"""

from common import run_named, show

import pcca
from pcca.models.simulate import HIGH, LOW, model_selection


def _compare(title, case, model, methods):
    simulation = model_selection(case, 500, seed=0)
    data = simulation.views, simulation.covariates
    result = pcca.compare(*data, model=model, methods=methods, n_components=case.n_components)
    table = result.table.assign(bound=result.table.bound.map("{:.1f}".format))
    show(f"{title}, 400 rows and 100 held out", table.reset_index().to_dict("records"))


def low():
    _compare("Low-dimensional case", LOW, "gspcca-diag", ["cavi", "svi", "gibbs", "nuts"])


def high():
    methods = {name: {"method": name} for name in ("cavi", "gibbs", "nuts")}
    # The default run is long.
    methods["nuts"]["options"] = pcca.Options(chains=2, warmup=150, draws=200)
    _compare("High-dimensional case", HIGH, "gspcca", methods)


if __name__ == "__main__":
    run_named([low, high])
