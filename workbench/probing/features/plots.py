"""Figures of an autoencoder's report, and of one feature."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core.plotting import theme
from workbench.core.plotting.data import with_note, with_table
from workbench.core.plotting.theme import BLUE, GREY, INK, ORANGE, Trace, axis, dots, line, text

_MAX_CURVES = 4
_LOG_AXIS_RATIO = 30
"""A quantity that spans this factor gets a logarithmic axis."""
_MAX_DECADES_NAMED = 3
_AXIS_TITLES = {
    "frequency": "frequency (Hz)",
    "row": "row (Hz)",
    "offset": "offset (Hz)",
    "phase": "phase (radians)",
    "distance": "distance",
    "power": "true power",
}
_PLACE_TITLES = {"x": "x", "frequency": "frequency (Hz)", "row": "row"}
_BACKDROP_TITLES = {"x": "y", "frequency": "periodogram", "row": "activity"}
_PALE_GREY = "#ced4da"
_ACTIVITY_SCALE = [[0, _PALE_GREY], [0.5, ORANGE], [1, theme.RED]]
_BAND_DEVIATIONS = 2
_COLUMN_GAP = 0.12
"""As a share of the figure's width."""
_ROW_GAP_PX = 72
Panel = tuple[list[Trace], dict[str, Any], dict[str, Any]]
"""Traces, and the settings of their x and y axes."""


def _spans(count: int, gap: float) -> list[list[float]]:
    """`count` equal stretches of [0, 1], with `gap` between each two."""
    size = (1 - gap * (count - 1)) / count
    return [[i * (size + gap), min(i * (size + gap) + size, 1)] for i in range(count)]


def _grid(panels: list[Panel], columns: int, height: int, **layout: Any) -> go.Figure:
    """Panels with axes of their own. `theme.panels` is too slow to redraw under a slider."""
    n_rows = math.ceil(len(panels) / columns)
    lefts = _spans(columns, _COLUMN_GAP)
    tops = _spans(n_rows, _ROW_GAP_PX / height)[::-1]
    traces, axes = [], {}
    for index, (own, x, y) in enumerate(panels):
        number = str(index + 1) if index else ""
        row, column = divmod(index, columns)
        traces += [trace | {"xaxis": f"x{number}", "yaxis": f"y{number}"} for trace in own]
        axes[f"xaxis{number}"] = {"domain": lefts[column], "anchor": f"y{number}", **x}
        axes[f"yaxis{number}"] = {"domain": tops[row], "anchor": f"x{number}", **y}
    return theme.figure(traces, axes.pop("xaxis"), axes.pop("yaxis"), height, **axes, **layout)


def _two_columns(panels: list[Panel], height: int) -> go.Figure:
    """Only the left column keeps its y titles."""
    titled = [
        (traces, x, y if index % 2 == 0 else y | axis(""))
        for index, (traces, x, y) in enumerate(panels)
    ]
    return _grid(titled, min(len(panels), 2), height, showlegend=False)


def comparison_figure(table: pd.DataFrame) -> go.Figure:
    matches = table.set_index("dictionary").filter(like="match_")
    quantities = [text(column.removeprefix("match_")) for column in matches]
    colours = (BLUE, ORANGE, theme.GREEN, GREY)
    bars = [
        theme.bars(quantities, row, name, colour)
        for (name, row), colour in zip(matches.iterrows(), colours, strict=False)
    ]
    drawn = theme.figure(bars, "true quantity", axis("R² of the best unit", zeroline=True))
    return with_table(drawn, table)


