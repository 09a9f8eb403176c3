"""Every figure and table that `workbench figures` makes, in the order of its gallery."""

from workbench.core.errors import unknown
from workbench.paper import (
    claims,
    decoder_items,
    finding_items,
    own_items,
    probe_items,
    slide_items,
    spectral_items,
)
from workbench.paper.items import ITEMS, Item

_MODULES = (
    probe_items,
    decoder_items,
    slide_items,
    own_items,
    finding_items,
    spectral_items,
    claims,
)
"""Importing each declares its items."""


def _order(entry: Item) -> tuple[int, int]:
    """The paper's figures and tables by number, then the rest by module."""
    kind, _, rest = entry.name.partition("-")
    if kind in ("figure", "table"):
        return kind == "table", int(rest.partition("-")[0])
    return 2, [module.__name__ for module in _MODULES].index(entry.build.__module__)


def catalogue(names: list[str] | None = None) -> list[Item]:
    """The items called `names`, or all of them."""
    every = {entry.name: entry for entry in sorted(ITEMS.values(), key=_order)}
    for name in names or []:
        if name not in every:
            raise unknown("figure", name, every)
    return [every[name] for name in dict.fromkeys(names or every)]
