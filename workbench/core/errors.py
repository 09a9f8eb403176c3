"""The one exception and the one warning that mean "the input is at fault"."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake the user can mend; the command line prints it as one line and exits with 2."""


class MissingPart(InputError):
    """The model lacks something that was asked of it."""


class InputWarning(UserWarning):
    """Input that is accepted but doubtful; the command line prints it as one line."""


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
