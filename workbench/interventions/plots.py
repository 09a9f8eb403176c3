"""Figures of patching, steering, lenses and effective weights."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core.arrays import Array
from workbench.core.plotting.data import grid_table, stacked, with_note, with_table
from workbench.core.plotting.theme import (
    BLUE,
    COLOURS,
    GREEN,
    GREY,
    INK,
    ORANGE,
    Trace,
    axis,
    dots,
    error_bars,
    figure,
    heatmap,
    line,
    log_axis,
    text,
)

_MIN_REACH = {"effect": 0.25, "mse_rise": 1e-4}
"""A map's scale reaches at least this far on each side, so that a null looks like one."""
_ROUNDING = {"effect": 1e-4, "mse_rise": 1e-9}
CONTROL_NAMES = {"twin": "untrained twin", "random": "random direction"}
"""By their column in a map's table."""
_CONTROL_COLOURS = {"twin": ORANGE, "random": GREY}
_WEIGHT_STYLES = {
    "model": (BLUE, "solid"),
    "true kernel": (INK, "dash"),
    "blind kernel": (ORANGE, "dot"),
    "twin": (GREY, "dot"),
}
_METHOD_COLOURS = {"model": BLUE, "twin": GREY, "Richardson": ORANGE, "conjugate gradients": GREEN}
_SHOWN_POWER, _MARGIN = 0.98, 1.3
"""The frequency axis ends this factor beyond the frequency that has this share below it."""
_MIN_SHOWN_HZ = 6


def bars(x: Any, y: Any, name: str, colour: Any, **options: Any) -> Trace:
    data = {"x": np.asarray(x), "y": np.asarray(y), "name": name}
    return {"type": "bar", "marker": {"color": colour}, **data, **options}


def effect_axis(values: Any, title: str = "normalised effect") -> dict[str, Any]:
    """It always shows both no effect and a whole one."""
    low, high = min(np.nanmin(values), 0), max(np.nanmax(values), 1)
    return axis(title, range=[low - 0.05, high + 0.05], zeroline=True, zerolinecolor=GREY)


def _with_interval(rows: pd.DataFrame, column: str) -> Trace:
    return {"mode": "lines+markers", "error_y": error_bars(rows[column], rows.low, rows.high)}


def effect_figure(table: pd.DataFrame, measure: str) -> go.Figure:
    colours = [BLUE if source == "model" else GREY for source in table["source"]]
    spread = error_bars(table["effect"], table["low"], table["high"])
    traces = [bars(table["source"], table["effect"], "effect", colours, error_y=spread)]
    return with_table(figure(traces, "", effect_axis(table[["low", "high"]], text(measure))), table)


def _controls_in(table: pd.DataFrame) -> dict[str, str]:
    return {key: name for key, name in CONTROL_NAMES.items() if key in table}


def _ticks_of(grid: pd.DataFrame) -> Trace:
    """A filtered table may start at any layer or head."""
    return {"x": grid.columns.to_numpy(), "y": grid.index.to_numpy()}


def _layer_bars(table: pd.DataFrame, column: str, title: str) -> go.Figure:
    shown = {column: ("model", BLUE)}
    shown |= {key: (name, _CONTROL_COLOURS[key]) for key, name in _controls_in(table).items()}
    traces = [bars(table["layer"], table[key], *look) for key, look in shown.items()]
    if "low" in table:
        traces[0]["error_y"] = error_bars(table[column], table["low"], table["high"])
    y = effect_axis(table[list(shown)], title) if column == "effect" else title
    return figure(traces, axis("layer", dtick=1), y)


def head_map_figure(table: pd.DataFrame, column: str, title: str) -> go.Figure:
    """A layer-by-head map, or bars by layer, beside their controls, for a site without heads."""
    if table["head"].isna().all():
        return with_table(_layer_bars(table, column, title), table)
    grid = table.pivot(index="layer", columns="head", values=column)
    reach = max(table[column].abs().max(), _MIN_REACH.get(column, _MIN_REACH["effect"]))
    trace = heatmap(grid, title, True, zmin=-reach, zmax=reach, **_ticks_of(grid))
    return with_table(figure([trace], axis("head", dtick=1), axis("layer", dtick=1)), table)


