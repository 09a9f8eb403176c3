"""Bootstrap intervals, and the statistical constants that many layers share."""

from collections.abc import Callable

import numpy as np

from workbench.core.arrays import Array

NORMAL_95 = 1.96
"""Standard deviations on each side of a Gaussian's 95% interval."""
SMALLEST_SCALE = 1e-150
"""The deviation of constant values: safe to divide by, and its square is not yet zero."""
SMALLEST_DIVISOR = SMALLEST_SCALE**2
"""Stands in for a sum or a variance of zero, so that 0 / 0 is 0."""
_RESAMPLES = 1000
_ENDS = (2.5, 97.5)


def _shares(n: int, resamples: int) -> Array:
    """[resample, n]: the weight of each task."""
    return np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), resamples) / n


def bootstrap(
    statistic: Callable[..., Array], *samples: Array, resamples: int = _RESAMPLES
) -> tuple[float, float, float]:
    """(value, low, high) at 95% of a function of the means of paired per-task `samples`."""
    table = np.stack(samples).astype(np.float64)
    shares = _shares(table.shape[1], resamples)
    low, high = np.percentile(statistic(*(table @ shares.T)), _ENDS)
    return float(statistic(*table.mean(1))), float(low), float(high)


def ratio_intervals(numerators: Array, denominator: Array) -> Array:
    """[k, (value, low, high)] of a ratio of means, for each row of `numerators`, [k, n].

    A resample whose denominator is zero has no ratio, and is left out.
    """
    above, below = numerators.astype(np.float64), denominator.astype(np.float64)
    shares = _shares(len(below), _RESAMPLES)
    shares = shares[shares @ below != 0]
    low, high = np.percentile(above @ shares.T / (shares @ below), _ENDS, axis=1)
    return np.column_stack([above.mean(1) / below.mean(), low, high])


def mean_interval(values: Array) -> tuple[float, float, float]:
    return bootstrap(lambda mean: mean, values)
