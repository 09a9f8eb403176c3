"""Many series at once: the PFN forecasts them in batches, and workers share the searches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pandas as pd

from workbench.core.errors import InputError, Message, Note
from workbench.core.parallel import run_each
from workbench.core.progress import Progress, in_notebook
from workbench.reading.columns import Dataset
from workbench.series.forecasting import bounds_table, direct_bounds, next_labels
from workbench.series.history import History
from workbench.series.methods import DEFAULT_LEVEL, Choice, check_request, choose
from workbench.series.modelling import SearchOptions
from workbench.series.pipeline import discover_dataset, prepare
from workbench.series.result import Discovery

_SEARCHES_AT_ONCE = 16
_FORECASTS_AT_ONCE = 2000


@dataclass(frozen=True)
class Request:
    steps: int | None = None
    """How far to forecast, if at all."""
    method: str = "auto"
    level: float = DEFAULT_LEVEL
    needs_periods: bool = True
    """If not, only series that the GP forecasts are searched, and that is the slow part."""
    options: dict[str, Any] = field(default_factory=dict)
    """For `discover_dataset`."""


@dataclass(frozen=True)
class Outcome:
    data: Dataset
    fault: str | None = None
    """Why there is nothing else."""
    rows_used: int = 0
    warnings: Sequence[str] = ()
    history: History | None = None
    found: Discovery | None = None
    choice: Choice | None = None
    forecast: pd.DataFrame | None = None


def _without_search(data: Dataset, request: Request) -> Outcome | None:
    assert request.steps
    rows, history = prepare(data, request.options.get("log", False))
    if history is None:
        return None
    choice = choose(history, request.steps, request.method)
    if choice.method == "gp":
        return None
    warnings = [*data.notes, *rows.warnings]
    return Outcome(data, rows_used=len(rows.x), warnings=warnings, history=history, choice=choice)


def _with_search(data: Dataset, request: Request, progress: Progress) -> Outcome:
    found = discover_dataset(data, progress=progress, **request.options)
    outcome = Outcome(
        data, rows_used=found.rows_used, warnings=found.warnings, history=found.history, found=found
    )
    if not request.steps:
        return outcome
    choice = found.forecast_method(request.steps, request.method)
    if choice.method != "gp":
        return replace(outcome, choice=choice)
    table = found.forecast(request.steps, "gp", request.level)
    return replace(outcome, choice=choice, forecast=table)


def _analysed(data: Dataset, request: Request, progress: Progress) -> Outcome:
    """All but a forecast that needs no search."""
    try:
        quick = None if request.needs_periods else _without_search(data, request)
        return quick or _with_search(data, request, progress)
    except InputError as fault:
        return Outcome(data, fault=Note(fault, *(Message(" ", note) for note in data.notes)))


def _with_direct_forecasts(outcomes: list[Outcome], request: Request) -> list[Outcome]:
    waiting = {
        index: (outcome.history, outcome.choice.method)
        for index, outcome in enumerate(outcomes)
        if outcome.history and outcome.choice and outcome.choice.method != "gp"
    }
    if not (waiting and request.steps):
        return outcomes
    device = request.options.get("device")
    histories, methods = zip(*waiting.values(), strict=True)
    each = direct_bounds(histories, methods, request.steps, request.level, device)
    done = list(outcomes)
    for index, history, bounds in zip(waiting, histories, each, strict=True):
        try:
            x = next_labels(history, request.steps)
        except InputError as fault:
            done[index] = Outcome(done[index].data, fault=Note(fault))
        else:
            table = bounds_table(x, bounds, is_numbered=done[index].data.y.ndim == 2)
            done[index] = replace(done[index], forecast=table)
    return done


def _run_piece(
    piece: tuple[int, Sequence[Dataset]], request: Request, progress: Progress = in_notebook
) -> tuple[int, list[Outcome]]:
    start, datasets = piece
    outcomes = [_analysed(data, request, progress) for data in datasets]
    return start, _with_direct_forecasts(outcomes, request)


def analyse_all(
    datasets: Sequence[Dataset],
    request: Request,
    jobs: int = 1,
    scheduler: str | None = None,
    progress: Progress = in_notebook,
) -> list[Outcome]:
    """An outcome for each dataset, in their order. One that fails does not stop the others."""
    check_request(request.steps or 1, request.method, request.level)
    SearchOptions(**request.options)
    if len(datasets) == 1 and scheduler is None:
        return _run_piece((0, datasets), request, progress)[1]
    is_searched = request.needs_periods or request.method == "gp"
    most = _SEARCHES_AT_ONCE if is_searched else _FORECASTS_AT_ONCE
    size = min(most, math.ceil(len(datasets) / jobs))
    pieces = [(start, datasets[start : start + size]) for start in range(0, len(datasets), size)]
    done: dict[int, list[Outcome]] = {}
    for start, outcomes in run_each(partial(_run_piece, request=request), pieces, jobs, scheduler):
        done[start] = outcomes
        progress("analysing series", sum(map(len, done.values())), len(datasets))
    return [outcome for start in sorted(done) for outcome in done[start]]
