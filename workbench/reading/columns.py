"""Taking the series that the user asked for out of a table."""

import re
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import repeat
from pathlib import Path

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.core.errors import InputError, Message, Setting
from workbench.core.files import read_bytes
from workbench.reading import mixtures
from workbench.reading.calendars.axis import Axis
from workbench.reading.calendars.civil import MINUTES_A_DAY, SECONDS_A_DAY
from workbench.reading.calendars.zones import on_one_clock
from workbench.reading.choosing import (
    ROW_NUMBER,
    choose_time,
    choose_y,
    refuse_split_decimals,
    row_numbers,
)
from workbench.reading.dates import is_date
from workbench.reading.limits import MAX_BYTES, MAX_GROUPS, check_size
from workbench.reading.marks import without_marks
from workbench.reading.numbers import is_missing, scaled_example
from workbench.reading.reading import read_table
from workbench.reading.reshaping import is_sideways, turn_upright, unfold_grid
from workbench.reading.roles import TOTAL, is_identifier_heading, is_y_heading
from workbench.reading.selection import Aggregate, Selection
from workbench.reading.table import CLOCK, NUMBER, Column, Table, folded
from workbench.reading.times import Time, join_by_hand, read_time

__all__ = ["STANDARD_INPUT", "Dataset", "Selection", "read_file", "reshaped", "select"]

STANDARD_INPUT = Path("-")
_DURATION_UNITS = {"hours": 24, "minutes": MINUTES_A_DAY, "seconds": SECONDS_A_DAY}
_MAX_GUESSED_AMONG = 200
"""Columns. A later one of numbers is used only by name, or if it is headed "y" or the like."""
_STRAY_CELLS, _STRAY_SHARE = 3, 0.03
"""So many unreadable cells are typing errors. More are a notation, and would leave a bias."""
_INVALID_DATES = 0.1
"""Of the rows: so many may be dates that do not exist, such as week 99."""
_ROWS_SEARCHED = 100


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
    where: tuple[str, ...] = ()
    """The conditions that pick its group."""
    rows: Array = field(default_factory=lambda: np.empty(0, int))
    """Of the table, one for each x."""
    table_notes: tuple[str, ...] = ()
    """Those about the whole table, if they are not among its `notes` but the first group's."""


def _rows_where(column: Column, wanted: str) -> Array:
    """Those with the very text; failing that, the same number, or text that looks the same."""
    firsts = np.unique(column.codes, return_index=True)[1]
    labels = column.take(firsts).text
    fits = (labels == wanted).to_numpy(bool)
    if not fits.any() and column.kind == NUMBER:
        numbers = pd.to_numeric([wanted, *labels], errors="coerce")
        fits = numbers[1:] == numbers[0]
    if not fits.any():
        fits = np.array([folded(label) == folded(wanted) for label in labels])
    if fits.sum() != 1 and not (fits.any() and column.kind == NUMBER):
        listed = ", ".join(labels[:12])
        raise InputError(f"No row has {column.name}={wanted}. Values: {listed}.")
    return fits[column.codes]


def _filter(table: Table, condition: str) -> Table:
    """The column's name and the value may each hold an equals sign."""
    cuts = [found.start() for found in re.finditer("=", condition)]
    if not cuts:
        raise InputError(Setting("where", "COLUMN=VALUE"), f" is the form, not {condition!r}.")
    cut = next((cut for cut in cuts if table.find(condition[:cut])), cuts[0])
    return table.take(_rows_where(table[condition[:cut]], condition[cut + 1 :].strip()))


def reshaped(table: Table, selection: Selection) -> Table:
    """With a row for each observation that was asked for."""
    conditions = list(selection.where)
    if is_sideways(table, selection):
        for condition in selection.where:  # first, since each row becomes many
            if table.find(condition.partition("=")[0]):
                table = _filter(table, condition)
                conditions.remove(condition)
        table = turn_upright(table)
    return unfold_grid(reduce(_filter, conditions, table), selection)


def _read_times(table: Table, selection: Selection, free: list[Column]) -> list[Time]:
    if selection.x + selection.time == (ROW_NUMBER,) and not table.find(ROW_NUMBER):
        return [row_numbers(table)]
    if selection.time:
        return [join_by_hand(table, selection)]
    if selection.x:
        return [read_time(table, table[name], selection) for name in selection.x]
    refuse_split_decimals(table)
    return [choose_time(table, selection, free)]


