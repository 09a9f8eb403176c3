"""How a series is sampled: what comes next, what is missing, and which periods are likely."""

from dataclasses import dataclass, field, replace

import numpy as np

from workbench.core.arrays import Array
from workbench.core.dates import DAYS
from workbench.core.errors import InputError
from workbench.reading.calendars.axis import YEARS, Axis
from workbench.reading.calendars.civil import DAYS_A_YEAR, SECONDS_A_DAY, to_dates, weekday
from workbench.reading.calendars.closures import closed_keys, date_keys, weekly_schedule
from workbench.reading.calendars.schedules import (
    Even,
    Monthly,
    Schedule,
    Weekly,
    even_dates,
    even_numbers,
    month_count,
    monthly_schedule,
    yearly_schedule,
)
from workbench.reading.limits import MAX_ROWS

HOUR, DAY, WEEK = 1 / 24, 1.0, 7.0
_LONGEST_FOR_CLOSURES = 30 * DAYS_A_YEAR
_LAST_DAY = 2_932_896
"""The end of the year 9999."""
_MIN_SAMPLES = 2
_OFF_STEP = 0.25
"""Of a step: a row that lies farther from an even schedule is not on it."""
_ALWAYS_OPEN = 0.999
"""Of the day or week; short of all, for rounding."""
_LONGEST_MONTH = 31
_FEBRUARY_28, _LEAP_DAY, _MARCH_1 = 228, 229, 301
_LEAP_YEAR = 730 + np.arange(366)
"""The days of 1972."""
_STEPS_SEARCHED = 10_000
"""Enough to reach back across a closed weekend."""
_STRAY_SHARE = 0.02
"""Of the rows: so many may lie off the schedule, each as a step of its own."""


@dataclass(frozen=True, eq=False)
class Calendar:
    axis: Axis
    schedule: Schedule
    end: float
    """The last point that the rows reach, whether or not it has a value."""
    closed_dates: frozenset[int] = field(default=frozenset(), repr=False)
    """In every year; 1225 is 25 December."""

    @classmethod
    def of(cls, x: Array, axis: Axis, blank_x: Array | None = None) -> "Calendar":
        """From the x of rows that have a value, and of those that have none."""
        x = np.unique(x)
        blank_x = np.empty(0) if blank_x is None else blank_x
        if not axis.is_dates:
            even = even_numbers(x)
            return cls(axis, even, _last_point(x, blank_x, even))
        schedule = monthly_schedule(x) or yearly_schedule(x) or weekly_schedule(x) or even_dates(x)
        return cls(axis, schedule, _last_point(x, blank_x, schedule), _closed_dates(x, schedule))

    @property
    def step(self) -> float:
        """The mean distance between points, in x's unit."""
        return self.schedule.step

    @property
    def periods(self) -> tuple[float, ...]:
        """The hour, day, week and year in samples, where each holds two or more; shortest first.

        Weekdays give (5, 260.89), and months (12,). Plain numbers have no likely periods.
        """
        if self.axis.unit not in (DAYS, YEARS):
            return ()
        step = self.step * (DAYS_A_YEAR if self.axis.unit == YEARS else 1)
        samples = {cycle: cycle / step for cycle in (HOUR, DAY, WEEK, DAYS_A_YEAR)}
        if isinstance(self.schedule, Weekly):
            fullest = max(self.schedule.seconds, key=len)
            samples[DAY] = len(fullest)
            samples[HOUR] = 3600 / np.median(np.diff(fullest)) if len(fullest) > 1 else 0
        samples[DAYS_A_YEAR] *= 1 - len(self.closed_dates) / 366
        if self.closed_dates and step > WEEK:
            samples[DAYS_A_YEAR] = round(samples[DAYS_A_YEAR])
        rounded = {round(float(count), 2) for count in samples.values()}
        return tuple(sorted(count for count in rounded if count >= _MIN_SAMPLES))

    @property
    def open_spans(self) -> dict[float, float]:
        """For the day and the week, if it closes for a part of them, the longest open stretch."""
        if not isinstance(self.schedule, Weekly):
            return {}
        spans = {}
        fullest = max(self.schedule.seconds, key=len) / SECONDS_A_DAY
        if len(fullest) > 1:
            spans[DAY] = _open_span(fullest, DAY)
        open_days = np.flatnonzero([len(times) for times in self.schedule.seconds])
        if len(open_days) > 1:
            spans[WEEK] = _open_span(open_days, WEEK)
        return {cycle: span for cycle, span in spans.items() if span < _ALWAYS_OPEN * cycle}

    def _open(self, points: Array) -> Array:
        if self.closed_dates:
            points = points[~np.isin(date_keys(points), list(self.closed_dates))]
        if self.axis.zone and self.step < DAY / 2:
            points = points[~self.axis.zone.is_skipped(points)]
        return points

    def _between(self, low: float, high: float) -> tuple[Array, float]:
        """The schedule's points, and how near a row must be to stand for one."""
        points = self.schedule.around(low, high)
        reach = np.diff(points).min(initial=self.step) / 2
        return points[(points > low + reach) & (points < high + reach)], reach

    def following(self, count: int) -> Array:
        """The `count` points after the last row."""
        if count > MAX_ROWS:
            raise InputError(f"That would be {count:,} new rows; the limit is {MAX_ROWS:,}.")
        ahead = (count + 1) * self.step
        while not (self.axis.is_dates and self.end + ahead > _LAST_DAY):
            points = self._open(self._between(self.end, self.end + ahead)[0])
            if len(points) >= count:
                return points[:count]
            ahead *= 1.5
        raise InputError(f"{count:,} steps would reach too far; dates end with the year 9999.")

    def gaps(self, x: Array) -> Array:
        """The points missing from ascending, distinct `x`, up to the last row."""
        if (total := round((self.end - x[0]) / self.step) - len(x)) > MAX_ROWS:
            raise InputError(f"The gaps hold {total:,} points; the limit is {MAX_ROWS:,}.")
        if isinstance(self.schedule, Even):
            return self._open(_even_gaps(self.schedule, x, self.end, self.axis.is_dates))
        points, reach = self._between(x[0], self.end)
        has_row = np.searchsorted(x, points + reach) > np.searchsorted(x, points - reach)
        return self._open(points[~has_row])

    def steps(self, x: Array, to_end: bool = True) -> Array | None:
        """How many points of the calendar lie between x[0] and each of ascending, distinct `x`.

        With `to_end`, one more entry is for the last row. None if some x is off the calendar.
        """
        rows = np.append(x, self.end) if to_end else x
        if isinstance(self.schedule, Even):
            distances = np.diff(rows, prepend=x[0]) / self.step
            if np.abs(distances - distances.round()).max() > _OFF_STEP:
                return None
            steps = distances.round().cumsum().astype(int)
            if not (self.closed_dates or self.axis.zone):
                return steps if np.diff(steps[: len(x)]).all() else None
        scheduled = self._between(x[0] - self.step, rows[-1] + self.step)[0]
        is_whole = np.array_equal(scheduled[scheduled <= rows[-1]], x)
        points = x if is_whole else np.union1d(x, replace(self, end=float(rows[-1])).gaps(x))
        if len(points) > len(scheduled) + _STRAY_SHARE * len(x) + 1:
            return None
        return np.searchsorted(points, rows + np.diff(points).min(initial=self.step) / 2) - 1


