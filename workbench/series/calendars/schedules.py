"""Rules that say when a series has a row. Dates are days since 1970."""

import warnings
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np
import pandas as pd
from pandas.errors import PerformanceWarning

from workbench.core.arrays import Array
from workbench.core.dates import dates_to_days
from workbench.series.calendars.civil import (
    DAYS_A_MONTH,
    DAYS_A_YEAR,
    ONE_MONTH,
    SECONDS_A_DAY,
    from_parts,
    to_dates,
    to_index,
    weekday,
)

Anchor: TypeAlias = int | pd.offsets.BaseOffset
"""A day of the month (a shorter month takes its last), or a rule such as the last business day."""


class Schedule(Protocol):
    @property
    def step(self) -> float:
        """The mean distance between points."""

    def around(self, low: float, high: float) -> Array:
        """Ascending: every point from `low` to `high`, and perhaps some beyond."""


@dataclass(frozen=True)
class Even:
    step: float
    origin: float
    decimals: int | None = None
    """To which points are rounded, so that they read like the series' own."""

    def tidied(self, points: Array) -> Array:
        return points if self.decimals is None else points.round(self.decimals)

    def around(self, low: float, high: float) -> Array:
        first, last = (round((edge - self.origin) / self.step) for edge in (low, high))
        return self.tidied(self.origin + self.step * np.arange(first, last + 1))


@dataclass(frozen=True, eq=False)
class Weekly:
    """Such as weekdays, or opening hours."""

    seconds: tuple[Array, ...]
    """For each day from Monday, the times at which it has a row; none if it is closed."""

    @property
    def step(self) -> float:
        return 7 / sum(map(len, self.seconds))

    def around(self, low: float, high: float) -> Array:
        days = np.arange(np.floor(low), np.floor(high) + 1)
        by_weekday = [
            (days[weekday(days) == number, None] + seconds / SECONDS_A_DAY).ravel()
            for number, seconds in enumerate(self.seconds)
        ]
        return np.sort(np.concatenate(by_weekday))


def anchored(months: Array, anchor: Anchor) -> Array:
    """The day on which `anchor` falls in each of `months`, which count from January 1970."""
    starts = months.astype("datetime64[M]")
    if isinstance(anchor, int):
        return np.minimum(dates_to_days(starts) + anchor, dates_to_days(starts + ONE_MONTH)) - 1
    with warnings.catch_warnings(action="ignore", category=PerformanceWarning):
        return dates_to_days(
            pd.DatetimeIndex(starts.astype("datetime64[s]")) - pd.offsets.Day() + anchor
        )


def month_count(days: Array) -> Array:
    """Months since January 1970."""
    return to_dates(days).astype("datetime64[M]").astype(np.int64)


@dataclass(frozen=True)
class Monthly:
    """Months, quarters or years, or a few days of each month."""

    months_apart: int
    a_month: int
    """Any that has a row, counted from January 1970."""
    anchors: tuple[Anchor, ...]
    time_of_day: float

    @property
    def step(self) -> float:
        return DAYS_A_MONTH * self.months_apart / len(self.anchors)

    def around(self, low: float, high: float) -> Array:
        first, last = month_count(np.array([low, high]))
        first -= (first - self.a_month) % self.months_apart
        months = np.arange(first, last + 1, self.months_apart)
        days = [anchored(months, anchor) for anchor in self.anchors]
        return np.unique(days) + self.time_of_day


@dataclass(frozen=True)
class Yearly:
    """Steps that start afresh each year, as a satellite's 16-day composites do."""

    days_of_year: range
    time_of_day: float

    @property
    def step(self) -> float:
        return DAYS_A_YEAR / len(self.days_of_year)

    def around(self, low: float, high: float) -> Array:
        first, last = to_index(np.array([low, high])).year
        new_years = from_parts(np.arange(first, last + 1), 1, 1)
        return np.unique(new_years[:, None] + np.array(self.days_of_year) - 1) + self.time_of_day
