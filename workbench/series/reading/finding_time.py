"""Finding which of a table's columns hold its time."""

from collections.abc import Iterator

import numpy as np

from workbench.core.arrays import Array
from workbench.series.reading.clocks import clock_days
from workbench.series.reading.joining import Joiner, holds_years, is_year_heading
from workbench.series.reading.numbered_dates import packed_dates
from workbench.series.reading.roles import (
    is_counter,
    is_label,
    is_time_heading,
    is_y_heading,
    rises,
    words,
)
from workbench.series.reading.selection import Selection
from workbench.series.reading.table import CLOCK, DATE, HEAD_ROWS, NUMBER, TEXT, Table
from workbench.series.reading.times import Time, read_column, row_numbers

_NEARLY_ALL = 0.9
_MIN_TIMES = 3


def _may_be_packed(table: Table, index: int) -> bool:
    cells = table.columns[index][:HEAD_ROWS]
    return packed_dates(cells, table.head(index), is_time_heading(table.names[index])) is not None


def _time_columns(table: Table, free: list[int], kept_for_y: int) -> Iterator[int]:
    """The columns that say that they hold time, likeliest first."""
    yield from table.of_kind(DATE, free)
    numbers = table.of_kind(NUMBER, free)
    if len(numbers) + len(table.of_kind(CLOCK, free)) > kept_for_y:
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


def _plain_x(table: Table, free: list[int], kept_for_y: int) -> int | None:
    """With no evident time: a column headed as x, or one that rises, or the first."""
    numbers = table.of_kind(NUMBER, free)
    if len(numbers) <= kept_for_y:
        return None
    measured = [i for i in numbers if not is_label(table, i)]
    can_spare_one = len(measured) > kept_for_y
    if kept_for_y:
        numbers = [i for i in numbers if not is_y_heading(table.names[i])] or numbers
    rising = [i for i in numbers if rises(table.head(i))]
    if not rising and any(is_time_heading(table.names[i]) for i in table.of_kind(TEXT, free)):
        return None  # the time is there, but cannot be read
    # A longer heading, such as "reaction time", may be a measurement's.
    headed = [i for i in numbers if is_time_heading(table.names[i])]
    likeliest_first = [
        *(i for i in headed if len(words(table.names[i])) == 1),
        *(i for i in rising if i in measured and can_spare_one),
        *(i for i in rising if is_counter(table.head(i))),
        *rising,
        *(i for i in headed + numbers if i in measured),
        *numbers,
    ]
    return likeliest_first[0]


def _is_finer(new: Time, old: Time) -> bool:
    """Whether `new` tells more rows apart, as another spelling of the same time would."""
    if old.n_distinct >= _NEARLY_ALL * new.n_distinct:
        return False
    if old.n_distinct < _MIN_TIMES:  # such as the date of the download
        return True
    old_in_new_order = old.values[np.argsort(new.values, kind="stable")]
    steps = np.diff(old_in_new_order)
    return (steps < 0).sum() <= (1 - _NEARLY_ALL) * (steps > 0).sum()


def find_time(table: Table, selection: Selection, free: list[int]) -> Time:
    """The likeliest column with its parts, unless a later one is finer."""
    kept_for_y = 0 if selection.y else 1  # columns that x must leave over
    joiner = Joiner(table, selection, free)
    best = None
    tried = []
    for index in _time_columns(table, free, kept_for_y):
        if index in tried:
            continue
        tried.append(index)
        time = joiner.joined(read_column(table, index, selection))
        if best is None or _is_finer(time, best):
            best = time
        if best.tells_rows_apart:
            break
    if best and best.n_distinct > 1:
        return best
    plain = _plain_x(table, [index for index in free if index not in tried], kept_for_y)
    if plain is not None:
        return read_column(table, plain, selection)
    return best or row_numbers(len(table.lines))
