"""One module for each page: its views' functions, and then its controls and cards."""

from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.page import Page
from workbench.dashboard.pages import (
    analyses,
    attention,
    circuits,
    decode,
    discover,
    explore,
    features,
    geometry,
    heads,
    intervene,
    layers,
    probing,
    report,
    sweeps,
    tables,
)

_TABS = (
    explore,
    discover,
    tables,
    report,
    geometry,
    probing,
    features,
    decode,
    intervene,
    heads,
    layers,
    circuits,
    attention,
    sweeps,
)
"""Within its group of the navigation, a page stands in this order."""


def every_page(catalogue: Catalogue) -> list[Page]:
    return [*(module.page(catalogue) for module in _TABS), *analyses.pages(catalogue)]
