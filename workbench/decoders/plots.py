"""Figures of a decoded kernel beside the true one, and a diagram of the paper's decoder."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core.arrays import Array
from workbench.core.plotting.data import grid_table, stacked, with_table
from workbench.core.plotting.theme import (
    BLUE,
    COLOURS,
    DARK_GREY,
    INK,
    ORANGE,
    Trace,
    axis,
    band,
    bars,
    dots,
    error_bars,
    figure,
    heatmap,
    line,
    log_axis,
    panels,
    steady_range,
    text,
)
from workbench.core.statistics import NORMAL_95
from workbench.kernels.exact import Prediction
from workbench.kernels.families import Stationary
from workbench.kernels.spectra import density

_HALF_BOX = 0.3
"""In rows. Every box has one line of text."""
_SPREAD = 0.1
"""Keeps apart the arrows that meet at one box."""
_EDGES = np.arange(-0.025, 6, 0.05).clip(0)


def spectra_figure(
    truth: Stationary, decoded: dict[str, Stationary], edges: Array = _EDGES
) -> go.Figure:
    centres = (edges[1:] + edges[:-1]) / 2
    spectra = {
        name: pd.DataFrame({"frequency": centres, "density": density(kernel, edges)})
        for name, kernel in {"true": truth, **decoded}.items()
    }
    traces = [line(centres, spectra["true"].density, "true", BLUE, fill="tozeroy")]
    for colour, name in zip(COLOURS[1:], decoded, strict=False):
        traces.append(line(centres, spectra[name].density, text(name), colour, width=1.5))
    densities = [own.density for own in spectra.values()]
    heights = steady_range(spectra["true"].density.max() / 2 or 1, *densities)
    x = axis("frequency (Hz)", range=centres[[0, -1]].tolist())
    drawn = figure(traces, x, axis("spectral density (y² per Hz)", range=heights), 300)
    return with_table(drawn, stacked(spectra, "kernel"))


def matrices_figure(truth: Stationary, decoded: Stationary) -> go.Figure:
    x = np.linspace(-1, 1, 80)
    variances = truth.total_variance, decoded.total_variance
    limit = steady_range(truth.total_variance / 3 or 1, *variances)[1]
    shared = {"x": x, "y": x, "zmin": -limit, "zmax": limit}
    grams = {"true": truth(x), "decoded": decoded(x)}
    traces = [
        heatmap(grams["true"], "covariance", True, **shared) | {"name": "true"},
        heatmap(grams["decoded"], "decoded", True, xaxis="x2", showscale=False, **shared),
    ]
    right = axis("x: decoded", domain=[0.54, 1], anchor="y", dtick=1, range=[-1, 1])
    drawn = figure(
        traces,
        axis("x: true", domain=[0, 0.46], dtick=1, range=[-1, 1]),
        axis("x′", range=[1, -1]),
        300,
        xaxis2=right,
    )
    axes = {"kernel": list(grams), "x1": x, "x2": x}
    return with_table(drawn, lambda: grid_table(list(grams.values()), "covariance", **axes))


def fits_figure(x: Array, y: Array, grid: Array, fits: dict[str, Prediction]) -> go.Figure:
    traces, tables = [], {}
    for colour, (name, fit) in zip((BLUE, ORANGE), fits.items(), strict=False):
        low, high = fit.mean - NORMAL_95 * fit.std, fit.mean + NORMAL_95 * fit.std
        tables[name] = pd.DataFrame({"x": grid, "y": fit.mean, "low": low, "high": high})
        traces += band(grid, low, high, name, colour)
        traces.append(line(grid, fit.mean, name, colour, "solid" if colour == BLUE else "dash"))
    tables["context"] = pd.DataFrame({"x": x, "y": y})
    drawn = figure([*traces, dots(x, y, "context", INK)], "x", "y", 300)
    return with_table(drawn, stacked(tables, "series"))


def matrix_grid_figure(pairs: dict[str, tuple[Stationary, Stationary]], columns: int) -> go.Figure:
    """True and decoded correlation matrices, side by side for each named pair."""
    x = np.linspace(-1, 1, 80)
    cells: dict[str, list[Trace]] = {}
    kinds, matrices = ("true", "decoded"), []
    for name, pair in pairs.items():
        for kind, kernel in zip(kinds, pair, strict=True):
            matrix = kernel(x) / kernel.total_variance
            matrices.append(matrix)
            trace = heatmap(matrix, "correlation", True, x=x, y=x, zmin=-1, zmax=1)
            cells[f"{name}, {kind}"] = [trace | {"showscale": not cells}]
    grid = panels(cells, columns, "x", "x′", 140 * len(cells) // columns + 60, shared_yaxes=True)
    grid.update_xaxes(dtick=1).update_yaxes(autorange="reversed", dtick=1)
    table = grid_table(matrices, "correlation", example=list(pairs), kernel=kinds, x1=x, x2=x)
    return with_table(grid, table)


def errors_figure(table: pd.DataFrame, along: str, by: str, x: str, y: Any) -> go.Figure:
    """Columns value, low and high against `along`, a line for each value of `by`."""
    traces = []
    for colour, (name, own) in zip(COLOURS, table.groupby(by, sort=False), strict=False):
        style: Trace = {
            "mode": "lines+markers",
            "error_y": error_bars(own.value, own.low, own.high),
        }
        traces.append(line(own[along], own.value, text(name), colour, width=1.5, **style))
    return with_table(figure(traces, log_axis(x, tickvals=table[along].unique()), y), table)


def gap_figure(table: pd.DataFrame) -> go.Figure:
    """Columns peaks, method, value, low and high."""
    traces = []
    for method, own in table.groupby("method", sort=False):
        spread = error_bars(own.value, own.low, own.high)
        traces.append(bars(own.peaks, own.value, text(method), error_y=spread))
    y = axis("NLL gap closed (%)", zeroline=True, zerolinecolor=INK, zerolinewidth=1)
    return with_table(figure(traces, axis("spectral peaks", type="category"), y), table)


def series_spectrum_figure(spectrum: pd.DataFrame, peaks: pd.DataFrame) -> go.Figure:
    heights = np.interp(peaks.frequency, spectrum.frequency, spectrum.density)
    odds = [f"probability {p:.2f}" for p in peaks.probability]
    traces = [
        line(1 / spectrum.frequency, spectrum.density, "decoded spectrum", BLUE),
        dots(peaks.period, heights, "likely periods", ORANGE, 9, hovertext=odds),
    ]
    # The periods may span under two decades, so the ticks between them are named too.
    periods = axis("period", type="log", minorloglabels="complete", exponentformat="none")
    drawn = figure(traces, periods, log_axis("spectral density"))
    return with_table(drawn, spectrum)


def _arrow(start: tuple[float, float], end: tuple[float, float]) -> Trace:
    """From the foot of one box to the top of another, a row below."""
    across = [start[0] + share * (end[0] - start[0]) for share in (_SPREAD, 1 - _SPREAD)]
    down = [start[1] + _HALF_BOX, end[1] - _HALF_BOX]
    head = {"symbol": "arrow", "angleref": "previous", "size": [0, 9], "opacity": 1}
    return line(across, down, "flow", DARK_GREY, width=1.2, mode="lines+markers", marker=head)


def decoder_diagram(d_model: int, width: int, n_bins: int) -> go.Figure:
    """The filter-bank decoder, from the top down, with the sizes of the one that ships."""
    boxes = {
        "data": (0, 0, "one function, or M of them"),
        "pfn": (0, 1, "frozen PFN"),
        "h": (-0.55, 2, f"H: N × {d_model}"),
        "v": (0.55, 2, f"V: N × {d_model}"),
        "pool h": (-0.55, 3, f"attention pooling: {width}"),
        "pool v": (0.55, 3, f"attention pooling: {width}"),
        "mlp": (0, 4, f"MLP: {width}"),
        "bins": (-0.75, 5, f"{n_bins} bins: peak?"),
        "shape": (0, 5, "offset, bandwidth"),
        "weight": (0.75, 5, "weight, if M > 1"),
        "spectrum": (0, 6, "spectral mixture S(ω)"),
        "kernel": (0, 7, "kernel, scaled by α = ‖y‖² / tr K"),
    }
    arrows = [("data", "pfn"), ("spectrum", "kernel")]
    for site in "hv":
        arrows += [("pfn", site), (site, f"pool {site}"), (f"pool {site}", "mlp")]
    for head in ("bins", "shape", "weight"):
        arrows += [("mlp", head), (head, "spectrum")]
    wires = [_arrow(boxes[start][:2], boxes[end][:2]) for start, end in arrows]
    look = {"showarrow": False, "bgcolor": "#dbeafe", "bordercolor": BLUE, "borderpad": 3}
    labels = [{"x": x, "y": y, "text": label, **look} for x, y, label in boxes.values()]
    frame = axis("", visible=False, range=[-1.1, 1.1]), axis("", visible=False, range=[7.5, -0.5])
    drawn = figure(wires, *frame, 400, annotations=labels, showlegend=False)
    names = {key: label for key, (_, _, label) in boxes.items()}
    table = pd.DataFrame([(names[a], names[b]) for a, b in arrows], columns=["from", "to"])
    return with_table(drawn, table)
