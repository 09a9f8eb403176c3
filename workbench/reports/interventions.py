"""The released path of `workbench.interventions.views`."""

from workbench.dashboard.views.interventions import (
    ablation,
    head_responses,
    lens,
    patching,
    steered_prediction,
    steered_spectrum,
    subspaces,
)

__all__ = [
    "ablation",
    "head_responses",
    "lens",
    "patching",
    "steered_prediction",
    "steered_spectrum",
    "subspaces",
]
