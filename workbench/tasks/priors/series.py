"""The series prior: levels, trends, seasons, cycles, shifts, outliers, counts and growth."""

from collections.abc import Sequence

import numpy as np

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.kernels.families import Rng
from workbench.tasks.priors.series_grid import horizon
from workbench.tasks.priors.series_laws import SeriesLaw, draw_calendar, draw_law
from workbench.tasks.registry import Signal, log_uniform, register_prior

TOLD = ("told_period", "told_long_period")
"""The params that a model may be told."""
MAX_HARMONICS = 12
_WEEK_AND_DAY = (7, 24, 48)
"""In steps: a shop is closed for a part of these."""
_SHARES = {
    "changing variance": 0.6,
    "heavy tails": 0.6,
    "outliers": 0.25,
    "shifts": 0.2,
    "bends": 0.2,
    "crosses zero": 0.13,
    "counts": 0.06,
    "peaked season": 0.25,
    "closes": 0.12,
}


def _has(rng: Rng, trait: str) -> bool:
    return rng.random() < _SHARES[trait]


def _ar1(shocks: Array, memory: complex) -> Array:
    """An AR(1) process as large as its shocks, from its first step on."""
    from scipy.signal import lfilter  # slow to import, and most commands draw no such series

    renewed = (1 - abs(memory) ** 2) ** 0.5 * shocks
    renewed[..., 0] = shocks[..., 0]
    return lfilter([1], [1, -memory], renewed)


def _complex_normal(rng: Rng, *shape: int) -> Array:
    return rng.standard_normal((*shape, 2)).view(complex)[..., 0]


def harmonic_sizes(period: float, decay: float) -> Array:
    """Each harmonic's usual share of a season's standard deviation."""
    sizes = np.arange(1.0, min(int(period / 2), MAX_HARMONICS) + 1) ** -decay
    return sizes / np.linalg.norm(sizes)


def _season(rng: Rng, law: SeriesLaw, period: float, length: int) -> Array:
    """Of about unit size. Its shape and its size wander from one period to the next."""
    sizes = harmonic_sizes(period, law.harmonic_decay)
    numbers = np.arange(1, len(sizes) + 1)[:, None]
    start = _complex_normal(rng, len(sizes), 1)
    if _has(rng, "peaked season"):  # harmonics in phase make one sharp peak or dip
        start = np.abs(start) * np.exp(2j * np.pi * rng.random() * numbers) * rng.choice([1, 1, -1])
    pace = law.season_drift / period**0.5
    wander = 0.7 * pace * _complex_normal(rng, len(sizes), length).cumsum(1)
    waves = (start + wander) * np.exp(2j * np.pi * numbers * np.arange(length) / period)
    return sizes @ waves.real * np.exp(0.7 * pace * rng.standard_normal(length).cumsum())


def _shocks(rng: Rng, length: int) -> Array:
    """[3, length], for the slope, the level and the noise."""
    if _has(rng, "heavy tails"):
        freedom = rng.uniform(2.8, 8)
        shocks = 0.85 * rng.standard_t(freedom, (3, length))
    else:
        shocks = rng.standard_normal((3, length))
    if _has(rng, "changing variance"):
        log_size = rng.uniform(0.2, 0.9) * rng.standard_normal(length).cumsum() / length**0.5
        log_size += rng.normal(0, 0.4) * np.linspace(0, 1, length)
        shocks *= np.exp(log_size - log_size.mean())
    return shocks


def _rare(rng: Rng, length: int, expected: float) -> Array:
    """Zero but for about `expected` heavy-tailed jumps."""
    return (rng.random(length) < expected / length) * rng.standard_t(5, length)


def _latent(rng: Rng, law: SeriesLaw, length: int) -> Array:
    """The sum of the parts."""
    to_slope, to_level, to_noise = _shocks(rng, length)
    step_std = np.hypot(law.level_std, law.noise_std)
    fading = np.exp(rng.normal(0.5, 0.6) * np.linspace(0.35, -0.65, length))  # growth slows
    slope = law.drift * fading + law.slope_std * _ar1(to_slope, law.slope_memory)
    if _has(rng, "bends"):
        slope += (0.5 * abs(law.drift) + law.slope_std) * _rare(rng, length, 1.5).cumsum()
    changes = slope + law.level_std * _ar1(to_level, law.level_memory)
    if _has(rng, "shifts"):
        changes += 4 * step_std * _rare(rng, length, 1.5)
    path = changes.cumsum() + law.noise_std * _ar1(to_noise, law.noise_memory)
    if _has(rng, "outliers"):
        path += 3.5 * step_std * _rare(rng, length, 1 + 0.015 * length)
    for period, size in ((law.period, law.season_std), (law.long_period, law.long_season_std)):
        if size:
            path += size * _season(rng, law, period, length)
    if law.cycle_std:
        turn = law.cycle_memory * np.exp(2j * np.pi / law.cycle_period)
        path += law.cycle_std * _ar1(_complex_normal(rng, length), turn).real
    return path


def _observed(rng: Rng, law: SeriesLaw, path: Array, n_steps: int) -> Array:
    path = path - path[:n_steps].mean()
    if _has(rng, "crosses zero"):
        return path + path[:n_steps].std() * rng.normal(0, 0.8)
    power = max(law.power, 0.01)
    # A soft floor keeps an additive series from falling through zero.
    values = (np.logaddexp(0, 8 * (1 + power * path.clip(-12, 12))) / 8) ** (1 / power)
    if _has(rng, "counts"):
        rate = log_uniform(rng, (0.4, 200)) * values / values[:n_steps].mean()
        counts = rng.poisson(rate.clip(max=1e12)).astype(float)
        values = counts if np.ptp(counts[:n_steps]) else values
    if law.period in _WEEK_AND_DAY and n_steps >= 2 * law.period and _has(rng, "closes"):
        phase = (np.arange(len(values)) + rng.integers(int(law.period))) % law.period
        while_open = values * (phase >= rng.integers(1, int(law.period) // 3 + 1))
        values = while_open if np.ptp(while_open[:n_steps]) else values
    return values


@register_prior("series")
def series(rng: Rng, x: Array, periods: Sequence[float] | None = None) -> Signal:
    """What `dva-series` learns from; use it with `spacing="steps"`. The noise is in the function.

    `periods` fixes the calendar, in steps. `frequency` is the season's in Hz, or zero.
    """
    start, span = x.min(), np.ptp(x)
    if not span:
        raise InputError("The series prior needs two or more context points.")
    step = np.median(np.diff(np.sort(x)))
    if not step:
        raise InputError("The series prior needs steps in x, but most points share their x.")
    last_step = max(round(span / step), 1)
    n_steps = last_step + 1
    calendar = draw_calendar(rng, n_steps) if periods is None else tuple(periods)
    law = draw_law(rng, n_steps, calendar)
    length = n_steps + horizon(n_steps)
    values = _observed(rng, law, _latent(rng, law, length), n_steps)
    params = {
        **vars(law),
        "frequency": last_step / span / law.period if law.period else 0.0,
        "log10_noise_std": np.log10(law.noise_std),
    }
    times = start + span * np.arange(length) / last_step
    return Signal(params, function=lambda at: np.interp(at, times, values))
