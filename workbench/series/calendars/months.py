"""Recognising series that keep to months or years, whose steps are not all one length."""

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.series.calendars.civil import SECONDS_A_DAY, to_index, weekday
from workbench.series.calendars.schedules import Anchor, Monthly, Yearly, anchored, month_count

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
