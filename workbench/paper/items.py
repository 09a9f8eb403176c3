"""Each figure or table is one decorated function of a `Run`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import plotly.graph_objects as go

from workbench.paper.run import Run
from workbench.paper.tables import Table

Build = Callable[[Run], go.Figure | Table]
_Build = TypeVar("_Build", bound=Build)


@dataclass(frozen=True)
class Item:
    name: str
    title: str
    caption: str
    build: Build


ITEMS: dict[str, Item] = {}


def item(name: str, title: str) -> Callable[[_Build], _Build]:
    """The function's docstring is the caption."""

    def register(build: _Build) -> _Build:
        ITEMS[name] = Item(name, title, " ".join((inspect.getdoc(build) or "").split()), build)
        return build

    return register
