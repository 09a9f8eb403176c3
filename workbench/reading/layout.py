"""Finding the table among the rows of a text file or a sheet: its header and its body."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, compress, islice, pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from workbench.core.errors import InputError
from workbench.reading.dates import YEAR
from workbench.reading.limits import check_shape
from workbench.reading.numbers import STRING, Notation, is_missing
from workbench.reading.reshaping import time_headings
from workbench.reading.roles import TOTAL, is_time_heading
from workbench.reading.table import (
    CLOCK,
    DATE,
    EMPTY,
    NUMBER,
    TEXT,
    VALUE_KINDS,
    Column,
    Table,
    cell_kind,
    column_kind,
)

Row = list[str]
LINES_TO_JUDGE = 1000
_ROWS_AT_ONCE = 500
"""So few that they are gone before the garbage collector looks at them."""
_VOTERS = 100
_MAX_TITLE_ROWS = 40
_COMMON_WIDTH = 0.2
"""Of the count of the commonest."""
_RUN = 3
"""So many rows of data, with at most one other among them, start the body."""
_COMMENT_MARK = re.compile(r"^\s*(#|%|//|!|```|\*\*)+\s*")
_LINE_WITH_NO_VALUE = re.compile(r"\n(?![-+$ ]*\d|\w{3} \d)")
_SPLIT_THOUSANDS = re.compile(r"(^|,)\W?\d{1,3},\d{3}(\.\d+)?(,|$)")
_NOT_A_NAME = re.compile(r"[(\[].*[)\]]|[-=_: ]*|\d+[a-z]")
"""A unit in brackets, a rule, or a width such as 10d."""
_UNIT = re.compile(r"units?|m?s|m?m|kg|%|ppm|hz|v|(°|deg ?)\w?|\w{1,3}/\w{1,3}|yyyy.*|in .*", re.I)


class NoTable(InputError):
    """There is nothing to read, as on the cover sheet of a workbook."""


def _texts(cells: list[Any]) -> Row:
    return ["" if cell is None else str(cell).strip() for cell in cells]


def _is_marked(row: Row) -> bool:
    """Whether it starts as a comment does. So does a shop named "#2 High St"."""
    return bool(row and _COMMENT_MARK.match(row[0]) and not re.fullmatch(r"#N/A|#\S+[!?]", row[0]))


def without_comments(rows: list[Row]) -> list[Row]:
    """If nearly all rows start like comments, the mark is a part of a label."""
    unmarked = [row for row in rows if not _is_marked(row)]
    return unmarked if len(unmarked) >= min(_RUN, len(rows)) else rows


def has_values(row: Row) -> bool:
    return any(cell_kind(cell.strip()) in VALUE_KINDS for cell in reversed(row))  # dates are slow


def _is_names(row: Row) -> bool:
    filled = [cell for cell in row if cell]
    return len(filled) > 1 and all(cell_kind(cell) == TEXT for cell in filled)


def _common_widths(rows: list[Row]) -> list[int]:
    counts = Counter(map(len, rows))
    return sorted(w for w, count in counts.items() if count >= _COMMON_WIDTH * max(counts.values()))


def _column_kinds(rows: list[Row], width: int, separator: str) -> list[str]:
    """By a vote of the rows of values that have this width."""
    valued = [row for row in rows if len(row) == width and has_values(row)]
    usual = without_comments(valued)
    kinds = list(map(column_kind, zip(*usual[:: len(usual) // _VOTERS + 1], strict=True)))
    # A name that recurs makes the first column one of labels, though most shops have a number.
    labels = Counter(row[0] for row in valued).items()
    is_labelled = any(count > _RUN and cell_kind(label) == TEXT for label, count in labels)
    if is_labelled and kinds[0] == NUMBER and width > 2 and separator != " ":
        kinds[0] = TEXT
    return kinds


def _is_data(row: Row, kinds: list[str]) -> bool:
    """Whether the row's first value is of its column's kind, and the others are not prose."""
    valued = [index for index, kind in enumerate(kinds) if kind in VALUE_KINDS]
    if not valued or len(row) <= (valued[-1] + 1) / 2:
        return False
    is_label = kinds[0] == TEXT and len(row) == len(kinds) and _COMMENT_MARK.sub("", row[0])
    if _is_marked(row) and not is_label:
        return False
    filled = [index for index in valued if index < len(row) and not is_missing(row[index])]
    if not filled or 2 * sum(cell_kind(row[index]) == TEXT for index in filled) > len(valued):
        return False
    cell, kind = row[filled[0]], kinds[filled[0]]
    return cell_kind(cell) == kind or (kind == DATE and bool(YEAR.fullmatch(cell)))


def _is_too_wide(row: Row, kinds: list[str], separator: str) -> bool:
    """Whether a row with more cells than the table may have one out of place, and no remark."""
    beyond = next((cell for cell in row[len(kinds) :] if cell), "")
    if beyond.startswith("#"):
        return False
    if not beyond:
        return separator == "," and bool(_SPLIT_THOUSANDS.search(",".join(row)))
    pairs = zip(map(cell_kind, row), kinds, strict=False)
    in_place = all(seen == kind or EMPTY in (seen, kind) for seen, kind in pairs)
    return not in_place or cell_kind(beyond) in VALUE_KINDS


def _too_wide(line: int) -> InputError:
    return InputError(
        f"Line {line} has more fields than the table has columns. If the separator also stands "
        "inside a number or a name, as in 1,200, put those cells in quotes, or save the file with "
        "semicolons or tabs."
    )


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
    top = next((index for index, row in enumerate(rows) if any(row) and not _is_marked(row)), 0)
    first = 0 if _is_data(rows[top], kinds) else top  # comments over a header are never data
    filled = [i for i, row in enumerate(rows[first:], first) if any(row)]
    filled = [i for i in filled if not _is_marked(rows[i]) or _is_data(rows[i], kinds)]
    for position, index in enumerate(filled):
        ahead = [rows[i] for i in filled[position : position + _RUN + 1]]
        is_data = [_is_data(row, kinds) for row in ahead]
        starts_run = is_data[0] and sum(is_data) >= min(_RUN, len(ahead))
        if starts_run and not any(map(_is_names, ahead[1:_RUN])):
            return index + 1 if _is_numbered_header(rows[index : index + 3]) else index
    raise NoTable("The file has no run of rows with numbers in the same columns.")


def _counts_rows(body: list[Row]) -> bool:
    return [row[0] for row in body[:3]] in (["1", "2", "3"], ["0", "1", "2"])


def _as_header(row: Row, kinds: list[str], body: list[Row], separator: str) -> Row | None:
    """The line's headings, if it can be a header. Those of remarks at the end may be lacking."""
    is_spaced = separator == " "
    is_over_counter = _counts_rows(body) and len(row) == len(kinds)
    heads_counter = row[0] == "#" and (is_over_counter or not is_spaced)
    if _is_marked(row) and not heads_counter:
        first = _COMMENT_MARK.sub("", row[0])
        row = row[1:] if is_spaced and not first else [first, *row[1:]]
        states = r"[:=]" if is_spaced or len(row) == 1 else r"^[^\t]*(=|:\s)"  # as "# Rate: 100"
        if not row or re.search(states, "\t".join(row)):
            return None
    unnamed = kinds[len(row) :]
    if any(row[len(kinds) :]):
        return None
    if not unnamed or (not is_spaced and len(row) in map(len, body)):
        return row[: len(kinds)]
    if separator == "," and _is_names(row) and _has_split_numbers(body) and not _counts_rows(body):
        return row  # the rows are too wide
    is_last_filled = not is_spaced and all(own[-1] for own in body)
    if is_last_filled and len(unnamed) == 1 and kinds[0] in (NUMBER, TEXT):
        return ["", *row]  # R leaves its row names unnamed
    if is_spaced and len(unnamed) == 1 and (DATE, CLOCK) in pairwise(kinds):
        after = kinds.index(CLOCK)  # one heading, over a date and its time
        return [*row[:after], "time of day", *row[after:]]
    return row if all(kind in (TEXT, EMPTY) for kind in unnamed) else None


