"""The one exception and the one warning that mean "the input is at fault"."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any


@dataclass(frozen=True)
class Setting:
    """A keyword argument that a message names, with the value that it speaks of, if any.

    Each front end words it its own way: Python as a keyword, the command as a flag, and the
    dashboard as a control.
    """

    name: str
    value: Any = None

    def __str__(self) -> str:
        return f"{self.name}=" if self.value is None else f"{self.name}={self.value!r}"


Wording = Callable[[Setting], str]


class Message:
    """Text and settings, in order: `Message("Choose one with ", Setting("y", "sales"))`."""

    def __init__(self, *parts: "str | Setting | Message") -> None:
        self.parts = parts

    def worded(self, wording: Wording) -> str:
        return "".join(
            wording(part) if isinstance(part, Setting) else worded(part, wording)
            for part in self.parts
        )

    def __str__(self) -> str:
        return self.worded(str)


def worded(message: object, wording: Wording) -> str:
    """Any message, error or warning as text, with its settings in a front end's own words."""
    return message.worded(wording) if isinstance(message, Message) else str(message)


class Note(Message, str):
    """A message in a result: a string in Python's wording, which a front end can word anew."""

    def __new__(cls, *parts: str | Setting | Message) -> "Note":
        return str.__new__(cls, Message(*parts))


class InputError(Message, ValueError):
    """A mistake the user can mend; the command line prints it as one line and exits with 2."""


class MissingPart(InputError):
    """The model lacks something that was asked of it."""


class InputWarning(Message, UserWarning):
    """A remark on a result that is right; the command line prints it as one line."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> InputError:
    """An error for a misspelt name that lists the valid ones."""
    names = list(valid)
    close = get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Valid: {', '.join(names)}.")


def missing_extra(package: str, extra: str) -> InputError:
    return InputError(
        f"This needs {package}. In your clone of PFN Workbench, run: pip install '.[{extra}]'"
    )


@contextmanager
def as_input_errors() -> Iterator[None]:
    """For calls into `probes`, which reports bad input as a plain ValueError."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None