def _beside_controls(table: pd.DataFrame, column: str, title: str) -> go.Figure:
    """A map of heads, and its controls' maps on the same scale."""
    alone = head_map_figure(table, column, title)
    if table["head"].isna().all() or not _controls_in(table):
        return alone
    panels = {column: "model", **_controls_in(table)}
    reach = max(alone.data[0].zmax, table[list(panels)].abs().max().max())
    traces = []
    axes: dict[str, Any] = {}
    for index, (key, name) in enumerate(panels.items()):
        suffix = str(index + 1) if index else ""
        grid = table.pivot(index="layer", columns="head", values=key)
        scale = {"zmin": -reach, "zmax": reach, "showscale": not index}
        traces.append(heatmap(grid, title, True, xaxis=f"x{suffix}", **_ticks_of(grid), **scale))
        domain = [index / len(panels), (index + 0.93) / len(panels)]
        axes[f"xaxis{suffix}"] = axis(f"head<br>{name}", domain=domain, tickangle=0)
    return with_table(figure(traces, axes.pop("xaxis"), axis("layer", dtick=1), **axes), table)


def _largest(table: pd.DataFrame, column: str) -> str:
    top = table.loc[table[column].abs().idxmax()]
    if abs(top[column]) < _ROUNDING[column]:
        return "No effect beyond rounding error."
    head = "" if pd.isna(top["head"]) else f", head {top['head']:.0f}"
    controls = [f"{name} {table[key].abs().max():.2g}" for key, name in _controls_in(table).items()]
    beside = f"; the largest in size of the controls: {', '.join(controls)}" if controls else ""
    return f"The largest is {top[column]:.2g}, in layer {top['layer']:.0f}{head}{beside}."


def _measure(table: pd.DataFrame) -> str:
    return text(table.attrs.get("measure", "normalised effect"))


def patching_figure(table: pd.DataFrame) -> go.Figure:
    """Of an exact map or an estimated one, which its measure names."""
    return with_note(_beside_controls(table, "effect", _measure(table)), _largest(table, "effect"))


attribution_figure = patching_figure


def ablation_figure(table: pd.DataFrame) -> go.Figure:
    drawn = _beside_controls(table, "mse_rise", "rise in MSE")
    return with_note(drawn, _largest(table, "mse_rise"))


def subspace_figure(table: pd.DataFrame) -> go.Figure:
    traces = []
    for colour, (method, own) in zip(COLOURS, table.groupby("method", sort=False), strict=False):
        look = (GREY, "dash") if method == "random" else (colour, "solid")
        style = _with_interval(own, "effect")
        traces.append(line(own.directions, own.effect, method, *look, **style))
    x = log_axis("directions patched", tickvals=table.directions.unique())
    return with_table(figure(traces, x, _measure(table)), table)


def steered_prediction_figure(table: pd.DataFrame, note: str) -> go.Figure:
    context, before, after = (rows for _, rows in table.groupby("series", sort=False))
    traces = [
        dots(context.x, context.y, "context", INK, 4),
        line(before.x, before.y, "as it is", BLUE),
        line(after.x, after.y, "edited", ORANGE),
    ]
    return with_note(with_table(figure(traces, "x", "y", 280), table), note)


def steered_spectrum_figure(before: pd.DataFrame, after: pd.DataFrame) -> go.Figure:
    named = (("as it is", before, BLUE), ("edited", after, ORANGE))
    traces = [line(table.frequency, table.density, name, colour) for name, table, colour in named]
    peaks = [table.frequency[table.density.idxmax()] for table in (before, after)]
    x = axis("frequency (Hz)", range=[0, max(_MIN_SHOWN_HZ, 1.15 * max(peaks))])
    drawn = figure(traces, x, "decoded density (y² per Hz)", 280)
    drawn = with_table(drawn, stacked({name: table for name, table, _ in named}, "series"))
    return with_note(drawn, "The decoded peak is at {:.2f} → {:.2f} Hz.".format(*peaks))


def stream_figure(table: pd.DataFrame) -> go.Figure:
    grid = table.pivot_table("strength", "layer", "frequency")
    trace = heatmap(grid, "distance from the quiet row", x=grid.columns.to_numpy())
    return with_table(figure([trace], "frequency (Hz)", axis("layer", dtick=1)), table)


def responses_figure(frequencies: Array, gain: Array) -> go.Figure:
    n_layers, n_heads, _ = gain.shape
    ticks = {
        "tickvals": [n_heads * (i + 0.5) - 0.5 for i in range(n_layers)],
        "ticktext": list(range(n_layers)),
    }
    trace = heatmap(gain.reshape(n_layers * n_heads, -1), "gain", x=frequencies, zmin=0, zmax=1)
    drawn = figure([trace], "frequency (Hz)", axis("layer (a row for each head)", **ticks))
    axes = {"layer": range(n_layers), "head": range(n_heads), "frequency": frequencies}
    return with_table(drawn, grid_table(gain, "gain", **axes))


