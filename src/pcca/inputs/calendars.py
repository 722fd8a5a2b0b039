"""Times on a calendar whose steps are even to people, though not in seconds."""

import numpy as np
import pandas as pd

_DAY = 86_400
_MONTH = 365.2425 / 12 * _DAY
_MONTH_SLACK = 5 * _DAY  # February, and a month's last business day, are off by less
_DAY_SLACK = 2 * 3600  # summer time
_FEWEST_WEEKS = 3  # before the same days off each week are a rule
_YEARS = (1800, 2200)  # outside which six or eight digits are no date


def as_dates(column: pd.Series) -> pd.Series:
    """Dates for numbers that are all YYYYMM or all YYYYMMDD; anything else as it is."""
    if column.dtype.kind not in "iuf" or (column % 1).any():
        return column
    for form, scale in (("%Y%m", 100), ("%Y%m%d", 10_000)):
        if (column // scale).between(*_YEARS).all():
            dates = pd.to_datetime(column.astype(int).astype(str), format=form, errors="coerce")
            return dates if dates.notna().all() else column
    return column


def steps(seconds: np.ndarray) -> np.ndarray:
    """Seconds since the first, as months or working days if they keep to those."""
    distinct = np.unique(seconds)
    if len(distinct) < 3:
        return seconds
    if _keeps_to(distinct, _MONTH, _MONTH_SLACK):
        return np.rint(seconds / _MONTH)
    if not _keeps_to(distinct, _DAY, _DAY_SLACK):
        return seconds
    days = np.rint(seconds / _DAY).astype(int)
    worked = np.bincount(days % 7, minlength=7) > 0
    if worked.sum() < 5 or days.max() < 7 * _FEWEST_WEEKS:
        return days.astype(float)
    return (days // 7 * worked.sum() + np.cumsum(worked)[days % 7] - 1).astype(float)


def _keeps_to(distinct: np.ndarray, unit: float, slack: float) -> bool:
    whole = np.rint(distinct / unit)
    return bool(np.all(np.diff(whole) > 0) and np.abs(distinct - whole * unit).max() <= slack)
