"""The released path of `workbench.explore.views`."""

from workbench.dashboard.views.explore import (
    activation,
    architecture,
    attention,
    four_sites,
    gp_density,
    pfn_density,
    probe_reading,
)

__all__ = [
    "activation",
    "architecture",
    "attention",
    "four_sites",
    "gp_density",
    "pfn_density",
    "probe_reading",
]
