"""Choosing the sheet of an xlsx workbook that holds the series."""

import io
import warnings
from dataclasses import replace
from typing import Any

import openpyxl
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from workbench.core.errors import InputError, Note, Setting
from workbench.series.reading.headers import time_headings
from workbench.series.reading.layout import find_table
from workbench.series.reading.numbered_dates import SERIAL_1900, SERIAL_1904
from workbench.series.reading.reshaping import month_columns
from workbench.series.reading.roles import is_label, is_time_heading, rises
from workbench.series.reading.sheets import read_sheet
from workbench.series.reading.table import CLOCK, DATE, NUMBER, TEXT, Table

_MIN_ROWS = 12


def _holds_series(table: Table) -> bool:
    """Whether it has measurements over time, unlike a glossary or a list of stations."""
    if time_headings(table.names) or month_columns(table):
        return True
    every = range(len(table.names))
    numbers = table.of_kind(NUMBER, every)
    clocks = table.of_kind(CLOCK, every)
    measured = [index for index in numbers if not is_label(table, index)] + clocks
    times = [i for i in numbers if is_time_heading(table.names[i])] + clocks
    times += table.of_kind(DATE, every)
    times += [index for index in numbers if rises(table.head(index))]
    if len(table.lines) < _MIN_ROWS or not measured:
        return False
    return TEXT not in table.kinds or bool(times and len({*times, *measured}) > 1)


def _read_page(page: Any, decimal: str | None) -> Table:
    rows, notes = read_sheet(page, decimal)
    try:
        table = find_table(rows)
    except InputError as error:
        raise InputError(error, *(f" {note}" for note in notes)) from None
    day_zero = SERIAL_1904 if page.parent.epoch == CALENDAR_MAC_1904 else SERIAL_1900
    return replace(table, notes=notes + table.notes, day_zero=day_zero)


def _first_series(book: Any, decimal: str | None) -> Table:
    """Of the visible sheets; failing a series, the longest table."""
    visible = [page for page in book.worksheets if page.sheet_state == "visible"]
    tables: dict[str, Table] = {}
    faults: list[str] = []
    for page in visible:
        try:
            tables[page.title] = _read_page(page, decimal)
        except InputError as error:
            faults.append(Note(error))
            continue
        if _holds_series(tables[page.title]):
            chosen = page.title
            break
    else:
        chosen = max(tables, key=lambda title: len(tables[title].lines), default="")
    others = [name for name in book.sheetnames if name != chosen]
    advice = ""
    if len(book.sheetnames) > 1:
        advice = f"The sheets are {', '.join(map(repr, book.sheetnames))}: "
        advice = Note(advice, Setting("sheet", others[0]), " picks one.")
    if not chosen:
        raise InputError(faults[0] if faults else "The workbook is empty.", " ", advice)
    notes = [note for title in tables if title != chosen for note in tables[title].notes]
    notes = [note for note in notes + faults if "formula" in note]
    if advice:
        notes.append(Note(f"Read sheet {chosen!r}. ", advice))
    return replace(tables[chosen], notes=tables[chosen].notes + notes)


def read_workbook(content: bytes, sheet: str | None, decimal: str | None) -> Table:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            if sheet is None:
                return _first_series(book, decimal)
            if sheet not in book.sheetnames:
                raise InputError(f"No sheet {sheet!r}. Sheets: {', '.join(book.sheetnames)}.")
            return _read_page(book[sheet], decimal)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # a damaged workbook can raise almost anything
        raise InputError(f"The file is not a readable xlsx workbook: {error}.") from None
