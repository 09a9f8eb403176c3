"""Controls. Whatever a URL or a browser sends, `clean` gives a valid, bounded value."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, fields
from itertools import chain, count
from typing import Any, TypeVar

import dash_mantine_components as dmc
from dash import dcc, html

from workbench.core.errors import InputError, Setting
from workbench.dashboard.uploads import UPLOAD

Options = Mapping[str, str]
"""Values and their labels."""
Changes = dict[str, Any]
"""New values of controls, by key."""
Props = dict[str, Any]
_Record = TypeVar("_Record")
MAX_TEXT = 200
_MAX_CHOSEN = 40
_MAX_QUOTED = 40
_MAX_UNSEARCHED = 30
_MAX_IN_A_MENU = 200
"""Options that are drawn at once. Typing finds the others."""


def plain(*values: object) -> Options:
    return {str(value): str(value) for value in values}


def distinct(name: str, taken: Collection[str]) -> str:
    """The name, with a number after it if it is taken."""
    numbered = (f"{name} ({number})" for number in count(2))
    return next(own for own in chain([name], numbered) if own not in taken)


def _is_text(raw: Any) -> bool:
    return isinstance(raw, str) and 0 < len(raw) < MAX_TEXT


def _comparable(value: Any) -> Any:
    """A link spells everything as text, and an emptied list as a dash."""
    if isinstance(value, list | tuple):
        return [part for item in value for part in _comparable(item)]
    if value in (None, "", "-"):
        return []
    try:
        return [float(str(value))]
    except ValueError:
        return [str(value).lower()]


def quoted(value: Any) -> str:
    text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return f"“{text[:_MAX_QUOTED]}{'…' if len(text) > _MAX_QUOTED else ''}”"


class Settings:
    """A page's controls, settled together: what one offers may depend on another.

    `settings[key]` is the argument that a view takes; `value(key)` is what the control holds.
    """

    def __init__(self, controls: Mapping[str, "Control"], raw: Mapping[str, Any]) -> None:
        self.controls, self.raw = controls, raw
        self._values: dict[str, Any] = {}
        self.listings: dict[str, Options | None] = {}
        """The options of each menu that has been asked for them."""

    def value(self, key: str) -> Any:
        if key not in self._values:
            self._values[key] = self.controls[key].clean(self.raw.get(key), self)
        return self._values[key]

    def __getitem__(self, key: str) -> Any:
        return self.controls[key].argument(self.value(key))

    def get(self, key: str) -> Any:
        """None if the page has no such control."""
        return self[key] if key in self.controls else None

    def as_a(self, kind: type[_Record]) -> _Record:
        """A dataclass whose fields are named after controls."""
        return kind(**{own.name: self[own.name] for own in fields(kind)})  # type: ignore[arg-type]

    def changed(self, changes: Changes) -> "Settings":
        return Settings(self.controls, {**self.raw, **changes})

    def in_words(self, keys: Iterable[str]) -> str:
        """What these controls show, but for those that are empty or unused."""
        said = []
        for key in dict.fromkeys(keys):
            control, value = self.controls[key], self.value(key)
            if _comparable(value) and not control.why_unused(self):
                said.append((control.label, control.in_words(value, self)))
        return "; ".join(f"{label}: {words}" for label, words in said if words)

    def advised(self, setting: Setting) -> Changes | None:
        """The change that a message advises, if a control can take it and does not hold it yet."""
        key, control = setting.name, self.controls.get(setting.name)
        if control is None or setting.value is None:
            return None
        raw = control.raw_of(setting.value, self)
        taken = _comparable(self.changed({key: raw}).value(key))
        is_usable = raw is not None and taken == _comparable(raw) != _comparable(self.value(key))
        return {key: raw} if is_usable else None

    def corrections(self) -> dict[str, Any]:
        """The controls that cannot hold what was asked for, and what they hold instead."""
        return {
            key: self.value(key)
            for key in self.controls
            if self.raw.get(key) is not None
            and _comparable(self.raw[key]) != _comparable(self.value(key))
        }

    def notices(self) -> list[str]:
        """No correction is silent."""
        said = []
        for key, value in self.corrections().items():
            control = self.controls[key]
            now = quoted(control.shown(value, self)) if _comparable(value) else "empty"
            said.append(f"{control.label} cannot be {quoted(self.raw[key])} here, so it is {now}.")
        return said


@dataclass(frozen=True)
class Control:
    key: str
    label: str
    default: Any
    _: KW_ONLY
    convert: Callable[[Any], Any] | None = None
    """From the cleaned value to the argument that a view takes."""
    unused: Callable[[Settings], str | None] | None = None
    """Why it would do nothing now, if so. It is then greyed out, with that reason."""
    resets: tuple[str, ...] = ()
    """The controls that go back to their defaults when this one changes."""
    help: str | None = None
    prop = "value"
    is_in_address = True

    def clean(self, raw: Any, settings: Settings) -> Any:
        raise NotImplementedError

    def component(self, id: str, value: Any, props: Props) -> Any:
        raise NotImplementedError

    def argument(self, value: Any) -> Any:
        return self.convert(value) if self.convert else value

    def shown(self, value: Any, settings: Settings) -> Any:
        return value

    def in_words(self, value: Any, settings: Settings) -> str:
        """Its value, for a file that is saved."""
        return self.spelt(self.shown(value, settings))

    def raw_of(self, argument: Any, settings: Settings) -> Any:
        """What the browser's widget holds when a view gets this argument."""
        return self.spelt(argument)

    def worded(self, value: Any) -> str:
        """How a message names this control, with the value that it advises, if any."""
        return f"“{self.label}”" if value is None else f"“{self.label}” = {self.spelt(value)}"

    def spelt(self, value: Any) -> str:
        return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    def why_unused(self, settings: Settings) -> str | None:
        with suppress(InputError):  # the views say what is wrong
            return self.unused(settings) if self.unused else None
        return None

    def props(self, settings: Settings) -> Props:
        """Those of the component's that follow the other controls."""
        return {"disabled": bool(self.why_unused(settings))} if self.unused else {}


