"""The `workbench` command. Commands import what they need when they run, so `--help` is quick."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from workbench.cli import analyse, circuit, discover, features, figures, inspect, research, tools
from workbench.cli.console import warn
from workbench.core.errors import InputError

app = typer.Typer(
    help="Look inside Prior-data Fitted Networks, and find the kernel of your data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    tools.serve,
    inspect.inspect,
    discover.discover,
    research.probe,
    circuit.circuit,
    research.sweep,
    research.experiment,
    research.train,
    features.autoencoder,
    features.features,
    figures.figures,
    tools.bench,
    tools.cache,
):
    app.command()(command)
app.command(context_settings=analyse.PASSES_ITS_WORDS_ON, add_help_option=False)(analyse.analyse)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"PFN Workbench {version('pfn-workbench')}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", callback=_print_version, is_eager=True, help="Print the version."
)


@app.callback()
def _before_any_command(version: Annotated[bool, _VERSION] = False) -> None:
    from workbench.core.memory import reuse_freed_memory

    reuse_freed_memory()


def _is_out_of_memory(error: Exception) -> bool:
    """Torch reports it as a RuntimeError, in other words on each device."""
    phrases = ("can't allocate memory", "not enough memory", "out of memory")
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in phrases)


def main(arguments: list[str] | None = None) -> None:
    # Torch and SciPy leave so many objects that collecting them, on import and at exit, is slow.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a terminal that lacks ² must not stop a result
            # Windows gives a file or a pipe its legacy code page, which has no 東京.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
    try:
        app(arguments, prog_name="workbench")
    except InputError as error:
        warn(error, "Error")
        sys.exit(2)
    except (MemoryError, RuntimeError) as error:
        if not _is_out_of_memory(error):
            raise
        warn("Out of memory; try smaller sizes.", "Error")
        sys.exit(2)
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        warn(f"{error.strerror or error}{where}", "Error")
        sys.exit(2)
