"""The released path of `workbench.discovery.views`."""

from workbench.discovery.views import SeriesSpec, Upload, findings, preview, section

__all__ = ["SeriesSpec", "Upload", "findings", "preview", "section"]
