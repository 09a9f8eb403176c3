"""Sweeps: run a grid of probes, and read the results of any sweep."""

import secrets
import time
from functools import partial
from typing import Any

from dash import Dash, Input, Output, State, ctx, dcc, html, no_update

from workbench.dashboard.callbacks import progress_outputs, progress_values
from workbench.dashboard.catalogue import OWN_SWEEP, Catalogue
from workbench.dashboard.controls import Choice, Choices, Toggle, as_data, plain
from workbench.dashboard.jobs import Jobs
from workbench.dashboard.layout import alert, button, progress_row
from workbench.dashboard.page import Page, View
from workbench.dashboard.pages import shared
from workbench.support.errors import InputError
from workbench.support.progress import Progress
from workbench.sweeps import views as sweeps
from workbench.sweeps.grid import SweepSpec, sweep

_SPEC_KEYS = ("models", "tasks", "sites", "poolings", "probes", "layers", "n_tasks")
_RUN = "sweeps-run"


def _work(spec: SweepSpec, folder: str, progress: Progress) -> None:
    sweep(spec, folder, progress=progress)


def _bind(app: Dash, page: Page, catalogue: Catalogue, jobs: Jobs) -> None:
    outputs = progress_outputs(_RUN) | {
        "mine": Output("sweeps-mine", "data"),
        "listed": Output(page.id("folder"), "data"),
        "opened": page.wire("folder", Output),
        "message": Output("sweeps-message", "children"),
    }
    events = [
        Input("sweeps-start", "n_clicks"),
        Input(f"{_RUN}-cancel", "n_clicks"),
        Input(f"{_RUN}-tick", "n_intervals"),
    ]
    states = {
        "raw": {key: page.wire(key, State) for key in _SPEC_KEYS},
        "mine": State("sweeps-mine", "data"),
        "opened": page.wire("folder", State),
    }

    def start(key: str, spec: Any) -> None:
        jobs.ensure(
            key,
            spec,
            partial(_work, spec, catalogue.sweep_folder(key)),
            restart=True,
            needs_watching=False,
        )

    @app.callback(output=outputs, inputs={"events": events, **states})
    def control(events: Any, raw: dict[str, Any], mine: Any, opened: Any) -> dict[str, Any]:
        """`mine` lists this browser's own sweeps as [key, label], newest first."""
        answer: dict[str, Any] = dict.fromkeys(outputs, no_update)
        pressed = ctx.triggered_prop_ids.values()
        own = {str(key): str(label) for key, label in (mine or [])[:20]}
        job = jobs.get(newest := next(iter(own), ""))
        try:
            if "sweeps-start" in pressed and events[0]:
                if job and not (job.finished.is_set() or job.is_cancelled):
                    raise InputError("Your last sweep is still running; wait for it or cancel it.")
                values = {key: page.controls[key].argument(raw[key]) for key in _SPEC_KEYS}
                newest = OWN_SWEEP + secrets.token_hex(16)
                start(newest, SweepSpec.parse({**values, "n_context": 100}, "The sweep"))
                own = {newest: f"yours, started {time.strftime('%d %b %H:%M:%S')}", **own}
                answer |= {"mine": list(own.items()), "message": None}
            elif f"{_RUN}-cancel" in pressed and events[1] and job:
                if not job.is_cancelled:
                    job.is_cancelled = not job.finished.is_set()
                elif job.finished.wait(10):
                    start(newest, job.key)  # resumes where it stopped
        except InputError as error:
            answer["message"] = alert(str(error))
        job = jobs.get(newest)
        state = progress_values(job)
        if job and state["idle"] and any(events):
            answer["message"] = alert(
                job.error or "The sweep has finished.", "red" if job.error else "green"
            )
            answer["opened"] = no_update if job.error else newest
        linked = {opened: "from the link"} if str(opened).startswith(OWN_SWEEP) else {}
        return answer | state | {"listed": as_data({**linked, **own, **catalogue.sweep_options()})}

    @app.callback(
        Output(page.id("only"), "data"),
        page.wire("only", Output),
        page.wire("folder"),
        page.wire("only", State),
    )
    def list_filters(folder: Any, only: Any) -> tuple[Any, list[str]]:
        try:
            filters = sweeps.filters_of(page.controls["folder"].argument(folder))
        except InputError:  # the views show why
            filters = []
        return as_data(plain(*filters)), [
            f for f in page.controls["only"].clean(only) if f in filters
        ]


def page(catalogue: Catalogue, jobs: Jobs) -> Page:
    sidebar = [
        Choice(
            "folder",
            "Results",
            "table3",
            catalogue.sweep_options,
            is_open=True,
            convert=catalogue.sweep_folder,
        ),
        Choice("rows", "Rows", "task", plain(*sweeps.AXES)),
        Choice("columns", "Columns", "site", plain(*sweeps.AXES)),
        Choices("only", "Filters", ("model=dva",), {}, is_open=True),
        "A new sweep",
        Choices(
            "models",
            "Models",
            ("dva",),
            plain(*catalogue.models),
            convert=lambda names: [catalogue.models[n] for n in names],
        ),
        Choices("tasks", "Tasks", ("frequency", "noise"), shared.TASKS),
        Choices("sites", "Sites", ("h", "v"), shared.site_options(catalogue, shared.SITES)),
        Choices("poolings", "Poolings", ("mean",), shared.POOLINGS),
        Choices("probes", "Probes", ("ridge",), shared.PROBES),
        Toggle("layers", "Every layer", False, convert=lambda every: "all" if every else None),
        shared.size_choice(),
        button("Start", "sweeps-start", variant="filled", size="xs"),
        progress_row(_RUN),
        html.Div(id="sweeps-message", role="status"),
        dcc.Interval(id=f"{_RUN}-tick", interval=700, disabled=True),
        dcc.Store(id="sweeps-mine", storage_type="local"),
    ]
    views = [
        View(
            "bars",
            "Scores",
            "With 95% intervals. Set the columns to source to see the controls.",
            sweeps.bars,
            is_wide=True,
        ),
        View(
            "pivot", "Pivot table", "The same numbers.", sweeps.pivot, is_wide=True, is_table=True
        ),
    ]
    intro = (
        "A sweep runs a probe for every combination of settings. The first shown is the paper's "
        "Table 3 on our models. "
        "Folders made by the workbench sweep command appear under Results too."
    )
    return Page(
        "Sweeps",
        "/sweeps",
        intro,
        sidebar,
        views,
        bind=lambda app, page: _bind(app, page, catalogue, jobs),
    )
