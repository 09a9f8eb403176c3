"""What the user should know about how a table was read."""

import re

import numpy as np

from workbench.core.arrays import Array
from workbench.core.errors import Note, Setting
from workbench.series.reading.table import Table
from workbench.series.reading.values import first_with_suffix, is_missing, may_be_thousands

_SENTINEL = re.compile(r"-9{2,}(\.9+|\.0)?|9{3,}(\.9+|\.0)?|99\.9+|-32768\.0|-?1e\+(20|30|36)")
_FAR_OUT = 0.5
"""Of the other values' range: how far from them a mark for missing values lies."""
_ROWS_SEARCHED = 1000
"""For an unreadable value, which is a better example than a missing one."""


def dropped_notes(table: Table, used: list[int], values: Array) -> list[str]:
    bad = np.flatnonzero(~np.isfinite(values).all(1))
    if not len(bad):
        return []
    unreadable = (
        r for r in bad[:_ROWS_SEARCHED] if not any(is_missing(table.columns[i][r]) for i in used)
    )
    row = next(unreadable, bad[0])
    cells = ", ".join(repr(table.columns[i][row][:30]) for i in used)
    return [
        f"Dropped {len(bad)} row(s) with a missing or unreadable value, such as line "
        f"{table.lines[row]}: {cells}."
    ]


def sentinel_notes(y: Array, name: str) -> list[str]:
    notes: list[str] = []
    for extreme in {float(y.min()), float(y.max())}:
        rest = y[y != extreme]
        if len(rest) and _SENTINEL.fullmatch(repr(extreme)):
            distance = np.abs(rest - extreme).min()
            if distance > _FAR_OUT * np.ptp(rest):
                notes.append(
                    Note(
                        f"{extreme:g} occurs {len(y) - len(rest)} time(s) in {name!r} and looks "
                        "like a mark for missing values; if so, pass ",
                        Setting("missing", f"{extreme:.12g}"),
                    )
                )
    return notes


def spelling_notes(table: Table, index: int, decimal: str | None) -> list[str]:
    """How numbers were read that could also mean something else."""
    cells, name = table.columns[index], table.names[index]
    notes: list[str] = []
    if not decimal and may_be_thousands(cells, table.separator):
        notes.append(
            Note(
                f"Points in {name!r} were read as decimal marks; if they group thousands, pass ",
                Setting("decimal", ","),
            )
        )
    if example := first_with_suffix(cells):
        notes.append(
            f"In {name!r}, a letter such as that of {example} was read as thousands (K), "
            "millions (M), billions (B) or trillions (T)."
        )
    return notes
