"""Series that repeat: a motif of unrelated values, and a smooth season."""

from dataclasses import dataclass

import numpy as np

from workbench.core.arrays import Array
from workbench.kernels.families import Rng
from workbench.tasks.registry import Range, Signal, register_prior

PERIOD_SHARES = (0.13, 0.31)
"""Of the context: 33 to 79 steps of 256, which is more than two patches of a Chronos."""
MIN_PERIOD = 2


@dataclass(frozen=True)
class Repeating:
    """A function of x with a mean square of about one, which repeats after whole steps."""

    period: int
    numbers: Array
    """Standard normal. A motif's values, or the loads of a season's harmonics."""
    n_harmonics: int
    """Zero for a motif."""
    origin: float
    step: float

    def __call__(self, x: Array) -> Array:
        steps = (x - self.origin) / self.step
        if not self.n_harmonics:
            return self.numbers[steps.round().astype(int) % self.period]
        orders = np.arange(1, self.n_harmonics + 1)
        real, imaginary = self.numbers[: 2 * self.n_harmonics].reshape(2, -1) / orders
        angles = 2 * np.pi * np.outer(steps / self.period, orders)
        wave = np.cos(angles) @ real + np.sin(angles) @ imaginary
        return wave / np.sqrt((real**2 + imaginary**2).sum() / 2)


def _signal(
    rng: Rng, x: Array, periods: Range | None, n_harmonics: int, noise_std: float, unit: int = 1
) -> Signal:
    if x.ndim > 1:
        raise ValueError("it has one input")
    low, high = periods or np.multiply(PERIOD_SHARES, len(x))
    period = max(unit * int(rng.integers(round(low / unit), round(high / unit) + 1)), MIN_PERIOD)
    numbers = rng.standard_normal(max(len(x), period, 2 * n_harmonics))
    function = Repeating(period, numbers, n_harmonics, x.min(), np.ptp(x) / max(len(x) - 1, 1) or 1)
    return Signal({"period": period}, function, noise_std=noise_std)


@register_prior("motifs")
def motifs(
    rng: Rng, x: Array, periods: Range | None = None, multiple_of: int = 1, noise_std: float = 0.1
) -> Signal:
    """`period` random values, repeated. Only copying can continue it. Periods are in steps."""
    return _signal(rng, x, periods, 0, noise_std, multiple_of)


@register_prior("seasons")
def seasons(
    rng: Rng, x: Array, periods: Range | None = None, n_harmonics: int = 3, noise_std: float = 0.1
) -> Signal:
    """A smooth shape of a few harmonics, with the periods of `motifs`."""
    return _signal(rng, x, periods, max(n_harmonics, 1), noise_std)
