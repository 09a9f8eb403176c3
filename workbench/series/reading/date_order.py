"""Telling day, month and year apart in dates such as 03/04/05."""

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.core.errors import InputError, Message, Setting
from workbench.series.calendars.civil import from_parts, full_years

_MEANINGS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_CLEARLY_SPARSER = 2.5
_CLEARLY_MORE_REVERSALS = 1.5
"""An order is ruled out by so many times the best order's sparseness, or its reversals."""
_NEARLY_FULL = 1.6
"""The sparseness of weekdays with their holidays."""
_MIN_DATES = 13
"""Up to twelve days pass for months, and twelve months for days."""
_NEARLY_ALL = 0.98
_CLEARLY_FEWER = 0.9


def _sparseness(times: Array) -> float:
    """The span over what the rows would fill at their usual step: 1 for even steps.

    Read in the wrong order, a year of months becomes twelve days of January and a long gap.
    """
    steps = np.diff(np.unique(times))
    return float(steps.mean() / np.median(steps)) if len(steps) else np.inf


def _reversals(times: Array) -> int:
    steps = np.diff(times)
    return int(min((steps < 0).sum(), (steps > 0).sum()))


def _likeliest(times: dict[str, Array]) -> list[str]:
    """The orders that give the evenest steps and keep the rows in sequence."""
    if len(np.unique(next(iter(times.values())))) < _MIN_DATES:
        return list(times)
    sparseness = {order: _sparseness(days) for order, days in times.items()}
    reversals = {order: _reversals(days) for order, days in times.items()}
    even = [o for o in times if sparseness[o] <= _CLEARLY_SPARSER * min(sparseness.values())]
    most_reversals = _CLEARLY_MORE_REVERSALS * min(reversals.values())
    in_sequence = [o for o in even if reversals[o] <= most_reversals]
    # Rows that were sorted as text are in sequence only when misread.
    return in_sequence or [o for o in even if sparseness[o] < _NEARLY_FULL] or list(times)


def _possible(readings: dict[str, Array]) -> list[str]:
    """The orders in which every date exists; failing that, one with a typo or two."""
    shares = {order: np.isfinite(days).mean() for order, days in readings.items()}
    if 1 in shares.values():
        return [order for order in shares if shares[order] == 1]
    likely = [order for order in shares if shares[order] >= _CLEARLY_FEWER]
    return likely if max(shares.values()) > _NEARLY_ALL else []


def read_ambiguous(parts: pd.DataFrame, time_of_day: Array, order: str | None, name: str) -> Array:
    """Days from columns `first`, `second` and `third`, which `mark` set apart."""
    first, second, third = (parts[key].to_numpy(float) for key in ("first", "second", "third"))
    readings = {
        "dmy": from_parts(full_years(third), second, first),
        "mdy": from_parts(full_years(third), first, second),
        "ymd": from_parts(full_years(first), second, third),
    }
    if order:
        return readings[order]
    row = parts.iloc[0]
    if len(row["third"]) > 2 or (parts["first"].str.len() < 2).any():
        del readings["ymd"]
    orders = _possible(readings)
    if "dmy" in orders and "mdy" in orders:
        is_moot = np.array_equal(first, second)
        if is_moot or row["mark"] == ".":  # nobody puts the month first with dots
            orders.remove("mdy")
    if len(orders) > 1:
        known = np.all([np.isfinite(readings[o]) for o in orders], axis=0)
        orders = _likeliest({o: (readings[o] + time_of_day)[known] for o in orders})
    if len(orders) == 1:
        return readings[orders[0]]
    orders = orders or list(readings)
    example = row["mark"].join(row[["first", "second", "third"]])
    raise InputError(
        f"Dates in column {name!r}, such as {example}, could be "
        f"{' or '.join(_MEANINGS[o] for o in orders)}. "
        "Say which with ",
        Setting("date_order", orders[0]),
        *(Message(" or ", Setting("date_order", other)) for other in orders[1:]),
    )
