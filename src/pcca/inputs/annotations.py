"""Covariates, groups and times that lie in the `obs` of AnnData and MuData."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from pcca.errors import InputError, listed
from pcca.inputs import formulas
from pcca.inputs.tables import comes_from, named_views


def _by_name(views: Any) -> dict[str, list[pd.Series]]:
    """A MuData's own columns win. A view's go by their name, and by 'view:name'."""
    found: dict[str, list[pd.Series]] = {}
    for view, data in named_views(views).items():
        for name, column in data.obs.items() if comes_from(data, "anndata") else ():
            found.setdefault(str(name), []).append(column)
            found[f"{view}:{name}"] = [column]
    if comes_from(views, "mudata"):
        found |= {str(name): [column] for name, column in views.obs.items()}
    return found


def _merged(name: str, parts: list[pd.Series]) -> pd.Series:
    if len(parts) == 1:
        return parts[0]
    whole = pd.concat([part.dropna() for part in parts])
    first = whole[~whole.index.duplicated()]
    if (whole.to_numpy() != first[whole.index].to_numpy()).any():
        raise InputError(f"the views' obs disagree on {name!r}; say whose, as in 'view:{name}'")
    return first.astype("category") if parts[0].dtype == "category" else first


def covariates(
    views: Any, given: Any, formula: str | None = None, default: Iterable[str] = ()
) -> Any:
    """A table of the columns of `obs` that are named, or else what was given."""
    if not (found := _by_name(views)):
        return given
    names = [given] if isinstance(given, str) else given
    if given is None:
        names = formulas.variables(formula, found) if formula else list(default)
    if not (isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names)):
        return given
    if absent := [name for name in names if name not in found]:
        if len(set(names)) < len(names):  # a category for each row
            return given
        raise InputError(f"obs has no column {listed(absent)}; it has {listed(found, 12)}")
    return pd.concat({name: _merged(name, found[name]) for name in names}, axis=1)


def column(views: Any, given: Any, taken: Iterable[object]) -> Any:
    """The column of `obs` that is named, unless the name is `taken`; or else what was given."""
    if not isinstance(given, str) or given in taken or given not in (found := _by_name(views)):
        return given
    return _merged(given, found[given])
