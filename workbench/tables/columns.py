"""Taking the series that the user asked for out of a table."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from workbench.support.arrays import Array
from workbench.support.errors import InputError
from workbench.support.files import read_bytes
from workbench.support.specs import Spec
from workbench.tables.axis import DAYS, PLAIN, Axis
from workbench.tables.cells import check_size
from workbench.tables.dates import MONTHS, from_parts, month_numbers, packed_dates, to_days
from workbench.tables.guessing import X_NAME, guess_x, guess_y, refuse_split_decimals, rises
from workbench.tables.notes import dropped_notes, mixture_notes, sentinel_notes
from workbench.tables.table import DATE, NUMBER, Table, read_table
from workbench.tables.values import may_be_thousands, to_numbers

_SPREADSHEET_DAYS_TO_1970 = 25_569
_PARTS = (r"y(ea)?r|yyyy", r"mo(n(th)?)?|mm", r"day|dd|dy", r"h(ou)?r|hh")


class Selection(Spec):
    """How to read a file; each field is the `discover` flag of the same name."""

    x: tuple[str, ...] = ()
    y: tuple[str, ...] = ()
    error: str | None = None
    where: tuple[str, ...] = ()
    group: str | None = None
    missing: tuple[str, ...] = ()
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal[".", ","] | None = None
    grid: bool = False
    sheet: str | None = None


@dataclass(frozen=True)
class Dataset:
    """One series, ready for `discover`."""

    x: Array
    y: Array
    error: Array | None
    axis: Axis
    x_names: list[str]
    y_names: list[str]
    notes: list[str]
    group: str | None = None


def _take(table: Table, rows: Array) -> Table:
    return replace(table, columns=[c[rows] for c in table.columns], lines=table.lines[rows])


def _numbers(table: Table, index: int, selection: Selection) -> Array:
    cells, name = table.columns[index], table.names[index]
    values = to_numbers(cells, table.separator, name, selection.decimal)
    if not np.isfinite(values).any():
        example = next((f"; it starts with {cell!r}" for cell in cells if cell), "")
        raise InputError(f"Column {name!r} holds no numbers{example}.")
    marks = to_numbers(np.array(selection.missing, dtype=object), ";", name, None)
    return np.where(np.isin(values, marks), np.nan, values)


def _filter(table: Table, condition: str) -> Table:
    name, equals, wanted = condition.partition("=")
    if not equals:
        raise InputError(f"--where takes COLUMN=VALUE, not {condition!r}.")
    cells = pd.Series(table.columns[table.index(name)])
    number = pd.to_numeric(wanted, errors="coerce")
    rows = (cells == wanted.strip()) | (pd.to_numeric(cells, errors="coerce") == number)
    if not rows.any():
        raise InputError(f"No row has {condition}. Values: {', '.join(cells.unique()[:12])}.")
    return _take(table, rows.to_numpy())


def _unfold_grid(table: Table, selection: Selection) -> Table:
    """A year-by-month grid as one monthly series, if the user says that it is one."""
    named = [i for i, name in enumerate(table.names) if name[:3].lower() in MONTHS]
    numbered = table.kinds == [NUMBER] * 13 and bool(
        re.fullmatch(r"[12]\d{3}", table.columns[0][0])
    )
    months = named if len(named) == 12 else list(range(1, 13)) * numbered
    if not selection.grid:
        if months and not selection.y:
            raise InputError(
                "This looks like a year-by-month grid. Pass --grid to read it as one monthly "
                "series, or --y to choose one column."
            )
        return table
    if not months:
        raise InputError("--grid needs a column of years and twelve columns of months.")
    years = table.columns[table.index(selection.x[0]) if selection.x else 0]
    order = month_numbers(pd.Series(table.names)[named]) if named == months else range(1, 13)
    dates = np.array([f"{year}-{int(month)}" for year in years for month in order], dtype=object)
    values = np.column_stack([table.columns[i] for i in months]).ravel()
    columns, lines = [dates, values], table.lines.repeat(12)
    return replace(
        table, names=["month", "value"], kinds=[DATE, NUMBER], columns=columns, lines=lines
    )


def _date_from_parts(table: Table, selection: Selection) -> tuple[list[int], Array] | None:
    """A date spread over columns: year, month and perhaps day and hour, or a date and a time."""
    found = []
    for pattern in _PARTS:
        matches = [i for i, name in enumerate(table.names) if re.fullmatch(pattern, name, re.I)]
        if not matches:
            break
        found.append(matches[0])
    first = [column[0] for column in table.columns]
    if not found and len(first) > 2 and re.fullmatch(r"[12]\d{3}", first[0]):
        is_month = set(month_numbers(pd.Series(table.columns[1][:400]))) == set(range(1, 13))
        found = [0, 1] * is_month
        if found and len(first) > 3 and set(table.columns[2][:400]) >= {"13", "28"}:
            found += [2] * all(cell.isdecimal() and int(cell) <= 31 for cell in table.columns[2])
    if len(found) >= 2:
        month = month_numbers(pd.Series(table.columns[found[1]]))
        year, day, hour = (
            _numbers(table, found[i], selection) if i < len(found) else np.full(len(month), default)
            for i, default in ((0, 0.0), (2, 1.0), (3, 0.0))
        )
        days = from_parts(year, month, day) + hour / 24
        return (found, days) if np.isfinite(days).mean() > 0.5 else None
    dates = [i for i, kind in enumerate(table.kinds) if kind == DATE]
    if len(dates) > 1 and ":" not in first[dates[0]] and re.match(r"\d\d?:\d\d", first[dates[1]]):
        joined = table.columns[dates[0]] + " " + table.columns[dates[1]]
        return dates[:2], to_days(joined, table.names[dates[0]], selection.date_order)
    return None


def _read_x(table: Table, selection: Selection, free: list[int]) -> tuple[list[int], Array, Axis]:
    """The columns used, x as [rows, inputs], and its axis."""
    chosen = [table.index(name) for name in selection.x]
    if not chosen and (spread := _date_from_parts(table, selection)):
        return spread[0], spread[1][:, None], Axis(True, DAYS)
    if not chosen:
        guess = guess_x(table, free, needs_y=not selection.y)
        if guess is None:
            return [], np.arange(len(table.lines), dtype=float)[:, None], Axis(unit="rows")
        chosen = [guess]
    inputs, axis = [], Axis()
    for index in chosen:
        cells, name = table.columns[index], table.names[index]
        is_date = table.kinds[index] == DATE
        days = to_days(cells, name, selection.date_order) if is_date else packed_dates(cells)
        values = _numbers(table, index, selection) if days is None else days
        if (
            days is None
            and name.lower() in ("date", "datetime")
            and np.nanmin(values) > 3000
            and np.nanmax(values) < 73_000
        ):
            days = values = values - _SPREADSHEET_DAYS_TO_1970
        inputs.append(values)
        unit = "years" if re.fullmatch("years?", name, re.I) else PLAIN
        axis = axis if len(chosen) > 1 else Axis(unit=unit) if days is None else Axis(True, DAYS)
    return chosen, np.column_stack(inputs), axis


def _dataset(table: Table, selection: Selection, group: str | None = None) -> Dataset:
    y_columns = [table.index(name) for name in selection.y]
    error_columns = [table.index(selection.error)] if selection.error else []
    filters = [c.partition("=")[0] for c in selection.where] + [selection.group] * bool(
        selection.group
    )
    taken = y_columns + error_columns + [table.index(name) for name in filters if name]
    x_columns, x, axis = _read_x(
        table, selection, [i for i in range(len(table.names)) if i not in taken]
    )
    if set(x_columns) & set(y_columns):
        raise InputError("The same column cannot be both x and y.")
    free = [i for i in range(len(table.names)) if i not in taken + x_columns]
    y_columns = y_columns or [guess_y(table, free)]
    rest = np.column_stack([_numbers(table, i, selection) for i in y_columns + error_columns])
    values = np.hstack([x, rest])
    notes = table.notes + dropped_notes(table, x_columns + y_columns + error_columns, values)
    usable = np.isfinite(values).all(1)
    if not usable.any():
        raise InputError(f"No row is usable. {notes[-1]}")
    x, rest, y_names = x[usable], rest[usable], [table.names[i] for i in y_columns]
    for column, name in zip(rest.T, y_names, strict=False):
        notes += sentinel_notes(column, name)
        if not selection.decimal and may_be_thousands(
            table.columns[table.index(name)], table.separator
        ):
            notes.append(
                f"Points in {name!r} were read as decimal marks; "
                "if they group thousands, pass --decimal ,"
            )
    if (
        not (x_columns or selection.y)
        and X_NAME.fullmatch(y_names[0])
        and rises(table, y_columns[0])
    ):
        raise InputError(f"The only column of numbers, {y_names[0]!r}, looks like x; y is missing.")
    if not (table.has_header or selection.x or selection.decimal) and table.separator == ",":
        refuse_split_decimals(table)
    x_names = [table.names[i] for i in x_columns] or ["row number"]
    return Dataset(
        x=x if x.shape[1] > 1 else x[:, 0],
        y=rest[:, : len(y_columns)].T if len(y_columns) > 1 else rest[:, 0],
        error=rest[:, -1] if error_columns else None,
        axis=axis,
        x_names=x_names if x.shape[1] > 1 else [" + ".join(x_names)],
        y_names=y_names,
        notes=notes if filters else notes + mixture_notes(table, free),
        group=group,
    )


def select(table: Table, selection: Selection) -> list[Dataset]:
    """One dataset, or one for each value of the group column."""
    for condition in selection.where:
        table = _filter(table, condition)
    table = _unfold_grid(table, selection)
    if selection.grid:
        selection = Selection(missing=selection.missing, decimal=selection.decimal)
    if selection.group is None:
        return [_dataset(table, selection)]
    labels = pd.Series(table.columns[table.index(selection.group)])
    groups = labels.groupby(labels, sort=False).indices
    datasets, faults = [], []
    for label, rows in groups.items():
        try:
            datasets.append(_dataset(_take(table, rows), selection, str(label)))
        except InputError as error:
            faults.append(f"Skipped group {label!r}: {error}")
    if not datasets:
        raise InputError(faults[0])
    return [replace(datasets[0], notes=datasets[0].notes + faults), *datasets[1:]]


def read_file(path: Path, selection: Selection) -> list[Dataset]:
    try:
        check_size(path.stat().st_size if path.is_file() else 0)
        content = read_bytes(path)
        return select(read_table(content, selection.sheet, selection.decimal), selection)
    except InputError as error:
        raise InputError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
