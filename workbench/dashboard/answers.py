"""What the browser is told about a page's views and controls, and the files that it may save."""

import base64
import json
import re
import time
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.io.json import to_json_plotly

from workbench.core.calls import with_imports
from workbench.core.errors import InputError, Message, MissingPart
from workbench.core.plotting.theme import Sketch, sketch_of
from workbench.core.progress import Progress, silent
from workbench.core.tables import to_csv
from workbench.core.threads import one_thread
from workbench.dashboard.controls import Settings
from workbench.dashboard.jobs import Job, Jobs, describe
from workbench.dashboard.page import Drawing, Page, Shown, View
from workbench.dashboard.python import gathering_notes, notes_of
from workbench.dashboard.scales import share_scales

Answer = dict[str, Any]
CSV = "CSV"
_PATIENCE_SECONDS = 0.25
"""How long a request waits for background work before it reports progress instead."""
_GRACE_SECONDS = 0.03
"""How much longer it waits once one card is ready, so that a slow card holds up no other."""
_MAX_TABLE_ROWS = 200
_MAX_STEM_BYTES = 180
"""File systems take 255 for a whole name."""


def to_json(answer: Any) -> str:
    try:
        return json.dumps(answer, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError):  # dates, NumPy's types or NaN, which Plotly's encoder knows
        return to_json_plotly(answer, engine="json")


