"""The released path of `workbench.geometry.views`."""

from workbench.dashboard.views.geometry import (
    embeddings,
    layer_similarity,
    phase_invariance,
    task_signal,
)

__all__ = ["embeddings", "layer_similarity", "phase_invariance", "task_signal"]
