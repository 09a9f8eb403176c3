"""One column of a table as its time, however that is spelt."""

from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property

import numpy as np
import pandas as pd

from workbench.support.arrays import Array
from workbench.support.dates import DAYS
from workbench.tables.axis import DATES, PLAIN, ROWS, YEARS, Axis
from workbench.tables.civil import SECONDS_A_DAY
from workbench.tables.clocks import are_times_of_day, clock_days
from workbench.tables.dates import read_dates
from workbench.tables.numbered_dates import packed_dates, serial_dates, unix_dates
from workbench.tables.roles import (
    is_date_heading,
    is_time_heading,
    words,
)
from workbench.tables.selection import Selection
from workbench.tables.table import CLOCK, DATE, Table
from workbench.tables.zones import offsets_in

_NEARLY_ALL = 0.9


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
    is_next_day = np.diff(days, prepend=days[0]) < -0.5
    return Time([index], days + np.cumsum(is_next_day), DATES)


def _from_numbers(table: Table, index: int, selection: Selection) -> Time:
    name, numbers = table.names[index], selection.numbers(table, index)
    is_time = is_time_heading(name) and words(name) != ["x"]
    is_time |= index in map(table.find, selection.time)
    if (days := packed_dates(table.columns[index], numbers, is_time)) is not None:
        return Time([index], days, DATES)
    if is_time and (unix := unix_dates(numbers)):
        note = f"Read {name!r} as Unix time in {unix[1]}, so the dates are in UTC."
        return Time([index], unix[0], DATES, notes=(note,))
    is_in_workbook = is_time and not table.separator and table.has_header
    is_serial = "date" in name.lower() or (is_date_heading(name) and is_in_workbook)
    if is_serial and "jul" not in name.lower():
        days = serial_dates(numbers, table.day_zero)
        if days is not None:
            return Time([index], days, DATES)
    is_years = bool({"year", "years", "yr"} & set(words(name))) or words(name) == [
        "decimal",
        "date",
    ]
    return Time([index], numbers, Axis(unit=YEARS if is_years else PLAIN))


def read_column(table: Table, index: int, selection: Selection) -> Time:
    if table.kinds[index] == DATE:
        return _from_dates(table, index, selection)
    if table.kinds[index] == CLOCK:
        return _from_clocks(table, index)
    return _from_numbers(table, index, selection)
