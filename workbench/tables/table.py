"""Finding the table among a file's rows: its header, its body and each column's kind."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from workbench.support.arrays import Array
from workbench.support.errors import InputError
from workbench.tables.cells import Row, read_cells
from workbench.tables.dates import is_date
from workbench.tables.values import is_missing, is_number

NUMBER, DATE, TEXT, EMPTY = "number", "date", "text", "empty"
_ROWS_TO_JUDGE = 1000
_COMMENT_MARK = re.compile(r"^(#|%|//|!)+\s*")


@dataclass(frozen=True)
class Table:
    names: list[str]
    kinds: list[str]
    columns: list[Array]
    """Text cells."""
    lines: Array
    """Each row's line in the file, from 1."""
    separator: str
    has_header: bool
    notes: list[str]

    def index(self, name: str) -> int:
        """A column by name (in any letter case) or by number, from 1."""
        wanted = name.strip()
        for names in (self.names, [known.casefold() for known in self.names]):
            for spelling in (wanted, wanted.casefold()):
                if spelling in names:
                    return names.index(spelling)
        if wanted.isdecimal() and 1 <= int(wanted) <= len(self.names):
            return int(wanted) - 1
        raise InputError(f"No column {name!r}. Columns: {', '.join(self.names)}.")


def _kind(cell: str) -> str:
    if is_missing(cell):
        return EMPTY
    return NUMBER if is_number(cell) else DATE if is_date(cell) else TEXT


def _is_comment(row: Row) -> bool:
    return (
        bool(row)
        and bool(_COMMENT_MARK.match(row[0]))
        and not re.fullmatch(r"#[A-Z/0]+[!?]?", row[0])
    )


def _body_kinds(rows: list[Row]) -> list[str]:
    """Each column's kind, by a vote of the rows that have the usual width."""
    valued = [r for r in rows if not _is_comment(r) and {NUMBER, DATE} & set(map(_kind, r))]
    if not valued:
        raise InputError("The file has no rows of numbers or dates.")
    widths = Counter(map(len, valued))
    width = max(w for w, count in widths.items() if count >= 0.2 * max(widths.values()))
    kinds = []
    for cells in zip(*(row for row in valued if len(row) == width), strict=True):
        votes = Counter(kind for kind in map(_kind, cells) if kind != EMPTY)
        kinds.append(votes.most_common(1)[0][0] if votes else EMPTY)
    return kinds


def _fits(row: Row, kinds: list[str]) -> bool:
    """Whether a row is data: its first value that is not missing is of the right kind."""
    pairs = [
        (_kind(c), kind) for c, kind in zip(row, kinds, strict=False) if kind in (NUMBER, DATE)
    ]
    found = [seen == kind for seen, kind in pairs if seen != EMPTY]
    is_wide_enough = len(row) > len(kinds) / 2 and not any(row[len(kinds) :])
    return is_wide_enough and bool(found) and found[0] and not _is_comment(row)


def _body_start(rows: list[Row], kinds: list[str]) -> int:
    fitting = [_fits(row, kinds) for row in rows]
    filled = [i for i, row in enumerate(rows) if any(row) and not _is_comment(row)]
    for position, index in enumerate(filled):
        ahead = [fitting[i] for i in filled[position : position + 4]]
        names_ahead = any(
            all(_kind(cell) == TEXT for cell in rows[i] if cell) and sum(map(bool, rows[i])) > 1
            for i in filled[position + 1 : position + 3]
        )
        if fitting[index] and sum(ahead) >= min(3, len(ahead)) and not names_ahead:
            is_default_header = rows[index] == [str(i) for i in range(len(kinds))] != ["0"]
            counts_on = index + 1 < len(rows) and rows[index + 1][:1] == ["1"]
            return index + (is_default_header and not counts_on and _jumps(rows[index : index + 3]))
    raise InputError("The file has no run of rows with numbers in the same columns.")


def _jumps(rows: list[Row]) -> bool:
    """Whether the first of three rows is far from the other two, as pandas' header 0,1 would be."""
    try:
        first, second, third = (float(row[0]) for row in rows)
    except (ValueError, IndexError):
        return True
    return abs(second - first) > 10 * abs(third - second)


