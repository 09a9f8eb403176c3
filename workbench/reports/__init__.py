"""The import paths of the Python that the dashboard offers. Views live with their features."""

from importlib import import_module
from typing import Any

_RELEASED_PATHS = {
    "workbench.dashboard.views.decoding": "workbench.reports.decoding",
    "workbench.dashboard.views.series": "workbench.reports.series",
    "workbench.dashboard.views.signals": "workbench.experiments.signals",
    "workbench.dashboard.views.explore": "workbench.reports.explore",
    "workbench.dashboard.views.geometry": "workbench.reports.geometry",
    "workbench.dashboard.views.interventions": "workbench.reports.interventions",
    "workbench.dashboard.views.probing": "workbench.reports.probing",
    "workbench.dashboard.views.sweeps": "workbench.reports.sweeps",
}


def import_line(thing: Any) -> str:
    """How a user imports a view or its settings: by its released path, if it has one."""
    released = _RELEASED_PATHS.get(thing.__module__)
    is_released = released and hasattr(import_module(released), thing.__name__)
    return f"from {released if is_released else thing.__module__} import {thing.__name__}"
