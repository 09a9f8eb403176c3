"""The numbers behind a figure, and the sentence that goes with it."""

import html

import numpy as np
import pandas as pd
import plotly.graph_objects as go


def with_note(figure: go.Figure, note: str) -> go.Figure:
    """Attach a plain-text reading of this particular figure, as `figure.layout.meta`."""
    figure.layout.meta = note
    return figure


def figure_data(figure: go.Figure) -> pd.DataFrame:
    """Columns series, x and y; with value for colours, low and high for intervals, and panel."""
    tables = []
    for trace in figure.data:
        if trace.type == "heatmap":
            z = np.asarray(trace.z)
            x, y = (
                np.arange(n) if given is None else given
                for given, n in ((trace.x, z.shape[1]), (trace.y, len(z)))
            )
            table = pd.DataFrame(
                {"x": np.tile(x, len(z)), "y": np.repeat(y, z.shape[1]), "value": z.ravel()}
            )
        else:
            table = pd.DataFrame({"x": trace.x, "y": trace.y})
            if isinstance(trace.marker.color, np.ndarray):
                table["value"] = trace.marker.color
            if trace.error_y.array is not None:
                table["low"], table["high"] = (
                    table.y - trace.error_y.arrayminus,
                    table.y + trace.error_y.array,
                )
        table.insert(0, "series", html.unescape(trace.name or ""))
        if trace.meta:
            table.insert(0, "panel", html.unescape(trace.meta))
        tables.append(table)
    return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)
