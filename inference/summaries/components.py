"""The shared components, and rows' scores on them."""

from typing import NamedTuple

import numpy as np

from pcca.inference.parts import forms
from pcca.inference.posterior import Params, apply
from pcca.inference.summaries import canonical
from pcca.inference.summaries.conditional import moments, projected


class Components(NamedTuple):
    """Each view's (d, k) weights and loadings, on the standardised scale.

    The model's own have nothing more. Those chosen out of fold have `strengths`, the (views, k)
    correlations of each view's variate with the component, and ridge's have their `penalty`.
    """

    weights: list[np.ndarray]
    loadings: list[np.ndarray]
    penalty: float | None = None
    strengths: np.ndarray | None = None

    @classmethod
    def of_model(cls, point: Params, loadings: list[np.ndarray]) -> "Components":
        return cls(canonical.weights(point, loadings), loadings)

    def scores(self, point: Params, x: np.ndarray, ys: list[np.ndarray]) -> np.ndarray:
        """The components' expected values, given whichever cells each row has."""
        if self.strengths is None:
            return projected(point, x, ys, self.loadings)
        # Each view's variate measures the component with its own error.
        total, precision, one = 0.0, 1.0, apply(lambda a: a[None], point)
        for view, own, y, w, r in zip(point, one, ys, self.weights, self.strengths, strict=True):
            gaps = np.isnan(y)
            present, whole = ~gaps.all(axis=1), np.nan_to_num(y)
            if (partial := present & gaps.any(axis=1)).any():
                whole[partial] = moments((own,), x[partial], [y[partial]])[0][0]
            gain = present[:, None] * r / np.maximum(1 - r**2, 1e-12)
            total += gain * ((whole - view.fitted(x.T).T) @ w)
            precision += gain * r
        return np.asarray(total / precision)

    def variance_shares(self, point: Params, x_covariance: np.ndarray, k: int | None) -> np.ndarray:
        """By view: the covariates, the first `k` components, what is private, and noise."""
        rows = []
        for view, loadings in zip(point, self.loadings, strict=True):
            w_x, shared = view.coefficients, loadings[:, :k]
            covariates = np.sum(w_x @ x_covariance * w_x, axis=1)
            left = np.maximum(view.variance() - np.sum(shared**2, axis=1), 0)
            noise = np.clip(forms.unpredictable(view.noise, view.loadings, shared), 0, left)
            parts = np.column_stack([covariates, shared**2, left - noise, noise])
            rows.append(np.mean(parts / parts.sum(axis=1, keepdims=True), axis=0))
        return np.array(rows)
