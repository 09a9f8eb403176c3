"""Why a forecast is what it is: the points and the frequencies that it leans on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probes.results import Result
from workbench.core.arrays import Array
from workbench.core.errors import unknown
from workbench.core.memory import POINTS_IN_CACHE
from workbench.models.pfn.series import SeriesPFN
from workbench.series.events import Event
from workbench.series.fit import Fit
from workbench.series.forecasting import forecaster, recent_of
from workbench.series.history import History
from workbench.series.intermittent import best_weighting, empirical_bounds
from workbench.series.methods import DEFAULT_LEVEL

PARTS = ("points", "frequencies", "muted")
Seasons = Mapping[str, float]
"""The periods to mute, in x's unit, by name."""
_MAX_STEPS_WEIGHED = 24
_BINS_MUTED = 1.5
"""To either side of a harmonic, in the finest steps of frequency that the series resolves."""
_MAX_SPACING_MUTED = 0.25
"""Of the distance between two harmonics, so that what lies between them stays."""
_SAME_PERIOD = 0.03
_NOTES = {
    "points": "How far the forecast would move if one past value were larger by one.",
    "frequencies": "The root mean square change in the forecast when one frequency is muted.",
    "muted": "The forecast when a period and its harmonics are muted.",
}
_EMPIRICAL_NOTE = "Each past value's share of the distribution whose median is the forecast."


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Result):
    """Of the first realisation."""

    points: pd.DataFrame
    """x, y, and each value's weight in the forecast: of the `next` step, and on `average`."""
    frequencies: pd.DataFrame
    """For each row of the PFN's frequency stream, or each component of the GP: its `period` in x's
    unit (infinite for the level and the background), whether it is one of the calendar's, and the
    `effect` on the forecast of muting it (RMS).
    """
    muted: pd.DataFrame
    """x, the forecast, and a column for what it becomes with each season muted."""
    x_unit: str
    method: str
    """The forecaster that is explained."""
    axis_names: tuple[str, str] = ("x", "y")

    def table(self, part: str = "points") -> pd.DataFrame:
        if part not in PARTS:
            raise unknown("part", part, PARTS)
        return getattr(self, part).copy()

    def plot(self, part: str = "points") -> Any:
        """`part` is "points", "frequencies" or "muted"."""
        from workbench.core.plotting.data import with_note
        from workbench.series import plots

        table = self.table(part)
        if part == "points":
            drawn = plots.points_figure(table, self.axis_names[0])
        elif part == "muted":
            drawn = plots.muted_figure(table, self.points, *self.axis_names)
        else:
            is_stream = self.method == "pfn"
            drawn = plots.frequencies_figure(table, self.x_unit, self.axis_names[1], is_stream)
        is_share = part == "points" and self.method == "empirical"
        return with_note(drawn, _EMPIRICAL_NOTE if is_share else _NOTES[part])

    @property
    def telling_parts(self) -> list[str]:
        """The parts that have something to show: without a season there is none to mute."""
        has_cycles = np.isfinite(self.frequencies.period).any()
        has_seasons = len(self.muted.columns) > 2
        return [part for part, has in zip(PARTS, (1, has_cycles, has_seasons), strict=True) if has]

    def __repr__(self) -> str:
        return f"Explanation({len(self.points)} points, {len(self.muted)} steps ahead)"


def _explanation(
    method: str,
    history: History,
    points: dict[str, Array],
    frequencies: dict[str, Array],
    forecasts: Array,
    seasons: Seasons,
) -> Explanation:
    """`forecasts`, [edit, step], are plain, then without each frequency, then each season."""
    calendar = history.calendar
    (plain,), without_row, without_season = np.split(forecasts, [1, len(forecasts) - len(seasons)])
    effects = np.sqrt(np.mean((without_row - plain) ** 2, axis=1))
    muted = {f"without {name}": row for name, row in zip(seasons, without_season, strict=True)}
    ahead = calendar.axis.shown(calendar.following(len(plain)))
    return Explanation(
        pd.DataFrame({**points, "x": calendar.axis.shown(points["x"])}),
        pd.DataFrame({**frequencies, "effect": effects}),
        pd.DataFrame({"x": ahead, "forecast": plain, **muted}),
        calendar.axis.unit,
        method,
    )


def _weighed_steps(steps: int) -> Array:
    return np.unique(np.linspace(0, steps - 1, _MAX_STEPS_WEIGHED).round().astype(int))


def _reciprocal(cycles: Array) -> Array:
    with np.errstate(divide="ignore"):
        return 1 / cycles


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


def season_rows(cycles: Array, period: float, span: float) -> Array:
    """Which frequencies lie on a harmonic of `period`, as far as a series of this span can tell."""
    number = np.rint(cycles * period)
    reach = min(_BINS_MUTED / span, _MAX_SPACING_MUTED / period)
    return (number >= 1) & (np.abs(cycles - number / period) <= reach)


