"""Finding which of a table's columns hold its time."""

from collections.abc import Iterator

import numpy as np

from workbench.support.arrays import Array
from workbench.tables.clocks import clock_days
from workbench.tables.joining import Joiner, holds_years, is_year_heading
from workbench.tables.numbered_dates import packed_dates
from workbench.tables.roles import (
    is_counter,
    is_label,
    is_time_heading,
    is_y_heading,
    rises,
    words,
)
from workbench.tables.selection import Selection
from workbench.tables.table import CLOCK, DATE, HEAD_ROWS, NUMBER, TEXT, Table
from workbench.tables.times import Time, read_column, row_numbers

_NEARLY_ALL = 0.9


def _may_be_packed(table: Table, index: int) -> bool:
    cells = table.columns[index][:HEAD_ROWS]
    return packed_dates(cells, table.head(index), is_time_heading(table.names[index])) is not None


def _time_columns(table: Table, free: list[int], needs_y: bool) -> Iterator[int]:
    """The columns that say that they hold time, likeliest first."""
    yield from table.of_kind(DATE, free)
    numbers = table.of_kind(NUMBER, free)
    if len(numbers) + len(table.of_kind(CLOCK, free)) > needs_y:
        yield from (i for i in numbers if _may_be_packed(table, i))
        bare = [] if table.has_header else numbers[:-1]
        yield from (i for i in bare if holds_years(table, i) and _never_wanders(table.head(i)))
        headed = [i for i in numbers if is_time_heading(table.names[i])]
        yield from (i for i in numbers if is_year_heading(table.names[i]))
        yield from (i for i in headed if rises(table.head(i)))
        yield from (i for i in table.of_kind(CLOCK, free) if _runs_on(table, i))


def _never_wanders(values: Array) -> bool:
    return rises(values) or np.nanmin(values) == np.nanmax(values)


def _runs_on(table: Table, index: int) -> bool:
    return rises(clock_days(table.columns[index][:HEAD_ROWS]))


def _plain_x(table: Table, free: list[int], needs_y: bool) -> int | None:
    """With no sign of time: a column headed as x, or one that rises, or the first."""
    numbers = table.of_kind(NUMBER, free)
    if len(numbers) <= needs_y:
        return None
    n_measured = sum(not is_label(table, index) for index in numbers)
    if needs_y:
        numbers = [i for i in numbers if not is_y_heading(table.names[i])] or numbers
    headed = [i for i in numbers if is_time_heading(table.names[i])]
    rising = [i for i in numbers if rises(table.head(i))]
    measured = [i for i in numbers if not is_label(table, i)]
    counters = [i for i in rising if is_counter(table.head(i))]
    if headed and (len(words(table.names[headed[0]])) == 1 or not rising):
        return headed[0]
    rising_measured = [i for i in rising if i in measured]
    if rising_measured and n_measured > needs_y:
        return rising_measured[0]
    if not rising and any(is_time_heading(table.names[i]) for i in table.of_kind(TEXT, free)):
        return None  # the time is there, but cannot be read
    return (counters or rising or measured or numbers)[0]


def find_time(table: Table, selection: Selection, free: list[int]) -> Time:
    """Of the likely times, the first that tells about as many rows apart as any does."""
    needs_y = not selection.y
    joiner = Joiner(table, selection, free)
    times: dict[int, Time] = {}
    for index in _time_columns(table, free, needs_y):
        if index not in times:
            times[index] = joiner.joined(read_column(table, index, selection))
            if times[index].tells_rows_apart:
                break
    most = max((time.n_distinct for time in times.values()), default=0)
    if most > 1:
        return next(time for time in times.values() if time.n_distinct >= _NEARLY_ALL * most)
    plain = _plain_x(table, [index for index in free if index not in times], needs_y)
    if plain is not None:
        return read_column(table, plain, selection)
    return next(iter(times.values()), row_numbers(len(table.lines)))
