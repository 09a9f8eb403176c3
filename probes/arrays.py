"""The one gate for numbers that a user passes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def real_array(values: Any, name: str) -> NDArray[Any]:
    """float64, with NaN for each missing value: masked, None or pandas' NA."""
    if type(values) is np.ndarray and values.dtype == np.float64:
        return values
    try:
        array = _unwrapped(values)
        if array.dtype.kind not in "cmM":
            return array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError):
        pass
    else:
        if array.dtype.kind != "c":  # a cast would count nanoseconds
            raise ValueError(f"{name} holds dates or durations; give it as numbers, such as days.")
    raise ValueError(f"{name} must be a rectangular array of real numbers.")


def finite_array(values: Any, name: str) -> NDArray[Any]:
    array = real_array(values, name)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity, or a masked or missing value.")
    return array


def _unwrapped(values: Any) -> NDArray[Any]:
    """A plain array, in which only NaN marks what is missing."""
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        return (tensor if tensor.is_complex() else tensor.double()).numpy()
    if isinstance(values, list | tuple) and any(map(_may_hide_a_mask, values)):
        return np.asarray([_unwrapped(row) for row in values])
    if hasattr(values, "isna"):
        return _with_nan(np.asarray(values), np.asarray(values.isna()))
    if hasattr(values, "filled"):  # NumPy's masked arrays, and Astropy's
        return _with_nan(np.asarray(getattr(values, "unmasked", values)), np.asarray(values.mask))
    return np.asarray(values)


def _may_hide_a_mask(row: Any) -> bool:
    return not isinstance(row, float | int)


def _with_nan(array: NDArray[Any], missing: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind in "mM" or not missing.any():
        return array
    return np.where(missing, np.nan, array)
