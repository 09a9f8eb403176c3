"""Quick tests of where a model leaves a sinusoid unexplained, before any refit."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d

from workbench.discovery.sampling import FEWEST_CYCLES, Sampling
from workbench.discovery.series import Series
from workbench.discovery.structure import Structure
from workbench.gp.linear_time import Covariance
from workbench.support.arrays import Array

_CELLS_AT_ONCE = 4e6
_MOST_TEETH = 24
_MOST_COMBS = 20_000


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
    trials, count = [], series.z.shape[1]
    at_once = max(int(_CELLS_AT_ONCE / len(series.t)), 1)
    for start in range(0, len(frequencies), at_once):
        some = frequencies[start : start + at_once]
        turns = np.exp(2j * np.pi * np.outer(series.t, some)).view(float)
        white, waves = np.hsplit(covariance.whiten(np.hstack([series.z, turns])), [count])
        trials += [_trial(f, waves[:, 2 * i : 2 * i + 2], white) for i, f in enumerate(some)]
    return trials


def try_aliases(
    structure: Structure, index: int, series: Series, sampling: Sampling
) -> tuple[Trial, list[Trial]]:
    """A family's first line and its aliases, best first, each tried in the family's place."""
    frequency = structure.families[index].frequencies[0]
    rivals = np.abs(frequency + np.concatenate([-sampling.echoes, sampling.echoes]))
    rivals = rivals[(rivals > FEWEST_CYCLES) & (np.abs(rivals - frequency) > 0.5)]
    rivals = rivals[rivals < sampling.top] if sampling.on_grid else rivals
    covariance = structure.with_family(index, None).covariance(series)
    own, *trials = try_lines(covariance, series, np.array([frequency, *rivals]))
    return own, sorted(trials, key=lambda trial: -trial.gain)


def best_comb(frequencies: Array, power: Array, low: float, high: float, toll: float) -> Array:
    """The multiples of one frequency in [low, high] that together stand out the most.

    A spiky cycle spreads over many harmonics, none of which may be significant alone. `power` is
    a periodogram of unit mean, and each tooth pays `toll` nats.
    """
    step = frequencies[1] - frequencies[0]
    bases = np.concatenate([np.arange(0, 60, 0.03), 60 + step / 2 * np.arange(_MOST_COMBS)])
    bases = bases[(bases >= low) & (bases < min(high, frequencies[-1] / 2))]
    if not len(bases):
        return np.empty(0)
    power = power[: int(bases[-1] * _MOST_TEETH / step) + 2]
    nearby = maximum_filter1d(power, 3).clip(1)
    gains = np.append(nearby - 1 - np.log(nearby), 0).astype(np.float32)
    teeth = np.outer(bases, np.arange(1, _MOST_TEETH + 1))
    found = gains[np.rint((teeth - frequencies[0]) / step).astype(int).clip(0, len(power))]
    # No single strong line may carry a comb, and long combs have more ways to be lucky.
    totals = np.cumsum((found.clip(max=8) - toll).clip(-0.5), axis=1) - np.log(bases)[:, None]
    base, last = np.unravel_index(totals.argmax(), totals.shape)
    return teeth[base, : last + 1]
