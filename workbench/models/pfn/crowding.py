"""Telling when x is too unevenly spread for spectral attention.

Its patterns are not normalised, so where points pile up each layer overshoots, and the pass can
diverge. The limits lie a little below where `dva-spectral` starts to lose accuracy.
"""

import warnings

import numpy as np

from workbench.core.arrays import Array
from workbench.core.errors import InputWarning

_N_CELLS = 40
"""Across [-1, 1]; each is about one period of the stream's highest frequency."""
_MAX_PAIRS = 2.2
"""Of points that share a cell, as a multiple of what uniform x gives."""
_FULLEST_CELL = 0.09
"""As a share of the points."""
_CHANCE = 4
"""Standard deviations allowed on top of either, so that few random points are not crowded."""


def is_crowded(x: Array) -> Array:
    """For each of the windows x, [tasks, points] on [-1, 1]."""
    n_tasks, n_points = x.shape
    cells = ((x + 1) * (_N_CELLS - 1e-6) / 2 % _N_CELLS).astype(int)
    places = cells + _N_CELLS * np.arange(n_tasks)[:, None]
    counts = np.bincount(places.ravel(), minlength=_N_CELLS * n_tasks).reshape(n_tasks, -1)
    pairs = (counts * (counts - 1)).sum(1) / 2
    usual_pairs = n_points * (n_points - 1) / 2 / _N_CELLS
    most_pairs = _MAX_PAIRS * usual_pairs + _CHANCE * (usual_pairs**0.5 + 1)
    most_in_cell = _FULLEST_CELL * n_points + _CHANCE * max(n_points / _N_CELLS, 1) ** 0.5
    n_distinct = 1 + np.count_nonzero(np.diff(np.sort(x)), axis=1)
    has_few_values = n_distinct <= min(_N_CELLS, n_points / 2)
    return has_few_values | (pairs > most_pairs) | (counts.max(1) > most_in_cell)


def warn_if_crowded(x: Array, instead: str) -> None:
    if is_crowded(x).any():
        warnings.warn(
            "Many points of x are tied or crowded together, and spectral attention cannot be "
            f"trusted on such x. Use {instead} instead.",
            InputWarning,
            stacklevel=2,
        )
