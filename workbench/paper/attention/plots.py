"""Figures of attention rules, backbones, dimensions and the 33-bus feeder."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from scipy.stats import norm

from workbench.core.errors import InputError
from workbench.core.plotting.data import stacked, with_note, with_table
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
    bars,
    dots,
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


def _by_distance(table: pd.DataFrame, layer: int | None) -> tuple[pd.DataFrame, float]:
    """One layer's curve and correlation, or the mean over layers."""
    if layer is not None:
        table = table[table["layer"] == min(layer, table["layer"].max())]
    curve = table.groupby("distance", as_index=False)["weight"].mean()
    return curve, table["correlation"].mean()


def localisation_figure(
    tables: dict[str, pd.DataFrame], layer: int | None, over: str = ""
) -> go.Figure:
    """A line for each named table of `attention_by_distance`; `over` says what was averaged."""
    found = {name: _by_distance(table, layer) for name, table in tables.items()}
    curves = {name: curve for name, (curve, _) in found.items()}
    traces = [
        line(curve["distance"], curve["weight"], text(name), colour, **_MARKED)
        for colour, (name, curve) in zip(COLOURS, curves.items(), strict=False)
    ]
    ends = [0, max(curve["distance"].max() for curve in curves.values())]
    traces.append(line(ends, [1, 1], "uniform", GREY, "dash", width=1))
    drawn = figure(traces, "distance from the query", axis("weight / uniform", rangemode="tozero"))
    listed = ", ".join(f"{name} {correlation:.2f}" for name, (_, correlation) in found.items())
    note = f"Rank correlation of weight with distance{over}: {listed}."
    for name, table in tables.items():
        if layer is not None and layer > table["layer"].max():
            note += f" {name} has no layer {layer}, so this is its last, {table['layer'].max()}."
    return with_note(with_table(drawn, stacked(curves, "model")), note)


def theorem_figure(table: pd.DataFrame) -> go.Figure:
    labels = table["n_inputs"].astype(str) + "-D<br>" + table["weights"]
    traces = [
        bars(labels[own.index], own["error"], name)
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
        labels = [f"{BACKBONES[backbone]}<br>{count / 1000:.0f}k" for backbone, count in sizes]
        trace = bars(labels, own[column], rule_name(rule), _rule_colour(rule))
        if f"{column}_low" in own:
            trace["error_y"] = error_bars(own[column], own[f"{column}_low"], own[f"{column}_high"])
        traces.append(trace)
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


def _colours(methods: pd.Series) -> dict[str, str]:
    return dict(zip(methods.unique(), np.resize(COLOURS, methods.nunique()), strict=True))


def accuracy_figure(scores: pd.DataFrame) -> go.Figure:
    """Error against time. Methods that give a density have the colours of `density_figure`."""
    colours, traces = _colours(scores.dropna(subset="coverage")["method"]), []
    symbols = np.resize(["x", "diamond", "circle", "square", "triangle-up", "star"], len(scores))
    for symbol, (method, own) in zip(symbols, scores.groupby("method", sort=False), strict=True):
        seconds, colour = own.fit_seconds + own.query_seconds, str(colours.get(method, GREY))
        ends = error_bars(own.mae, own.mae_low, own.mae_high)
        marker = {"symbol": str(symbol)}
        traces.append(dots(seconds, own.mae, text(method), colour, 10, error_y=ends, marker=marker))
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


def times_figure(table: pd.DataFrame) -> go.Figure:
    traces = [
        bars(own.row, own.seconds, text(method))
        for method, own in table.groupby("method", sort=False)
    ]
    return with_table(figure(traces, "kernel", log_axis("seconds")), table)
