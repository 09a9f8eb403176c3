"""Figures of an explained prediction."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core.plotting.data import with_note, with_table
from workbench.core.plotting.layout import combine
from workbench.core.plotting.theme import (
    BLUE,
    GREY,
    RED,
    axis,
    band,
    bars,
    dots,
    figure,
    line,
    text,
)

OVERVIEW = ("columns", "rows", "column deletion", "row deletion")
MAX_BARS = 12
_MAX_LABEL = 18


def _short(value: Any) -> str:
    if pd.isna(value) is True:
        return "missing"
    is_fraction = isinstance(value, Real) and value % 1
    word = f"{value:.4g}" if is_fraction else str(value).removesuffix(" 00:00:00")
    word = word.removesuffix(".0") if isinstance(value, float) else word
    return word if len(word) <= _MAX_LABEL else f"{word[: _MAX_LABEL - 1]}…"


def _largest(table: pd.DataFrame) -> pd.DataFrame:
    return table.iloc[np.argsort(-table["contribution"].abs().to_numpy(), kind="stable")[:MAX_BARS]]


def _contribution_bars(shown: pd.DataFrame, labels: list[str]) -> go.Figure:
    """The bars stand at numbers, so that two with one label stay apart."""
    places, values = np.arange(len(shown)), shown["contribution"].to_numpy()
    names = [text(label) for label in labels]
    options: dict[str, Any] = {"orientation": "h", "showlegend": False, "hoverinfo": "x+text"}
    colours = np.where(values < 0, BLUE, RED).tolist()
    traces = [bars(values, places, "contribution", colours, hovertext=names, **options)]
    x = axis("contribution", zeroline=True, zerolinecolor=GREY)
    y = axis("", tickvals=places, ticktext=names, autorange="reversed", showgrid=False)
    return figure(traces, x, y, margin={"t": 12})


def columns_figure(table: pd.DataFrame, headline: str) -> go.Figure:
    shown = _largest(table)
    pairs = zip(shown["column"], shown["value"], strict=True)
    labels = [f"{_short(name)} = {_short(value)}" for name, value in pairs]
    return with_note(with_table(_contribution_bars(shown, labels), table), headline)


def rows_figure(table: pd.DataFrame, measure: str) -> go.Figure:
    shown = _largest(table)
    pairs = zip(shown["row"], shown["y"], strict=True)
    labels = [f"row {_short(row)}, y = {_short(y)}" for row, y in pairs]
    note = f"The {len(shown)} largest of {len(table):,} rows' contributions to the {measure}."
    return with_note(with_table(_contribution_bars(shown, labels), table), note)


def layers_figure(table: pd.DataFrame, measure: str) -> go.Figure:
    traces = [line(table["layer"], table["prediction"], "prediction", BLUE, mode="lines+markers")]
    return with_table(figure(traces, axis("layer", dtick=1), text(measure)), table)


def predictions_figure(table: pd.DataFrame) -> go.Figure:
    rows = [text(query) for query in table["query"]]
    traces = [
        dots(rows, table["baseline"], "baseline", GREY),
        dots(rows, table["prediction"], "prediction", BLUE, size=8),
    ]
    return with_table(figure(traces, axis("row", type="category"), "prediction"), table)


def held_out_figure(table: pd.DataFrame, target: str, chosen: Any) -> go.Figure:
    """Each prediction against the truth. For classes, the probability that the true one gets."""
    has_classes, traces = "probability" in table, []
    if has_classes:
        codes, classes = pd.factorize(table["y"], sort=True)
        across = codes + np.random.default_rng(0).uniform(-0.3, 0.3, len(codes))
        ticks = {
            "tickvals": np.arange(len(classes)),
            "ticktext": [text(_short(c)) for c in classes],
        }
        up, axes = table["probability"], (axis(text(target), **ticks), "true class's probability")
    else:
        across, up, axes = (
            table["y"].to_numpy(),
            table["prediction"],
            (axis(text(target)), "prediction"),
        )
        ends = [across.min(), across.max()]
        traces.append(line(ends, ends, "no error", GREY, "dash", hoverinfo="skip"))
    rows, is_chosen = [str(row) for row in table["row"]], (table["row"] == chosen).to_numpy()
    hover: dict[str, Any] = {"hovertext": [f"row {text(row)}" for row in rows], "hoverinfo": "text"}
    traces.append(dots(across, up, "held-out rows", BLUE, 7, customdata=rows, opacity=0.6, **hover))
    if is_chosen.any():
        name = f"row {text(chosen)}"
        traces.append(dots(across[is_chosen], up[is_chosen], name, RED, 12, hoverinfo="skip"))
    return with_table(figure(traces, *axes), table)


def deletion_figure(table: pd.DataFrame, what: str, verdict: str) -> go.Figure:
    deleted = table["deleted"]
    traces = [
        *band(deleted, table["low"], table["high"], "random order", GREY),
        line(deleted, table["random"], "random order", GREY, "dash"),
        line(deleted, table["explanation"], "explanation's order", BLUE, mode="lines+markers"),
    ]
    x = axis(f"{what} deleted", tickvals=deleted.to_numpy())
    return with_note(with_table(figure(traces, x, "prediction moved back by"), table), verdict)


def overview(figures: dict[str, go.Figure]) -> go.Figure:
    grid = combine(figures, columns=2, width_px=460, panel_height=300)
    return with_note(grid, " ".join(own.layout.meta for own in figures.values()))
