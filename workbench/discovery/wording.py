"""Periods and shares in the words that people use."""

from workbench.support.dates import DAYS
from workbench.tables.axis import YEARS
from workbench.tables.civil import DAYS_A_MONTH, DAYS_A_YEAR, SECONDS_A_DAY

_NAMED = (
    # The name, its length in days, and how near a period must be. A star's day is 0.3% short.
    ("minute", 1 / 1440, 0.002),
    ("hour", 1 / 24, 0.002),
    ("day", 1.0, 0.002),
    ("week", 7.0, 0.005),
    ("month", DAYS_A_MONTH, 0.005),
    ("quarter", DAYS_A_YEAR / 4, 0.01),
    ("half year", DAYS_A_YEAR / 2, 0.01),
    ("year", DAYS_A_YEAR, 0.01),
)
_UNITS = (
    # The name, its length in days, and the significant digits.
    ("years", DAYS_A_YEAR, 3),
    ("days", 1.0, 4),
    ("hours", 1 / 24, 3),
    ("minutes", 1 / 1440, 3),
    ("seconds", 1 / SECONDS_A_DAY, 3),
)
_DAYS_IN = {DAYS: 1.0, YEARS: DAYS_A_YEAR}


def length(period: float, unit: str) -> str:
    """Such as "365.1 days" or "12.4 hours"."""
    if unit not in _DAYS_IN:
        return f"{period:.4g} {unit}" if period < 1e4 else f"{period:.6g} {unit}"
    days = period * _DAYS_IN[unit]
    name, size, digits = next((u for u in _UNITS if days >= 1.5 * u[1]), _UNITS[-1])
    return f"{days / size:.{digits if days / size < 999 else 6}g} {name}"


def every(period: float, unit: str) -> str:
    """Such as "every year (365.1 days)" or "every 12.4 hours"."""
    days = period * _DAYS_IN.get(unit, 0.0)
    for name, size, tolerance in _NAMED:
        if abs(days / size - 1) <= tolerance:
            return f"every {name} ({length(period, unit)})"
    return f"every {length(period, unit)}"


def percent(share: float) -> str:
    if share >= 0.095:
        return f"{share:.0%}"
    return f"{100 * share:.2g}%" if share >= 1e-4 else "<0.01%"
