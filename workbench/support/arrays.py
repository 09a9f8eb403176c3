"""Turning what users pass into checked float64 arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.support.errors import InputError

Array = NDArray[Any]


def as_floats(values: Any, name: str) -> Array:
    """A float64 array from a list, an array, a pandas object or a tensor on any device."""
    if type(values) is np.ndarray and values.dtype == np.float64:
        return values
    if hasattr(values, "detach"):
        values = values.detach().cpu().double().numpy()
    try:
        if not np.iscomplexobj(values):
            return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} must be a rectangular array of real numbers.")


def as_finite(values: Any, name: str) -> Array:
    array = as_floats(values, name)
    if not np.isfinite(array).all():
        raise InputError(f"{name} contains NaN or infinity.")
    return array


def as_points(x: Any) -> Array:
    """[points] or [points, n_inputs] to [points, n_inputs]."""
    array = np.atleast_1d(as_finite(x, "x"))
    if array.ndim > 2:
        raise InputError(f"x must be [points] or [points, n_inputs], not {list(array.shape)}.")
    return array[:, None] if array.ndim == 1 else array
