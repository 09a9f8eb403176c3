"""Quick tests of where a model leaves a sinusoid unexplained, before any refit."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d

from workbench.core.arrays import Array
from workbench.kernels.linear_time import Covariance
from workbench.series.sampling import MIN_CYCLES, Sampling
from workbench.series.series import Series
from workbench.series.structure import Structure

_CELLS_AT_ONCE = 4e6
_MAX_HARMONICS = 24
_MAX_FUNDAMENTALS = 20_000
_SLOW_FUNDAMENTALS_END = 60
_SLOW_SPACING = 0.03
"""Slow fundamentals have many harmonics under Nyquist's limit, and so need a finer grid."""
_MAX_GAIN = 8
"""Nats from one harmonic, so that no single strong line carries a set."""
_MAX_LOSS = 0.5
"""Nats lost to an absent harmonic: a square wave lacks every other one."""


@dataclass(frozen=True)
class Trial:
    """A sharp line added to a model with everything else held fixed."""

    frequency: float
    weight: float
    gain: float


def _trial(frequency: float, waves: Array, white: Array) -> Trial:
    information, axes = np.linalg.eigh(waves.T @ waves)
    information = information.clip(1e-12)
    found = ((axes.T @ (waves.T @ white)) ** 2).mean(1)
    weight = max((found.sum() - information.sum()) / (information**2).sum(), 1e-12)
    spread = weight * information
    gain = 0.5 * white.shape[1] * (weight * found / (1 + spread) - np.log1p(spread)).sum()
    return Trial(float(frequency), weight, float(gain))


def try_lines(covariance: Covariance, series: Series, frequencies: Array) -> list[Trial]:
    """Each line's best variance and its gain, in closed form from the whitened sinusoids."""
    trials = []
    n_realisations = series.z.shape[1]
    at_once = max(int(_CELLS_AT_ONCE / len(series.t)), 1)
    for start in range(0, len(frequencies), at_once):
        some = frequencies[start : start + at_once]
        # A cosine's column and a sine's for each frequency.
        sinusoids = np.exp(2j * np.pi * np.outer(series.t, some)).view(float)
        whitened = covariance.whiten(np.hstack([series.z, sinusoids]))
        white, waves = np.hsplit(whitened, [n_realisations])
        trials += [_trial(f, waves[:, 2 * i : 2 * i + 2], white) for i, f in enumerate(some)]
    return trials


def try_aliases(
    structure: Structure, index: int, series: Series, sampling: Sampling
) -> tuple[Trial, list[Trial]]:
    """A family's first line and its aliases, best first, each tried in the family's place."""
    frequency = structure.families[index].frequencies[0]
    rivals = np.abs(frequency + np.concatenate([-sampling.window_peaks, sampling.window_peaks]))
    rivals = rivals[(rivals > MIN_CYCLES) & (np.abs(rivals - frequency) > 0.5)]
    rivals = rivals[rivals < sampling.top] if sampling.on_grid else rivals
    covariance = structure.with_family(index, None).covariance(series)
    own, *trials = try_lines(covariance, series, np.array([frequency, *rivals]))
    return own, sorted(trials, key=lambda trial: -trial.gain)


def best_harmonics(frequencies: Array, power: Array, low: float, high: float, cost: float) -> Array:
    """The multiples of one fundamental in [low, high] that together stand out the most.

    This is harmonic summing. A spiky cycle spreads over many harmonics, none of which may be
    significant alone. `power` is a periodogram of unit mean, and each harmonic pays `cost` nats.
    """
    step = frequencies[1] - frequencies[0]
    fast = _SLOW_FUNDAMENTALS_END + step / 2 * np.arange(_MAX_FUNDAMENTALS)
    fundamentals = np.concatenate([np.arange(0, _SLOW_FUNDAMENTALS_END, _SLOW_SPACING), fast])
    highest = min(high, frequencies[-1] / 2)
    fundamentals = fundamentals[(fundamentals >= low) & (fundamentals < highest)]
    if not len(fundamentals):
        return np.empty(0)
    power = power[: int(fundamentals[-1] * _MAX_HARMONICS / step) + 2]
    nearby = maximum_filter1d(power, 3).clip(1)
    gain_by_bin = np.append(nearby - 1 - np.log(nearby), 0).astype(np.float32)
    harmonics = np.outer(fundamentals, np.arange(1, _MAX_HARMONICS + 1))
    bins = np.rint((harmonics - frequencies[0]) / step).astype(int).clip(0, len(power))
    net_gains = (gain_by_bin[bins].clip(max=_MAX_GAIN) - cost).clip(-_MAX_LOSS)
    # The faster the fundamental, the more rivals it had to be lucky among.
    totals = np.cumsum(net_gains, axis=1) - np.log(fundamentals)[:, None]
    best, last = np.unravel_index(totals.argmax(), totals.shape)
    return harmonics[best, : last + 1]
