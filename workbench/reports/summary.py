"""The released path of `workbench.plotting.summary`."""

from workbench.core.plotting.summary import Summary

__all__ = ["Summary"]
