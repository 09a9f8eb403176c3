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
    """The Monday of an ISO week; NaN for a number such as 99, which stands for an unknown week."""
    january_4 = from_parts(np.array([year, year + 1]), 1, 4)  # always in week 1
    first, next_first = january_4 - weekday(january_4)
    mondays = np.where((week >= 0) & (week <= 53), first + 7 * (week - 1), np.nan)
    # Weeks need not be ISO's. A 53rd that ISO lacks would land on the next year's first.
    return np.where(mondays == next_first, mondays - 3, mondays)


def full_years(year: Array) -> Array:
    """Two-digit years, placed so that the widest unused stretch of a century is left out."""
    short = year < 100
    if not short.any():
        return year
    used = np.unique(year[short])
    last = used[np.argmax(np.diff(used, append=used[0] + 100))]
    latest = last + (2000 if last < _PIVOT_YEAR else 1900)
    return np.where(short, latest - (last - year) % 100, year)
