"""The released path of `workbench.sweeps.views`."""

from workbench.sweeps.views import PivotSpec, bars, pivot

__all__ = ["PivotSpec", "bars", "pivot"]
