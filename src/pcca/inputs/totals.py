"""Rows that sum up other rows. A name makes a row suspect, and its numbers must bear that out."""

import re
import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd

_SUMMARY = re.compile(
    r"(?i:((grand|column|overall) |sub-?)?(total|sum|mean|average|avg|median)s?"
    r"|st(an)?d(ard)?\W*dev\w*)[ :.]*"
)
# These are states, countries and first names too, so they count for less.
STATISTIC = re.compile(
    rf"{_SUMMARY.pattern}|(?i:s\.?[de]\.?m?|st(d|andard)?\.? ?(dev|err)\w*|std|var(iance)?"
    r"|min(imum)?|max(imum)?|n|count|cv|range|\d\d%)[ :.]*"
)
_HINT = r"(?:total|sum|mean|average|avg|median|dev|deviation)s?\b"
FOOTER_ROWS = 12  # more than a full set of summary statistics
PROBED = 200  # columns, or rows, that show what kind of row a row is
_ROUNDING = 0.05  # standard deviations by which a rounded summary may be off
_STALE = 0.25  # and a mean from before some rows were added or removed
_FEWEST = 6  # rows, to rule out chance


def find(values: np.ndarray, labels: pd.Series, whole: bool = True) -> list[int]:
    """Their positions. In a piece of a table nothing adds up, so there a name must do."""
    n, labels = len(values), labels.reset_index(drop=True)
    tail = range(max(n - FOOTER_ROWS, 1), n)
    hinted = labels[labels.str.contains(_HINT, case=False)]
    counts = labels[labels.isin([*hinted, *labels[tail.start :]])].value_counts()
    # A label that recurs is a category, such as "average" or "placebo".
    lone = {i: labels[i] for i in [*hinted.index, *tail] if counts[labels[i]] == 1 or not labels[i]}
    named = {i for i, label in lone.items() if _SUMMARY.fullmatch(label)}
    faint = {i for i in tail if STATISTIC.fullmatch(lone.get(i, ""))} - named
    odd = {i for i in tail if i in lone and not re.search(r"\d", lone[i])} - named - faint
    if odd and not labels[: tail.start].str.contains(r"\d").all():
        odd = set()  # where ids are words, a word is no sign
    if not whole:
        found = named
    elif n - len(named | faint) < _FEWEST:
        return []
    else:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore", RuntimeWarning)  # of empty columns
            values = np.asarray(values[:, :PROBED], float)
            found = _sums(values, {*hinted.index, *odd}, tail)
            odd |= {i for i in tail if found and i > max(found) >= tail.start} - named - faint
            found = _statistics(values, found, named, faint, odd)
    # A block of statistics goes as one, however little each name says.
    for i in [*tail, *tail[::-1]]:
        found |= {i} if i in faint and found & {i - 1, i + 1} else set()
    return sorted(found)


def _agrees(row: np.ndarray, value: np.ndarray, spread: np.ndarray, off: float = _ROUNDING) -> bool:
    there = np.isfinite(row) & (spread > 0)
    return there.sum() > 1 and bool(np.mean(abs(row - value)[there] < off * spread[there]) > 0.75)


def _without(values: np.ndarray, start: int, stop: int, rows: Collection[int]) -> np.ndarray:
    inside = [i - start for i in rows if start <= i < stop]
    return np.delete(values[start:stop], inside, 0)


def _sums(values: np.ndarray, named: set[int], tail: range) -> set[int]:
    """Those that total the rows back to the last suspect, on to the next, or all."""
    found: set[int] = set()
    suspects = sorted({0, *named})

    def totals(i: int, start: int, stop: int) -> bool:
        # A sum within the range of a few rows, as of centred data, could be a sample.
        few = _without(values, start, min(stop, start + PROBED), {i, *found})
        if len(few) < (_FEWEST // 2 if i in named else _FEWEST):
            return False
        # Nor does a column without a spread tell: any 1 exceeds a run of zeros.
        if np.mean((abs(values[i]) > np.nanmax(abs(few), 0)) & (np.nanstd(few, 0) > 0)) <= 0.25:
            return False
        rows = _without(values, start, stop, {i, *found})
        return _agrees(values[i], np.nansum(rows, 0), np.nanstd(rows, 0, ddof=1))

    for before, i, after in zip(
        [0, *suspects], suspects, [*suspects[1:], len(values)], strict=False
    ):
        if totals(i, before, i) or totals(i, i, after) or totals(i, i, after + 1):
            found.add(i)
    for i in sorted({0, *tail} - found):
        found |= {i} if totals(i, 0, i if i else len(values)) else set()
    return found


def _statistics(
    values: np.ndarray, found: set[int], named: set[int], faint: set[int], odd: set[int]
) -> set[int]:
    for i in sorted((named | faint | odd) - found):
        stop = i if i >= _FEWEST else len(values)
        rows, row = _without(values, 0, stop, found | named), values[i]
        if len(rows) < _FEWEST:
            continue
        spread, count = np.nanstd(rows, 0, ddof=1), np.isfinite(rows).sum(0)
        mean, low, high = np.nanmean(rows, 0), np.nanmin(rows, 0), np.nanmax(rows, 0)
        known = [mean, spread, spread**2, spread / np.sqrt(count)]
        if i in named or i - 1 in found:  # in discrete data, many a sample equals one of these
            known += [np.nanmedian(rows, 0), low, high, count]
        elif np.all(row[np.isfinite(row)] % 1 == 0):
            known = []
        outside = np.mean(((row < low) | (row > high))[np.isfinite(row)]) > 0.5
        is_last = i >= len(values) - FOOTER_ROWS
        stale = i in named and (outside or (is_last and _agrees(row, mean, spread, _STALE)))
        if stale or any(_agrees(row, value, spread) for value in known):
            found = found | {i}
    return found
