"""Why the PFN forecasts what it does: the points and the frequencies that it leans on."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probes.results import Result
from workbench.core.arrays import Array
from workbench.core.errors import unknown
from workbench.core.memory import POINTS_IN_CACHE
from workbench.interventions import effective_weights
from workbench.models.pfn.series import SeriesPFN
from workbench.series.forecasting import forecaster, recent_of
from workbench.series.history import History

PARTS = ("points", "frequencies", "muted")
FORECAST = "forecast"
_MAX_STEPS_WEIGHED = 24
_BINS_MUTED = 1.5
"""To either side of a harmonic, in the finest steps of frequency that the series resolves."""
_MAX_SPACING_MUTED = 0.25
"""Of the distance between two harmonics, so that what lies between them stays."""


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Result):
    """Of the first realisation."""

    points: pd.DataFrame
    """x, y, and each value's weight in the forecast: of the `next` step, and on `average`."""
    frequencies: pd.DataFrame
    """For each row of the PFN's frequency stream: its `period` in x's unit (infinite for the
    level), whether the calendar marked it, and the `effect` on the forecast of muting it (RMS).
    """
    muted: pd.DataFrame
    """x, the forecast, and a column for what it becomes with each season muted."""
    x_unit: str

    def table(self, part: str = "points") -> pd.DataFrame:
        if part not in PARTS:
            raise unknown("part", part, PARTS)
        return getattr(self, part).copy()

    def plot(self, part: str = "points") -> Any:
        """`part` is "points", "frequencies" or "muted"."""
        if part not in PARTS:
            raise unknown("part", part, PARTS)
        return import_module("workbench.series.plots").explanation_figure(self, part)

    def __repr__(self) -> str:
        return f"Explanation({len(self.points)} points, {len(self.muted)} steps ahead)"


def _held(values: Tensor, activation: Tensor, hook: Any) -> Tensor:
    return values.expand_as(activation)


def _scaled(kept: Tensor, gains: Tensor, hook: Any) -> Tensor:
    return gains * kept.to(gains)[..., None]


@torch.no_grad()
def muted_forecasts(model: SeriesPFN, x: Array, y: Array, ahead: Array, muted: Array) -> Array:
    """[edit, step]: the forecast with no gain at the rows that `muted`, [edit, row], marks.

    Each layer's values are held. Left free, later layers would put the season back.
    """
    values, gains = model.layer_hooks("v"), model.layer_hooks("gain")
    _, cache = model.run_with_cache(x, y, ahead, names_filter=values)
    kept = torch.ones(len(muted), len(model.frequencies))
    kept[:, : muted.shape[1]] = torch.from_numpy(~muted)
    forecasts = []
    for chunk in kept.split(max(POINTS_IN_CACHE // len(x), 1)):
        hooks: list[Any] = [(name, partial(_held, cache[name])) for name in values]
        hooks += [(name, partial(_scaled, chunk)) for name in gains]
        with model.hooks(hooks):
            forecasts.append(model.predict(x, np.tile(y, (len(chunk), 1)), ahead).mean)
    return np.concatenate(forecasts)


def season_rows(cycles: Array, period: float, n_steps: int) -> Array:
    """Which rows, given in cycles a step, lie on a harmonic of `period` as far as can be told."""
    number = np.rint(cycles * period)
    reach = min(_BINS_MUTED / n_steps, _MAX_SPACING_MUTED / period)
    return (number >= 1) & (np.abs(cycles - number / period) <= reach)


def explain(
    history: History, steps: int, seasons: Mapping[str, float], device: str | None = None
) -> Explanation:
    """`seasons` are the periods to mute, in x's unit, by name."""
    recent, calendar = recent_of(history), history.calendar
    model = forecaster(device).with_periods(*calendar.periods)
    x, y = recent.steps.astype(float), recent.y[0]
    ahead = recent.steps_ahead(steps)

    weighed = np.unique(np.linspace(0, steps - 1, _MAX_STEPS_WEIGHED).round().astype(int))
    found = effective_weights(model, x, history.for_model(y), ahead[weighed], controls=False)
    weights = found.weights
    if history.log:  # the chain rule, back to y's own units
        weights = weights * history.from_model(found.mean, y)[:, None] / y
    points = {"y": y, "next": weights[0], "average": weights.mean(0)}

    cycles, is_marked = model.rows_in_steps(recent.n_steps)
    each_row = np.eye(len(cycles), dtype=bool)
    by_season = [season_rows(cycles, p / calendar.step, recent.n_steps) for p in seasons.values()]
    edits = np.vstack([np.zeros(len(cycles), bool), each_row, *by_season])
    forecasts = history.from_model(muted_forecasts(model, x, history.for_model(y), ahead, edits), y)
    (plain,), without_row, without_season = np.split(forecasts, [1, 1 + len(cycles)])
    with np.errstate(divide="ignore"):
        periods = calendar.step / cycles
    effects = np.sqrt(np.mean((without_row - plain) ** 2, axis=1))

    shown = calendar.axis.shown
    muted = {f"without {name}": row for name, row in zip(seasons, without_season, strict=True)}
    return Explanation(
        pd.DataFrame({"x": shown(recent.x), **points}),
        pd.DataFrame({"period": periods, "is_marked": is_marked, "effect": effects}),
        pd.DataFrame({"x": shown(calendar.following(steps)), FORECAST: plain, **muted}),
        calendar.axis.unit,
    )
