"""Naming a setting in a message, in a form that works when pasted."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IN_PYTHON = ContextVar("in_python", default=False)


@contextmanager
def hints_for_python() -> Iterator[None]:
    """Inside, hints are keyword arguments of `discover` and not flags of the command."""
    token = _IN_PYTHON.set(True)
    try:
        yield
    finally:
        _IN_PYTHON.reset(token)


def in_python() -> bool:
    return _IN_PYTHON.get()


def hint(setting: str, *values: str) -> str:
    """Such as `--where 'Entity=New Zealand'`. Put no punctuation straight after it."""
    return _as_keyword(setting, values) if in_python() else _as_flags(setting, values)


def _as_keyword(setting: str, values: tuple[str, ...]) -> str:
    keyword = "time" if setting == "x" else setting  # in Python, x is the table itself
    if not values:
        return f"{keyword}=True"
    given = values[0] if len(values) == 1 else list(values)
    return f"{keyword}={given!r}"


def _as_flags(setting: str, values: tuple[str, ...]) -> str:
    flag = "--" + setting.replace("_", "-")
    words = []
    for value in values:
        joint = "=" if value.startswith("-") else " "  # or it would look like another flag
        words.append(f"{flag}{joint}{shlex.quote(value)}")
    return " ".join(words) or flag
