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
    bars,
    dots,
    error_bars,
    figure,
    heatmap,
    line,
    log_axis,
    panels,
    text,
)

_MIN_REACH = {"effect": 0.25, "mse_rise": 1e-4, "log_loss_rise": 1e-4}
"""A map's scale reaches at least this far on each side, so that a null looks like one."""
_ROUNDING = {"effect": 1e-4, "mse_rise": 1e-9, "log_loss_rise": 1e-9}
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
    own = table.filter([column, "low", "high"])  # a wild control must not flatten the model's bars
    y = effect_axis(own, title) if column == "effect" else title
    return figure(traces, axis("layer", dtick=1), y)


def _head_axis(title: str, grid: pd.DataFrame, max_labels: int, **options: Any) -> dict[str, Any]:
    """With whole numbers, and few enough for a phone."""
    return axis(title, dtick=-(-len(grid.columns) // max_labels), tickangle=0, **options)


def head_map_figure(table: pd.DataFrame, column: str, title: str) -> go.Figure:
    """A layer-by-head map, or bars by layer, beside their controls, for a site without heads."""
    if table["head"].isna().all():
        return with_table(_layer_bars(table, column, title), table)
    grid = table.pivot(index="layer", columns="head", values=column)
    reach = max(table[column].abs().max(), _MIN_REACH.get(column, _MIN_REACH["effect"]))
    trace = heatmap(grid, title, True, zmin=-reach, zmax=reach, **_ticks_of(grid))
    return with_table(figure([trace], _head_axis("head", grid, 8), axis("layer", dtick=1)), table)


def _beside_controls(table: pd.DataFrame, column: str, title: str) -> go.Figure:
    """A map of heads, and its controls' maps on its scale."""
    alone = head_map_figure(table, column, title)
    if table["head"].isna().all() or not _controls_in(table):
        return alone
    sources = {column: "model", **_controls_in(table)}
    reach = alone.data[0].zmax  # a wild control must not blank the model's map
    traces = []
    axes: dict[str, Any] = {}
    for index, (key, name) in enumerate(sources.items()):
        suffix = str(index + 1) if index else ""
        grid = table.pivot(index="layer", columns="head", values=key)
        scale = {"zmin": -reach, "zmax": reach, "showscale": not index}
        traces.append(heatmap(grid, title, True, xaxis=f"x{suffix}", **_ticks_of(grid), **scale))
        domain = [index / len(sources), (index + 0.93) / len(sources)]
        axes[f"xaxis{suffix}"] = _head_axis(f"head<br>{name}", grid, 4, domain=domain)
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
    column, loss = (
        ("log_loss_rise", "log loss") if "log_loss_rise" in table else ("mse_rise", "MSE")
    )
    return with_note(_beside_controls(table, column, f"rise in {loss}"), _largest(table, column))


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
    column = "log_loss" if "log_loss" in table else "mse"
    traces = [line(table.layer, table[column], "lens", BLUE, **_with_interval(table, column))]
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


def _colour_of(source: str) -> str:
    return {"model": BLUE, "untrained twin": ORANGE}.get(source, GREY)


def _by_source(table: pd.DataFrame, x: str, y: str, names: dict[str, str]) -> list[Trace]:
    """A line with intervals for each source."""
    return [
        line(
            own[x], own[y], names.get(source, source), _colour_of(source), **_with_interval(own, y)
        )
        for source, own in table.groupby("source", sort=False)
    ]


def _range_of_the_model(table: pd.DataFrame) -> list[float]:
    """A twin's loss may rise by far more, and must not flatten the model's."""
    own = table[table["source"] != "untrained twin"]
    low, high = min(own["low"].min(), 0), max(own["high"].max(), 0)
    margin = 0.08 * (high - low) or 1e-3
    return [low - margin, high + margin]


def rises_figure(table: pd.DataFrame, edit: str, measure: str, note: str) -> go.Figure:
    traces = []
    for source, own in table.groupby("source", sort=False):
        spread = error_bars(own["rise"], own["low"], own["high"])
        labels = own[edit].astype(str).str.replace("_", " ")
        traces.append(bars(labels, own["rise"], source, _colour_of(source), error_y=spread))
    title = {"n_heads": "heads removed", "target": "attention blocked"}.get(edit, edit)
    y = axis(f"rise in {measure}", range=_range_of_the_model(table), zeroline=True)
    return with_note(with_table(figure(traces, axis(title, type="category"), y), table), note)


def pruning_figure(table: pd.DataFrame, measure: str, note: str) -> go.Figure:
    traces = _by_source(table, "n_heads", "rise", {"model": "in order"})
    y = axis(f"rise in {measure}", range=_range_of_the_model(table), zeroline=True)
    return with_note(with_table(figure(traces, "heads removed", y), table), note)


def head_scores_figure(table: pd.DataFrame, targets: list[str], note: str) -> go.Figure:
    excess = {target: table[target] - table[f"{target}_null"] for target in targets}
    reach = max(np.abs([*excess.values()]).max(), 0.1)
    cells: dict[str, list[Trace]] = {}
    for target, values in excess.items():
        grid = table.assign(excess=values).pivot(index="layer", columns="head", values="excess")
        scale = {"zmin": -reach, "zmax": reach, "showscale": not cells}
        trace = heatmap(grid, "attention over its null", True, **_ticks_of(grid), **scale)
        cells[target.replace("_", " ")] = [trace]
    drawn = panels(cells, len(cells), "head", "layer", 340, shared_yaxes=True)
    drawn.update_xaxes(tickformat="d", tickangle=0).update_yaxes(dtick=1)
    return with_note(with_table(drawn, table), note)


def tuned_lens_figure(table: pd.DataFrame, measure: str, note: str) -> go.Figure:
    names = {"model": "tuned lens", "untrained twin": "the twin's tuned lens"}
    traces = _by_source(table, "layer", "loss", names)
    drawn = figure(traces, axis("layer", dtick=1), log_axis(measure))
    return with_note(with_table(drawn, table), note)


def tones_figure(table: pd.DataFrame, patch_size: int, note: str) -> go.Figure:
    """With a line at each frequency that repeats with every patch."""
    upright = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    upright["line"] = {"color": GREY, "width": 1, "dash": "dot"}
    shapes = [upright | {"x0": at, "x1": at} for at in np.arange(1, patch_size // 2) / patch_size]
    y = effect_axis(table["amplitude"].clip(-1, 2), "amplitude kept")
    traces = _by_source(table, "frequency", "amplitude", {})
    drawn = figure(traces, "frequency (cycles a step)", y, shapes=shapes)
    return with_note(with_table(drawn, table), note)


def rules_figure(table: pd.DataFrame, measure: str, note: str) -> go.Figure:
    colours, cells = [_colour_of(source) for source in table["source"]], {}
    for column, title in (("loss", measure), ("agreement", "agreement"), ("response", "response")):
        spread = error_bars(table[column], table[f"{column}_low"], table[f"{column}_high"])
        look: Trace = {"orientation": "h", "error_x": spread, "showlegend": False}
        cells[title] = [bars(table[column], table["source"], title, colours, **look)]
    drawn = panels(cells, 3, "", "", 110 + 26 * len(table), shared_yaxes=True)
    for panel, unit in enumerate(("held out", "R²", "r"), 1):
        drawn.update_xaxes(title_text=unit, col=panel)
    trained = table[table["source"] != "untrained twin"]
    drawn.update_xaxes(range=[-0.1, 1.05], tickvals=[0, 1])
    drawn.update_xaxes(range=[0, 1.1 * trained["loss_high"].max()], tickvals=None, col=1)
    return with_note(with_table(drawn.update_yaxes(autorange="reversed"), table), note)


def rules_by_layer_figure(table: pd.DataFrame) -> go.Figure:
    traces = [
        line(own.layer, own.agreement, rule, colour, **_with_interval(own, "agreement"))
        for colour, (rule, own) in zip(COLOURS, table.groupby("rule", sort=False), strict=False)
    ]
    y = axis("R² for the layer's prediction", range=[-0.25, 1.05])
    last = table[table["layer"] == table["layer"].max()].sort_values("agreement").iloc[-1]
    note = f"The last layer agrees most with {last.rule}, at an R² of {last.agreement:z.2f}."
    note = note if last.low > 0 else "The last layer clearly agrees with no rule."
    return with_note(with_table(figure(traces, axis("layer", dtick=1), y, 360), table), note)
