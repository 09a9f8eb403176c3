"""Finding the table among a file's rows: its body, its header and each column's kind."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np

from workbench.core.errors import InputError
from workbench.series.reading.cells import Row
from workbench.series.reading.headers import find_header, is_comment, time_headings
from workbench.series.reading.table import (
    EMPTY,
    TEXT,
    VALUE_KINDS,
    Table,
    cell_kind,
    column_kind,
    unique_names,
)
from workbench.series.reading.values import is_missing

_ROWS_TO_JUDGE = 1000
_CELLS_TO_JUDGE = 20_000
_MAX_TITLE_ROWS = 40
_COMMON_WIDTH = 0.2
"""Of the count of the commonest."""
_MAX_TOO_WIDE = 0.1
"""Of the rows that were kept."""
_MIN_VOTERS = 10
_LATE_VOTERS = 20
"""Cells that settle the kind of a column which starts empty."""
_RUN = 3
"""So many rows of data, with at most one other among them, start the body."""


@dataclass
class _Body:
    columns: list[Row]
    lines: list[int] = field(default_factory=list)
    too_wide: list[int] = field(default_factory=list)


def _has_values(row: Row) -> bool:
    return not is_comment(row) and any(cell_kind(cell) in VALUE_KINDS for cell in row)


def _column_kinds(rows: list[Row]) -> list[str]:
    """By a vote of the rows that have the usual width."""
    valued = [row for row in rows if _has_values(row)]
    if not valued:
        raise InputError("The file has no rows of numbers or dates.")
    widths = Counter(map(len, valued))
    width = max(w for w, count in widths.items() if count >= _COMMON_WIDTH * max(widths.values()))
    n_voters = max(_CELLS_TO_JUDGE // width, _MIN_VOTERS)
    usual = [row for row in valued if len(row) == width][:n_voters]
    return [column_kind(cells) for cells in zip(*usual, strict=True)]


def _ends_in_remark(row: Row, kinds: list[str]) -> bool:
    """Whether what lies beyond the last column is a remark, and no cell is out of its place."""
    beyond = next(cell for cell in row[len(kinds) :] if cell)
    if beyond.startswith("#"):
        return True
    pairs = zip(map(cell_kind, row), kinds, strict=False)
    in_place = all(seen == kind or EMPTY in (seen, kind) for seen, kind in pairs)
    return in_place and cell_kind(beyond) in (TEXT, EMPTY)


def _is_too_wide(row: Row, kinds: list[str]) -> bool:
    return any(row[len(kinds) :]) and not _ends_in_remark(row, kinds)


def _is_data(row: Row, kinds: list[str]) -> bool:
    """Whether the row's first value that is not missing is of the right kind."""
    valued = [index for index, kind in enumerate(kinds) if kind in VALUE_KINDS]
    if not valued or len(row) <= (valued[-1] + 1) / 2 or is_comment(row):
        return False
    for index in valued:
        if index < len(row) and (seen := cell_kind(row[index])) != EMPTY:
            return seen == kinds[index] and not _is_too_wide(row, kinds)
    return False


def _is_names(row: Row) -> bool:
    filled = [cell for cell in row if cell]
    return len(filled) > 1 and all(cell_kind(cell) == TEXT for cell in filled)


def _is_numbered_header(rows: list[Row]) -> bool:
    """Whether the first of three rows is the header 0,1,… of pandas, and not the first values."""
    header, *below = rows
    if len(header) < 2 or header != [str(number) for number in range(len(header))]:
        return False
    try:
        second, third = (float(row[0]) for row in below)
    except (ValueError, IndexError):
        return True
    return second != 1 and abs(second) > 10 * abs(third - second)


def _body_start(rows: list[Row], kinds: list[str]) -> int:
    """The first row that starts a run of data, with no row of names soon after it."""
    filled = [index for index, row in enumerate(rows) if any(row) and not is_comment(row)]
    for position, index in enumerate(filled):
        ahead = [rows[i] for i in filled[position : position + _RUN + 1]]
        is_data = [_is_data(row, kinds) for row in ahead]
        starts_run = is_data[0] and sum(is_data) >= min(_RUN, len(ahead))
        if starts_run and not any(map(_is_names, ahead[1:_RUN])):
            return index + 1 if _is_numbered_header(rows[index : index + 3]) else index
    raise InputError("The file has no run of rows with numbers in the same columns.")


def _read_body(rows: Iterable[Row], first_line: int, kinds: list[str]) -> _Body:
    width = len(kinds)
    body = _Body([[] for _ in kinds])
    for line, row in enumerate(rows, first_line):
        if not any(row) or (row[0][:1] in "#%/!" and is_comment(row)) or row[0] == "```":
            continue
        if len(row) > width and _is_too_wide(row, kinds):
            body.too_wide.append(line)
            continue
        body.lines.append(line)
        for column, cell in zip(body.columns, row + [""] * (width - len(row)), strict=False):
            column.append(cell)
    if not body.lines:
        raise InputError("The file has no rows under its header.")
    if len(body.too_wide) > _MAX_TOO_WIDE * len(body.lines):
        raise InputError(f"Line {body.too_wide[0]} and many others have more fields than the rest.")
    return body


def _sideways_header(rows: list[Row]) -> int | None:
    """The row along which years or dates run, unless it is one of many such rows of data."""
    top = [index for index, row in enumerate(rows) if any(row)][:_MAX_TITLE_ROWS]
    timed = list(islice((index for index in top if time_headings(rows[index])), 3))
    return timed[-1] if 0 < len(timed) < 3 and timed[-1] != top[-1] else None


def find_table(raw: Iterator[Row], separator: str = "") -> Table:
    rows = ([cell.strip() for cell in row] for row in raw)
    head = list(islice(rows, _ROWS_TO_JUDGE))
    header: Row | None = None
    if (sideways := _sideways_header(head)) is not None:
        header, start = head[sideways], sideways + 1
        kinds = [EMPTY] * len(header)
    else:
        kinds = _column_kinds(head)
        start = _body_start(head, kinds)
    body = _read_body(chain(head[start:], rows), start + 1, kinds)
    header = header or find_header(head[:start], kinds, body.columns, separator)
    for index, cells in enumerate(body.columns):
        if kinds[index] == EMPTY:  # it may be so for only as long as the rows that were judged
            filled = (cell for cell in cells if not is_missing(cell))
            kinds[index] = column_kind(islice(filled, _LATE_VOTERS))
    notes = []
    if body.too_wide:
        count, first = len(body.too_wide), body.too_wide[0]
        notes.append(f"Dropped {count} line(s) with extra fields, first line {first}.")
    return Table(
        names=unique_names(header or [""] * len(kinds)),
        kinds=kinds,
        columns=[np.array(column, dtype=object) for column in body.columns],
        lines=np.array(body.lines),
        separator=separator,
        has_header=header is not None,
        notes=notes,
    )
