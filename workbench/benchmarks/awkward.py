"""Seeded series of kinds that are common at work, and rare in forecasting competitions."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.kernels.families import Rng

WEEK = 7
HORIZON = 14
"""Days. Each series is daily, and ends with so many that are held out."""
Kind = Callable[[Rng], pd.Series]


def _days(rng: Rng, shortest: int, longest: int) -> pd.DatetimeIndex:
    start = pd.Timestamp("2018-01-01") + pd.Timedelta(days=rng.integers(1000))
    return pd.date_range(start, periods=rng.integers(shortest, longest) + HORIZON)


def _weekly(rng: Rng, count: int) -> Array:
    """A pattern of about unit size."""
    return np.resize(rng.normal(size=WEEK), count)


def _ordinary(rng: Rng, days: pd.DatetimeIndex) -> pd.Series:
    """A wandering level, a trend and a weekly pattern, with noise of standard deviation one."""
    count = len(days)
    level = rng.uniform(80, 200) + rng.normal(rng.normal(0, 0.02), 0.1, count).cumsum()
    season = rng.uniform(0, 5) * _weekly(rng, count)
    return pd.Series(level + season + rng.normal(size=count), days)


def _jump(rng: Rng) -> float:
    """Up or down, by 8 to 60 times the noise."""
    return float(rng.choice([-1, 1]) * np.exp(rng.uniform(np.log(8), np.log(60))))


def outliers(rng: Rng) -> pd.Series:
    """One wild value among the last four that are seen, and up to two more anywhere."""
    y = _ordinary(rng, _days(rng, 60, 300))
    seen = len(y) - HORIZON
    for row in (seen - rng.integers(1, 5), *rng.integers(seen, size=rng.integers(3))):
        y.iloc[row] += _jump(rng)
    return y


def late_shift(rng: Rng) -> pd.Series:
    """The level moves for good, 3 to 20 days before the forecast."""
    y = _ordinary(rng, _days(rng, 60, 300))
    y.iloc[-HORIZON - rng.integers(3, 21) :] += _jump(rng)
    return y


def intermittent(rng: Rng) -> pd.Series:
    """Orders on 10% to 60% of the days. In a third of the series, the weekday matters."""
    days = _days(rng, 60, 300)
    by_weekday = np.exp(rng.choice([0, 0, 0.7]) * _weekly(rng, len(days)))
    has_order = rng.random(len(days)) < rng.uniform(0.1, 0.6) * by_weekday / by_weekday.mean()
    sizes = 1 + rng.poisson(rng.uniform(2, 30) * rng.gamma(4, 1 / 4, len(days)))
    return pd.Series(has_order * sizes, days, float)


def leading_zeros(rng: Rng) -> pd.Series:
    """Counts with a weekly pattern, which begin 20 to 100 days before the forecast."""
    days = _days(rng, 200, 900)
    rate = rng.uniform(10, 100) * np.exp(rng.uniform(0, 0.3) * _weekly(rng, len(days)))
    rate[: -HORIZON - rng.integers(20, 101)] = 0
    return pd.Series(rng.poisson(rate), days, float)


def special_days(rng: Rng) -> pd.Series:
    """One day of each month stands out, and it is among those held out."""
    days = _days(rng, 180, 500)
    special = days[-rng.integers(1, HORIZON + 1)]
    is_special = days.is_month_end if special.day > 28 else days.day == special.day
    return _ordinary(rng, days) + _jump(rng) * is_special


KINDS: dict[str, Kind] = {
    "outliers": outliers,
    "late shifts": late_shift,
    "intermittent demand": intermittent,
    "leading zeros": leading_zeros,
    "special days": special_days,
}


def draw(kind: str, count: int, seed: int) -> list[pd.Series]:
    number = list(KINDS).index(kind)
    return [KINDS[kind](np.random.default_rng([seed, number, index])) for index in range(count)]
