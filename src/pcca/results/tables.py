"""A fit's findings as tables, in the user's names and units."""

import copy
import itertools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from pcca.checks import remedy
from pcca.errors import InputError
from pcca.inference.evidence import private
from pcca.inference.result import Check, Result
from pcca.inference.summaries import canonical
from pcca.inference.summaries.components import Components
from pcca.inference.summaries.estimates import Estimate
from pcca.inputs.layout import Block, Layout
from pcca.inputs.source import Rows

_SCALES = {"gaussian": "its own units", "binary": "log odds", "count": "log rate"}


class Tables:
    """All of a `Fit` that can be read without new rows, figures or files."""

    level: float
    _layout: Layout
    _result: Result
    _rows: Rows | None
    _settings: dict[str, Any]
    _notes: tuple[str, ...]
    _private: bool

    def __init__(
        self,
        layout: Layout,
        result: Result,
        rows: Rows | None,
        settings: dict[str, Any],
        notes: tuple[str, ...],
        level: float,
        private: bool = False,
    ) -> None:
        vars(self).update(_layout=layout, _result=result, _rows=rows, _settings=settings)
        vars(self).update(_notes=notes, level=level, _private=private)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Fit is immutable")

    def _with_limits(self, estimate: Estimate) -> np.ndarray:
        return np.stack([estimate.value, *estimate.limits(self.level)])

    @property
    def _pairs(self) -> list[tuple[str, str]]:
        names = self.view_names
        return [(names[a], names[b]) for a, b in canonical.pairs(len(names))]

    @property
    def n_shared(self) -> int:
        """How many shared dimensions the tests support; 0 is a normal answer."""
        return self._result.count.total

    @property
    def n_shared_by_pair(self) -> dict[tuple[str, str], int]:
        """The same for each pair of views."""
        return dict(zip(self._pairs, self._result.count.by_pair, strict=True))

    @property
    def correlations(self) -> pd.DataFrame:
        """Partial canonical correlations, their p-values, and what they reach on new rows."""
        findings, rows = self._result.findings, []
        for pair, test, numbers, *own in zip(
            self._pairs, self._result.tests, findings.numbered(), *findings[:2], strict=True
        ):
            each = enumerate(zip(numbers + 1, *(self._with_limits(e).T for e in own), strict=True))
            rows += [(*pair, number, *a, test.p_value(at), *b) for at, (number, a, b) in each]
        columns = ["view_a", "view_b", "component", "estimate", "lower", "upper", "p_value"]
        return pd.DataFrame(
            rows, columns=[*columns, "held_out", "held_out_lower", "held_out_upper"]
        )

    @property
    def coefficients(self) -> pd.DataFrame:
        """The change in each feature for one unit of each covariate, with limits."""
        x, parts = self._layout.effects, []
        for view, own in zip(self._layout.views, self._result.findings.coefficients, strict=True):
            scaled = self._with_limits(own)[..., x.order] * np.outer(
                view.scale, 1 / x.scale[x.order]
            )
            parts.append(_long(view, "covariate", x.features, scaled))
        table, kinds = pd.concat(parts, ignore_index=True), self._layout.likelihoods
        if any(view.link for view in self._layout.views):
            table["scale"] = table.view.map(kinds).map(_SCALES)
        return table

    @property
    def _shared_numbers(self) -> list[int]:
        return list(range(1, self._result.findings.components.loadings[0].shape[1] + 1))

    @property
    def _private_numbers(self) -> list[list[int]]:
        """For each view. They follow all that `correlations` has."""
        last = max(own.max(initial=-1) for own in self._result.findings.numbered()) + 1
        numbers = itertools.count(int(last) + 1)
        return [[next(numbers) for _ in own.stability] for own in self._result.private]

    @property
    def _numbers(self) -> list[int]:
        """Of the components that the tables list."""
        rest = itertools.chain(*self._private_numbers) if self._private else []
        return [*self._shared_numbers, *rest]

    @property
    def _sets(self) -> list[Components]:
        """The shared components, and the private ones if the tables list them."""
        rest = self._result.private if self._private else []
        return [self._result.findings.components, *([private.together(rest)] if rest else [])]

    @property
    def loadings(self) -> pd.DataFrame:
        """The change in each feature for one standard deviation of each component."""
        findings = self._result.findings

        def table(m: int, view: Block, numbers: list[int], own: Any) -> pd.DataFrame:
            values = self._with_limits(own.loadings if own else findings.loadings[m])
            out = _long(view, "component", numbers, values * view.scale[:, None])
            more = {"q_value": findings.q_values}
            more |= {"inclusion": findings.inclusion} if findings.inclusion else {}
            for name, blocks in more.items():
                out[name] = blocks[m][view.order].ravel() if blocks and not own else np.nan
            return out

        return self._by_component(table)

    @property
    def weights(self) -> pd.DataFrame:
        """Canonical weights, which combine adjusted features into variates of unit variance."""

        def table(m: int, view: Block, numbers: list[int], own: Any) -> pd.DataFrame:
            values = own.weights if own else self._result.findings.components.weights[m]
            return _long(view, "component", numbers, values[None] / view.scale[:, None])

        return self._by_component(table)

    def _by_component(self, table: Callable[..., pd.DataFrame]) -> pd.DataFrame:
        """Each view's table of the shared components, then of any private ones."""
        views = list(enumerate(self._layout.views))
        parts = [table(*view, self._shared_numbers, None) for view in views]
        if self._private:
            rest = zip(views, self._private_numbers, self._result.private, strict=False)
            parts += [table(*view, numbers, own) for view, numbers, own in rest if numbers]
        return pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)

    @property
    def components(self) -> pd.DataFrame:
        """What each component, shared or private, explains of each view, and how stable it is."""
        result, names = self._result, self.view_names
        findings, numbers = result.findings, self._shared_numbers
        kinds = ["shared" if number <= self.n_shared else "unsupported" for number in numbers]
        takes_part, found = findings.takes_part(), [findings.components]
        stability = findings.stability if findings.stability is not None else takes_part * np.nan
        if result.private:
            found.append(rest := private.together(result.private))
            numbers += itertools.chain(*self._private_numbers)
            kinds += ["private"] * (len(numbers) - len(kinds))
            takes_part = np.hstack([takes_part, np.array(rest.strengths, bool)])
            own = np.concatenate([view.stability for view in result.private])
            stability = np.hstack([stability, np.tile(own, (len(names), 1))])
        given = result.posterior.point, self._layout.x_covariance
        shares = np.hstack([own.variance_shares(*given, None)[:, 1:-2] for own in found])
        return pd.DataFrame(
            {
                "component": np.repeat(np.array(numbers, int), len(names)),
                "view": names * len(numbers),
                "kind": np.repeat(np.array(kinds, object), len(names)),
                "takes_part": takes_part.T.ravel(),
                "variance_explained": shares.T.ravel(),
                "stability": np.where(takes_part, stability, np.nan).T.ravel(),
            }
        )

    @property
    def held_out_scores(self) -> dict[str, pd.DataFrame]:
        """Each fitted row's scores from each view alone, by the refit that left the row out."""
        scores, rows = self._result.findings.scores, self._rows
        if scores is None or rows is None:
            raise InputError(
                "this fit has no held-out scores; they need a built-in model, enough units to hold "
                "some out, and a fit that holds its rows"
            )
        columns = pd.Index(self._shared_numbers, int, name="component")
        return {
            name: pd.DataFrame(own[rows.order], rows.labels[rows.order], columns)
            for name, own in zip(self.view_names, scores, strict=True)
        }

    @property
    def variance_explained(self) -> pd.DataFrame:
        """Each view's variance by source, as shares averaged over its columns."""
        point, components = self._result.posterior.point, self._result.findings.components
        shares = components.variance_shares(point, self._layout.x_covariance, self.n_shared)
        shared = [f"shared {k + 1}" for k in range(shares.shape[1] - 3)]
        index = pd.Index(self.view_names, name="view")
        return pd.DataFrame(shares, index, ["covariates", *shared, "private", "noise"])

    @property
    def tests(self) -> pd.DataFrame:
        """The tests behind `p_value`, with Wilks's and Pillai's statistics where they apply."""
        parts, joint = [], len(self._pairs) > 1 and self._result.findings.numbers
        for at, ((a, b), test) in enumerate(zip(self._pairs, self._result.tests, strict=True)):
            steps = max(len(test.p_values), len(test.classical.wilks) if test.classical else 0)
            numbers = np.arange(steps)
            if joint:  # as in `correlations`, and then counting on
                start = max(joint[at].max(initial=0) + 1, len(self._shared_numbers))
                numbers = np.append(joint[at], start + numbers)[:steps]
            table: dict[str, Any] = {
                "view_a": a,
                "view_b": b,
                "component": numbers + 1,
            }
            table |= {"test": test.name, "n_rows": test.n_rows}
            table |= {"p_value": [test.p_value(k) for k in range(steps)]}
            parts.append(pd.DataFrame(table | (test.classical._asdict() if test.classical else {})))
        return pd.concat(parts, ignore_index=True)

    @property
    def checks(self) -> pd.DataFrame:
        """Each check that tripped: what it has seen, the answer when that is taken the other way,
        whether the difference matters, and what settles it."""
        return self._checks(command=False)

    def _checks(self, command: bool) -> pd.DataFrame:
        rows = [(c.check, str(c.seen), *c[2:5], remedy(c, command)) for c in self._result.checks]
        table = pd.DataFrame(rows, columns=[*Check._fields[:5], "remedy"])
        return table.astype({"n_shared": int, "held_out": float, "matters": bool})

    @property
    def objective(self) -> np.ndarray:
        """The kept start's bound or log-likelihood at each iteration, in the data's units."""
        return self._result.posterior.objective.copy()

    @property
    def converged(self) -> bool:
        """Whether the optimiser settled or, for a sampler, the chains agree."""
        return self._result.posterior.converged

    @property
    def settings(self) -> dict[str, Any]:
        """The model, prior, method, options and package version that were used."""
        return copy.deepcopy(self._settings)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was chosen, dropped or set aside, and any failure to converge."""
        return self._notes

    @property
    def interval_method(self) -> str:
        """Where the limits come from: "resampling", or the kind of the posterior's draws."""
        return self._result.findings.limits

    @property
    def n_rows(self) -> int:
        """How many rows were used."""
        return self._layout.n_rows

    @property
    def view_names(self) -> list[str]:
        return self._layout.names

    @property
    def covariate_names(self) -> list[str]:
        """The covariate columns that were read, before encoding."""
        return list(self._layout.encoding.columns)

    @property
    def features(self) -> dict[str, list[str]]:
        """Each view's modelled columns."""
        return {view.name: view.features for view in self._layout.views}


def _long(view: Block, key: str, labels: list, values: np.ndarray) -> pd.DataFrame:
    """A row for each feature and label, from estimates and any limits along the first axis."""
    features = np.repeat(np.array(view.features, object), len(labels))
    table = {"view": view.name, "feature": features, key: labels * len(view.used)}
    for name, array in zip(("estimate", "lower", "upper"), values, strict=False):
        table[name] = array[view.order].ravel()
    return pd.DataFrame(table)
