"""Figures of patching, steering and lenses."""

import pandas as pd
import plotly.graph_objects as go

from workbench.interventions.editing import Outcome
from workbench.interventions.lenses import FrequencyResponses
from workbench.plotting.data import grid_table, stacked, with_table
from workbench.plotting.theme import (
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


def head_map_figure(table: pd.DataFrame, column: str, title: str) -> go.Figure:
    """A layer-by-head map, or bars by layer for a site without heads."""
    if table["head"].isna().all():
        bars = {
            "type": "bar",
            "x": table["layer"].to_numpy(),
            "y": table[column].to_numpy(),
            "name": title,
        }
        return with_table(figure([bars], axis("layer", dtick=1), title), table)
    grid = table.pivot(index="layer", columns="head", values=column)
    drawn = figure([heatmap(grid, title, True)], axis("head", dtick=1), axis("layer", dtick=1))
    return with_table(drawn, table)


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
    parts = {
        "context": pd.DataFrame({"x": before.x, "y": before.y}),
        "as it is": pd.DataFrame({"x": before.x_query, "y": before.mean}),
        "edited": pd.DataFrame({"x": after.x_query, "y": after.mean}),
    }
    return with_table(figure(traces, "x", "y", 280), stacked(parts, "series"))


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
