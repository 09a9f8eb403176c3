"""The true parameters of a synthetic series, and how they are drawn.

Sizes are in the logarithm of y, for one step. Trends are drawn by the year, so that a month's
differ from a year's as they do in life.
"""

from dataclasses import dataclass

import numpy as np

from workbench.kernels.families import Rng
from workbench.tasks.registry import Range, log_uniform

Periods = tuple[float, ...]


@dataclass(frozen=True)
class _Calendar:
    periods: Periods
    share: float
    """Of all series."""
    usual_length: int
    """In steps."""


_CALENDARS = [
    _Calendar((), share=0.17, usual_length=18),
    _Calendar((), share=0.15, usual_length=170),
    _Calendar((4,), share=0.18, usual_length=48),
    _Calendar((12,), share=0.30, usual_length=110),
    _Calendar((52.18,), share=0.035, usual_length=200),
    _Calendar((7, 365.25), share=0.08, usual_length=200),
    _Calendar((5, 260.89), share=0.015, usual_length=200),
    _Calendar((24, 168), share=0.05, usual_length=300),
    _Calendar((48, 336), share=0.01, usual_length=400),
]
_ODD_CALENDAR_SHARE = 0.04
_MISLEADING_CALENDAR_SHARE = 0.04
_OFF_CALENDAR_SHARE = 0.15
_YEAR_IN_STEPS = (4, 12, 52.18)
_LARGEST_PART = 0.8
"""The most that the noise, a season or a cycle may have as its standard deviation."""


@dataclass(frozen=True, kw_only=True)
class _Kind:
    """Medians for one kind of series. The sizes after `drift_std` are in volatilities."""

    volatility: float
    """Of a year's change."""
    drift: float
    drift_std: float
    slope: float
    level: float
    level_memory: float
    wandering_share: float
    noise: float
    season: float
    seasonal_share: float
    cycle: float
    cyclic_share: float


_KINDS = {
    # A total, such as a nation's output: smooth, with momentum.
    "total": _Kind(
        volatility=0.04,
        drift=0.04,
        drift_std=0.025,
        slope=0.45,
        level=0.75,
        level_memory=0.35,
        wandering_share=0.95,
        noise=0.1,
        season=0.3,
        seasonal_share=0.5,
        cycle=0.8,
        cyclic_share=0.4,
    ),
    # Sales or visits: noisy, and nearly always seasonal.
    "demand": _Kind(
        volatility=0.105,
        drift=0.052,
        drift_std=0.027,
        slope=0.12,
        level=0.65,
        level_memory=0.1,
        wandering_share=0.92,
        noise=0.45,
        season=1.55,
        seasonal_share=0.9,
        cycle=0.55,
        cyclic_share=0.25,
    ),
    # Anything else that is counted or measured, with any pace.
    "other": _Kind(
        volatility=0.08,
        drift=0.01,
        drift_std=0.03,
        slope=0.2,
        level=0.55,
        level_memory=0.1,
        wandering_share=0.72,
        noise=0.45,
        season=1.8,
        seasonal_share=0.8,
        cycle=1.5,
        cyclic_share=0.35,
    ),
    # An instrument's: clean cycles, and hardly a trend.
    "instrument": _Kind(
        volatility=0.01,
        drift=0.0,
        drift_std=0.005,
        slope=0.3,
        level=0.4,
        level_memory=0.3,
        wandering_share=0.6,
        noise=0.4,
        season=16,
        seasonal_share=0.85,
        cycle=12,
        cyclic_share=0.5,
    ),
}


@dataclass(frozen=True)
class SeriesLaw:
    told_period: float
    told_long_period: float
    """The calendar's, in steps, or zero. A season need not follow them."""
    drift: float
    slope_std: float
    slope_memory: float
    """The slope wanders about `drift`, and this is its correlation from step to step."""
    level_std: float
    level_memory: float
    """The correlation of one step's change of level with the next."""
    noise_std: float
    noise_memory: float
    period: float
    season_std: float
    long_period: float
    long_season_std: float
    harmonic_decay: float
    """Harmonic j is j to minus this power as large as the first."""
    season_drift: float
    cycle_period: float
    cycle_std: float
    cycle_memory: float
    power: float
    """Of the Box-Cox transform: 0 multiplies the parts, and 1 adds them."""


def _log_normal(rng: Rng, median: float, spread: float) -> float:
    return median * float(np.exp(spread * rng.standard_normal()))


def _sometimes(rng: Rng, share: float, value: float) -> float:
    return value if rng.random() < share else 0.0


def draw_calendar(rng: Rng, n_steps: int) -> Periods:
    if rng.random() < _ODD_CALENDAR_SHARE:
        period = round(log_uniform(rng, (2, max(n_steps / 2, 3))))
        return (period, period * int(rng.integers(3, 25))) if rng.random() < 0.4 else (period,)
    shares = np.array([calendar.share for calendar in _CALENDARS])
    lengths = np.array([calendar.usual_length for calendar in _CALENDARS])
    weights = shares * np.exp(-0.5 * (np.log(n_steps / lengths) / 0.8) ** 2)
    chosen = int(np.searchsorted(weights.cumsum(), rng.random() * weights.sum()))
    return _CALENDARS[chosen].periods


