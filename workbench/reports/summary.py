"""The released path of `workbench.plotting.summary`."""

from workbench.plotting.summary import Summary

__all__ = ["Summary"]
