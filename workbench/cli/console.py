"""Results go to stdout; progress and warnings go to stderr."""

import json
import os
import runpy
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.core.errors import InputError, InputWarning, Setting, worded
from workbench.core.progress import Bar

if TYPE_CHECKING:
    import pandas as pd

MODEL_NAMES = "A shipped or registered name, FOLDER, FOLDER@STEP, or FAMILY:NAME as in chronos:…"
Device = Annotated[str | None, typer.Option(help="A torch device, such as cuda; by default cpu.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Force = Annotated[
    bool, typer.Option("--force", help="Replace files in --out that would otherwise be kept.")
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", help="A Python file to run first, to register priors or models."),
]
_AS_LINES = {"bar_format": "{desc}: {n}/{total}\n", "delay": 10, "mininterval": 10}


def printable(text: str) -> str:
    """One line, with nothing from a user's file that a terminal would act on."""
    return "".join(c if c.isprintable() else " " for c in text)


def as_flag(setting: Setting) -> str:
    """Such as `--where 'Entity=New Zealand'`, in a form that works when pasted."""
    flag = "--" + setting.name.replace("_", "-")
    if setting.value is None or setting.value is True:
        return flag
    values = setting.value if isinstance(setting.value, list | tuple) else [setting.value]
    words = []
    for value in map(str, values):
        joint = "=" if value.startswith("-") else " "  # or it would look like another flag
        words.append(f"{flag}{joint}{shlex.quote(value)}")
    return " ".join(words)


def warn(message: object, label: str = "Warning") -> None:
    print(f"{label}: {printable(worded(message, as_flag))}", file=sys.stderr)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Print each distinct `InputWarning` once, as one line; other warnings keep Python's form."""
    said: set[str] = set()
    show_in_full = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if not issubclass(category, InputWarning):
            show_in_full(message, category, *where, **more)
        elif str(message) not in said:
            said.add(str(message))
            warn(message)

    with warnings.catch_warnings(action="always", category=InputWarning):
        warnings.showwarning = show
        yield


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1, allow_nan=False))


def records(table: "pd.DataFrame") -> list[dict[str, Any]]:
    """With null for NaN, which JSON lacks."""
    return json.loads(table.to_json(orient="records"))


def use_device(name: str | None) -> None:
    """Make it the default for every model that this command, or a worker of it, loads."""
    if name:
        from workbench.models.checkpoints import resolve_device

        os.environ["WORKBENCH_DEVICE"] = str(resolve_device(name))


def run_plugins(paths: list[Path] | None) -> None:
    for path in paths or []:
        if not path.is_file():
            raise InputError(f"No plugin file {path}.")
        runpy.run_path(str(path))


def progress_bar() -> closing[Bar]:
    """A bar on a terminal; elsewhere, a line now and then."""
    return closing(Bar() if sys.stderr.isatty() else Bar(**_AS_LINES))
