"""One colour-blind-safe look, and the strokes that figures share."""

import html
from typing import Any

import numpy as np
import plotly.graph_objects as go
from plotly.colors import hex_to_rgb
from plotly.subplots import make_subplots

from workbench.core.plotting.data import Figure

# Okabe and Ito's palette.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
PINK = "#CC79A7"
SKY = "#56B4E9"
RED = "#D55E00"
INK, DARK_GREY, GREY = "#212529", "#495057", "#868e96"
COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, RED, GREY)
SEQUENTIAL, DIVERGING = "Viridis", "RdBu_r"
_MARGIN = 0.06
"""Beyond the data at each end of an axis, as a share of their span."""
_AXIS = {
    "gridcolor": "#f1f3f5",
    "linecolor": "#adb5bd",
    "zeroline": False,
    "ticks": "outside",
    "tickcolor": "#adb5bd",
    "automargin": True,
    "title": {"standoff": 8},
    "exponentformat": "power",
}
_TEMPLATE = go.layout.Template(
    layout={
        "font": {"family": "system-ui, Helvetica, Arial, sans-serif", "size": 12, "color": INK},
        "colorway": COLOURS,
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "xaxis": _AXIS,
        "yaxis": _AXIS,
        "margin": {"l": 56, "r": 16, "t": 34, "b": 44},
        "legend": {
            "orientation": "h",
            "x": 0,
            "y": 1.02,
            "yanchor": "bottom",
            "traceorder": "normal",
        },
        "annotationdefaults": {"font": {"size": 12}},
    }
).to_plotly_json()
Trace = dict[str, Any]
Sketch = dict[str, Any]
"""A figure as plain data, for what follows a slider: Plotly's checks outlast a forward pass."""


def text(value: object) -> str:
    """A user's text, kept from being read as Plotly's markup or as LaTeX."""
    return html.escape(str(value), quote=False).replace("$", "&#36;")


def axis(title: str, **options: Any) -> dict[str, Any]:
    return {"title": {"text": title}, **options}


def steady_range(step: float, *values: Any) -> list[float]:
    """From zero or below, out to multiples of `step`, so that it stays put as a slider moves."""
    every = np.concatenate([[0], *map(np.ravel, values)])
    low, high = np.floor(every.min() / step), np.floor(every.max() / step) + 1
    return [float(low * step), float(high * step)]


def padded_range(*values: Any) -> list[float]:
    """A fixed range that holds them all. A page redraws a figure with fixed axes much faster."""
    every = np.concatenate([*map(np.ravel, values)])
    margin = _MARGIN * (np.ptp(every) or 1)
    return [float(every.min() - margin), float(every.max() + margin)]


def log_axis(title: str, **options: Any) -> dict[str, Any]:
    return axis(title, type="log", minorloglabels="none", **options)


def sketch(traces: list[Trace], x: Any, y: Any, height: int = 320, **layout: Any) -> Sketch:
    """x and y are titles, or the results of `axis`."""
    axes = {name: axis(a) if isinstance(a, str) else a for name, a in (("xaxis", x), ("yaxis", y))}
    return {"data": traces, "layout": {"template": _TEMPLATE, "height": height, **axes, **layout}}


def figure(traces: list[Trace], x: Any, y: Any, height: int = 320, **layout: Any) -> go.Figure:
    return Figure(sketch(traces, x, y, height, **layout))


def sketch_of(drawn: go.Figure) -> Sketch:
    layout = drawn.layout.to_plotly_json()
    layout.pop("meta", None)
    return {"data": [trace.to_plotly_json() for trace in drawn.data], "layout": layout}


def panels(
    cells: dict[str, list[Trace]], columns: int, x: str, y: str, height: int, **options: Any
) -> go.Figure:
    """A grid of titled panels, with the axis titles on its outer edges."""
    rows = -(-len(cells) // columns)
    options = {"vertical_spacing": min(60 / height, 0.9 / rows), **options}
    grid = make_subplots(rows, columns, figure=Figure(), subplot_titles=list(cells), **options)
    for index, traces in enumerate(cells.values()):
        grid.add_traces(traces, rows=index // columns + 1, cols=index % columns + 1)
    grid.update_annotations(font_size=12).update_layout(template=_TEMPLATE, height=height)
    return grid.update_xaxes(title_text=x, row=rows).update_yaxes(title_text=y, col=1)


def line(x: Any, y: Any, name: str, colour: str, dash: str = "solid", **options: Any) -> Trace:
    style = {"color": colour, "dash": dash, "width": options.pop("width", 2)}
    data = {"x": np.asarray(x), "y": np.asarray(y), "name": name}
    return {"type": "scatter", "mode": "lines", "line": style, **data, **options}


def dots(x: Any, y: Any, name: str, colour: Any = INK, size: float = 5, **options: Any) -> Trace:
    marker = {"color": colour, "size": size, **options.pop("marker", {})}
    data = {"x": np.asarray(x), "y": np.asarray(y), "name": name}
    return {"type": "scatter", "mode": "markers", "marker": marker, **data, **options}


def bars(x: Any, y: Any, name: str, colour: Any = None, **options: Any) -> Trace:
    """Without a colour, it takes the next of the theme's."""
    data = {"x": np.asarray(x), "y": np.asarray(y), "name": name}
    marker = {} if colour is None else {"marker": {"color": colour}}
    return {"type": "bar", **marker, **data, **options}


def band(x: Any, low: Any, high: Any, name: str, colour: str) -> list[Trace]:
    quiet: Trace = {"width": 0, "showlegend": False, "hoverinfo": "skip", "legendgroup": name}
    fill: Trace = {
        "fill": "tonexty",
        "fillcolor": "rgba({}, {}, {}, 0.18)".format(*hex_to_rgb(colour)),
    }
    return [
        line(x, low, f"{name}, low", colour, **quiet),
        line(x, high, f"{name}, high", colour, **quiet, **fill),
    ]


def error_bars(value: Any, low: Any, high: Any) -> dict[str, Any]:
    above, below = np.asarray(high - value).clip(0), np.asarray(value - low).clip(0)
    return {"type": "data", "array": above, "arrayminus": below, "thickness": 1, "width": 3}


def heatmap(z: Any, title: str, diverging: bool = False, **options: Any) -> Trace:
    scale = _COLOUR_SCALES[DIVERGING if diverging else SEQUENTIAL]
    bar = {"title": {"text": title, "side": "right"}, "thickness": 12, "exponentformat": "power"}
    centred = {"zmid": 0} if diverging else {}
    data = {"z": np.asarray(z, dtype=np.float32), "name": title}
    return {"type": "heatmap", "colorscale": scale, "colorbar": bar, **data, **centred, **options}


_COLOUR_SCALES = {name: go.Heatmap(colorscale=name).colorscale for name in (SEQUENTIAL, DIVERGING)}
