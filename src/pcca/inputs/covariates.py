"""Covariates as numbers: categories become indicator columns, the same way for new data."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pcca.errors import InputError, listed
from pcca.inputs import formulas

MAX_COVARIATE_COLUMNS = 2000
_NUMBER = re.compile(r"[-+\u2212<>]?\s*(\d[\d\s.,']*|[.,]\d+)([eE][-+]?\d+)?\s*%?")


@dataclass(frozen=True)
class Encoding:
    """Which columns are read, the levels of the categorical ones, and the names that come out.

    Each category's first level is its reference, and gets no column.
    """

    columns: list[str] = field(default_factory=list)
    levels: dict[str, list[str]] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    formula: dict[str, Any] | None = None

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """The encoded rows of a frame; NaN where a covariate is missing."""
        if absent := [column for column in self.columns if column not in frame]:
            raise InputError(f"the fit needs the covariates {listed(absent)}; pass them too")
        clean = _cleaned(frame, self.columns, self.levels)
        complete = clean.notna().all(axis=1).to_numpy()
        if self.formula is not None:
            out = np.full((len(frame), len(self.names)), np.nan)
            if complete.any():
                out[complete] = formulas.apply(self.formula, clean[complete], self.names)
            return out
        blocks = [np.empty((len(frame), 0))]
        for column in self.columns:
            if column in self.levels:
                codes = clean[column].cat.codes.to_numpy()[:, None]
                blocks.append(codes == np.arange(1, len(self.levels[column])))
            else:
                blocks.append(clean[column].to_numpy()[:, None])
        out = np.concatenate(blocks, axis=1, dtype=np.float64)
        out[~complete] = np.nan
        return out

    def positions(self) -> dict[str, range]:
        """Each covariate's columns among the encoded ones, where there is no formula."""
        widths = [len(self.levels[name]) - 1 if name in self.levels else 1 for name in self.columns]
        edges = np.cumsum([0, *widths]).tolist()
        return {name: range(*edges[j : j + 2]) for j, name in enumerate(self.columns) if widths[j]}

    def decode(self, encoded: np.ndarray) -> pd.DataFrame:
        """Indicator columns as categories again. A formula's terms stay as they are."""
        frame = pd.DataFrame(encoded, columns=self.names)
        if self.formula is not None:
            return frame
        out = {}
        for name in self.columns:
            if levels := self.levels.get(name):
                indicators = frame[[f"{name}[{level}]" for level in levels[1:]]].to_numpy(int)
                out[name] = pd.Categorical.from_codes(
                    indicators @ np.arange(1, len(levels)), levels
                )
            else:
                out[name] = frame[name]
        return pd.DataFrame(out, frame.index)


def wanted(frame: pd.DataFrame, formula: str | None) -> list[str]:
    """The columns that the fit reads."""
    return list(frame.columns) if formula is None else formulas.variables(formula, frame.columns)


def complete_rows(frame: pd.DataFrame, whole: bool = True) -> np.ndarray:
    """Rows with every covariate. Blank text counts as missing. A mere chunk may have none."""
    complete = np.ones(len(frame), bool)
    for name, column in frame.items():
        present = column.notna() if _is_numeric(column, name) else _categories(column).notna()
        if whole and len(column) and not present.any():
            raise InputError(f"covariate {name!r} is empty in every row; leave it out")
        complete &= np.asarray(present)
    return complete


def learn(frame: pd.DataFrame, formula: str | None) -> Encoding:
    """The encoding of complete training rows."""
    columns = list(frame.columns)
    levels = {c: levels_of(frame[c], c) for c in columns if not _is_numeric(frame[c], c)}
    encoding = plain(columns, levels)
    if formula is None:
        return encoding
    clean = _cleaned(frame, columns, levels)
    _check_width(formulas.least_width(formula, clean), " or more in the formula")
    state, names = formulas.learn(formula, clean)
    _check_width(len(names), " in the formula")
    return Encoding(columns, levels, names, state)


def plain(columns: list[str], levels: dict[str, list[str]]) -> Encoding:
    """The encoding without a formula."""
    names: list[str] = []
    for c in columns:
        names += [f"{c}[{level}]" for level in levels[c][1:]] if c in levels else [c]
    most = sorted(levels, key=lambda c: -len(levels[c]))[:1]
    _check_width(len(names), "".join(f" ({c!r} has {len(levels[c]):,} categories)" for c in most))
    return Encoding(columns, levels, names)


