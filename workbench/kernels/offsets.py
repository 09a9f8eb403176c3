"""Special days and shifts of level: what a series adds to its GP, and no spectrum describes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from workbench.core.arrays import Array

SHIFT = "shift"
_MILLISECONDS_A_DAY = 86_400_000


def _is_on(offset: pd.offsets.BaseOffset, dates: pd.DatetimeIndex) -> Array:
    midnights = dates.normalize()
    return midnights - pd.offsets.Day() + offset == midnights


DAY_RULES: dict[str, Callable[[pd.DatetimeIndex], Array]] = {
    "day of month": lambda dates: dates.day,
    "last day": lambda dates: dates.is_month_end,
    "first business day": lambda dates: _is_on(pd.offsets.BMonthBegin(), dates),
    "last business day": lambda dates: _is_on(pd.offsets.BMonthEnd(), dates),
    "date": lambda dates: 100 * dates.month + dates.day,
}
"""Each gives a day the number that its recurrences share, or 0 if it has none."""


def day_keys(rule: str, days: Array) -> Array:
    """A rule's number for each of `days`, which count from 1970."""
    dates = pd.DatetimeIndex(np.rint(days * _MILLISECONDS_A_DAY).astype("datetime64[ms]"))
    return np.asarray(DAY_RULES[rule](dates), dtype=int)


@dataclass(frozen=True, eq=False)
class Offset:
    """An amount that y gains on each day to which `rule` gives `key`, or from x = `key` on."""

    rule: str
    """One of `DAY_RULES`, or `SHIFT`."""
    key: float
    sizes: Array
    """[realisations]"""
    variance: float
    """What not knowing the size exactly adds to the variance of a prediction."""

    def applies(self, x: Array) -> Array:
        return x >= self.key if self.rule == SHIFT else day_keys(self.rule, x) == self.key


def offset_levels(offsets: Iterable[Offset], x: Array) -> Array:
    """[points, realisations]: their sum."""
    return sum((own.applies(x)[:, None] * own.sizes for own in offsets), np.zeros((len(x), 1)))


def offset_variances(offsets: Iterable[Offset], x: Array) -> Array:
    return sum((own.applies(x) * own.variance for own in offsets), np.zeros(len(x)))


def indicators(offsets: Iterable[Offset], x: Array) -> Array:
    """[points, 1 + offsets]: ones for the level, then where each offset applies."""
    return np.column_stack([np.ones(len(x)), *(own.applies(x) for own in offsets)])
