"""Fixed poolings over points. The learned one is `probes.AttentionProbe`."""

import numpy as np

from probes.splits import Array

POOLINGS = ("mean", "max", "mean+std")


def pool(activations: Array, pooling: str = "mean") -> Array:
    """[tasks, points, ..., width] to [tasks, ..., width]; `mean+std` doubles the width."""
    if pooling not in POOLINGS:
        raise ValueError(f"Unknown pooling {pooling!r}. Valid: {', '.join(POOLINGS)}.")
    values = np.asarray(activations)
    if values.ndim < 3:
        raise ValueError(f"Pooling needs [tasks, points, width], not {list(values.shape)}.")
    values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    if pooling == "max":
        return values.max(1)
    mean = values.mean(1)
    if pooling == "mean":
        return mean
    centred = values - mean[:, None]
    variance = np.einsum("tp...,tp...->t...", centred, centred) / values.shape[1]
    return np.concatenate([mean, np.sqrt(variance)], axis=-1)
