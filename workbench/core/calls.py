"""A call to the library as a value, so that the same thing can be run and shown as Python."""

from collections.abc import Callable
from typing import Any


class Call:
    """`Call(f, 1, b=2)` stands for `f(1, b=2)`. An argument may be a `Call` too."""

    def __init__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        self.function = function
        self.args = args
        self.kwargs = kwargs

    def run(self, **unshown: Any) -> Any:
        """`unshown` are keywords that do not change the result, such as `progress`."""
        kwargs = {name: _value(argument) for name, argument in self.kwargs.items()}
        return self.function(*map(_value, self.args), **kwargs, **unshown)


def _value(argument: Any) -> Any:
    return argument.run() if isinstance(argument, Call) else argument
