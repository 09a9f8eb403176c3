"""Tables of results: the kind that each carries, and CSV output in which text stays text."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from workbench.core.files import write_text

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def of_kind(table: pd.DataFrame, kind: str, notes: Iterable[str] = ()) -> pd.DataFrame:
    """Mark a plain DataFrame for `workbench.plot`, and give it a `Result`'s notes.

    pandas keeps both when the table is filtered.
    """
    table.attrs = {"kind": kind, "notes": list(notes)}
    return table


def _as_text(value: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe stops it."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def _column_as_text(column: pd.Series) -> pd.Series:
    return column.map(_as_text) if column.dtype.kind == "O" else column


def to_csv(table: pd.DataFrame) -> str:
    safe = table.apply(_column_as_text) if len(table) else table
    return safe.rename(columns=_as_text).to_csv(index=False, lineterminator="\n")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    write_text(path, to_csv(table))
