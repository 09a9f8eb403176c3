"""Tables with time along the header, turned to one row for each observation."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.core.errors import InputError, Setting
from workbench.series.calendars.civil import MONTH_NAME, month_numbers
from workbench.series.reading.headers import time_headings
from workbench.series.reading.selection import Selection
from workbench.series.reading.table import DATE, EMPTY, NUMBER, TEXT, Table, unique_names
from workbench.series.reading.values import is_missing, is_number

_YEAR = re.compile(r"[12]\d{3}")


def month_columns(table: Table) -> dict[int, int]:
    """Each month's number by its column, if the table looks like a year-by-month grid."""
    named = [i for i, name in enumerate(table.names) if re.match(rf"(?i)({MONTH_NAME})\b", name)]
    numbers = month_numbers(pd.Series(table.names)[named]).astype(int).tolist()
    if sorted(numbers) == list(range(1, 13)):
        return dict(zip(named, numbers, strict=True))
    kinds = [kind for kind in table.kinds if kind != EMPTY]
    are_numbered = table.names[1:13] == [str(month) for month in range(1, 13)]
    years = table.columns[0][:3]
    is_by_year = all(map(_YEAR.fullmatch, years)) and len(set(years)) == len(years)
    if is_by_year and (are_numbered or kinds == [NUMBER] * 13):
        return {month: month for month in range(1, 13)}
    return {}


def _stacked(table: Table, labels: list[int], times: Array, stacked: list[int]) -> Table:
    """Columns `labels`, then `times` [rows, stacked] and the values. Empty cells give no row."""
    values = np.column_stack([table.columns[index] for index in stacked]).ravel()
    kept = np.array([not is_missing(cell) for cell in values])
    if not kept.any():
        raise InputError("No cell under the header has a value.")
    rows = np.arange(len(table.lines)).repeat(len(stacked))[kept]
    are_years = bool(_YEAR.fullmatch(times.flat[0]))
    headings = [*(table.names[index] for index in labels), "year" if are_years else "date", "value"]
    return replace(
        table,
        names=unique_names(headings),
        kinds=[*(table.kinds[index] for index in labels), NUMBER if are_years else DATE, NUMBER],
        columns=[*(table.columns[i][rows] for i in labels), times.ravel()[kept], values[kept]],
        lines=table.lines[rows],
        has_header=True,
    )


def unfold_grid(table: Table, selection: Selection) -> Table:
    """A year-by-month grid as one monthly series, if the user says that it is one."""
    months = month_columns(table)
    if not selection.grid:
        if months and not selection.y:
            raise InputError(
                "This looks like a year-by-month grid. Pass ",
                Setting("grid", True),
                " to read it as one monthly series, or ",
                Setting("y", table.names[min(months)]),
                " to choose one column.",
            )
        return table
    others = [index for index in range(len(table.names)) if index not in months]
    years = [table.index(name) for name in selection.x + selection.time]
    years += [index for index in others if _YEAR.fullmatch(table.columns[index][0])]
    if not (months and years):
        raise InputError(
            Setting("grid", True), " needs a column of years and twelve columns of months."
        )
    # Headers that repeat, and notes below the table, are no rows of the grid.
    table = table.take(np.array([is_number(year) for year in table.columns[years[0]]]))
    dates = [[f"{year}-{month}" for month in months.values()] for year in table.columns[years[0]]]
    grouped = [table.index(name) for name in selection.group]
    labels = [i for i in others if i in grouped or (i < years[0] or table.kinds[i] == TEXT)]
    return _stacked(table, labels, np.array(dates, dtype=object), list(months))


def is_sideways(table: Table, selection: Selection) -> bool:
    """Whether years or dates run along the header, and the user chose none of those columns."""
    times = time_headings(table.names)
    return bool(times) and not any(table.find(name) in times for name in selection.y)


def turn_upright(table: Table) -> Table:
    """A sideways table, with a label for each of its rows."""
    times = time_headings(table.names)
    labels = [i for i, kind in enumerate(table.kinds) if i not in times and kind != EMPTY]
    if not labels:
        labels = [len(table.names)]
        table = replace(
            table,
            names=[*table.names, "line"],
            kinds=[*table.kinds, TEXT],
            columns=[*table.columns, table.lines.astype(str).astype(object)],
        )
    along = np.tile(np.array(list(times.values()), dtype=object), (len(table.lines), 1))
    return _stacked(table, labels, along, list(times))
