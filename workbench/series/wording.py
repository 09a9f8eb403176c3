"""Periods and shares in the words that people use."""

from typing import NamedTuple

from workbench.core.dates import DAYS
from workbench.reading.calendars.axis import YEARS
from workbench.reading.calendars.civil import (
    DAYS_A_MONTH,
    DAYS_A_YEAR,
    MINUTES_A_DAY,
    SECONDS_A_DAY,
)


class _Cycle(NamedTuple):
    name: str
    days: float
    tolerance: float
    """How near a period must be, relatively. A star's day is 0.3% short."""


class _Unit(NamedTuple):
    name: str
    days: float
    digits: int


DAYS_IN = {DAYS: 1.0, YEARS: DAYS_A_YEAR}
"""For each unit of x that is known to be a time."""
_CYCLES = (
    _Cycle("minute", 1 / MINUTES_A_DAY, 0.002),
    _Cycle("hour", 1 / 24, 0.002),
    _Cycle("day", 1.0, 0.002),
    _Cycle("week", 7.0, 0.005),
    _Cycle("month", DAYS_A_MONTH, 0.005),
    _Cycle("quarter", DAYS_A_YEAR / 4, 0.01),
    _Cycle("half year", DAYS_A_YEAR / 2, 0.01),
    _Cycle("year", DAYS_A_YEAR, 0.01),
)
_UNITS = (
    _Unit("years", DAYS_A_YEAR, 3),
    _Unit("days", 1.0, 4),
    _Unit("hours", 1 / 24, 3),
    _Unit("minutes", 1 / MINUTES_A_DAY, 3),
    _Unit("seconds", 1 / SECONDS_A_DAY, 3),
)
_MIN_OF_A_UNIT = 1.5
"""So that a year is told as 365.1 days, and not as 1 year."""


def length(period: float, unit: str) -> str:
    """Such as "365.1 days" or "12.4 hours"."""
    if unit not in DAYS_IN:
        return f"{period:.4g} {unit}" if period < 1e4 else f"{period:.6g} {unit}"
    days = period * DAYS_IN[unit]
    best = next((u for u in _UNITS if days >= _MIN_OF_A_UNIT * u.days), _UNITS[-1])
    count = days / best.days
    digits = best.digits if count < 999 else 6  # with fewer, it would get an exponent
    return f"{count:.{digits}g} {best.name}"


def every(period: float, unit: str) -> str:
    """Such as "every year (365.1 days)" or "every 12.4 hours"."""
    days = period * DAYS_IN.get(unit, 0.0)
    for cycle in _CYCLES:
        if abs(days / cycle.days - 1) <= cycle.tolerance:
            return f"every {cycle.name} ({length(period, unit)})"
    return f"every {length(period, unit)}"


def percent(share: float) -> str:
    if share >= 0.095:
        return f"{share:.0%}"
    return f"{100 * share:.2g}%" if share >= 1e-4 else "<0.01%"
