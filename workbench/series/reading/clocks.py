"""Reading times of day and durations, as fractions and numbers of days."""

import re

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.series.calendars.civil import SECONDS_A_DAY

_CLOCK = re.compile(
    r"(?:(?P<days>-?\d+) days?,? \+?)?"
    r"(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>\d\d(?:[.,]\d+)?))?"
    r"(?: ?(?P<half>[ap])m| ?z| utc)?",
    re.IGNORECASE,
)


def is_clock(cell: str) -> bool:
    """Such as 9:30, 9:30 pm, 36:00:00 or "2 days 04:00:00"."""
    return bool(_CLOCK.fullmatch(cell))


def _seconds(cell: str) -> float:
    if not (found := _CLOCK.fullmatch(cell)):
        return np.nan
    hours = float(found["hours"])
    if found["half"]:
        hours = hours % 12 + (12 if found["half"].lower() == "p" else 0)
    hours += 24 * float(found["days"] or 0)
    seconds = float((found["seconds"] or "0").replace(",", "."))
    return 3600 * hours + 60 * int(found["minutes"]) + seconds


def clock_days(cells: Array) -> Array:
    """NaN where a cell is neither a time of day nor a duration."""
    codes, distinct = pd.factorize(cells)
    return np.array([_seconds(cell) for cell in distinct])[codes] / SECONDS_A_DAY


def are_times_of_day(cells: Array, days: Array) -> bool:
    return bool(np.nanmax(days, initial=0) <= 1) and "day" not in cells[0]
