"""The x axis as the user knows it: numbers, or dates that count in days."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from workbench.support.arrays import Array, as_floats
from workbench.support.errors import InputError

DAYS, PLAIN = "days", "units of x"
_MICROSECONDS_A_DAY = 86_400e6
_DAYS_A_MONTH = 365.25 / 12
_MOST_POINTS = 5_000_000


def dates_to_days(dates: Any) -> Array:
    """Days since 1970 from NumPy datetimes; NaT becomes NaN."""
    return (np.asarray(dates, "datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def as_numbers(x: Any) -> tuple[Array, bool]:
    """x as floats, and whether it held dates."""
    if isinstance(getattr(x, "dtype", None), pd.PeriodDtype):
        x = pd.PeriodIndex(x).to_timestamp()
    try:
        kind = "" if hasattr(x, "detach") else pd.api.types.infer_dtype(np.ravel(x)[:50])
    except ValueError:  # ragged: as_floats says so
        kind = ""
    if kind.startswith("date"):
        values = np.asarray(x)
        if values.dtype == object:
            values = pd.to_datetime(values, utc=True).tz_localize(None).to_numpy()
        return dates_to_days(values), True
    if kind.startswith("timedelta"):
        return pd.to_timedelta(x).to_numpy() / np.timedelta64(1, "D"), False
    return as_floats(x, "x"), False


@dataclass(frozen=True)
class Axis:
    is_dates: bool = False
    unit: str = PLAIN

    def shown(self, x: Array) -> Array:
        """Numbers as they are, and days as datetimes to the millisecond."""
        if not self.is_dates:
            return x
        return np.rint(x * _MICROSECONDS_A_DAY / 1000).astype("datetime64[ms]")

    def _months_a_step(self, x: Array, step: float) -> int:
        months = round(step / _DAYS_A_MONTH)
        if not (self.is_dates and months and abs(step / months - _DAYS_A_MONTH) < 0.6):
            return 0
        dates = pd.DatetimeIndex(self.shown(x[-24:]))
        return months if dates.day.nunique() == 1 or dates.is_month_end.all() else 0

    def steps_from(self, x: Array, origin: float, step: float, count: int) -> Array:
        """`count` points after `origin`, which follow the calendar if `x` does."""
        if count > _MOST_POINTS:
            raise InputError(f"That would be {count:,} new rows; the limit is {_MOST_POINTS:,}.")
        if not (months := self._months_a_step(x, step)):
            return origin + step * np.arange(1, count + 1)
        start = self.shown(np.array(origin))
        month = start.astype("datetime64[M]")
        later = month + months * np.arange(1, count + 1)
        if pd.DatetimeIndex(self.shown(x[-24:])).is_month_end.all():
            return dates_to_days(later + 1) - (dates_to_days(month + 1) - origin)
        return dates_to_days(later) + (origin - dates_to_days(month))

    def gaps(self, x: Array, step: float) -> Array:
        """The points missing from ascending `x` at its usual step."""
        missing = np.rint(np.diff(x) / step).astype(np.int64) - 1
        if (total := missing.clip(0).sum()) > _MOST_POINTS:
            raise InputError(f"The gaps hold {total:,} points; the limit is {_MOST_POINTS:,}.")
        follows_calendar = self._months_a_step(x, step)
        filled = [
            self.steps_from(x, x[i], step, missing[i])
            if follows_calendar
            else np.linspace(x[i], x[i + 1], missing[i] + 2)[1:-1]
            for i in np.flatnonzero(missing > 0)
        ]
        return np.concatenate([np.empty(0), *filled])
