"""Forecasts of the series' own past, from several origins, beside seasonal naive."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.series.diagnostics import MAX_SHOWN
from workbench.series.forecasting import bounds_table, pfn_bounds
from workbench.series.history import History
from workbench.series.methods import check_pfn_can_forecast
from workbench.series.pipeline import discover
from workbench.series.result import Discovery
from workbench.series.series import MIN_ROWS

_MAX_ORIGINS = {"pfn": 5, "gp": 3}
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


def seasonal_naive(x: Array, y: Array, x_new: Array, period: float | None) -> Array:
    """Repeat the last cycle; with no period, the last value."""
    if period is None:
        return np.full(len(x_new), y[-1])
    cycles_back = np.ceil((x_new - x[-1]) / period - _WHOLE_CYCLE_SLACK)
    return np.interp(x_new - period * cycles_back, x, y)


def _by_gp(found: Discovery, earlier: History, x_new: Array, level: float) -> pd.DataFrame:
    options = found.single_fit().search_options
    refitted = discover(
        earlier.x, earlier.y[:, 0], error=earlier.errors, axis=found.axis, **options
    )
    return refitted.table_at(x_new, level)


def _by_pfn(found: Discovery, earlier: History, x_new: Array, level: float) -> pd.DataFrame:
    places = found.single_history().calendar.steps(np.append(earlier.x[-1], x_new), to_end=False)
    if places is None:
        raise InputError("The held-out times are irregular.")
    steps = int(places[-1])
    check_pfn_can_forecast(earlier, steps)
    bounds = pfn_bounds([earlier], steps, level, found.device)[0]
    return bounds_table(x_new, bounds[..., places[1:] - 1], is_numbered=False)


def back_test(found: Discovery, steps: int, method: str, level: float) -> BackTest | None:
    """`method` is "pfn" or "gp". None if the series is too short."""
    history = found.single_history()
    x, y = history.x, history.y[:, 0]
    forecast = _by_pfn if method == "pfn" else _by_gp
    first = max(MIN_ROWS, round(_MIN_SEEN * len(x)))
    n_points = min(steps, max((len(x) - first) // _MIN_ORIGINS, 1))
    if method == "pfn":  # whose reach is half of what it has seen
        n_points = min(n_points, max(first // 2, 1))
    origins = range(len(x) - n_points, first - 1, -n_points)[: _MAX_ORIGINS[method]]
    seen = x[first - 1] - x[0] if origins else 0
    period = next((p for p in found.seasons() if p <= seen), None)
    tables: list[pd.DataFrame] = []
    for origin in reversed(origins):
        earlier = history.before(origin)
        held_out = slice(origin, origin + n_points)
        try:
            table = forecast(found, earlier, x[held_out], level)
        except InputError:  # gaps can put an origin beyond the PFN's reach
            continue
        naive = seasonal_naive(earlier.x, y[:origin], x[held_out], period)
        table = table.assign(x=found.axis.shown(x[held_out]), naive=naive, observed=y[held_out])
        table.insert(0, "origin", len(tables))
        tables.append(table)
    if not tables:
        return None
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
