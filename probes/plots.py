"""Figures of a probe's predictions, and of the loops that phase draws."""

from html import escape

import numpy as np
import plotly.graph_objects as go

from probes.arrays import Array


def _figure(traces: list[go.Scatter], x_title: str, y_title: str) -> go.Figure:
    layout = go.Layout(template="simple_white", xaxis_title=x_title, yaxis_title=y_title)
    return go.Figure(traces, layout)


def predictions_figure(truth: Array, predicted: Array) -> go.Figure:
    """Both are [rows, targets]."""
    ends = [truth.min(), truth.max()]
    traces = [
        go.Scatter(x=true, y=read, name=f"target {number}", mode="markers")
        for number, (true, read) in enumerate(zip(truth.T, predicted.T, strict=True))
    ]
    dashed = {"color": "grey", "dash": "dash", "width": 1}
    traces.append(go.Scatter(x=ends, y=ends, name="perfect", mode="lines", line=dashed))
    return _figure(traces, "true value", "the probe's prediction")


def confusion_figure(truth: Array, predicted: Array) -> go.Figure:
    names = np.union1d(truth, predicted)
    counts = 1.0 * (truth[:, None] == names).T @ (predicted[:, None] == names)
    ticks = [escape(name, quote=False) for name in names]
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    trace = go.Heatmap(x=ticks, y=ticks, z=shares, zmin=0, zmax=1, colorscale="Blues")
    trace.update(texttemplate="%{z:.2f}", colorbar_title_text="share")
    drawn = _figure([trace], "the probe's class", "true class")
    return drawn.update_xaxes(type="category").update_yaxes(type="category", autorange="reversed")


def loops_figure(loops: Array) -> go.Figure:
    """`loops` is [frequencies, phases, 2]."""
    closed = np.concatenate([loops, loops[:, :1]], axis=1)
    traces = [
        go.Scatter(x=loop[:, 0], y=loop[:, 1], name=f"frequency {number}", mode="lines")
        for number, loop in enumerate(closed)
    ]
    return _figure(traces, "principal component 1", "principal component 2")
