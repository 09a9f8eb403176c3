"""The x axis as the user knows it: numbers, or dates that count in days."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.core.arrays import Array
from workbench.core.dates import DAYS, as_numbers
from workbench.reading.calendars.civil import SECONDS_A_DAY, to_dates
from workbench.reading.calendars.zones import Zone, offsets_of, on_one_clock

PLAIN, YEARS, ROWS = "units of x", "years", "rows"
_LARGEST_EXACT = 2.0**53


@dataclass(frozen=True)
class Axis:
    is_dates: bool = False
    unit: str = PLAIN
    zone: Zone | None = None

    def shown(self, x: Array) -> Array:
        """Days as datetimes on the series' own clock, and whole numbers (2015) as integers."""
        if self.is_dates:
            return to_dates(x)
        are_whole = (np.abs(x) < _LARGEST_EXACT).all() and not (x % 1).any()
        return x.astype(np.int64) if are_whole else x

    def labels(self, x: Array) -> Any:
        """`shown`, with the offset from UTC if the series has one."""
        return self.zone.stamps(x) if self.zone else self.shown(x)

    def numbers(self, x: Any) -> Array:
        """A user's points on this axis. Dates with no zone are taken to be on its clock."""
        points, is_dates = as_numbers(x)
        points = np.atleast_1d(points)
        if not (is_dates and self.zone):
            return points
        has_zone = np.isfinite(offsets_of(x, points)[0])
        return np.where(has_zone, self.zone.to_local(points.ravel()).reshape(points.shape), points)


DATES = Axis(True, DAYS)


def axis_of(x: Any) -> tuple[Array, Axis]:
    """A user's x as numbers, and its axis."""
    points, is_dates = as_numbers(x)
    if not is_dates:
        is_duration = getattr(getattr(x, "dtype", None), "kind", "") == "m"
        return points, Axis(unit=DAYS if is_duration else PLAIN)
    if points.ndim != 1:
        return points, DATES
    offsets, named = offsets_of(x, points)
    if np.isnan(offsets).all():
        return points, DATES
    local = np.round(points * SECONDS_A_DAY + np.nan_to_num(offsets), 5) / SECONDS_A_DAY
    local, zone = on_one_clock(local, offsets, named)
    return local, Axis(True, DAYS, zone)
