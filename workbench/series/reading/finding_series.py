"""Finding the columns that tell apart several series in one table."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.core.errors import Note, Setting
from workbench.series.calendars.civil import MONTH_NAME
from workbench.series.reading.roles import are_whole, is_identifier_heading
from workbench.series.reading.table import EMPTY, NUMBER, TEXT, Table

_SOME_ROWS = 0.02
_MAX_KEYS = 4
_MAX_UNSHARED_LEVELS = 20
_MIN_ROWS_A_SERIES = 12
_CALENDAR_NAME = re.compile(rf"(mon|tue|wed|thu|fri|sat|sun)\w*|{MONTH_NAME}", re.IGNORECASE)


def _paired(codes: Array, others: Array) -> Array:
    """Codes from 0 for each distinct pair."""
    return pd.factorize(codes * (others.max() + 1) + others)[0]


def _could_name_series(table: Table, index: int, codes: Array, most_at_once: int) -> bool:
    """A measurement also tells rows apart, but has far more values than there are series."""
    levels = codes.max() + 1
    if table.kinds[index] == EMPTY or not 1 < levels <= len(codes) / 2:
        return False
    if table.kinds[index] != NUMBER or is_identifier_heading(table.names[index]):
        return True
    comes_in_blocks = np.count_nonzero(np.diff(codes)) < levels
    return comes_in_blocks or levels <= 2 * most_at_once


def find_keys(table: Table, x: Array, free: list[int]) -> list[int]:
    """The fewest columns that tell apart rows with the same x; none if few rows share one."""
    if not (free and len(x)):
        return []
    seen = pd.factorize(x)[0]
    enough = _SOME_ROWS * len(x)
    if len(x) - (seen.max() + 1) <= enough:
        return []
    most_at_once = int(np.bincount(seen).max())
    codes = {index: pd.factorize(table.columns[index])[0] for index in free}
    candidates = [i for i in free if _could_name_series(table, i, codes[i], most_at_once)]
    keys: list[int] = []
    while candidates and len(keys) < _MAX_KEYS:
        refined = {index: _paired(seen, codes[index]) for index in candidates}
        best = max(candidates, key=lambda i: (refined[i].max(), table.kinds[i] == TEXT))
        if refined[best].max() - seen.max() <= enough:
            break
        keys.append(best)
        seen = refined[best]
    return keys


def numbered_keys(table: Table, x: Array, free: list[int]) -> list[int]:
    """Columns of numbers, such as a store's, that with x tell nearly every row apart."""
    known = np.isfinite(x)
    table, x = table.take(known), x[known]
    labels = [i for i in free if table.kinds[i] != NUMBER or are_whole(table.head(i))]
    keys = find_keys(table, x, labels)
    if not table.of_kind(NUMBER, keys):
        return []
    rows = pd.DataFrame({"x": x, **{f"key {index}": table.columns[index] for index in keys}})
    return table.of_kind(NUMBER, keys) if rows.duplicated().mean() <= _SOME_ROWS else []


def how_to_separate(table: Table, keys: list[int]) -> str:
    """Advice whose example picks the series with the most rows."""
    names = [table.names[index] for index in keys]
    rows = zip(*(table.columns[index] for index in keys), strict=True)
    values = Counter(rows).most_common(1)[0][0]
    conditions = [f"{name}={value}" for name, value in zip(names, values, strict=True)]
    return Note(
        Setting("group", names), " analyses each, and ", Setting("where", conditions), " keeps one"
    )


def describe_keys(table: Table, keys: list[int]) -> str:
    counts = [len(pd.unique(table.columns[index])) for index in keys]
    listed = [f"{table.names[i]!r} ({n:,} values)" for i, n in zip(keys, counts, strict=True)]
    return " and ".join(listed)


def mixture_notes(table: Table, free: list[int]) -> list[str]:
    """Series may take turns, as a telescope's filters do, and so never share an x."""
    most = min(_MAX_UNSHARED_LEVELS, len(table.lines) / _MIN_ROWS_A_SERIES)
    for index in table.of_kind(TEXT, free):
        levels = set(table.columns[index]) - {""}
        if 1 < len(levels) <= most and not all(map(_CALENDAR_NAME.fullmatch, levels)):
            return [
                Note(
                    f"Column {describe_keys(table, [index])} may mark different series. If so, ",
                    how_to_separate(table, [index]),
                    ".",
                )
            ]
    return []
