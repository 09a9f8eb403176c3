"""Figures of effective weights, the implied kernel and the solver lens."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core.plotting import theme
from workbench.core.plotting.data import with_note, with_table
from workbench.core.plotting.theme import BLUE, GREEN, GREY, INK, ORANGE, Trace, axis, figure, line
from workbench.interventions.implied import ImpliedKernel
from workbench.interventions.solvers import NO_KERNEL
from workbench.interventions.weights import BLIND, TRUE, TWIN, EffectiveWeights

_WEIGHT_STYLES = {
    "model": (BLUE, "solid"),
    TRUE: (INK, "dash"),
    BLIND: (ORANGE, "dot"),
    TWIN: (GREY, "dot"),
}
_METHOD_COLOURS = {"model": BLUE, TWIN: GREY, "Richardson": ORANGE, "conjugate gradients": GREEN}
_SHOWN_POWER, _MARGIN = 0.98, 1.3
"""The frequency axis ends this factor beyond the frequency that has this share below it."""


def _with_interval(rows: pd.DataFrame, column: str) -> Trace:
    return {"mode": "lines+markers", "error_y": theme.error_bars(rows[column], rows.low, rows.high)}


def weights_figure(found: EffectiveWeights, query: int) -> go.Figure:
    table = found.table()
    table = table[(table["query"] == query) & table["source"].isin(_WEIGHT_STYLES)]
    along = "x" if "x" in table else "point"
    traces = []
    for source, rows in table.sort_values(along, kind="stable").groupby("source", sort=False):
        mode: Trace = {"mode": "lines+markers", "marker": {"size": 4}} if source == "model" else {}
        traces.append(line(rows[along], rows["weight"], source, *_WEIGHT_STYLES[source], **mode))
    shapes = []
    if along == "x":
        at = found.x_query[query]
        upright = {"type": "line", "x0": at, "x1": at, "yref": "paper", "y0": 0, "y1": 1}
        label = {"text": "query", "textposition": "end", "textangle": 0}
        label |= {"xanchor": "left", "yanchor": "top", "font": {"color": GREY}}
        shapes.append({**upright, "line": {"color": GREY, "width": 1}, "label": label})
    title = "x of the context point" if along == "x" else "context point"
    return with_table(figure(traces, title, "weight, ∂mean/∂y", shapes=shapes), table)


def implied_figure(implied: ImpliedKernel) -> go.Figure:
    table = implied.table()
    styles = {"implied": (BLUE, "solid"), "true": (INK, "dash")}
    names = [name for name in styles if name in table]
    traces = [line(table.frequency, table[name], name, *styles[name]) for name in names]
    power = table[names].mul(np.gradient(table.frequency), axis=0)
    last = (power.cumsum() >= _SHOWN_POWER * power.sum()).idxmax().max()
    frequency = axis("frequency (Hz)", range=[0, _MARGIN * table.frequency[max(last, 1)]])
    drawn = with_table(figure(traces, frequency, "density (y² per Hz)"), table)
    return with_note(drawn, f"This kernel's GP gives R² = {implied.explained:.2f} of the weights.")


def weight_lens_figure(table: pd.DataFrame) -> go.Figure:
    traces = []
    for (source, kernel), rows in table.groupby(["source", "kernel"], sort=False):
        colour = GREY if source == TWIN else {"true": BLUE, "blind": ORANGE}[kernel]
        look = (f"{source}, {kernel} kernel", colour, "solid" if kernel == "true" else "dot")
        traces.append(line(rows.layer, rows.cosine, *look, **_with_interval(rows, "cosine")))
    drawn = figure(traces, axis("layer", dtick=1), "cosine with the GP's weights")
    return with_table(drawn, table)


def solver_figure(table: pd.DataFrame) -> go.Figure:
    traces = []
    for (method, kernel), rows in table.groupby(["method", "kernel"], sort=False):
        is_network = kernel == NO_KERNEL
        name = method if is_network else f"{method}, {kernel} kernel"
        look = (name, _METHOD_COLOURS[method], "dot" if kernel == "blind" else "solid")
        style = _with_interval(rows, "mse") if is_network else {}
        traces.append(line(rows.step, rows.mse, *look, **style))
    steps = theme.log_axis("layers or steps", tickvals=2 ** np.arange(12))
    error = theme.log_axis("MSE to the exact GP's mean")
    return with_table(figure(traces, steps, error, height=420), table)
