"""One column of a table as its time, however that is spelt."""

import re
from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.core.dates import DAYS
from workbench.series.calendars.axis import DATES, PLAIN, ROWS, YEARS, Axis
from workbench.series.calendars.civil import SECONDS_A_DAY
from workbench.series.calendars.zones import offsets_in
from workbench.series.reading.clocks import are_times_of_day, clock_days
from workbench.series.reading.dates import read_dates
from workbench.series.reading.numbered_dates import (
    SERIAL_1900,
    dotted_months,
    packed_dates,
    serial_dates,
    unix_dates,
)
from workbench.series.reading.roles import is_time_heading, words
from workbench.series.reading.selection import Selection
from workbench.series.reading.table import CLOCK, DATE, Table

_NEARLY_ALL = 0.9
_YEARS_HEADING = re.compile(r"^(decimal |dec )?(years?|yr)$|decimal date")
_RECENT_SERIALS = (25_000, 50_000)
"""From 1968 to 2036."""


@dataclass(frozen=True)
class Time:
    columns: list[int]
    values: Array
    """Dates are days since 1970, on the file's own clock."""
    axis: Axis
    offsets: Array | None = None
    """Seconds east of UTC."""
    zone: tzinfo | None = None
    notes: tuple[str, ...] = ()

    @cached_property
    def n_distinct(self) -> int:
        return len(pd.unique(self.values[np.isfinite(self.values)]))

    @property
    def tells_rows_apart(self) -> bool:
        return self.n_distinct >= _NEARLY_ALL * len(self.values)


def row_numbers(count: int) -> Time:
    return Time([], np.arange(count, dtype=float), Axis(unit=ROWS))


def _from_dates(table: Table, index: int, selection: Selection) -> Time:
    name = table.names[index]
    stamps = read_dates(table.columns[index], name, selection.date_order)
    if zone := table.zones.get(name):
        offsets = offsets_in(zone, stamps.days)
        local = np.round(stamps.days * SECONDS_A_DAY + offsets, 5) / SECONDS_A_DAY
        return Time([index], local, DATES, offsets, zone)
    has_offsets = np.isfinite(stamps.offsets).any()
    return Time([index], stamps.days, DATES, stamps.offsets if has_offsets else None)


def _from_clocks(table: Table, index: int) -> Time:
    days = clock_days(table.columns[index])
    if not are_times_of_day(table.columns[index], days):
        return Time([index], days, Axis(unit=DAYS))
    last_known = pd.Series(days).ffill()  # the row at midnight may have no time
    is_next_day = (last_known.diff() < -0.5).to_numpy()
    return Time([index], days + np.cumsum(is_next_day), DATES)


def _may_be_serial(table: Table, heading: str, numbers: Array) -> bool:
    """Astronomers' Modified Julian Dates are numbers of the same size."""
    if re.search("jul|jd", heading, re.IGNORECASE):
        return False
    if "date" in heading.lower():
        return True
    low, high = _RECENT_SERIALS
    is_recent = low < np.nanmin(numbers) and np.nanmax(numbers) < high
    return table.day_zero is not None and is_recent


def _from_numbers(table: Table, index: int, selection: Selection) -> Time:
    name, numbers = table.names[index], selection.numbers(table, index)
    is_time = is_time_heading(name) and words(name) != ["x"]
    is_time |= index in map(table.find, selection.time)
    days = packed_dates(table.columns[index], numbers, is_time)
    if days is None:
        days = dotted_months(numbers)
    if days is None and is_time and _may_be_serial(table, name, numbers):
        days = serial_dates(numbers, table.day_zero or SERIAL_1900)
    if days is not None:
        return Time([index], days, DATES)
    if is_time and (unix := unix_dates(numbers)):
        days, unit = unix
        note = f"Read {name!r} as Unix time in {unit}, so the dates are in UTC."
        return Time([index], days, DATES, notes=(note,))
    is_years = _YEARS_HEADING.search(" ".join(words(name)))
    return Time([index], numbers, Axis(unit=YEARS if is_years else PLAIN))


def read_column(table: Table, index: int, selection: Selection) -> Time:
    if table.kinds[index] == DATE:
        return _from_dates(table, index, selection)
    if table.kinds[index] == CLOCK:
        return _from_clocks(table, index)
    return _from_numbers(table, index, selection)
