"""Figures of a discovery."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from workbench.discovery.diagnostics import BackTest, Diagnostics
from workbench.discovery.result import Discovery
from workbench.plotting import theme
from workbench.plotting.data import stacked, with_table
from workbench.plotting.theme import BLUE, GREY, INK, ORANGE, band, dots, figure, line, log_axis


def _observations(x: Any, y: Any, name: str, colour: str) -> theme.Trace:
    """Thousands of dots would be a smear, and slow to draw."""
    return line(x, y, name, colour, width=0.7) if len(x) > 1000 else dots(x, y, name, colour, 4)


def fit_figure(seen: Diagnostics, x_name: str, y_name: str) -> go.Figure:
    fit, data = seen.fit, seen.observed
    ahead = fit.x > data.x.iloc[-1]
    traces = band(fit.x, fit.low, fit.high, "fit", BLUE)
    traces.append(_observations(data.x, data.y, "data", INK))
    traces.append(line(fit.x[~ahead], fit.forecast[~ahead], "fit", BLUE, width=1))
    traces.append(line(fit.x[ahead], fit.forecast[ahead], "forecast", ORANGE, width=1.5))
    drawn = figure(traces, theme.text(x_name), theme.text(y_name), 340)
    return with_table(drawn, stacked({"fit": fit, "data": data}, "series"))


def components_figure(seen: Diagnostics, x_name: str, y_name: str) -> go.Figure:
    parts = seen.components.set_index("x")
    cells = {name: [line(parts.index, parts[name], name, BLUE, width=1)] for name in parts}
    height = 90 + 130 * len(cells)
    grid = theme.panels(cells, 1, theme.text(x_name), theme.text(y_name), height, shared_xaxes=True)
    return with_table(grid.update_layout(showlegend=False), seen.components)


def spectrum_figure(seen: Diagnostics, found: Discovery) -> go.Figure:
    spectrum = seen.spectrum
    periods = np.array([peak.period for peak in found.periods])
    nearest = np.abs(np.log(spectrum.period.to_numpy()[:, None] / periods)).argmin(0)
    marks = {"marker": {"symbol": "triangle-down"}}
    traces = [
        line(spectrum.period, spectrum.periodogram, "periodogram", GREY, width=1),
        line(spectrum.period, spectrum.kernel, "kernel and noise", BLUE),
        dots(periods, 2 * spectrum.kernel.to_numpy()[nearest], "periods", ORANGE, 10, **marks),
    ]
    drawn = figure(traces, log_axis(f"period ({found.x_unit})"), log_axis("spectral density"))
    return with_table(drawn, spectrum)


def kernel_figure(seen: Diagnostics, found: Discovery) -> go.Figure:
    traces = [line(seen.kernel.lag, seen.kernel.covariance, "kernel", BLUE)]
    return with_table(figure(traces, f"lag ({found.x_unit})", "covariance (y²)"), seen.kernel)


def residual_figure(seen: Diagnostics, x_name: str) -> go.Figure:
    traces = [_observations(seen.observed.x, seen.observed.residual, "one-step error", BLUE)]
    drawn = figure(traces, theme.text(x_name), "one-step error (standard deviations)")
    return with_table(drawn, seen.observed)


def back_test_figure(test: BackTest, x_name: str, y_name: str) -> go.Figure:
    table = test.table
    traces = band(table.x, table.low, table.high, "forecast", ORANGE)
    traces += [
        line(table.x, table.forecast, "forecast", ORANGE),
        dots(table.x, table.observed, "held out", INK, 4),
    ]
    return with_table(figure(traces, theme.text(x_name), theme.text(y_name)), table)