def lens_figure(table: pd.DataFrame) -> go.Figure:
    traces = [line(table.layer, table.mse, "lens", BLUE, **_with_interval(table, "mse"))]
    if "twin" in table:
        traces.append(line(table.layer, table.twin, "untrained twin", GREY, "dot"))
    drawn = figure(traces, axis("layer", dtick=1), log_axis(table.attrs.get("measure", "MSE")))
    return with_table(drawn, table)


def erasure_figure(table: pd.DataFrame) -> go.Figure:
    traces = []
    erased = table[table["erased"] != "nothing"]
    for colour, (source, own) in zip(COLOURS, erased.groupby("source", sort=False), strict=False):
        spread = error_bars(own["moved"], own["low"], own["high"])
        labels = [f"probe's score {score:.2f}" for score in own.filter(like="probe_").iloc[:, 0]]
        traces.append(bars(own["erased"], own["moved"], source, colour, error_y=spread))
        traces[-1]["hovertext"] = labels
    return with_table(figure(traces, "erased", "relative change of the mean"), table)


def weights_figure(table: pd.DataFrame) -> go.Figure:
    """Of one query's rows."""
    table = table[table["source"].isin(_WEIGHT_STYLES)]
    along = "x" if "x" in table else "point"
    traces = []
    for source, rows in table.sort_values(along, kind="stable").groupby("source", sort=False):
        mode: Trace = {"mode": "lines+markers", "marker": {"size": 4}} if source == "model" else {}
        traces.append(line(rows[along], rows["weight"], source, *_WEIGHT_STYLES[source], **mode))
    shapes = []
    if along == "x":
        at = table["x_query"].iloc[0]
        upright = {"type": "line", "x0": at, "x1": at, "yref": "paper", "y0": 0, "y1": 1}
        label = {"text": "query", "textposition": "end", "textangle": 0}
        label |= {"xanchor": "left", "yanchor": "top", "font": {"color": GREY}}
        shapes.append({**upright, "line": {"color": GREY, "width": 1}, "label": label})
    title = "x of the context point" if along == "x" else "context point"
    return with_table(figure(traces, title, "weight, ∂mean/∂y", shapes=shapes), table)


def implied_figure(table: pd.DataFrame, explained: float) -> go.Figure:
    styles = {"implied": (BLUE, "solid"), "true": (INK, "dash")}
    names = [name for name in styles if name in table]
    traces = [line(table.frequency, table[name], name, *styles[name]) for name in names]
    power = table[names].mul(np.gradient(table.frequency), axis=0)
    last = (power.cumsum() >= _SHOWN_POWER * power.sum()).idxmax().max()
    frequency = axis("frequency (Hz)", range=[0, _MARGIN * table.frequency[max(last, 1)]])
    drawn = with_table(figure(traces, frequency, "density (y² per Hz)"), table)
    return with_note(drawn, f"This kernel's GP gives R² = {explained:.2f} of the weights.")


def weight_lens_figure(table: pd.DataFrame) -> go.Figure:
    traces = []
    for (source, kernel), rows in table.groupby(["source", "kernel"], sort=False):
        colour = GREY if source == "twin" else {"true": BLUE, "blind": ORANGE}[kernel]
        look = (f"{source}, {kernel} kernel", colour, "solid" if kernel == "true" else "dot")
        traces.append(line(rows.layer, rows.cosine, *look, **_with_interval(rows, "cosine")))
    drawn = figure(traces, axis("layer", dtick=1), "cosine with the GP's weights")
    return with_table(drawn, table)


def alignment_figure(table: pd.DataFrame) -> go.Figure:
    traces = []
    for colour, (source, own) in zip(COLOURS, table.groupby("source", sort=False), strict=False):
        spread = error_bars(own["value"], own["low"], own["high"])
        traces.append(bars(own["quantity"], own["value"], source, colour, error_y=spread))
    return with_table(figure(traces, "", effect_axis(table[["low", "high"]], "score")), table)


def solver_figure(table: pd.DataFrame) -> go.Figure:
    traces = []
    for (method, kernel), rows in table.groupby(["method", "kernel"], sort=False):
        is_network = kernel == "none"
        name = method if is_network else f"{method}, {kernel} kernel"
        look = (name, _METHOD_COLOURS[method], "dot" if kernel == "blind" else "solid")
        style = _with_interval(rows, "mse") if is_network else {}
        traces.append(line(rows.step, rows.mse, *look, **style))
    steps = log_axis("layers or steps", tickvals=2 ** np.arange(12))
    error = log_axis("MSE to the exact GP's mean")
    return with_table(figure(traces, steps, error, height=420), table)