def _read_values(column: Column) -> tuple[Array, list[str]]:
    name, values = column.name, column.numbers
    if np.isnan(values).all():
        example = next((f"; it starts with {cell!r}" for cell in column.sample if cell), "")
        raise InputError(f"Column {name!r} holds no numbers{example}.")
    if column.kind == CLOCK:
        typical = np.nanmedian(np.abs(values))
        unit = next((unit for unit, n in _DURATION_UNITS.items() if typical * n >= 1), "seconds")
        note = f"{name!r} was read as hours:minutes:seconds, and is counted in {unit}."
        return values * _DURATION_UNITS[unit], [note]
    if scaled := scaled_example(column.sample, name):
        return values, [
            f"In {name!r}, a letter such as that of {scaled} was read as thousands (K), "
            "millions (M), billions (B) or trillions (T)."
        ]
    return values, []


def _refuse_unreadable(
    table: Table, column: Column, unread: Array, missing: tuple[str, ...]
) -> None:
    """`unread` marks the rows that lack only this column. A cell with no digit is just missing."""
    cells = column.take(unread).text
    odd = [c for c in cells.unique() if re.search(r"\d", c) and c not in missing]
    odd = [cell for cell in odd if not (is_missing(cell) or TOTAL.match(cell))]
    if unread.mean() < _INVALID_DATES:
        odd = [cell for cell in odd if not (is_date(cell) or cell.isdecimal())]
    lines = table.lines[unread][cells.isin(odd).to_numpy(bool)]
    if len(lines) > max(_STRAY_CELLS, _STRAY_SHARE * len(unread)):
        raise InputError(
            f"{len(lines):,} cells of column {column.name!r} cannot be read, such as "
            f"{odd[0][:40]!r} on line {lines[0]}. Write them as the others are, or leave their "
            "rows out with ",
            Setting("missing", odd[0]),
        )


@dataclass(frozen=True)
class _Reading:
    """A whole table, with the columns that are in use as numbers."""

    table: Table
    selection: Selection
    times: list[Time]
    """One for each input."""
    y: list[Column]
    error: list[Column]
    values: list[Array]
    """Of y, and then of the error."""
    free: list[Column]
    can_group: bool

    def dropped_notes(self, rows: Array) -> list[str]:
        """An unreadable cell is a better example than a missing one."""
        if not len(rows):
            return []
        used = [column for time in self.times for column in time.columns] + self.y + self.error
        first = rows[:_ROWS_SEARCHED]
        unreadable = (row for row in first if not any(is_missing(c.cell(row)) for c in used))
        row = next(unreadable, rows[0])
        cells = ", ".join(repr(column.cell(row)[:30]) for column in used)
        return [
            f"Dropped {len(rows)} row(s) with a missing or unreadable value, such as line "
            f"{self.table.lines[row]}: {cells}."
        ]

    def inputs(self, rows: Array) -> tuple[Array, Axis]:
        if len(self.times) > 1:
            return np.column_stack([time.values[rows] for time in self.times]), Axis()
        (time,) = self.times
        x = time.values[rows] if time.columns else np.arange(len(rows), dtype=float)
        x, zone = on_one_clock(x, None if time.offsets is None else time.offsets[rows], time.zone)
        return x, replace(time.axis, zone=zone)

    def refuse_several(self, x: Array, y: Array, rows: Array) -> None:
        if not (keys := mixtures.find_series(x, y, rows, self.free)):
            return
        is_sideways = self.table.is_unfolded and not self.selection.grid
        layout = "The table is laid out sideways, with time along the header. " * is_sideways
        grouped = list(self.selection.group) if self.can_group else None
        joining = Message()
        if keys[0].kind == NUMBER and not is_identifier_heading(keys[0].name):
            names = [column.name for column in [*self.times[0].columns, keys[0]]]
            with suppress(InputError):
                join_by_hand(self.table, Selection(time=tuple(names)))
                joining = Message(
                    " If it is a part of the time, ", Setting("time", names), " joins it."
                )
        raise InputError(layout, mixtures.several_series(keys, rows, grouped), joining)

    def dataset(self, rows: Array) -> Dataset:
        x, axis = self.inputs(rows)
        pairs = zip(self.values, self.y + self.error, strict=True)
        cleaned = [without_marks(v[rows], c.name, self.selection.missing) for v, c in pairs]
        values = np.array([own for own, _ in cleaned])
        usable = np.isfinite(values).all(0)
        # An empty cell of a grid is no row of the file.
        notes = [] if self.table.is_unfolded else self.dropped_notes(rows[~usable])
        notes += [note for _, own in cleaned for note in own]
        has_blanks = x.ndim == 1 and not self.table.is_unfolded
        blank_x, x, values = x[~usable] if has_blanks else None, x[usable], values[:, usable]
        aggregate = self.selection.aggregate
        if x.ndim == 1 and len(x) and not aggregate:
            self.refuse_several(x, values[0], rows[usable])
            aggregate, remarks = mixtures.judge_repeats(x, values[0], axis)
            notes += remarks
        return Dataset(
            x=x,
            y=values[: len(self.y)] if len(self.y) > 1 else values[0],
            error=values[-1] if self.error else None,
            axis=axis,
            x_names=[" + ".join(c.name for c in time.columns) or ROW_NUMBER for time in self.times],
            y_names=[column.name for column in self.y],
            notes=notes,
            aggregate=aggregate,
            blank_x=blank_x,
            rows=rows[usable],
        )