def _sendable(value: Any) -> Any:
    """Arrays of floats go as Plotly's typed arrays, which are shorter than text and exact."""
    if isinstance(value, dict):
        return {key: _sendable(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype in (np.float32, np.float64) and value.size:
        return {
            "dtype": f"f{value.itemsize}",
            "shape": ",".join(map(str, value.shape)),
            "bdata": base64.b64encode(value.tobytes()).decode(),
        }
    return value


def _sketch_of(content: go.Figure | Drawing) -> Sketch:
    """A copy, whose scales may be changed."""
    if isinstance(content, Drawing):
        traces, layout = map(dict, content.sketch["data"]), dict(content.sketch["layout"])
        return {"data": list(traces), "layout": layout}
    return sketch_of(content)


def _notes(page: Page, shown: Shown) -> list[str]:
    """Each once. A figure's own reading of itself comes first."""
    own = shown.content.layout.meta if isinstance(shown.content, go.Figure) else None
    said: list[str] = []
    for note in filter(None, (own, *shown.notes)):
        if not any(note in earlier for earlier in (*said, *shown.warnings)):
            said.append(note)
    return list(map(page.worded, said))


def _detached(error: InputError) -> InputError:
    """A copy without the traceback, whose frames would keep an upload in memory."""
    return (MissingPart if isinstance(error, MissingPart) else InputError)(*error.parts)


def _each_shown(
    page: Page, view: View, settings: Settings, progress: Progress
) -> list[Shown | InputError]:
    """With all the library's notes. If one of two models refuses, that stands in for its figure."""
    found: list[Shown | InputError] = []
    for arguments in page.arguments(view, settings):
        try:
            with gathering_notes() as notes:
                shown = view.run(arguments, progress)
            found.append(replace(shown, notes=[*shown.notes, *notes, *notes_of(shown.content)]))
        except InputError as error:
            found.append(_detached(error))
    refusals = [own for own in found if isinstance(own, InputError)]
    if len(refusals) == len(found):  # what can be mended matters more than what a model lacks
        raise _detached(min(refusals, key=lambda error: isinstance(error, MissingPart)))
    return found


def _file_stem(*words: str) -> str:
    stem = "-".join(re.sub(r"[^\w.@=-]+", "_", own).strip("_") for own in words if own)
    return stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore")


def _slot(page: Page, shown: Shown | InputError) -> Answer:
    if isinstance(shown, InputError):
        return {"notes": [], "warnings": [page.worded(shown)]}
    notes, content = _notes(page, shown), shown.content
    slot = {"notes": notes, "warnings": list(map(page.worded, shown.warnings))}
    if not isinstance(content, pd.DataFrame):
        return slot | {"figure": _sketch_of(content)}
    table = content.head(_MAX_TABLE_ROWS)
    if len(content) > len(table):
        notes.append(f"These are the first {len(table)} rows; the CSV has them all.")
    rows = table.astype(object).where(table.notna(), "").astype(str).to_numpy().tolist()
    return slot | {"table": {"head": [str(name) for name in table.columns], "rows": rows}}


def _failure(page: Page, settings: Settings, error: Exception) -> Answer:
    """With a button for each setting that the message advises."""
    named = error.settings() if isinstance(error, Message) else ()
    advice = {
        f"Set {page.worded(Message(setting))}": changes
        for setting in named
        if (changes := settings.advised(setting))
    }
    return {
        "state": "lacking" if isinstance(error, MissingPart) else "failed",
        "message": describe(error, page.worded),
        "advice": [{"label": label, "changes": changes} for label, changes in advice.items()],
    }


def _settings_of(page: Page, view: View, settings: Settings, name: str) -> str:
    """The controls that one figure was drawn from, but for the model that `name` gives."""
    return settings.in_words(key for key in view.needs if not (name and key == page.compared))


@one_thread()  # requests run side by side, and most are too small to split
def draw(page: Page, view: View, settings: Settings, progress: Progress = silent) -> Answer:
    """Plain data only, so that a finished job holds no model and no upload."""
    try:
        each = _each_shown(page, view, settings, progress)
        slots = [_slot(page, shown) for shown in each]
        link = view.link and view.link.address(settings)
    except Exception as error:
        return _failure(page, settings, error)
    for slot, shown, name in zip(slots, each, page.names(view, settings), strict=True):
        slot["name"] = name
        if isinstance(shown, Shown):
            slot["stem"] = _file_stem(page.id(view.key), name, shown.subject)
            slot["settings"] = _settings_of(page, view, settings, name)
    figures = [slot["figure"] for slot in slots if "figure" in slot]
    if len(figures) > 1:
        share_scales(figures)
    for figure in figures:
        figure["data"] = list(map(_sendable, figure["data"]))
    code = "\n\n".join(shown.python for shown in each if isinstance(shown, Shown))
    return {"state": "ready", "slots": slots, "code": with_imports(code), "link": link}


def _progress_of(job: Job) -> Answer:
    what, done, total = job.status
    return {"state": "working", "doing": what, "share": done / max(total, 1)}


def answer_views(
    page: Page, settings: Settings, asked: list[View], tab: str, jobs: Jobs
) -> dict[str, Answer]:
    answers, started = {}, {}
    for view in asked:
        if not view.may_be_slow:
            answers[view.key] = draw(page, view, settings)
            continue
        try:
            values = json.dumps([settings.value(key) for key in page.keys_of(view)])
            work = partial(draw, page, view, settings)
            started[view.key] = jobs.watch((tab, view.key), (page.id(view.key), values), work)
        except Exception as error:
            answers[view.key] = _failure(page, settings, error)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for key, job in started.items():
        if job.finished.wait(max(deadline - time.monotonic(), 0)) and not job.is_cancelled:
            answers[key] = job.result or {"state": "failed", "message": job.error}
            jobs.leave((tab, key))
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        else:
            answers[key] = _progress_of(job)
    return answers


def control_states(page: Page, settings: Settings) -> dict[str, Answer]:
    """A reason for being unused is given once for a run of controls that share it."""
    states, last_reason = {}, None
    for key, control in page.controls.items():
        reason = control.why_unused(settings)
        said = None if reason == last_reason else reason
        states[key] = {"props": control.props(settings), "reason": said}
        last_reason = reason
    return states


def answer_controls(page: Page, settings: Settings) -> Answer:
    answer: Answer = {
        "states": control_states(page, settings),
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


def _with_remarks(table: pd.DataFrame, remarks: dict[str, str]) -> pd.DataFrame:
    """Each in the first row of a new column."""
    for heading, remark in remarks.items():
        if remark:
            table = table.join(pd.DataFrame({heading: [remark]}), how="outer", rsuffix=" (card)")
    return table


def _csv(page: Page, view: View, settings: Settings, named: list[tuple[str, Shown]]) -> str:
    """The numbers of each figure under its model's name, with its notes and its settings."""
    tables = []
    for name, shown in named:
        table = shown.table().reset_index(drop=True)
        if name and page.compared not in table:
            table.insert(0, str(page.compared), name)
        note = " ".join([*_notes(page, shown), *map(page.worded, shown.warnings)])
        remarks = {"note": note, "settings": _settings_of(page, view, settings, name)}
        tables.append(_with_remarks(table, remarks))
    return to_csv(pd.concat(tables))


def file_of(page: Page, view: View, label: str, settings: Settings) -> tuple[str, bytes]:
    """The name and the contents of the file that one of a card's buttons saves."""
    each = zip(page.names(view, settings), _each_shown(page, view, settings, silent), strict=True)
    named = [(name, shown) for name, shown in each if isinstance(shown, Shown)]
    about = dict.fromkeys(word for name, shown in named for word in (name, shown.subject))
    if label == CSV:
        stem = _file_stem(page.id(view.key), *about)
        return f"{stem}.csv", _csv(page, view, settings, named).encode()
    download = {own.label: own for own in view.downloads}[label]
    maker, kind = View(label, "", "", download.function), PurePosixPath(download.file_name)
    content = maker.run(maker.arguments(settings))
    file_name = _file_stem(kind.stem, *about) + kind.suffix
    return file_name, content.encode() if isinstance(content, str) else content
