"""Taking the series that the user asked for out of a table."""

import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.core.errors import InputError, Message, Note, Setting
from workbench.core.files import read_bytes
from workbench.series.calendars.axis import Axis
from workbench.series.calendars.civil import MINUTES_A_DAY, SECONDS_A_DAY
from workbench.series.calendars.zones import on_one_clock
from workbench.series.reading.clocks import clock_days
from workbench.series.reading.finding_series import (
    describe_keys,
    find_keys,
    how_to_separate,
    mixture_notes,
)
from workbench.series.reading.finding_time import find_time
from workbench.series.reading.finding_y import choose_y, refuse_split_decimals
from workbench.series.reading.joining import join_by_hand
from workbench.series.reading.limits import MAX_BYTES, check_size
from workbench.series.reading.notes import dropped_notes, sentinel_notes, spelling_notes
from workbench.series.reading.reading import read_table
from workbench.series.reading.reshaping import is_sideways, turn_upright, unfold_grid
from workbench.series.reading.roles import is_identifier_heading, is_time_heading
from workbench.series.reading.selection import Aggregate, Selection
from workbench.series.reading.table import CLOCK, NUMBER, TEXT, Table
from workbench.series.reading.times import Time, read_column

__all__ = ["STANDARD_INPUT", "Dataset", "Selection", "read_file", "select"]

STANDARD_INPUT = Path("-")
_DURATION_UNITS = {"hours": 24, "minutes": MINUTES_A_DAY, "seconds": SECONDS_A_DAY}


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
    aggregate: Aggregate | None = None
    """How to combine rows that share an x, where they are known to be no mere copies."""
    blank_x: Array | None = None
    """The x of rows that were dropped for want of a value."""


@dataclass(frozen=True)
class _Columns:
    """The columns of a whole table that are in use, as numbers."""

    times: list[Time]
    """One for each input."""
    y: list[int]
    error: list[int]
    values: Array
    """[rows, y and error]"""
    free: list[int]
    notes: list[str]

    @property
    def used(self) -> list[int]:
        return [index for time in self.times for index in time.columns] + self.y + self.error


def _split_condition(table: Table, condition: str) -> tuple[int, str]:
    """The column and the value; either may hold an equals sign itself."""
    cuts = [position for position, letter in enumerate(condition) if letter == "="]
    if not cuts:
        raise InputError(Setting("where", "COLUMN=VALUE"), f" is the form, not {condition!r}.")
    cut = next((cut for cut in cuts if table.find(condition[:cut]) is not None), cuts[0])
    return table.index(condition[:cut]), condition[cut + 1 :].strip()


def _filter(table: Table, condition: str) -> Table:
    index, wanted = _split_condition(table, condition)
    cells = pd.Series(table.columns[index])
    rows = cells == wanted
    if not rows.any():
        rows = pd.to_numeric(cells, errors="coerce") == pd.to_numeric(wanted, errors="coerce")
    if not rows.any():
        raise InputError(f"No row has {condition}. Values: {', '.join(cells.unique()[:12])}.")
    return table.take(rows.to_numpy())


def _read_times(table: Table, selection: Selection, free: list[int]) -> list[Time]:
    if selection.time:
        return [join_by_hand(table, selection)]
    if selection.x:
        return [read_column(table, table.index(name), selection) for name in selection.x]
    time = find_time(table, selection, free)
    unread = [i for i in table.of_kind(TEXT, free) if is_time_heading(table.names[i])]
    if unread and not time.columns:
        name, example = table.names[unread[0]], table.columns[unread[0]][0]
        note = f"{name!r} holds no dates that can be read ({example[:30]!r}), so x counts rows."
        return [replace(time, notes=(note,))]
    return [time]


def _read_y(table: Table, index: int, selection: Selection) -> tuple[Array, list[str]]:
    if table.kinds[index] != CLOCK:
        return selection.numbers(table, index), spelling_notes(table, index, selection.decimal)
    days = clock_days(table.columns[index])
    typical = np.nanmedian(np.abs(days))
    unit = next((unit for unit, n in _DURATION_UNITS.items() if typical * n >= 1), "seconds")
    note = f"{table.names[index]!r} was read as hours:minutes:seconds, and is counted in {unit}."
    return days * _DURATION_UNITS[unit], [note]


def _read_columns(table: Table, selection: Selection) -> _Columns:
    if not (table.has_header or selection.x or selection.decimal) and table.separator == ",":
        refuse_split_decimals(table)
    y = [table.index(name) for name in selection.y]
    error = [table.index(selection.error)] if selection.error else []
    taken = {*y, *error, *map(table.index, selection.group)}
    free = [index for index in range(len(table.names)) if index not in taken]
    times = _read_times(table, selection, free)
    x = {index for time in times for index in time.columns}
    if x & set(y):
        raise InputError("The same column cannot be both x and y.")
    free = [index for index in free if index not in x]
    notes = [note for time in times for note in time.notes]
    if not y:
        chosen, rivals = choose_y(table, free, times[0])
        free.remove(chosen)
        y = [chosen]
        notes += rivals
    values = []
    for index in y + error:
        numbers, remarks = _read_y(table, index, selection)
        values.append(numbers)
        notes += remarks
    return _Columns(times, y, error, np.column_stack(values), free, notes)


