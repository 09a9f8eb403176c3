"""Hooks that erase a concept or steer along it. Use them in `with model.hooks([hook]):`.

Both are fitted on mean-pooled activations and are affine, so applying them at every point does
to the pooled activation just what was fitted.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.support.arrays import Array

Hook = tuple[str, Callable[..., Tensor]]


def erasure(hook_name: str, pooled: Array, concept: Array) -> Hook:
    """LEACE: the least change after which no linear probe can read `concept`."""
    from concept_erasure import LeaceEraser

    features = torch.tensor(np.asarray(pooled), dtype=torch.float64)
    # Shrinkage and the default tolerance would leave the concept in low-variance directions,
    # where a probe on standardised features finds it.
    eraser = LeaceEraser.fit(
        features,
        torch.tensor(concept, dtype=torch.float64),
        shrinkage=False,
        constrain_cov_trace=False,
        svd_tol=1e-9,
    )

    def erase(activation: Tensor, hook: Any) -> Tensor:
        return eraser(activation.double().cpu()).to(activation)

    return hook_name, erase


def steering(hook_name: str, pooled: Array, concept: Array, amount: float) -> Hook:
    """Add the average change in the activation for a rise of `amount` in `concept`."""
    centred = concept - concept.mean()
    step = torch.as_tensor(amount * (centred @ pooled) / (centred @ centred))
    return hook_name, lambda activation, hook: activation + step.to(activation)
