"""Discover: the periods, kernel and forecast of a file."""

from typing import Any

import dash_mantine_components as dmc
from dash import Dash, Input, Output, State, ctx, dcc, html, no_update

from workbench.dashboard.catalogue import MOST_UPLOAD_BYTES, Catalogue, too_large
from workbench.dashboard.controls import Choice, Slider, Text, Toggle, as_data, plain
from workbench.dashboard.layout import alert, button
from workbench.dashboard.page import Page, View
from workbench.discovery import views as series
from workbench.examples import EXAMPLES
from workbench.support.errors import InputError
from workbench.support.tables import to_csv

_COLUMN_KEYS = ("x", "y", "error")
_SECTIONS = ("Fit and forecast", "Spectrum", "Kernel", "Components", "Residuals", "Back-test")


def _bind_upload(app: Dash, page: Page, catalogue: Catalogue) -> None:
    # The browser checks the size, and empties the control so that the same file can come again.
    app.clientside_callback(
        f"(contents, name) => window.workbench.takeUpload(contents, name, {MOST_UPLOAD_BYTES})",
        Output("discover-received", "data"),
        Output("discover-upload", "contents"),
        Input("discover-upload", "contents"),
        State("discover-upload", "filename"),
        prevent_initial_call=True,
    )

    @app.callback(
        Output(page.id("file"), "data"),
        page.wire("file", Output),
        Output("discover-upload-message", "children"),
        Input("discover-received", "data"),
        page.wire("file", State),
        prevent_initial_call=True,
    )
    def receive(received: dict[str, Any], current: Any) -> tuple[Any, Any, Any]:
        name = str(received.get("name"))[:100]
        try:
            if received.get("contents") is None:
                raise InputError(too_large(name))
            key = catalogue.keep_upload(name, str(received["contents"]))
            rows = len(series.table_of(catalogue.file(key), None).lines)
        except InputError as error:
            return (
                no_update,
                no_update,
                alert(str(error) if name in str(error) else f"{name}: {error}"),
            )
        try:
            is_same = catalogue.file(str(current)) == catalogue.file(key)
        except InputError:
            is_same = False
        if is_same:
            return (
                no_update,
                no_update,
                alert(f"{name} is already open, and has not changed.", "blue"),
            )
        return (
            as_data({**EXAMPLES, key: name}),
            key,
            alert(f"Read {rows:,} rows from {name}.", "green"),
        )


def _bind(app: Dash, page: Page, catalogue: Catalogue) -> None:
    _bind_upload(app, page, catalogue)

    @app.callback(
        [Output(page.id(key), "data") for key in _COLUMN_KEYS]
        + [page.wire(key, Output) for key in _COLUMN_KEYS],
        [page.wire("file"), page.wire("decimal")],
        [page.wire(key, State) for key in _COLUMN_KEYS],
    )
    def list_columns(file: Any, decimal: Any, *chosen: Any) -> list[Any]:
        try:
            names = series.table_of(
                page.controls["file"].argument(file), page.controls["decimal"].clean(decimal)
            ).names
        except InputError:  # the views show why
            names = []
        kept = [no_update if name is None or name in names else None for name in chosen]
        return [as_data(plain(*names[:500]))] * len(chosen) + kept

    findings = page.views[0]

    @app.callback(
        Output("discover-save", "data"),
        inputs={
            "clicks": [
                Input("discover-kernel", "n_clicks"),
                Input("discover-forecast", "n_clicks"),
            ],
            "raw": {key: page.wire(key, State) for key in [*findings.needs, "steps"]},
        },
        prevent_initial_call=True,
    )
    def download(clicks: Any, raw: dict[str, Any]) -> Any:
        try:
            found, _ = series.analyse(page.calls(findings, raw)[0]["spec"])
        except InputError:
            return no_update
        if ctx.triggered_id == "discover-kernel":
            return dcc.send_string(found.kernel.to_json(), "kernel.json")
        return dcc.send_string(
            to_csv(found.forecast(page.controls["steps"].clean(raw["steps"]))), "forecast.csv"
        )


def page(catalogue: Catalogue) -> Page:
    upload = dmc.Button("Upload a CSV, xlsx or Parquet file", size="xs", fullWidth=True)
    sidebar = [
        Choice("file", "Series", "co2", EXAMPLES, is_open=True, convert=catalogue.file),
        dcc.Upload(upload, id="discover-upload"),
        html.Div(id="discover-upload-message", role="status"),
        dcc.Store(id="discover-received"),
        "Columns (guessed if none)",
        *(
            Choice(key, label, None, {}, is_open=True)
            for key, label in zip(_COLUMN_KEYS, ("x", "y", "Measurement error"), strict=True)
        ),
        Text("where", "Keep rows where (--where)", None, "band=g"),
        Toggle("log", "Model log y (--log)", False),
        "If the file is ambiguous",
        Choice("date_order", "Date order (--date-order)", None, plain("dmy", "mdy", "ymd")),
        Choice("decimal", "Decimal mark (--decimal)", None, {".": "point", ",": "comma"}),
        Text("missing", "Missing-value mark (--missing)", None, "-99.99"),
        Toggle("grid", "Year-by-month grid (--grid)", False),
        "Download",
        Slider("steps", "Points to forecast", 100, 1, 1000, 1),
        button("Forecast (CSV)", "discover-forecast", variant="light"),
        button("Kernel (JSON)", "discover-kernel", variant="light"),
        dcc.Download(id="discover-save"),
    ]
    views = [
        View(
            "findings",
            "Periods",
            "Weight is the share of the variance, and evidence the gain in log likelihood.",
            series.findings,
            is_wide=True,
            is_table=True,
        ),
        *(
            View(f"section{i}", title, "", series.section, is_wide=not i, fixed={"title": title})
            for i, title in enumerate(_SECTIONS)
        ),
        View(
            "preview",
            "The file",
            "Its first rows, as they were read.",
            series.preview,
            is_table=True,
        ),
    ]
    intro = (
        "Bring a series and get its periods, a kernel and a forecast. An upload stays in this "
        "server's memory, and only you can open it."
    )
    return Page(
        "Discover",
        "/discover",
        intro,
        sidebar,
        views,
        bind=lambda app, page: _bind(app, page, catalogue),
    )
