"""The flags by which a command takes a user's own tasks in place of a prior."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Annotated, Any

import typer


def _option(words: str) -> Any:
    return typer.Option(help=f"With --data: {words}")


def _flags(
    data: Annotated[str | None, typer.Option(help="A file of your own series or rows.")] = None,
    y: Annotated[str | None, _option("the column of the values, or of a table's target.")] = None,
    time: Annotated[str | None, _option("the column of time.")] = None,
    series: Annotated[str | None, _option("the columns that tell the series apart.")] = None,
    labels: Annotated[str | None, _option("the columns of labels, with commas.")] = None,
    group: Annotated[str | None, _option("a column whose groups are never split.")] = None,
    window: Annotated[int | None, _option("cut each series into tasks of so many points.")] = None,
    stride: Annotated[int | None, _option("how far apart the windows start.")] = None,
    n_query: Annotated[int | None, _option("points or rows held out of each task.")] = None,
    as_table: Annotated[
        bool, typer.Option("--as-table", help="With --data: its rows are cases, and no series.")
    ] = False,
) -> None:
    """Each is the setting of an analysis of the same name."""


def with_data_flags(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets those that were given as one dictionary, its parameter `own_data`."""
    flags = signature(_flags).parameters

    @wraps(command)
    def extended(**given: Any) -> None:
        values = {name: given.pop(name) for name in flags}
        own_data = {name: own for name, own in values.items() if own is not flags[name].default}
        command(**given, own_data=own_data)

    kept = [own for name, own in signature(command).parameters.items() if name != "own_data"]
    parameters = [own.replace(kind=own.KEYWORD_ONLY) for own in [*kept, *flags.values()]]
    extended.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
    extended.__annotations__ = {own.name: own.annotation for own in parameters}
    return extended
