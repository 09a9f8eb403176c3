"""Probes for any model's activations: arrays in, results out.

torch loads only with a neural probe, and UMAP only when it is asked for.
"""

from typing import Any

from probes.geometry import PhaseInvariance, cka, distance_correlation, embed, phase_invariance
from probes.pooling import pool
from probes.ridge import RidgeProbe
from probes.scoring import Score, data_efficiency, evaluate, evaluate_with_controls
from probes.splits import Split, split_tasks

__all__ = [
    "AttentionProbe",
    "MLPProbe",
    "PhaseInvariance",
    "RidgeProbe",
    "Score",
    "Split",
    "cka",
    "data_efficiency",
    "distance_correlation",
    "embed",
    "evaluate",
    "evaluate_with_controls",
    "phase_invariance",
    "pool",
    "split_tasks",
]


def __getattr__(name: str) -> Any:
    if name in ("AttentionProbe", "MLPProbe"):
        from probes import neural

        return getattr(neural, name)
    raise AttributeError(f"module 'probes' has no attribute {name!r}")
