"""When a synthetic series is observed, and when it is asked about."""

import numpy as np

from workbench.core.arrays import Array
from workbench.kernels.families import Rng

MAX_STEPS = 601
"""Gaps never stretch a context beyond this."""
_SHORTEST_HORIZON = 12
_GAPPY_SHARE = 0.15
_MAX_MISSING = 0.8
"""For each point that is there."""


def horizon(n_steps: int) -> int:
    """How far forecasts reach after a context that is this many steps long, gaps included."""
    return max(_SHORTEST_HORIZON, n_steps // 2)


def _with_gaps(rng: Rng, n: int) -> Array:
    """The steps of n points. A few places share the missing ones, so some gaps are long."""
    n_missing = min(1 + int(_MAX_MISSING * n * rng.random() ** 3), max(MAX_STEPS - n, 0))
    places = rng.integers(1, n, size=rng.integers(1, n // 3 + 2))
    skipped = np.bincount(rng.choice(places, n_missing), minlength=n)
    return np.arange(n) + skipped.cumsum()


def stepped_grid(rng: Rng, n: int, n_query: int) -> Array:
    """A context from 0 to 1, then queries within its horizon, most of them near."""
    steps = _with_gaps(rng, n) if n > 1 and rng.random() < _GAPPY_SHARE else np.arange(n)
    shares = (np.arange(n_query) + rng.random(n_query)) / max(n_query, 1)
    ahead = 1 + np.floor(horizon(steps[-1] + 1) * shares**2)
    return np.concatenate([steps, steps[-1] + ahead]) / max(steps[-1], 1)
