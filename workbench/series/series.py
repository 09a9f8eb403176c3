"""A series made ready for the search: sorted, merged, free of wild points, in standard units."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

from workbench.core.arrays import Array
from workbench.core.errors import InputError

MIN_ROWS = 12
_RUN = 20
_SCALE_BOUNDS = (1e-140, 1e140)
"""Squares of these stay well within a float's range."""
CONSTANT_X = "x is constant, so there is nothing to find a period along."
_NEIGHBOURS = 5
_TYPICAL_STEP_QUANTILE = 0.85

# Outliers
_OUTLIER_STEPS = 4
"""How many usual steps from one row to the next make an outlier."""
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
_LASTING_SHARE = 0.7
"""Of the jump: how far the level must stay moved."""
_BURST_SHARE = 0.4
"""Of the jump: several steps this large beside it make a burst."""
_WIDEST_GAP = 3
"""In median steps of x. Across a wider gap, a jump is no surprise."""


@dataclass(frozen=True)
class Series:
    t: Array
    """Ascending and distinct, from −0.5 to 0.5."""
    z: Array
    """[points, realisations], standardised."""
    repeats: Array
    """The number of rows averaged into each point."""
    known_var: Array
    """The variance of the stated measurement errors."""

    def noise_var(self, row_noise_var: float) -> Array:
        return row_noise_var / self.repeats + self.known_var

    def take(self, kept: Array | slice) -> "Series":
        return Series(self.t[kept], self.z[kept], self.repeats[kept], self.known_var[kept])

    def thinned(self, most: int) -> "Series":
        """Half in runs, which show the noise, and half scattered, which show slow changes."""
        n = len(self.t)
        if n <= most:
            return self
        rng = np.random.default_rng(0)
        runs = rng.integers(n - _RUN, size=(most // 2 // _RUN, 1)) + np.arange(_RUN)
        kept = np.unique([0, n - 1, *runs.ravel(), *rng.choice(n, most // 2, replace=False)])
        return self.take(kept)


@dataclass(frozen=True)
class Units:
    """x = centre + span·t and y = level + scale·z."""

    centre: float
    span: float
    level: Array
    scale: float

    def to_t(self, x: Array) -> Array:
        # Rounding makes the search see the same numbers however x was shifted or scaled.
        return np.round((x - self.centre) / self.span, 13)


def _usual_step(steps: Array) -> float:
    return float(np.quantile(np.abs(steps), _TYPICAL_STEP_QUANTILE))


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


def find_outliers(y: Array) -> Array:
    """A mask of a few isolated wild points in [points, realisations], in x's order.

    Spikes that recur at equal distances are signal, and so are many.
    """
    wild = np.zeros(len(y), bool)
    for column in y.T:
        excess = np.abs(column - median_filter(column, _NEIGHBOURS, mode="mirror"))
        usual = _usual_step(np.diff(column))
        spikes = np.flatnonzero(excess > _OUTLIER_STEPS * usual)
        are_few = len(spikes) <= max(_ALWAYS_FEW, _FEW_SHARE * len(y))
        if usual and are_few and not _recur(spikes):
            wild[spikes] = True
    return wild


def _is_level_shift(column: Array, steps: Array, i: int) -> bool:
    """Whether step i lasts, and is no part of a burst."""
    after = np.median(column[i + 1 : i + 1 + _NEIGHBOURS])
    before = np.median(column[i + 1 - _NEIGHBOURS : i + 1])
    nearby = steps[i - _NEIGHBOURS : i + 1 + _NEIGHBOURS]
    is_alone = (np.abs(nearby) > _BURST_SHARE * abs(steps[i])).sum() <= 2
    return is_alone and (after - before) / steps[i] > _LASTING_SHARE


def find_level_shifts(x: Array, y: Array) -> Array:
    """The jump in [points, realisations] at each point; zero but at one or two lasting ones.

    Left in, one jump would pass for a rough background and drown weak peaks. More than two may be
    a square wave, so they stay.
    """
    jumps = np.zeros_like(y)
    is_close = np.diff(x) < _WIDEST_GAP * np.median(np.diff(x))
    for column, found in zip(y.T, jumps.T, strict=True):
        steps = np.diff(column) - np.median(np.diff(column))
        usual = _usual_step(steps)
        large = np.flatnonzero((np.abs(steps) > _SHIFT_STEPS * usual) & is_close)
        if not usual or len(large) > _MAX_SHIFTS:
            continue
        for i in large[(large >= _NEIGHBOURS) & (large < len(y) - 1 - _NEIGHBOURS)]:
            if _is_level_shift(column, steps, i):
                found[i + 1] = steps[i]
    return jumps


def standardise(x: Array, y: Array, error: Array) -> tuple[Series, Units]:
    """From rows sorted by x; y is [rows, realisations]. Rows that share an x are averaged."""
    span = float(x[-1] - x[0])
    if not span:
        raise InputError(CONSTANT_X)
    shifted = y - y[0]  # exact for a constant y, however large
    centred = shifted - shifted.mean(0)
    size = float(np.abs(centred).max())
    scale = size * float((centred / size).std()) if size else 0.0
    least, most = _SCALE_BOUNDS
    if not least < span < most or (size and not least < scale < most):
        raise InputError(
            "x and y must each vary on a scale between 1e-140 and 1e140; rescale them."
        )
    units = Units(float(x[0]) + span / 2, span, y[0] + shifted.mean(0), scale)
    t, first, repeats = np.unique(units.to_t(x), return_index=True, return_counts=True)
    z = np.add.reduceat(centred / (scale or 1), first) / repeats[:, None]
    known_var = np.add.reduceat((error / (scale or 1)) ** 2, first) / repeats**2
    return Series(t, z.round(11), repeats, known_var), units