def _read_columns(
    table: Table, selection: Selection, can_group: bool
) -> tuple[_Reading, list[str]]:
    y = [table[name] for name in selection.y]
    error = [table[selection.error]] if selection.error else []
    taken = {*y, *error, *(table[name] for name in selection.group)}
    free = [
        column
        for number, column in enumerate(table.columns)
        if column not in taken
        and (number < _MAX_GUESSED_AMONG or column.kind != NUMBER or is_y_heading(column.name))
    ]
    times = _read_times(table, selection, free)
    x = {column for time in times for column in time.columns}
    if x & set(y):
        raise InputError("The same column cannot be both x and y.")
    free = [column for column in free if column not in x]
    notes = [note for time in times for note in time.notes]
    if not y:
        chosen, rivals = choose_y(table, free, times[0])
        free.remove(chosen)
        y = [chosen]
        notes += rivals
    values, remarks = zip(*map(_read_values, y + error), strict=True)
    notes += [note for own in remarks for note in own]
    return _Reading(table, selection, times, y, error, list(values), free, can_group), notes


def _groups(columns: list[Column], rows: Array) -> list[Array]:
    """The rows of each, in the order in which they first appear."""
    codes = reduce(mixtures.paired, (c.codes[rows] for c in columns), np.zeros(len(rows), int))
    counts = np.bincount(codes)
    if len(counts) > MAX_GROUPS:
        raise InputError(f"There are {len(counts):,} groups; the limit is {MAX_GROUPS:,}.")
    return np.split(rows[np.argsort(codes, kind="stable")], counts.cumsum()[:-1])


def _select(table: Table, selection: Selection, can_group: bool) -> list[Dataset]:
    table = reshaped(table, selection)
    if selection.grid:
        selection = selection.replace(x=(), time=(), y=(), error=None)
    reading, notes = _read_columns(table, selection, can_group)
    has_x = np.all([np.isfinite(time.values) for time in reading.times], axis=0)
    has_y = np.isfinite(reading.values[0])
    lone = [(t.columns[0], t.values, has_y) for t in reading.times if len(t.columns) == 1]
    lone += zip(reading.y + reading.error, reading.values, repeat(has_x))
    for column, values, has_other in lone:
        _refuse_unreadable(table, column, has_other & np.isnan(values), selection.missing)
    notes = reading.dropped_notes(np.flatnonzero(has_y & ~has_x)) + notes
    if not has_x.any():
        raise InputError(" ".join(["No row has an x that can be read.", *notes[:1]]))
    keys = [table[name] for name in selection.group]
    datasets = []
    for rows in _groups(keys, np.flatnonzero(has_x)):
        labels = [key.cell(rows[0]) for key in keys]
        where = tuple(f"{key.name}={label}" for key, label in zip(keys, labels, strict=True))
        group = ", ".join(labels) if keys else None
        try:
            datasets.append(replace(reading.dataset(rows), group=group, where=where))
        except InputError as error:
            raise InputError(f"In group {group!r}: " if keys else "", error) from None
    if not any(data.x.size for data in datasets):
        raise InputError("No row is usable.", *(Message(" ", note) for note in datasets[0].notes))
    others = [replace(data, table_notes=(*table.notes, *notes)) for data in datasets[1:]]
    return [replace(datasets[0], notes=table.notes + datasets[0].notes + notes), *others]


def select(table: Table, selection: Selection, can_group: bool = True) -> list[Dataset]:
    """One dataset, or one for each group. Notes about the whole table go with the first.

    A group with no usable row gives an empty one. Without `can_group`, no message suggests groups.
    """
    try:
        return _select(table, selection, can_group)
    except InputError as error:  # how the file was read may be the cause
        raise InputError(*(Message(note, " ") for note in table.notes), error) from None


def read_file(path: Path, selection: Selection, can_group: bool = True) -> list[Dataset]:
    name = "Standard input" if path == STANDARD_INPUT else str(path)
    if path == STANDARD_INPUT:
        content = sys.stdin.buffer.read(MAX_BYTES + 1)
    else:
        check_size(path.stat().st_size if path.is_file() else 0)
        content = read_bytes(path)
    try:
        return select(read_table(content, selection.sheet, selection.decimal), selection, can_group)
    except InputError as error:
        raise InputError(f"{name}: ", error) from None
