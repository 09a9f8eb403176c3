"""The header and the sidebar. The cards are made by the page's script, from `_description`."""

import secrets
from collections.abc import Mapping
from typing import Any

import dash_mantine_components as dmc
from dash import Dash, Input, Output, State, dcc, html, page_container

from workbench.dashboard.answers import control_states
from workbench.dashboard.controls import Button, Control, Slider, UploadButton
from workbench.dashboard.page import Group, Page, View
from workbench.dashboard.settings import quoted
from workbench.dashboard.uploads import MAX_UPLOAD_BYTES, too_large

_MAX_UNKNOWN_KEYS = 5


def shell(pages: list[Page]) -> Any:
    groups = []
    for group in Group:
        links = [
            dmc.NavLink(label=page.name, href=page.path, active="exact", className="tab")
            for page in pages
            if page.group is group
        ]
        groups.append(html.Div([html.Span(group.value), html.Div(links)], className="group"))
    header = html.Header([html.H1("PFN Workbench"), html.Nav(groups)])
    theme = {"primaryColor": "blue", "primaryShade": 8, "defaultRadius": "sm"}
    return dmc.MantineProvider([header, page_container], theme=theme, forceColorScheme="light")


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
        "downloads": {download.label: download.file_name for download in view.downloads},
        "link": view.link and view.link.label,
    }


def _control_description(page: Page, control: Control) -> dict[str, Any]:
    return {
        "key": control.key,
        "id": page.id(control.key),
        "prop": control.prop,
        "usual": control.default,
        "resets": control.resets,
        "isSlider": isinstance(control, Slider),
        "isInAddress": control.is_in_address,
        "isAlwaysNamed": control.released is not None,
    }


def _description(page: Page) -> dict[str, Any]:
    return {
        "name": page.id(),
        "path": page.path,
        "tab": secrets.token_hex(16),
        "intro": page.intro,
        "views": [_view_description(page, view) for view in page.views],
        "controls": [_control_description(page, control) for control in page.controls.values()],
        "upload": {"mostBytes": MAX_UPLOAD_BYTES, "tooLarge": too_large("{name}")},
    }


def _button(page: Page, entry: Button | UploadButton) -> Any:
    if isinstance(entry, UploadButton):
        role: dict[str, Any] = {"data-upload": entry.target}
        button = html.Button(entry.label, id=page.id("upload"), className="main", **role)
        return html.Div([button, html.Div(id=page.id("upload-message"), role="status")])
    role = {"data-press": entry.key}
    look = "main" if entry.is_main else "light"
    return html.Button(entry.label, id=page.id(entry.key), className=look, **role)


def page_layout(page: Page, query: Mapping[str, Any]) -> Any:
    settings = page.settings_of_link(query)
    states = control_states(page, settings)

    def item(entry: Any) -> Any:
        if isinstance(entry, Control):
            id, props = page.id(entry.key), states[entry.key]["props"]
            component = entry.component(id, settings.value(entry.key), props)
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
