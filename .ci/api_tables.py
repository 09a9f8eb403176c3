"""The reference's tables of public names and commands, from their docstrings."""

import inspect
import pkgutil
import re
from functools import partial

import pandas as pd
import typer

from workbench.cli import app

MODULES = ("workbench", "workbench.interventions", "workbench.kernels", "probes")


def _first_sentence(doc: str | None) -> str:
    paragraph = " ".join((doc or "").split("\n\n")[0].split())
    return re.split(r"(?<!et al)\. ", paragraph)[0].rstrip(".") + "."


def _markdown(rows: dict[str, str | None], corner: str) -> str:
    summaries = pd.Series(rows).map(_first_sentence).str.replace("|", r"\|")
    lines = [f"| `{name}` | {summary} |\n" for name, summary in summaries.items()]
    return f"| {corner} | Summary |\n|---|---|\n" + "".join(lines)


def names(module_name: str) -> str:
    module = pkgutil.resolve_name(module_name)
    listed = sorted(module.__all__, key=str.lower)
    return _markdown({name: inspect.getdoc(getattr(module, name)) for name in listed}, "Name")


def commands() -> str:
    listed = typer.main.get_command(app).commands
    return _markdown({name: command.help for name, command in listed.items()}, "Command")


TABLES = {"commands": commands, **{name: partial(names, name) for name in MODULES}}