@dataclass(frozen=True)
class _Listing(Control):
    options: Options | Callable[[Settings], Options]
    is_open: bool = False
    """Whether a value that is not listed stays; `convert` or the view must then check it."""
    lacking: Callable[[Settings], Collection[str]] | None = None
    """The options to grey out."""

    def listed(self, settings: Settings) -> Options | None:
        """None if they cannot be known, as for the columns of a file that cannot be read."""
        if self.key not in settings.listings:
            try:
                found = self.options(settings) if callable(self.options) else self.options
            except InputError:
                found = None
            settings.listings[self.key] = found
        return settings.listings[self.key]

    def _greyed(self, settings: Settings) -> Collection[str]:
        return self.lacking(settings) if self.lacking else ()

    def allows(self, raw: Any, settings: Settings) -> bool:
        if not _is_text(raw) or raw in self._greyed(settings):
            return False
        listed = None if self.is_open else self.listed(settings)
        return listed is None or raw in listed

    def props(self, settings: Settings) -> Props:
        value = settings.value(self.key)
        chosen = filter(None, value if isinstance(value, tuple) else [value])
        listed, greyed = dict(self.listed(settings) or {}), self._greyed(settings)
        listed |= {own: own for own in chosen if own not in listed}
        data = [
            {"value": own, "label": label, "disabled": own in greyed}
            for own, label in listed.items()
        ]
        is_long = len(data) > _MAX_IN_A_MENU
        return super().props(settings) | {
            "data": data,
            "searchable": len(data) > _MAX_UNSEARCHED,
            "limit": _MAX_IN_A_MENU,
            "description": f"Type to search all {len(data):,}." if is_long else "",
        }


@dataclass(frozen=True)
class Choice(_Listing):
    def clean(self, raw: Any, settings: Settings) -> Any:
        if self.allows(raw, settings):
            return raw
        if self.default is None or self.is_open:
            return self.default
        offered = list(self.listed(settings) or {})
        numbered = [option for option in offered if option.isdecimal()]
        if _is_text(raw) and raw.isdecimal() and numbered:
            return min(numbered, key=lambda option: abs(int(option) - int(raw)))
        allowed = (own for own in (self.default, *offered) if self.allows(own, settings))
        return next(allowed, self.default)

    def shown(self, value: Any, settings: Settings) -> Any:
        return (self.listed(settings) or {}).get(value, value)

    def in_words(self, value: Any, settings: Settings) -> str:
        return str(self.shown(value, settings))

    def raw_of(self, argument: Any, settings: Settings) -> Any:
        return super().spelt(argument)

    def spelt(self, value: Any) -> str:
        text = super().spelt(value)
        return text if callable(self.options) else self.options.get(text, text)

    def component(self, id: str, value: Any, props: Props) -> Any:
        if self.default is None:
            props = props | {"clearable": True, "placeholder": "none"}
        return dmc.Select(
            id=id, label=self.label, value=value, allowDeselect=False, size="xs", **props
        )


@dataclass(frozen=True)
class Choices(_Listing):
    def clean(self, raw: Any, settings: Settings) -> Any:
        values = [raw] if isinstance(raw, str) else raw if isinstance(raw, list) else self.default
        return tuple(v for v in values[:_MAX_CHOSEN] if v != "-" and self.allows(v, settings))

    def raw_of(self, argument: Any, settings: Settings) -> Any:
        return list(map(str, argument if isinstance(argument, list | tuple) else [argument]))

    def component(self, id: str, value: Any, props: Props) -> Any:
        return dmc.MultiSelect(id=id, label=self.label, value=list(value), size="xs", **props)


