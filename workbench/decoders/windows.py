"""Checking a decoder's input, and bringing it onto the window [-1, 1] that the PFNs know."""

from typing import Any

import numpy as np

from workbench.core.arrays import Array, as_finite, as_points
from workbench.core.errors import InputError

MIN_POINTS = 12
MAX_POINTS_TO_FACTOR = 1000
"""Of several inputs, whose decoding factors a Gram matrix many times."""
_SHORTEST_UNSTRETCHED_SPAN = 1.2


def _require_enough(n_points: int) -> None:
    if n_points < MIN_POINTS:
        raise InputError(f"Decoding needs at least {MIN_POINTS} points, not {n_points}.")


def as_one_task(x: Any, y: Any) -> tuple[Array, Array]:
    """[points, n_inputs] and [M, points]."""
    values, points = np.atleast_2d(as_finite(y, "y")), as_finite(x, "x")
    if points.shape == values.shape and (points == points[0]).all():
        points = points[0]
    elif points.shape == values.shape and len(points) != values.shape[1]:
        raise InputError("Realisations must share one x.")
    points = as_points(points)
    if values.ndim != 2 or values.shape[1] != len(points) or not len(values):
        raise InputError(f"x has {len(points)} points, but y has shape {list(np.shape(y))}.")
    _require_enough(len(points))
    if not np.ptp(points, axis=0).any():
        raise InputError("x is constant.")
    return points, values


def as_many_tasks(x: Any, y: Any) -> tuple[Array, Array]:
    """[tasks, points] and [tasks, M, points]."""
    values, grids = as_finite(y, "y"), as_finite(x, "x")
    values = values[:, None] if values.ndim == 2 else values
    if values.ndim != 3 or not values.size:
        raise InputError(
            f"y must be [series, points] or [series, M, points], not {[*np.shape(y)]}."
        )
    if grids.shape not in (values.shape[2:], values.shape[::2]):
        raise InputError(f"x has shape {[*grids.shape]}, which does not fit y's {[*np.shape(y)]}.")
    _require_enough(values.shape[2])
    if not np.ptp(grids, axis=-1).all():
        raise InputError("x is constant.")
    return np.broadcast_to(grids, values.shape[::2]), values


def kept_points(x: Array, most: int) -> Array:
    """Indices along x's last axis: both ends, and a fixed random choice of the points between.

    Keeping every k-th point instead would fold fast cycles onto slow ones.
    """
    n_points = x.shape[-1]
    between = np.random.default_rng(0).choice(n_points - 2, most - 2, replace=False)
    ranks = np.concatenate([[0], np.sort(between) + 1, [n_points - 1]])
    return np.argsort(x, axis=-1, kind="stable")[..., ranks]


def thin(x: Array, y: Array, most: int) -> tuple[Array, Array]:
    """At most `most` of one task's points: x is [points, n_inputs], and y is [M, points]."""
    if len(x) <= most:
        return x, y
    kept = kept_points(x[:, 0], most)
    return x[kept], y[:, kept]


def onto_window(x: Array) -> tuple[Array, Array]:
    """Each grid of x, [..., points], on [-1, 1], and the factor that it was stretched by.

    A grid that already fills most of the window is left alone.
    """
    low, high = x.min(-1, keepdims=True), x.max(-1, keepdims=True)
    span = high - low
    fits = (low >= -1 - 1e-6) & (high <= 1 + 1e-6) & (span >= _SHORTEST_UNSTRETCHED_SPAN)
    return np.where(fits, x, 2 * (x - low) / span - 1), np.where(fits, 1.0, 2 / span)[..., 0]
