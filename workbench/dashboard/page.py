"""A page is controls and views; a view is a function in a feature's `views.py`.

A view's arguments are the controls of the same names, and a dataclass argument is built from the
controls named like its fields. The call that draws a view is therefore also the code it offers.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from typing import Any

from dash import Dash, Input

from workbench.dashboard.controls import Control
from workbench.reports import import_line
from workbench.support.progress import Progress, silent

COMPARE = "compare"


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
    extras: tuple[Any, ...] = ()
    """Components to put under it."""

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

    def arguments(self, values: Mapping[str, Any]) -> dict[str, Any]:
        found = {}
        for name, kind in self._parameters.items():
            if is_dataclass(kind) and isinstance(kind, type):
                found[name] = kind(**{f.name: values[f.name] for f in fields(kind)})
            elif name != "progress":
                found[name] = (
                    self.fixed[name] if name in self.fixed else values[self.renamed.get(name, name)]
                )
        return found

    def run(self, calls: list[dict[str, Any]], progress: Progress = silent) -> list[Any]:
        reporting = {"progress": progress} if self.may_be_slow else {}
        return [self.function(**arguments, **reporting) for arguments in calls]

    def code(self, calls: list[dict[str, Any]]) -> str:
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
    intro: str
    sidebar: list[Any]
    """Controls, headings (strings) and other components, in order."""
    views: list[View]
    compared: str | None = None
    """The control whose value the "compare" control replaces, for a second figure."""
    bind: Callable[[Dash, "Page"], None] | None = None
    """Registers the page's own callbacks."""

    @cached_property
    def controls(self) -> dict[str, Control]:
        return {item.key: item for item in self.sidebar if isinstance(item, Control)}

    def id(self, *parts: str) -> str:
        return "-".join([self.name.lower(), *parts])

    def wire(self, key: str, kind: Any = Input, **options: Any) -> Any:
        """The Input, State or Output of a control."""
        return kind(self.id(key), self.controls[key].prop, **options)

    def compares(self, view: View) -> bool:
        return view.is_compared and self.compared in view.needs

    def keys_of(self, view: View) -> list[str]:
        return [*view.needs, *[COMPARE] * self.compares(view)]

    def calls(self, view: View, raw: Mapping[str, Any]) -> list[dict[str, Any]]:
        """The arguments of the view's figure, and of a second if one is compared."""
        values = {key: self.controls[key].argument(raw.get(key)) for key in self.keys_of(view)}
        calls = [view.arguments(values)]
        if self.compared and self.compares(view) and values[COMPARE]:
            calls.append(view.arguments(values | {self.compared: values[COMPARE]}))
        return calls