def map_figure(table: pd.DataFrame, quantities: Iterable[str], chosen: int | None) -> go.Figure:
    """A dot for each live feature, whose number is its `customdata`."""
    traces = []
    named = [name for name in quantities if name in set(table["quantity"])]
    symbols = ("circle", "diamond", "square")
    colours = theme.COLOURS[:-1]
    looks = {
        name: (colours[i % len(colours)], symbols[i // len(colours) % len(symbols)])
        for i, name in enumerate(named)
    }
    for name, (colour, symbol) in ({"none": (_PALE_GREY, "circle")} | looks).items():
        own = table[table["quantity"] == name]
        options: Trace = {
            "customdata": own["feature"].tolist(),
            "hovertemplate": "feature %{customdata}: R² %{y:.2f}",
            "marker": {"symbol": symbol},
        }
        traces.append(dots(100 * own["firing"], own["match"], text(name), colour, 9, **options))
    own = table[table["feature"] == chosen]
    ring: Trace = {"marker": {"symbol": "circle-open"}, "hoverinfo": "skip", "showlegend": False}
    traces.append(dots(100 * own["firing"], own["match"], "chosen", INK, 18, **ring))
    x = theme.log_axis("rows in which it is active (%)", exponentformat="none")
    # A rare feature's R² on other tasks can fall far below zero, and would squash the rest.
    traces = [trace | {"y": trace["y"].clip(0)} for trace in traces]
    return with_table(theme.figure(traces, x, "R² of its best quantity, if above 0"), table)


def tuning_figure(table: pd.DataFrame, labels: dict[str, list[str]]) -> go.Figure:
    shown = table[table["quantity"].isin(table["quantity"].unique()[:_MAX_CURVES])]
    reach = [0, 1.1 * shown["activity"].max()]
    panels: list[Panel] = []
    for name, own in shown.groupby("quantity", sort=False):
        curve = line(own["at"], own["activity"], text(name), BLUE, mode="lines+markers")
        named = name if name in labels else _AXIS_TITLES.get(name, name)
        title = f"{text(named)}: R² {own['match'].iloc[0]:z.2f}"
        is_wide = own["at"].max() > _LOG_AXIS_RATIO * own["at"].min() > 0
        x = theme.log_axis(title, nticks=_MAX_DECADES_NAMED) if is_wide else axis(title)
        if classes := labels.get(name):
            ticks = [text(classes[int(at)]) for at in own["at"]]
            x, curve["mode"] = axis(title, tickvals=own["at"].tolist(), ticktext=ticks), "markers"
        panels.append(([curve], x, axis("mean activity", range=reach)))
    return with_table(_two_columns(panels, 380), shown)


def _prediction(rows: pd.DataFrame, name: str, colour: str) -> list[Trace]:
    reach = _BAND_DEVIATIONS * rows["std"]
    band = theme.band(rows["at"], rows["value"] - reach, rows["value"] + reach, name, colour)
    return [*band, line(rows["at"], rows["value"], name, colour, legendgroup=name)]


def example_figure(
    table: pd.DataFrame, factor: float, x_title: str, along: str, note: str
) -> go.Figure:
    """The deviation has a panel of its own, since a narrow band shows no change."""
    series = dict(list(table.groupby("series")))
    runs = [(series["as it is"], "as it is", BLUE)]
    if factor != 1:
        runs.append((series["steered"], f"feature × {factor:g}", ORANGE))
    means = [trace for run in runs for trace in _prediction(*run)]
    means.append(dots(series["context"]["at"], series["context"]["value"], "context", INK, 4))
    deviations = [
        line(rows["at"], rows["std"], name, colour, legendgroup=name, showlegend=False)
        for rows, name, colour in runs
    ]
    own = series["activity"]
    activity = line(own["at"], own["value"], "activity", theme.RED, showlegend=False)
    x = axis(x_title, matches="x")
    if along == "x":
        middle, bottom = {"matches": "x", "showticklabels": False}, x
    else:
        middle, bottom = x, axis(_PLACE_TITLES[along])
    panels: list[Panel] = [
        (means, {"showticklabels": False}, axis("y", domain=[0.62, 1])),
        (deviations, middle, axis("deviation", domain=[0.31, 0.57], rangemode="tozero")),
        ([activity], bottom, axis("activity", domain=[0, 0.14], rangemode="tozero", nticks=3)),
    ]
    return with_note(with_table(_grid(panels, 1, 440), table), note)


def top_examples_figure(table: pd.DataFrame, along: str) -> go.Figure:
    panels: list[Panel] = []
    scale = {"colorscale": _ACTIVITY_SCALE, "cmin": 0, "cmax": table["activity"].max()}
    for rank, own in table.groupby("rank"):
        size = 2 + 6 * np.sqrt(own["activity"].to_numpy() / scale["cmax"])
        marker = {"size": size, "line": {"width": 0}, "opacity": 1, **scale}
        options: Trace = {"marker": marker, "customdata": [int(rank) + 1] * len(own)}
        options["hovertemplate"] = "activity %{marker.color:.2f}<extra></extra>"
        curve = line(own["at"], own["value"], "signal", "#adb5bd", width=1, hoverinfo="skip")
        lit = dots(own["at"], own["value"], "activity", own["activity"].to_numpy(), **options)
        title = f"task {rank + 1}: {_PLACE_TITLES[along]}"
        panels.append(([curve, lit], axis(title), axis(_BACKDROP_TITLES[along])))
    return with_table(_two_columns(panels, 440), table)
