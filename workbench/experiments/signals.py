"""The released path of `workbench.explore.signals`."""

from workbench.dashboard.views.signals import SignalSpec

__all__ = ["SignalSpec"]
