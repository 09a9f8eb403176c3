"""A table as it was read: named columns of text, each of one kind."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import tzinfo

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.series.reading.cells import plain_characters
from workbench.series.reading.clocks import is_clock
from workbench.series.reading.dates import is_date
from workbench.series.reading.values import is_missing, is_number, to_numbers

NUMBER, DATE, CLOCK, TEXT, EMPTY = "number", "date", "clock", "text", "empty"
VALUE_KINDS = (NUMBER, DATE, CLOCK)
HEAD_ROWS = 2000
_MAX_NAMES_LISTED = 40


def cell_kind(cell: str) -> str:
    if is_missing(cell):
        return EMPTY
    if is_number(cell):
        return NUMBER
    if is_date(cell):
        return DATE
    return CLOCK if is_clock(cell) else TEXT


def column_kind(cells: Iterable[str]) -> str:
    votes = Counter(kind for kind in map(cell_kind, cells) if kind != EMPTY)
    return votes.most_common(1)[0][0] if votes else EMPTY


def unique_names(header: list[str]) -> list[str]:
    """On one line each; a blank one is named by its number."""
    names: dict[str, None] = {}
    for number, heading in enumerate(header, 1):
        name = " ".join(heading.split()) or f"column {number}"
        while name in names:
            name = f"{name} ({number})"
        names[name] = None
    return list(names)


@dataclass(frozen=True)
class Table:
    names: list[str]
    kinds: list[str]
    columns: list[Array]
    """Text cells."""
    lines: Array
    """Each row's line in the file, from 1."""
    separator: str = ""
    """Empty unless the file is text."""
    has_header: bool = True
    notes: list[str] = field(default_factory=list)
    day_zero: float | None = None
    """For a workbook, the day since 1970 from which its serial numbers count."""
    zones: dict[str, tzinfo] = field(default_factory=dict)
    """By name, the zone of each column that came with one. Its cells are in UTC."""

    def find(self, name: str) -> int | None:
        """A column by name (in any letter case) or by number, from 1."""
        wanted = " ".join(name.split())
        if wanted in self.names:
            return self.names.index(wanted)
        wanted = plain_characters(wanted)
        folded = [plain_characters(known).casefold() for known in self.names]
        for spelling in (wanted, wanted.lstrip("#%! ")):  # a header may start like a comment
            if spelling.casefold() in folded:
                return folded.index(spelling.casefold())
        if wanted.isdecimal() and 1 <= int(wanted) <= len(self.names):
            return int(wanted) - 1
        return None

    def index(self, name: str) -> int:
        if (index := self.find(name)) is None:
            raise InputError(f"No column {name!r}. Columns: {self.listing()}.")
        return index

    def listing(self) -> str:
        more = " and others" if len(self.names) > _MAX_NAMES_LISTED else ""
        return ", ".join(self.names[:_MAX_NAMES_LISTED]) + more

    def preview(self, n_rows: int) -> pd.DataFrame:
        """The first rows, as text."""
        pairs = zip(self.names, self.columns, strict=True)
        return pd.DataFrame({name: column[:n_rows] for name, column in pairs})

    def is_named(self, index: int) -> bool:
        return self.names[index] != f"column {index + 1}"

    def of_kind(self, kind: str, among: Iterable[int]) -> list[int]:
        return [index for index in among if self.kinds[index] == kind]

    def take(self, rows: Array | slice) -> "Table":
        return replace(self, columns=[c[rows] for c in self.columns], lines=self.lines[rows])

    def head(self, index: int) -> Array:
        """A column's first numbers, to judge it by; an unclear decimal mark is no error here."""
        cells = self.columns[index][:HEAD_ROWS]
        try:
            numbers = to_numbers(cells, self.separator, "")
        except InputError:
            numbers = to_numbers(cells, self.separator, "", ".")
        return np.where(np.isfinite(numbers), numbers, np.nan)
