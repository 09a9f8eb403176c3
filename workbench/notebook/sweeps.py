"""A whole sweep's figures, with nothing chosen: only seeds are averaged."""

import pandas as pd
import plotly.graph_objects as go

from workbench.core.errors import InputError
from workbench.core.plotting.layout import combine
from workbench.core.plotting.theme import text
from workbench.sweeps.plots import bars_figure, lines_figure
from workbench.sweeps.scores import Scores, scores_of

_OF_A_PANEL = ("analysis", "task", "vary", "metric", "quantity")
_PANELS_WIDTH_PX, _PANEL_HEIGHT_PX = 900, 300


def _varying(table: pd.DataFrame, settings: list[str]) -> list[str]:
    return [name for name in settings if table[name].nunique() > 1]


def _panel(scores: Scores, table: pd.DataFrame) -> go.Figure:
    settings = _varying(table, [name for name in scores.axes if name not in ("model", "seed")])
    means = table.groupby(settings or ["source"], sort=False)[list(scores.columns)].mean()
    means = means.reset_index()
    for along in ("step", "layer"):
        if along in settings and means[along].str.fullmatch(r"\d+|final").all():
            return lines_figure(scores, means, along, [name for name in settings if name != along])
    by = "source" if "source" in means else settings[-1]
    return bars_figure(scores, means, [name for name in settings if name != by] or [by], by)


def sweep_panels(results: pd.DataFrame) -> dict[str, go.Figure]:
    """By title: a figure for each task, or for each quantity of each analysis."""
    scores = scores_of(results)
    table = scores.table
    if "target" in table and (table.target == "all").any():
        table = table[table.target == "all"]
    if table.empty:
        raise InputError(" ".join(["The sweep has no finished cell.", *scores.warnings]))
    keys = [name for name in _OF_A_PANEL if name in table] or ["source"]
    return {
        ", ".join(word for word in key if word != "default"): _panel(scores, own)
        for key, own in table.groupby(keys, sort=False)
    }


def sweep_figure(results: pd.DataFrame) -> go.Figure:
    panels = sweep_panels(results)
    if len(panels) == 1:
        return next(iter(panels.values()))
    titled = {text(title): panel for title, panel in panels.items()}
    return combine(titled, 2, _PANELS_WIDTH_PX, _PANEL_HEIGHT_PX)
