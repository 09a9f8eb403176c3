"""Controls. Whatever a URL or a browser sends, `clean` gives a valid, bounded value."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import dash_mantine_components as dmc
from dash import dcc

Options = Mapping[str, str]
"""Values and their labels."""
_LONGEST_TEXT = 200
MOST_EDITS = 60


def plain(*values: object) -> Options:
    return {str(value): str(value) for value in values}


def as_data(options: Options) -> list[dict[str, str]]:
    return [{"value": value, "label": label} for value, label in options.items()]


@dataclass(frozen=True)
class Control:
    key: str
    label: str
    default: Any
    _: KW_ONLY
    convert: Callable[[Any], Any] | None = None
    """From the cleaned value to the argument that a view takes."""
    prop = "value"

    def clean(self, raw: Any) -> Any:
        raise NotImplementedError

    def component(self, id: str, value: Any) -> Any:
        raise NotImplementedError

    def argument(self, raw: Any) -> Any:
        value = self.clean(raw)
        return self.convert(value) if self.convert else value


@dataclass(frozen=True)
class Choice(Control):
    options: Options | Callable[[], Options]
    is_open: bool = False
    """Whether a callback adds options; `convert` or the view must then check the value."""

    def listed(self) -> Options:
        return self.options() if callable(self.options) else self.options

    def clean(self, raw: Any) -> Any:
        if isinstance(raw, str) and (
            raw in self.listed() or (self.is_open and len(raw) < _LONGEST_TEXT)
        ):
            return raw
        return self.default

    def component(self, id: str, value: Any) -> Any:
        listed = self.listed()
        data = as_data(listed if value is None or value in listed else {**listed, value: value})
        optional = {"clearable": True, "placeholder": "none"} if self.default is None else {}
        return dmc.Select(
            id=id,
            label=self.label,
            value=value,
            data=data,
            allowDeselect=False,
            size="xs",
            **optional,
        )


@dataclass(frozen=True)
class Choices(Control):
    options: Options
    is_open: bool = False

    def clean(self, raw: Any) -> Any:
        values = [raw] if isinstance(raw, str) else raw if isinstance(raw, list) else self.default
        texts = [v for v in values[:40] if isinstance(v, str) and 0 < len(v) < _LONGEST_TEXT]
        return tuple(v for v in texts if self.is_open or v in self.options)

    def component(self, id: str, value: Any) -> Any:
        data = as_data({**plain(*value), **self.options})
        return dmc.MultiSelect(id=id, label=self.label, value=list(value), data=data, size="xs")


@dataclass(frozen=True)
class Slider(Control):
    low: float
    high: float
    step: float
    is_live: bool = True
    """Whether it answers while it is dragged."""

    def clean(self, raw: Any) -> Any:
        try:
            number = float(raw)
        except (TypeError, ValueError, OverflowError):
            return self.default
        return (
            type(self.default)(min(max(number, self.low), self.high))
            if math.isfinite(number)
            else self.default
        )

    def component(self, id: str, value: Any) -> Any:
        slider = dmc.Slider(
            id=id,
            value=value,
            min=self.low,
            max=self.high,
            step=self.step,
            size="sm",
            label=None,
            thumbLabel=self.label,
            updatemode="drag" if self.is_live else "mouseup",
        )
        caption = [
            dmc.Text(self.label, size="xs", fw=500),
            dmc.Text(str(value), id=f"{id}-shown", size="xs"),
        ]
        return dmc.Stack([dmc.Group(caption, justify="space-between"), slider], gap=2)


@dataclass(frozen=True)
class Toggle(Control):
    prop = "checked"

    def clean(self, raw: Any) -> Any:
        return self.default if raw is None else raw in (True, "true")

    def component(self, id: str, value: Any) -> Any:
        return dmc.Checkbox(id=id, label=self.label, checked=value, size="xs")


@dataclass(frozen=True)
class Text(Control):
    placeholder: str = ""

    def clean(self, raw: Any) -> Any:
        return raw[:_LONGEST_TEXT] if isinstance(raw, str) and raw else None

    def component(self, id: str, value: Any) -> Any:
        options = {"placeholder": self.placeholder, "debounce": True, "size": "xs"}
        return dmc.TextInput(id=id, label=self.label, value=value or "", **options)


@dataclass(frozen=True)
class Edits(Control):
    """Clicked points, as "x:y" to add and "x" to remove, joined by underscores."""

    prop = "data"

    def clean(self, raw: Any) -> Any:
        return "_".join(":".join(f"{v:g}" for v in edit) for edit in self.argument(raw))

    def argument(self, raw: Any) -> Any:
        try:
            edits = [
                tuple(map(float, e.split(":")))[:2]
                for e in str(raw or "").split("_")[:MOST_EDITS]
                if e
            ]
        except ValueError:
            return ()
        return tuple(edit for edit in edits if all(abs(value) < 100 for value in edit))

    def component(self, id: str, value: Any) -> Any:
        return dcc.Store(id=id, data=value)
