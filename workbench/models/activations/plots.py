"""The figure of collected activations."""

from itertools import cycle, product

import numpy as np
import pandas as pd
import plotly.graph_objects as go

import probes
from workbench.core.arrays import Array
from workbench.core.plotting.data import with_table
from workbench.core.plotting.layout import combine
from workbench.core.plotting.theme import BLUE, COLOURS, SEQUENTIAL, Trace, dots, figure, text
from workbench.tasks.data import is_class

_WIDTH_PX, _PANEL_HEIGHT_PX = 800, 260
_SYMBOLS = ("circle", "diamond", "square", "x")


def labelled_dots(points: Array, values: Array | None, in_legend: bool = True) -> list[Trace]:
    """A dot for each task, whose number is its `customdata`. Each class is a trace of its own."""
    tasks, (across, up) = np.arange(len(points)), points.T
    if values is None or not is_class(values):
        shown = "" if values is None else ": %{marker.color:.2f}"
        options: Trace = {
            "marker": {} if values is None else {"coloraxis": "coloraxis"},
            "hovertemplate": f"task %{{customdata}}{shown}<extra></extra>",
            "customdata": tasks.tolist(),
            "showlegend": False,
        }
        return [dots(across, up, "tasks", BLUE if values is None else values, 6, **options)]
    traces: list[Trace] = []
    looks = cycle(product(_SYMBOLS, COLOURS))
    for name, (symbol, colour) in zip(np.unique(values), looks, strict=False):
        own = tasks[values == name]
        options = {
            "marker": {"symbol": symbol},
            "hovertemplate": "task %{customdata}",
            "customdata": own.tolist(),
            "legendgroup": str(len(traces)),
            "showlegend": in_legend,
        }
        traces.append(dots(across[own], up[own], text(name) or "no label", colour, 6, **options))
    return traces


def coloured_by(drawn: go.Figure, title: str, values: Array | None) -> go.Figure:
    """With a legend for classes, or a colour bar for numbers."""
    if values is not None and is_class(values):
        return drawn.update_layout(showlegend=True, legend_title_text=title)
    bar = {"title": {"text": title, "side": "right"}, "thickness": 12}
    axis = {"colorscale": SEQUENTIAL, "colorbar": bar}
    return drawn.update_layout(showlegend=False, coloraxis=axis)


def principal_plane(features: Array, label: str, values: Array | None) -> go.Figure:
    points = probes.embed(features.reshape(len(features), -1), "pca")
    traces = labelled_dots(points, values)
    table = pd.DataFrame({"pc1": points[:, 0], "pc2": points[:, 1], "label": values})
    drawn = figure(traces, "principal component 1", "principal component 2")
    return with_table(coloured_by(drawn, text(label), values), table)


def principal_planes(arrays: dict[str, Array], label: str, values: Array | None) -> go.Figure:
    planes = {text(site): principal_plane(array, label, values) for site, array in arrays.items()}
    grid = combine(planes, min(len(planes), 2), _WIDTH_PX, _PANEL_HEIGHT_PX)
    return coloured_by(grid, text(label), values)
