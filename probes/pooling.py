"""Fixed poolings over points. The learned one is `probes.AttentionProbe`."""

import numpy as np

from probes.arrays import Array, plain_array

POOLINGS = ("mean", "max", "mean+std")
_HALF_STEPS = {"float16": 2.0**-10, "bfloat16": 2.0**-7}
"""The largest gap between two neighbouring numbers, as a share of them."""


def pool(activations: Array, pooling: str = "mean") -> Array:
    """[tasks, points, ..., width] to [tasks, ..., width]; `mean+std` doubles the width."""
    if pooling not in POOLINGS:
        raise ValueError(f"Unknown pooling {pooling!r}. Valid: {', '.join(POOLINGS)}.")
    values = plain_array(activations)
    if values.ndim < 3:
        raise ValueError(f"Pooling needs [tasks, points, width], not {list(values.shape)}.")
    precision = np.promote_types(values.dtype, np.float32) if values.dtype.kind == "f" else float
    values = values.astype(precision, copy=False)
    with np.errstate(invalid="ignore"):
        pooled = _pooled(values, pooling)
    if not np.isfinite(pooled).all():
        raise ValueError("The activations contain NaN or infinity, or a masked or missing value.")
    dtype = str(getattr(activations, "dtype", "")).removeprefix("torch.")
    if dtype in _HALF_STEPS and pooling != "max":
        return _without_rounding(pooled, values, _HALF_STEPS[dtype])
    return pooled


def _without_rounding(pooled: Array, values: Array, step: float) -> Array:
    """A constant that differs between tasks by its points' rounding alone becomes exact.

    A mean has more digits than its points, so no probe could tell afterwards.
    """
    rounding = step * np.sqrt(np.square(values).mean((0, 1)) / values.shape[1])
    rounding = np.tile(rounding, pooled.shape[-1] // values.shape[-1])
    return np.where(pooled.std(0) > rounding, pooled, pooled.mean(0))


def _pooled(values: Array, pooling: str) -> Array:
    if pooling == "max":
        return values.max(1)
    mean = values.mean(1)
    if pooling == "mean":
        return mean
    centred = values - mean[:, None]
    variance = np.einsum("tp...,tp...->t...", centred, centred) / values.shape[1]
    return np.concatenate([mean, np.sqrt(variance)], axis=-1)
