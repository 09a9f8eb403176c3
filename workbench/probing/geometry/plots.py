"""Figures of embeddings and of phase invariance."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from probes import PhaseInvariance
from workbench.core.plotting import theme
from workbench.core.plotting.data import stacked, with_table
from workbench.core.plotting.theme import (
    COLOURS,
    Trace,
    dots,
    figure,
    line,
    log_axis,
)
from workbench.models.activations.plots import coloured_by, labelled_dots
from workbench.probing.geometry.layouts import PHASE_FREQUENCIES, Embeddings
from workbench.probing.plots import with_unit

_METHOD_NAMES = {"pca": "PCA", "tsne": "t-SNE", "umap": "UMAP"}


def embeddings_figure(
    found: Embeddings,
    label: str | None,
    sites: Sequence[str] = "qkvh",
    columns: int = 4,
    names: Mapping[str, str] | None = None,
) -> go.Figure:
    """`names` are the sites' titles."""
    values = found.labels.get(label or "")
    cells: dict[str, list[Trace]] = {}
    tables = {}
    for site in sites:
        points = found.points[site]
        name = names[site] if names else site.upper()
        rho = found.correlations[site].get(label or "")
        finding = (
            "one point" if not points.any() else "no label" if rho is None else f"ρ = {rho:z.2f}"
        )
        cells[f"{theme.text(name)}: {finding}"] = labelled_dots(points, values, not cells)
        coordinates = {"task": range(len(points)), "x": points[:, 0], "y": points[:, 1]}
        scores = {f"true_{label}": values, "rho": rho if points.any() else None}
        tables[name if names else site] = pd.DataFrame(coordinates | scores)
    method = _METHOD_NAMES[found.method]
    height = 100 + 200 * math.ceil(len(cells) / columns)
    grid = theme.panels(cells, columns, f"{method} 1", f"{method} 2", height)
    coloured_by(grid, with_unit(label or "") if found.has_units else theme.text(label), values)
    for x, y, site in zip(grid.select_xaxes(), grid.select_yaxes(), sites, strict=False):
        for own, drawn in zip((x, y), found.points[site].T, strict=True):
            own.update(showticklabels=False, ticks="", range=theme.padded_range(drawn))
    return with_table(grid, stacked(tables, "site"))


def rings(found: Embeddings, sites: Sequence[str], task: int) -> list[Trace]:
    """Around one task, in each panel of `embeddings_figure`."""
    look: Trace = {"marker": {"symbol": "circle-open", "line": {"width": 3}}, "hoverinfo": "skip"}
    traces = []
    for panel, site in enumerate(sites, 1):
        across, up = found.points[site][task : task + 1].T
        number = panel if panel > 1 else ""
        axes: Trace = {"xaxis": f"x{number}", "yaxis": f"y{number}", "showlegend": False}
        traces.append(dots(across, up, "chosen", theme.RED, 16, **look, **axes))
    return traces


def signal_figure(table: pd.DataFrame) -> go.Figure:
    """Of the table's first two columns."""
    x, y = table.columns[:2]
    trace = line(table[x], table[y], "signal", theme.BLUE, mode="lines+markers")
    return with_table(figure([trace], theme.text(x), theme.text(y), 280), table[[x, y]])


def phase_figure(found: dict[str, PhaseInvariance], index: int = 1) -> go.Figure:
    """Each site's loop over phase, at one frequency, in units of frequency's effect."""
    traces, loops = [], {}
    for colour, (site, result) in zip(COLOURS, found.items(), strict=False):
        loop = result.loops[index] / np.sqrt(result.frequency_variance or 1)
        phases = np.linspace(0, 2 * np.pi, len(loop), endpoint=False)
        loops[site] = pd.DataFrame({"phase": phases, "pc1": loop[:, 0], "pc2": loop[:, 1]})
        loops[site]["variance_ratio"] = result.ratio if result.frequency_variance else np.nan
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
        theme.bars(table["site"].str.upper(), table[f"{source}_variance"], f"over {source}", colour)
        for source, colour in (("phase", theme.GREEN), ("frequency", theme.PINK))
    ]
    return with_table(figure(traces, "site", log_axis("variance of the pooled site")), table)
