"""Local time. A series is analysed on its own clock, so that its days all have 24 hours."""

from dataclasses import dataclass
from datetime import timedelta, timezone, tzinfo
from typing import Any

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.core.dates import dates_to_days
from workbench.reading.calendars.civil import DAYS_A_YEAR, MINUTES_A_DAY, SECONDS_A_DAY, to_index

_LARGEST_CLOCK_CHANGE = 7200
"""In seconds."""
_CHANGES_A_YEAR = 2
_CLEARLY_MORE_TIMES = 1.5
"""Rows that keep to UTC show twice as many times of day on a clock that changes."""
_HALF_A_SECOND = 0.5 / SECONDS_A_DAY


@dataclass(frozen=True)
class Zone:
    """The offsets from UTC that a series was seen to have. The last one holds from then on."""

    offsets: tuple[float, ...]
    """Seconds east of UTC."""
    changes: tuple[float, ...] = ()
    """The local day on which each offset but the first was first seen."""
    named: tzinfo | None = None
    """A zone that knows its own future changes, as pandas and Parquet can give."""

    def _offsets_at(self, days: Array, changes: Array) -> Array:
        return np.array(self.offsets)[np.searchsorted(changes, days + _HALF_A_SECOND)]

    def to_local(self, utc: Array) -> Array:
        if self.named:
            return utc + offsets_in(self.named, utc) / SECONDS_A_DAY
        changes = np.array(self.changes) - np.array(self.offsets[1:]) / SECONDS_A_DAY
        return utc + self._offsets_at(utc, changes) / SECONDS_A_DAY

    def is_repeated(self, local: Array) -> Array:
        """Whether the clock went back over each time."""
        starts = np.array(self.changes) - _HALF_A_SECOND
        ends = starts - np.diff(self.offsets) / SECONDS_A_DAY
        return ((local[:, None] >= starts) & (local[:, None] < ends)).any(1)

    def is_skipped(self, local: Array) -> Array:
        """Whether the clock jumped over each time."""
        if self.named:
            return self._in_named_zone(local, nonexistent="NaT").isna()
        ends = np.array(self.changes) - _HALF_A_SECOND
        starts = ends - np.diff(self.offsets) / SECONDS_A_DAY
        return ((local[:, None] >= starts) & (local[:, None] < ends)).any(1)

    def _in_named_zone(self, local: Array, nonexistent: str) -> pd.DatetimeIndex:
        first_of_two = np.ones(len(local), bool)
        return to_index(local).tz_localize(self.named, first_of_two, nonexistent)

    def stamps(self, local: Array) -> pd.Index:
        """Timestamps that carry their offset."""
        if self.named:
            return self._in_named_zone(local, nonexistent="shift_forward")
        offsets = self._offsets_at(local, np.array(self.changes))
        zones = {offset: timezone(timedelta(seconds=offset)) for offset in set(offsets)}
        if len(zones) == 1:
            return to_index(local).tz_localize(zones[offsets[0]])
        pairs = zip(to_index(local), offsets, strict=True)
        return pd.Index([stamp.tz_localize(zones[offset]) for stamp, offset in pairs], object)


def offsets_in(zone: tzinfo, utc: Array) -> Array:
    stamps = to_index(utc)
    local = stamps.tz_localize("UTC").tz_convert(zone).tz_localize(None)
    return np.rint((dates_to_days(local) - dates_to_days(stamps)) * SECONDS_A_DAY)


def offsets_of(dates: Any, utc: Array) -> tuple[Array, tzinfo | None]:
    """Each of a user's dates' offset (NaN if it has none), and the zone that they all name."""
    if zone := getattr(getattr(dates, "dtype", None), "tz", None):
        return offsets_in(zone, utc), zone
    offsets = np.full(utc.size, np.nan)
    zones = set()
    if (values := np.ravel(dates)).dtype == object:
        for row, value in enumerate(values):
            if zone := getattr(value, "tzinfo", None):
                offsets[row] = value.utcoffset().total_seconds()
                zones.add(zone)
    return offsets.reshape(utc.shape), zones.pop() if len(zones) == 1 else None


def _times_of_day(days: Array) -> int:
    return len(pd.unique(np.rint(days * SECONDS_A_DAY / 60) % MINUTES_A_DAY))


def _is_one_clock(local: Array, utc: Array, offsets: Array) -> bool:
    """Whether rows in time's order follow one place's clock, and not UTC or several places'."""
    most_changes = _CHANGES_A_YEAR * (1 + np.ptp(utc) / DAYS_A_YEAR)
    if np.ptp(offsets) > _LARGEST_CLOCK_CHANGE or np.count_nonzero(np.diff(offsets)) > most_changes:
        return False
    return _times_of_day(local) < _CLEARLY_MORE_TIMES * _times_of_day(utc)


def on_one_clock(
    local: Array, offsets: Array | None, named: tzinfo | None = None
) -> tuple[Array, Zone | None]:
    """The times to analyse, and their zone. Rows of mixed zones move to that of the last."""
    if offsets is None or not (np.isfinite(offsets) & np.isfinite(local)).any():
        return local, None
    offsets = pd.Series(offsets).ffill().bfill().to_numpy()
    utc = local - offsets / SECONDS_A_DAY
    rows = np.argsort(utc, kind="stable")[: np.isfinite(utc).sum()]
    if not _is_one_clock(local[rows], utc[rows], offsets[rows]):
        last = float(offsets[rows[-1]])
        seconds = np.round(local * SECONDS_A_DAY + (last - offsets), 5)
        return seconds / SECONDS_A_DAY, Zone((last,))
    changed = rows[1:][np.diff(offsets[rows]) != 0]
    seen = (offsets[rows[0]], *offsets[changed])
    return local, Zone(tuple(map(float, seen)), tuple(local[changed]), named)
