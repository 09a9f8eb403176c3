"""Figures of a sweep's mean scores."""

from itertools import cycle, product

import pandas as pd
import plotly.graph_objects as go

from workbench.core.plotting.data import with_table
from workbench.core.plotting.theme import COLOURS, Trace, axis, error_bars, figure, line, text
from workbench.probing.plots import r2_axis
from workbench.sweeps.scores import FINAL, Scores

_DASHES = ("solid", "dash", "dot", "dashdot")


def _labels(table: pd.DataFrame, settings: list[str], separator: str) -> pd.Series:
    rows = table[settings].to_numpy()
    return pd.Series([separator.join(map(text, row)) for row in rows], table.index, dtype=object)


def _score_axis(scores: Scores, table: pd.DataFrame) -> dict[str, object]:
    return r2_axis(table) if "r2" in table else axis(scores.title)


def _intervals(scores: Scores, table: pd.DataFrame) -> Trace:
    return {"error_y": error_bars(*(table[column] for column in scores.columns))}


def bars_figure(scores: Scores, table: pd.DataFrame, along: list[str], by: str) -> go.Figure:
    """A group of bars for each combination of `along`, with a bar for each value of `by`."""
    labels, traces = _labels(table, along, "<br>"), []
    for name, own in table.groupby(by, sort=False):
        data = {"x": labels[own.index].tolist(), "y": own[scores.columns[0]].to_numpy()}
        traces.append({"type": "bar", "name": text(name), **data, **_intervals(scores, own)})
    x = axis(", ".join(along), type="category")
    return with_table(figure(traces, x, _score_axis(scores, table), showlegend=True), table)


def lines_figure(scores: Scores, table: pd.DataFrame, along: str, by: list[str]) -> go.Figure:
    """`along` is "layer" or "step", whose values are evenly spaced whatever their numbers."""
    order = sorted(table[along].unique(), key=lambda at: float("inf" if at == FINAL else at))
    table = table.sort_values(along, key=lambda column: column.map(order.index), kind="stable")
    styles, traces = cycle(product(_DASHES, COLOURS)), []
    for name, own in table.groupby(_labels(table, by, ", "), sort=False):
        dash, colour = next(styles)
        places, values = own[along].map(order.index).astype(float), own[scores.columns[0]]
        look = {"mode": "lines+markers", **_intervals(scores, own)}
        traces.append(line(places, values, name or scores.title, colour, dash, **look))
    title = "training step" if along == "step" else along
    x = axis(title, tickvals=list(range(len(order))), ticktext=order)
    return with_table(figure(traces, x, _score_axis(scores, table), showlegend=bool(by)), table)
