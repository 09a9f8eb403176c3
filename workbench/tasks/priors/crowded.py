"""Crowded x, as real observations often have: skewed, tied, clumped, clustered or narrow."""

import numpy as np

from workbench.core.arrays import Array
from workbench.kernels.families import Rng
from workbench.tasks.registry import log_uniform

_NARROW_SHARE = 0.15


def _skewed(rng: Rng, n: int) -> Array:
    if rng.random() < 0.7:
        return rng.choice([-1, 1]) * rng.lognormal(0, rng.uniform(0.3, 1.8), n)
    return rng.standard_t(log_uniform(rng, (1.5, 20)), n)


def _tied(rng: Rng, n: int) -> Array:
    count = round(log_uniform(rng, (3, np.clip(n / 2, 6, 40))))
    levels = np.linspace(0, 1, count) if rng.random() < 0.6 else rng.random(count)
    return rng.choice(levels, n, p=rng.dirichlet(np.full(count, log_uniform(rng, (1, 100)))))


def _clumped(rng: Rng, n: int) -> Array:
    """Uniform, with one to three clumps."""
    centres = rng.random(rng.choice([1, 1, 2, 3]))
    clumps = rng.normal(rng.choice(centres, n), log_uniform(rng, (5e-4, 0.08)))
    return np.where(rng.random(n) < rng.uniform(0.15, 0.95), clumps, rng.random(n))


def _clustered(rng: Rng, n: int) -> Array:
    """Clusters with nothing between them, at random places or in regular seasons."""
    count = round(log_uniform(rng, (2, 16)))
    centres = np.arange(count) if rng.random() < 0.5 else count * rng.random(count)
    width = rng.uniform(0.03, 0.7)
    offsets = rng.random(n) if rng.random() < 0.6 else rng.normal(0, 0.25, n)
    return rng.choice(centres, n) + width * offsets


def crowded_grid(rng: Rng, n_context: int, n_query: int) -> Array:
    """The context and then the queries, on [0, 1]. Half the queries lie where the data do."""
    law = (_skewed, _tied, _clumped, _clustered, _clustered)[rng.integers(5)]
    points = law(rng, n_context + n_query)
    context = points[:n_context]
    points = ((points - context.min()) / (np.ptp(context) or 1)).clip(0, 1)
    if rng.random() < _NARROW_SHARE:
        if rng.random() < 0.5:
            points = rng.random(len(points))
        width = 0.0 if rng.random() < 0.1 else log_uniform(rng, (0.005, 0.5))
        points = rng.uniform(0, 1 - width) + width * points
    anywhere = n_query - n_query // 2
    points[len(points) - anywhere :] = rng.random(anywhere)
    return points
