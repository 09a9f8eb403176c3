"""Probes for any model's activations: arrays in, results out.

Names load on first use: torch only with a neural probe, and UMAP only when it is asked for.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from probes.geometry import PhaseInvariance, cka, distance_correlation, embed, phase_invariance
    from probes.neural import AttentionProbe, MLPProbe
    from probes.pooling import pool
    from probes.ridge import RidgeProbe
    from probes.scoring import (
        ClassScore,
        Score,
        data_efficiency,
        evaluate,
        evaluate_with_controls,
        transfer,
    )
    from probes.sparse import SparseAutoencoder
    from probes.splits import Split, split_tasks

__all__ = [
    "AttentionProbe",
    "ClassScore",
    "MLPProbe",
    "PhaseInvariance",
    "RidgeProbe",
    "Score",
    "SparseAutoencoder",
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
    "transfer",
]
_MODULES = ("pooling", "splits", "ridge", "scoring", "geometry", "neural", "sparse")


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in _MODULES:
            if found := getattr(import_module(f"probes.{module}"), name, None):
                return found
    raise AttributeError(f"module 'probes' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
