"""Telling variation from rounding, so that standardising never turns rounding into a feature.

A constant that was computed in single precision differs in its last digits from task to task.
Divided by its own deviation, that noise would be as large as any real feature.
"""

from typing import NamedTuple

import numpy as np

from probes.arrays import Array


class _Rounding(NamedTuple):
    """How far rounding alone may move a value from the middle of its column's range."""

    relative: float
    """As a share of the value."""
    of_terms: float
    """As a share of the terms that it was summed from, which counts for a value near zero."""


_DOUBLE, _SINGLE = _Rounding(1e-14, 0.0), _Rounding(1e-5, 1e-5)
_HALF, _BFLOAT = _Rounding(2e-3, 1e-4), _Rounding(1.6e-2, 1e-3)
_UNUSED_BITS = ((_HALF, 0x1FFF), (_BFLOAT, 0xFFFF))
"""The last bits of a single-precision number, which each coarser format leaves at zero."""
_N_SAMPLED_ROWS = 256


def _rounding(values: Array) -> Array:
    """[column, (relative, of_terms)], of the coarsest format that holds each column exactly.

    The values tell it, since the dtype is lost in any cast or concatenation.
    """
    sample = values[:: len(values) // _N_SAMPLED_ROWS + 1]
    with np.errstate(over="ignore"):
        single = sample.astype(np.float32)
    is_rounded = (sample != sample.round()).any(0)  # whole numbers are exact in any format
    is_single = is_rounded & (single == sample).all(0)
    used_bits = np.bitwise_or.reduce(single.view(np.uint32), axis=0)
    rounding = np.where(is_single[:, None], _SINGLE, _DOUBLE)
    for coarser, unused in _UNUSED_BITS:
        rounding[is_single & (used_bits & unused == 0)] = coarser
    return rounding


def _term_size(values: Array) -> float:
    """A network's numbers are of about unit size, unless all of them are smaller."""
    return min(float(np.abs(values).max(initial=0)), 1.0)


def varies(values: Array) -> Array:
    """Which columns of [rows, columns] differ by more than rounding."""
    low, high = values.min(0).astype(float), values.max(0).astype(float)
    size = np.maximum(-low, high)
    relative, of_terms = _rounding(values).T
    return high / 2 - low / 2 > np.maximum(relative * size, of_terms * _term_size(size))


def without_rounding(values: Array) -> Array:
    """[rows, columns], with each column that only rounding moves made constant."""
    return np.where(varies(values), values, values[0])


def mean_and_scale(values: Array) -> tuple[Array, Array]:
    """To standardise [rows, columns] by. A column that only rounding moves is not scaled up."""
    mean, std = values.mean(0, dtype=np.float64), values.std(0, dtype=np.float64)
    is_scaled = varies(values) & (std > 0)
    return mean, np.where(is_scaled, std, np.maximum(np.abs(mean), _term_size(values) or 1.0))
