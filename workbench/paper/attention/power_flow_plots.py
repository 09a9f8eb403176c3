"""Figures of the 33-bus feeder."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from scipy.stats import norm

from workbench.core.plotting.data import with_note, with_table
from workbench.core.plotting.theme import (
    COLOURS,
    GREY,
    INK,
    dots,
    error_bars,
    figure,
    line,
    log_axis,
    text,
)


def _colours(methods: pd.Series) -> dict[str, str]:
    return dict(zip(methods.unique(), np.resize(COLOURS, methods.nunique()), strict=True))


def accuracy_figure(scores: pd.DataFrame) -> go.Figure:
    """Error against time. Methods that give a density have the colours of `density_figure`."""
    colours, traces = _colours(scores.dropna(subset="coverage")["method"]), []
    symbols = np.resize(["x", "diamond", "circle", "square", "triangle-up", "star"], len(scores))
    for symbol, (method, own) in zip(symbols, scores.groupby("method", sort=False), strict=True):
        seconds, colour = own.fit_seconds + own.query_seconds, str(colours.get(method, GREY))
        bars = error_bars(own.mae, own.mae_low, own.mae_high)
        marker = {"symbol": str(symbol)}
        traces.append(dots(seconds, own.mae, text(method), colour, 10, error_y=bars, marker=marker))
    drawn = figure(traces, log_axis("time to fit and query (s)"), log_axis("MAE (per unit)"))
    return with_table(drawn, scores)


def density_figure(densities: pd.DataFrame) -> go.Figure:
    """One bus and sample. Each density is scaled to its peak, since their widths differ a lot."""
    truth = densities["truth"].iloc[0]
    colours = _colours(densities["method"])
    deviations = np.linspace(-3.5, 3.5, 71)
    heights = norm.pdf(deviations) / norm.pdf(0)
    traces = []
    for row in densities.itertuples():
        errors = 1e3 * (row.mean + row.std * deviations - truth)
        traces.append(line(errors, heights, text(row.method), str(colours[row.method]), width=1.5))
    traces.append(line([0, 0], [0, 1.05], "AC solution", INK, "dash", width=1))
    drawn = figure(traces, "error (10⁻³ p.u.)", "density / its peak")
    return with_note(with_table(drawn, densities), f"The AC solution is {truth:.4f} p.u.")