def explain_pfn(history: History, steps: int, seasons: Seasons, device: str | None) -> Explanation:
    from workbench.interventions import effective_weights  # too slow to import for `discover`

    recent, calendar = recent_of(history), history.calendar
    model = forecaster(device).with_periods(*calendar.periods)
    x, y = recent.steps.astype(float), recent.y[0]
    ahead = recent.steps_ahead(steps)

    weighed = ahead[_weighed_steps(steps)]
    found = effective_weights(model, x, history.for_model(y), weighed, controls=False)
    weights = found.weights
    if history.log:  # the chain rule, back to y's own units
        weights = weights * history.from_model(found.mean, y)[:, None] / y
    points = {"x": recent.x, "y": y, "next": weights[0], "average": weights.mean(0)}

    cycles, is_marked = model.rows_in_steps(recent.n_steps)
    each_row = np.eye(len(cycles), dtype=bool)
    by_season = [season_rows(cycles, p / calendar.step, recent.n_steps) for p in seasons.values()]
    edits = np.vstack([np.zeros(len(cycles), bool), each_row, *by_season])
    forecasts = history.from_model(muted_forecasts(model, x, history.for_model(y), ahead, edits), y)
    frequencies = {"period": calendar.step * _reciprocal(cycles), "is_marked": is_marked}
    return _explanation("pfn", history, points, frequencies, forecasts, seasons)


def _gp_points(fit: Fit, history: History, ahead: Array, forecast: Array) -> dict[str, Array]:
    weighed = _weighed_steps(len(ahead))
    mixes = np.column_stack([weighed == 0, np.full(len(weighed), 1 / len(weighed))])
    y = (fit.level(fit.x) + fit.units.scale * fit.series.z)[:, 0]
    if history.log:  # the chain rule, back to y's own units
        y = np.exp(y)
        weights = fit.weights(ahead[weighed], mixes * forecast[weighed, None]) / y[:, None]
    else:
        weights = fit.weights(ahead[weighed], mixes)
    return {"x": fit.x, "y": y, "next": weights[:, 0], "average": weights[:, 1]}


def explain_gp(fit: Fit, history: History, steps: int, seasons: Seasons) -> Explanation:
    """Exact: the forecast is a weighted sum of the values, and a sum of the kernel's components."""
    calendar, span = history.calendar, fit.units.span
    ahead = calendar.following(steps)
    cycles = fit.structure.kernel.frequencies / span
    events = [offset for offset in fit.offsets if isinstance(offset, Event)]
    event_cycles = np.array([event.cycle for event in events])
    parts = [fit.mean(ahead, np.array([index]))[:, 0] for index in range(len(cycles))]
    parts += [event.applies(ahead) * event.sizes[0] for event in events]

    def season_parts(period: float) -> Array:
        has_events = np.abs(event_cycles / period - 1) < _SAME_PERIOD
        return np.append(season_rows(cycles, period, span), has_events)

    edits = np.vstack(
        [np.zeros(len(parts)), np.eye(len(parts)), *map(season_parts, seasons.values())]
    )
    plain = (fit.mean(ahead) + fit.level(ahead))[:, 0]
    forecasts = history.from_gp(plain - edits @ np.array(parts))
    on_calendar = [season_rows(cycles, calendar.step * p, span) for p in calendar.periods]
    frequencies = {
        "period": np.append(_reciprocal(cycles), event_cycles),
        "is_marked": np.append(np.any([cycles < 0, *on_calendar], axis=0), event_cycles > 0),
    }
    points = _gp_points(fit, history, ahead, forecasts[0])
    return _explanation("gp", history, points, frequencies, forecasts, seasons)


def explain_empirical(history: History, steps: int, seasons: Seasons) -> Explanation:
    """Its one frequency, if it has any, is the season by which it weighs the values."""
    recent, calendar = recent_of(history), history.calendar
    y, ahead = recent.y[0], recent.steps_ahead(steps)
    weighting = best_weighting(recent.steps, y, calendar.periods)
    weights = weighting.weights(recent.steps, ahead[_weighed_steps(steps)])
    points = {"x": recent.x, "y": y, "next": weights[0], "average": weights.mean(0)}
    plain, unseasonal = (
        empirical_bounds(own, recent.steps, y, ahead, DEFAULT_LEVEL)[0]
        for own in (weighting, replace(weighting, off_season=1.0))
    )
    own_periods = np.array([weighting.period] if weighting.period > 1 else [])
    frequencies = {
        "period": calendar.step * own_periods,
        "is_marked": np.isin(own_periods, np.round(calendar.periods)),
    }
    forecasts = [plain, *[unseasonal] * len(own_periods)]
    for period in seasons.values():
        is_own = abs(period / calendar.step / weighting.period - 1) < _SAME_PERIOD
        forecasts.append(unseasonal if is_own else plain)
    return _explanation("empirical", history, points, frequencies, np.array(forecasts), seasons)
