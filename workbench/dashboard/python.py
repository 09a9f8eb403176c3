"""A card's Python. Where a card is one call to the library, that call is both run and shown."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import pandas as pd

from workbench.core.calls import Call, literal
from workbench.core.memo import Memo
from workbench.core.progress import Progress, silent
from workbench.dashboard.catalogue import loaded
from workbench.dashboard.page import Shown
from workbench.figures import plot
from workbench.models.registry import load

MAX_QUICK_RESULTS = 16
POOLED_LINE = "pooled = probes.pool(model.probed_rows(hook, cache[hook], len(x)).cpu(), 'mean')"
_QUICK, _SLOW = Memo(MAX_QUICK_RESULTS), Memo(256)
"""Apart, so that a dragged slider does not push out what took a minute."""
_FIGURES = Memo(128)
"""Plotly takes longer to check a large figure than the browser takes to draw it."""
_HEARD: ContextVar[list[str]] = ContextVar("heard")


@contextmanager
def gathering_notes() -> Iterator[list[str]]:
    """The notes of every result that `result_of` gives meanwhile, and of those it was made from."""
    notes: list[str] = []
    outer = _HEARD.set(notes)
    try:
        yield notes
    finally:
        _HEARD.reset(outer)


def loading(model: str) -> Call:
    return Call(load, model)


def _reports_progress(call: Call) -> bool:
    return "progress" in inspect.signature(call.function).parameters


def _run(call: Call, progress: Progress) -> Any:
    def value(argument: Any) -> Any:
        return result_of(argument, progress) if isinstance(argument, Call) else argument

    keywords = {name: value(argument) for name, argument in call.kwargs.items()}
    reporting = {"progress": progress} if _reports_progress(call) else {}
    return call.function(*map(value, call.args), **keywords, **reporting)


def result_of(
    call: Call, progress: Progress = silent, stored: Callable[[], Any] | None = None
) -> Any:
    """`call.run()`, remembered, as are its arguments. `stored` may give the result ready made."""
    if call.function is load:
        return loaded(*call.args)
    memo = _SLOW if _reports_progress(call) else _QUICK

    def compute(report: Progress) -> tuple[Any, list[str]]:
        with gathering_notes() as of_arguments:
            result = (stored and stored()) or _run(call, report)
        return result, [*notes_of(result), *of_arguments]

    result, notes = memo.get(call.key(), compute, progress)
    _HEARD.get([]).extend(notes)
    return result


def notes_of(result: Any) -> list[str]:
    if isinstance(result, pd.DataFrame):
        return list(result.attrs.get("notes", ()))
    return [*getattr(result, "notes", ()), *getattr(result, "warnings", ())]


def plotted(call: Call, progress: Progress = silent, notes: Sequence[str] = ()) -> Shown:
    """The card of a result that `workbench.plot` draws."""
    return drawn(Call(plot, call), progress, notes)


def drawn(call: Call, progress: Progress = silent, notes: Sequence[str] = ()) -> Shown:
    """The card of a call that draws the result which is its first argument."""
    result = result_of(call.args[0], progress)
    figure = _FIGURES.get(call.key(), lambda _: _run(call, progress), progress)
    return Shown(
        figure, lines(call.assigned("figure"), "figure.show()"), [*notes, *notes_of(result)]
    )


# For cards that are composed of several calls


def lines(*parts: str | None) -> str:
    return "\n".join(filter(None, parts))


def model_line(model: str) -> str:
    return f"model = workbench.load({model!r})"


def showing(figure: str) -> str:
    return f"{figure}.show()"


def pandas_plot(table: str, **options: Any) -> str:
    """The line that draws a DataFrame or a Series."""
    listed = "".join(f"{name}={literal(value)}, " for name, value in options.items())
    return showing(f"{table}.plot({listed}backend='plotly')")


def pandas_map(table: str) -> str:
    """The line that draws a DataFrame as a heat map, over its index and columns."""
    return pandas_plot(table, kind="imshow", origin="lower", aspect="auto")
