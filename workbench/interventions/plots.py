"""Figures of patching, steering and lenses."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core.plotting.data import grid_table, stacked, with_table
from workbench.core.plotting.theme import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    ORANGE,
    Trace,
    axis,
    dots,
    error_bars,
    figure,
    heatmap,
    line,
    log_axis,
)
from workbench.interventions.editing import Outcome
from workbench.interventions.erasing import NOTHING
from workbench.interventions.lenses import FrequencyResponses

_MIN_REACH = {"effect": 0.25, "mse_rise": 1e-4}
"""A map's scale reaches at least this far on each side, so that a null looks like one."""
CONTROL_NAMES = {"twin": "untrained twin", "random": "random direction"}
"""By their column in a map's table."""
_CONTROL_COLOURS = {"twin": ORANGE, "random": GREY}


def bars(x: Any, y: Any, name: str, colour: Any, **options: Any) -> Trace:
    data = {"x": np.asarray(x), "y": np.asarray(y), "name": name}
    return {"type": "bar", "marker": {"color": colour}, **data, **options}


def effect_axis(values: Any, title: str = "effect") -> dict[str, Any]:
    """It always shows both no effect and a whole one."""
    low, high = min(np.nanmin(values), 0), max(np.nanmax(values), 1)
    return axis(title, range=[low - 0.05, high + 0.05], zeroline=True, zerolinecolor=GREY)


def effect_figure(table: pd.DataFrame) -> go.Figure:
    colours = [BLUE if source == "model" else GREY for source in table["source"]]
    spread = error_bars(table["effect"], table["low"], table["high"])
    traces = [bars(table["source"], table["effect"], "effect", colours, error_y=spread)]
    return with_table(figure(traces, "", effect_axis(table[["low", "high"]])), table)


def _layer_bars(table: pd.DataFrame, column: str, title: str) -> go.Figure:
    shown = {column: ("model", BLUE)}
    for key, name in CONTROL_NAMES.items():
        if key in table:
            shown[key] = name, _CONTROL_COLOURS[key]
    traces = [bars(table["layer"], table[key], *look) for key, look in shown.items()]
    if "low" in table:
        traces[0]["error_y"] = error_bars(table[column], table["low"], table["high"])
    y = effect_axis(table[list(shown)], title) if column == "effect" else title
    return figure(traces, axis("layer", dtick=1), y)


def head_map_figure(table: pd.DataFrame, column: str, title: str) -> go.Figure:
    """A layer-by-head map, or bars by layer, beside their controls, for a site without heads."""
    if table["head"].isna().all():
        return with_table(_layer_bars(table, column, title), table)
    grid = table.pivot(index="layer", columns="head", values=column)
    reach = max(table[column].abs().max(), _MIN_REACH.get(column, _MIN_REACH["effect"]))
    trace = heatmap(grid, title, True, zmin=-reach, zmax=reach)
    return with_table(figure([trace], axis("head", dtick=1), axis("layer", dtick=1)), table)


def subspace_figure(table: pd.DataFrame) -> go.Figure:
    traces = []
    for colour, (method, own) in zip(COLOURS, table.groupby("method", sort=False), strict=False):
        style: Trace = {
            "mode": "lines+markers",
            "error_y": error_bars(own.effect, own.low, own.high),
        }
        look = (GREY, "dash") if method == "random" else (colour, "solid")
        traces.append(line(own.directions, own.effect, method, *look, **style))
    x = log_axis("directions patched", tickvals=table.directions.unique())
    return with_table(figure(traces, x, "effect"), table)


def steered_prediction_figure(before: Outcome, after: Outcome) -> go.Figure:
    traces = [
        dots(before.x, before.y, "context", INK, 4),
        line(before.x_query, before.mean, "as it is", BLUE),
        line(after.x_query, after.mean, "edited", ORANGE),
    ]

    def table() -> pd.DataFrame:
        parts = {
            "context": pd.DataFrame({"x": before.x, "y": before.y}),
            "as it is": pd.DataFrame({"x": before.x_query, "y": before.mean}),
            "edited": pd.DataFrame({"x": after.x_query, "y": after.mean}),
        }
        return stacked(parts, "series")

    return with_table(figure(traces, "x", "y", 280), table)


def steered_spectrum_figure(before: pd.DataFrame, after: pd.DataFrame) -> go.Figure:
    named = (("as it is", before, BLUE), ("edited", after, ORANGE))
    traces = [line(table.frequency, table.density, name, colour) for name, table, colour in named]
    drawn = figure(traces, axis("frequency (Hz)", range=[0, 6]), "decoded density (y² per Hz)", 280)
    return with_table(drawn, stacked({name: table for name, table, _ in named}, "series"))


def responses_figure(found: FrequencyResponses) -> go.Figure:
    n_layers, n_heads, _ = found.gain.shape
    ticks = {
        "tickvals": [n_heads * (i + 0.5) - 0.5 for i in range(n_layers)],
        "ticktext": list(range(n_layers)),
    }
    gain = found.gain.reshape(n_layers * n_heads, -1)
    trace = heatmap(gain, "gain", x=found.frequencies, zmin=0, zmax=1)
    drawn = figure([trace], "frequency (Hz)", axis("layer (a row for each head)", **ticks))
    axes = {"layer": range(n_layers), "head": range(n_heads), "frequency": found.frequencies}
    return with_table(drawn, grid_table(found.gain, "gain", **axes))


def lens_figure(table: pd.DataFrame) -> go.Figure:
    style: Trace = {
        "mode": "lines+markers",
        "error_y": error_bars(table.mse, table.low, table.high),
    }
    traces = [line(table.layer, table.mse, "lens", BLUE, **style)]
    drawn = figure(traces, axis("layer", dtick=1), log_axis("MSE to the exact GP's mean"))
    return with_table(drawn, table)


def erasure_figure(table: pd.DataFrame) -> go.Figure:
    traces = []
    erased = table[table["erased"] != NOTHING]
    for colour, (source, own) in zip(COLOURS, erased.groupby("source", sort=False), strict=False):
        spread = error_bars(own["moved"], own["low"], own["high"])
        labels = [f"probe R² {r2:.2f}" for r2 in own["probe_r2"]]
        traces.append(bars(own["erased"], own["moved"], source, colour, error_y=spread))
        traces[-1]["hovertext"] = labels
    return with_table(figure(traces, "erased", "relative change of the mean"), table)
