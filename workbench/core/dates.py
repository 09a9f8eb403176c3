"""Dates and durations as numbers of days."""

from typing import Any

import numpy as np
import pandas as pd

from probes.arrays import without_mask
from workbench.core.arrays import Array, as_floats

DAYS = "days"
_VALUES_INSPECTED = 50


def dates_to_days(dates: Any) -> Array:
    """Days since 1970 from NumPy datetimes; NaT becomes NaN."""
    return (np.asarray(dates, "datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def as_numbers(x: Any) -> tuple[Array, bool]:
    """x as floats, with dates and durations in days; and whether it held dates."""
    if isinstance(getattr(x, "dtype", None), pd.PeriodDtype):
        x = pd.PeriodIndex(x).to_timestamp()
    if hasattr(x, "detach"):
        return as_floats(x, "x"), False
    try:
        values = np.asarray(without_mask(x))
    except ValueError:  # ragged: as_floats says so
        return as_floats(x, "x"), False
    kind = pd.api.types.infer_dtype(values.ravel()[:_VALUES_INSPECTED])
    if kind.startswith("date"):
        if values.dtype == object:
            in_utc = pd.to_datetime(values.ravel(), utc=True).tz_localize(None)
            values = in_utc.to_numpy().reshape(values.shape)
        return dates_to_days(values), True
    if kind.startswith("timedelta"):
        durations = pd.to_timedelta(values.ravel()).to_numpy().reshape(values.shape)
        return durations / np.timedelta64(1, "D"), False
    return as_floats(x, "x"), False