def _check_width(width: int, cause: str) -> None:
    if width > MAX_COVARIATE_COLUMNS:
        raise InputError(
            f"the covariates make {width:,} columns{cause}, and the limit is "
            f"{MAX_COVARIATE_COLUMNS:,}; leave out ids and merge rare categories"
        )


def levels_of(column: pd.Series, name: str) -> list[str]:
    """The categories that occur. Text is refused where it may not be meant as categories."""
    levels = list(_categories(column).remove_unused_categories().categories)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return levels
    remedy = "or declare the column categorical (astype('category'), or --categorical)"
    numbers = [level for level in levels if _NUMBER.fullmatch(level)]
    if numbers:
        odd = [level for level in levels if np.isnan(pd.to_numeric(level, errors="coerce"))]
        raise InputError(
            f"covariate {name!r} holds numbers as text, such as {listed(numbers, 2)}"
            + (f", and {listed(odd, 3)} cannot be read as a number" if odd else "")
            + f"; make every cell a number or empty, {remedy}"
        )
    folded = Counter(map(_folded, levels))
    if alike := [level for level in levels if folded[_folded(level)] > 1]:
        raise InputError(
            f"covariate {name!r} has categories that differ only in letter case or form "
            f"({listed(alike)}); spell them alike, {remedy}"
        )
    return levels


def _folded(level: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", level).casefold().rstrip(".").split())


def lone_levels(frame: pd.DataFrame, encoding: Encoding) -> tuple[str, ...]:
    """A note on categories with one row. They are often typing errors, and that row is lost."""
    counts = {name: _categories(frame[name]).value_counts() for name in encoding.levels}
    lone = [f"{name}: {level}" for name, own in counts.items() for level in own.index[own == 1]]
    return (f"Only one row each has the categories {listed(lone)}; check them.",) if lone else ()


def declared_levels(column: pd.Series) -> list[str]:
    """All of a categorical column's levels, used or not."""
    return list(_categories(column).categories)


def _is_numeric(column: pd.Series, name: object) -> bool:
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind.startswith(("date", "time", "period", "complex")):
        raise InputError(
            f"covariate {name!r} holds {kind} values; convert them to numbers (days since a "
            "start, say) or to categories"
        )
    return kind in ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")


def _label(value: object) -> str:
    """1, 1.0 and ' 1' name the same category."""
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return f"{value:.0f}" if whole else unicodedata.normalize("NFC", str(value).strip())


def _categories(column: pd.Series) -> pd.Categorical:
    """As text categories, in the user's order if there is one and sorted otherwise."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, labels = column.cat.codes.to_numpy(), list(map(_label, column.cat.categories))
        order = list(dict.fromkeys(labels))
    else:
        codes, values = pd.factorize(column)
        labels = list(map(_label, values))
        order = sorted(set(labels))
    levels = pd.Index([label for label in order if label], dtype=object)
    return pd.Categorical.from_codes(np.append(levels.get_indexer(labels), -1)[codes], levels)


def _cleaned(frame: pd.DataFrame, columns: list[str], levels: dict[str, list[str]]) -> pd.DataFrame:
    """Floats, and categories with the training levels."""
    out: dict[str, Any] = {}
    for name in columns:
        if name in levels:
            found = _categories(frame[name]).remove_unused_categories()
            if unseen := sorted(set(found.categories) - set(levels[name])):
                raise InputError(
                    f"covariate {name!r} has the category {listed(unseen)}, which the fit never "
                    f"saw; it knows {listed(levels[name])}. Recode those rows, or refit with them"
                )
            out[name] = found.set_categories(levels[name])
            continue
        try:
            out[name] = frame[name].to_numpy(np.float64, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise InputError(f"covariate {name!r} must hold numbers: {error}") from None
        if np.isinf(out[name]).any():
            raise InputError(f"covariate {name!r} holds an infinity; correct or empty that cell")
    return pd.DataFrame(out, index=pd.RangeIndex(len(frame)), copy=False)
