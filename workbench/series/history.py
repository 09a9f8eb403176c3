"""A series as a forecast sees it: every row, wild or not, and its place on the calendar."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from workbench.core.arrays import Array
from workbench.series.calendars.calendar import Calendar
from workbench.series.rows import Rows
from workbench.tasks.priors.series_grid import MAX_STEPS


@dataclass(frozen=True)
class Recent:
    """The last rows of an evenly spaced series: as many as the PFN reads."""

    x: Array
    y: Array
    """[realisations, points]"""
    steps: Array
    """Each point's place on the calendar, from zero."""
    blank_steps: int
    """Rows with no value after the last point. Forecasts start beyond them."""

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
    def of(cls, rows: Rows, calendar: Calendar, log: bool) -> "History":
        """Rows that share an x are averaged."""
        x, first, counts = np.unique(rows.x[:, 0], return_index=True, return_counts=True)
        y = np.add.reduceat(rows.y, first) / counts[:, None]
        errors = np.sqrt(np.add.reduceat(rows.errors**2, first)) / counts
        if log:
            y = np.exp(y)
            errors = errors * y.mean(1)
        return cls(x, y, calendar, errors if errors.any() else None, log)

    def for_model(self, y: Array) -> Array:
        """With `log`, logarithms, made negative so that the PFN does not warp them again."""
        return np.log(y / y.max()) if self.log else y

    def from_model(self, forecasts: Array, y: Array) -> Array:
        """Undoes `for_model(y)`. A series that is never negative gets no negative forecast."""
        if self.log:
            return np.exp(forecasts) * y.max()
        return forecasts.clip(0) if self.y.min() >= 0 else forecasts

    def before(self, point: int) -> "History":
        """As it stood before this point was seen."""
        calendar = replace(self.calendar, end=float(self.x[point - 1]))
        errors = None if self.errors is None else self.errors[:point]
        return replace(self, x=self.x[:point], y=self.y[:point], calendar=calendar, errors=errors)

    @cached_property
    def recent(self) -> Recent | None:
        """None if the times are irregular."""
        near = self.x[-MAX_STEPS:]
        near = near[near > near[-1] - 2 * MAX_STEPS * self.calendar.step]
        steps = self.calendar.steps(near)
        if steps is None:
            return None
        steps, end = steps[:-1], steps[-1]
        steps = steps[steps > steps[-1] - MAX_STEPS]
        last = slice(-len(steps), None)
        return Recent(self.x[last], self.y[last].T, steps - steps[0], int(end - steps[-1]))
