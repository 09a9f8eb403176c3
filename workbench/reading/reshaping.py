"""Tables with time along the header, turned to one row for each observation."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from workbench.core.errors import InputError, Setting
from workbench.reading.dates import YEAR, frequency, is_date, month_number
from workbench.reading.limits import check_shape
from workbench.reading.numbers import STRING
from workbench.reading.selection import Selection
from workbench.reading.table import DATE, EMPTY, NUMBER, TEXT, Column, Table, of_kind

_YEAR_HEADING = re.compile(r"(?:[a-z]{1,2}_?)?((?:1[5-9]|2[01])\d\d)(?: ?\[.*\]| ?[*pe])?", re.I)
_MIN_TIME_HEADINGS = 8
_YEAR_STEPS = (1, 2, 5, 10)
_MOSTLY = 0.7


def with_frequencies(table: Table) -> Table:
    """Where one column mixes years, quarters and months, another says which each row is."""
    for column in of_kind(DATE, table.columns)[:1] or of_kind(TEXT, table.columns):
        year = "2000 " if column.kind == TEXT else ""  # labels such as Q1 and Jan, beside a year
        seen = [frequency(year + cell) for cell in set(column.sample)]
        if len(set(seen) - {None}) > 1 and (column.kind == DATE or seen.count("month") >= 12):
            by_cell = {cell: frequency(year + cell) or "" for cell in column.text.unique()}
            cells = column.text.map(by_cell).astype(STRING)
            return table.adding(Column("frequency", cells, TEXT, separates=True))
    return table


def time_headings(row: list[str]) -> dict[int, str]:
    """The years or dates that run along a header, by column; none if it is an ordinary row."""
    if len(row) < _MIN_TIME_HEADINGS:
        return {}
    years = {i: found[1] for i, cell in enumerate(row) if (found := _YEAR_HEADING.fullmatch(cell))}
    dates = {index: cell for index, cell in enumerate(row) if is_date(cell)}
    if len(dates) >= _MIN_TIME_HEADINGS:
        return years | dates if len(set(dates.values())) > sum(map(bool, row)) / 2 else {}
    if len(years) < max(_MIN_TIME_HEADINGS, sum(map(bool, row)) / 3):  # V1 to V2000 are no years
        return {}
    steps = np.diff([int(year) for year in years.values()])
    usual = np.median(steps)
    is_even = abs(usual) in _YEAR_STEPS and (steps == usual).mean() > _MOSTLY
    return years if is_even and (steps * usual > 0).all() else {}


def month_columns(table: Table) -> dict[Column, int]:
    """Each month's number by its column, if the table looks like a year-by-month grid."""
    numbers = {column: month_number(re.split(r"\W", column.name)[0]) for column in table.columns}
    named = {column: month for column, month in numbers.items() if month}
    if sorted(named.values()) == list(range(1, 13)):
        return named
    kinds = [column.kind for column in table.columns if column.kind != EMPTY]
    are_numbered = table.names[1:13] == [str(month) for month in range(1, 13)]
    years = table.columns[0].take(slice(3)).sample
    is_by_year = all(map(YEAR.fullmatch, years)) and len(set(years)) == len(years)
    if is_by_year and (are_numbered or kinds == [NUMBER] * 13):
        return {column: month for month, column in enumerate(table.columns[1:13], 1)}
    return {}


def _stacked(table: Table, labels: list[Column], times: Column, stacked: list[Column]) -> Table:
    """The labels, a time and a value for each cell of `stacked`, row by row."""
    n_rows = len(table.lines)
    check_shape(n_rows=n_rows * len(stacked))
    cells = pd.concat([column.cells.astype(object) for column in stacked], ignore_index=True)
    by_row = np.arange(len(cells)).reshape(-1, n_rows).T.ravel()
    values = Column.of("value", cells[by_row], stacked[0].notation)
    if values.kind == EMPTY:
        raise InputError("No cell under the header has a value.")
    rows = np.arange(n_rows).repeat(len(stacked))
    columns = [*(column.take(rows) for column in labels), times, replace(values, kind=NUMBER)]
    empty = replace(table, columns=[], lines=table.lines[rows], has_header=True, is_unfolded=True)
    return empty.adding(*columns)


def unfold_grid(table: Table, selection: Selection) -> Table:
    """A year-by-month grid as one monthly series, if the user says that it is one."""
    months = month_columns(table)
    if not selection.grid:
        if months and not selection.y:
            raise InputError(
                "This looks like a year-by-month grid. Pass ",
                Setting("grid", True),
                " to read it as one monthly series, or ",
                Setting("y", next(iter(months)).name),
                " to choose one column.",
            )
        return table
    others = [column for column in table.columns if column not in months]
    years = [table[name] for name in selection.x + selection.time]
    years += [column for column in others if YEAR.fullmatch(column.cell(0).removesuffix(".0"))]
    if not (months and years and years[0].kind == NUMBER):
        raise InputError(Setting("grid", True), " needs a column of years and twelve of months.")
    if np.isnan(years[0].numbers).any():  # notes below the table are no rows of the grid
        return unfold_grid(table.take(np.isfinite(years[0].numbers)), selection)
    dates = [f"{year:.0f}-{month}" for year in years[0].numbers for month in months.values()]
    kept = [
        *table.columns[: table.columns.index(years[0])],
        *of_kind(TEXT, others),
        *map(table.find, selection.group),
    ]
    labels = [column for column in others if column in kept]
    return _stacked(table, labels, Column("date", pd.Series(dates, dtype=STRING), DATE), [*months])


def is_sideways(table: Table, selection: Selection) -> bool:
    """Whether years or dates run along the header, and the user chose none of those columns."""
    timed = [table.columns[index] for index in time_headings(table.names)]
    return bool(timed) and not any(table.find(name) in timed for name in selection.y)


def turn_upright(table: Table) -> Table:
    """A sideways table, with a label for each of its rows."""
    headings = time_headings(table.names)
    labels = [c for i, c in enumerate(table.columns) if i not in headings and c.kind != EMPTY]
    labels = labels or [Column("line", pd.Series(table.lines), TEXT)]
    along = pd.Series(list(headings.values()), dtype=STRING)
    are_years = along.str.fullmatch(YEAR.pattern).all()
    times = Column("year", along, NUMBER) if are_years else Column("date", along, DATE)
    every = times.take(np.tile(np.arange(len(along)), len(table.lines)))
    return with_frequencies(_stacked(table, labels, every, [table.columns[i] for i in headings]))