def _finite(raw: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        return float(raw) if math.isfinite(float(raw)) else None
    return None


@dataclass(frozen=True)
class Slider(Control):
    low: float
    high: float
    step: float
    is_live: bool = True
    """Whether it answers while it is dragged."""
    limits: Callable[[Settings], tuple[float, float]] | None = None
    """Its ends, where they follow other controls."""

    def _ends(self, settings: Settings) -> tuple[float, float]:
        with suppress(InputError):
            if self.limits:
                return self.limits(settings)
        return self.low, self.high

    def clean(self, raw: Any, settings: Settings) -> Any:
        number, (low, high) = _finite(raw), self._ends(settings)
        return type(self.default)(min(max(self.default if number is None else number, low), high))

    def raw_of(self, argument: Any, settings: Settings) -> Any:
        return _finite(argument)

    def props(self, settings: Settings) -> Props:
        low, high = self._ends(settings)
        return super().props(settings) | {"min": low, "max": high}

    def component(self, id: str, value: Any, props: Props) -> Any:
        slider = dmc.Slider(
            id=id,
            value=value,
            step=self.step,
            size="sm",
            label=None,
            thumbLabel=self.label,
            updatemode="drag" if self.is_live else "mouseup",
            **props,
        )
        return [html.Div(self.label, id=f"{id}-shown", className="slider-label"), slider]


@dataclass(frozen=True)
class Toggle(Control):
    prop = "checked"

    def clean(self, raw: Any, settings: Settings) -> Any:
        return self.default if raw is None else raw in (True, "true")

    def in_words(self, value: Any, settings: Settings) -> str:
        return "on" if value else "off"

    def raw_of(self, argument: Any, settings: Settings) -> Any:
        return argument if isinstance(argument, bool) else None

    def worded(self, value: Any) -> str:
        return f"“{self.label}”{' off' if value is False else ''}"

    def component(self, id: str, value: Any, props: Props) -> Any:
        return dmc.Checkbox(id=id, label=self.label, checked=value, size="xs", **props)


@dataclass(frozen=True)
class Text(Control):
    placeholder: str = ""

    def clean(self, raw: Any, settings: Settings) -> Any:
        return raw[:MAX_TEXT] if isinstance(raw, str) and raw else None

    def component(self, id: str, value: Any, props: Props) -> Any:
        look: Props = {"placeholder": self.placeholder, "debounce": True, "size": "xs"}
        return dmc.TextInput(id=id, label=self.label, value=value or "", **look, **props)


@dataclass(frozen=True)
class Number(Text):
    """A positive number, or none."""

    def clean(self, raw: Any, settings: Settings) -> Any:
        number = _finite(raw)
        return str(raw)[:MAX_TEXT] if number and number > 0 else None

    def argument(self, value: Any) -> Any:
        return _finite(value)


@dataclass(frozen=True)
class Count(Text):
    """A whole number from 1 to `high`, or none."""

    high: int = 1

    def clean(self, raw: Any, settings: Settings) -> Any:
        number = _finite(raw)
        return None if number is None else str(min(max(round(number), 1), self.high))

    def argument(self, value: Any) -> Any:
        return value and int(value)


@dataclass(frozen=True)
class Hidden(Control):
    """Text that clicks and buttons set."""

    prop = "data"

    def clean(self, raw: Any, settings: Settings) -> Any:
        return raw[:MAX_TEXT] if isinstance(raw, str) else self.default

    def in_words(self, value: Any, settings: Settings) -> str:
        """An upload's key opens it, so no file may hold one."""
        return "" if value.startswith(UPLOAD) else value

    def component(self, id: str, value: Any, props: Props) -> Any:
        return dcc.Store(id=id, data=value)


@dataclass(frozen=True)
class Remembered(Control):
    """Pairs of a value and its label, which the browser keeps between visits and no link holds."""

    prop = "data"
    is_in_address = False

    def clean(self, raw: Any, settings: Settings) -> Any:
        pairs = raw if isinstance(raw, list) else []
        return [p for p in pairs if isinstance(p, list) and len(p) == 2 and all(map(_is_text, p))]

    def component(self, id: str, value: Any, props: Props) -> Any:
        return dcc.Store(id=id, storage_type="local")


@dataclass(frozen=True)
class Button:
    key: str
    label: str
    action: Callable[[Settings], Changes]
    is_main: bool = False


@dataclass(frozen=True)
class UploadButton:
    """The file's key becomes the value of the control `target`."""

    target: str
    label: str
