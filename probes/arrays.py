"""The one gate for numbers that a user passes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_COMPLEX, _TIMES = "c", "mM"
"""NumPy's codes for these kinds of array."""


def plain_array(values: Any) -> Array:
    """An array of the same precision, in which only NaN marks what is masked or missing."""
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        is_half = tensor.is_floating_point() and tensor.element_size() < 4  # NumPy lacks bfloat16
        return (tensor.float() if is_half else tensor).numpy()
    if isinstance(values, list | tuple) and any(map(_is_array_like, set(map(type, values)))):
        return np.asarray([plain_array(row) for row in values])
    if hasattr(values, "isna"):
        return _with_nan(np.asarray(values), np.asarray(values.isna()))
    if hasattr(values, "filled"):  # NumPy's masked arrays, and Astropy's
        return _with_nan(np.asarray(getattr(values, "unmasked", values)), np.asarray(values.mask))
    return np.asarray(values)


def _is_array_like(kind: type) -> bool:
    return hasattr(kind, "__len__") and not issubclass(kind, str | bytes)


def _with_nan(array: Array, missing: Array) -> Array:
    if not missing.any():
        return array
    gap = np.array("NaT", array.dtype) if array.dtype.kind in _TIMES else np.nan
    return np.where(missing, gap, array)


def without_mask(values: Any) -> Any:
    """For scikit-learn's validation, which sees NaN and a frame's column names, but no mask."""
    may_hide_one = hasattr(values, "filled") or isinstance(values, list | tuple)
    return plain_array(values) if may_hide_one else values


def real_array(values: Any, name: str) -> Array:
    """float64, with NaN for each missing value: masked, None or pandas' NA."""
    if type(values) is np.ndarray and values.dtype == np.float64:
        return _forwards(values)
    not_real = f"{name} must be a rectangular array of real numbers."
    try:
        array = plain_array(values)
        if array.dtype.kind not in _COMPLEX + _TIMES:
            return _forwards(array.astype(np.float64, copy=False))
    except (TypeError, ValueError, OverflowError):
        raise ValueError(not_real) from None
    if array.dtype.kind in _TIMES:  # a cast would count nanoseconds
        raise ValueError(f"{name} holds dates or durations; give it as numbers, such as days.")
    raise ValueError(not_real)


def _forwards(array: Array) -> Array:
    """Torch refuses a reversed view, such as `values[::-1]`."""
    return array.copy() if min(array.strides, default=0) < 0 else array


def finite_array(values: Any, name: str) -> Array:
    array = real_array(values, name)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity, or a masked or missing value.")
    return array
