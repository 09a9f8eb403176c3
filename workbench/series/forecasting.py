"""Forecasts that need no search for periods, of one series or of thousands, and their tables."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np
import pandas as pd
import torch

from workbench.core.arrays import Array
from workbench.core.memory import POINTS_IN_CACHE
from workbench.core.tables import of_kind
from workbench.core.threads import one_thread
from workbench.kernels.exact import Prediction
from workbench.models import checkpoints
from workbench.models.pfn.series import SeriesPFN
from workbench.series.history import History, Recent
from workbench.series.intermittent import best_weighting, empirical_bounds, within_reach

FORECASTER = "dva-series"
_MAX_CALENDAR_PERIODS = 4
"""The hour, the day, the week and the year."""


@dataclass(frozen=True)
class _Realisation:
    history: History
    y: Array
    """Its recent values."""
    bounds: Array
    """[(forecast, low, high), step]: its part of the result, to be filled in."""


@lru_cache(maxsize=4)
def _loaded(device: str) -> SeriesPFN:
    model = checkpoints.load(FORECASTER, device)
    assert isinstance(model, SeriesPFN)
    return model


def forecaster(device: str | None = None) -> SeriesPFN:
    """Shared, so hook only a copy."""
    return _loaded(str(checkpoints.resolve_device(device)))


def recent_of(history: History) -> Recent:
    assert history.recent, "only the GP is chosen for irregular times"
    return history.recent


@torch.no_grad()
def _one_pass(
    model: SeriesPFN, series: list[_Realisation], steps: int, levels: list[float]
) -> Array:
    """[series, level, step], for realisations that have as many points as each other."""
    recents = [recent_of(own.history) for own in series]
    x = np.stack([recent.steps for recent in recents])
    y = np.stack([own.history.for_model(own.y) for own in series])
    ahead = np.stack([recent.steps_ahead(steps) for recent in recents])
    periods = np.zeros((len(series), _MAX_CALENDAR_PERIODS))
    for row, own in zip(periods, series, strict=True):
        told = own.history.calendar.periods
        row[: len(told)] = told
    out = model(x, y, ahead, periods)
    return model.quantiles(out, y, levels).transpose(0, 1).cpu().numpy()


@one_thread()
def pfn_bounds(
    histories: Sequence[History], steps: int, level: float, device: str | None = None
) -> list[Array]:
    """For each history, [realisation, (forecast, low, high), step]."""
    model = forecaster(device)
    levels = [0.5, (1 - level) / 2, (1 + level) / 2]
    found = [np.empty((history.y.shape[1], len(levels), steps)) for history in histories]
    # A batch whose series share one grid is quicker, so those with gaps go apart.
    by_shape: dict[tuple[int, bool], list[_Realisation]] = defaultdict(list)
    for history, of_history in zip(histories, found, strict=True):
        recent = recent_of(history)
        has_gaps = recent.n_steps + recent.blank_steps > len(recent.x)
        for y, bounds in zip(recent.y, of_history, strict=True):
            by_shape[len(y), has_gaps].append(_Realisation(history, y, bounds))
    for (length, _), series in by_shape.items():
        count = max(POINTS_IN_CACHE // (length + steps), 1)
        for start in range(0, len(series), count):
            batch = series[start : start + count]
            for own, quantiles in zip(batch, _one_pass(model, batch, steps, levels), strict=True):
                own.bounds[:] = within_reach(own.history.from_model(quantiles, own.y), own.y)
    return found


def _empirical_bounds(history: History, steps: int, level: float) -> Array:
    recent = recent_of(history)
    ahead, periods = recent.steps_ahead(steps), history.calendar.periods
    each = [
        empirical_bounds(best_weighting(recent.steps, y, periods), recent.steps, y, ahead, level)
        for y in recent.y
    ]
    return np.array(each)


def direct_bounds(
    histories: Sequence[History],
    methods: Sequence[str],
    steps: int,
    level: float,
    device: str | None = None,
) -> list[Array]:
    """As `pfn_bounds`, with each history's method, which is "pfn" or "empirical"."""
    pairs = list(zip(histories, methods, strict=True))
    for_pfn = [history for history, method in pairs if method == "pfn"]
    by_pfn = iter(pfn_bounds(for_pfn, steps, level, device) if for_pfn else [])
    return [
        next(by_pfn) if method == "pfn" else _empirical_bounds(history, steps, level)
        for history, method in pairs
    ]


def gaussian_bounds(prediction: Prediction, level: float) -> Array:
    """[realisation, (forecast, low, high), point]"""
    mean, std = np.atleast_2d(prediction.mean), np.atleast_2d(prediction.std)
    n_deviations = round(NormalDist().inv_cdf((1 + level) / 2), 4)  # 1.96 exactly, at 95%
    reach = n_deviations * std
    return np.stack([mean, mean - reach, mean + reach], axis=1)


def bounds_table(x: object, bounds: Array, is_numbered: bool) -> pd.DataFrame:
    """Columns x, forecast, low and high, and perhaps each realisation's number."""
    tables = [
        pd.DataFrame({"x": x, "forecast": forecast, "low": low, "high": high})
        for forecast, low, high in bounds
    ]
    if not is_numbered:
        return of_kind(tables[0], "forecast")
    numbered = [table.assign(realisation=number) for number, table in enumerate(tables)]
    return of_kind(pd.concat(numbered, ignore_index=True), "forecast")


def next_labels(history: History, steps: int) -> object:
    return history.calendar.axis.labels(history.calendar.following(steps))