def _has_split_numbers(body: list[Row]) -> bool:
    """Whether two columns could be the halves of one, on either side of a comma."""
    is_last_filled = all(row[-1] for row in body)  # or the rows may just end in a separator
    number = re.compile(r"\W?\d+,(\d+|\d{3}\.\d+)") if is_last_filled else _SPLIT_THOUSANDS
    halves = pairwise(zip(*body, strict=False))
    joined = (map(",".join, zip(*pair, strict=True)) for pair in halves)
    return any(all(map(number.fullmatch, cells)) for cells in joined)


def _merit(header: Row) -> tuple[int, ...]:
    """Each name counts, so notes under a header lose. Headings of time and units break ties."""
    stub, *others = header
    names = {c for c in others if not _NOT_A_NAME.fullmatch(c) and cell_kind(c) in (TEXT, EMPTY)}
    is_time = is_time_heading(stub) and not stub.endswith(":")
    names_first = cell_kind(stub) == TEXT and not _NOT_A_NAME.fullmatch(stub)
    n_units = sum(bool(_UNIT.fullmatch(cell)) for cell in header)
    return len(names), is_time, names_first, -n_units


def _find_header(above: list[Row], kinds: list[str], body: list[Row], separator: str) -> Row | None:
    """The best of the last two lines and of all that adjoin the body. The nearest wins a tie."""
    candidates: list[Row] = []
    is_together = separator != " "  # or any line of prose could pass
    worded = 0
    for row in reversed(above[-_MAX_TITLE_ROWS:]):
        is_worded = bool(re.search(r"\w", "".join(row)))
        is_together &= is_worded and not _is_marked(row)
        worded += is_worded
        is_title = candidates and len(row) < len(candidates[0])
        if is_worded and (worded <= 2 or is_together) and not is_title:
            candidates += filter(None, [_as_header(row, kinds, body, separator)])
    return max(candidates, key=_merit, default=None)


