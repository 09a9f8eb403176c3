"""Rules that say when a series has a row, and finding them. Dates are days since 1970."""

import warnings
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np
import pandas as pd
from pandas.errors import PerformanceWarning

from workbench.core.arrays import Array
from workbench.core.dates import dates_to_days
from workbench.reading.calendars.civil import (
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

# Even steps
_WOBBLE = 0.3
"""Of a step: rounding moves a row this far, and so do months of unequal length."""
_NEARLY_ALL_STEPS = 0.95
_SINGLE_STEP = (0.6, 1.6)
"""Of a guess: the distances that count as one step."""
_MOST_STEPS = 0.7
_JITTER_RATIO = 100
"""A step of so many seconds, or milliseconds, is rounded to whole ones."""
_EXACT = 1e-6
_NEARLY_EXACT = 0.02
_MAX_DECIMALS = 9
_RECENT_STEPS = 24
_CLOCK_UNITS = (SECONDS_A_DAY, 3600, 60, 1, 1e-3)

# Months and years
_RECENT = 120
_MOSTLY = 0.6
"""Holidays move some business days."""
_NEARLY_ALL = 0.9
_MAX_A_MONTH = 4
_WIDEST_SPREAD = 6
"""Days within which "the middle of the month" and the like may fall."""
_LAST_DAY = 31
_PANDAS_DAYS = 100_000
"""From 1970: pandas' rules for a month's nth weekday reach no further."""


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


def _regular_step(x: Array) -> float | None:
    """The step of which nearly all distances are multiples."""
    distances = np.diff(x)
    shortest, longest = _SINGLE_STEP
    for guess in (np.median(distances), np.quantile(distances, 0.05, method="lower")):
        single = distances[(distances > shortest * guess) & (distances < longest * guess)]
        if not len(single):
            continue
        counts = np.rint(distances / single.mean())
        fits = (np.abs(distances / single.mean() - counts) < _WOBBLE) & (counts > 0)
        if fits.mean() >= _NEARLY_ALL_STEPS:
            is_exact = np.ptp(single) < _EXACT * guess
            return float(single.mean() if is_exact else distances[fits].sum() / counts[fits].sum())
    return None


def _decimals(x: Array) -> int | None:
    """The fewest with which the numbers could have been written."""
    recent = x[-1000:]
    slack = 4 * np.spacing(np.abs(recent).max())
    for decimals in range(_MAX_DECIMALS + 1):
        if np.abs(recent.round(decimals) - recent).max() <= slack < 10.0**-decimals / 100:
            return decimals
    return None


def even_numbers(x: Array) -> Even:
    step, decimals = _regular_step(x), _decimals(x)
    if step is None:
        median = float(np.quantile(np.diff(x), 0.5, method="lower"))
        near = np.diff(x)[np.abs(np.diff(x) / median - 1) < _WOBBLE]
        is_monthly = len(near) > _MOST_STEPS * len(x) and abs(12 * near.mean() - 1) < _NEARLY_EXACT
        if is_monthly and decimals is not None:  # decimal years, with some rows out of step
            return Even(1 / 12, x[-1], max(decimals, 4))
        return Even(median, x[-1], decimals)
    counts = np.diff(x) / step
    if np.abs(counts - np.rint(counts)).max() < _EXACT:
        return Even(step if decimals is None else round(step, decimals), x[-1], decimals)
    # Rounded decimal years wobble about twelfths, or some other whole fraction.
    drift = abs(step * round(1 / step) - 1) * np.ptp(x)
    if step < 1 and drift <= _WOBBLE * step:
        step = 1 / round(1 / step)
    behind = x[-_RECENT_STEPS:] - x[-1]
    origin = x[-1] + np.mean(behind - step * np.rint(behind / step))
    if decimals is not None:
        decimals = max(decimals, int(np.ceil(-np.log10(step))) + 2)
    return Even(step, float(origin), decimals)


def even_dates(x: Array) -> Even:
    """In whole days, hours, minutes or seconds, if the series itself moves in those."""
    distances = np.round(np.diff(x) * SECONDS_A_DAY, 3)
    usual = _regular_step(x)
    seconds = (usual or np.median(np.diff(x))) * SECONDS_A_DAY
    for unit in _CLOCK_UNITS:
        moves_in_unit = (distances % unit == 0).mean() >= _NEARLY_ALL_STEPS
        is_jitter = unit <= 1 and seconds >= _JITTER_RATIO * unit
        if moves_in_unit or is_jitter:
            seconds = max(round(seconds / unit), 1) * unit
            break
    step = seconds / SECONDS_A_DAY
    # The last row may be a day early for a holiday; the rows before it show the rhythm.
    behind = x[-_RECENT_STEPS:] - x[-1]
    slips = behind - step * np.rint(behind / step)
    slip = np.quantile(slips, 0.5, method="lower")
    is_agreed = usual and np.isclose(slips, slip, rtol=0, atol=1e-3 * step).mean() > _MOST_STEPS
    return Even(step, float(x[-1] + slip if is_agreed else x[-1]))


def _mode(values: Array) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def _split_time(x: Array) -> tuple[Array, float]:
    """The dates, and the usual time of day."""
    days, seconds = np.divmod(np.rint(x * SECONDS_A_DAY).astype(np.int64), SECONDS_A_DAY)
    return days, _mode(seconds[-12:]) / SECONDS_A_DAY


def _even_share(days: Array) -> float:
    steps = np.diff(days)
    return float((steps % max(_mode(steps), 1) == 0).mean())


def _single_anchor(days: Array, months: Array) -> tuple[tuple[Anchor, ...], float]:
    """The rule that the most rows follow, and their share."""
    day_of_month = days - anchored(months, 1).astype(int) + 1
    anchors: list[Anchor] = [_LAST_DAY, _mode(day_of_month)]
    for anchor in anchors:  # the usual case, and pandas' rules are slow
        if (anchored(months, anchor) == days).all():
            return (anchor,), 1.0
    anchors += [pd.offsets.BMonthEnd(), pd.offsets.BMonthBegin()]
    if np.abs(days).max() < _PANDAS_DAYS:
        usual = _mode(weekday(days))
        anchors.append(pd.offsets.LastWeekOfMonth(weekday=usual))
        anchors += [pd.offsets.WeekOfMonth(week=week, weekday=usual) for week in range(4)]
    shares = [(anchored(months, anchor) == days).mean() for anchor in anchors]
    if max(shares) < _MOSTLY and np.ptp(day_of_month) <= _WIDEST_SPREAD:
        return (int(np.median(day_of_month)),), _MOSTLY
    return (anchors[int(np.argmax(shares))],), max(shares)


def _several_anchors(days: Array, months: Array) -> tuple[tuple[Anchor, ...], float]:
    """Such as the 1st and the 15th."""
    dates = to_index(days)
    day_of_month = np.where(dates.is_month_end, _LAST_DAY, dates.day)
    counts = np.bincount(day_of_month)
    usual = np.flatnonzero(counts >= _MOSTLY * len(np.unique(months)))
    share = counts[usual].sum() / len(days)
    return tuple(usual.tolist()), share if share >= _NEARLY_ALL else 0.0


def monthly_schedule(x: Array) -> Monthly | None:
    days, time_of_day = _split_time(x[-_RECENT:])
    months = month_count(days)
    distinct, rows_a_month = np.unique(months, return_counts=True)
    if len(distinct) < 3 or _mode(rows_a_month) > _MAX_A_MONTH or not np.diff(days).all():
        return None
    find = _single_anchor if _mode(rows_a_month) == 1 else _several_anchors
    anchors, share = find(days, months)
    if share < max(_MOSTLY, _even_share(days)):
        return None
    months_apart = _mode(np.diff(distinct))
    phase = _mode(distinct % months_apart)
    if (distinct % months_apart == phase).mean() < _NEARLY_ALL:
        months_apart = 1
    return Monthly(months_apart, phase, anchors, time_of_day)


def yearly_schedule(x: Array) -> Yearly | None:
    if not 1.5 < np.median(np.diff(x)) < _LAST_DAY:
        return None
    days, time_of_day = _split_time(x)
    step, day_of_year = _mode(np.diff(days)), to_index(days).day_of_year.to_numpy()
    if step < 2 or _even_share(days) == 1 or np.ptp(day_of_year % step):
        return None
    return Yearly(range(day_of_year.min(), day_of_year.max() + 1, step), time_of_day)
