"""Choosing the time and y among a table's columns, as a person would."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.core.errors import InputError, Note, Setting
from workbench.reading import roles
from workbench.reading.calendars.axis import ROWS, Axis
from workbench.reading.calendars.civil import DAYS_A_YEAR, to_index
from workbench.reading.dates import month_number
from workbench.reading.mixtures import numbered_keys
from workbench.reading.numbers import is_missing
from workbench.reading.roles import is_headed, is_label, is_time_heading, rises, words
from workbench.reading.selection import Selection
from workbench.reading.table import CLOCK, DATE, NUMBER, TEXT, Column, Table, of_kind
from workbench.reading.times import (
    YEAR_HEADING,
    Time,
    holds_years,
    joined,
    packed_dates,
    read_time,
)

ROW_NUMBER = "row number"
"""The name of x where it counts the rows."""
_NEARLY_ALL = 0.9
_MIN_TIMES = 3
_FEW_LEVELS = 10
_MAX_NAMED = 8
_DATE_FIELDS = ("year", "quarter", "month", "day", "day_of_year", "day_of_week", "hour", "minute")
_PART_HEADING = r"year|yr|month|quarter|week|weekday|day|dow|doy|hour|minute|second"
_IN_STEP = 0.995
"""The correlation with x above which a column that is headed like a time is one."""
_WITHIN_A_YEAR = 1.01
"""With room for leap days."""
_STRAIGHT = 1e-4
"""Of a column's range: how far another spelling of the time may stray from a straight line."""
_SMOOTH = 1e-4
"""Of a column's range: the usual second difference of something computed from the time."""


def row_numbers(table: Table) -> Time:
    return Time([], np.arange(len(table.lines), dtype=float), Axis(unit=ROWS))


def _time_columns(table: Table, free: list[Column], kept_for_y: int) -> Iterator[Column]:
    """The columns that say that they hold time, likeliest first."""
    yield from sorted(of_kind(DATE, free), key=lambda column: column.n_levels < _MIN_TIMES)
    numbers, clocks = of_kind(NUMBER, free), of_kind(CLOCK, free)
    if len(numbers + clocks) > kept_for_y:
        for column in numbers:
            if packed_dates(column, column.head, is_time_heading(column.name)) is not None:
                yield column
        yield from (c for c in numbers if is_headed(c.name, YEAR_HEADING))
        yield from (c for c in numbers if is_time_heading(c.name) and rises(c.head))
        for column in filter(holds_years, numbers[:-1]):
            if rises(column.head) or (column.n_levels == 1 and not table.has_header):
                yield column
        yield from (c for c in clocks if rises(c.head))


def _is_finer(new: Time, old: Time) -> bool:
    """Whether `new` tells more rows apart, as another spelling of the same time would."""
    if old.n_distinct >= _NEARLY_ALL * new.n_distinct:
        return False
    if old.n_distinct < _MIN_TIMES:  # such as the date of the download
        return True
    steps = np.diff(old.values[np.argsort(new.values, kind="stable")])
    return (steps < 0).sum() <= (1 - _NEARLY_ALL) * (steps > 0).sum()


def _refuse_unread_dates(column: Column) -> None:
    """Counting the rows of text that stands for dates might run backwards, or skip gaps."""
    cells = pd.Series([cell for cell in column.sample if cell] or [""])
    numbers = cells.str.extract(r"(\d+)\D*$")[0].astype(float)
    if cells.nunique() < _MIN_TIMES or (numbers.diff()[1:] > 0).all():  # as "Week 1", "Week 2"
        return
    has_digits = numbers.notna().mean() > _NEARLY_ALL
    has_years = cells.str.contains(r"(?:^|\D)(?:19|20)\d\d(?:\D|$)").mean() > _NEARLY_ALL
    has_twelve_words = cells.str.replace(r"[\d\W]", "", regex=True).nunique() == 12
    is_timed = has_digits and (has_twelve_words or is_time_heading(column.name))
    if has_years or is_timed or all(map(month_number, cells)):
        raise InputError(
            f"Column {column.name!r} seems to hold dates, but {cells[0][:40]!r} cannot be read as "
            "one. Write them as 2024-01-31; or, if the rows are evenly spaced and the oldest is "
            "first, pass ",
            Setting("time", ROW_NUMBER),
        )


