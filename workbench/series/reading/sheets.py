"""One sheet of an xlsx workbook as rows of text."""

import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Any

from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.datetime import to_excel

from workbench.series.reading.cells import Row, plain_characters
from workbench.series.reading.limits import check_lines
from workbench.series.reading.values import number_text

_Cells = dict[int, str]
"""A row's filled cells, by column from 0."""
_WIDEST_BLANK = 50
"""Further blank columns are left out, so that a stray cell far to the right costs nothing."""
_LONGEST_ELAPSED = timedelta(days=3650)
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_FORMULA = re.compile(
    rb'<c r="(?P<place>[A-Z]+\d+)"(?P<type>[^>]*)>\s*<f\b[^>]*(?:/>|>[^<]*</f>)'
    rb"\s*(?:<v>(?P<value>[^<]*)</v>)?"
)
_MANY_FORMULAS = 12


def _duration_text(duration: timedelta) -> str:
    rounded = timedelta(milliseconds=round(duration.total_seconds() * 1000))
    return str(rounded) if rounded.days else f"0 days, {rounded}"


def _cell_text(value: object, decimal: str | None) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return _duration_text(value)
    return number_text(value, decimal) if isinstance(value, float) else plain_characters(str(value))


def _filled(row: tuple[Any, ...]) -> Iterator[tuple[int, Any]]:
    """Stops at the last value: styled cells with none can pad a row to 16,384."""
    left = len(row) - row.count(None)
    for column, value in enumerate(row):
        if not left:
            return
        if value is not None:
            left -= 1
            yield column, value


def _read_cells(page: Any, decimal: str | None) -> dict[int, _Cells]:
    """By row from 0."""
    epoch = page.parent.epoch
    rows: dict[int, _Cells] = {}
    clock_columns = set()
    page.reset_dimensions()  # some programs state them wrongly
    for number, row in enumerate(page.iter_rows(values_only=True)):
        check_lines(number)
        for column, value in _filled(row):
            if isinstance(value, time):
                clock_columns.add(column)
            is_clock_past_a_day = column in clock_columns and isinstance(value, datetime)
            if is_clock_past_a_day and value - epoch < _LONGEST_ELAPSED:
                value = timedelta(days=to_excel(value, epoch))
            rows.setdefault(number, {})[column] = _cell_text(value, decimal)
    return rows


def _fill_merged(rows: dict[int, _Cells], markup: bytes) -> None:
    """A cell merged downwards labels each of its rows. One merged sideways is a title."""
    last_row = max(rows, default=0)
    for area in _MERGED.findall(markup):
        left, top, _, bottom = (edge - 1 for edge in range_boundaries(area.decode()))
        if text := rows.get(top, {}).get(left):
            for number in range(top + 1, min(bottom, last_row) + 1):
                if number in rows:
                    rows[number][left] = text


def _unsaved_formulas(markup: bytes) -> list[str]:
    """The places of formulas that were never calculated; some programs save those as 0."""
    formulas = [found for found in _FORMULA.finditer(markup) if b't="str"' not in found["type"]]
    are_all_zero = len(formulas) >= _MANY_FORMULAS and all(f["value"] == b"0" for f in formulas)
    return [found["place"].decode() for found in formulas if are_all_zero or not found["value"]]


def _as_rows(rows: dict[int, _Cells]) -> Iterator[Row]:
    columns: list[int] = []
    for column in sorted({column for cells in rows.values() for column in cells}):
        after_last = columns[-1] + 1 if columns else 0
        columns += range(after_last if column - after_last <= _WIDEST_BLANK else column, column + 1)
    for number in range(max(rows, default=-1) + 1):
        cells = rows.get(number)
        yield [cells.get(column, "") for column in columns] if cells else []


def read_sheet(page: Any, decimal: str | None) -> tuple[Iterator[Row], list[str]]:
    """A read-only openpyxl sheet's rows, and notes for the user."""
    rows = _read_cells(page, decimal)
    with page._get_source() as source:  # read-only mode has no other way to these two
        markup = source.read()
    _fill_merged(rows, markup)
    notes = []
    if unsaved := _unsaved_formulas(markup):
        notes.append(
            f"{len(unsaved)} formula(s) in sheet {page.title!r}, such as {unsaved[0]}, have no "
            "saved value. Open the workbook in a spreadsheet program and save it again."
        )
    return _as_rows(rows), notes
