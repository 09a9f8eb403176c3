"""Several figures as the panels of one, and a figure at the size of a printed column."""

import html
import math
from functools import partial
from typing import Any

import plotly.graph_objects as go

from workbench.core.plotting import theme
from workbench.core.plotting.data import Figure, figure_data, stacked, with_table

COLUMN_WIDTHS_PX = {"single": 320, "double": 660}
"""3.33 and 6.88 inches."""
PRINT_FONT_PX = 11
"""8.25 points."""
_TITLE_PX = 34
"""Room for a panel's title, and a gap between it and the legend."""
_LEGEND_LINE_PX = 19
_HEADING_PX = 24
"""Room for a title of the whole figure, which only a user's has."""
_STAMP_PX = 14
_ONE_ROW_PX = 260
_PLACEMENT = ("domain", "anchor")


def _traces(figure: go.Figure) -> list[theme.Trace]:
    """With arrays as arrays, which `to_dict` would encode as text."""
    return [trace.to_plotly_json() for trace in figure.data]


def _recoloured(trace: theme.Trace, colours: dict[str, str]) -> theme.Trace:
    """Across panels, one name has one colour, and two names have two."""
    part = "line" if "line" in trace else "marker"
    own = trace.get(part, {}).get("color")
    if trace["name"] not in colours:
        free = [colour for colour in theme.COLOURS if colour not in colours.values()]
        is_clash = own is None or (own in theme.COLOURS and own not in free)
        colours[trace["name"]] = free[0] if is_clash and free else own
    return trace | {part: trace.get(part, {}) | {"color": colours[trace["name"]]}}


def combine(
    figures: dict[str, go.Figure], columns: int, width_px: int, panel_height: int
) -> go.Figure:
    """Each figure keeps its axes, under its key as a title. A name appears once in the legend."""
    rows, gap = -(-len(figures) // columns), 68 / (width_px - 60)
    cells: dict[str, list[theme.Trace]] = {title: [] for title in figures}
    colours: dict[str, str] = {}
    for title, figure in figures.items():
        for trace in _traces(figure):
            if trace.get("showlegend", True):
                trace |= {"showlegend": trace["name"] not in colours, "legendgroup": trace["name"]}
                trace = _recoloured(trace, colours)
            cells[title].append(trace)
    height = panel_height * rows + 50
    spacing = {"vertical_spacing": 76 / (height - 76), "horizontal_spacing": gap}
    grid = theme.panels(cells, columns, "", "", height, **spacing)
    for index, figure in enumerate(figures.values()):
        place = {"row": index // columns + 1, "col": index % columns + 1}
        for name, update in (("xaxis", grid.update_xaxes), ("yaxis", grid.update_yaxes)):
            settings: dict[str, Any] = figure.layout.to_plotly_json()[name]
            update({key: v for key, v in settings.items() if key not in _PLACEMENT}, **place)
    tables = {html.unescape(title): figure_data(figure) for title, figure in figures.items()}
    return with_table(grid, stacked(tables, "panel"))


def _has_rows(figure: go.Figure) -> bool:
    """Whether panels or labelled rows stand one above another, and so need the figure's height."""
    domains = {axis.domain for axis in figure.select_yaxes() if axis.domain}
    return len(domains) > 1 or figure.layout.yaxis.type == "category"


def _legend_px(figure: go.Figure, width_px: int) -> int:
    """The height of its legend across this width; zero if it needs none."""
    listed = [t for t in figure.data if t.type != "heatmap" and "showlegend" in t]
    names = [trace.name or "" for trace in listed if trace.showlegend is not False]
    if figure.layout.showlegend is False or len(names) < 2:
        return 0
    per_line = max(width_px // (50 + 6 * max(map(len, names))), 1)
    return _LEGEND_LINE_PX * math.ceil(len(names) / per_line)


def for_print(figure: go.Figure, width_px: int, stamp: str) -> go.Figure:
    """A copy with the legend clear of any titles, and `stamp` in small type at its foot."""
    sized = Figure(_traces(figure), figure.layout.to_plotly_json())
    legend_px = _legend_px(sized, width_px)
    stamp_px = _STAMP_PX if stamp else 0
    heading_px = _HEADING_PX if sized.layout.title.text else 0
    is_titled = bool(sized.layout.annotations)
    own_px = sized.layout.height if is_titled or _has_rows(sized) else None
    height = (own_px or _ONE_ROW_PX) + heading_px + legend_px + stamp_px
    top_px = heading_px + legend_px + (_TITLE_PX if is_titled else 12)
    legend = {"orientation": "h", "x": 0, "yref": "container", "y": 1 - heading_px / height}
    sized.update_layout(
        width=width_px,
        height=height,
        font_size=PRINT_FONT_PX,
        margin={"l": 48, "r": 12, "t": top_px, "b": 48 + stamp_px},
        legend={**legend, "yanchor": "top", "tracegroupgap": 0},
        showlegend=legend_px > 0,
    )
    if heading_px:
        sized.update_layout(title={"yref": "container", "y": 1, "yanchor": "top", "pad": {"t": 6}})
    for update in (sized.update_xaxes, sized.update_yaxes):
        update(title_font_size=PRINT_FONT_PX)
    if stamp:
        foot = {"yref": "container", "y": 0, "yanchor": "bottom", "x": 0.01}
        font = {"size": 9, "color": theme.DARK_GREY}
        sized.update_layout(title={"text": stamp, "font": font, "pad": {"b": 4}, **foot})
    sized.update_annotations(font_size=PRINT_FONT_PX)
    # Only on demand, since a user's own figure has no table.
    return with_table(sized, partial(figure_data, figure))