def _plain_x(table: Table, free: list[Column], kept_for_y: int) -> Column | None:
    """With no evident time: a column headed as x, or one that rises, or the first."""
    numbers = of_kind(NUMBER, free)
    measured = [column for column in numbers if not is_label(column, table)]
    can_spare_one = len(numbers) > kept_for_y
    if kept_for_y:
        numbers = [c for c in numbers if not roles.is_y_heading(c.name)] or numbers
    headed = [column for column in numbers if is_time_heading(column.name)]
    # A longer heading, such as "reaction time", may be a measurement's.
    if can_spare_one and (plain := [c for c in headed if len(words(c.name)) == 1]):
        return plain[0]
    for column in of_kind(TEXT, free):
        _refuse_unread_dates(column)
    rising = [column for column in numbers if rises(column.head)]
    has_named_times = any(is_time_heading(column.name) for column in of_kind(TEXT, free))
    if not can_spare_one or (has_named_times and not rising):
        return None
    likeliest_first = [
        *(c for c in rising if c in measured and len(measured) > kept_for_y),
        *(c for c in rising if roles.is_counter(c.head)),
        *rising,
        *(c for c in headed + numbers if c in measured),
        *numbers,
    ]
    return likeliest_first[0]


def choose_time(table: Table, selection: Selection, free: list[Column]) -> Time:
    """The likeliest column with its parts, unless a later one is finer."""
    kept_for_y = 0 if selection.y else 1  # columns that x must leave over
    best: Time | None = None
    tried: list[Column] = []
    for column in _time_columns(table, free, kept_for_y):
        if column in tried or (best and column.kind == DATE and column.n_levels < _MIN_TIMES):
            continue
        time = joined(read_time(table, column, selection), table, selection, free)
        tried += time.columns
        if best is None or _is_finer(time, best):
            best = time
        if best.tells_rows_apart:
            break
    if best and best.n_distinct > 1:
        return best
    if plain := _plain_x(table, [column for column in free if column not in tried], kept_for_y):
        return read_time(table, plain, selection)
    return best or row_numbers(table)


def _is_field_of_date(values: Array, days: Array) -> bool:
    """Such as the month, or the decimal year."""
    if np.abs(values - (1970 + days / DAYS_A_YEAR)).max() <= _WITHIN_A_YEAR:
        return True
    dates = to_index(days)
    shifts = (values - getattr(dates, field).to_numpy() for field in _DATE_FIELDS)
    return any(np.ptp(shift) == 0 and abs(shift[0]) <= 1 for shift in shifts)


def _spells_time(column: Column, time: Time) -> bool:
    if roles.is_y_heading(column.name):
        return False
    if is_headed(column.name, _PART_HEADING) and roles.are_whole(column.head):
        return True
    x = time.values[: len(column.head)]
    known = np.isfinite(column.head + x)
    values, x = column.head[known], x[known]
    if len(values) < 3 or not np.ptp(values) or not np.ptp(x):
        return False
    may_be_measured = time.columns and words(column.name) in (["t"], ["x"])
    is_timed = is_time_heading(column.name) and not may_be_measured
    if is_timed and abs(np.corrcoef(values, x)[0, 1]) > _IN_STEP:
        return True
    if time.axis.is_dates and _is_field_of_date(values, x):
        return True
    is_decimal_year = np.abs(values - x).max() <= 1 and np.ptp(x) > 10
    is_shifted = np.ptp(values - x) < _STRAIGHT * np.ptp(x)  # as MJD beside JD
    return bool(time.columns) and (is_decimal_year or is_shifted)


