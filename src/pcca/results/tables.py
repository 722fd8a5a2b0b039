"""A fit's findings as tables, in the user's names and units."""

import copy
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from pcca.inference.result import Result
from pcca.inference.summaries import canonical
from pcca.inference.summaries.estimates import Estimate
from pcca.inputs.dataset import Rows
from pcca.inputs.layout import Block, Layout


class Tables:
    """All of a `Fit` that can be read without new rows, figures or files."""

    level: float
    _layout: Layout
    _result: Result
    _rows: Rows | None
    _settings: dict[str, Any]
    _notes: tuple[str, ...]

    def __init__(
        self,
        layout: Layout,
        result: Result,
        rows: Rows | None,
        settings: dict[str, Any],
        notes: tuple[str, ...],
        level: float,
    ) -> None:
        vars(self).update(_layout=layout, _result=result, _rows=rows, _settings=settings)
        vars(self).update(_notes=notes, level=level)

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
        for pair, test, own, held_out in zip(
            self._pairs, self._result.tests, *findings[:2], strict=True
        ):
            both = zip(self._with_limits(own).T, self._with_limits(held_out).T, strict=True)
            rows += [(*pair, k + 1, *a, test.p_value(k), *b) for k, (a, b) in enumerate(both)]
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
        return pd.concat(parts, ignore_index=True)

    @property
    def loadings(self) -> pd.DataFrame:
        """The change in each feature for one standard deviation of each shared component."""
        views = zip(self._layout.views, self._result.findings.loadings, strict=True)
        return self._by_component([self._with_limits(own) * v.scale[:, None] for v, own in views])

    @property
    def weights(self) -> pd.DataFrame:
        """Canonical weights, which combine adjusted features into variates of unit variance."""
        views = zip(self._layout.views, self._result.findings.components.weights, strict=True)
        return self._by_component([own[None] / view.scale[:, None] for view, own in views])

    def _by_component(self, blocks: list[np.ndarray]) -> pd.DataFrame:
        numbers, views = list(range(1, blocks[0].shape[-1] + 1)), self._layout.views
        parts = [_long(v, "component", numbers, own) for v, own in zip(views, blocks, strict=True)]
        return pd.concat(parts, ignore_index=True)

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
        parts = []
        for (a, b), test in zip(self._pairs, self._result.tests, strict=True):
            table: dict[str, Any] = {
                "view_a": a,
                "view_b": b,
                "component": np.arange(len(test.p_values)) + 1,
            }
            table |= {"test": test.name, "n_rows": test.n_rows}
            table |= {"p_value": np.maximum.accumulate(test.p_values)}
            parts.append(pd.DataFrame(table | (test.classical._asdict() if test.classical else {})))
        return pd.concat(parts, ignore_index=True)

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
