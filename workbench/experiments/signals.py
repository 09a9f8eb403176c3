"""The released path of `workbench.explore.signals`."""

from workbench.explore.signals import SignalSpec

__all__ = ["SignalSpec"]
