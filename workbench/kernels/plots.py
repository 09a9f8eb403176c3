"""Figures of a kernel's spectrum or lengthscales, and of a prediction."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core.columns import ColumnNames
from workbench.core.plotting.data import stacked, with_table
from workbench.core.plotting.theme import COLOURS, axis, band, bars, figure, line, text
from workbench.kernels.families import SpectralMixture
from workbench.kernels.spectra import density

_SHARE_OF_VARIANCE_SHOWN = 0.999
_N_BINS = 400
_MAX_TASKS = 7


def _top_frequency(components: pd.DataFrame) -> float:
    table = components.sort_values("frequency")
    weight_below = table.weight.cumsum() - table.weight
    shown = table[weight_below < _SHARE_OF_VARIANCE_SHOWN * table.weight.sum()]
    reach = (shown.frequency + 2 * shown.bandwidth).to_numpy()
    return 1.2 * float(reach.max(initial=0)) or 1.0


def kernel_figure(
    parts: Sequence[SpectralMixture], components: pd.DataFrame, x_unit: str | None
) -> go.Figure:
    """The spectral density of each input; `components` is the kernel's table."""
    edges = np.linspace(0, _top_frequency(components), _N_BINS + 1)
    centres = (edges[1:] + edges[:-1]) / 2
    traces, spectra = [], {}
    for colour, (number, part) in zip(cycle(COLOURS), enumerate(parts)):
        own = pd.DataFrame({"frequency": centres, "density": density(part, edges)})
        spectra[str(number)] = own
        traces.append(line(centres, own.density, f"input {number}", colour))
    unit = text(x_unit or "units of x")
    drawn = figure(traces, f"frequency (1 / {unit})", "spectral density")
    return with_table(drawn, stacked(spectra, "input"))


def lengthscales_figure(table: pd.DataFrame, names: ColumnNames | None) -> go.Figure:
    """A bar of relevance for each input, since lengthscales in different units do not compare."""
    lengthscales = [f"ℓ = {lengthscale:.3g}" for lengthscale in table.lengthscale]
    trace = bars(table.input, table.relevance, "relevance", COLOURS[0], text=lengthscales)
    labels = [text(name) for name in names or table.input]
    inputs = axis("input", tickvals=table.input, ticktext=labels)
    return with_table(figure([trace], inputs, "share of the variance"), table)


def prediction_figure(table: pd.DataFrame) -> go.Figure:
    """The first few tasks, each with two deviations on either side."""
    table = table[table.task < _MAX_TASKS]
    traces = []
    for colour, (task, own) in zip(COLOURS, table.groupby("task"), strict=False):
        name = f"task {task}"
        mean, std = own["mean"], own["std"]
        traces += band(own["query"], mean - 2 * std, mean + 2 * std, name, colour)
        traces.append(line(own["query"], mean, name, colour))
    return with_table(figure(traces, "query", "mean ± 2 deviations"), table)
