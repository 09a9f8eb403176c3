"""Fixed poolings over points. The learned one is `probes.AttentionProbe`."""

import warnings

import numpy as np

from probes.arrays import Array, plain_array

POOLINGS = ("mean", "max", "mean+std")


def pool(activations: Array, pooling: str = "mean") -> Array:
    """[tasks, points, ..., width] to [tasks, ..., width]; `mean+std` doubles the width."""
    if pooling not in POOLINGS:
        raise ValueError(f"Unknown pooling {pooling!r}. Valid: {', '.join(POOLINGS)}.")
    values = plain_array(activations)
    if values.ndim < 3:
        raise ValueError(f"Pooling needs [tasks, points, width], not {list(values.shape)}.")
    precision = np.promote_types(values.dtype, np.float32) if values.dtype.kind == "f" else float
    pooled = _pooled(values.astype(precision, copy=False), pooling)
    if np.isnan(pooled).any():
        warnings.warn("Activations with NaN or a masked value pool to NaN.", stacklevel=2)
    return pooled


def _pooled(values: Array, pooling: str) -> Array:
    if pooling == "max":
        return values.max(1)
    mean = values.mean(1)
    if pooling == "mean":
        return mean
    centred = values - mean[:, None]
    variance = np.einsum("tp...,tp...->t...", centred, centred) / values.shape[1]
    return np.concatenate([mean, np.sqrt(variance)], axis=-1)
