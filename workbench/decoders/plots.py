"""Figures of a decoded kernel beside the true one."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.gp.exact import Prediction
from workbench.gp.kernels import Stationary
from workbench.gp.spectra import density
from workbench.plotting.theme import (
    BLUE,
    COLOURS,
    INK,
    ORANGE,
    Trace,
    axis,
    band,
    dots,
    error_bars,
    figure,
    heatmap,
    line,
    log_axis,
    panels,
    text,
)
from workbench.support.arrays import Array

_EDGES = np.arange(-0.025, 6, 0.05).clip(0)


def spectra_figure(
    truth: Stationary, decoded: dict[str, Stationary], edges: Array = _EDGES
) -> go.Figure:
    centres = (edges[1:] + edges[:-1]) / 2
    traces = [line(centres, density(truth, edges), "true", BLUE, fill="tozeroy")]
    for colour, (name, kernel) in zip(COLOURS[1:], decoded.items(), strict=False):
        traces.append(line(centres, density(kernel, edges), text(name), colour, width=1.5))
    return figure(traces, "frequency (Hz)", "spectral density (y² per Hz)", 300)


def matrices_figure(truth: Stationary, decoded: Stationary) -> go.Figure:
    x = np.linspace(-1, 1, 80)
    limit = max(truth.total_variance, decoded.total_variance)
    shared = {"x": x, "y": x, "zmin": -limit, "zmax": limit}
    traces = [
        heatmap(truth(x), "covariance", True, **shared) | {"name": "true"},
        heatmap(decoded(x), "decoded", True, xaxis="x2", showscale=False, **shared),
    ]
    right = axis("x: decoded", domain=[0.54, 1], anchor="y", dtick=1)
    return figure(
        traces,
        axis("x: true", domain=[0, 0.46], dtick=1),
        axis("x′", autorange="reversed"),
        300,
        xaxis2=right,
    )


def fits_figure(x: Array, y: Array, grid: Array, fits: dict[str, Prediction]) -> go.Figure:
    traces = []
    for colour, (name, fit) in zip((BLUE, ORANGE), fits.items(), strict=False):
        traces += band(grid, fit.mean - 1.96 * fit.std, fit.mean + 1.96 * fit.std, name, colour)
        traces.append(line(grid, fit.mean, name, colour, "solid" if colour == BLUE else "dash"))
    return figure([*traces, dots(x, y, "context", INK)], "x", "y", 300)


def matrix_grid_figure(pairs: dict[str, tuple[Stationary, Stationary]], columns: int) -> go.Figure:
    """True and decoded correlation matrices, side by side for each named pair."""
    x = np.linspace(-1, 1, 80)
    cells: dict[str, list[Trace]] = {}
    for name, pair in pairs.items():
        for kind, kernel in zip(("true", "decoded"), pair, strict=True):
            matrix = kernel(x) / kernel.total_variance
            trace = heatmap(matrix, "correlation", True, x=x, y=x, zmin=-1, zmax=1)
            cells[f"{name}, {kind}"] = [trace | {"showscale": not cells, "meta": f"{name}, {kind}"}]
    grid = panels(cells, columns, "x", "x′", 140 * len(cells) // columns + 60, shared_yaxes=True)
    return grid.update_xaxes(dtick=1).update_yaxes(autorange="reversed", dtick=1)


def errors_figure(table: pd.DataFrame, along: str, by: str, x: str, y: Any) -> go.Figure:
    """Columns value, low and high against `along`, a line for each value of `by`."""
    traces = []
    for colour, (name, own) in zip(COLOURS, table.groupby(by, sort=False), strict=False):
        style: Trace = {
            "mode": "lines+markers",
            "error_y": error_bars(own.value, own.low, own.high),
        }
        traces.append(line(own[along], own.value, text(name), colour, width=1.5, **style))
    return figure(traces, log_axis(x, tickvals=table[along].unique()), y)


def gap_figure(table: pd.DataFrame) -> go.Figure:
    """Columns peaks, method, value, low and high."""
    traces = []
    for method, own in table.groupby("method", sort=False):
        bars = {
            "type": "bar",
            "name": text(method),
            "x": own.peaks.tolist(),
            "y": own.value.to_numpy(),
        }
        traces.append(bars | {"error_y": error_bars(own.value, own.low, own.high)})
    y = axis("NLL gap closed (%)", zeroline=True, zerolinecolor=INK, zerolinewidth=1)
    return figure(traces, axis("spectral peaks", type="category"), y)
