"""Dates as people write them, in a file's column of times or as the rows' labels."""

import re
import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from pcca.errors import InputError, listed

_QUARTER = re.compile(r"\d{4}-?Q[1-4]", re.I)
# A year and a month at least. Digits alone are far more often a sample's number.
_DATE_LIKE = re.compile(r"(?=.*(?<!\d)(1[89]|2[01])\d\d(?!\d))\w+[-/., ]+\w.*")


def times(column: pd.Series, date_format: str | None) -> pd.Series:
    """Numbers as they are. Dates that could be read two ways are refused."""
    if column.dtype.kind in "iufM" and not date_format:
        return column
    if column.isna().any():
        raise InputError(f"some rows have no {column.name!r}; give them a time or remove them")
    text = column.map("{:.0f}".format) if column.dtype.kind == "f" else column.astype(str)
    readings, unread = _readings(text, date_format)
    if len(readings) != 1:
        fault = (
            "could have the day or the month first"
            if readings
            else "do not follow one known format"
        )
        shown = (text if readings else unread)[:2]
        raise InputError(
            f"the times in {column.name!r}, such as {listed(shown)}, {fault}; "
            "pass --date-format, such as %d/%m/%Y"
        )
    return readings[0]


def of_labels(labels: pd.Index) -> pd.Series | None:
    """The rows' dates or periods, if every label is one, or has one among its levels."""
    if labels.nlevels > 1:
        levels = (of_labels(labels.get_level_values(at)) for at in range(labels.nlevels))
        dated = [own for own in levels if own is not None and own.nunique() > 1]
        return dated[0] if len(dated) == 1 else None
    column = labels.to_series()
    if labels.inferred_type in ("datetime64", "datetime", "date", "timedelta64", "period"):
        return column
    if labels.inferred_type not in ("string", "categorical") or not len(labels):
        return None
    if _QUARTER.fullmatch(first := str(labels[0])):
        text = column.astype(str)
        return (
            pd.Series(pd.PeriodIndex(text, freq="Q"))
            if text.str.fullmatch(_QUARTER).all()
            else None
        )
    if not (_DATE_LIKE.fullmatch(first) and _likely_formats(first)):
        return None
    readings, _ = _readings(column.astype(str), None)
    if len(readings) > 1:
        raise InputError(
            f"the rows' labels, such as {listed(labels[:2])}, are dates that could have the day or "
            "the month first; convert them with pd.to_datetime (--date-format), or pass time=None "
            "(--independent) if their order does not matter"
        )
    return readings[0] if readings else None


def _readings(text: pd.Series, date_format: str | None) -> tuple[list[pd.Series], pd.Series]:
    """The different ways in which all of it reads as dates, and what the best way leaves unread."""
    guesses = [date_format] if date_format else ["ISO8601", *_likely_formats(text.iloc[0])]
    readings = [pd.to_datetime(text, format=guess, errors="coerce", utc=True) for guess in guesses]
    unread = text[max(readings, key=pd.Series.count).isna()]
    readings = [reading for reading in readings if reading.notna().all()]
    iso = text.str.match(r"\d{4}\D").all()
    alike = iso or all(reading.equals(readings[0]) for reading in readings)
    return readings[:1] if alike else readings, unread


def _likely_formats(example: str) -> list[str]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # that the example contradicts `dayfirst`
        guesses = [guess_datetime_format(example, dayfirst=first) for first in (False, True)]
    return [guess for guess in guesses if guess]
