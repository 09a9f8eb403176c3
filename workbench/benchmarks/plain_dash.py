"""The dashboard's cards as Dash's own components would make them, to measure ours against."""

import base64
from typing import Any

import dash_mantine_components as dmc
from dash import Dash, Input, Output, Patch, State, ctx, dcc, html

from workbench.dashboard.answers import control_states, draw
from workbench.dashboard.page import Page
from workbench.dashboard.uploads import Uploads

WAYS = ("plain", "plain with Patch")
_WIDTHS_PX = {False: 480, True: 990}
"""Of a card, and of a wide one, as the dashboard lays them out in the benchmark's window."""
_SIDEBAR = {"width": 236, "flex": "none"}
_CARDS = {"display": "flex", "flexWrap": "wrap", "alignContent": "start"}


def _app() -> Dash:
    return Dash(__name__, include_assets_files=False, update_title="")


def _only_the_numbers(figure: dict[str, Any]) -> Patch:
    patch = Patch()
    for index, trace in enumerate(figure["data"]):
        patch["data"][index].update({key: trace[key] for key in "yz" if key in trace})
    return patch


def with_graphs(page: Page, slider: str, keys: list[str], way: str) -> Dash:
    """The page's controls, and one callback from a slider to a `dcc.Graph` for each view."""
    app, defaults = _app(), page.settings({})
    states = control_states(page, defaults)
    controls = [
        html.Div(control.component(page.id(key), defaults.value(key), states[key]["props"]))
        for key, control in page.controls.items()
    ]
    graphs = [
        html.Div([dcc.Graph(key, responsive=False), html.P(id=f"{key}-note")]) for key in keys
    ]
    columns = [html.Div(controls, style=_SIDEBAR), html.Div(graphs, style=_CARDS)]
    app.layout = dmc.MantineProvider(html.Div(columns, style={"display": "flex"}))
    outputs = [[Output(key, "figure"), Output(f"{key}-note", "children")] for key in keys]

    @app.callback(outputs, Input(page.id(slider), "value"))
    def redraw(value: float) -> list[Any]:
        # Slightly off the slider's step, so that no figure is one that is remembered.
        settings, cards = page.settings({slider: value + 1e-4 * (1 + WAYS.index(way))}), []
        for view in map(page.view, keys):
            (slot,) = draw(page, view, settings)["slots"]
            figure = slot["figure"]
            figure["layout"]["width"] = _WIDTHS_PX[view.is_wide]
            is_patched = "Patch" in way and ctx.triggered_id
            cards.append([_only_the_numbers(figure) if is_patched else figure, slot["notes"]])
        return cards

    return app


def with_an_upload() -> Dash:
    app, uploads = _app(), Uploads()
    app.layout = html.Div([dcc.Upload(html.Button("Upload"), id="file"), html.P(id="message")])

    @app.callback(
        Output("message", "children"),
        Input("file", "contents"),
        State("file", "filename"),
        prevent_initial_call=True,
    )
    def receive(contents: str, name: str) -> str:
        return uploads.receive(name, base64.b64decode(contents.partition(",")[2]), "")["message"]

    return app
