"""Several figures as the panels of one, and a figure at the size of a printed column."""

from typing import Any

import plotly.graph_objects as go

from workbench.figures import theme

PRINT_FONT_PX = 11
"""8.25 points."""
_PLACEMENT = ("domain", "anchor")


def combine(
    figures: dict[str, go.Figure], columns: int, panel_height: int = 210, gap: float = 0.12
) -> go.Figure:
    """Each figure keeps its axes, under its key as a title. A name appears once in the legend."""
    rows, named = -(-len(figures) // columns), set()
    cells: dict[str, list[theme.Trace]] = {}
    for title, figure in figures.items():
        cells[title] = []
        for trace in figure.to_dict()["data"]:
            is_listed = trace["type"] != "heatmap" and trace.get("showlegend", True)
            is_listed = is_listed and trace["name"] not in named
            named.add(trace["name"])
            shared = {"legendgroup": trace.get("legendgroup", trace["name"]), "meta": title}
            cells[title].append(trace | shared | {"showlegend": is_listed})
    height = panel_height * rows + 50
    spacing = {"vertical_spacing": 88 / height, "horizontal_spacing": gap}
    grid = theme.panels(cells, columns, "", "", height, **spacing)
    for index, figure in enumerate(figures.values()):
        place = {"row": index // columns + 1, "col": index % columns + 1}
        for name, update in (("xaxis", grid.update_xaxes), ("yaxis", grid.update_yaxes)):
            settings: dict[str, Any] = figure.to_dict()["layout"][name]
            update({key: v for key, v in settings.items() if key not in _PLACEMENT}, **place)
    return grid


def for_print(figure: go.Figure, width_px: int, stamp: str) -> go.Figure:
    """A copy with the legend clear of panel titles, and `stamp` in small type at its foot."""
    sized = go.Figure(figure.to_dict())
    names = [t.name or "" for t in sized.data if t.type != "heatmap" and t.showlegend is not False]
    has_legend = sized.layout.showlegend is not False and len(names) > 1
    per_line = max(width_px // (50 + 6 * max(map(len, names), default=1)), 1)
    legend_px = 19 * -(-len(names) // per_line) * has_legend
    stamp_px = 13 * (stamp.count("<br>") + 1) * bool(stamp)
    sized.update_layout(
        width=width_px,
        height=min(sized.layout.height, 280)
        if "xaxis2" not in sized.layout
        else sized.layout.height,
        font_size=PRINT_FONT_PX,
        margin={"l": 48, "r": 12, "t": 26 if sized.layout.annotations else 12, "b": 40},
        legend={"yref": "container", "y": 1, "yanchor": "top", "tracegroupgap": 0},
        showlegend=has_legend,
    )
    sized.layout.height += legend_px + stamp_px
    if stamp:
        foot = {"yref": "container", "y": 0, "yanchor": "bottom", "x": 0.01, "automargin": True}
        font = {"size": 9, "color": theme.DARK_GREY}
        sized.update_layout(title={"text": stamp, "font": font, "pad": {"b": 4}, **foot})
    return sized.update_annotations(font_size=PRINT_FONT_PX)
