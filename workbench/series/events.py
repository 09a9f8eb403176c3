"""Days of the calendar that stand out each time, such as the first of the month or a holiday.

Months and years differ in length, so no sum of sinusoids can place a peak one day wide. Such a
day gets a level of its own, which is taken out before the search and put back in predictions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter
from scipy.special import bdtrc

from workbench.core.arrays import Array
from workbench.series.calendars.civil import (
    DAYS_A_MONTH,
    DAYS_A_YEAR,
    MONTHS,
    to_dates,
    to_index,
    weekday,
)
from workbench.series.calendars.closures import date_keys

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


@dataclass(frozen=True)
class _Rule:
    key: Callable[[Array], Array]
    """For each day, a number that its recurrences share; 0 if it has none."""
    cycle: float
    name: Callable[[int], str]


def _flag(attribute: str, days: Array) -> Array:
    return np.asarray(getattr(to_index(days), attribute), dtype=int)


def _is_business_day(offset: pd.offsets.BaseOffset, days: Array) -> Array:
    dates = to_index(days).normalize()
    return np.asarray(dates - pd.offsets.Day() + offset == dates, dtype=int)


_RULES = (
    _Rule(partial(_flag, "day"), DAYS_A_MONTH, "day {} of the month".format),
    _Rule(partial(_flag, "is_month_end"), DAYS_A_MONTH, lambda _: "the last day of the month"),
    _Rule(
        partial(_is_business_day, pd.offsets.BMonthBegin()),
        DAYS_A_MONTH,
        lambda _: "the first business day of the month",
    ),
    _Rule(
        partial(_is_business_day, pd.offsets.BMonthEnd()),
        DAYS_A_MONTH,
        lambda _: "the last business day of the month",
    ),
    _Rule(date_keys, DAYS_A_YEAR, lambda key: f"{key % 100} {MONTHS[key // 100 - 1].title()}"),
)


@dataclass(frozen=True)
class Event:
    rule: _Rule
    key: int
    size: Array
    """[realisations]: how far y is above its neighbours on that day."""
    size_var: float
    """The variance that not knowing the next size adds to a prediction."""
    evidence: float
    """In nats."""

    @property
    def cycle(self) -> float:
        return self.rule.cycle

    def falls_on(self, x: Array) -> Array:
        return self.rule.key(x) == self.key

    def __str__(self) -> str:
        return f"{self.rule.name(self.key)} ({self.size.mean():+.3g})"


def event_levels(events: list[Event], x: Array) -> Array | float:
    """[points, realisations]"""
    return sum((event.falls_on(x)[:, None] * event.size for event in events), 0.0)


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
    allowed = np.where(reached > _GLARING * least, _FALSE_ALARM_IF_GLARING, _FALSE_ALARM)
    return counts.index[(counts > 1) & (reached > least) & (by_chance < allowed)].tolist()


def _event(rule: _Rule, key: int, on_day: Array, excess: Array) -> Event:
    own = excess[on_day]
    others_var = excess[~on_day].var()
    size = own.mean(0)
    spread = (own - size).var() * len(own) / (len(own) - 1)
    size_var = max(spread - others_var, 0) + spread / len(own)
    unexplained = max((excess - on_day[:, None] * size).var(), 1e-12 * excess.var())
    evidence = 0.5 * excess.size * np.log(excess.var() / unexplained)
    return Event(rule, key, size, float(size_var), float(evidence))


def find_events(x: Array, y: Array) -> list[Event]:
    """In ascending dates, and y as [points, realisations]; strongest first."""
    dates = to_dates(x).astype("datetime64[D]").astype(np.int64)
    days, first, counts = np.unique(dates, return_index=True, return_counts=True)
    if len(days) < _MIN_DAYS or np.median(np.diff(days)) > 1:
        return []
    daily = np.add.reduceat(y, first) / counts[:, None]
    keys = {rule: rule.key(days) for rule in _RULES}
    events: list[Event] = []
    while len(events) < _MAX_EVENTS:
        excess, usual_step = _excess(days, daily)
        least = max(_MIN_SIZE * usual_step, 1e-9 * np.ptp(y))
        taken = {(event.rule, event.key) for event in events}
        found = [
            _event(rule, key, keys[rule] == key, excess)
            for rule in _RULES
            for sign in (1, -1)
            for key in _outstanding(keys[rule], sign * excess.mean(1), least)
            if (rule, key) not in taken
        ]
        if not found:
            break
        best = max(found, key=lambda event: event.evidence)
        events.append(best)
        daily = daily - event_levels([best], days)
    return events
