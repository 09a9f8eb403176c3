"""Which forecaster serves a series. The choice needs no search for periods."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from workbench.core.arrays import Array
from workbench.core.errors import InputError, unknown
from workbench.models.pfn.steps import MIN_FILLED, MIN_POINTS
from workbench.series.history import History
from workbench.series.intermittent import is_intermittent
from workbench.tasks.priors.series_grid import MAX_STEPS, horizon

METHODS = ("auto", "pfn", "gp", "empirical")
DEFAULT_LEVEL = 0.95
"""The share of new values that a forecast's band should hold, unless another is asked for."""
_BY_PAST_VALUES = "The series' own past values made the forecast"
_ENOUGH_CYCLES = 10
"""Of the calendar's longest period. Weekly and slower series show the PFN so many years."""
_MAX_LAGS = 16
_POINTS_FOR_A_LAG = 4
_MIN_SURPRISE = 0.05
"""Of a step's usual change. A series that is more predictable than this is a curve, which the GP
continues more exactly.
"""


@dataclass(frozen=True)
class Choice:
    """Which forecaster serves a request, and why."""

    method: Literal["pfn", "gp", "empirical"]
    reason: str
    """A sentence for the user."""


def check_request(steps: int, method: str, level: float = DEFAULT_LEVEL) -> None:
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if steps < 1:
        raise InputError(f"The number of steps to forecast must be positive, not {steps}.")
    check_level(level)


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"The level must lie between 0 and 1, such as 0.8, not {level:g}.")


def _obstacle(history: History, steps: int) -> str | None:
    """Why the PFN cannot forecast this at all."""
    recent = history.recent
    if recent is None:
        return "the times are irregular"
    if len(recent.x) < max(MIN_POINTS, MIN_FILLED * recent.n_steps):
        return "most of the recent points are missing"
    reach = horizon(recent.n_steps) - recent.blank_steps
    if steps > reach:
        return f"the PFN forecasts at most {max(reach, 0)} steps of this series"
    return None


def check_can_forecast(history: History, steps: int, method: str) -> None:
    if method == "pfn" and (obstacle := _obstacle(history, steps)):
        raise InputError(f"The PFN cannot make this forecast: {obstacle}. The GP can.")
    if method == "empirical" and history.recent is None:
        raise InputError("An empirical forecast needs evenly spaced times. The GP does not.")


def _is_noise_free(y: Array) -> bool:
    """Whether its last few changes foretell each change, as they do for lines and sinusoids."""
    changes = np.diff(y)
    size = np.abs(changes).max()
    if not size:
        return True
    n_lags = min(len(y) // _POINTS_FOR_A_LAG, _MAX_LAGS)
    windows = sliding_window_view(changes / size, n_lags + 1)
    before, after = windows[:, :-1], windows[:, -1]
    surprise = after - before @ np.linalg.lstsq(before, after, rcond=None)[0]
    return bool(surprise.std() <= _MIN_SURPRISE * after.std() + 1e-9)


def _is_intermittent(history: History) -> bool:
    """Special days are left to the GP, even if they are all that is not zero."""
    recent = history.recent
    if recent is None or history.anomalies.events:
        return False
    return all(is_intermittent(recent.steps, y, history.calendar.periods) for y in recent.y)


def _weakness(history: History) -> str | None:
    """What the GP would use, and the PFN would not."""
    recent = history.recent
    assert recent
    is_cut = len(recent.x) < len(history.x) - history.anomalies.is_outlier.sum()
    sees_every_cycle = max(history.calendar.periods, default=np.inf) < MAX_STEPS / _ENOUGH_CYCLES
    # The GP can add to the level at a shift, but cannot scale the swings before it.
    if is_cut and not (sees_every_cycle or recent.is_rescaled):
        return f"the PFN reads only the last {MAX_STEPS} steps"
    if history.errors is not None:
        return "the PFN does not use measurement errors"
    if history.anomalies.events:
        return "the PFN is not told the days that stand out"
    if all(_is_noise_free(history.for_model(y)) for y in recent.y):
        return "the series has almost no noise, which the GP continues more exactly"
    return None


def choose(history: History, steps: int, method: str = "auto") -> Choice:
    check_can_forecast(history, steps, method)
    if method == "gp":
        return Choice("gp", "The GP made the forecast, as asked.")
    if method == "empirical":
        return Choice("empirical", f"{_BY_PAST_VALUES}, as asked.")
    if _is_intermittent(history):
        against: str | None = "the series is often zero"
        if method == "auto":
            return Choice("empirical", f"{_BY_PAST_VALUES}, since it is often zero.")
    else:
        against = _obstacle(history, steps) or _weakness(history)
    if not against:
        return Choice("pfn", "The PFN made the forecast.")
    if method == "pfn":
        return Choice("pfn", f"The PFN made the forecast, as asked, although {against}.")
    return Choice("gp", f"The GP made the forecast, since {against}.")
