"""Figures of results that no analysis draws: kernels, predictions, streams, scores and arrays."""

from itertools import cycle

import numpy as np
import pandas as pd
import plotly.graph_objects as go

import probes
from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.plotting.data import grid_table, stacked, with_table
from workbench.core.plotting.layout import combine
from workbench.core.plotting.theme import (
    BLUE,
    COLOURS,
    ORANGE,
    SEQUENTIAL,
    band,
    dots,
    figure,
    heatmap,
    line,
    log_axis,
    text,
)
from workbench.interventions.plots import bars
from workbench.kernels.decoded import DecodedKernel
from workbench.kernels.exact import Prediction
from workbench.kernels.spectra import density
from workbench.models.activations.collection import Activations

_SHARE_OF_VARIANCE_SHOWN = 0.999
_N_BINS = 400
_MAX_TASKS = 7
_PANELS_WIDTH_PX = 800


def _top_frequency(kernel: DecodedKernel) -> float:
    table = kernel.table().sort_values("frequency")
    weight_below = table.weight.cumsum() - table.weight
    shown = table[weight_below < _SHARE_OF_VARIANCE_SHOWN * table.weight.sum()]
    reach = (shown.frequency + 2 * shown.bandwidth).to_numpy()
    return 1.2 * float(reach.max(initial=0)) or 1.0


def kernel_figure(kernel: DecodedKernel) -> go.Figure:
    edges = np.linspace(0, _top_frequency(kernel), _N_BINS + 1)
    centres = (edges[1:] + edges[:-1]) / 2
    traces, spectra = [], {}
    for colour, (number, part) in zip(cycle(COLOURS), enumerate(kernel.parts)):
        own = pd.DataFrame({"frequency": centres, "density": density(part, edges)})
        spectra[str(number)] = own
        traces.append(line(centres, own.density, f"input {number}", colour))
    unit = text(kernel.x_unit or "units of x")
    drawn = figure(traces, f"frequency (1 / {unit})", "spectral density")
    return with_table(drawn, stacked(spectra, "input"))


def prediction_figure(prediction: Prediction) -> go.Figure:
    """The first few tasks, each with two deviations on either side."""
    table = prediction.table()
    table = table[table.task < _MAX_TASKS]
    traces = []
    for colour, (task, own) in zip(COLOURS, table.groupby("task"), strict=False):
        name = f"task {task}"
        mean, std = own["mean"], own["std"]
        traces += band(own["query"], mean - 2 * std, mean + 2 * std, name, colour)
        traces.append(line(own["query"], mean, name, colour))
    return with_table(figure(traces, "query", "mean ± 2 deviations"), table)


def forecast_figure(table: pd.DataFrame) -> go.Figure:
    """Of a table with x, forecast, low and high; the first few of its groups or realisations."""
    keys = [name for name in ("group", "realisation") if name in table]
    parts = table.groupby(keys, sort=False) if keys else [(("forecast",), table)]
    traces = []
    for colour, (key, own) in zip((ORANGE, BLUE, *COLOURS[2:]), parts, strict=False):
        name = ", ".join(map(text, key))
        traces += band(own.x, own.low, own.high, name, colour)
        traces.append(line(own.x, own.forecast, name, colour))
    return with_table(figure(traces, "x", "y"), table)


def _plane(features: Array, label: str, values: Array | None) -> go.Figure:
    points = probes.embed(features.reshape(len(features), -1), "pca")
    bar = {"title": {"text": text(label), "side": "right"}, "thickness": 12}
    marker = {} if values is None else {"colorscale": SEQUENTIAL, "colorbar": bar}
    colour = BLUE if values is None else values
    trace = dots(points[:, 0], points[:, 1], "tasks", colour, marker=marker, showlegend=False)
    table = pd.DataFrame({"pc1": points[:, 0], "pc2": points[:, 1], "label": values})
    return with_table(figure([trace], "principal component 1", "principal component 2"), table)


def activations_figure(found: Activations) -> go.Figure:
    """Each site's principal plane, coloured by the first label."""
    label, values = next(iter(found.labels.items()), ("", None))
    planes = {text(site): _plane(array, label, values) for site, array in found.arrays.items()}
    return combine(planes, min(len(planes), 2), _PANELS_WIDTH_PX, 260)


def times_figure(table: pd.DataFrame) -> go.Figure:
    traces = [
        bars(own.row, own.seconds, text(method), colour)
        for colour, (method, own) in zip(cycle(COLOURS), table.groupby("method", sort=False))
    ]
    return with_table(figure(traces, "kernel", log_axis("seconds")), table)


def array_figure(values: Array) -> go.Figure:
    """A line for a vector, points for two columns, and a heat map for any other matrix."""
    if not values.size:
        raise InputError("The array is empty, so there is nothing to plot.")
    if values.ndim == 1:
        drawn = figure([line(np.arange(len(values)), values, "values", BLUE)], "index", "value")
        return with_table(drawn, grid_table(values, "value", index=range(len(values))))
    if values.ndim != 2:
        raise InputError(f"An array to plot has one or two axes, not {list(values.shape)}.")
    if values.shape[1] == 2:
        drawn = figure([dots(values[:, 0], values[:, 1], "rows", BLUE)], "column 0", "column 1")
    else:
        has_negatives = bool((values < 0).any())
        drawn = figure([heatmap(values, "value", diverging=has_negatives)], "column", "row")
    n_rows, n_columns = values.shape
    return with_table(
        drawn, grid_table(values, "value", row=range(n_rows), column=range(n_columns))
    )
