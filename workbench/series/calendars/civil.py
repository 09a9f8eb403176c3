"""Years, months and days to days since 1970, and back."""

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.core.dates import dates_to_days

ONE_MONTH = np.timedelta64(1, "M")
SECONDS_A_DAY = 86_400
MINUTES_A_DAY = 1440
DAYS_A_YEAR = 365.25
DAYS_A_MONTH = DAYS_A_YEAR / 12
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH_NAME = (
    r"jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|"
    r"sep(?:t(?:ember)?)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_THURSDAY = 3
"""1 January 1970, counting from Monday."""
_PIVOT_YEAR = 50
"""A series that ends in a two-digit year under this ends in the 2000s."""


def to_dates(days: Array) -> Array:
    """NumPy datetimes, to the millisecond."""
    return np.rint(days * (SECONDS_A_DAY * 1000)).astype("datetime64[ms]")


def to_index(days: Array) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(to_dates(days))


def weekday(days: Array) -> Array:
    """From 0 on Mondays."""
    return (days + _THURSDAY) % 7


def from_parts(year: Array, month: Array | int, day: Array | int) -> Array:
    """NaN where the parts name no date."""
    valid = (np.abs(year) < 1e4) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(int).astype("datetime64[M]")
    days = dates_to_days(months) + day - 1
    return np.where(valid & (days < dates_to_days(months + ONE_MONTH)), days, np.nan)


def from_week(year: Array, week: Array) -> Array:
    """The Monday of an ISO week."""
    january_4 = from_parts(year, 1, 4)  # always in week 1
    return january_4 - weekday(january_4) + 7 * (week - 1)


def month_numbers(cells: pd.Series) -> Array:
    """From names or numbers."""
    names = cells.str.lower().str[:3].map({name: i + 1 for i, name in enumerate(MONTHS)})
    return names.astype(float).fillna(pd.to_numeric(cells, errors="coerce")).to_numpy(float)


def full_years(year: Array) -> Array:
    """Two-digit years, placed so that the widest unused stretch of a century is left out."""
    short = year < 100
    if not short.any():
        return year
    used = np.unique(year[short])
    last = used[np.argmax(np.diff(used, append=used[0] + 100))]
    latest = last + (2000 if last < _PIVOT_YEAR else 1900)
    return np.where(short, latest - (last - year) % 100, year)
