"""Joining a time that is spread over columns, such as a date and an hour."""

from dataclasses import replace

import numpy as np
import pandas as pd

from workbench.core.dates import DAYS
from workbench.core.errors import InputError
from workbench.series.calendars.axis import DATES, Axis
from workbench.series.calendars.civil import from_parts, full_years, to_index
from workbench.series.reading.roles import are_whole, rises, words
from workbench.series.reading.selection import Selection
from workbench.series.reading.table import CLOCK, DATE, HEAD_ROWS, NUMBER, Table
from workbench.series.reading.time_parts import DAY, MONTH, PARTS, YEAR, YEAR_HEADING, Part
from workbench.series.reading.times import Time, read_column

_MOSTLY_VALID = 0.75
"""A table of months or quarters may also have a row for each whole year."""
_PLAIN_HEADINGS = ("month", "day", "doy", "hour", "minute", "second")
_PLAUSIBLE_YEARS = (1000, 2200)
_OFTEN_BLANK = 0.4


def is_year_heading(heading: str) -> bool:
    return bool(YEAR_HEADING.fullmatch(" ".join(words(heading))))


def holds_years(table: Table, index: int) -> bool:
    values = table.head(index)
    if table.kinds[index] != NUMBER or np.isnan(values).all() or not are_whole(values):
        return False
    low, high = np.nanmin(values), np.nanmax(values)
    in_full = _PLAUSIBLE_YEARS[0] <= low and high <= _PLAUSIBLE_YEARS[1]
    return in_full or (is_year_heading(table.names[index]) and low >= 0)


def _carried_down(table: Table, time: Time) -> Time:
    """A year or date that is written only on the first of its rows holds for the others too."""
    is_blank = table.columns[time.columns[0]] == ""
    if is_blank.mean() < _OFTEN_BLANK:
        return time
    return replace(time, values=np.where(is_blank, pd.Series(time.values).ffill(), time.values))


class Joiner:
    """Refines a time by those of the `free` columns that hold its finer parts."""

    def __init__(self, table: Table, selection: Selection, free: list[int]) -> None:
        self.table = table
        self.selection = selection
        self.free = free
        self.by_hand = bool(selection.time)

    def joined(self, time: Time) -> Time:
        """`time`, of one column, with the parts that tell the most rows apart."""
        (index,) = time.columns
        start = _carried_down(self.table, time)
        known = start.values[np.isfinite(start.values)]
        if self.table.kinds[index] == CLOCK or not len(known) or not are_whole(known):
            return time
        if time.axis.is_dates:
            are_months = (to_index(known[:HEAD_ROWS]).day == 1).all()
            found = self._finest(start, [MONTH, DAY] if are_months else [DAY])
        elif holds_years(self.table, index):
            new_years = from_parts(full_years(start.values), 1, 1)
            found = self._finest(replace(start, values=new_years, axis=DATES), [YEAR])
        elif self.by_hand or {"day", "doy"} & set(words(self.table.names[index])):
            found = self._finest(replace(start, axis=Axis(unit=DAYS)), [DAY])
        else:
            return time
        return found if len(found.columns) > 1 else time

    def _finest(self, time: Time, units: list[str]) -> Time:
        """Of every chain of parts from `time` on, the best."""
        chains = []
        for part in (part for part in PARTS if part.within in units):
            for index in self.table.of_kind(part.kind, self.free):
                if index in time.columns or not self._may_hold(index, part, time):
                    continue
                if finer := self._refined(time, part, index):
                    chain = self._finest(finer, [part.unit])
                    if self._is_believable(chain, time, part, index):
                        chains.append(chain)
        if self.by_hand:
            return max(chains, key=lambda chain: len(chain.columns), default=time)
        return max(chains, key=lambda chain: chain.n_distinct, default=time)

    def _may_hold(self, index: int, part: Part, time: Time) -> bool:
        """Judged before the column is read."""
        heading = self.table.names[index]
        if part.kind == CLOCK:
            return True
        if part.kind == NUMBER and not part.is_headed(heading):
            if self.by_hand:
                return not any(other.is_headed(heading) for other in PARTS)
            is_next = not self.table.has_header and index == time.columns[-1] + 1
            return is_next and not time.tells_rows_apart
        # "min" may be a temperature, and "time" the time that something took.
        is_plain = " ".join(words(heading)) in _PLAIN_HEADINGS
        return self.by_hand or is_plain or not time.tells_rows_apart

    def _refined(self, time: Time, part: Part, index: int) -> Time | None:
        cells = self.table.columns[index]
        values = self.selection.numbers(self.table, index) if part.kind == NUMBER else cells
        days = part.refine(time.values, values)
        if np.isfinite(days).sum() < _MOSTLY_VALID * np.isfinite(time.values).sum():
            return None
        return replace(time, columns=[*time.columns, index], values=days)

    def _is_believable(self, chain: Time, time: Time, part: Part, index: int) -> bool:
        """Whether `chain`, which starts by reading column `index` as `part`, improves on `time`."""
        is_finer = self.by_hand or chain.n_distinct > time.n_distinct
        left = set(self.table.of_kind(NUMBER, self.free)) - set(chain.columns)
        leaves_y = bool(left or self.selection.y or self.by_hand)
        if part.is_headed(self.table.names[index]):
            return is_finer or leaves_y
        if part.kind != NUMBER:  # names and clocks speak for themselves
            return is_finer or (leaves_y and not self.table.is_named(index))
        values = self.table.head(index)
        is_in_range = chain.columns[-1] != index or np.nanmax(values, initial=0) >= part.reaches
        is_in_order = self.by_hand or rises(chain.values)
        return is_finer and leaves_y and is_in_range and is_in_order and are_whole(values)


def join_by_hand(table: Table, selection: Selection) -> Time:
    """The time that `selection.time` lists the columns of, in any order."""
    columns = [table.index(name) for name in selection.time]
    if len(columns) == 1:
        return read_column(table, columns[0], selection)
    joiner = Joiner(table, selection, columns)
    for index in sorted(columns, key=lambda index: not holds_years(table, index)):
        if table.kinds[index] in (DATE, NUMBER):
            time = joiner.joined(read_column(table, index, selection))
            if len(time.columns) == len(columns):
                return time
    parts = ", ".join(dict.fromkeys(part.name for part in PARTS))
    raise InputError(
        f"Columns {', '.join(repr(table.names[i]) for i in columns)} do not make a time. It needs "
        f"a year or a date, and then finer parts of it: {parts}."
    )
