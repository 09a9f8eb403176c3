"""What the browser is told about a page's views and controls, and the files it may save."""

import json
import time
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import pandas as pd

from workbench.core.errors import MissingPart
from workbench.core.plotting.data import figure_data
from workbench.core.plotting.summary import Summary
from workbench.core.progress import Progress, silent
from workbench.core.tables import to_csv
from workbench.dashboard.jobs import Job, Jobs, describe
from workbench.dashboard.page import Page, View
from workbench.dashboard.scales import share_scales
from workbench.dashboard.settings import Settings
from workbench.dashboard.wire import Parts, plain_figure

Answer = dict[str, Any]
_PATIENCE_SECONDS = 0.25
"""How long a request waits for background work before it reports progress instead."""
_MAX_TABLE_ROWS = 200


def _results(page: Page, view: View, settings: Settings, progress: Progress) -> list[Any]:
    """If only one of two models lacks a part, its error stands in for its figure."""
    results = []
    for call in page.calls(view, settings):
        try:
            results += view.run([call], progress)
        except MissingPart as error:
            results.append(MissingPart(str(error)))  # without the traceback, and all that it holds
    if all(isinstance(result, MissingPart) for result in results):
        raise results[0]
    return results


def _summary_slot(summary: Summary, reword: Callable[[str], str]) -> Answer:
    table = summary.table.head(_MAX_TABLE_ROWS)
    sentences = list(map(reword, summary.sentences))
    if len(summary.table) > len(table):
        sentences.append(f"These are the first {len(table)} rows; the CSV has them all.")
    return {
        "sentences": sentences,
        "head": [str(name) for name in table.columns],
        "rows": table.astype(object).where(table.notna(), "").astype(str).to_numpy().tolist(),
        "warnings": list(map(reword, summary.warnings)),
    }


def _slot(page: Page, result: Any) -> Answer:
    if isinstance(result, MissingPart):
        return {"note": str(result)}
    if isinstance(result, Summary):
        return {"summary": _summary_slot(result, page.reword)}
    figure = plain_figure(result)
    return {"figure": figure, "note": page.reword(figure["layout"].pop("meta", ""))}


def _failure(page: Page, error: Exception) -> Answer:
    state = "lacking" if isinstance(error, MissingPart) else "failed"
    return {"state": state, "message": page.reword(describe(error))}


def draw(page: Page, view: View, settings: Settings, progress: Progress = silent) -> Answer:
    """Plain data only, so that a finished job holds no model and no upload."""
    try:
        slots = [_slot(page, result) for result in _results(page, view, settings, progress)]
        link = view.link and view.link.address(settings)
    except Exception as error:
        return _failure(page, error)
    for slot, name in zip(slots, page.names(view, settings), strict=True):
        slot["name"] = name
    figures = [slot["figure"] for slot in slots if "figure" in slot]
    if len(figures) > 1:
        share_scales(figures)
    code = view.code(page.calls(view, settings))
    return {"state": "ready", "slots": slots, "code": code, "link": link}


def _packed(answer: Answer, held: Collection[str]) -> Answer:
    if answer["state"] != "ready":
        return answer
    parts = Parts(held)
    slots = [
        slot | {"figure": parts.figure(slot["figure"])} if "figure" in slot else slot
        for slot in answer["slots"]
    ]
    return answer | {"slots": slots, "code": parts.refer(answer["code"]), "parts": parts.new}


def _progress_of(job: Job) -> Answer:
    what, done, total = job.status
    return {"state": "working", "doing": what, "share": done / max(total, 1)}


def answer_views(
    page: Page, settings: Settings, asked: Mapping[str, Collection[str]], tab: str, jobs: Jobs
) -> dict[str, Answer]:
    """`asked` has, for each view, the digests of the parts that its card holds."""
    answers, started = {}, {}
    for view in map(page.view, asked):
        if not view.may_be_slow:
            answers[view.key] = draw(page, view, settings)
            continue
        try:
            values = json.dumps([settings.value(key) for key in page.keys_of(view)])
            work = partial(draw, page, view, settings)
            started[view.key] = jobs.watch((tab, view.key), (page.id(view.key), values), work)
        except Exception as error:
            answers[view.key] = _failure(page, error)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for key, job in started.items():
        if job.finished.wait(max(deadline - time.monotonic(), 0)) and not job.is_cancelled:
            answers[key] = job.result or {"state": "failed", "message": job.error}
            jobs.leave((tab, key))
        else:
            answers[key] = _progress_of(job)
    return {key: _packed(answers[key], held) for key, held in asked.items()}


def control_states(page: Page, settings: Settings) -> dict[str, Answer]:
    """A reason for being unused is given once for a run of controls that share it."""
    states, last_reason = {}, None
    for key, control in page.controls.items():
        reason = control.why_unused(settings)
        said = None if reason == last_reason else reason
        states[key] = {"props": control.props(settings), "reason": said}
        last_reason = reason
    return states


def answer_controls(page: Page, settings: Settings, held: Collection[str]) -> Answer:
    parts = Parts(held)
    answer: Answer = {
        "states": parts.refer(control_states(page, settings)),
        "parts": parts.new,
        "corrections": settings.corrections(),
        "notices": settings.notices(),
    }
    if status := page.status and page.status(settings):
        button = status.button and {"key": status.button.key, "label": status.button.label}
        answer["status"] = {
            "text": status.text,
            "share": status.share_done,
            "isRunning": status.is_running,
            "button": button,
        }
    return answer


def csv_of(page: Page, view: View, settings: Settings) -> str:
    """The numbers of each figure under its model's name, with its note in the first row."""
    tables = []
    results = _results(page, view, settings, silent)
    for result, name in zip(results, page.names(view, settings), strict=True):
        if isinstance(result, MissingPart):
            continue
        if isinstance(result, Summary):
            table, note = result.table, " ".join([*result.sentences, *result.warnings])
        else:
            table, note = figure_data(result), result.layout.meta
        table = table.reset_index(drop=True)
        if name and page.compared not in table:
            table.insert(0, str(page.compared), name)
        if note and "note" not in table:
            table = table.join(pd.DataFrame({"note": [page.reword(note)]}), how="outer")
        tables.append(table)
    return to_csv(pd.concat(tables))
