"""Choosing y as a person would."""

import re

import numpy as np

from workbench.core.arrays import Array
from workbench.core.errors import InputError, Note, Setting
from workbench.series.calendars.civil import DAYS_A_YEAR, to_index
from workbench.series.reading.finding_series import numbered_keys
from workbench.series.reading.roles import (
    are_whole,
    count_levels,
    is_aside_heading,
    is_label,
    is_label_heading,
    is_time_heading,
    is_y_heading,
    rises,
    words,
)
from workbench.series.reading.table import CLOCK, HEAD_ROWS, NUMBER, TEXT, Table
from workbench.series.reading.times import Time
from workbench.series.reading.values import is_missing, spread_sample

_FEW_LEVELS = 10
_MAX_NAMED = 8
_CALENDAR_FIELDS = (
    "year",
    "quarter",
    "month",
    "day",
    "day_of_year",
    "day_of_week",
    "hour",
    "minute",
)
_PART_HEADING = re.compile(r"year|yr|month|quarter|week|weekday|day|dow|doy|hour|minute|second")
_IN_STEP = 0.995
"""The correlation with x above which a column that is headed like a time is one."""
_WITHIN_A_YEAR = 1.01
"""With room for leap days."""
_ROWS_TO_JUDGE = 300
_MAX_DISTINCT_WHOLES = 0.8
"""Of the rows. The whole parts of measurements repeat, and an x does not."""
_STRAIGHT = 1e-4
"""Of a column's range: how far another spelling of the time may stray from a straight line."""


def _is_field_of_date(values: Array, days: Array) -> bool:
    """Such as the month, or the decimal year."""
    if np.abs(values - (1970 + days / DAYS_A_YEAR)).max() <= _WITHIN_A_YEAR:
        return True
    dates = to_index(days)
    shifts = (values - getattr(dates, field).to_numpy() for field in _CALENDAR_FIELDS)
    return any(np.ptp(shift) == 0 and abs(shift[0]) <= 1 for shift in shifts)


def _spells_time(table: Table, index: int, time: Time) -> bool:
    heading = table.names[index]
    values, x = table.head(index), time.values[:HEAD_ROWS]
    if is_y_heading(heading):
        return False
    is_headed = is_time_heading(heading) and words(heading) not in (["t"], ["x"])
    if _PART_HEADING.fullmatch(" ".join(words(heading))) and are_whole(values):
        return True
    known = np.isfinite(values + x)
    values, x = values[known], x[known]
    if len(values) < 3 or not np.ptp(values) or not np.ptp(x):
        return False
    if is_headed and abs(np.corrcoef(values, x)[0, 1]) > _IN_STEP:
        return True
    is_decimal_year = np.abs(values - x).max() <= 1 and np.ptp(x) > 10
    if time.columns and is_decimal_year:
        return True
    if time.axis.is_dates and _is_field_of_date(values, x):
        return True
    return bool(time.columns) and np.ptp(values - x) < _STRAIGHT * np.ptp(x)  # as MJD beside JD


def _drawbacks(table: Table, index: int) -> tuple[bool, ...]:
    """Why a person would pass a column over, gravest first."""
    heading, levels = table.names[index], count_levels(table, index)
    cells = spread_sample(table.columns[index])
    return (
        not is_y_heading(heading),
        levels == 1,
        is_aside_heading(heading),
        table.kinds[index] == CLOCK,
        levels <= min(_FEW_LEVELS, len(cells) / 2),
        sum(map(is_missing, cells)) > len(cells) / 2,
    )


def _no_y(table: Table, free: list[int], passed_over: list[int]) -> InputError:
    if passed_over:
        name = table.names[passed_over[-1]]
        return InputError(
            f"y is missing: {name!r} looks like a counter, an identifier or the time, and no "
            "other column holds numbers. If it is y, pass ",
            Setting("y", name),
        )
    texts = [(i, next(filter(None, table.columns[i]), "")) for i in table.of_kind(TEXT, free)]
    samples = "".join(f" {table.names[i]!r} holds {cell[:30]!r}." for i, cell in texts[:3])
    return InputError(f"No column of numbers to use as y among: {table.listing()}.{samples}")


def _may_be_steady_y(table: Table, index: int) -> bool:
    """Whether only its values speak against a column, and not its heading."""
    heading = table.names[index]
    if not table.is_named(index):
        return not table.has_header
    return not (is_time_heading(heading) or is_label_heading(heading))


def choose_y(table: Table, free: list[int], time: Time) -> tuple[int, list[str]]:
    """The likeliest column, and a note that names its rivals."""
    numbers = table.of_kind(NUMBER, free)
    measured = [i for i in numbers if not (is_label(table, i) or _spells_time(table, i, time))]
    if len(measured) > 1:
        keys = numbered_keys(table, time.values, free)
        measured = [i for i in measured if i not in keys] or measured
    drawbacks = {i: _drawbacks(table, i) for i in measured + table.of_kind(CLOCK, free)}
    if not drawbacks:
        if not (time.columns and len(numbers) == 1 and _may_be_steady_y(table, numbers[0])):
            raise _no_y(table, free, numbers)
        name = table.names[numbers[0]]
        return numbers[0], [f"y is {name!r} for want of another, but it only keeps step with x."]
    best = min(drawbacks, key=drawbacks.__getitem__)
    rivals = [
        table.names[index]
        for index in drawbacks
        if index != best
        and count_levels(table, index) > 1
        and not is_aside_heading(table.names[index])
    ]
    if not rivals:
        return best, []
    more = f" and {len(rivals) - _MAX_NAMED} more" if len(rivals) > _MAX_NAMED else ""
    return best, [
        Note(
            f"y is {table.names[best]!r}, but could be {', '.join(map(repr, rivals[:_MAX_NAMED]))}"
            f"{more}: ",
            Setting("y", rivals[0]),
            " picks another.",
        )
    ]


def refuse_split_decimals(table: Table) -> None:
    """Two bare columns of integers may be one column with decimal commas."""
    if len(table.names) != 2:
        return
    whole, fraction = (column[:_ROWS_TO_JUDGE] for column in table.columns)
    are_integers = all(re.fullmatch(r"-?\d+,\d*", cells) for cells in whole + "," + fraction)
    wholes_repeat = len(set(whole)) < _MAX_DISTINCT_WHOLES * len(whole)
    if are_integers and wholes_repeat and not rises(table.head(0)):
        raise InputError(
            f"Line {table.lines[0]}, {whole[0]},{fraction[0]}, could be two columns or one number "
            "with a decimal comma. Pass ",
            Setting("decimal", "."),
            " for two columns, or ",
            Setting("decimal", ","),
            " for one.",
        )
