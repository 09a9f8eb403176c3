"""The even step that a series keeps to, or comes closest to."""

import numpy as np

from workbench.core.arrays import Array
from workbench.series.calendars.civil import SECONDS_A_DAY
from workbench.series.calendars.schedules import Even

_WOBBLE = 0.3
"""Of a step: rounding moves a row this far, and so do months of unequal length."""
_NEARLY_ALL = 0.95
_SINGLE_STEP = (0.6, 1.6)
"""Of a guess: the distances that count as one step."""
_MOSTLY = 0.7
_JITTER_RATIO = 100
"""A step of so many seconds, or milliseconds, is rounded to whole ones."""
_EXACT = 1e-6
_NEARLY_EXACT = 0.02
_MAX_DECIMALS = 9
_RECENT = 24
_CLOCK_UNITS = (SECONDS_A_DAY, 3600, 60, 1, 1e-3)


def _regular_step(x: Array) -> float | None:
    """The step of which nearly all distances are multiples."""
    distances = np.diff(x)
    shortest, longest = _SINGLE_STEP
    for guess in (np.median(distances), np.quantile(distances, 0.05, method="lower")):
        single = distances[(distances > shortest * guess) & (distances < longest * guess)]
        if not len(single):
            continue
        counts = np.rint(distances / single.mean())
        fits = (np.abs(distances / single.mean() - counts) < _WOBBLE) & (counts > 0)
        if fits.mean() >= _NEARLY_ALL:
            is_exact = np.ptp(single) < _EXACT * guess
            return float(single.mean() if is_exact else distances[fits].sum() / counts[fits].sum())
    return None


def _decimals(x: Array) -> int | None:
    """The fewest with which the numbers could have been written."""
    recent = x[-1000:]
    slack = 4 * np.spacing(np.abs(recent).max())
    for decimals in range(_MAX_DECIMALS + 1):
        if np.abs(recent.round(decimals) - recent).max() <= slack < 10.0**-decimals / 100:
            return decimals
    return None


def even_numbers(x: Array) -> Even:
    step, decimals = _regular_step(x), _decimals(x)
    if step is None:
        median = float(np.quantile(np.diff(x), 0.5, method="lower"))
        near = np.diff(x)[np.abs(np.diff(x) / median - 1) < _WOBBLE]
        is_monthly = len(near) > _MOSTLY * len(x) and abs(12 * near.mean() - 1) < _NEARLY_EXACT
        if is_monthly and decimals is not None:  # decimal years, with some rows out of step
            return Even(1 / 12, x[-1], max(decimals, 4))
        return Even(median, x[-1], decimals)
    counts = np.diff(x) / step
    if np.abs(counts - np.rint(counts)).max() < _EXACT:
        return Even(step if decimals is None else round(step, decimals), x[-1], decimals)
    # Rounded decimal years wobble about twelfths, or some other whole fraction.
    drift = abs(step * round(1 / step) - 1) * np.ptp(x)
    if step < 1 and drift <= _WOBBLE * step:
        step = 1 / round(1 / step)
    behind = x[-_RECENT:] - x[-1]
    origin = x[-1] + np.mean(behind - step * np.rint(behind / step))
    if decimals is not None:
        decimals = max(decimals, int(np.ceil(-np.log10(step))) + 2)
    return Even(step, float(origin), decimals)


def even_dates(x: Array) -> Even:
    """In whole days, hours, minutes or seconds, if the series itself moves in those."""
    distances = np.round(np.diff(x) * SECONDS_A_DAY, 3)
    usual = _regular_step(x)
    seconds = (usual or np.median(np.diff(x))) * SECONDS_A_DAY
    for unit in _CLOCK_UNITS:
        moves_in_unit = (distances % unit == 0).mean() >= _NEARLY_ALL
        is_jitter = unit <= 1 and seconds >= _JITTER_RATIO * unit
        if moves_in_unit or is_jitter:
            seconds = max(round(seconds / unit), 1) * unit
            break
    step = seconds / SECONDS_A_DAY
    # The last row may be a day early for a holiday; the rows before it show the rhythm.
    behind = x[-_RECENT:] - x[-1]
    slips = behind - step * np.rint(behind / step)
    slip = np.quantile(slips, 0.5, method="lower")
    is_agreed = usual and np.isclose(slips, slip, rtol=0, atol=1e-3 * step).mean() > _MOSTLY
    return Even(step, float(x[-1] + slip if is_agreed else x[-1]))
