"""A series as a forecast sees it: its points, their anomalies and their places on the calendar."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from workbench.core.arrays import Array
from workbench.kernels.offsets import Offset
from workbench.reading.calendars.calendar import Calendar
from workbench.series.anomalies import Anomalies, find_anomalies
from workbench.series.rows import Observations
from workbench.tasks.priors.series_grid import MAX_STEPS

_ROWS_COMPARED = 24
"""On each side of a shift."""
_NATS_FOR_A_FACTOR = 2.0
_MIN_FACTOR = 1e-9


@dataclass(frozen=True)
class Recent:
    """The last rows of an evenly spaced series: as many as the PFN reads, without outliers."""

    x: Array
    y: Array
    """[realisations, points]. Values before a shift are moved to the level after it."""
    steps: Array
    """Each point's place on the calendar, from zero."""
    blank_steps: int
    """Rows after the last point that are blank or wild. Forecasts start beyond them."""
    is_rescaled: bool
    """Whether a shift multiplied the swings as well as the level."""

    @property
    def n_steps(self) -> int:
        return int(self.steps[-1]) + 1

    def steps_ahead(self, count: int) -> Array:
        return self.n_steps + self.blank_steps + np.arange(count)


@dataclass(frozen=True)
class History:
    x: Array
    """Ascending and distinct."""
    y: Array
    """[points, realisations], in y's own units also with `log`."""
    calendar: Calendar
    errors: Array | None = None
    """Of each point's measurement, in y's own units."""
    log: bool = False

    @classmethod
    def of(cls, rows: Observations, calendar: Calendar, log: bool) -> "History":
        """Rows that share an x are averaged."""
        x, first, counts = np.unique(rows.x[:, 0], return_index=True, return_counts=True)
        y = np.add.reduceat(rows.y, first) / counts[:, None]
        errors = np.sqrt(np.add.reduceat(rows.errors**2, first)) / counts
        if log:
            y = np.exp(y)
            errors = errors * y.mean(1)
        return cls(x, y, calendar, errors if errors.any() else None, log)

    def observations(self) -> Observations:
        """Its points without the outliers, as the search takes them."""
        y, errors = self.y, np.zeros(len(self.x)) if self.errors is None else self.errors
        if self.log:
            y, errors = np.log(y), errors / y.mean(1)
        return Observations(self.x[:, None], y, errors).take(~self.anomalies.is_outlier)

    def for_model(self, y: Array) -> Array:
        """With `log`, logarithms, made negative so that the PFN does not warp them again."""
        return np.log(y / y.max()) if self.log else y

    def from_model(self, forecasts: Array, y: Array) -> Array:
        """Undoes `for_model(y)`."""
        return np.exp(forecasts) * y.max() if self.log else self.from_gp(forecasts)

    def from_gp(self, forecasts: Array) -> Array:
        """In y's units. A series that is never negative gets no negative forecast."""
        if self.log:
            return np.exp(forecasts)
        return forecasts.clip(0) if self.y.min() >= 0 else forecasts

    def before(self, point: int) -> "History":
        """As it stood before this point was seen."""
        calendar = replace(self.calendar, end=float(self.x[point - 1]))
        errors = None if self.errors is None else self.errors[:point]
        return replace(self, x=self.x[:point], y=self.y[:point], calendar=calendar, errors=errors)

    @cached_property
    def anomalies(self) -> Anomalies:
        """With `log`, their sizes are of log y."""
        return find_anomalies(self.x, np.log(self.y) if self.log else self.y, self.calendar)

    @cached_property
    def recent(self) -> Recent | None:
        """None if the times are irregular."""
        kept = np.flatnonzero(~self.anomalies.is_outlier)[-MAX_STEPS:]
        kept = kept[self.x[kept] > self.x[kept[-1]] - 2 * MAX_STEPS * self.calendar.step]
        steps = self.calendar.steps(self.x[kept])
        if steps is None:
            return None
        steps, end = steps[:-1], steps[-1]
        steps = steps[steps > steps[-1] - MAX_STEPS]
        x, y = self.x[kept[-len(steps) :]], self.y[kept[-len(steps) :]].T
        is_rescaled = False
        for shift in self.anomalies.shifts:
            is_rescaled |= self._move_to_new_level(x, y, shift)
        return Recent(x, y, steps - steps[0], int(end - steps[-1]), is_rescaled)

    def _move_to_new_level(self, x: Array, y: Array, shift: Offset) -> bool:
        """Change the values before `shift` in place. Whether any took a factor, and not a sum."""
        row = int(np.searchsorted(x, shift.key))
        if self.log:
            y[:, :row] *= np.exp(shift.sizes)[:, None]
            return False
        factors = [_factor(own, row, size) for own, size in zip(y, shift.sizes, strict=True)]
        for own, size, factor in zip(y, shift.sizes, factors, strict=True):
            own[:row] = own[:row] * factor if factor else own[:row] + size
        return any(factors)


def _factor(y: Array, row: int, size: float) -> float | None:
    """By how much a shift at `row` multiplied y, if the steps since then changed alike."""
    before, after = y[max(row - _ROWS_COMPARED, 0) : row], y[row : row + _ROWS_COMPARED]
    if min(len(before), len(after)) < 2 or y.min() < 0:
        return None
    level, step = before.mean(), np.abs(np.diff(before)).mean()
    if not step:
        return None
    factor = max(1 + size / level, _MIN_FACTOR)
    growth = np.abs(np.diff(after)).mean() / step
    gain = (len(after) - 1) * (growth - growth / factor - np.log(factor))  # for Laplace steps
    return float(factor) if gain > _NATS_FOR_A_FACTOR else None
