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
    if in_python():
        given = True if not values else values[0] if len(values) == 1 else list(values)
        return f"{'time' if setting == 'x' else setting}={given!r}"
    flag = "--" + setting.replace("_", "-")
    words = [f"{flag}{'=' if v.startswith('-') else ' '}{shlex.quote(v)}" for v in values]
    return " ".join(words) or flag
