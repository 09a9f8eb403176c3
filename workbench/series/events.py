"""Days of the calendar that stand out each time, such as the first of the month or a holiday.

Months and years differ in length, so no sum of sinusoids can place a peak one day wide. Such a
day gets a level of its own, which is taken out before the search and put back in predictions.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter
from scipy.special import bdtrc

from workbench.core.arrays import Array
from workbench.kernels.offsets import DAY_RULES, Offset, day_keys, offset_levels
from workbench.reading.calendars.civil import DAYS_A_MONTH, DAYS_A_YEAR, MONTHS, to_dates, weekday

_BASELINE_DAYS = 7
_MIN_DAYS = 60
_MAX_EVENTS = 24
_FALSE_ALARM = 0.001
"""For each rule, over all its days and both signs."""
_GLARING = 6
"""Times the least size of an event."""
_FALSE_ALARM_IF_GLARING = 0.01
"""Ranks alone cannot vouch for a date seen twice, but such days would be dropped as outliers."""
_MISSES_ALLOWED = 0.2
"""The share of its days on which an event may fail to show."""
_TYPICAL_STEP_QUANTILE = 0.7
_MIN_SIZE = 1.0
"""In usual steps from one day to the next. A smooth cycle's crest is far less."""


@dataclass(frozen=True, eq=False)
class Event(Offset):
    """A special day. Its sizes are how far y is above its neighbours on that day."""

    evidence: float
    """In nats."""

    @property
    def cycle(self) -> float:
        return DAYS_A_YEAR if self.rule == "date" else DAYS_A_MONTH

    @property
    def name(self) -> str:
        month, day = divmod(int(self.key), 100)
        if self.rule == "date":
            return f"{day} {MONTHS[month - 1].title()}"
        if self.rule == "day of month":
            return f"day {day} of the month"
        return f"the {self.rule} of the month"


def _excess(days: Array, y: Array) -> tuple[Array, float]:
    """y above the days around it, beyond what its weekday explains; and the usual daily step."""

    def baseline(values: Array) -> Array:
        return median_filter(values, (_BASELINE_DAYS, 1), mode="mirror")

    weekly = pd.DataFrame(y - baseline(y)).groupby(weekday(days)).transform("median").to_numpy()
    adjusted = y - weekly
    usual_step = np.quantile(np.abs(np.diff(adjusted.mean(1))), _TYPICAL_STEP_QUANTILE)
    return adjusted - baseline(adjusted), float(usual_step)


def _outstanding(keys: Array, excess: Array, least: float) -> list[int]:
    """The keys on nearly all of whose days the excess is rare, by a test of ranks."""
    by_key = pd.Series(excess[keys > 0]).groupby(keys[keys > 0])
    counts = by_key.size()
    reached = by_key.quantile(_MISSES_ALLOWED, interpolation="lower")
    hits = counts - np.floor(_MISSES_ALLOWED * (counts - 1)).astype(int)
    share_as_high = 1 - np.searchsorted(np.sort(excess), reached) / len(excess)
    by_chance = bdtrc(hits - 1, counts, share_as_high) * 2 * len(counts)
    # Among many zeros the usual step is zero too, and any two orders would glare.
    is_glaring = reached > _GLARING * max(least, np.quantile(np.abs(excess), 0.95) / 2)
    allowed = np.where(is_glaring, _FALSE_ALARM_IF_GLARING, _FALSE_ALARM)
    return counts.index[(counts > 1) & (reached > least) & (by_chance < allowed)].tolist()


def _event(rule: str, key: int, on_day: Array, excess: Array) -> Event:
    own = excess[on_day]
    others_var = excess[~on_day].var()
    size = own.mean(0)
    spread = (own - size).var() * len(own) / (len(own) - 1)
    size_var = max(spread - others_var, 0) + spread / len(own)
    unexplained = max((excess - on_day[:, None] * size).var(), 1e-12 * excess.var())
    evidence = 0.5 * excess.size * np.log(excess.var() / unexplained)
    return Event(rule, key, size, float(size_var), float(evidence))


def find_events(x: Array, y: Array) -> tuple[Event, ...]:
    """In ascending dates, and y as [points, realisations]; strongest first."""
    if len(x) < _MIN_DAYS or np.diff(x).min() >= 2:
        return ()
    dates = to_dates(x).astype("datetime64[D]").astype(np.int64)
    days, first, counts = np.unique(dates, return_index=True, return_counts=True)
    if len(days) < _MIN_DAYS or np.median(np.diff(days)) > 1:
        return ()
    daily = np.add.reduceat(y, first) / counts[:, None]
    keys = {rule: day_keys(rule, days) for rule in DAY_RULES}
    events: list[Event] = []
    while len(events) < _MAX_EVENTS:
        excess, usual_step = _excess(days, daily)
        least = max(_MIN_SIZE * usual_step, 1e-9 * np.ptp(y))
        taken = {(event.rule, event.key) for event in events}
        found = [
            _event(rule, key, keys[rule] == key, excess)
            for rule in DAY_RULES
            for sign in (1, -1)
            for key in _outstanding(keys[rule], sign * excess.mean(1), least)
            if (rule, key) not in taken
        ]
        if not found:
            break
        best = max(found, key=lambda event: event.evidence)
        events.append(best)
        daily = daily - offset_levels([best], days)
    return tuple(events)
