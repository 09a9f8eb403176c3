"""Turning what users pass into checked float64 arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from probes.arrays import finite_array, real_array
from workbench.core.errors import InputError, as_input_errors

Array = NDArray[Any]


def as_floats(values: Any, name: str) -> Array:
    """A float64 array from a list, an array, a pandas object or a tensor on any device.

    A missing value (masked, None or pandas' NA) becomes NaN. Dates are refused, since they would
    become a count of nanoseconds.
    """
    with as_input_errors():
        return real_array(values, name)


def as_finite(values: Any, name: str) -> Array:
    with as_input_errors():
        return finite_array(values, name)


def as_points(x: Any) -> Array:
    """[points] or [points, n_inputs] to [points, n_inputs]."""
    array = np.atleast_1d(as_finite(x, "x"))
    if array.ndim > 2:
        raise InputError(f"x must be [points] or [points, n_inputs], not {list(array.shape)}.")
    return array[:, None] if array.ndim == 1 else array