def _is_computed(column: Column) -> bool:
    """Whether it is as free of noise as a correction to the time, and no heading says otherwise."""
    values = column.head[np.isfinite(column.head)]
    if len(values) < 3 or (column.is_named and not is_time_heading(column.name)):
        return False
    steps = np.diff(values)
    return bool(steps.all() and np.median(np.abs(np.diff(steps))) < _SMOOTH * np.ptp(values))


def _drawbacks(column: Column) -> tuple[bool, ...]:
    """Why a person would pass a column over, gravest first."""
    cells = column.sample
    return (
        not roles.is_y_heading(column.name),
        column.n_levels == 1,
        roles.is_aside_heading(column.name),
        column.kind == CLOCK,
        column.n_levels <= min(_FEW_LEVELS, len(cells) / 2),
        _is_computed(column),
        sum(map(is_missing, cells)) > len(cells) / 2,
    )


def _last_resort(table: Table, free: list[Column], time: Time) -> tuple[Column, list[str]]:
    """A lone column that only keeps step with x, unless its heading speaks against it too."""
    numbers = of_kind(NUMBER, free)
    if not numbers:
        texts = [(c.name, next(filter(None, c.sample), "")) for c in of_kind(TEXT, free)[:3]]
        samples = "".join(f" {name!r} holds {cell[:30]!r}." for name, cell in texts)
        raise InputError(f"No column of numbers to use as y among: {table.listing()}.{samples}")
    name = numbers[-1].name
    is_ruled_out = is_time_heading(name) or roles.is_label_heading(name)
    may_be_y = not is_ruled_out if numbers[-1].is_named else not table.has_header
    if time.columns and len(numbers) == 1 and may_be_y:
        return numbers[0], [f"y is {name!r} for want of another, but it only keeps step with x."]
    raise InputError(
        f"y is missing: {name!r} looks like a counter, an identifier or the time, and no other "
        "column holds numbers. If it is y, pass ",
        Setting("y", name),
    )


def choose_y(table: Table, free: list[Column], time: Time) -> tuple[Column, list[str]]:
    """The likeliest column, and a note that names its rivals."""
    numbers = of_kind(NUMBER, free)
    measured = [c for c in numbers if not (is_label(c, table) or _spells_time(c, time))]
    if len(measured) > 1:
        keys = numbered_keys(time.values, free)
        measured = [column for column in measured if column not in keys] or measured
    if not (candidates := measured + of_kind(CLOCK, free)):
        return _last_resort(table, free, time)
    best = min(candidates, key=_drawbacks)
    varied = [c.name for c in candidates if c is not best and c.n_levels > 1]
    if not (rivals := [name for name in varied if not roles.is_aside_heading(name)]):
        return best, []
    listed = ", ".join(map(repr, rivals[:_MAX_NAMED]))
    more = f" and {len(rivals) - _MAX_NAMED} more" if len(rivals) > _MAX_NAMED else ""
    said = f"y is {best.name!r}, but could be {listed}{more}: "
    return best, [Note(said, Setting("y", rivals[0]), " picks another.")]


def refuse_split_decimals(table: Table) -> None:
    """Two bare columns of integers may be one column with decimal commas."""
    notation = table.columns[0].notation
    if table.has_header or len(table.columns) != 2 or notation.separator != "," or notation.decimal:
        return
    wholes, fractions = (column.sample for column in table.columns)
    pairs = [f"{whole},{fraction}" for whole, fraction in zip(wholes, fractions, strict=True)]
    wholes_repeat = len(set(wholes)) < 0.8 * len(wholes)  # as those of an x would not
    are_integers = all(re.fullmatch(r"-?\d+,\d*", cell) for cell in pairs)
    if are_integers and wholes_repeat and not rises(table.columns[0].head):
        raise InputError(
            f"Line {table.lines[0]}, {pairs[0]}, could be two columns or one number with a "
            "decimal comma. Pass ",
            Setting("decimal", "."),
            " for two columns, or ",
            Setting("decimal", ","),
            " for one.",
        )
