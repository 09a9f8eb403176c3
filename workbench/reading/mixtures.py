"""Noticing that rows belong to several series, or to a log of events, before they are merged."""

import re
from functools import reduce

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.core.errors import InputError, Message, Note, Setting
from workbench.reading import roles
from workbench.reading.calendars.axis import Axis
from workbench.reading.dates import month_number
from workbench.reading.selection import Aggregate
from workbench.reading.table import EMPTY, NUMBER, TEXT, Column

_FEW = 0.02
_MANY = 0.25
"""Shares of the rows."""
_MAX_KEYS = 4
_MIN_ROWS = 12
"""Of a series."""
_MAX_UNSHARED_LEVELS = 20
_QUARTERS = 4
"""So many labels or more that come round in turn may name seasons or weekdays."""
_MAX_PRICES = 5
_MAX_NAMED = 4
_SOME_EFFECT, _LARGE_EFFECT = 0.1, 0.5
"""Shares of y's variance that a label explains."""
_NO_NAME = re.compile(
    r"(mon|tue|wed|thu|fri|sat|sun)\w*|week\w*|day|night|[ap]m|yes|no|true|false|[yn]?",
    re.IGNORECASE,
)
_HOW_TO_COMBINE = Message(
    Setting("aggregate", "sum"),
    " adds up the rows that share an x, and ",
    Setting("aggregate", "mean"),
    " averages them.",
)


def paired(codes: Array, others: Array) -> Array:
    """A number from 0 for each distinct pair."""
    return pd.factorize(codes * (others.max() + 1) + others)[0]


def _could_name_series(column: Column, codes: Array, most_at_once: int) -> bool:
    """A measurement also tells rows apart, but has far more values than there are series."""
    levels = codes.max() + 1
    if column.kind == EMPTY or not 1 < levels <= len(codes) / 2:
        return False
    if column.kind != NUMBER or roles.is_identifier_heading(column.name):
        return True
    comes_in_blocks = np.count_nonzero(np.diff(codes)) < levels
    return comes_in_blocks or levels <= 2 * most_at_once


def _find_keys(x: Array, rows: Array, columns: list[Column]) -> list[Column]:
    """The fewest columns that tell apart `rows` with the same x, or that always part series."""
    if always := [c for c in columns if c.separates and np.ptp(c.codes[rows])]:
        return always
    seen = pd.factorize(x)[0]
    if seen.max() + 1 == len(x):
        return []
    most_at_once = int(np.bincount(seen).max())
    codes = {column: pd.factorize(column.codes[rows])[0] for column in columns}
    candidates = [c for c in columns if _could_name_series(c, codes[c], most_at_once)]
    keys: list[Column] = []
    while candidates and len(keys) < _MAX_KEYS:
        refined = {column: paired(seen, codes[column]) for column in candidates}
        best = max(candidates, key=lambda column: (refined[column].max(), column.kind == TEXT))
        enough = _FEW * len(x)
        if best.kind == TEXT and not roles.is_aside_heading(best.name):  # one series may be short
            enough = min(enough, max(np.bincount(codes[best]).min() / 2, 2))
        if refined[best].max() - seen.max() <= enough:
            break
        keys.append(best)
        seen = refined[best]
    return keys


def numbered_keys(x: Array, columns: list[Column]) -> list[Column]:
    """Columns, such as a store's number, that with x tell nearly every row apart."""
    rows = np.flatnonzero(np.isfinite(x))
    labels = [c for c in columns if c.kind != NUMBER or roles.are_whole(c.head)]
    keys = _find_keys(x[rows], rows, labels) if len(rows) else []
    told = pd.DataFrame(dict(enumerate([x[rows], *(key.codes[rows] for key in keys)])))
    return keys if keys and told.duplicated().mean() <= _FEW else []


def _effect(codes: Array, y: Array) -> float:
    """The share of y's variance that lies between the levels, beyond what chance would give."""
    y = y / (np.abs(y).max() or 1)
    counts = np.bincount(codes)
    within = ((y - (np.bincount(codes, y) / counts)[codes]) ** 2).sum() / (len(y) - len(counts))
    return float(1 - within / y.var(ddof=1)) if np.ptp(y) else 0.0


