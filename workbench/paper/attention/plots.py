"""Figures of attention rules, backbones and dimensions."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core.errors import InputError
from workbench.core.plotting.data import stacked, with_table
from workbench.core.plotting.theme import (
    BLUE,
    COLOURS,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PINK,
    RED,
    SKY,
    Trace,
    axis,
    error_bars,
    figure,
    heatmap,
    line,
    log_axis,
    text,
)

RULES = {"strict": "DVA", "vanilla": "vanilla", "cross": "cross DVA"}
METRICS = {"excess_mse": "MSE above the exact GP's", "nll": "validation NLL (nats)"}
BACKBONES = {"transformer": "Transformer", "cnn": "CNN", "rnn": "RNN", "lstm": "LSTM"}
_RULE_COLOURS = {
    "strict": BLUE,
    "vanilla": ORANGE,
    "cross": GREEN,
    "relevance": PINK,
    "stationary": SKY,
    "spectral": RED,
}
_MARKED: Trace = {"mode": "lines+markers"}


def rule_name(rule: str) -> str:
    """A comparison may train any rule, and those that the slides lack keep their own names."""
    return RULES.get(rule, rule)


def _rule_colour(rule: str) -> str:
    return _RULE_COLOURS.get(rule, GREY)


def localisation_figure(tables: dict[str, pd.DataFrame]) -> go.Figure:
    """A line for each named table of distance and weight."""
    traces = [
        line(table["distance"], table["weight"], text(name), colour, **_MARKED)
        for colour, (name, table) in zip(COLOURS, tables.items(), strict=False)
    ]
    ends = [0, max(table["distance"].max() for table in tables.values())]
    traces.append(line(ends, [1, 1], "uniform", GREY, "dash", width=1))
    drawn = figure(traces, "distance from the query", axis("weight / uniform", rangemode="tozero"))
    return with_table(drawn, stacked(tables, "model"))


def theorem_figure(table: pd.DataFrame) -> go.Figure:
    labels = table["n_inputs"].astype(str) + "-D<br>" + table["weights"]
    traces = [
        {"type": "bar", "name": name, "x": labels[own.index].tolist(), "y": own["error"].to_numpy()}
        for name, own in table.groupby("formula", sort=False)
    ]
    drawn = figure(traces, axis("inputs, and weights", type="category"), "total variation")
    return with_table(drawn, table)


def scaling_figure(scores: pd.DataFrame, metric: str) -> go.Figure:
    """The mean over seeds, with their range."""
    traces = []
    for rule, own in scores.groupby("rule", sort=False):
        seeds = own.groupby("n_inputs")[metric].agg(["mean", "min", "max"])
        style: Trace = _MARKED | {"error_y": error_bars(seeds["mean"], seeds["min"], seeds["max"])}
        traces.append(
            line(seeds.index, seeds["mean"], rule_name(rule), _rule_colour(rule), **style)
        )
    if metric == "nll":
        exact = scores.groupby("n_inputs")["gp_nll"].mean()
        traces.append(line(exact.index, exact, "exact GP", INK, "dash", width=1.5))
    y = axis(METRICS[metric]) if metric == "nll" else log_axis(METRICS[metric])
    drawn = figure(traces, log_axis("inputs", tickvals=scores["n_inputs"].unique()), y)
    return with_table(drawn, scores)


def regimes_figure(scores: pd.DataFrame) -> go.Figure:
    """Which rule has the smaller excess MSE, by lengthscale and context size."""
    excess = scores.pivot_table("excess_mse", ["n_inputs", "scale", "n_context"], "rule")
    if not {"strict", "vanilla"} <= set(excess):
        raise InputError("This figure needs runs of both rules, strict and vanilla.")
    excess["ratio"] = excess["strict"] / excess["vanilla"]
    ratio = excess["ratio"].unstack("n_context")
    rows = [f"{n_inputs}-D, {scale:g}√d" for n_inputs, scale in ratio.index]
    cells = {"x": [str(n) for n in ratio.columns], "y": rows, "zmin": -2, "zmax": 2}
    cells |= {"text": ratio.map("{:.2f}×".format).to_numpy().tolist(), "texttemplate": "%{text}"}
    trace = heatmap(np.log2(ratio), "log₂ DVA / vanilla", True, **cells)
    drawn = figure([trace], axis("context points", type="category"), "inputs, lengthscale")
    table = excess.rename(columns={rule: f"excess_mse_{rule}" for rule in RULES})
    return with_table(drawn, table.rename_axis(columns=None).reset_index())


def curves_figure(curves: pd.DataFrame, by: str | None = None) -> go.Figure:
    """Solid for DVA and dotted for vanilla, with a colour for each value of `by`."""
    traces, kinds = [], list(curves[by or "rule"].unique())
    for (kind, rule), own in curves.groupby([by or "rule", "rule"], sort=False):
        name = f"{BACKBONES.get(kind, kind)}, {rule_name(rule)}" if by else rule_name(rule)
        look = COLOURS[kinds.index(kind)], "dot" if rule == "vanilla" else "solid"
        traces.append(line(own["cpu_minutes"], own["nll"], name, *look))
    drawn = figure(traces, "training time (CPU minutes)", "NLL on new tasks (nats)")
    return with_table(drawn, curves)


def backbones_figure(scores: pd.DataFrame, column: str, title: str) -> go.Figure:
    traces = []
    for rule, own in scores.groupby("rule", sort=False):
        sizes = zip(own["backbone"], own["parameters"], strict=True)
        bars = {
            "type": "bar",
            "name": rule_name(rule),
            "x": [f"{BACKBONES[backbone]}<br>{count / 1000:.0f}k" for backbone, count in sizes],
            "y": own[column].to_numpy(),
            "marker": {"color": _rule_colour(rule)},
        }
        if f"{column}_low" in own:
            bars["error_y"] = error_bars(own[column], own[f"{column}_low"], own[f"{column}_high"])
        traces.append(bars)
    drawn = figure(traces, axis("backbone, and its parameters", tickangle=0), title)
    return with_table(drawn, scores)


def reference_figure(table: pd.DataFrame, name: str) -> go.Figure:
    style: Trace = _MARKED | {"error_y": error_bars(table.ratio, table.ratio_low, table.ratio_high)}
    traces = [
        line(table.n_inputs, table.ratio, text(name), BLUE, **style),
        line(table.n_inputs, np.ones(len(table)), "exact GP, true kernel", INK, "dash", width=1),
    ]
    drawn = figure(traces, log_axis("inputs", tickvals=table.n_inputs), "MSE / the exact GP's")
    return with_table(drawn, table)