@dataclass
class _Layout:
    start: int
    """The index of the body's first row."""
    header: Row | None
    kinds: list[str]
    separator: str
    later_headers: dict[int, Row] = field(default_factory=dict)
    """Of the tables that follow the first, by the line on which their rows start."""
    _names: Row | None = None
    _is_after_gap: bool = False

    def __post_init__(self) -> None:
        valued = (index for index, kind in enumerate(self.kinds) if kind in VALUE_KINDS)
        self._first_value = next(valued, -1)

    def are_plain(self, rows: list[list[Any]]) -> bool:
        """A quick test that most rows pass, so that they need no closer look."""
        if self._names or self._is_after_gap or set(map(len, rows)) != {len(self.kinds)}:
            return False
        cells = map(str, map(itemgetter(self._first_value), rows))
        return not _LINE_WITH_NO_VALUE.search("\n" + "\n".join(cells))

    def keeps(self, line: int, cells: list[Any]) -> bool:
        """Whether the body's next row belongs in the table, unlike a comment or another header."""
        if self.are_plain([cells]):
            return True
        row, is_sideways = _texts(cells), self._first_value < 0
        is_data = has_values(row[1:]) if is_sideways else _is_data(row, self.kinds)
        could_be_header = self._is_after_gap or bool(set(row[:1]) & set(self.header or []) - {""})
        self._is_after_gap = not is_data
        if is_data and self._names:
            _check_alike(self.header, self._names, line)
            self.later_headers[line] = self._names
            self._names = None
        if is_data and len(row) > len(self.kinds) and _is_too_wide(row, self.kinds, self.separator):
            raise _too_wide(line)
        if is_data or not any(row) or _is_marked(row):
            return is_data
        if could_be_header and not is_sideways and _is_names(row) and any(row[self._first_value :]):
            self._names = self._names or row
            return False
        return True


