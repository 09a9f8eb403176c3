"""The released path of `workbench.sweeps.views`."""

from workbench.dashboard.views.sweeps import PivotSpec, bars, pivot

__all__ = ["PivotSpec", "bars", "pivot"]
