"""Figures of a discovery."""

from itertools import cycle
from typing import Any

import numpy as np
import plotly.graph_objects as go

from workbench.core.plotting import theme
from workbench.core.plotting.data import stacked, with_table
from workbench.core.plotting.theme import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    band,
    dots,
    figure,
    line,
    log_axis,
)
from workbench.interventions.plots import bars
from workbench.series.backtest import BackTest
from workbench.series.diagnostics import Diagnostics
from workbench.series.explanation import FORECAST, Explanation
from workbench.series.result import Discovery

_MAX_DOTS = 1000


def _observations(x: Any, y: Any, name: str, colour: str) -> theme.Trace:
    """Thousands of dots would be a smear, and slow to draw."""
    if len(x) > _MAX_DOTS:
        return line(x, y, name, colour, width=0.7)
    return dots(x, y, name, colour, size=4)


def fit_figure(seen: Diagnostics, x_name: str, y_name: str) -> go.Figure:
    fit, ahead, data = seen.fit, seen.ahead, seen.observed
    traces = band(fit.x, fit.low, fit.high, "fit", BLUE)
    traces += band(ahead.x, ahead.low, ahead.high, "forecast", ORANGE)
    traces.append(_observations(data.x, data.y, "data", INK))
    traces.append(line(fit.x, fit.forecast, "fit", BLUE, width=1))
    traces.append(line(ahead.x, ahead.forecast, "forecast", ORANGE, width=1.5))
    drawn = figure(traces, theme.text(x_name), theme.text(y_name), 340)
    return with_table(drawn, stacked({"fit": fit, "forecast": ahead, "data": data}, "series"))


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
    traces = []
    for origin, part in test.table.groupby("origin"):
        once: dict[str, Any] = {"showlegend": origin == 0}
        traces += band(part.x, part.low, part.high, "forecast", ORANGE)
        traces += [
            line(part.x, part.naive, "naive", GREY, "dot", width=1.5, legendgroup="naive", **once),
            line(part.x, part.forecast, "forecast", ORANGE, legendgroup="forecast", **once),
        ]
    traces.append(_observations(test.table.x, test.table.observed, "held out", INK))
    return with_table(figure(traces, theme.text(x_name), theme.text(y_name)), test.table)


def _points_figure(why: Explanation, x_name: str, y_name: str) -> go.Figure:
    points = why.points
    traces = [
        bars(points.x, points.average, "all steps, on average", BLUE),
        line(points.x, points.next, "the next step", ORANGE, width=1),
    ]
    return figure(traces, x_name, "weight of the past value", bargap=0.1)


def _frequencies_figure(why: Explanation, x_name: str, y_name: str) -> go.Figure:
    rows = why.frequencies[np.isfinite(why.frequencies.period)]
    marked = rows[rows.is_marked]
    traces = [
        line(rows.period, rows.effect, "one frequency muted", BLUE, width=1.5),
        dots(marked.period, marked.effect, "the calendar's", ORANGE, 7),
    ]
    period = log_axis(f"period ({why.x_unit})")
    return figure(traces, period, theme.axis(f"change in {y_name}", rangemode="tozero"))


def _muted_figure(why: Explanation, x_name: str, y_name: str) -> go.Figure:
    past, ahead = why.points.tail(3 * len(why.muted)), why.muted
    traces = [line(past.x, past.y, "data", INK, width=1)]
    traces.append(line(ahead.x, ahead[FORECAST], FORECAST, ORANGE))
    colours = cycle((BLUE, theme.GREEN, theme.PINK))
    traces += [line(ahead.x, ahead[name], name, next(colours)) for name in ahead.columns[2:]]
    return figure(traces, x_name, y_name)


def explanation_figure(
    why: Explanation, part: str, x_name: str = "x", y_name: str = "y"
) -> go.Figure:
    draw = {"points": _points_figure, "frequencies": _frequencies_figure, "muted": _muted_figure}
    return with_table(draw[part](why, theme.text(x_name), theme.text(y_name)), why.table(part))