def _find_layout(head: list[list[Any]], separator: str) -> _Layout:
    check_shape(n_columns=max(map(len, head), default=1))
    rows = list(map(_texts, head))
    top = [index for index, row in enumerate(rows) if any(row)][:_MAX_TITLE_ROWS]
    timed = list(islice((index for index in top if time_headings(rows[index])), 3))
    if 0 < len(timed) < 3 and timed[-1] != top[-1]:  # years along the header, and not in each row
        header = rows[timed[-1]]
        return _Layout(timed[-1] + 1, header, [EMPTY] * len(header), separator)
    valued = without_comments(list(filter(has_values, rows)))
    if not valued:
        raise NoTable("The file has no rows of numbers or dates.")
    widths = _common_widths(valued)
    kinds = _column_kinds(rows, widths[-1], separator)
    # Rows that a comma in a number has widened must not set the pattern.
    narrow = _column_kinds(rows, widths[0], separator) if separator == "," else kinds
    start = _body_start(rows, narrow)
    body = [row for row in rows[start:] if len(row) in widths and has_values(row)]
    header = _find_header(rows[:start], kinds, body, separator)
    width = len(header) if header else widths[0]
    if separator == "," and width < len(kinds):
        if any(len(row) == width for row in body):
            kinds = _column_kinds(body, width, separator)
        elif _has_split_numbers(body):
            raise _too_wide(start + 1)
    return _Layout(start, header and header + [""] * (len(kinds) - len(header)), kinds, separator)


def _check_alike(header: Row | None, other: Row, line: int) -> None:
    """Tables can be told apart by a column only if each has its columns in the same places."""
    ours, theirs = (list(filter(None, row)) for row in (header or other, other))
    has_moved = any(a != b and b in ours for a, b in zip(ours, theirs, strict=False))
    if len(ours) != len(theirs) or has_moved:
        raise InputError(
            f"Another table, of {', '.join(theirs)[:100]}, starts at line {line}. "
            "Save each table in a file of its own."
        )


def _with_table_column(table: Table, first: Row, headers: dict[int, Row]) -> Table:
    """A column that names each row's table: by the headings that differ, or else by number."""
    every = [first, *((row + [""] * len(first))[: len(first)] for row in headers.values())]
    headings = [list(dict.fromkeys(cells)) for cells in zip(*every, strict=True)]
    differing = [index for index, own in enumerate(headings) if len(own) > 1]
    labels = [" ".join(row[index] for index in differing) for row in every]
    if len(set(labels)) < len(labels):
        labels = [f"{number} {label}".strip() for number, label in enumerate(labels, 1)]
    columns = list(table.columns)
    for index in differing:
        columns[index] = replace(columns[index], name=" / ".join(headings[index][:_RUN]))
    cells = pd.array(labels, STRING).take(np.searchsorted(list(headers), table.lines, "right"))
    own = Column("table", pd.Series(cells), TEXT, separates=bool(differing))
    return replace(table, columns=[]).adding(*columns, own)


def _without_total(table: Table) -> Table:
    """The last row, if it alone is labelled as a total."""
    for column in table.columns:
        if TOTAL.fullmatch(label := column.cell(-1)) and (column.text == label).sum() == 1:
            note = f"Left out line {table.lines[-1]}, which is labelled {label!r}."
            return replace(table.take(slice(-1)), notes=[note]) if len(table.lines) > 1 else table
    return table


def find_table(rows: Iterator[list[Any]], notation: Notation) -> Table:
    """From a row for each line. The cells of a sheet have types, and those of a file are text."""
    head = list(islice(rows, LINES_TO_JUDGE))
    layout = _find_layout(head, notation.separator)
    width = len(layout.kinds)
    rows, line = chain(head[layout.start :], rows), layout.start + 1
    blocks, lines, n_rows = [], [], 0
    while block := list(islice(rows, _ROWS_AT_ONCE)):
        numbers = np.arange(line, line := line + len(block))
        if not layout.are_plain(block):
            is_kept = list(map(layout.keeps, numbers.tolist(), block))
            block = [(row + [""] * width)[:width] for row in compress(block, is_kept)]
            numbers = numbers[is_kept]
        check_shape(n_rows := n_rows + len(block), width)
        lines.append(numbers)
        cells = list(chain.from_iterable(block))
        blocks.append(pyarrow.array(cells, "large_string") if notation.separator else cells)
    if not n_rows:
        raise NoTable("The file has no rows under its header.")
    if notation.separator:
        every = pd.Series(pd.arrays.ArrowStringArray(pyarrow.concat_arrays(blocks)))
    else:
        every = pd.Series(list(chain.from_iterable(blocks)), dtype=object)
    columns = [every[index::width] for index in range(width)]
    del blocks, every
    table = Table.of(layout.header, columns, np.concatenate(lines), notation)
    if layout.later_headers:
        table = _with_table_column(table, layout.header or [""] * width, layout.later_headers)
    return _without_total(table)
