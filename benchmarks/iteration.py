"""The cost of an iteration does not depend on the rows, and a second fit compiles nothing."""

from common import best_time, show

from pcca.inference import cavi
from pcca.inference.digest import compress
from pcca.models.priors import default_hyper
from pcca.models.simulate import HIGH, model_selection
from pcca.timing import compiling


def main():
    rows, hyper = [], (default_hyper(50),) * 2
    settings = cavi.Settings(starts=1, tolerance=-float("inf"), max_iterations=200)
    for n_rows in (1_000, 1_000_000):
        simulation = model_selection(HIGH, n_rows, seed=0)
        data = compress(simulation.covariates, simulation.views)
        with compiling() as spent:
            cavi.run(data, "isotropic", hyper, 10, settings)
        seconds, ascent = best_time(
            lambda data=data: cavi.run(data, "isotropic", hyper, 10, settings), 7
        )
        cost = 1000 * seconds / len(ascent.objective)
        rows.append({"rows": f"{n_rows:,}", "compiling, s": spent.seconds, "ms an iteration": cost})
    show("GSPCCA, 50 columns a view, K = 10", rows)


if __name__ == "__main__":
    main()
