"""Forecasts of the series' own past, from several origins, beside seasonal naive."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.core.errors import InputError, MissingPart
from workbench.core.words import counted
from workbench.series.diagnostics import MAX_SHOWN
from workbench.series.forecasting import bounds_table, direct_bounds, gaussian_bounds
from workbench.series.history import History
from workbench.series.methods import check_can_forecast
from workbench.series.modelling import SearchOptions, fit_series
from workbench.series.series import MIN_ROWS
from workbench.series.wording import length

_MAX_ORIGINS = 5
_MAX_ORIGINS_GP = 3
"""The GP searches afresh at each."""
_MIN_SEEN = 0.5
"""The share of the points that lie before the earliest origin."""
_MIN_ORIGINS = 2
_WHOLE_CYCLE_SLACK = 1e-3
"""So that rounding does not send a point one whole cycle ahead back by two."""


@dataclass(frozen=True)
class BackTest:
    """Of the first realisation. Each forecast saw only the rows before its origin."""

    table: pd.DataFrame
    """Columns origin (a number), x, forecast, low, high, naive and observed."""
    n_origins: int
    n_points: int
    """Held out at each origin."""
    error: float
    naive_error: float
    """Mean absolute errors."""
    coverage: float
    naive_period: float | None

    def describe(self, x_unit: str, level: float) -> str:
        naive = "repeating the last value"
        if self.naive_period:
            naive = f"seasonal naive, which repeats the last {length(self.naive_period, x_unit)}"
        is_worse = self.error > self.naive_error
        verdict = " Here it does worse than that simple rule." if is_worse else ""
        return (
            f"From {counted(self.n_origins, 'earlier origin')}, the same method forecast the next "
            f"{counted(self.n_points, 'point')} with a mean absolute error of {self.error:.3g}, "
            f"against {self.naive_error:.3g} for {naive}.{verdict} "
            f"Its {100 * level:g}% band held {self.coverage:.0%} of them."
        )


def seasonal_naive(x: Array, y: Array, x_new: Array, period: float | None) -> Array:
    """Repeat the last cycle; with no period, the last value."""
    if period is None:
        return np.full(len(x_new), y[-1])
    cycles_back = np.ceil((x_new - x[-1]) / period - _WHOLE_CYCLE_SLACK)
    return np.interp(x_new - period * cycles_back, x, y)


def _by_gp(earlier: History, x_new: Array, level: float, options: SearchOptions) -> Array:
    fit = fit_series(earlier.observations(), earlier, options).fit
    return earlier.from_gp(gaussian_bounds(fit.predict(x_new), level))[0]


def _places(history: History, origin: int, x_new: Array) -> Array:
    """How many steps after the last point that was seen each of `x_new` lies."""
    places = history.calendar.steps(np.append(history.x[origin - 1], x_new), to_end=False)
    if places is None:
        raise InputError("The held-out times are irregular.")
    return places[1:]


def _bounds(
    history: History, origin: int, x_new: Array, method: str, level: float, options: SearchOptions
) -> Array:
    """[(forecast, low, high), point]"""
    earlier = history.before(origin)
    if method == "gp":
        return _by_gp(earlier, x_new, level, options)
    places = _places(history, origin, x_new)
    steps = int(places[-1])
    check_can_forecast(earlier, steps, method)
    return direct_bounds([earlier], [method], steps, level, options.device)[0][0][:, places - 1]


def back_test(
    history: History,
    steps: int,
    method: str,
    level: float,
    seasons: list[float],
    options: SearchOptions,
) -> BackTest:
    """`method` is not "auto". Seasonal naive repeats the first of `seasons` that it has seen."""
    x, y = history.x, history.y[:, 0]
    first = max(MIN_ROWS, round(_MIN_SEEN * len(x)))
    n_points = min(steps, max((len(x) - first) // _MIN_ORIGINS, 1))
    if method == "pfn":  # whose reach is half of what it has seen
        n_points = min(n_points, max(first // 2, 1))
    max_origins = _MAX_ORIGINS_GP if method == "gp" else _MAX_ORIGINS
    origins = range(len(x) - n_points, first - 1, -n_points)[:max_origins]
    seen = x[first - 1] - x[0] if origins else 0
    period = next((p for p in seasons if p <= seen), None)
    tables: list[pd.DataFrame] = []
    for origin in reversed(origins):
        held_out = slice(origin, origin + n_points)
        try:
            bounds = _bounds(history, origin, x[held_out], method, level, options)
        except InputError:  # gaps can put an origin beyond the PFN's reach
            continue
        table = bounds_table(history.calendar.axis.shown(x[held_out]), bounds[None], False)
        table.insert(0, "origin", len(tables))
        naive = seasonal_naive(x[:origin], y[:origin], x[held_out], period)
        tables.append(table.assign(naive=naive, observed=y[held_out]))
    if not tables:
        raise MissingPart("The series is too short for a back-test.")
    table = pd.concat(tables, ignore_index=True)
    return BackTest(
        table.iloc[:: len(table) // MAX_SHOWN + 1],
        n_origins=len(tables),
        n_points=n_points,
        error=float((table.forecast - table.observed).abs().mean()),
        naive_error=float((table.naive - table.observed).abs().mean()),
        coverage=float(table.observed.between(table.low, table.high).mean()),
        naive_period=period,
    )
