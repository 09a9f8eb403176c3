"""Bootstrap intervals."""

from collections.abc import Callable

import numpy as np

from workbench.support.arrays import Array


def bootstrap(
    statistic: Callable[..., Array], *samples: Array, resamples: int = 1000
) -> tuple[float, float, float]:
    """(value, low, high) at 95% of a function of the means of paired per-task `samples`."""
    table = np.stack(samples).astype(np.float64)
    n = table.shape[1]
    shares = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), resamples) / n
    low, high = np.percentile(statistic(*(table @ shares.T)), [2.5, 97.5])
    return float(statistic(*table.mean(1))), float(low), float(high)


def mean_interval(values: Array) -> tuple[float, float, float]:
    return bootstrap(lambda mean: mean, values)
