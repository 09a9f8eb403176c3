"""A call to the library as a value, so that the same thing can be run and shown as Python."""

import inspect
import math
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

import numpy as np
from pydantic import BaseModel

_LINE_LENGTH = 88
_PUBLIC_PACKAGES = {
    "workbench": "workbench",
    "workbench.interventions": "interventions",
    "workbench.kernels": "kernels",
    "probes": "probes",
}
"""With what a user's code calls each."""
_IMPORTS = {
    "np": "import numpy as np",
    "pd": "import pandas as pd",
    "probes": "import probes",
    "workbench": "import workbench",
    "interventions": "from workbench import interventions",
    "kernels": "from workbench import kernels",
}


class Content:
    """An argument whose `repr` only names it, like a file. Its `digest` tells it apart."""

    @property
    def digest(self) -> str:
        raise NotImplementedError


class Variable:
    """An argument that the reader holds already, under this name."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


class Call:
    """`Call(f, 1, b=2)` stands for `f(1, b=2)`. An argument may be a `Call` too.

    `Call(Pairs.swapped, pairs)` stands for `pairs.swapped()`.
    """

    def __init__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        self.function = function
        self.args = args
        self.kwargs = kwargs

    def run(self, **unshown: Any) -> Any:
        """`unshown` are keywords that do not change the result, such as `progress`."""
        kwargs = {name: _value(argument) for name, argument in self.kwargs.items()}
        return self.function(*map(_value, self.args), **kwargs, **unshown)

    def assigned(self, name: str) -> str:
        """Python that gives `name` the result. Calls among the arguments get lines of their own."""
        script = _Script()
        script.assign(name, self)
        return "\n".join(script.lines)

    def key(self) -> tuple[str, ...]:
        """Equal only for calls that give the same result."""
        return repr(self), *self._digests()

    def _digests(self) -> Iterator[str]:
        for argument in (*self.args, *self.kwargs.values()):
            if isinstance(argument, Call):
                yield from argument._digests()
            elif isinstance(argument, Content):
                yield argument.digest

    def __repr__(self) -> str:
        return _Script().expression(self)


def _value(argument: Any) -> Any:
    return argument.run() if isinstance(argument, Call) else argument


class _Script:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._named: dict[str, Call] = {}

    def assign(self, name: str, call: Call) -> None:
        self._named[name] = call
        callee, arguments = self._parts(call, name_arguments=True)
        line = f"{name} = {callee}({', '.join(arguments)})"
        if len(line) > _LINE_LENGTH and arguments:
            listed = "".join(f"    {argument},\n" for argument in arguments)
            line = f"{name} = {callee}(\n{listed})"
        self.lines.append(line)

    def expression(self, call: Call) -> str:
        callee, arguments = self._parts(call, name_arguments=False)
        return f"{callee}({', '.join(arguments)})"

    def _parts(self, call: Call, name_arguments: bool) -> tuple[str, list[str]]:
        """The callee and each argument. One that is a call may be named after its parameter."""

        def spelt(parameter: str | None, argument: Any) -> str:
            if not isinstance(argument, Call):
                return literal(argument)
            if name_arguments and parameter and parameter not in self._named:
                self.assign(parameter, argument)
            known = (name for name, own in self._named.items() if own is argument)
            return next(known, None) or self.expression(argument)

        function = call.function
        parameters = iter(inspect.signature(function).parameters if call.args else ())
        given = [(next(parameters, None), argument) for argument in call.args]
        if given and given[0][0] == "self":
            owner = function.__qualname__.partition(".")[0].lower()
            callee = f"{spelt(owner, given.pop(0)[1])}.{function.__name__}"
        else:
            callee = self._name_of(function)
        arguments = [spelt(*pair) for pair in given]
        keywords = [f"{name}={spelt(name, argument)}" for name, argument in call.kwargs.items()]
        return callee, arguments + keywords

    def _name_of(self, function: Callable[..., Any]) -> str:
        name = function.__name__
        if inspect.ismethod(function) and isinstance(function.__self__, type):
            return f"{self._name_of(function.__self__)}.{name}"
        for package, short in _PUBLIC_PACKAGES.items():
            is_inside = f"{function.__module__}.".startswith(f"{package}.")
            if is_inside and name in sys.modules[package].__all__:
                return f"{short}.{name}"
        self.lines.append(f"from {function.__module__} import {name}")
        return name


def literal(value: Any) -> str:
    """Python for a value. Text is written by `repr`, so that none of it can become code."""
    match value:
        case np.generic() | np.ndarray():
            return literal(value.tolist())
        case float() if not math.isfinite(value):
            return f"float({str(value)!r})"
        case None | str() | int() | float() | Call() | Content() | Variable():
            return repr(value)
        case PurePath():
            return repr(str(value))
        case list():
            return f"[{', '.join(map(literal, value))}]"
        case tuple():
            return f"({', '.join(map(literal, value))}{',' if len(value) == 1 else ''})"
        case dict():
            entries = [f"{literal(key)}: {literal(own)}" for key, own in value.items()]
            return "{" + ", ".join(entries) + "}"
        case BaseModel():
            return repr(rebuilding(value))
    raise TypeError(f"A {type(value).__name__} cannot be written as Python.")


def rebuilding(spec: BaseModel) -> Call:
    """The call that makes this spec, without the settings that are at their defaults."""
    fields = type(spec).model_fields
    return Call(type(spec), **{name: own for name, own in spec if own != fields[name].default})


def with_imports(code: str) -> str:
    """The code under the imports of the packages that it names."""
    lines = [line for name, line in _IMPORTS.items() if re.search(rf"(?<![\w.]){name}\.", code)]
    return "\n".join([*lines, "", code])
