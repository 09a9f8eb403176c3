"""Figures of a decoded kernel beside the true one."""

import numpy as np
import plotly.graph_objects as go

from workbench.figures.theme import BLUE, INK, ORANGE, axis, band, dots, figure, heatmap, line
from workbench.gp.exact import Prediction
from workbench.gp.kernels import Stationary
from workbench.gp.spectra import density
from workbench.support.arrays import Array

_EDGES = np.arange(-0.025, 6, 0.05).clip(0)


def spectra_figure(truth: Stationary, decoded: Stationary) -> go.Figure:
    centres = (_EDGES[1:] + _EDGES[:-1]) / 2
    traces = [
        line(centres, density(truth, _EDGES), "true", BLUE, fill="tozeroy"),
        line(centres, density(decoded, _EDGES), "decoded", ORANGE),
    ]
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
        traces.append(line(grid, fit.mean, name, colour))
    return figure([*traces, dots(x, y, "context", INK)], "x", "y", 300)
