"""Hooks that erase a concept or steer along it. Use them in `with model.hooks([hook]):`.

Both are fitted on mean-pooled activations and are affine, so applying them at every point does
to the pooled activation just what was fitted.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.core.arrays import Array, as_finite
from workbench.core.errors import InputError

Hook = tuple[str, Callable[..., Tensor]]


def _checked(pooled: Any, concept: Any) -> tuple[Array, Array]:
    features, labels = as_finite(pooled, "pooled"), as_finite(concept, "concept")
    if features.ndim != 2 or labels.shape[:1] != features.shape[:1]:
        raise InputError(
            "pooled must be [tasks, width], with a concept for each task; they are "
            f"{list(features.shape)} and {list(labels.shape)}."
        )
    if not np.ptp(labels, axis=0).any():
        raise InputError("The concept is the same for every task, so it has no direction.")
    return features, labels


def erasure(hook_name: str, pooled: Array, concept: Array) -> Hook:
    """LEACE: the least change after which no linear probe can read `concept`."""
    from concept_erasure import LeaceEraser

    features, labels = _checked(pooled, concept)
    # Shrinkage and the default tolerance would leave the concept in low-variance directions,
    # where a probe on standardised features finds it.
    eraser = LeaceEraser.fit(
        torch.tensor(features),
        torch.tensor((labels - labels.mean(0)) / labels.std(0).max()),  # the tolerance is absolute
        shrinkage=False,
        constrain_cov_trace=False,
        svd_tol=1e-9,
    )

    def erase(activation: Tensor, hook: Any) -> Tensor:
        return eraser(activation.cpu().double()).to(activation)

    return hook_name, erase


def steering(hook_name: str, pooled: Array, concept: Array, amount: float) -> Hook:
    """Add the average change in the activation for a rise of `amount` in `concept`."""
    features, labels = _checked(pooled, concept)
    if labels.size != len(labels):
        raise InputError("steering follows one concept, with one number for each task.")
    centred = labels.ravel() - labels.mean()
    slope = centred @ (features - features.mean(0)) / (centred @ centred)
    step = torch.as_tensor(as_finite(amount, "amount") * slope)
    return hook_name, lambda activation, hook: activation + step.to(activation)
