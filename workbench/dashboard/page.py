"""A page is controls and views. A view is a card, and the function that gives what it shows.

That function's arguments are the controls of the same names, and a dataclass argument is built
from the controls named like its fields. With a `progress` argument, it runs in the background.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd
import plotly.graph_objects as go

from workbench.core.errors import Setting, worded
from workbench.core.plotting.data import figure_data
from workbench.core.plotting.theme import Sketch
from workbench.core.progress import Progress, silent
from workbench.dashboard.controls import Button, Changes, Control, Settings

COMPARE = "compare"
Arguments = dict[str, Any]


class Group(Enum):
    """The headings of the navigation, in its order."""

    START = "Start here"
    LOOK = "What it holds"
    TEST = "What it uses"
    COMPARE = "Compare models"


class Drawing(NamedTuple):
    """A figure that follows a slider, and a function that gives its numbers."""

    sketch: Sketch
    table: Callable[[], pd.DataFrame]


@dataclass(frozen=True)
class Shown:
    """What a card shows of one model."""

    content: go.Figure | Drawing | pd.DataFrame
    python: str
    """The public calls that give it, without their imports."""
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    subject: str = ""
    """What it is of, beside its model, in a few words. The names of its files hold them."""

    def table(self) -> pd.DataFrame:
        """Its numbers, which are its CSV."""
        if isinstance(self.content, Drawing):
            return self.content.table()
        return self.content if isinstance(self.content, pd.DataFrame) else figure_data(self.content)


@dataclass(frozen=True)
class Click:
    """The marker, bar or cell that was clicked."""

    x: Any = None
    y: Any = None
    trace: Any = None
    """The name of its trace."""
    customdata: Any = None


@dataclass(frozen=True)
class Download:
    """A file that a card offers. Its function takes controls by name, as a view's does."""

    label: str
    file_name: str
    function: Callable[..., str | bytes]


@dataclass(frozen=True)
class Link:
    """Under a card. Its address is asked for once the view is drawn."""

    label: str
    address: Callable[[Settings], str | None]


@dataclass(frozen=True)
class Status:
    """Of work that outlasts a view, shown above the cards."""

    text: str
    share_done: float
    is_running: bool = False
    button: Button | None = None


@dataclass(frozen=True)
class View:
    key: str
    title: str
    caption: str
    function: Callable[..., Any]
    is_wide: bool = False
    is_table: bool = False
    is_compared: bool = True
    fixed: Mapping[str, Any] = field(default_factory=dict)
    renamed: Mapping[str, str] = field(default_factory=dict)
    """Arguments that take a control of another name, which "compare" never replaces."""
    keywords: tuple[str, ...] = ()
    """The controls that its function takes as `**keywords`."""
    on_click: Callable[[Click, Settings], Changes] | None = None
    downloads: tuple[Download, ...] = ()
    link: Link | None = None

    @cached_property
    def _parameters(self) -> dict[str, Any]:
        listed = inspect.signature(self.function).parameters.values()
        named = {own.name: own.annotation for own in listed if own.kind != own.VAR_KEYWORD}
        return named | dict.fromkeys(self.keywords)

    @property
    def may_be_slow(self) -> bool:
        return "progress" in self._parameters

    @cached_property
    def needs(self) -> list[str]:
        """The keys of the controls it reads."""
        keys = []
        for name, kind in self._parameters.items():
            if name != "progress" and name not in self.fixed:
                keys += (
                    [f.name for f in fields(kind)]
                    if is_dataclass(kind)
                    else [self.renamed.get(name, name)]
                )
        return keys

    def arguments(self, values: Mapping[str, Any] | Settings) -> Arguments:
        found = {}
        for name, kind in self._parameters.items():
            if is_dataclass(kind) and isinstance(kind, type):
                found[name] = kind(**{f.name: values[f.name] for f in fields(kind)})
            elif name != "progress":
                found[name] = (
                    self.fixed[name] if name in self.fixed else values[self.renamed.get(name, name)]
                )
        return found

    def run(self, arguments: Arguments, progress: Progress = silent) -> Any:
        reporting = {"progress": progress} if self.may_be_slow else {}
        return self.function(**arguments, **reporting)


@dataclass(frozen=True)
class Page:
    name: str
    path: str
    group: Group | None
    """None if it has no tab of its own."""
    intro: str
    sidebar: list[Any]
    """Controls, buttons and headings (strings), in order."""
    views: list[View]
    compared: str | None = None
    """The control whose value the "compare" control replaces, for a second figure."""
    status: Callable[[Settings], Status | None] | None = None

    @cached_property
    def controls(self) -> dict[str, Control]:
        return {item.key: item for item in self.sidebar if isinstance(item, Control)}

    def id(self, *parts: str) -> str:
        return "-".join([*(self.path.strip("/") or self.name.lower()).split("/"), *parts])

    def worded(self, message: object) -> str:
        """An error, warning or note, with each setting in it as the control of that name."""

        def as_control(setting: Setting) -> str:
            control = self.controls.get(setting.name)
            return control.worded(setting.value) if control else f"{setting} (in Python)"

        return worded(message, as_control)

    def view(self, key: str) -> View:
        return {view.key: view for view in self.views}[key]

    def settings(self, raw: Mapping[str, Any] | Settings) -> Settings:
        return raw if isinstance(raw, Settings) else Settings(self.controls, raw)

    def compares(self, view: View) -> bool:
        return view.is_compared and self.compared in view.needs and COMPARE in self.controls

    def keys_of(self, view: View) -> list[str]:
        return [*view.needs, COMPARE] if self.compares(view) else view.needs

    def arguments(self, view: View, raw: Mapping[str, Any] | Settings) -> list[Arguments]:
        """The arguments of the view's figure, and of a second if one is compared."""
        settings = self.settings(raw)
        values = {key: settings[key] for key in self.keys_of(view)}
        each = [view.arguments(values)]
        if self.compared and self.compares(view) and values[COMPARE]:
            kept = {name: each[0][name] for name in view.renamed}
            each.append(view.arguments(values | {self.compared: values[COMPARE]}) | kept)
        return each

    def names(self, view: View, settings: Settings) -> list[str]:
        """What each of the view's figures is of, as the controls call it; blank if of no model."""
        if self.compared and self.compares(view):
            return [name for key in (self.compared, COMPARE) if (name := settings.value(key))]
        return [
            settings.value(self.compared) if self.compared and self.compared in view.needs else ""
        ]