def _unknown_period(rng: Rng, n_steps: int) -> float:
    if rng.random() < 0.4:  # a calendar's, in a series that has lost its dates
        return float(rng.choice([p for p in (4, 7, 12, 12, 24, 52.18) if p <= max(n_steps / 2, 4)]))
    return log_uniform(rng, (2.2, max(n_steps / 1.8, 3)))


def _draw_kind(rng: Rng, is_economic: bool) -> _Kind:
    if is_economic:
        return _KINDS["total" if rng.random() < 0.45 else "demand"]
    return _KINDS["instrument" if rng.random() < 0.3 else "other"]


def _draw_trend(rng: Rng, kind: _Kind, volatility: float, years: float) -> dict[str, float]:
    drift = kind.drift + kind.drift_std * rng.standard_t(3)
    slope_std = _sometimes(rng, 0.65, volatility * _log_normal(rng, kind.slope, 0.7))
    level_std = _sometimes(
        rng, kind.wandering_share, volatility * _log_normal(rng, kind.level, 0.45)
    )
    level_memory = np.clip(rng.normal(kind.level_memory, 0.22), 0, 0.85)
    return {
        "drift": drift * years * (1.2 if years == 1 else 1.0),
        "slope_std": slope_std * years,
        "slope_memory": np.exp(-years / log_uniform(rng, (0.25, 7))),
        "level_std": level_std * years**0.5,
        "level_memory": level_memory,
    }


def _draw_seasons(
    rng: Rng, kind: _Kind, volatility: float, n_steps: int, calendar: Periods, is_yearly: bool
) -> dict[str, float]:
    period, long_period = (*calendar, 0.0, 0.0)[:2]
    share = kind.seasonal_share
    long_share = 0.6 if long_period else 0.0
    if not calendar or rng.random() < _MISLEADING_CALENDAR_SHARE:
        period, long_period = _unknown_period(rng, n_steps), _unknown_period(rng, n_steps)
        share, long_share = (0.04, 0.0) if is_yearly else (share, 0.25)
    if long_period and rng.random() < _OFF_CALENDAR_SHARE:  # such as the moon's
        long_period = _unknown_period(rng, n_steps)

    def draw_size(chance: float, median: float) -> float:
        size = min(volatility * _log_normal(rng, median, 0.85), _LARGEST_PART)
        return _sometimes(rng, chance, size)

    size = draw_size(share, kind.season)
    long_size = draw_size(long_share, 0.7 * kind.season)
    is_jagged = period in (*_YEAR_IN_STEPS, 5, 7) and rng.random() < 0.85
    return {
        "period": period if size else 0.0,
        "season_std": size,
        "long_period": long_period if long_size else 0.0,
        "long_season_std": long_size,
        "harmonic_decay": rng.uniform(0, 1.3) if is_jagged else log_uniform(rng, (0.3, 6)),
        "season_drift": _sometimes(rng, 0.85, _log_normal(rng, 0.085, 0.7)),
    }


def _draw_cycle(rng: Rng, size: float, periods: Range, longest_memory: float) -> dict[str, float]:
    """`longest_memory` is in cycles."""
    period = max(log_uniform(rng, periods), 3.0)
    remembered = log_uniform(rng, (0.3, longest_memory))
    return {
        "cycle_period": period if size else 0.0,
        "cycle_std": min(size, _LARGEST_PART),
        "cycle_memory": np.exp(-1 / (remembered * period)),
    }


def draw_law(rng: Rng, n_steps: int, calendar: Periods) -> SeriesLaw:
    told, told_long = (*calendar, 0.0, 0.0)[:2]
    is_yearly = not calendar and rng.random() < 1 / (1 + (n_steps / 60) ** 3)
    is_economic = is_yearly or (told in _YEAR_IN_STEPS and rng.random() < 0.9)
    years = 1 / (told or 1) if is_economic else log_uniform(rng, (0.05, 30)) / n_steps
    kind = _draw_kind(rng, is_economic)
    volatility = _log_normal(rng, kind.volatility * (1.25 if is_yearly else 1.0), 0.65)
    # A shorter step averages less, so it is noisier.
    noise = kind.noise * np.clip(1 / years, 1, 12) ** 0.36 * (0.7 if is_yearly else 1.0)
    cycle_std = _sometimes(rng, kind.cyclic_share, volatility * _log_normal(rng, kind.cycle, 0.7))
    if is_economic:
        cycle = _draw_cycle(rng, cycle_std, (3 / years, 12 / years), longest_memory=1.5)
    else:
        cycle = _draw_cycle(rng, cycle_std, (3, max(n_steps / 2, 4)), longest_memory=40)
    return SeriesLaw(
        told_period=told,
        told_long_period=told_long,
        noise_std=min(volatility * _log_normal(rng, noise, 0.75), _LARGEST_PART),
        noise_memory=_sometimes(rng, 0.5, rng.uniform(-0.1, 0.6 if is_economic else 0.92)),
        power=np.clip(rng.uniform(-0.2, 1.2), 0, 1),
        **_draw_trend(rng, kind, volatility, years),
        **_draw_seasons(rng, kind, volatility, n_steps, calendar, is_yearly),
        **cycle,
    )
