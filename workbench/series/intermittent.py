"""Forecasts of demand that is often zero: quantiles of the series' own past values.

A value weighs more if it is recent, or if it lies a whole number of seasons before the step that is
forecast. This is the idea of NPTS (Rangapuram and others, 2023), with the weights chosen by how
well they foretold each next value.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from workbench.core.arrays import Array
from workbench.series.anomalies import count_leading_zeros, strongest_lag

_MIN_ZERO_SHARE = 0.15
_MAX_CORRELATION = 0.5
"""Of neighbouring values. Above it, the zeros are the troughs of a curve that can be followed."""
_MIN_CYCLES = 3
_MAX_CLOSED_SHARE = 0.7
"""Of a season. A slow seller has many phases that were always zero, and is not closed on them."""
_MAX_OVER_PAST, _MAX_OVER_FORECAST = 1.25, 2.0
_HALF_LIVES = (np.inf, 100.0, 30.0, 10.0, 3.0)
"""In steps."""
_OFF_SEASON_WEIGHTS = (0.3, 0.1, 0.02, 0.0002)
_NATS_FOR_A_CHOICE = 2.5
"""What fading, or a season, must gain over equal weights."""


@dataclass(frozen=True)
class Weighting:
    half_life: float = np.inf
    period: int = 1
    off_season: float = 1.0
    """The weight of a value at another phase of `period`."""

    def weights(self, steps: Array, ahead: Array) -> Array:
        """[ahead, points]; each row sums to one."""
        faded = 0.5 ** ((steps[-1] - steps) / self.half_life)
        is_in_phase = (ahead[:, None] - steps) % self.period == 0
        weights = faded * np.where(is_in_phase, 1, self.off_season)
        return weights / weights.sum(1, keepdims=True)

    def earlier_sums(self, values: Array) -> Array:
        """At each step of [any, steps], the weighted sum of the values before it."""
        kept = 0.5 ** (1 / self.half_life)
        every, in_phase = (_faded_sums(values, lag, kept**lag) for lag in (1, self.period))
        return self.off_season * every + (1 - self.off_season) * in_phase


def _faded_sums(values: Array, lag: int, kept: float) -> Array:
    """s[t] = kept · (s[t − lag] + values[t − lag])"""
    from scipy.signal import lfilter  # slow to import, and most series are not intermittent

    delayed = np.append(np.zeros(lag), kept)
    return lfilter(delayed, np.append(1, -delayed[1:]), values)


def _likely_periods(steps: Array, y: Array, told: tuple[float, ...]) -> set[int]:
    found = strongest_lag(np.interp(np.arange(steps[-1] + 1), steps, y > 0))
    return {round(period) for period in (*told, found) if 2 <= period <= len(y) / _MIN_CYCLES}


def _is_often_zero(y: Array) -> bool:
    return bool(y.min() >= 0 and np.mean(y == 0) >= _MIN_ZERO_SHARE)


def within_reach(bounds: Array, y: Array) -> Array:
    """The PFN's [(forecast, low, high), step], with a ceiling if y is often zero.

    The PFN takes each rise from zero for growth by a large factor, and allows for another.
    """
    if not _is_often_zero(y):
        return bounds
    return bounds.clip(max=np.maximum(_MAX_OVER_PAST * y.max(), _MAX_OVER_FORECAST * bounds[0]))


def is_intermittent(steps: Array, y: Array, told: tuple[float, ...]) -> bool:
    """Whether y is never negative, and often zero even outside any regular closures."""
    if not _is_often_zero(y):
        return False
    if count_leading_zeros(y[::-1, None]):  # it has stopped
        return True
    centred = y - y.mean()
    if centred[1:] @ centred[:-1] > _MAX_CORRELATION * (centred @ centred):
        return False
    is_zero = y == 0
    for period in _likely_periods(steps, y, told):
        phases = steps % period
        is_open = np.bincount(phases, ~is_zero)[phases] > 0
        if is_open.any() and is_zero[is_open].mean() < _MIN_ZERO_SHARE:
            return bool(1 - is_open.mean() > _MAX_CLOSED_SHARE)
    return True


def best_weighting(steps: Array, y: Array, told: tuple[float, ...]) -> Weighting:
    """By the error in each √y, foretold from those before it. The root tames large orders."""
    roots = np.sqrt(y.clip(0))
    on_grid = np.zeros((2, steps[-1] + 1))
    on_grid[0, steps], on_grid[1, steps] = roots, 1

    def cost(weighting: Weighting) -> float:
        totals, counts = weighting.earlier_sums(on_grid)[:, steps[1:]]
        squared_error = np.mean((roots[1:] - totals / counts) ** 2)
        n_choices = np.isfinite(weighting.half_life) + (weighting.period > 1)
        return len(y) / 2 * np.log(squared_error + 1e-300) + _NATS_FOR_A_CHOICE * n_choices

    seasons = [(1, 1.0), *product(sorted(_likely_periods(steps, y, told)), _OFF_SEASON_WEIGHTS)]
    return min((Weighting(life, *own) for life, own in product(_HALF_LIVES, seasons)), key=cost)


def empirical_bounds(
    weighting: Weighting, steps: Array, y: Array, ahead: Array, level: float
) -> Array:
    """[(forecast, low, high), ahead]. Each is a value that the series has had."""
    order = np.argsort(y)
    phases, phase_of = np.unique(ahead % weighting.period, return_inverse=True)
    share_below = weighting.weights(steps, phases)[:, order].cumsum(1)
    levels = np.array([0.5, (1 - level) / 2, (1 + level) / 2])
    ranks = (share_below < levels[:, None, None]).sum(2).clip(max=len(y) - 1)
    return y[order][ranks][:, phase_of]
