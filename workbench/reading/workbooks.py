"""The sheet of an xlsx workbook that holds the series."""

import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, time, timedelta
from typing import Any

import openpyxl
import pandas as pd
from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.datetime import to_excel

from workbench.core.dates import dates_to_days
from workbench.core.errors import InputError, Message, Note, Setting
from workbench.reading.layout import NoTable, find_table
from workbench.reading.limits import check_shape, check_size
from workbench.reading.numbers import Notation
from workbench.reading.reshaping import month_columns, time_headings
from workbench.reading.roles import is_label, is_time_heading, rises
from workbench.reading.table import CLOCK, DATE, NUMBER, TEXT, Table, of_kind

_Cells = dict[int, dict[int, Any]]
"""The filled cells by row and column, from 0."""
_MIN_ROWS = 12
_WIDEST_BLANK = 50
"""Further blank columns are left out, so that a stray cell far to the right costs nothing."""
_LONGEST_ELAPSED = timedelta(days=3650)
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_FORMULA = re.compile(
    rb'<c r="(?P<place>[A-Z]+\d+)"(?P<type>[^>]*)>\s*<f\b[^>]*(?:/>|>[^<]*</f>)'
    rb"\s*(?:<v>(?P<value>[^<]*)</v>)?"
)
_MANY_FORMULAS = 12


def _read_cells(page: Any) -> _Cells:
    epoch = page.parent.epoch
    rows: _Cells = {}
    clock_columns, n_bytes = set(), 0
    page.reset_dimensions()  # some programs state them wrongly
    for number, row in enumerate(page.iter_rows(values_only=True)):
        check_shape(n_rows=number)
        check_size(n_bytes)  # any number of cells can refer to one long text
        # Styled cells with no value can pad a row to 16,384.
        filled = (pair for pair in enumerate(row) if pair[1] is not None)
        for _, (column, value) in zip(range(len(row) - row.count(None)), filled, strict=False):
            if isinstance(value, time):
                clock_columns.add(column)
            is_clock_past_a_day = column in clock_columns and isinstance(value, datetime)
            if is_clock_past_a_day and value - epoch < _LONGEST_ELAPSED:
                value = timedelta(days=to_excel(value, epoch))
            if isinstance(value, timedelta):
                value = pd.Timedelta(value).round("ms")
            n_bytes += len(value) if isinstance(value, str) else 8
            rows.setdefault(number, {})[column] = value
    return rows


def _fill_merged(rows: _Cells, markup: bytes) -> None:
    """A cell merged downwards labels each of its rows. One merged sideways is a title."""
    last_row = max(rows, default=0)
    for area in _MERGED.findall(markup):
        left, top, _, bottom = (edge - 1 for edge in range_boundaries(area.decode()))
        if left in rows.get(top, {}):
            for number in rows.keys() & range(top + 1, min(bottom, last_row) + 1):
                rows[number][left] = rows[top][left]


def _formula_notes(markup: bytes, title: str) -> list[str]:
    """On formulas that were never calculated; some programs save those as 0."""
    formulas = [found for found in _FORMULA.finditer(markup) if b't="str"' not in found["type"]]
    are_all_zero = len(formulas) >= _MANY_FORMULAS and all(f["value"] == b"0" for f in formulas)
    unsaved = [found["place"].decode() for found in formulas if are_all_zero or not found["value"]]
    if not unsaved:
        return []
    return [
        f"{len(unsaved)} formula(s) in sheet {title!r}, such as {unsaved[0]}, have no saved "
        "value. Open the workbook in a spreadsheet program and save it again."
    ]


def _as_rows(rows: _Cells) -> Iterator[list[Any]]:
    columns: list[int] = []
    for column in sorted({column for cells in rows.values() for column in cells}):
        after_last = columns[-1] + 1 if columns else 0
        columns += range(after_last if column - after_last <= _WIDEST_BLANK else column, column + 1)
    for number in range(max(rows, default=-1) + 1):
        cells = rows.pop(number, None)
        yield [cells.get(column) for column in columns] if cells else []


def _read_sheet(page: Any, decimal: str | None, notes: list[str]) -> Table:
    """Adds to `notes`, which may explain why another sheet is read, or none."""
    rows = _read_cells(page)
    with page._get_source() as source:  # read-only mode has no other way to these two
        markup = source.read()
    _fill_merged(rows, markup)
    notes += _formula_notes(markup, page.title)
    table = find_table(_as_rows(rows), Notation(decimal))
    return replace(table, day_zero=float(dates_to_days(page.parent.epoch)))


def _holds_series(table: Table) -> bool:
    """Whether it has measurements over time, unlike a glossary or a list of stations."""
    if time_headings(table.names) or month_columns(table):
        return True
    numbers, clocks = of_kind(NUMBER, table.columns), of_kind(CLOCK, table.columns)
    measured = [column for column in numbers if not is_label(column, table)] + clocks
    times = [column for column in numbers if is_time_heading(column.name) or rises(column.head)]
    times += clocks + of_kind(DATE, table.columns)
    if len(table.lines) < _MIN_ROWS or not measured:
        return False
    return not of_kind(TEXT, table.columns) or bool(times and len({*times, *measured}) > 1)


def _first_series(book: Any, decimal: str | None, notes: list[str]) -> Table:
    """Of the visible sheets; failing a series, the longest table."""
    tables: dict[str, Table] = {}
    faults: dict[str, InputError] = {}
    chosen = None
    for page in (page for page in book.worksheets if page.sheet_state == "visible"):
        try:
            tables[page.title] = _read_sheet(page, decimal, notes)
        except InputError as error:
            faults[page.title] = error
            if not isinstance(error, NoTable):  # it has data, so that another sheet is no answer
                tables.clear()
                break
        else:
            if _holds_series(tables[page.title]):
                chosen = page.title
                break
    chosen = chosen or max(tables, key=lambda title: len(tables[title].lines), default=None)
    if others := [name for name in book.sheetnames if name != (chosen or [*faults, None][0])]:
        read = f"Read sheet {chosen!r}. " if chosen else ""
        listed = f"The sheets are {', '.join(map(repr, book.sheetnames))}: "
        notes.append(Note(read, listed, Setting("sheet", others[0]), " picks one."))
    if chosen is None:
        raise next(reversed(faults.values()), InputError("The workbook is empty."))
    return tables[chosen]


def read_workbook(content: bytes, sheet: str | None, decimal: str | None) -> Table:
    notes: list[str] = []
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            if sheet is None:
                table = _first_series(book, decimal, notes)
            elif sheet in book.sheetnames:
                table = _read_sheet(book[sheet], decimal, notes)
            else:
                raise InputError(f"No sheet {sheet!r}. Sheets: {', '.join(book.sheetnames)}.")
    except InputError as error:
        raise InputError(error, *(Message(" ", note) for note in notes)) from None
    except MemoryError:
        raise
    except Exception as error:  # a damaged workbook can raise almost anything
        raise InputError(f"The file is not a readable xlsx workbook: {error}.") from None
    return replace(table, notes=notes + table.notes)
