"""The numbers behind a figure, and the sentence that goes with it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

Table = pd.DataFrame | Callable[[], pd.DataFrame]
"""A function is called only when the table is asked for, so a large one slows no redraw."""


class Figure(go.Figure):
    """A Plotly figure that knows the table that it shows."""

    table: Table | None = None


def with_note(figure: go.Figure, note: str) -> go.Figure:
    """Attach a plain-text reading of this particular figure, as `figure.layout.meta`."""
    figure.layout.meta = note
    return figure


def with_table(figure: go.Figure, table: Table) -> Figure:
    """The figure with the table that it shows, which is its CSV."""
    tabled = figure if isinstance(figure, Figure) else Figure(figure)
    tabled.table = table
    return tabled


def stacked(tables: Mapping[str, pd.DataFrame], by: str) -> pd.DataFrame:
    """The tables one under another, each with its name in a first column `by`."""
    named = [table.assign(**{by: name})[[by, *table.columns]] for name, table in tables.items()]
    return pd.concat([table for table in named if len(table)] or named, ignore_index=True)


def grid_table(values: Any, name: str, **axes: Any) -> pd.DataFrame:
    """A row for each cell of an array. `axes` give the coordinates along each dimension."""
    cells = pd.MultiIndex.from_product(list(axes.values()), names=list(axes))
    return pd.DataFrame({name: np.ravel(values)}, cells).reset_index()


def figure_data(figure: go.Figure) -> pd.DataFrame:
    """The table that was attached by `with_table`."""
    if not isinstance(figure, Figure) or figure.table is None:
        raise TypeError("This figure has no table; its plot function must call with_table.")
    table = figure.table() if callable(figure.table) else figure.table
    return table.reset_index(drop=True)
