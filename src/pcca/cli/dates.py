"""A file's column of times."""

import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from pcca.errors import InputError, listed


def times(column: pd.Series, date_format: str | None) -> pd.Series:
    """Numbers as they are. Dates that could be read two ways are refused."""
    if column.dtype.kind in "iufM" and not date_format:
        return column
    if column.isna().any():
        raise InputError(f"some rows have no {column.name!r}; give them a time or remove them")
    text = column.map("{:.0f}".format) if column.dtype.kind == "f" else column.astype(str)
    guesses = [date_format] if date_format else ["ISO8601", *_likely_formats(text.iloc[0])]
    readings = [pd.to_datetime(text, format=guess, errors="coerce", utc=True) for guess in guesses]
    unread = text[max(readings, key=pd.Series.count).isna()]
    readings = [reading for reading in readings if reading.notna().all()]
    iso = text.str.match(r"\d{4}\D").all()
    if not readings or not (iso or all(reading.equals(readings[0]) for reading in readings)):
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


def _likely_formats(example: str) -> list[str]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # that the example contradicts `dayfirst`
        guesses = [guess_datetime_format(example, dayfirst=first) for first in (False, True)]
    return [guess for guess in guesses if guess]
