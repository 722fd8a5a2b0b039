"""Writing a fit into AnnData and MuData, where scanpy and muon look for such things."""

from typing import Any

import numpy as np
import pandas as pd

from pcca.errors import InputError, listed
from pcca.inputs.layout import Block
from pcca.inputs.outcomes import aligned
from pcca.inputs.tables import comes_from
from pcca.results.tables import Tables

_BY_FEATURE = {"pcca_loadings": "estimate", "pcca_q_values": "q_value"}


def annotate(fit: Tables, data: Any, scores: pd.DataFrame, name: str | None = None) -> None:
    """Nothing is written unless all can be. `name` is the view that an AnnData may hold."""
    is_multi = comes_from(data, "mudata")
    if not (is_multi or comes_from(data, "anndata")):
        raise InputError(f"annotate takes an AnnData or a MuData, not a {type(data).__name__}")
    parts = dict(data.mod) if is_multi else {name: data}
    rows = _by_label(scores, data.obs_names)
    free, loadings = [v for v in fit._layout.views if v.name not in parts], fit.loadings
    by_feature = {}
    for own, part in parts.items():
        views = [v for v in fit._layout.views if v.name == own] or _within(free, part.var_names)
        table = loadings[loadings.view.isin([view.name for view in views])]
        by_feature[own] = {
            key: table.pivot(index="feature", columns="component", values=column)
            .reindex(index=part.var_names, columns=scores.columns)
            .to_numpy(float)
            for key, column in _BY_FEATURE.items()
        }
    about = _about(fit, scores.columns)
    for own, part in parts.items():
        part.obsm["X_pcca"] = rows.reindex(part.obs_names).to_numpy(float)
        part.varm.update(by_feature[own])
    if is_multi:
        data.obsm["X_pcca"] = rows.to_numpy(float)
        for key in _BY_FEATURE:
            data.varm[key] = _stacked(data, {own: by_feature[own][key] for own in parts})
    data.uns["pcca"] = about


def _by_label(scores: pd.DataFrame, names: pd.Index) -> pd.DataFrame:
    try:
        return aligned(scores, names, None, "the fit", "the data").covariates
    except InputError as error:
        raise InputError(f"{error}. To score other samples, pass them as views too") from None


def _within(views: list[Block], names: pd.Index) -> list[Block]:
    """The views that some features belong to, where no name says."""
    found = [view for view in views if view.named and names.isin(view.columns).any()]
    whole = [view for view in found if set(view.columns) == set(names)]
    found = whole or found
    features = pd.Index([column for view in found for column in view.columns])
    if features[features.isin(names)].has_duplicates:
        raise InputError(
            f"the views {listed(view.name for view in found)} have features of the same names; "
            f"say which these are, as in MuData({{{found[0].name!r}: adata}})"
        )
    return found


def _stacked(data: Any, blocks: dict[Any, np.ndarray]) -> np.ndarray:
    """The modalities' rows in the order of a MuData's features, whose map counts from 1."""
    out = np.full((data.n_vars, next(iter(blocks.values())).shape[1]), np.nan)
    for name, block in blocks.items():
        position = np.ravel(data.varmap[name]).astype(int)
        out[position > 0] = block[position[position > 0] - 1]
    return out


def _about(fit: Tables, numbers: pd.Index) -> dict[str, Any]:
    """Plain arrays and text, which every release of anndata can write."""
    tables = {name: getattr(fit, name) for name in ("correlations", "components")}
    tables["variance_explained"] = fit.variance_explained.reset_index()
    params = {key: fit._settings[key] for key in ("version", "model", "method", "seed")}
    params |= {"level": fit.level, "views": fit.view_names, "covariates": fit.covariate_names}
    return {"params": params, "n_shared": fit.n_shared, "numbers": numbers.to_numpy(int)} | {
        name: table.astype({c: object for c in table if table[c].dtype.kind not in "fiub"})
        for name, table in tables.items()
    }
