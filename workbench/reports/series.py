"""The released path of `workbench.discovery.views`."""

from workbench.dashboard.views.series import SeriesSpec, findings, preview, section
from workbench.series.files import Upload

__all__ = ["SeriesSpec", "Upload", "findings", "preview", "section"]