def _may_be_part_of_time(table: Table, time: Time, key: int) -> str:
    """Advice to join the column to the time, if that would work."""
    names = [table.names[index] for index in [*time.columns, key]]
    if table.kinds[key] == NUMBER and not is_identifier_heading(table.names[key]):
        with suppress(InputError):
            join_by_hand(table, Selection(time=tuple(names)))
            return Note(" If it is a part of the time, ", Setting("time", names), " joins it.")
    return ""


def _shared_x_note(table: Table, keys: list[int], time: Time) -> str:
    return Note(
        f"Rows that share an x were averaged, but they differ in {describe_keys(table, keys)}. "
        "For separate series, ",
        how_to_separate(table, keys),
        "; ",
        Setting("aggregate", "sum"),
        " adds them up.",
        _may_be_part_of_time(table, time, keys[0]),
    )


def _series_notes(
    table: Table, columns: _Columns, keys: list[int], selection: Selection, sideways: bool
) -> list[str]:
    """On the several series that the rows hold, which `keys` tell apart, or that they may hold."""
    if keys and sideways:
        raise InputError(
            "The table is laid out sideways: time runs along the header, and each row is a "
            "series. ",
            how_to_separate(table, keys),
            ".",
        )
    if keys:
        return [_shared_x_note(table, keys, columns.times[0])]
    return [] if selection.where or selection.group else mixture_notes(table, columns.free)


def _inputs(columns: _Columns, rows: Array | slice) -> tuple[Array, Axis]:
    """x as [rows, inputs], and its axis."""
    if len(columns.times) > 1:
        return np.column_stack([time.values[rows] for time in columns.times]), Axis()
    (time,) = columns.times
    x = time.values[rows]
    if not time.columns:  # each group counts its own rows
        x = np.arange(len(x), dtype=float)
    x, zone = on_one_clock(x, None if time.offsets is None else time.offsets[rows], time.zone)
    return x[:, None], replace(time.axis, zone=zone)


def _dataset(
    whole: Table, columns: _Columns, rows: Array | slice, selection: Selection, sideways: bool
) -> Dataset:
    table = whole.take(rows)
    x, axis = _inputs(columns, rows)
    values = columns.values[rows]
    every = np.hstack([x, values])
    usable = np.isfinite(every).all(1)
    notes = dropped_notes(table, columns.used, every)
    if not usable.any():
        raise InputError(f"No row is usable. {notes[-1]}")
    y = values[usable, : len(columns.y)].T
    y_names = [table.names[index] for index in columns.y]
    for column, name in zip(y, y_names, strict=True):
        notes += sentinel_notes(column, name)
    is_single = len(columns.times) == 1
    keys = []
    if is_single and columns.free and not selection.aggregate:
        table = table.take(usable)
        keys = find_keys(table, x[usable, 0], columns.free)
        notes += _series_notes(table, columns, keys, selection, sideways)
    return Dataset(
        x=x[usable, 0] if is_single else x[usable],
        y=y if len(y) > 1 else y[0],
        error=values[usable, -1] if columns.error else None,
        axis=axis,
        x_names=[
            " + ".join(table.names[index] for index in time.columns) or "row number"
            for time in columns.times
        ],
        y_names=y_names,
        notes=notes,
        aggregate=selection.aggregate or ("mean" if keys else None),
        # An empty cell of a grid is no row of the file.
        blank_x=x[~usable, 0] if is_single and not (sideways or selection.grid) else None,
    )


def _groups(table: Table, selection: Selection) -> dict[str | None, Array | slice]:
    """The rows of each, by its label."""
    if not selection.group:
        return {None: slice(None)}
    cells = zip(*(table.columns[table.index(name)] for name in selection.group), strict=True)
    labels = pd.Series([", ".join(values) for values in cells])
    found = labels.groupby(labels, sort=False).indices
    return {label: found[label] for label in labels.unique()}


def _select(table: Table, selection: Selection) -> list[Dataset]:
    sideways = is_sideways(table, selection)
    if sideways:
        table = turn_upright(table)
    for condition in selection.where:
        table = _filter(table, condition)
    table = unfold_grid(table, selection)
    if selection.grid:
        selection = selection.replace(x=(), time=(), y=(), error=None)
    columns = _read_columns(table, selection)
    datasets, faults = [], []
    for label, rows in _groups(table, selection).items():
        try:
            dataset = _dataset(table, columns, rows, selection, sideways)
        except InputError as error:
            faults.append(Note("" if label is None else f"Skipped group {label!r}: ", error))
        else:
            datasets.append(replace(dataset, group=label))
    if not datasets:
        raise InputError(faults[0])
    notes = table.notes + datasets[0].notes + columns.notes + faults
    return [replace(datasets[0], notes=notes), *datasets[1:]]


def select(table: Table, selection: Selection) -> list[Dataset]:
    """One dataset, or one for each group. Notes about the whole table go with the first."""
    try:
        return _select(table, selection)
    except InputError as error:  # how the file was read may be the cause
        raise InputError(*(Message(note, " ") for note in table.notes), error) from None


def read_file(path: Path, selection: Selection) -> list[Dataset]:
    name = "Standard input" if path == STANDARD_INPUT else str(path)
    try:
        if path == STANDARD_INPUT:
            content = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            check_size(path.stat().st_size if path.is_file() else 0)
            content = read_bytes(path)
        return select(read_table(content, selection.sheet, selection.decimal), selection)
    except InputError as error:
        is_named = str(error).startswith(f"Cannot read {name}")
        raise InputError("" if is_named else f"{name}: ", error) from None
