"""The weekdays, hours and dates on which a series is closed, and not merely missing."""

import numpy as np
from scipy.ndimage import label
from scipy.special import bdtr

from workbench.core.arrays import Array
from workbench.reading.calendars.civil import SECONDS_A_DAY, to_index, weekday
from workbench.reading.calendars.schedules import Weekly

_RARE = 0.2
_MIN_OPEN_SHARE = 0.6
"""Shares of its chances: a slot with rows on so few may be closed, and on so many is open."""
_NEARLY_ALL = 0.9
_FALSE_ALARM = 0.003
_MIN_CHANCES = 1.9
"""For each slot of a run, on average: one outage is no closure."""
_RECENT_WEEKS = 53
_RECENT_ROWS = 2_000_000
_WEEKEND = np.arange(7) >= 5
_RECENT_DAYS = 20
_STEP_BOUNDS = (0.99, 7.5 * SECONDS_A_DAY)
"""In seconds: from a second to a week, with room for jitter."""
_JITTERY_STEP = 240
"""Seconds. Rows this far apart are taken to the nearest minute."""


def _closed(seen: Array, chances: Array) -> Array:
    """The slots that lack rows too steadily for chance; neighbours are judged together."""
    rare = seen <= _RARE * chances
    if seen[~rare].sum() <= _MIN_OPEN_SHARE * chances[~rare].sum():
        return np.zeros(len(seen), bool)
    runs, _ = label(rare)
    run_seen, run_chances = (np.bincount(runs, counts).astype(int) for counts in (seen, chances))
    rate_elsewhere = (seen.sum() - run_seen + 1) / (chances.sum() - run_chances + 2)
    by_chance = bdtr(run_seen, run_chances, rate_elsewhere)
    recurs = run_chances >= _MIN_CHANCES * np.bincount(runs, chances > 0)
    return rare & (recurs & (by_chance * len(seen) < _FALSE_ALARM))[runs]


def closed_keys(keys: Array, has_row: Array) -> frozenset[int]:
    """Of the times that could have a row, each with a key, the keys that never do."""
    distinct, slots = np.unique(keys, return_inverse=True)
    closed = _closed(np.bincount(slots, has_row), np.bincount(slots))
    return frozenset(distinct[closed].tolist())


def date_keys(days: Array) -> Array:
    """1224 for Christmas Eve."""
    dates = to_index(days)
    return (100 * dates.month + dates.day).to_numpy()


def _closed_weekdays(dates: Array) -> Array:
    """Judged on the weeks that have rows, so that a long gap says nothing."""
    days = (np.unique(dates - weekday(dates))[:, None] + np.arange(7)).ravel()
    days = days[(days >= dates[0]) & (days <= dates[-1])]
    seen, chances = (np.bincount(weekday(d), minlength=7) for d in (dates, days))
    is_working_week = (seen == np.where(_WEEKEND, 0, chances)).all() and chances[_WEEKEND].all()
    return _WEEKEND if is_working_week else _closed(seen, chances)


def _attendance(slots: Array, days: Array, seconds: Array, span: range) -> tuple[Array, Array]:
    """For each time of day in `slots`, its rows and the days on which it could have had one."""
    on_slot = np.isin(seconds, slots)
    seen = np.bincount(np.searchsorted(slots, seconds[on_slot]), minlength=len(slots))
    dates = np.unique(days)
    chances = np.full(len(slots), len(dates))
    for date in {*dates[:1], *dates[-1:]}:  # these may be cut short
        times = date * SECONDS_A_DAY + slots
        chances -= (times < span.start) | (times >= span.stop)
    return seen, chances


def _opening_hours(stamps: Array) -> list[Array] | None:
    """Each weekday's times of day, if the days keep to the same ones."""
    days, seconds = np.divmod(stamps, SECONDS_A_DAY)
    span = range(stamps[0], stamps[-1] + 1)
    times = np.unique(seconds)
    seen, chances = _attendance(times, days, seconds, span)
    usual = seen > _RARE * chances
    if seen[usual].sum() < _MIN_OPEN_SHARE * max(chances[usual].sum(), len(stamps)):
        return None
    spacing = np.gcd.reduce([SECONDS_A_DAY, *np.diff(times[usual])])
    slots = np.arange(times[usual][0] % spacing, SECONDS_A_DAY, spacing)
    if np.isin(seconds, slots).mean() < _NEARLY_ALL:
        return None
    is_open = ~_closed(*_attendance(slots, days, seconds, span))
    hours = []
    for number in range(7):
        own = weekday(days) == number
        seen, chances = _attendance(slots, days[own], seconds[own], span)
        is_open_today = (chances >= 2) & (seen >= _MIN_OPEN_SHARE * chances)
        is_open_today[is_open] = ~_closed(seen[is_open], chances[is_open])
        hours.append(slots[is_open_today])
    return hours


def weekly_schedule(x: Array) -> Weekly | None:
    """The last year's pattern, if it closes on some weekdays or at some hours."""
    x = x[x >= x[-1] - 7 * _RECENT_WEEKS][-_RECENT_ROWS:]
    step = np.median(np.diff(x)) * SECONDS_A_DAY if len(x) > 1 else 0
    shortest, longest = _STEP_BOUNDS
    if not shortest < step < longest:
        return None
    unit = 60 if step >= _JITTERY_STEP else 1
    stamps = np.unique(np.rint(x * SECONDS_A_DAY / unit).astype(np.int64) * unit)
    dates = np.unique(stamps // SECONDS_A_DAY)
    closed = _closed_weekdays(dates)
    if len(stamps) < 1.5 * len(dates):  # a row a day, at whatever time
        usual_time = np.quantile(stamps[-_RECENT_DAYS:] % SECONDS_A_DAY, 0.5, method="lower")
        hours: list[Array] | None = [np.array([usual_time])] * 7
    else:
        hours = _opening_hours(stamps)
    if hours is None:
        return None
    seconds = tuple(times[:0] if shut else times for times, shut in zip(hours, closed, strict=True))
    schedule = Weekly(seconds)
    distances = np.diff(schedule.around(0, 14)) * SECONDS_A_DAY
    is_uneven = np.ptp(distances) > 0.5  # seconds
    return schedule if closed.any() or is_uneven else None