def _last_point(x: Array, blank_x: Array, schedule: Schedule) -> float:
    """Blank rows count while they follow on; one far beyond is a footnote or a placeholder."""
    later = np.unique([x[-1], *blank_x[np.isfinite(blank_x) & (blank_x > x[-1])]])
    is_far = np.diff(later, append=np.inf) > 2 * np.diff(x).max()
    later = later[: is_far.argmax() + 1]
    if len(later) == 1:
        return float(x[-1])
    # Rows may come more often than values do, so that the last lies between two points.
    reach = later[-1] + min(np.median(np.diff(later)), schedule.step) / 2
    points = schedule.around(max(x[-1], reach - _STEPS_SEARCHED * schedule.step), reach)
    return float(points[points < reach].max(initial=x[-1]))


def _open_span(points: Array, cycle: float) -> float:
    distances = np.diff(points, append=points[0] + cycle)
    return float(cycle - distances.max() + distances.min())


def _closed_dates(x: Array, schedule: Schedule) -> frozenset[int]:
    """Fixed holidays, and seasons. A series with steps of over a day closes by whole months."""
    x = x[x > x[-1] - _LONGEST_FOR_CLOSURES]
    if np.ptp(x) < DAYS_A_YEAR:
        return frozenset()
    dates = np.unique(to_dates(x).astype("datetime64[D]").astype(np.int64))
    if np.median(np.diff(dates)) == 1:
        return _closed_days(dates, schedule)
    return _closed_months(x, schedule)


def _closed_days(dates: Array, schedule: Schedule) -> frozenset[int]:
    days = np.arange(dates[0], dates[-1] + 1)
    if isinstance(schedule, Weekly):
        is_open = np.array([len(times) > 0 for times in schedule.seconds])
        days = days[is_open[weekday(days)]]
    closed = closed_keys(date_keys(days), np.isin(days, dates))
    if {_FEBRUARY_28, _MARCH_1} <= closed:  # the data may have no leap year
        return closed | {_LEAP_DAY}
    return closed


def _closed_months(x: Array, schedule: Schedule) -> frozenset[int]:
    """Every date of each."""
    first, last = month_count(x[[0, -1]])
    months = np.arange(first, last + 1)
    if schedule.step > _LONGEST_MONTH and not isinstance(schedule, Monthly):
        return frozenset()
    if isinstance(schedule, Monthly):
        months = months[(months - schedule.a_month) % schedule.months_apart == 0]
    has_row = np.isin(months, month_count(x))
    if has_row.all():
        return frozenset()
    closed = closed_keys(months % 12 + 1, has_row)
    keys = date_keys(_LEAP_YEAR)
    return frozenset(keys[np.isin(keys // 100, list(closed))].tolist())


def _even_gaps(schedule: Even, x: Array, end: float, is_dates: bool) -> Array:
    """Spread between each two rows, so that uneven times need no common grid."""
    edges = np.append(x, end + schedule.step) if end > x[-1] else x
    distances = np.diff(edges)
    filled = [np.empty(0)]
    for row in np.flatnonzero(distances > 1.5 * schedule.step):
        count = round(distances[row] / schedule.step)
        # Dates go by whole steps, which keeps them at the rows' own time of day.
        step = schedule.step if is_dates else distances[row] / count
        filled.append(edges[row] + step * np.arange(1, count))
    return schedule.tidied(np.concatenate(filled))
