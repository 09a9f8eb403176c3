"""Choosing x and y from a table, and saying what was used and what was dropped."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from workbench.discovery.axis import DAYS, PLAIN, Axis
from workbench.discovery.cells import check_size
from workbench.discovery.dates import MONTHS, from_parts, month_numbers, packed_dates, to_days
from workbench.discovery.table import DATE, NUMBER, TEXT, Table, read_table
from workbench.discovery.values import is_missing, may_be_thousands, to_numbers
from workbench.support.arrays import Array
from workbench.support.errors import InputError
from workbench.support.files import read_bytes
from workbench.support.specs import Spec

_X_NAME = re.compile(r"(x|t|time\w*|date\w*|years?|yr|days?|[bhm]?jd|epoch|seconds?)(\W.*)?", re.I)
_Y_NAME = re.compile(r"y|values?|target", re.I)
_NOT_Y = re.compile(r"id|index|row|no\.?|#|flags?|.*err(or)?s?|sigma|std|.*_id|unnamed: \d+", re.I)
_SENTINEL = re.compile(r"-9{2,}(\.9+|\.0)?|9{3,}(\.9+|\.0)?|99\.9+|-32768\.0|-?1e\+(20|30|36)")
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


def _rises(table: Table, index: int) -> bool:
    values = to_numbers(table.columns[index][:300], table.separator, "", ",")
    steps = np.diff(values[np.isfinite(values)])
    return bool(steps.any()) and max((steps >= 0).mean(), (steps <= 0).mean()) > 0.97


def _is_row_number(table: Table, index: int) -> bool:
    counts = list(table.columns[index][:5]) in (list("01234"), list("12345"))
    is_unnamed = table.has_header and table.names[index] == f"column {index + 1}"
    return counts and (is_unnamed or bool(_NOT_Y.fullmatch(table.names[index])))


def _guess_x(table: Table, free: list[int], needs_y: bool) -> int | None:
    if dates := [i for i in free if table.kinds[i] == DATE]:
        return dates[0]
    numeric = [i for i in free if table.kinds[i] == NUMBER]
    if len(numeric) <= needs_y:
        return None
    real = [i for i in numeric if not _is_row_number(table, i)]
    numeric = real if len(real) > needs_y else numeric
    numeric = [i for i in numeric if not (needs_y and _Y_NAME.fullmatch(table.names[i]))] or numeric
    named = [i for i in numeric if _X_NAME.fullmatch(table.names[i])]
    packed = [i for i in numeric if packed_dates(table.columns[i][:500]) is not None]
    return (named or packed or [i for i in numeric if _rises(table, i)] or numeric)[0]


def _guess_y(table: Table, free: list[int]) -> int:
    numeric = [i for i in free if table.kinds[i] == NUMBER]
    if not numeric:
        raise InputError(f"No column of numbers to use as y among: {', '.join(table.names)}.")

    def is_unlikely(index: int) -> tuple[bool, ...]:
        name, levels = table.names[index], len(set(table.columns[index][:2000]))
        aside = _NOT_Y.fullmatch(name) or _X_NAME.fullmatch(name) or "date" in name.lower()
        return (
            not _Y_NAME.fullmatch(name),
            bool(aside) or _is_row_number(table, index),
            levels <= 10,
        )

    return min(numeric, key=is_unlikely)


def _read_x(table: Table, selection: Selection, free: list[int]) -> tuple[list[int], Array, Axis]:
    """The columns used, x as [rows, inputs], and its axis."""
    chosen = [table.index(name) for name in selection.x]
    if not chosen and (spread := _date_from_parts(table, selection)):
        return spread[0], spread[1][:, None], Axis(True, DAYS)
    if not chosen:
        guess = _guess_x(table, free, needs_y=not selection.y)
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


def _dropped_notes(table: Table, used: list[int], values: Array) -> list[str]:
    bad = np.flatnonzero(~np.isfinite(values).all(1))
    if not len(bad):
        return []
    odd = [row for row in bad[:1000] if not any(is_missing(table.columns[i][row]) for i in used)]
    row = (odd or bad)[0]
    cells = ", ".join(repr(table.columns[i][row][:30]) for i in used)
    return [
        f"Dropped {len(bad)} row(s) with a missing or unreadable value, such as line "
        f"{table.lines[row]}: {cells}."
    ]


def _sentinel_notes(y: Array, name: str) -> list[str]:
    notes = []
    for extreme in {float(y.min()), float(y.max())}:
        rest = y[y != extreme]
        if len(rest) and _SENTINEL.fullmatch(repr(extreme)):
            distance = np.abs(rest - extreme).min()
            if distance > 0.5 * np.ptp(rest):
                notes.append(
                    f"{extreme:g} occurs {len(y) - len(rest)} time(s) in {name!r} and looks like a "
                    f"mark for missing values; if so, pass --missing={extreme:g}."
                )
    return notes


def _mixture_notes(table: Table, free: list[int], selection: Selection) -> list[str]:
    for index in free if not (selection.where or selection.group) else []:
        levels = set(table.columns[index]) - {""} if table.kinds[index] == TEXT else set()
        if 1 < len(levels) <= min(20, len(table.lines) / 12):
            name = table.names[index]
            return [
                f"Column {name!r} has {len(levels)} values. If they mark different series, "
                f"use --group or --where, as in --where {f'{name}={min(levels)}'!r}."
            ]
    return []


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
    y_columns = y_columns or [_guess_y(table, free)]
    rest = np.column_stack([_numbers(table, i, selection) for i in y_columns + error_columns])
    values = np.hstack([x, rest])
    notes = table.notes + _dropped_notes(table, x_columns + y_columns + error_columns, values)
    usable = np.isfinite(values).all(1)
    if not usable.any():
        raise InputError(f"No row is usable. {notes[-1]}")
    x, rest, y_names = x[usable], rest[usable], [table.names[i] for i in y_columns]
    for column, name in zip(rest.T, y_names, strict=False):
        notes += _sentinel_notes(column, name)
        if not selection.decimal and may_be_thousands(
            table.columns[table.index(name)], table.separator
        ):
            notes.append(
                f"Points in {name!r} were read as decimal marks; "
                "if they group thousands, pass --decimal ,"
            )
    if (
        not (x_columns or selection.y)
        and _X_NAME.fullmatch(y_names[0])
        and _rises(table, y_columns[0])
    ):
        raise InputError(f"The only column of numbers, {y_names[0]!r}, looks like x; y is missing.")
    if not (table.has_header or selection.x or selection.decimal) and table.separator == ",":
        _refuse_split_decimals(table)
    x_names = [table.names[i] for i in x_columns] or ["row number"]
    return Dataset(
        x=x if x.shape[1] > 1 else x[:, 0],
        y=rest[:, : len(y_columns)].T if len(y_columns) > 1 else rest[:, 0],
        error=rest[:, -1] if error_columns else None,
        axis=axis,
        x_names=x_names if x.shape[1] > 1 else [" + ".join(x_names)],
        y_names=y_names,
        notes=notes + _mixture_notes(table, free, selection),
        group=group,
    )


def _refuse_split_decimals(table: Table) -> None:
    if len(table.names) != 2:
        return
    whole, fraction = (column[:300] for column in table.columns)
    are_integers = all(re.fullmatch(r"-?\d+,\d*", cells) for cells in whole + "," + fraction)
    if are_integers and len(set(whole)) < 0.8 * len(whole) and not _rises(table, 0):
        raise InputError(
            f"Line {table.lines[0]}, {whole[0]},{fraction[0]}, could be two columns or one number "
            "with a decimal comma. Pass --x 1 for two columns, or --decimal , for one."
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
