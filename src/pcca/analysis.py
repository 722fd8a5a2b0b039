"""One fit's computations, in order. The costly ones wait until they are first needed."""

import warnings
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pcca import choose, count, methods
from pcca.dataset import Rows
from pcca.errors import ConvergenceWarning, InputError
from pcca.inference import canonical, diagnostics, selection
from pcca.inference.params import Draws, Params, flatten, with_intercept
from pcca.job import Job, Outcome
from pcca.layout import Layout
from pcca.significance import PairTest, Tester

_WORST_R_HAT = 1.05
_LEAST_ESS = 100
_MOST_DIVERGENT = 0.01


class LeastSquares(NamedTuple):
    """Each view's coefficients and their standard errors, which follow Student's t."""

    coefficients: tuple[np.ndarray, ...]
    errors: tuple[np.ndarray, ...]
    df: int


class Analysis:
    """`storage.Saved` has the same public attributes, all computed."""

    def __init__(self, job: Job, layout: Layout, rows: Rows | None, test: str) -> None:
        self.job, self._layout, self._rows, self._test = job, layout, rows, test
        if isinstance(job.n_components, str):
            self.job = job._replace(n_components=self._select(job.n_components))
        self._selected = isinstance(job.n_components, str)
        self.outcome = self._run()
        self.notes = list(self.outcome.notes)
        self.objective = self.outcome.objective - self._log_scale()
        self.converged = self.outcome.converged
        if not self.converged:
            self._warn(
                f"it stopped after {len(self.objective):,} steps; raise Options(max_iterations)"
            )
        if self.job.method in ("gibbs", "nuts"):
            if faults := self._faults(self.own):
                self._warn(f"{' and '.join(faults)}; raise Options(draws, target_accept)")
            self.converged = not faults

    def _run(self) -> Outcome:
        job = self.job
        if job.method in ("exact", "em"):
            return methods.maximum_likelihood(job)
        if job.model == "ppcca":
            start = methods.maximum_likelihood(job._replace(method="em"))
        else:
            start = methods.ascend(job, sum(self._passed) if job.kind == "full" else 0)
        if job.method in ("svi", "nuts"):
            from pcca import reference

            return reference.run(job, start, self._layout, self._rows)
        return start

    def _log_scale(self) -> float:
        n = self.job.data.n
        return self._layout.log_scale * ((n + 1) / n if self.job.method in ("exact", "em") else 1)

    def _select(self, rule: str) -> int:
        data, most = self.job.data, choose.most_components("ppcca", self.job.data)
        if rule == "bic":
            return selection.by_bic(data._replace(n=data.n + 1), most)
        if self._rows is None or 0.8 * len(self._rows.values) - self.job.p <= sum(data.widths) + 2:
            raise InputError("each fold needs more rows than columns; use n_components='bic'")
        x, ys = self._layout.standardise(self._rows.values)
        return selection.by_cross_validation(x, ys, most, self.job.seed)

    @cached_property
    def estimate(self) -> Params:
        params = self.outcome.estimate
        return params if self.job.data.gaps is None else with_intercept(params)

    @cached_property
    def tests(self) -> list[PairTest]:
        # With many pairs, each is tested at a level that takes more permutations to reach.
        job, pairs = self.job, len(canonical.pairs(len(self.job.data.ys)))
        permutations = max(job.options.permutations, 60 * (pairs - 1))
        return Tester(
            job.data, self._layout, self._rows, self._test, permutations, job.seed
        ).pairs()

    @cached_property
    def _passed(self) -> tuple[int, ...]:
        return count.by_evidence(self.tests, self.job.data.widths)

    @cached_property
    def shared(self) -> count.Count:
        job, state = self.job, self.outcome.state
        if job.options.count == "ard" and state is not None:
            return count.by_ard(state, job.p)
        if self._selected:
            k, widths = self.outcome.n_components, job.data.widths
            pairs = canonical.pairs(len(widths))
            return count.Count(tuple(min(k, widths[a], widths[b]) for a, b in pairs), k)

        def lower_bounds() -> list[np.ndarray]:
            draws = canonical.correlations(flatten(self.calibrated.params))
            return [np.quantile(rho, count.LEVEL, axis=0) for rho in draws]

        bayesian = job.model != "ppcca"
        by_pair = count.by_evidence(self.tests, job.data.widths, lower_bounds if bayesian else None)
        by_pair = tuple(min(c, self.outcome.n_components) for c in by_pair)
        return count.combined(by_pair, self.estimate)

    @cached_property
    def own(self) -> Draws:
        """The method's own draws."""
        job, outcome = self.job, self.outcome
        if job.method == "auto":
            return self.calibrated
        if outcome.draws is not None:
            return outcome.draws
        if job.model == "ppcca":
            return methods.bootstrap(job, outcome)
        if job.method == "gibbs":
            return methods.sample(job, outcome, calibrate=False)
        return methods.mean_field(job, outcome)

    @cached_property
    def calibrated(self) -> Draws:
        """The draws behind intervals and predictions."""
        if self.job.method in ("gibbs", "nuts") or self.outcome.state is None:
            return self.own
        can_afford_more = self.job.sweep_milliseconds(self.outcome.n_components) < 25
        for thin in (1, 5) if can_afford_more else (1,):
            draws = methods.sample(self.job, self.outcome, True, thin)
            if not (faults := self._faults(draws)) or self.job.options.draws:
                break
        if faults:
            gap = diagnostics.disagreement(draws, self._passed)
            differ = f", and its chains differ by up to {gap:.3f} in a correlation" * (gap > 0)
            self._warn(
                f"in the run behind the intervals {' and '.join(faults)}{differ}; "
                "if that matters, raise Options(draws) or --draws"
            )
        return draws

    @cached_property
    def least_squares(self) -> LeastSquares | None:
        """Exact intervals for W_x, where no cell is missing and no sampler was asked for."""
        job = self.job
        if job.data.gaps or job.method in ("gibbs", "nuts") or job.model == "custom":
            return None
        fits, spread = job.data.regressions(), np.linalg.norm(np.linalg.pinv(job.data.x), axis=1)
        errors = tuple(np.outer(fit.scale(), spread) for fit in fits)
        return LeastSquares(tuple(fit.coefficients for fit in fits), errors, job.data.residual_df)

    def _faults(self, draws: Draws) -> list[str]:
        # Unsupported components wander slowly near zero, and their intervals start there anyway.
        least = int(self.job.method in ("gibbs", "nuts"))
        r_hat, ess, divergent = diagnostics.mixing(
            draws, tuple(max(n, least) for n in self._passed)
        )
        total = draws.params[0].mean[..., 0].size
        # Few draws are all that very wide data can afford, and R-hat is then noisy in itself.
        checks = {
            f"R-hat is {r_hat:.2f}": r_hat <= _WORST_R_HAT + 20 / total,
            f"the effective sample size is {ess:.0f}": ess >= min(_LEAST_ESS, total / 20),
            f"{divergent:.1%} of draws diverged": divergent <= _MOST_DIVERGENT,
        }
        return [fault for fault, fine in checks.items() if not fine]

    def _warn(self, reason: str) -> None:
        self.notes.append(f"NOT CONVERGED: {reason}.")
        warnings.warn(self.notes[-1], ConvergenceWarning, stacklevel=2)
