"""A table of typed columns, whether it came from a text file, a workbook or a DataFrame."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from pandas.api import types

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.reading.dates import YEAR, clock_days, is_clock, is_date
from workbench.reading.limits import check_shape
from workbench.reading.numbers import (
    PLAIN_NUMBER,
    STRING,
    Notation,
    evident_decimal,
    is_missing,
    is_number,
    spread,
    to_numbers,
)

NUMBER, DATE, CLOCK, TEXT, EMPTY = "number", "date", "clock", "text", "empty"
VALUE_KINDS = (NUMBER, DATE, CLOCK)
HEAD_ROWS = 2000
_KIND_OF_TYPE = {"i": NUMBER, "u": NUMBER, "f": NUMBER, "M": DATE, "m": CLOCK, "b": TEXT}
_LONGEST_VALUE = 60
_VOTERS = 50
_MAX_NAMES_LISTED = 40


def cell_kind(cell: str) -> str:
    if PLAIN_NUMBER.fullmatch(cell):
        return NUMBER
    if is_missing(cell):
        return EMPTY
    if len(cell) > _LONGEST_VALUE or not re.search(r"\d", cell):
        return TEXT
    if is_date(cell):
        return DATE
    if is_clock(cell):
        return CLOCK
    return NUMBER if is_number(cell) else TEXT


def column_kind(cells: Iterable[str]) -> str:
    """By a vote. Years count as dates where they stand among months or quarters."""
    cells = list(cells)
    votes = Counter(kind for kind in map(cell_kind, cells) if kind != EMPTY)
    if votes[DATE] > 1:
        n_years = sum(bool(YEAR.fullmatch(cell)) for cell in cells)
        votes.update({DATE: n_years, NUMBER: -n_years})
    return votes.most_common(1)[0][0] if votes else EMPTY


def as_text(cells: pd.Series) -> pd.Series:
    """A missing cell is empty."""
    if cells.dtype == STRING:
        return cells
    return cells.astype(object).map(str, na_action="ignore").astype(STRING).fillna("").str.strip()


def folded(text: str) -> str:
    """For comparing what a user typed with a file's text, if nothing matches exactly."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: pd.Series
    """Numbers, dates and durations where the source had such types, and otherwise text."""
    kind: str
    notation: Notation = field(default_factory=Notation)
    is_named: bool = True
    separates: bool = False
    """Whether rows that differ in it are never one series, as years and months are not."""

    @classmethod
    def of(cls, name: str, cells: pd.Series, notation: Notation) -> "Column":
        is_category = isinstance(cells.dtype, pd.CategoricalDtype)
        cells = cells.reset_index(drop=True)
        if is_category or cells.dtype == object:
            cells = cells.astype(object).infer_objects()
        if isinstance(cells.dtype, pd.PeriodDtype):
            cells = cells.dt.to_timestamp()
        if types.infer_dtype(cells) == "string":
            cells = cells.astype(STRING).fillna("").str.strip()
        if not (kind := _KIND_OF_TYPE.get(cells.dtype.kind) if cells.count() else EMPTY):
            filled = cells[cells != ""] if cells.dtype == STRING else cells.dropna()
            sample = [cell for cell in as_text(spread(filled)) if not is_missing(cell)]
            kind = column_kind(sample[:: len(sample) // _VOTERS + 1])
        return cls(name, cells, TEXT if is_category and kind == NUMBER else kind, notation)

    def take(self, rows: Array | slice) -> "Column":
        return replace(self, cells=self.cells.iloc[rows].reset_index(drop=True))

    def cell(self, row: int) -> str:
        value = self.cells.iat[row]
        return "" if pd.isna(value) is True else str(value).strip()

    @cached_property
    def text(self) -> pd.Series:
        return as_text(self.cells)

    @cached_property
    def sample(self) -> list[str]:
        """As text, from all along the column."""
        return as_text(spread(self.cells)).tolist()

    @property
    def n_levels(self) -> int:
        return len(set(self.sample))

    @cached_property
    def codes(self) -> Array:
        """A number from 0 for each distinct cell."""
        cells = self.text if self.cells.dtype == object else self.cells
        return pd.factorize(cells, use_na_sentinel=False)[0]

    @cached_property
    def numbers(self) -> Array:
        """NaN where a cell is missing or no number. Times of day and durations are in days."""
        cells = self.cells
        if cells.dtype.kind == "m":
            return (pd.TimedeltaIndex(cells) / pd.Timedelta(days=1)).to_numpy()
        if self.kind == CLOCK:
            return clock_days(self.text)
        if cells.dtype.kind in "iufb":
            values = cells.to_numpy(float, na_value=np.nan)
        elif cells.dtype == object:  # numbers among text
            is_text = np.array([isinstance(cell, str) for cell in cells])
            values = np.array(pd.to_numeric(cells.mask(is_text), errors="coerce"), float)
            values[is_text] = to_numbers(as_text(cells[is_text]), self.name, self.notation)
        else:
            values = to_numbers(self.text, self.name, self.notation)
        return np.where(np.isfinite(values), values, np.nan)

    @cached_property
    def head(self) -> Array:
        """Its first numbers, to judge it by; an unclear decimal mark is no error here."""
        notation = replace(self.notation, usual_decimal=self.notation.usual_decimal or ".")
        return replace(self.take(slice(HEAD_ROWS)), notation=notation).numbers


def of_kind(kind: str, columns: Iterable[Column]) -> list[Column]:
    return [column for column in columns if column.kind == kind]


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    lines: Array
    """Each row's line in the file, from 1."""
    has_header: bool = True
    notes: list[str] = field(default_factory=list)
    day_zero: float | None = None
    """For a workbook, the day since 1970 from which its serial numbers count."""
    is_unfolded: bool = False
    """Whether each row is one cell of a file that has time along its header."""

    @classmethod
    def of(
        cls, headings: list[str] | None, cells: list[pd.Series], lines: Array, notation: Notation
    ) -> "Table":
        pairs = zip(headings or [""] * len(cells), cells, strict=True)
        columns = [Column.of(heading, own, notation) for heading, own in pairs]
        # The first may be a time such as 03.2020, whose point says nothing of the others.
        written = [c for c in of_kind(NUMBER, columns[1:]) if c.cells.dtype == STRING]
        marks = {evident_decimal(c.cells[:_VOTERS]) for c in written[:_VOTERS]} - {None}
        if len(marks) == 1:
            notation = replace(notation, usual_decimal=marks.pop())
        columns = [replace(column, notation=notation) for column in columns]
        return cls([], lines, headings is not None).adding(*columns)

    def adding(self, *columns: Column) -> "Table":
        """Each gets a name of its own, on one line. A blank one is named by its number."""
        named = {column.name: column for column in self.columns}
        for number, column in enumerate(columns, len(named) + 1):
            name = " ".join(column.name.split()) or f"column {number}"
            while name in named:
                name = f"{name} ({number})"
            named[name] = replace(column, name=name, is_named=column.is_named and bool(column.name))
        return replace(self, columns=list(named.values()))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def find(self, name: str) -> Column | None:
        """A column by name (in any letter case) or by number, from 1."""
        if name in self.names:
            return self.columns[self.names.index(name)]
        known = [folded(own) for own in self.names]
        for wanted in (folded(name), folded(name).lstrip("#%! ")):  # a header may be a comment
            if wanted in known:
                return self.columns[known.index(wanted)]
        is_number = name.isdecimal() and 1 <= int(name) <= len(self.columns)
        return self.columns[int(name) - 1] if is_number else None

    def __getitem__(self, name: str) -> Column:
        if (column := self.find(name)) is None:
            raise InputError(f"No column {name!r}. Columns: {self.listing()}.")
        return column

    def listing(self) -> str:
        more = " and others" if len(self.columns) > _MAX_NAMES_LISTED else ""
        return ", ".join(self.names[:_MAX_NAMES_LISTED]) + more

    def take(self, rows: Array | slice) -> "Table":
        return replace(self, columns=[c.take(rows) for c in self.columns], lines=self.lines[rows])

    def preview(self, n_rows: int) -> pd.DataFrame:
        """The first rows, as text."""
        return pd.DataFrame({c.name: as_text(c.cells[:n_rows]).tolist() for c in self.columns})


def frame_table(frame: pd.DataFrame, decimal: str | None = None) -> Table:
    """The levels of the index come first, unless it merely numbers the rows."""
    check_shape(n_rows=len(frame))
    check_shape(n_columns=frame.shape[1])
    if frame.empty:
        raise InputError("There are no rows.")
    index = frame.index
    is_bare = index.names == [None] and types.is_integer_dtype(index)
    is_row_number = is_bare and (index[0] == 0 or not index.is_monotonic_increasing)
    levels = [] if is_row_number else [index.get_level_values(n) for n in range(index.nlevels)]
    named = [(level.name or "index", pd.Series(level)) for level in levels] + list(frame.items())
    words = [heading if isinstance(heading, tuple) else (heading,) for heading, _ in named]
    headings = [" ".join(map(str, parts)) for parts in words]
    lines = np.arange(1, len(frame) + 1)
    return Table.of(headings, [cells for _, cells in named], lines, Notation(decimal))
