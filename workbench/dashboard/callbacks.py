"""The callbacks that every page has: drawing views, downloads, and state in the URL."""

import json
from functools import partial
from typing import Any

import pandas as pd
from dash import Dash, Input, Output, State, ctx, dcc, no_update

from workbench.dashboard import layout
from workbench.dashboard.controls import Slider
from workbench.dashboard.jobs import Job, Jobs, describe
from workbench.dashboard.page import Page, View
from workbench.plotting.data import figure_data
from workbench.plotting.summary import Summary
from workbench.support.errors import MissingPart
from workbench.support.tables import to_csv

_PATIENCE_SECONDS = 0.3
"""A result that comes within this is sent at once, with no progress bar."""


def progress_outputs(id: str) -> dict[str, Output]:
    return {
        "idle": Output(f"{id}-busy", "hidden"),
        "doing": Output(f"{id}-doing", "children"),
        "percent": Output(f"{id}-bar", "value"),
        "cancel": Output(f"{id}-cancel", "children"),
        "stopped": Output(f"{id}-tick", "disabled"),
    }


def progress_values(job: Job | None) -> dict[str, Any]:
    if job is None or (job.finished.is_set() and not job.is_cancelled):
        return {"idle": True, "doing": "", "percent": 0, "cancel": "Cancel", "stopped": True}
    if job.is_cancelled:
        return {
            "idle": False,
            "doing": "Cancelled.",
            "percent": 0,
            "cancel": "Run again",
            "stopped": True,
        }
    what, done, total = job.status
    percent = max(100 * done / max(total, 1), 4)
    return {
        "idle": False,
        "doing": f"{what}…",
        "percent": percent,
        "cancel": "Cancel",
        "stopped": False,
    }


def _bind_drawing(app: Dash, page: Page, view: View, jobs: Jobs) -> None:
    id, slots = page.id(view.key, "view"), range(1 + page.compares(view))
    outputs = progress_outputs(id) | {
        "message": Output(f"{id}-message", "children"),
        "code": Output(f"{id}-code", "children"),
        "look": Output(id, "className"),
    }
    for slot in slots:
        outputs[f"note{slot}"] = Output(f"{id}-note{slot}", "children")
        if not view.is_table:
            outputs[f"figure{slot}"] = Output(f"{id}-graph{slot}", "figure")
    inputs = {
        "raw": {key: page.wire(key) for key in page.keys_of(view)},
        "events": [Input(f"{id}-tick", "n_intervals"), Input(f"{id}-cancel", "n_clicks")],
        "tab": State(page.id("tab"), "data"),
    }

    def in_background(calls: list[dict[str, Any]], tab: str) -> Job:
        owner, key = (str(tab), id), tuple(tuple(call.items()) for call in calls)
        held, pressed = jobs.get(owner), f"{id}-cancel.n_clicks" in ctx.triggered_prop_ids
        restart = pressed and held is not None and held.is_cancelled
        job = jobs.ensure(owner, key, partial(view.run, calls), restart)
        job.is_cancelled |= pressed and not restart and not job.finished.is_set()
        job.finished.wait(_PATIENCE_SECONDS)
        return job

    @app.callback(output=outputs, inputs=inputs)
    def draw(raw: dict[str, Any], events: Any, tab: str) -> dict[str, Any]:
        answer = dict.fromkeys(outputs, no_update) | progress_values(None) | {"message": None}
        try:
            calls = page.calls(view, raw)
            answer["code"] = view.code(calls)
            if view.may_be_slow:
                job = in_background(calls, tab)
                if not (state := progress_values(job))["idle"]:
                    return answer | state | {"look": layout.card_class(view, "loading", len(calls))}
                results, error, lacks_a_part = job.result, job.error, job.lacks_a_part
            else:
                results, error, lacks_a_part = view.run(calls), None, False
        except Exception as fault:
            error, lacks_a_part = describe(fault), isinstance(fault, MissingPart)
        if error:
            return answer | {
                "message": layout.alert(error, "gray" if lacks_a_part else "red"),
                "look": layout.card_class(view, "lacking" if lacks_a_part else "failed", 1),
            }
        for slot, result in enumerate(results):
            if isinstance(result, Summary):
                answer[f"note{slot}"] = layout.summary_body(result)
                continue
            name = (
                f"{calls[slot][page.compared]}: ".rpartition("/")[2]
                if len(calls) > 1 and page.compared
                else ""
            )
            answer |= {
                f"figure{slot}": result,
                f"note{slot}": (name + (result.layout.meta or "")).removesuffix(": "),
            }
        return answer | {"look": layout.card_class(view, "ready", len(calls))}


def _bind_tools(app: Dash, page: Page, view: View) -> None:
    id = page.id(view.key, "view")
    app.clientside_callback(
        "(clicks) => clicks % 2 === 0",
        Output(f"{id}-snippet", "hidden"),
        Input(f"{id}-python", "n_clicks"),
        prevent_initial_call=True,
    )
    for kind in () if view.is_table else ("svg", "png"):
        save = f"() => {{ window.workbench.saveImages({json.dumps(id)}, {json.dumps(kind)}); }}"
        app.clientside_callback(save, Input(f"{id}-{kind}", "n_clicks"), prevent_initial_call=True)

    @app.callback(
        Output(f"{id}-download", "data"),
        inputs={
            "clicks": Input(f"{id}-csv", "n_clicks"),
            "raw": {k: page.wire(k, State) for k in page.keys_of(view)},
        },
        prevent_initial_call=True,
    )
    def download(clicks: int, raw: dict[str, Any]) -> Any:
        try:
            results = view.run(page.calls(view, raw))
        except ValueError:  # the view already shows why
            return no_update
        tables = [r.table if isinstance(r, Summary) else figure_data(r) for r in results]
        if len(tables) > 1:
            tables = [
                table.assign(panel=side)
                for table, side in zip(tables, ("first", "compared"), strict=True)
            ]
        return dcc.send_string(to_csv(pd.concat(tables)), f"{page.id(view.key)}.csv")


def bind_page(app: Dash, page: Page, jobs: Jobs) -> None:
    for view in page.views:
        _bind_drawing(app, page, view, jobs)
        _bind_tools(app, page, view)
    defaults = json.dumps([[key, control.default] for key, control in page.controls.items()])
    app.clientside_callback(
        f"(...values) => {{ workbench.keepInUrl({json.dumps(page.path)}, {defaults}, values); }}",
        [page.wire(key) for key in page.controls],
    )
    for key, control in page.controls.items():
        if isinstance(control, Slider):
            app.clientside_callback(
                "(value) => String(value)",
                Output(page.id(key, "shown"), "children"),
                page.wire(key),
            )
    if page.bind:
        page.bind(app, page)
