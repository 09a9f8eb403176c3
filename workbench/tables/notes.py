"""What the user should know about how a table was read."""

import re

import numpy as np

from workbench.support.arrays import Array
from workbench.tables.table import TEXT, Table
from workbench.tables.values import is_missing

_SENTINEL = re.compile(r"-9{2,}(\.9+|\.0)?|9{3,}(\.9+|\.0)?|99\.9+|-32768\.0|-?1e\+(20|30|36)")


def dropped_notes(table: Table, used: list[int], values: Array) -> list[str]:
    bad = np.flatnonzero(~np.isfinite(values).all(1))
    if not len(bad):
        return []
    odd = [row for row in bad[:1000] if not any(is_missing(table.columns[i][row]) for i in used)]
    row = (odd or bad)[0]
    cells = ", ".join(repr(table.columns[i][row][:30]) for i in used)
    return [
        f"Dropped {len(bad)} row(s) with a missing or unreadable value, such as line "
        f"{table.lines[row]}: {cells}."
    ]


def sentinel_notes(y: Array, name: str) -> list[str]:
    notes = []
    for extreme in {float(y.min()), float(y.max())}:
        rest = y[y != extreme]
        if len(rest) and _SENTINEL.fullmatch(repr(extreme)):
            distance = np.abs(rest - extreme).min()
            if distance > 0.5 * np.ptp(rest):
                notes.append(
                    f"{extreme:g} occurs {len(y) - len(rest)} time(s) in {name!r} and looks like a "
                    f"mark for missing values; if so, pass --missing={extreme:g}."
                )
    return notes


def mixture_notes(table: Table, free: list[int]) -> list[str]:
    for index in free:
        levels = set(table.columns[index]) - {""} if table.kinds[index] == TEXT else set()
        if 1 < len(levels) <= min(20, len(table.lines) / 12):
            name = table.names[index]
            return [
                f"Column {name!r} has {len(levels)} values. If they mark different series, "
                f"use --group or --where, as in --where {f'{name}={min(levels)}'!r}."
            ]
    return []
