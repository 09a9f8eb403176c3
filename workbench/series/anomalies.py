"""What neither a kernel nor the PFN should be left to explain: outliers and shifts of level.

Finding them needs no search for periods, so every forecaster heeds the same ones.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft
from scipy.ndimage import median_filter

from workbench.core.arrays import Array
from workbench.kernels.offsets import SHIFT, Offset, offset_levels
from workbench.reading.calendars.calendar import Calendar
from workbench.series.events import Event, find_events
from workbench.series.series import MIN_ROWS

_NEIGHBOURS = 5
_TYPICAL_QUANTILE = 0.85
"""Of the sizes of the steps from one row to the next. Those below it are typical."""
_TYPICAL_OVER_MEDIAN = 2.1
"""For Gaussian steps."""
_NEARBY = 10
_MIN_NEARBY_SHARE = 0.7
"""Of the threshold: an anomaly is also tested against the steps nearby, as a series may grow."""
_ALIKE = (0.4, 2.5)
"""The ratio within which a spike or a jump repeats the one a season away."""

# The season
_MAX_STEPS_CORRELATED = 4000
_MIN_CORRELATION = 0.3
_MIN_CYCLES = 4
_MIN_FILLED = 0.2
_MAX_STEP_LEFT = 0.7
"""Of the typical step: a season is taken out if it leaves no more than this."""
_MIN_STEP_LEFT = 0.05
"""Without a floor, a noise-free season would leave only rounding to compare with."""

# Outliers
_OUTLIER_STEPS = 4
"""How many typical steps make an outlier."""
_ALWAYS_FEW = 4
_FEW_SHARE = 0.02
_WIDEST_SPIKE = 2
"""Wild rows that are no farther apart are one spike."""
_RECURRING_SHARE = 0.7
_SAME_DISTANCE = 0.05
"""Spikes recur if that share of their distances lies this near the median, relatively."""

# Shifts of level
_SHIFT_STEPS = 5
_MAX_SHIFTS = 2
_MIN_ROWS_SHIFTED = 2
_LASTING_SHARE = 0.7
"""Of the jump: how far the level must stay moved."""
_BURST_SHARE = 0.4
"""Of the jump: several steps this large beside it make a burst."""
_WIDEST_GAP = 3
"""In median steps of x. Across a wider gap, a jump is no surprise."""

# Zeros before a series begins
_MIN_LAUNCH_VALUES = 3
_LAUNCH_BY_CHANCE = 1e-3
_LONGER_THAN_LATER = 2
"""The leading zeros must outlast any later run of zeros so many times."""


@dataclass(frozen=True)
class Anomalies:
    is_outlier: Array
    events: tuple[Event, ...] = ()
    shifts: tuple[Offset, ...] = ()


def count_leading_zeros(y: Array) -> int:
    """How many rows of [rows, realisations] lie before the series began, as before a launch.

    None do if later zeros are so common, or so long, that the first ones need no other cause.
    """
    if y[0].any():
        return 0
    nonzero = np.flatnonzero(y.any(1))
    if len(nonzero) < _MIN_LAUNCH_VALUES:
        return 0
    first = int(nonzero[0])
    longest_later = np.diff(nonzero, append=len(y)).max() - 1
    zero_share = 1 - (len(nonzero) + 1) / (len(y) - first + 2)
    is_long = first > _LONGER_THAN_LATER * longest_later and zero_share**first < _LAUNCH_BY_CHANCE
    return first if is_long else 0


def _typical_step(steps: Array) -> float:
    """Steps of zero do not count, or each order of a slow seller would be an outlier."""
    sizes = np.abs(steps[steps != 0])
    rank = int(_TYPICAL_QUANTILE * len(sizes))
    return float(np.partition(sizes, rank)[rank]) if len(sizes) else 0.0


def strongest_lag(values: Array) -> int:
    """The lag, from 2, at which evenly spaced values are most alike; 0 if none stands out."""
    centred = values[-_MAX_STEPS_CORRELATED:] - values[-_MAX_STEPS_CORRELATED:].mean()
    count = len(centred)
    size = fft.next_fast_len(2 * count, real=True)
    covariance = fft.irfft(np.abs(fft.rfft(centred, size)) ** 2, size)[: max(count // 2, 3)]
    lag = 2 + int(covariance[2:].argmax())
    return lag if covariance[lag] > max(_MIN_CORRELATION, 3 / count**0.5) * covariance[0] else 0


def _excess(y: Array) -> Array:
    return y - median_filter(y, _NEIGHBOURS, mode="mirror")


class _Detector:
    """For one realisation. A fixed season is taken out first, since its swings would hide much."""

    def __init__(self, places: Array, y: Array, periods: list[int]) -> None:
        """`places` count the steps of x, and so do the calendar's `periods`."""
        self.places, self.y, self.periods = places, y, periods
        self.adjusted, self.typical = y, _typical_step(np.diff(y))
        if self.typical and len(y) > _MIN_FILLED * places[-1] > 1:
            self._take_out_season()

    def _take_out_season(self) -> None:
        changes = np.diff(np.interp(np.arange(self.places[-1] + 1), self.places, self.y))
        lag = strongest_lag(changes.clip(-self.typical, self.typical))
        if not lag:
            return
        self.periods = [*self.periods, lag]
        n_cycles = len(changes) // lag
        if n_cycles < _MIN_CYCLES:
            return
        by_phase = np.median(changes[: n_cycles * lag].reshape(n_cycles, lag), axis=0)
        season = np.cumsum(by_phase - by_phase.mean())
        adjusted = self.y - season[(self.places - 1) % lag]
        typical = _typical_step(np.diff(adjusted))
        if typical < _MAX_STEP_LEFT * self.typical:
            self.adjusted, self.typical = adjusted, max(typical, _MIN_STEP_LEFT * self.typical)

    def _typical_near(self, row: int) -> float:
        nearby = self.adjusted[max(row - _NEARBY, 0) : row + _NEARBY + 1]
        return _TYPICAL_OVER_MEDIAN * float(np.median(np.abs(np.diff(nearby))))

    def _is_seasonal(self, sizes: Array, row: int) -> bool:
        """Whether one of `sizes` that lies a season away is like this row's."""
        distances = np.array([sign * period for period in self.periods for sign in (-1, 1)], int)
        wanted = self.places[row] + distances
        nearest = np.searchsorted(self.places, wanted).clip(max=len(sizes) - 1)
        others = sizes[nearest[self.places[nearest] == wanted]]
        low, high = sorted(ratio * sizes[row] for ratio in _ALIKE)
        return bool(((low < others) & (others < high)).any())

    def _ends_a_surge(self, row: int) -> bool:
        """Whether it is the last row, and the one before had already leapt the same way."""
        before, last = np.diff(self.adjusted[-3:])
        return row == len(self.y) - 1 and before * np.sign(last) > _OUTLIER_STEPS * self.typical

    def outliers(self) -> Array:
        """The rows of a few isolated wild values. Spikes that recur are signal, and so are many."""
        sizes = np.abs(_excess(self.adjusted)) / _OUTLIER_STEPS
        spikes = np.flatnonzero(sizes > self.typical)
        if not 0 < len(spikes) <= max(_ALWAYS_FEW, _FEW_SHARE * len(sizes)) or _recur(spikes):
            return spikes[:0]
        excess = _excess(self.y)
        is_wild = [
            sizes[row] > _MIN_NEARBY_SHARE * self._typical_near(row)
            and not (self._is_seasonal(excess, row) or self._ends_a_surge(row))
            for row in spikes.tolist()
        ]
        return spikes[is_wild]

    def shifts(self) -> dict[int, float]:
        """The size of each lasting jump, by the first row after it.

        More than two may be a square wave, so they stay.
        """
        steps = np.diff(self.adjusted)
        steps -= np.median(steps)
        is_large = np.abs(steps) > _SHIFT_STEPS * self.typical
        rows = 1 + np.flatnonzero(is_large & (np.diff(self.places) < _WIDEST_GAP))
        if not 0 < len(rows) <= _MAX_SHIFTS:
            return {}
        level = np.append(0, steps.cumsum())
        rows = rows[(rows > _NEIGHBOURS) & (rows <= len(level) - _MIN_ROWS_SHIFTED)]
        sizes = {row: self._lasting_jump(level, row) for row in rows.tolist()}
        return {row: size for row, size in sizes.items() if size}

    def _lasting_jump(self, level: Array, row: int) -> float:
        """Its size; 0 if it falls back, is part of a burst, or came a season ago too."""
        window = level[row - _NEIGHBOURS : row + _NEIGHBOURS]
        before, after = np.split(window, [_NEIGHBOURS])
        jump, size = after[0] - before[-1], np.median(after) - np.median(before)
        is_alone = (np.abs(np.diff(window)) > _BURST_SHARE * abs(jump)).sum() == 1
        is_large = abs(jump) > _MIN_NEARBY_SHARE * _SHIFT_STEPS * self._typical_near(row)
        is_seasonal = self._is_seasonal(np.diff(self.y, prepend=self.y[0]), row)
        is_lasting = size / jump > _LASTING_SHARE
        return float(size) if is_lasting and is_alone and is_large and not is_seasonal else 0.0


