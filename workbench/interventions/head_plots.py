"""Figures of heads at work on one task."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core.arrays import Array
from workbench.core.plotting.data import with_note, with_table
from workbench.core.plotting.theme import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    RED,
    Trace,
    axis,
    dots,
    figure,
    line,
    padded_range,
)
from workbench.core.statistics import SMALLEST_DIVISOR

Ranges = Mapping[str, list[float]]
"""For those of x, y and weight whose axis is fixed."""
_HEIGHT = 340
_MAX_ZOOM = 6
_SMALLEST_DOT, _LARGEST_DOT = 3, 12


def shared_ranges(task: int, **values: Array) -> Ranges:
    """Of [task, value] arrays. Tasks share an axis, unless that would flatten the one shown."""
    fits = [name for name, own in values.items() if np.ptp(own) <= _MAX_ZOOM * np.ptp(own[task])]
    return {name: padded_range(values[name]) for name in fits}


def _by_series(table: pd.DataFrame) -> dict[object, pd.DataFrame]:
    return dict(list(table.groupby("series")))


def _joined(rows: dict[object, pd.DataFrame]) -> list[Trace]:
    """A line through a forecast's past, whose pattern the dots alone do not show."""
    context, held = rows.get("context"), rows.get("held out")
    if context is None or held is None or held["position"].min() <= context["position"].max():
        return []
    unlisted = {"showlegend": False, "hoverinfo": "skip"}
    return [line(context.position, context.y, "context", GREY, width=0.5) | unlisted]


def attention_figure(table: pd.DataFrame, x_title: str, ranges: Ranges, note: str) -> go.Figure:
    """A held-out point's custom data is its number as a query."""
    rows = _by_series(table)
    context, query, held = rows["context"], rows["query"], table[table["series"] == "held out"]
    share = context["weight"].abs() / max(context["weight"].abs().max(), SMALLEST_DIVISOR)
    sizes = _SMALLEST_DOT + (_LARGEST_DOT - _SMALLEST_DOT) * share.to_numpy()
    crosses: Trace = {"marker": {"symbol": "x-thin-open"}, "customdata": held["query"].tolist()}
    filled: Trace = {"yaxis": "y2", "fill": "tozeroy", "width": 1, "showlegend": False}
    upright = [query["position"].iloc[0]] * 2, [0, context["weight"].max()]
    unlisted: Trace = {"yaxis": "y2", "width": 1, "showlegend": False, "hoverinfo": "skip"}
    traces = [
        dots(context.position, context.y, "context", BLUE, marker={"size": sizes}),
        dots(held.position, held.y, "held out", GREY, 6, **crosses),
        dots(query.position, query.y, "query", RED, 11, marker={"symbol": "diamond"}),
        line(context.position, context.weight, "weight", BLUE, **filled),
        line(*upright, "query", RED, "dot", **unlisted),
        *_joined(rows),
    ]
    layout: Trace = {
        "yaxis2": axis("weight", domain=[0, 0.32], range=ranges.get("weight")),
        "hovermode": "closest",
    }
    x = axis(x_title, anchor="y2", range=ranges.get("x"))
    y = axis("y", domain=[0.38, 1], range=ranges.get("y"))
    return with_note(with_table(figure(traces, x, y, _HEIGHT, **layout), table), note)


def prediction_figure(
    table: pd.DataFrame, x_title: str, y_title: str, ranges: Ranges, note: str
) -> go.Figure:
    rows = _by_series(table)
    points = {"context": (GREY, 4), "held out": (INK, 5)}
    traces = [
        dots(rows[name].position, rows[name].y, name, *look)
        for name, look in points.items()
        if name in rows
    ]
    curves = {"intact": ("all heads on", GREEN), "ablated": ("switched off", ORANGE, "dash")}
    traces += [line(rows[name].position, rows[name].y, *look) for name, look in curves.items()]
    traces += _joined(rows)
    x, y = axis(x_title, range=ranges.get("x")), axis(y_title, range=ranges.get("y"))
    return with_note(with_table(figure(traces, x, y, _HEIGHT), table), note)
