"""Figures of embeddings, phase invariance and similarity."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from probes import PhaseInvariance
from workbench.geometry.layouts import PHASE_FREQUENCIES, Embeddings
from workbench.plotting import theme
from workbench.plotting.theme import (
    COLOURS,
    axis,
    dots,
    figure,
    heatmap,
    line,
    log_axis,
)
from workbench.probing.plots import with_unit
from workbench.support.arrays import Array


def embeddings_figure(
    found: Embeddings, label: str, sites: Iterable[str] = "qkvh", columns: int = 4
) -> go.Figure:
    values, cells = found.labels[label], {}
    for site in sites:
        points = found.points[site]
        marker = {"coloraxis": "coloraxis"}
        hover = "task %{customdata}: %{marker.color:.2f}<extra></extra>"
        trace = dots(
            points[:, 0], points[:, 1], site, values, 6, marker=marker, hovertemplate=hover
        )
        title = f"{site.upper()}: " + (
            f"ρ = {found.correlations[site][label]:.2f}" if points.any() else "one point"
        )
        cells[title] = [trace | {"customdata": list(range(len(values)))}]
    name = {"pca": "PCA", "tsne": "t-SNE", "umap": "UMAP"}[found.method]
    grid = theme.panels(
        cells, columns, f"{name} 1", f"{name} 2", 100 + 200 * -(-len(cells) // columns)
    )
    bar = {"title": {"text": with_unit(label), "side": "right"}, "thickness": 12}
    grid.update_layout(
        showlegend=False, coloraxis={"colorscale": theme.SEQUENTIAL, "colorbar": bar}
    )
    return grid.update_xaxes(showticklabels=False, ticks="").update_yaxes(
        showticklabels=False, ticks=""
    )


def signal_figure(x: Array, y: Array) -> go.Figure:
    return figure([line(x, y, "signal", theme.BLUE, mode="lines+markers")], "x", "y", 280)


def phase_figure(found: dict[str, PhaseInvariance], index: int = 1) -> go.Figure:
    """Each site's loop over phase, at one frequency, in units of frequency's effect."""
    traces = []
    for colour, (site, result) in zip(COLOURS, found.items(), strict=False):
        loop = result.loops[index] / np.sqrt(result.frequency_variance or 1)
        finding = f"phase / frequency variance {result.ratio:.2g}"
        name = f"{site.upper()}: {finding if result.frequency_variance else 'constant'}"
        across, up = np.vstack([loop, loop[:1]]).T
        traces.append(line(across, up, name, colour, mode="lines+markers"))
    at = f"at {PHASE_FREQUENCIES[index]:.1f} Hz"
    return figure(traces, f"principal component 1 {at}", "principal component 2", 280)


def phase_variance_figure(found: dict[str, PhaseInvariance]) -> go.Figure:
    sites = [site.upper() for site in found]
    traces = [
        {
            "type": "bar",
            "name": f"over {source}",
            "x": sites,
            "y": np.array([getattr(result, f"{source}_variance") for result in found.values()]),
            "marker": {"color": colour},
        }
        for source, colour in (("phase", theme.GREEN), ("frequency", theme.PINK))
    ]
    return figure(traces, "site", log_axis("variance of the pooled site"))


def similarity_figure(table: pd.DataFrame, rows: str, columns: str) -> go.Figure:
    trace = heatmap(table, "linear CKA", zmin=0, zmax=1, texttemplate="%{z:.2f}")
    x, y = (axis(f"layer of {theme.text(name)}", dtick=1) for name in (columns, rows))
    return figure([trace], x, y, 280)
