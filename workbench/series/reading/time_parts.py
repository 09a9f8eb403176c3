"""The parts that a time may be spread over, and how each refines the time so far."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.series.calendars.civil import (
    MINUTES_A_DAY,
    MONTH_NAME,
    MONTHS,
    SECONDS_A_DAY,
    from_parts,
    from_week,
    to_index,
)
from workbench.series.reading.clocks import clock_days
from workbench.series.reading.roles import words
from workbench.series.reading.table import CLOCK, NUMBER, TEXT

YEAR, MONTH, DAY, HOUR, MINUTE, INSTANT = "year", "month", "day", "hour", "minute", "instant"
YEAR_HEADING = re.compile(r"(\w+ )?(year|yr)|yy(yy)?|jahr|ann[ée]e|a[ñn]o|anno")
_INITIALS = "".join(month[0] for month in MONTHS)
_MONTH_OF_LABEL = {
    **{(_INITIALS * 2)[first : first + 3]: (first + 1) % 12 + 1 for first in range(12)},  # DJF
    **{"winter": 1, "spring": 4, "summer": 7, "autumn": 10, "fall": 10},
    **{f"{q}{n}": 3 * n - 2 for n in range(1, 5) for q in ("q", "q0", "qtr", "quarter")},
    **{f"m{month:02}": month for month in range(1, 13)},
}


@dataclass(frozen=True)
class Part:
    name: str
    within: str
    """The unit that the time so far must count in."""
    unit: str
    """The unit that it counts in with this part."""
    kind: str
    heading: str
    """A pattern for its heading's words."""
    refine: Callable[[Array, Array], Array]
    """From the time so far and this column's values, to days. NaN where they name no time."""
    reaches: float = 0
    """With no such heading, the values must reach this; smaller ones could be another part's."""

    def is_headed(self, heading: str) -> bool:
        return bool(re.fullmatch(self.heading, " ".join(words(heading))))


def _between(values: Array, low: float, high: float, *, whole: bool = True) -> Array:
    valid = (values >= low) & (values <= high)
    return np.where(valid & (values % 1 == 0) if whole else valid, values, np.nan)


def _years(days: Array) -> Array:
    return to_index(days).year.to_numpy(float)


def _month_of(label: str) -> float:
    label = re.sub(r"[ .]", "", label.lower())
    if re.fullmatch(MONTH_NAME, label):
        return MONTHS.index(label[:3]) + 1
    return _MONTH_OF_LABEL.get(label, np.nan)


def _in_month(year: Array, month: Array) -> Array:
    """A year that starts late, with spring or October, runs on into the next."""
    rows = pd.DataFrame({"year": year, "month": month}).dropna().drop_duplicates()
    turns = (rows["month"].diff() < 0) & (rows["year"].diff() == 0)
    starts = rows["month"][rows["year"].diff() == 1]
    is_late = 0 < turns.sum() <= rows["year"].nunique() and starts.nunique() == 1
    if is_late:
        year = np.where(month < starts.iloc[0], year + 1, year)
    return from_parts(year, month, 1)


def _month(start: Array, months: Array) -> Array:
    return _in_month(_years(start), _between(months, 1, 12))


def _named_month(start: Array, labels: Array) -> Array:
    """A season counts as its middle month, and a quarter as its first."""
    codes, distinct = pd.factorize(labels)
    return _month(start, np.array([_month_of(label) for label in distinct], float)[codes])


def _quarter(start: Array, quarters: Array) -> Array:
    return _month(start, 3 * _between(quarters, 1, 4) - 2)


def _week(start: Array, weeks: Array) -> Array:
    mondays = from_week(_years(start), _between(weeks, 0, 53))
    # Weeks need not be ISO's. A 53rd that ISO lacks would land on the next year's first.
    collides = (weeks == 53) & (mondays == from_week(_years(start) + 1, np.ones(len(weeks))))
    return np.where(collides, mondays - 3, mondays)


def _day_of_year(start: Array, days: Array) -> Array:
    days = _between(days, 0, 367, whole=False)
    first_day = 1 if np.nanmin(days, initial=1) >= 1 else 0
    return start + days - first_day


def _day(start: Array, days: Array) -> Array:
    dates = to_index(start)
    return from_parts(_years(start), dates.month.to_numpy(float), _between(days, 1, 31))


def _clock(start: Array, cells: Array) -> Array:
    return start + _between(clock_days(cells), 0, 1, whole=False)


def _hour(start: Array, hours: Array) -> Array:
    return start + _between(hours, 0, 24, whole=False) / 24


def _whole_hour(start: Array, hours: Array) -> Array:
    return start + _between(hours, 0, 24) / 24


def _packed_clock(start: Array, hhmm: Array) -> Array:
    if np.nanmax(hhmm, initial=0) < 100:  # bare hours would pass for minutes
        return np.full(len(start), np.nan)
    minutes = 60 * _between(hhmm // 100, 0, 24) + _between(hhmm % 100, 0, 59)
    return start + minutes / MINUTES_A_DAY


def _half_hour(start: Array, periods: Array) -> Array:
    return start + (_between(periods, 1, 50) - 1) / 48


def _minute(start: Array, minutes: Array) -> Array:
    return start + _between(minutes, 0, 59) / MINUTES_A_DAY


def _second(start: Array, seconds: Array) -> Array:
    return start + _between(seconds, 0, 60, whole=False) / SECONDS_A_DAY


_MONTH = r"mo|mon|mn|mm|mth|month|monat|mois|mes|month (of year|number|no)"
_DAY = r"day|dd|dy|da|tag|jour|d[ií]a|day of month"
_DAY_OF_YEAR = (
    r"doy|ddd|[yj]day|day|julian( day)?|day ?(of )?(the )?year|day_of_year|day (number|no)"
)
_HOUR = r"hour( \w+)*|hr( \w+)?|hh|he|stunde|heure|hora"
_ANY_TIME = r"(\w+ )*(time|zeit|uhrzeit)( \w+)*|hhmm|hrmn|" + _HOUR
PARTS = (
    Part("month", YEAR, MONTH, NUMBER, _MONTH, _month, reaches=5),
    Part("month or season", YEAR, MONTH, TEXT, _MONTH, _named_month),
    Part("day of the year", YEAR, DAY, NUMBER, _DAY_OF_YEAR, _day_of_year, reaches=54),
    Part("week", YEAR, INSTANT, NUMBER, r"(\w+ )?week( \w+)?|wk|woche", _week, reaches=13),
    Part("quarter", YEAR, INSTANT, NUMBER, r"quarter|qtr|q|quartal|trimestre", _quarter, reaches=4),
    Part("day", MONTH, DAY, NUMBER, _DAY, _day, reaches=13),
    Part("time of day", DAY, INSTANT, CLOCK, _ANY_TIME, _clock),
    Part("hour", DAY, HOUR, NUMBER, _HOUR, _hour, reaches=12),
    Part("hour", DAY, HOUR, NUMBER, _ANY_TIME, _whole_hour),
    Part("hour and minute", DAY, INSTANT, NUMBER, _ANY_TIME, _packed_clock, reaches=100),
    Part("half hour", DAY, INSTANT, NUMBER, r"(settlement|trading) period", _half_hour, reaches=46),
    Part("minute", HOUR, MINUTE, NUMBER, r"minute|min|mn|mi|mm", _minute, reaches=30),
    Part("second", MINUTE, INSTANT, NUMBER, r"second|sec|ss", _second, reaches=30),
)
