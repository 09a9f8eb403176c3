"""Finding the names of the columns among the lines above a table's body."""

import re

import numpy as np

from workbench.core.errors import InputError
from workbench.series.reading.cells import Row
from workbench.series.reading.dates import is_date
from workbench.series.reading.table import CLOCK, DATE, EMPTY, NUMBER, TEXT, cell_kind

_COMMENT_MARK = re.compile(r"^(#|%|//|!)+\s*")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]?")
_UNIT = re.compile(r"units?|m?s|m?m|kg|%|ppm|hz|v|(°|deg ?)\w?|\w{1,3}/\w{1,3}|yyyy-mm-dd", re.I)
_NOT_A_NAME = re.compile(r"[(\[].*[)\]]|[-=_: ]*")
_YEAR_HEADING = re.compile(r"(?:[a-z]{1,2}_?)?((?:1[5-9]|2[01])\d\d)(?: ?\[.*\]| ?[*pe])?", re.I)
_MIN_TIME_HEADINGS = 8
_YEAR_STEPS = (1, 2, 5, 10)
_MOSTLY = 0.7
_UNIT_PENALTY = 0.1
"""Less than a name is worth: it only settles a tie between the names and the units under them."""
_FEW_ROWS = 200


def is_comment(row: Row) -> bool:
    return bool(row and _COMMENT_MARK.match(row[0]) and not _SPREADSHEET_ERROR.fullmatch(row[0]))


def time_headings(row: Row) -> dict[int, str]:
    """The years or dates that run along a header, by column; none if it is an ordinary row."""
    if len(row) < _MIN_TIME_HEADINGS:
        return {}
    years = {i: found[1] for i, cell in enumerate(row) if (found := _YEAR_HEADING.fullmatch(cell))}
    if len(years) >= _MIN_TIME_HEADINGS:
        steps = np.diff([int(year) for year in years.values()])
        usual = np.median(steps)
        is_even = abs(usual) in _YEAR_STEPS and (steps == usual).mean() > _MOSTLY
        return years if is_even and (steps * usual > 0).all() else {}
    dates = {index: cell for index, cell in enumerate(row) if is_date(cell)}
    is_mostly_dates = len(set(dates.values())) > sum(map(bool, row)) / 2
    return dates if len(dates) >= _MIN_TIME_HEADINGS and is_mostly_dates else {}


def _is_remark(cells: Row, separator: str) -> bool:
    """Whether a comment states something, as "# Rate: 100" does, and so names no columns."""
    if separator == " " or len(cells) == 1:
        return bool(re.search("[:=]", "".join(cells)))
    return bool(re.search(r":$|=|: ", cells[0]))


def _without_mark(row: Row, separator: str, counts_rows: bool, width: int) -> Row:
    """A lone # is the heading of a row counter; any other mark only starts a comment."""
    if row[0] == "#" and (separator != " " or (counts_rows and len(row) == width)):
        return row
    first = _COMMENT_MARK.sub("", row[0])
    return row[1:] if separator == " " and not first else [first, *row[1:]]


def _one_short(cells: Row, kinds: list[str], columns: list[Row], separator: str) -> Row | None:
    """A header with a field fewer than the rows, none of which ends in a remark."""
    if separator == " ":
        for index in range(len(cells)):
            if kinds[index : index + 2] == [DATE, CLOCK]:  # one heading, over a date and its time
                return [*cells[: index + 1], "time of day", *cells[index + 1 :]]
        return None
    if separator != "," or kinds[-2:] != [NUMBER, NUMBER] or _counts_rows(columns):
        return ["", *cells]  # R leaves its row names unnamed
    if len(cells) > 1 and all(cell.isdecimal() or not cell for cell in columns[-1][:_FEW_ROWS]):
        raise InputError(
            "The rows have more fields than the header: commas seem to be inside numbers too. "
            "Save the file with semicolons, or with the numbers in quotes."
        )
    return None


def _counts_rows(columns: list[Row]) -> bool:
    return columns[0][:3] in (["1", "2", "3"], ["0", "1", "2"])


def _as_header(row: Row, kinds: list[str], columns: list[Row], separator: str) -> Row | None:
    """A heading for each column, if the line can be a header."""
    width = len(kinds)
    cells = _without_mark(row, separator, _counts_rows(columns), width)
    if not cells or any(cells[width:]) or (is_comment(row) and _is_remark(cells, separator)):
        return None
    unnamed = range(len(cells), width)
    are_remarks = all(kinds[i] in (TEXT, EMPTY) for i in unnamed)
    # With its row names, a table from R has a last column that is always filled.
    may_be_from_r = len(unnamed) == 1 and kinds[0] in (NUMBER, TEXT) and all(columns[-1])
    if are_remarks and not (may_be_from_r and separator != " "):
        return [*cells, *[""] * len(unnamed)][:width]
    return _one_short(cells, kinds, columns, separator) if len(unnamed) == 1 else None


def _merit(cells: Row) -> float:
    names = {c for c in cells if not _NOT_A_NAME.fullmatch(c) and cell_kind(c) in (TEXT, EMPTY)}
    return len(names) - _UNIT_PENALTY * sum(bool(_UNIT.fullmatch(cell)) for cell in cells)


def find_header(
    above: list[Row], kinds: list[str], columns: list[Row], separator: str
) -> Row | None:
    """Of the last lines above the body, the one that names the most columns."""
    worded = [row for row in above if re.search(r"\w", "".join(row))]
    # A logger may put two lines, of units and of statistics, straight under the names.
    reach = 3 if worded[-3:] == above[-3:] and len(kinds) > 2 else 2
    candidates: list[Row] = []
    for row in reversed(worded[-reach:]):
        if candidates and len(row) < len(kinds):  # a title, over a header that fits
            continue
        if header := _as_header(row, kinds, columns, separator):
            candidates.append(header)
    return max(candidates, key=_merit, default=None)