def _takes_turns(column: Column, x: Array, y: Array, rows: Array) -> bool:
    """Whether it names series that never share an x, as a telescope's filters do.

    A label on evenly spaced rows, such as the day's weather, more likely describes one series.
    """
    codes, distinct = pd.factorize(column.codes[rows])
    if not 1 < len(distinct) <= min(_MAX_UNSHARED_LEVELS, len(x) / _MIN_ROWS):
        return False
    order = np.argsort(x, kind="stable")
    labels = map(column.cell, rows[np.unique(codes, return_index=True)[1]])
    if sum(not (_NO_NAME.fullmatch(label) or month_number(label)) for label in labels) < 2:
        return False
    n_turns, steps = int(np.count_nonzero(np.diff(codes[order]))), np.diff(x[order])
    alternates = n_turns > 2 * len(distinct)
    if roles.is_series_heading(column.name):
        return alternates or _effect(codes, y) > _LARGE_EFFECT
    is_even = roles.are_whole(x) or np.isclose(steps, np.median(steps), 1e-3, 0).mean() > 0.5
    if not is_even:
        return alternates and _effect(codes, y) > _SOME_EFFECT
    is_polled = n_turns > (1 - _FEW) * len(steps) and len(distinct) < _QUARTERS
    return is_polled and _effect(codes, y) > _LARGE_EFFECT


def find_series(x: Array, y: Array, rows: Array, columns: list[Column]) -> list[Column]:
    """The columns that tell apart several series in `rows`; none if they are one."""
    if columns and (keys := _find_keys(x, rows, columns)):
        return keys
    headed = (roles.is_series_heading, roles.is_identifier_heading)
    labels = [c for c in columns if c.kind == TEXT or any(test(c.name) for test in headed)]
    labels = [column for column in labels if not roles.is_aside_heading(column.name)]
    return [column for column in labels if _takes_turns(column, x, y, rows)][:1]


def several_series(keys: list[Column], rows: Array, grouped: list[str] | None) -> Message:
    """Its example picks the series with the most rows. With `grouped` None, there are no groups."""
    described = []
    for key in keys:
        firsts = np.sort(rows[np.unique(key.codes[rows], return_index=True)[1]])
        listed = ", ".join(repr(key.cell(row)[:40]) for row in firsts[:_MAX_NAMED])
        more = f" and {len(firsts) - _MAX_NAMED:,} more" if len(firsts) > _MAX_NAMED else ""
        described.append(f"{key.name!r} ({listed}{more})")
    codes = reduce(paired, (key.codes[rows] for key in keys))
    row = rows[np.argmax(codes == np.bincount(codes).argmax())]
    each = Setting("group", [*(grouped or []), *(key.name for key in keys)])
    return Message(
        f"The rows hold several series, told apart by {' and '.join(described)}: ",
        "" if grouped is None else Message(each, " analyses each, and "),
        Setting("where", [f"{key.name}={key.cell(row)}" for key in keys]),
        " keeps one.",
        "" if keys[0].separates else Message(" To make one series of them, ", _HOW_TO_COMBINE),
    )


def judge_repeats(
    x: Array, y: Array, table_axis: Axis | None = None
) -> tuple[Aggregate | None, list[str]]:
    """Whether rows that share an x, and that no column tells apart, are replicates to average.

    None stands for copies, or for so few rows that it hardly matters. Arrays have no
    `table_axis`: their order says nothing, and whoever made them meant an x to repeat.
    """
    if (np.diff(x) > 0).all():
        return None, []
    codes, distinct = pd.factorize(x, sort=True)
    n_repeats, counts = len(x) - len(distinct), np.bincount(codes)
    if n_repeats <= _FEW * len(x) or len(distinct) < _MIN_ROWS:
        return None, []
    y_codes, values = pd.factorize(y)
    are_copies = len(x) - (paired(codes, y_codes).max() + 1) > n_repeats / 2
    are_many = n_repeats > _MANY * len(x)
    counts_vary = are_many and np.diff(counts).astype(bool).mean() > _MANY
    is_log = counts_vary and (are_copies or (table_axis and table_axis.is_dates))
    if is_log or (are_copies and len(values) <= _MAX_PRICES):
        said = f"{len(x):,} rows have only {len(distinct):,} values of x, as in a log of events: "
        raise InputError(said, _HOW_TO_COMBINE)
    if are_copies:
        return None, []
    turn, is_shared = pd.Series(codes).groupby(codes).cumcount().to_numpy(), counts[codes] > 1
    starts_again = table_axis and are_many and np.diff(x).all() and roles.rises(x)
    if starts_again or (
        n_repeats >= _MIN_ROWS and _effect(turn[is_shared], y[is_shared]) > _LARGE_EFFECT
    ):
        raise InputError(
            "The rows seem to hold several series, since x repeats with other values of y, but "
            "no column tells them apart. Give one at a time. If they are one series, ",
            _HOW_TO_COMBINE,
        )
    said = f"{n_repeats} row(s) share an x with another, and were averaged; "
    return "mean", [Note(said, Setting("aggregate", "sum"), " adds them up.")]
