"""A page is controls and views; a view is a function in a feature's `views.py`.

A view's arguments are the controls of the same names, and a dataclass argument is built from the
controls named like its fields. The call that draws a view is therefore also the code it offers.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
from functools import cached_property
from typing import Any

from workbench.core.progress import Progress, silent
from workbench.dashboard.controls import Button, Changes, Control
from workbench.dashboard.settings import Settings
from workbench.reports import import_line

COMPARE = "compare"
Arguments = dict[str, Any]


class Group(Enum):
    """The headings of the navigation, in its order."""

    START = "Start here"
    LOOK = "What it holds"
    TEST = "What it uses"
    COMPARE = "Compare models"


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
    """Arguments that take a control of another name."""
    on_click: Callable[[Click, Settings], Changes] | None = None
    downloads: tuple[Download, ...] = ()
    link: Link | None = None

    @cached_property
    def _parameters(self) -> dict[str, Any]:
        return {
            name: p.annotation for name, p in inspect.signature(self.function).parameters.items()
        }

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

    def run(self, calls: list[Arguments], progress: Progress = silent) -> list[Any]:
        reporting = {"progress": progress} if self.may_be_slow else {}
        return [self.function(**arguments, **reporting) for arguments in calls]

    def code(self, calls: list[Arguments]) -> str:
        used = [self.function, *(kind for kind in self._parameters.values() if is_dataclass(kind))]
        lines = [import_line(thing) for thing in used]
        for arguments in calls:
            listed = "".join(f"    {name}={value!r},\n" for name, value in arguments.items())
            lines += ["", f"view = {self.function.__name__}(\n{listed})", "view.show()"]
        return "\n".join(lines)


@dataclass(frozen=True)
class Page:
    name: str
    path: str
    group: Group
    intro: str
    sidebar: list[Any]
    """Controls, buttons and headings (strings), in order."""
    views: list[View]
    compared: str | None = None
    """The control whose value the "compare" control replaces, for a second figure."""
    status: Callable[[Settings], Status | None] | None = None
    reword: Callable[[str], str] = str
    """Puts a message of the library's in the page's own terms."""

    @cached_property
    def controls(self) -> dict[str, Control]:
        return {item.key: item for item in self.sidebar if isinstance(item, Control)}

    def id(self, *parts: str) -> str:
        return "-".join([self.name.lower(), *parts])

    def view(self, key: str) -> View:
        return {view.key: view for view in self.views}[key]

    def settings(self, raw: Mapping[str, Any] | Settings) -> Settings:
        return raw if isinstance(raw, Settings) else Settings(self.controls, raw)

    def settings_of_link(self, query: Mapping[str, Any]) -> Settings:
        """A bare address opens today's defaults; any other keeps the meaning it was made with."""
        linked = {key: control for key, control in self.controls.items() if control.is_in_address}
        named = {key: value for key, value in query.items() if key in linked}
        released = {key: own.released for key, own in linked.items() if own.released is not None}
        return self.settings(released | named if named else {})

    def compares(self, view: View) -> bool:
        return view.is_compared and self.compared in view.needs and COMPARE in self.controls

    def keys_of(self, view: View) -> list[str]:
        return [*view.needs, COMPARE] if self.compares(view) else view.needs

    def calls(self, view: View, raw: Mapping[str, Any] | Settings) -> list[Arguments]:
        """The arguments of the view's figure, and of a second if one is compared."""
        settings = self.settings(raw)
        values = {key: settings[key] for key in self.keys_of(view)}
        calls = [view.arguments(values)]
        if self.compared and self.compares(view) and values[COMPARE]:
            calls.append(view.arguments(values | {self.compared: values[COMPARE]}))
        return calls

    def names(self, view: View, settings: Settings) -> list[str]:
        """What each of the view's figures is of, as the controls call it; blank if of no model."""
        if not (self.compared and self.compares(view)):
            return [""]
        return [name for key in (self.compared, COMPARE) if (name := settings.value(key))]
