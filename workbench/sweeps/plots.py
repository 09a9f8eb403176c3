"""Figures of a sweep's means."""

from itertools import cycle, product

import pandas as pd
import plotly.graph_objects as go

from workbench.core.errors import InputError
from workbench.core.plotting.data import with_note, with_table
from workbench.core.plotting.layout import combine
from workbench.core.plotting.theme import (
    COLOURS,
    INK,
    Trace,
    axis,
    bars,
    error_bars,
    figure,
    line,
    text,
)
from workbench.probing.plots import r2_axis
from workbench.sweeps.scores import (
    DEFAULT,
    FIGURES,
    FINAL,
    Scores,
    are_probes_of_numbers,
    means,
    scores_of,
    title_of,
)

_DASHES = ("solid", "dash", "dot", "dashdot", "longdash", "longdashdot")
_OF_A_PANEL = ("analysis", "task", "vary", "metric", "quantity")
_PANELS_WIDTH_PX, _PANEL_HEIGHT_PX = 900, 300
_MAX_LETTERS = 40
"""As many as fit across one column of a paper."""
_AXIS_PX, _ROW_PX, _BAR_PX = 70, 18, 9
_SPREAD = 0.2
"""Lines lie side by side over this share of a step, so that their intervals do not overlap."""


def _labels(table: pd.DataFrame, settings: list[str]) -> pd.Series:
    """A long one loses its middle, unless two would then be alike."""
    whole = pd.Series([", ".join(row) for row in table[settings].to_numpy()], table.index, object)
    kept = _MAX_LETTERS // 2 - 1
    short = whole.str.replace(rf"(?s)^(.{{{kept}}}).{{3,}}(.{{{kept}}})$", r"\1…\2", regex=True)
    return (short if short.nunique() == whole.nunique() else whole).map(text)


def _value_axis(title: str, table: pd.DataFrame) -> dict[str, object]:
    return r2_axis(table) if "r2" in table else axis(text(title))


def _interval(table: pd.DataFrame) -> Trace:
    return error_bars(*(table[column] for column in FIGURES))


def bars_figure(table: pd.DataFrame, along: list[str], by: str, title: str) -> go.Figure:
    """A group of bars for each combination of `along`, with a bar for each value of `by`."""
    lines = pd.DataFrame({setting: _labels(table, [setting]) for setting in along})
    ticks, traces = lines.agg("<br>".join, axis=1), []
    for name, own in table.groupby(_labels(table, [by]), sort=False):
        traces.append(bars(ticks[own.index], own["value"], name, error_y=_interval(own)))
    x = axis(", ".join(along), type="category")
    return with_table(figure(traces, x, _value_axis(title, table), showlegend=True), table)


def _rows_figure(table: pd.DataFrame, along: list[str], by: str, title: str) -> go.Figure:
    """The same bars lying down, where any number of long labels fit in one column of a paper."""
    ticks, traces = _labels(table, along), []
    for name, own in table.groupby(_labels(table, [by]), sort=False):
        lying: Trace = {"orientation": "h", "error_x": _interval(own)}
        traces.append(bars(own["value"], ticks[own.index], name, **lying))
    y = axis("", type="category", autorange="reversed", dtick=1)
    height = _AXIS_PX + ticks.nunique() * max(_BAR_PX * len(traces), _ROW_PX)
    drawn = figure(traces, _value_axis(title, table), y, height, showlegend=len(traces) > 1)
    return with_table(drawn, table)


def _styles(table: pd.DataFrame, by: list[str]) -> tuple[dict[str, Trace], list[Trace]]:
    """Each line's style by its label, and any entries that stand for them in the legend.

    Beside another setting, the source is told by its dashes, so that the legend stays short.
    """
    labels, others = _labels(table, by), [name for name in by if name != "source"]
    of_colour = _labels(table, others)
    if len(others) in (0, len(by)):
        looks = zip(labels.unique(), cycle(product(_DASHES, COLOURS)))
        return {label: {"colour": colour, "dash": dash} for label, (dash, colour) in looks}, []
    of_dash = _labels(table, ["source"])
    colours = dict(zip(of_colour.unique(), cycle(COLOURS)))
    dashes = dict(zip(of_dash.unique(), cycle(_DASHES)))
    styles = {
        label: {"colour": colours[colour], "dash": dashes[dash], "showlegend": False}
        for label, colour, dash in zip(labels, of_colour, of_dash, strict=True)
    }
    legend = [line([None], [None], name, colour) for name, colour in colours.items()]
    return styles, legend + [line([None], [None], name, INK, d) for name, d in dashes.items()]


def lines_figure(table: pd.DataFrame, along: str, by: list[str], title: str) -> go.Figure:
    """`along` is "layer" or "step", whose values are evenly spaced whatever their numbers."""
    order = sorted(table[along].unique(), key=lambda at: float("inf" if at == FINAL else at))
    styles, legend = _styles(table, by)
    table = table.sort_values(along, key=lambda column: column.map(order.index), kind="stable")
    traces: list[Trace] = []
    for name, own in table.groupby(_labels(table, by), sort=False):
        shift = _SPREAD * ((len(traces) + 0.5) / len(styles) - 0.5)
        places = own[along].map(order.index).astype(float) + shift
        look = {"mode": "lines+markers", **styles[name], "error_y": _interval(own)}
        traces.append(line(places, own["value"], name or text(title), **look))
    x = axis("training step" if along == "step" else along)
    x |= {"tickvals": list(range(len(order))), "ticktext": order}
    drawn = figure(traces + legend, x, _value_axis(title, table), showlegend=bool(by))
    return with_table(drawn, table)


def _panel(scores: Scores, table: pd.DataFrame) -> go.Figure:
    settings, title = scores.varying(table, without=("model", "seed")), title_of(table)
    found = means(table, settings or ["source"])
    for along in ("step", "layer"):
        if along in settings and found[along].str.fullmatch(rf"-?\d+|{FINAL}").all():
            return lines_figure(found, along, [name for name in settings if name != along], title)
    by = next((name for name in ("run", "source") if name in settings), found.columns[0])
    return _rows_figure(found, [name for name in settings if name != by] or [by], by, title)


def sweep_panels(scores: Scores) -> dict[str, go.Figure]:
    """By title: a figure for each task, or for each quantity of each analysis."""
    table = scores.over_all_targets
    if table.empty:
        raise InputError(" ".join(["The sweep has no finished cell.", *scores.warnings]))
    keys = ["task"] if are_probes_of_numbers(table) else list(_OF_A_PANEL)
    if "target" in table and not table["target"].isin(["all", DEFAULT]).all():
        keys.append("target")
    return {
        ", ".join(word for word in key if word != DEFAULT): _panel(scores, own)
        for key, own in table.groupby(keys, sort=False)
    }


def sweep_figure(results: pd.DataFrame) -> go.Figure:
    """A whole sweep with nothing chosen: only seeds are averaged."""
    scores = scores_of(results)
    panels = {text(title): panel for title, panel in sweep_panels(scores).items()}
    drawn = next(iter(panels.values()))
    if len(panels) > 1:
        drawn = combine(panels, 2, _PANELS_WIDTH_PX, _PANEL_HEIGHT_PX)
    return with_note(drawn, " ".join(scores.warnings))
