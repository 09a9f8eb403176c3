"""How pages and views look."""

import secrets
from collections.abc import Mapping
from typing import Any

import dash_mantine_components as dmc
from dash import dcc, html, page_container

from workbench.dashboard.controls import Control
from workbench.dashboard.page import Page, View
from workbench.plotting.summary import Summary
from workbench.plotting.theme import figure

_GRAPH_CONFIG = {
    "displayModeBar": "hover",
    "displaylogo": False,
    "modeBarButtons": [["zoom2d", "pan2d", "resetScale2d"]],
}
BLANK = figure([], {"visible": False}, {"visible": False}, 120)
_MOST_TABLE_ROWS = 200


def shell(pages: list[Page]) -> Any:
    links = [dmc.NavLink(label=p.name, href=p.path, active="exact", className="tab") for p in pages]
    header = html.Header([dmc.Title("PFN Workbench", order=1, size="h4"), html.Nav(links)])
    theme = {"primaryColor": "blue", "primaryShade": 8, "defaultRadius": "sm"}
    return dmc.MantineProvider([header, page_container], theme=theme, forceColorScheme="light")


def button(label: str, id: str, **options: Any) -> Any:
    return dmc.Button(label, id=id, **{"size": "compact-xs", "variant": "subtle", **options})


def progress_row(id: str) -> Any:
    """Hidden until there is work to watch."""
    bar = dmc.Progress(id=f"{id}-bar", value=0, animated=True, flex=1, **{"aria-label": "progress"})
    parts = [dmc.Text(id=f"{id}-doing", size="xs"), bar, button("Cancel", f"{id}-cancel")]
    return html.Div(dmc.Group(parts, gap="xs"), id=f"{id}-busy", hidden=True)


def _card(page: Page, view: View) -> Any:
    id = page.id(view.key, "view")
    formats = ["CSV"] if view.is_table else ["SVG", "PNG", "CSV"]
    tools = [button(name, f"{id}-{name.lower()}") for name in [*formats, "Python"]]
    slots: list[Any] = []
    for slot in range(1 + page.compares(view)):
        graph = dcc.Graph(id=f"{id}-graph{slot}", figure=BLANK, config=_GRAPH_CONFIG)  # type: ignore[arg-type]
        note = html.Div(id=f"{id}-note{slot}", className="note")
        slots.append(
            html.Div([note] if view.is_table else [graph, note], className=f"slot slot{slot}")
        )
    code = [
        dcc.Clipboard(target_id=f"{id}-code", title="Copy"),
        html.Pre(id=f"{id}-code", tabIndex=0),
    ]
    return html.Section(
        [
            dmc.Group(
                [dmc.Title(view.title, order=2, size="h6"), dmc.Group(tools, gap=0)],
                justify="space-between",
                gap=0,
            ),
            dmc.Text(view.caption, size="xs", c="gray.7"),
            progress_row(id),
            html.Div(id=f"{id}-message", role="status"),
            html.Div(slots, className="slots"),
            *view.extras,
            html.Div(code, id=f"{id}-snippet", hidden=True, className="snippet"),
            dcc.Interval(id=f"{id}-tick", interval=700, disabled=True),
            dcc.Download(id=f"{id}-download"),
        ],
        id=id,
        className=card_class(view, "loading", 1),
    )


def card_class(view: View, state: str, n_figures: int) -> str:
    return (
        f"card {state}"
        + " wide" * (view.is_wide or n_figures > 1)
        + " pair" * (n_figures > 1 and not view.is_wide)
        + " single" * (n_figures < 2)
    )


def page_layout(page: Page, query: Mapping[str, Any]) -> Any:
    def item(entry: Any) -> Any:
        if isinstance(entry, Control):
            return entry.component(page.id(entry.key), entry.clean(query.get(entry.key)))
        return dmc.Divider(label=entry, labelPosition="left") if isinstance(entry, str) else entry

    cards = [
        dmc.Text(page.intro, size="sm", className="intro"),
        *(_card(page, view) for view in page.views),
    ]
    tab = dcc.Store(id=page.id("tab"), data=secrets.token_hex(16))
    return html.Div(
        [html.Aside([item(entry) for entry in page.sidebar]), html.Main(cards), tab],
        className="page",
    )


def alert(text: str, colour: str = "red") -> Any:
    return dmc.Alert(text, color=colour, p="xs", mt=4, fz="xs")


def summary_body(summary: Summary) -> list[Any]:
    table = summary.table.head(_MOST_TABLE_ROWS)
    cells = table.astype(object).where(table.notna(), "").astype(str).to_numpy().tolist()
    data: Any = {"head": [str(name) for name in table.columns], "body": cells}
    parts = [dmc.Text(sentence, size="sm", c="dark") for sentence in summary.sentences]
    parts += [html.Div(dmc.Table(data=data, fz="xs", verticalSpacing=3), className="table")] * bool(
        cells
    )
    return parts + [alert(warning, "yellow") for warning in summary.warnings]
