"""Figures of embeddings, phase invariance and similarity."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from probes import PhaseInvariance
from workbench.core.arrays import Array
from workbench.core.plotting import theme
from workbench.core.plotting.data import grid_table, stacked, with_table
from workbench.core.plotting.theme import (
    COLOURS,
    Trace,
    axis,
    dots,
    figure,
    heatmap,
    line,
    log_axis,
)
from workbench.probing.geometry.layouts import PHASE_FREQUENCIES, Embeddings
from workbench.probing.plots import with_unit

_METHOD_NAMES = {"pca": "PCA", "tsne": "t-SNE", "umap": "UMAP"}


def _scatter(points: Array, site: str, values: Array, marked: int | None) -> list[Trace]:
    """A dot for each task, whose number is its `customdata`."""
    options: Trace = {
        "marker": {"coloraxis": "coloraxis"},
        "hovertemplate": "task %{customdata}: %{marker.color:.2f}<extra></extra>",
        "customdata": list(range(len(values))),
    }
    traces = [dots(points[:, 0], points[:, 1], site, values, 6, **options)]
    if marked is not None and marked < len(points):
        ring = {"symbol": "circle-open", "line": {"width": 3}}
        across, up = points[[marked]].T
        traces.append(dots(across, up, "chosen", theme.RED, 16, marker=ring, hoverinfo="skip"))
    return traces


def embeddings_figure(
    found: Embeddings,
    label: str,
    sites: Iterable[str] = "qkvh",
    columns: int = 4,
    names: Mapping[str, str] | None = None,
    marked: int | None = None,
) -> go.Figure:
    """`names` are the sites' titles, and the task `marked` gets a ring."""
    values = found.labels[label]
    cells, tables = {}, {}
    for site in sites:
        points = found.points[site]
        name = names[site] if names else site.upper()
        finding = f"ρ = {found.correlations[site][label]:.2f}" if points.any() else "one point"
        cells[f"{theme.text(name)}: {finding}"] = _scatter(points, site, values, marked)
        coordinates = {"task": range(len(points)), "x": points[:, 0], "y": points[:, 1]}
        tables[name if names else site] = pd.DataFrame(coordinates | {f"true_{label}": values})
    method = _METHOD_NAMES[found.method]
    height = 100 + 200 * math.ceil(len(cells) / columns)
    grid = theme.panels(cells, columns, f"{method} 1", f"{method} 2", height)
    bar = {"title": {"text": with_unit(label), "side": "right"}, "thickness": 12}
    grid.update_layout(
        showlegend=False, coloraxis={"colorscale": theme.SEQUENTIAL, "colorbar": bar}
    )
    for update in (grid.update_xaxes, grid.update_yaxes):
        update(showticklabels=False, ticks="")
    return with_table(grid, stacked(tables, "site"))


def signal_figure(x: Array, y: Array) -> go.Figure:
    drawn = figure([line(x, y, "signal", theme.BLUE, mode="lines+markers")], "x", "y", 280)
    return with_table(drawn, pd.DataFrame({"x": x, "y": y}))


def phase_figure(found: dict[str, PhaseInvariance], index: int = 1) -> go.Figure:
    """Each site's loop over phase, at one frequency, in units of frequency's effect."""
    traces, loops = [], {}
    for colour, (site, result) in zip(COLOURS, found.items(), strict=False):
        loop = result.loops[index] / np.sqrt(result.frequency_variance or 1)
        phases = np.linspace(0, 2 * np.pi, len(loop), endpoint=False)
        loops[site] = pd.DataFrame({"phase": phases, "pc1": loop[:, 0], "pc2": loop[:, 1]})
        finding = f"phase / frequency variance {result.ratio:.2g}"
        label = site.upper() if len(site) == 1 else site
        name = f"{label}: {finding if result.frequency_variance else 'constant'}"
        across, up = np.vstack([loop, loop[:1]]).T
        traces.append(line(across, up, name, colour, mode="lines+markers"))
    at = f"at {PHASE_FREQUENCIES[index]:.1f} Hz"
    drawn = figure(traces, f"principal component 1 {at}", "principal component 2", 280)
    return with_table(drawn, stacked(loops, "site").assign(frequency=PHASE_FREQUENCIES[index]))


def phase_variance_figure(found: dict[str, PhaseInvariance]) -> go.Figure:
    rows = [(site, own.phase_variance, own.frequency_variance) for site, own in found.items()]
    table = pd.DataFrame(rows, columns=["site", "phase_variance", "frequency_variance"])
    traces = [
        {
            "type": "bar",
            "name": f"over {source}",
            "x": table["site"].str.upper().tolist(),
            "y": table[f"{source}_variance"].to_numpy(),
            "marker": {"color": colour},
        }
        for source, colour in (("phase", theme.GREEN), ("frequency", theme.PINK))
    ]
    return with_table(figure(traces, "site", log_axis("variance of the pooled site")), table)


def similarity_figure(table: pd.DataFrame, rows: str, columns: str) -> go.Figure:
    trace = heatmap(table, "linear CKA", zmin=0, zmax=1, texttemplate="%{z:.2f}")
    x, y = (axis(f"layer of {theme.text(name)}", dtick=1) for name in (columns, rows))
    cells = grid_table(table.to_numpy(), "cka", layer=table.index, other_layer=table.columns)
    return with_table(figure([trace], x, y, 280), cells.assign(model=rows, other_model=columns))
