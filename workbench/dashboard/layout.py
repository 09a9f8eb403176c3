"""The header, the sidebar and the callbacks. A script makes the cards from `_description`."""

import secrets
from collections.abc import Mapping
from typing import Any, Literal

import dash_mantine_components as dmc
from dash import Dash, Input, Output, State, dcc, html, no_update, page_container

from workbench.dashboard.answers import CSV, control_states, file_of
from workbench.dashboard.controls import Button, Control, Slider, Text, UploadButton, quoted
from workbench.dashboard.jobs import describe
from workbench.dashboard.page import Group, Page, View
from workbench.dashboard.uploads import MAX_UPLOAD_BYTES, too_large

ANALYSES_PATH = "/analyses"
_ANALYSES_INTRO = "Each analysis that a sweep or the command runs has a page with all its settings."
_MAX_UNKNOWN_KEYS = 5


def _tab(name: str, path: str, intro: str, active: Literal["exact", "partial"] = "exact") -> Any:
    """Its tooltip says what the page is for."""
    return html.Div(dmc.NavLink(label=name, href=path, active=active, className="tab"), title=intro)


def _navigation(pages: list[Page]) -> Any:
    groups = []
    for group in Group:
        tabs = [_tab(page.name, page.path, page.intro) for page in pages if page.group is group]
        if group is Group.COMPARE:
            tabs.append(_tab("Analyses", ANALYSES_PATH, _ANALYSES_INTRO, "partial"))
        groups.append(html.Div([html.Span(group.value), html.Div(tabs)], className="group"))
    return html.Nav(groups)


def shell(pages: list[Page]) -> Any:
    header = html.Header([html.H1("PFN Workbench"), _navigation(pages)])
    saving = [
        dcc.Store(id="file-request"),
        dcc.Download(id="file"),
        html.Div("Preparing the file…", id="saving", className="alert", hidden=True),
        html.Div(id="file-fault", role="status"),
    ]
    theme = {"primaryColor": "blue", "primaryShade": 8, "defaultRadius": "sm"}
    return dmc.MantineProvider(
        [*saving, header, page_container], theme=theme, forceColorScheme="light"
    )


def index(pages: list[Page]) -> Any:
    """A link to each page that has no tab, with its card's caption."""
    links = [
        dcc.Link(
            [html.H2(page.name), html.P(page.views[0].caption, className="caption")],
            href=page.path,
            className="card",
        )
        for page in pages
        if page.group is None
    ]
    return html.Div([html.P(_ANALYSES_INTRO, className="intro"), *links], className="index")


def _view_description(page: Page, view: View) -> dict[str, Any]:
    return {
        "key": view.key,
        "id": page.id(view.key, "view"),
        "title": view.title,
        "caption": view.caption,
        "needs": page.keys_of(view),
        "isSlow": view.may_be_slow,
        "isWide": view.is_wide,
        "isTable": view.is_table,
        "isClickable": view.on_click is not None,
        "downloads": [CSV, *(download.label for download in view.downloads)],
        "link": view.link and view.link.label,
    }


def _control_description(page: Page, control: Control) -> dict[str, Any]:
    return {
        "key": control.key,
        "id": page.id(control.key),
        "prop": control.prop,
        "default": control.default,
        "resets": control.resets,
        "isSlider": isinstance(control, Slider),
        "isTyped": isinstance(control, Text),
        "isInAddress": control.is_in_address,
    }


def _description(page: Page) -> dict[str, Any]:
    return {
        "name": page.id(),
        "path": page.path,
        "tab": secrets.token_hex(16),
        "intro": page.intro,
        "views": [_view_description(page, view) for view in page.views],
        "controls": [_control_description(page, control) for control in page.controls.values()],
        "upload": {"maxBytes": MAX_UPLOAD_BYTES, "tooLarge": too_large("{name}")},
    }


def _button(page: Page, entry: Button | UploadButton) -> Any:
    if isinstance(entry, UploadButton):
        role: dict[str, Any] = {"data-upload": entry.target}
        return html.Button(entry.label, id=page.id("upload"), className="main", **role)
    role = {"data-press": entry.key}
    look = "main" if entry.is_main else "light"
    return html.Button(entry.label, id=page.id(entry.key), className=look, **role)


def page_layout(page: Page, query: Mapping[str, Any]) -> Any:
    linked = [key for key, control in page.controls.items() if control.is_in_address]
    settings = page.settings({key: query[key] for key in linked if key in query})
    states = control_states(page, settings)

    def item(entry: Any) -> Any:
        if isinstance(entry, Control):
            id, props = page.id(entry.key), states[entry.key]["props"]
            component = entry.component(id, settings.value(entry.key), props)
            if entry.help:
                component = [html.Div(component), html.Div(entry.help, className="help")]
            return html.Div(component, id=f"{id}-box", className="control")
        return html.H2(entry) if isinstance(entry, str) else _button(page, entry)

    unknown = [key for key in query if key not in page.controls][:_MAX_UNKNOWN_KEYS]
    notices = settings.notices() + [f"This page has no control {quoted(key)}." for key in unknown]
    description: dict[str, Any] = _description(page) | {"states": states, "notices": notices}
    return html.Div(
        [
            html.Button("Controls", className="fold"),
            html.Aside([item(entry) for entry in page.sidebar]),
            html.Main(id=description["tab"]),
            dcc.Store(id=page.id("description"), data=description),
        ],
        className="page",
    )


def bind(app: Dash, page: Page) -> None:
    """Hand every change of a control to the page's script."""
    app.clientside_callback(
        "(...values) => workbench.update(values.pop(), values) ?? dash_clientside.no_update",
        # Without an output, Dash would not call it when the page opens.
        Output(page.id("description"), "clear_data"),
        [Input(page.id(key), control.prop) for key, control in page.controls.items()],
        State(page.id("description"), "data"),
    )


def bind_downloads(app: Dash, pages: Mapping[str, Page]) -> None:
    @app.callback(
        Output("file", "data"),
        Output("file-fault", "children"),
        Input("file-request", "data"),
        running=[(Output("saving", "hidden"), False, True)],
        prevent_initial_call=True,
    )
    def save(request: dict[str, Any]) -> tuple[Any, Any]:
        page = pages[request["page"]]
        view, settings = page.view(request["view"]), page.settings(request["values"])
        try:
            name, content = file_of(page, view, request["name"], settings)
        except Exception as error:
            fault = f"{describe(error, page.worded)} Nothing was saved."
            return no_update, dmc.Alert(
                fault, color="red", variant="filled", withCloseButton=True, hide=False
            )
        return dcc.send_bytes(content, name), None
