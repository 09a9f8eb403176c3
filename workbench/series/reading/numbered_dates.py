"""Dates that are written as plain numbers: packed digits, Unix time and spreadsheet serials."""

import numpy as np

from workbench.core.arrays import Array
from workbench.series.calendars.civil import SECONDS_A_DAY, from_parts, full_years

SERIAL_1900 = -25_569.0
SERIAL_1904 = -24_107.0
"""Day zero of a workbook, in days since 1970."""
_PLAUSIBLE_YEARS = (1500, 2200)
_PLAUSIBLE_SERIALS = (3000, 73_000)
_PLAUSIBLE_UNIX_SECONDS = (1e8, 4.2e9)
_UNIX_UNITS = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_PACKINGS = (
    "YYYYMM",
    "YYMMDD",
    "YYYYJJJ",
    "YYYYMMDD",
    "YYYYMMDDhh",
    "YYYYMMDDhhmm",
    "YYYYMMDDhhmmss",
)
"""JJJ is the day of the year."""
_NEARLY_ALL = 0.9


def _unpack(numbers: Array, packing: str) -> Array:
    def field(letter: str, default: int) -> Array:
        if letter not in packing:
            return np.full(len(numbers), default)
        digits_after = len(packing) - 1 - packing.rindex(letter)
        return numbers // 10**digits_after % 10 ** packing.count(letter)

    year = field("Y", 0) if "YYYY" in packing else full_years(field("Y", 0))
    day_of_year, hour, minute, second = field("J", 1), field("h", 0), field("m", 0), field("s", 0)
    valid = (year >= _PLAUSIBLE_YEARS[0]) & (year <= _PLAUSIBLE_YEARS[1])
    valid &= (day_of_year >= 1) & (day_of_year <= 366)
    valid &= (hour <= 24) & (minute < 60) & (second < 60)
    days = from_parts(year, field("M", 1), field("D", 1)) + day_of_year - 1
    return np.where(valid, days + (3600 * hour + 60 * minute + second) / SECONDS_A_DAY, np.nan)


def packed_dates(cells: Array, numbers: Array, is_named_time: bool) -> Array | None:
    """Days, if every number of a column is a date such as 19580329."""
    known = np.isfinite(numbers)
    if known.mean() < _NEARLY_ALL:
        return None
    first = cells[known.argmax()]
    packings = [packing for packing in _PACKINGS if len(packing) == len(first) and first.isdigit()]
    if not packings or any(len(c) != len(first) or not c.isdigit() for c in cells[known]):
        return None
    for packing in packings:
        days = _unpack(numbers, packing)
        # Within one month or year, a date cannot be told from a counter but by its heading.
        is_evident = np.ptp(numbers[known] // 100) > 0 and "J" not in packing
        is_vouched_for = is_named_time and len(packing) > len("YYMMDD")
        if np.isfinite(days[known]).all() and (is_evident or is_vouched_for):
            return days
    return None


def dotted_months(numbers: Array) -> Array | None:
    """Days, if the numbers are months such as 1871.01 to 1871.12, and so no decimal years."""
    if not _within(numbers, _PLAUSIBLE_YEARS):
        return None
    years, months = np.divmod(np.round(numbers * 100, 6), 100)
    has_every_month = set(months[np.isfinite(months)]) == set(range(1, 13))
    has_several_years = np.nanmin(years) < np.nanmax(years)
    return from_parts(years, months, 1) if has_every_month and has_several_years else None


def _within(numbers: Array, bounds: tuple[float, float]) -> bool:
    return bool(bounds[0] < np.nanmin(numbers) and np.nanmax(numbers) < bounds[1])


def unix_dates(numbers: Array) -> tuple[Array, str] | None:
    """Days in UTC, and the unit that the numbers counted."""
    for unit, per_second in _UNIX_UNITS.items():
        if _within(numbers / per_second, _PLAUSIBLE_UNIX_SECONDS):
            return numbers / per_second / SECONDS_A_DAY, unit
    return None


def serial_dates(numbers: Array, day_zero: float) -> Array | None:
    return numbers + day_zero if _within(numbers, _PLAUSIBLE_SERIALS) else None