def _recur(spikes: Array) -> bool:
    """Whether they come at equal distances; three must be exactly so, give or take a row."""
    starts = spikes[np.diff(spikes, prepend=-np.inf) > _WIDEST_SPIKE]
    distances = np.diff(starts)
    if len(distances) == 2:
        return bool(np.ptp(distances) <= 1)
    if len(distances) < 2:
        return False
    deviations = np.abs(distances / np.median(distances) - 1)
    return bool(np.quantile(deviations, _RECURRING_SHARE) < _SAME_DISTANCE)


def _detectors(x: Array, y: Array, calendar: Calendar) -> list[_Detector]:
    distances = np.diff(x)
    step = np.median(distances)
    places = np.append(0, np.rint(distances / step).clip(1, len(x)).cumsum()).astype(int)
    periods = [round(period * calendar.step / step) for period in calendar.periods]
    return [_Detector(places, column, periods) for column in y.T]


def find_anomalies(x: Array, y: Array, calendar: Calendar) -> Anomalies:
    """In ascending, distinct x, and y as [points, realisations]."""
    is_outlier = np.zeros(len(x), bool)
    if len(x) < MIN_ROWS:
        return Anomalies(is_outlier)
    events = find_events(x, y) if calendar.axis.is_dates else ()
    if events:
        y = y - offset_levels(events, x)
    detectors = _detectors(x, y, calendar)
    for detector in detectors:
        is_outlier[detector.outliers()] = True
    if is_outlier.any():
        x, y = x[~is_outlier], y[~is_outlier]
        detectors = _detectors(x, y, calendar)
    jumps = [detector.shifts() for detector in detectors]
    shifts = tuple(
        Offset(SHIFT, float(x[row]), np.array([own.get(row, 0.0) for own in jumps]), 0.0)
        for row in sorted(set().union(*jumps))
    )
    return Anomalies(is_outlier, events, shifts)
