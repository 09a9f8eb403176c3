"""The catalogue: each figure or table is one decorated function of a `Run`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, TypeVar

from workbench.core.errors import unknown

if TYPE_CHECKING:
    import plotly.graph_objects as go

    from workbench.paper.run import Run
    from workbench.paper.tables import Table

Build = Callable[["Run"], "go.Figure | Table"]
_Build = TypeVar("_Build", bound=Build)
_MODULES = (
    "probe_items",
    "decoder_items",
    "filterbank_items",
    "slide_items",
    "own_items",
    "finding_items",
    "spectral_items",
    "series_items",
    "claims",
)
"""The files that declare items, in the order of the gallery."""


@dataclass(frozen=True)
class Item:
    name: str
    title: str
    caption: str
    build: Build


_ITEMS: dict[str, Item] = {}


def item(name: str, title: str) -> Callable[[_Build], _Build]:
    """The function's docstring is the caption."""

    def register(build: _Build) -> _Build:
        _ITEMS[name] = Item(name, title, " ".join((inspect.getdoc(build) or "").split()), build)
        return build

    return register


def _order(entry: Item) -> tuple[int, int]:
    """The paper's figures and tables by number, then the rest by module."""
    kind, _, rest = entry.name.partition("-")
    if kind in ("figure", "table"):
        return kind == "table", int(rest.partition("-")[0])
    return 2, _MODULES.index(entry.build.__module__.rpartition(".")[2])


def catalogue(names: list[str] | None = None) -> list[Item]:
    """The items called `names`, or all of them."""
    for module in _MODULES:
        import_module(f"workbench.paper.{module}")
    every = {entry.name: entry for entry in sorted(_ITEMS.values(), key=_order)}
    for name in names or []:
        if name not in every:
            raise unknown("figure", name, every)
    return [every[name] for name in dict.fromkeys(names or every)]
