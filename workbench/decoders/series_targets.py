"""The truth that the series decoder learns: where a task's peaks are, and its spectrum."""

from dataclasses import fields

import numpy as np

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.tasks import Batch
from workbench.tasks.priors.series import harmonic_sizes
from workbench.tasks.priors.series_laws import SeriesLaw

_STRONG_HARMONIC = 0.25
"""Of the season's standard deviation."""
_MIN_CYCLES_REMEMBERED = 1.0


def _remembering(cycles: Array, memory: complex) -> Array:
    """The two-sided density of an AR(1) process of unit variance."""
    return (1 - abs(memory) ** 2) / np.abs(1 - memory * np.exp(-2j * np.pi * cycles)) ** 2


def _lines(law: SeriesLaw) -> list[tuple[float, float, float]]:
    """Each harmonic's cycles a step, its season's deviation, and its own share of that."""
    return [
        (number / period, size, share)
        for period, size in ((law.period, law.season_std), (law.long_period, law.long_season_std))
        if size
        for number, share in enumerate(harmonic_sizes(period, law.harmonic_decay), 1)
    ]


def true_density(law: SeriesLaw, cycles: Array, n_steps: int) -> Array:
    """Two-sided, at positive `cycles` a step. A line is as wide as the context resolves."""
    changes = law.slope_std**2 * _remembering(cycles, law.slope_memory)
    changes += law.level_std**2 * _remembering(cycles, law.level_memory)
    density = changes / (2 * np.sin(np.pi * cycles)) ** 2
    density += law.noise_std**2 * _remembering(cycles, law.noise_memory)
    if law.cycle_std:
        turn = law.cycle_memory * np.exp(2j * np.pi / law.cycle_period)
        density += law.cycle_std**2 * (_remembering(cycles, turn) + _remembering(-cycles, turn)) / 2
    width = 0.5 / n_steps
    for centre, size, share in _lines(law):
        line = np.exp(-0.5 * ((cycles - centre) / width) ** 2) / (width * np.sqrt(2 * np.pi))
        density += (size * share) ** 2 * line / 2
    return density


def true_peaks(law: SeriesLaw) -> list[float]:
    """In cycles a step."""
    peaks = [centre for centre, _, share in _lines(law) if share >= _STRONG_HARMONIC]
    if law.cycle_std:
        decay_a_cycle = -np.log(law.cycle_memory) * law.cycle_period
        if decay_a_cycle < 1 / _MIN_CYCLES_REMEMBERED:
            peaks.append(1 / law.cycle_period)
    return peaks


def row_targets(batch: Batch, hertz: Array) -> Array:
    """[task, row, 2]: each peak, shared between its two nearest rows, and the log density."""
    names = [field.name for field in fields(SeriesLaw)]
    if not set(names) <= batch.params.keys():
        raise InputError("The series decoder learns from the series prior.")
    targets = np.zeros((len(batch.y), len(hertz), 2), np.float32)
    for task, x in enumerate(batch.x):
        law = SeriesLaw(**{name: batch.params[name][task] for name in names})
        last_step = round(np.ptp(x) / np.diff(x).min())
        cycles = 2 * hertz / last_step
        distances = np.abs(cycles[:, None] - true_peaks(law)) / cycles[1]
        targets[task, :, 0] = (1 - distances).clip(0).sum(1).clip(max=1)
        resolved = cycles.clip(cycles[1], 0.5)
        targets[task, :, 1] = np.log(true_density(law, resolved, last_step + 1))
    return targets
