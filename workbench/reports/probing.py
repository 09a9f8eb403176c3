"""The released path of `workbench.probing.views`."""

from workbench.dashboard.views.probing import (
    by_layer,
    data_efficiency,
    pooling_ablation,
    predictions,
)

__all__ = ["by_layer", "data_efficiency", "pooling_ablation", "predictions"]
