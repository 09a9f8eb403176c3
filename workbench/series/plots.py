"""Figures of a discovery, its forecasts and their explanations, from their tables."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core.arrays import Array
from workbench.core.plotting import theme
from workbench.core.plotting.data import stacked, with_note, with_table
from workbench.core.plotting.theme import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    band,
    bars,
    dots,
    figure,
    line,
    log_axis,
)
from workbench.series.diagnostics import MAX_SHOWN, shown_rows

_MAX_DOTS = 1000


def _observations(x: Any, y: Any, name: str, colour: str) -> theme.Trace:
    """Thousands of dots would be a smear, and slow to draw."""
    if len(x) > _MAX_DOTS:
        return line(x, y, name, colour, width=0.7)
    return dots(x, y, name, colour, size=4)


def forecast_figure(table: pd.DataFrame) -> go.Figure:
    """Of a table with x, forecast, low and high; the first few of its groups or realisations."""
    keys = [name for name in ("group", "realisation") if name in table]
    parts = table.groupby(keys, sort=False) if keys else [(("forecast",), table)]
    traces = []
    for colour, (key, own) in zip((ORANGE, BLUE, *theme.COLOURS[2:]), parts, strict=False):
        name = ", ".join(map(theme.text, key))
        traces += band(own.x, own.low, own.high, name, colour)
        traces.append(line(own.x, own.forecast, name, colour))
    return with_table(figure(traces, "x", "y"), table)


def fit_figure(
    data: pd.DataFrame, fit: pd.DataFrame, ahead: pd.DataFrame, x_name: str, y_name: str
) -> go.Figure:
    traces = band(fit.x, fit.low, fit.high, "fit", BLUE)
    traces += band(ahead.x, ahead.low, ahead.high, "forecast", ORANGE)
    traces.append(_observations(data.x, data.y, "data", INK))
    traces.append(line(fit.x, fit.forecast, "fit", BLUE, width=1))
    traces.append(line(ahead.x, ahead.forecast, "forecast", ORANGE, width=1.5))
    drawn = figure(traces, theme.text(x_name), theme.text(y_name), 340)
    return with_table(drawn, stacked({"fit": fit, "forecast": ahead, "data": data}, "series"))


def components_figure(table: pd.DataFrame, x_name: str, y_name: str) -> go.Figure:
    parts = table.set_index("x")
    cells = {name: [line(parts.index, parts[name], name, BLUE, width=1)] for name in parts}
    height = 90 + 130 * len(cells)
    grid = theme.panels(cells, 1, theme.text(x_name), theme.text(y_name), height, shared_xaxes=True)
    note = "The fit, split into its cycles (with their harmonics) and the rest."
    return with_note(with_table(grid.update_layout(showlegend=False), table), note)


def spectrum_figure(spectrum: pd.DataFrame, periods: Array, x_unit: str) -> go.Figure:
    nearest = np.abs(np.log(spectrum.period.to_numpy()[:, None] / periods)).argmin(0)
    marks = {"marker": {"symbol": "triangle-down"}}
    traces = [
        line(spectrum.period, spectrum.periodogram, "periodogram", GREY, width=1),
        line(spectrum.period, spectrum.kernel, "kernel and noise", BLUE),
        dots(periods, 2 * spectrum.kernel.to_numpy()[nearest], "periods", ORANGE, 10, **marks),
    ]
    drawn = figure(traces, log_axis(f"period ({x_unit})"), log_axis("spectral density"))
    note = "The kernel's spectrum over the periodogram of the data; triangles mark true periods."
    return with_note(with_table(drawn, spectrum), note)


def kernel_figure(table: pd.DataFrame, x_unit: str) -> go.Figure:
    traces = [line(table.lag, table.covariance, "kernel", BLUE)]
    drawn = with_table(figure(traces, f"lag ({x_unit})", "covariance (y²)"), table)
    return with_note(drawn, "How alike two values are, against the distance between them.")


def residual_figure(table: pd.DataFrame, x_name: str) -> go.Figure:
    traces = [_observations(table.x, table.residual, "one-step error", BLUE)]
    drawn = figure(traces, theme.text(x_name), "one-step error (standard deviations)")
    note = "If the kernel is right, these show no pattern and mostly lie within ±2."
    return with_note(with_table(drawn, table), note)


def back_test_figure(table: pd.DataFrame, x_name: str, y_name: str) -> go.Figure:
    traces = []
    for origin, part in table.groupby("origin"):
        once: dict[str, Any] = {"showlegend": origin == 0}
        traces += band(part.x, part.low, part.high, "forecast", ORANGE)
        traces += [
            line(part.x, part.naive, "naive", GREY, "dot", width=1.5, legendgroup="naive", **once),
            line(part.x, part.forecast, "forecast", ORANGE, legendgroup="forecast", **once),
        ]
    traces.append(_observations(table.x, table.observed, "held out", INK))
    return with_table(figure(traces, theme.text(x_name), theme.text(y_name)), table)


def points_figure(table: pd.DataFrame, x_name: str) -> go.Figure:
    """Of the last points of a long series, which weigh the most."""
    points = table.tail(_MAX_DOTS)
    traces = [
        bars(points.x, points.average, "all steps, on average", BLUE),
        line(points.x, points.next, "the next step", ORANGE, width=1),
    ]
    drawn = figure(traces, theme.text(x_name), "weight of the past value", bargap=0.1)
    return with_table(drawn, points)


def frequencies_figure(table: pd.DataFrame, x_unit: str, y_name: str, joined: bool) -> go.Figure:
    """`joined` is for frequencies that lie side by side, as the PFN's do."""
    rows = table[np.isfinite(table.period)]
    marked = rows[rows.is_marked]
    name = "one frequency muted"
    traces = [
        line(rows.period, rows.effect, name, BLUE, width=1.5)
        if joined
        else dots(rows.period, rows.effect, name, BLUE, 11),
        dots(marked.period, marked.effect, "the calendar's", ORANGE, 7),
    ]
    change = theme.axis(f"change in {theme.text(y_name)}", rangemode="tozero")
    return with_table(figure(traces, log_axis(f"period ({x_unit})"), change), table)


def muted_figure(table: pd.DataFrame, points: pd.DataFrame, x_name: str, y_name: str) -> go.Figure:
    past = points.tail(min(3 * len(table), MAX_SHOWN))
    ahead = table.iloc[shown_rows(len(table))]
    traces = [line(past.x, past.y, "data", INK, width=1)]
    traces.append(line(ahead.x, ahead.forecast, "forecast", ORANGE))
    colours = cycle((BLUE, theme.GREEN, theme.PINK))
    traces += [line(ahead.x, ahead[name], name, next(colours)) for name in ahead.columns[2:]]
    return with_table(figure(traces, theme.text(x_name), theme.text(y_name)), ahead)
