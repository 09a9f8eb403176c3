"""What the browser is told about a page's views and controls, and the files that it may save."""

import base64
import json
import time
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.io.json import to_json_plotly

from workbench.core.calls import with_imports
from workbench.core.errors import MissingPart
from workbench.core.plotting.theme import Sketch, Trace
from workbench.core.progress import Progress, silent
from workbench.core.tables import to_csv
from workbench.core.threads import one_thread
from workbench.dashboard.controls import Settings
from workbench.dashboard.jobs import Job, Jobs, describe
from workbench.dashboard.page import Drawing, Page, Shown, View

Answer = dict[str, Any]
CSV = "CSV"
_PATIENCE_SECONDS = 0.25
"""How long a request waits for background work before it reports progress instead."""
_MAX_TABLE_ROWS = 200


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
    layout = content.layout.to_plotly_json()
    layout.pop("meta", None)
    return {"data": [trace.to_plotly_json() for trace in content.data], "layout": layout}


def _notes(page: Page, shown: Shown) -> list[str]:
    """A figure's own reading of itself comes first."""
    own = shown.content.layout.meta if isinstance(shown.content, go.Figure) else None
    others = [note for note in shown.notes if note not in (own or "")]
    return [page.worded(note) for note in (own, *others) if note]


def _colour_range(trace: Trace) -> tuple[float, float]:
    if "zmin" in trace and "zmax" in trace:
        return trace["zmin"], trace["zmax"]
    values = np.nan_to_num(np.asarray(trace["z"], dtype=float))
    if trace.get("zmid") == 0:
        return -np.abs(values).max(), np.abs(values).max()
    return values.min(), values.max()


def _share_colours(traces: tuple[Trace, ...]) -> None:
    if all(trace.get("type") == "heatmap" for trace in traces):
        lows, highs = zip(*map(_colour_range, traces), strict=True)
        for trace in traces:
            trace.update(zmin=float(min(lows)), zmax=float(max(highs)))


def _share_height(layouts: list[dict[str, Any]]) -> None:
    axes = [layout.get("yaxis", {}) for layout in layouts]
    if all("range" in axis and axis.get("title") == axes[0].get("title") for axis in axes):
        lows, highs = zip(*(axis["range"] for axis in axes), strict=True)
        if all(low < high for low, high in zip(lows, highs, strict=True)):
            for layout, axis in zip(layouts, axes, strict=True):
                layout["yaxis"] = axis | {"range": [min(lows), max(highs)]}


def _share_scales(figures: list[Sketch]) -> None:
    """So that equal values look equal: matching maps' colours, and y axes that are fixed."""
    for traces in zip(*(figure["data"] for figure in figures), strict=False):
        _share_colours(traces)
    _share_height([figure["layout"] for figure in figures])


def _each_shown(
    page: Page, view: View, settings: Settings, progress: Progress
) -> list[Shown | str]:
    """If only one of two models lacks a part, the reason stands in for its figure."""
    found: list[Shown | str] = []
    for arguments in page.arguments(view, settings):
        try:
            found.append(view.run(arguments, progress))
        except MissingPart as error:
            found.append(page.worded(error))
    if all(isinstance(shown, str) for shown in found):
        raise MissingPart(str(found[0]))
    return found


def _slot(page: Page, shown: Shown | str) -> Answer:
    if isinstance(shown, str):
        return {"notes": [shown]}
    notes, content = _notes(page, shown), shown.content
    slot = {"notes": notes, "warnings": list(map(page.worded, shown.warnings))}
    if not isinstance(content, pd.DataFrame):
        return slot | {"figure": _sketch_of(content)}
    table = content.head(_MAX_TABLE_ROWS)
    if len(content) > len(table):
        notes.append(f"These are the first {len(table)} rows; the CSV has them all.")
    rows = table.astype(object).where(table.notna(), "").astype(str).to_numpy().tolist()
    return slot | {"table": {"head": [str(name) for name in table.columns], "rows": rows}}


def _failure(page: Page, error: Exception) -> Answer:
    state = "lacking" if isinstance(error, MissingPart) else "failed"
    return {"state": state, "message": describe(error, page.worded)}


@one_thread()  # requests run side by side, and most are too small to split
def draw(page: Page, view: View, settings: Settings, progress: Progress = silent) -> Answer:
    """Plain data only, so that a finished job holds no model and no upload."""
    try:
        each = _each_shown(page, view, settings, progress)
        slots = [_slot(page, shown) for shown in each]
        link = view.link and view.link.address(settings)
    except Exception as error:
        return _failure(page, error)
    for slot, name in zip(slots, page.names(view, settings), strict=True):
        slot["name"] = name
    figures = [slot["figure"] for slot in slots if "figure" in slot]
    if len(figures) > 1:
        _share_scales(figures)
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
            answers[view.key] = _failure(page, error)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for key, job in started.items():
        if job.finished.wait(max(deadline - time.monotonic(), 0)) and not job.is_cancelled:
            answers[key] = job.result or {"state": "failed", "message": job.error}
            jobs.leave((tab, key))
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


def _csv(page: Page, view: View, settings: Settings) -> str:
    """The numbers of each figure under its model's name, with its notes in the first row."""
    tables = []
    each = _each_shown(page, view, settings, silent)
    for shown, name in zip(each, page.names(view, settings), strict=True):
        if isinstance(shown, str):
            continue
        table = shown.table().reset_index(drop=True)
        note = " ".join([*_notes(page, shown), *map(page.worded, shown.warnings)])
        if name and page.compared not in table:
            table.insert(0, str(page.compared), name)
        if note and "note" not in table:
            table = table.join(pd.DataFrame({"note": [note]}), how="outer")
        tables.append(table)
    return to_csv(pd.concat(tables))


def file_of(page: Page, view: View, label: str, settings: Settings) -> tuple[str, bytes]:
    """The name and the contents of the file that one of a card's buttons saves."""
    if label == CSV:
        return f"{page.id(view.key)}.csv", _csv(page, view, settings).encode()
    download = {own.label: own for own in view.downloads}[label]
    maker = View(label, "", "", download.function)
    content = maker.run(maker.arguments(settings))
    return download.file_name, content.encode() if isinstance(content, str) else content