def _header(above: list[Row], kinds: list[str], separator: str) -> Row | None:
    """Of the two lines above the body, the one that names the most columns."""
    candidates: list[Row] = []
    for row in [row for row in above if any(row)][:-3:-1]:
        cells = [_COMMENT_MARK.sub("", row[0]), *row[1:]]
        if separator == " " and _is_comment(row) and not cells[0]:
            cells = cells[1:]
        if len(cells) == len(kinds) - 1 > 0 and kinds[-1] != EMPTY and separator != " ":
            if separator == "," and kinds[-2:] == [NUMBER, NUMBER] and '"' not in "".join(row):
                candidates.append([*cells, "\0"])  # judged by the caller
            else:
                candidates.append(["", *cells])  # R leaves its row names unnamed
        elif len(cells) >= len(kinds) - (kinds[-1] == EMPTY) and not any(cells[len(kinds) :]):
            is_remark = _is_comment(row) and bool(re.search("[:=]", "".join(cells)))
            candidates += [] if is_remark else [[*cells, ""][: len(kinds)]]

    def merit(cells: Row) -> float:
        names = {
            cell for cell in cells if cell and not re.fullmatch(r"[(\[].*[)\]]|[-=_: ]+", cell)
        }
        return len(names) - 0.1 * sum(cell.lower() in _UNITS for cell in cells)

    return max(candidates, key=merit, default=None)


_UNITS = {"unit", "units", "s", "ms", "m", "mm", "kg", "%", "ppm", "hz", "v", "°c", "yyyy-mm-dd"}


def _unique_names(header: Row | None, width: int) -> list[str]:
    names: list[str] = []
    for number, name in enumerate(header or [""] * width, 1):
        names.append(f"{name} ({number})" if name in names else name or f"column {number}")
    return names


def _body(
    rows: Iterator[tuple[int, Row]], width: int
) -> tuple[list[list[str]], list[int], list[int]]:
    columns: list[list[str]] = [[] for _ in range(width)]
    lines, too_wide = [], []
    for line, row in rows:
        if len(row) > width and any(row[width:]) and not row[width].startswith("#"):
            too_wide += [] if _is_comment(row) else [line]
        elif any(row) and not (row[0][:1] in "#%/!" and _is_comment(row)) and row[0] != "```":
            lines.append(line)
            for column, cell in zip(columns, chain(row, [""] * (width - len(row))), strict=False):
                column.append(cell)
    return columns, lines, too_wide


def read_table(content: bytes, sheet: str | None = None, decimal: str | None = None) -> Table:
    raw, separator, notes = read_cells(content, sheet, decimal)
    rows = ([cell.strip() for cell in row] for row in raw)
    head = list(islice(rows, _ROWS_TO_JUDGE))
    kinds = _body_kinds(head)
    start = _body_start(head, kinds)
    header = _header(head[:start], kinds, separator)
    numbered = enumerate(chain(head[start:], rows), start + 1)
    columns, lines, too_wide = _body(numbered, len(kinds))
    if header and header[-1] == "\0":
        header = _header_one_short(header[:-1], columns, lines[0])
    if len(too_wide) > 0.1 * len(lines):
        raise InputError(f"Line {too_wide[0]} and many others have more fields than the rest.")
    if too_wide:
        notes.append(
            f"Dropped {len(too_wide)} line(s) with extra fields, first line {too_wide[0]}."
        )
    cells = [np.array(column, dtype=object) for column in columns]
    # A column may be empty for as long as the rows that were judged.
    kinds = [
        _kind(next((c for c in column if not is_missing(c)), "")) if kind == EMPTY else kind
        for kind, column in zip(kinds, cells, strict=True)
    ]
    names = _unique_names(header, len(kinds))
    return Table(names, kinds, cells, np.array(lines), separator, header is not None, notes)


def _header_one_short(names: Row, columns: list[list[str]], line: int) -> Row | None:
    """Comma-separated rows with a field more than the line above them."""
    if columns[0][:3] == ["1", "2", "3"]:
        return ["", *names]
    if all(cell.isdecimal() or not cell for cell in columns[-1][:200]) and len(names) > 1:
        raise InputError(
            f"Line {line} has more fields than the header: commas seem to be inside numbers too. "
            "Save the file with semicolons, or with the numbers in quotes."
        )
    return None
