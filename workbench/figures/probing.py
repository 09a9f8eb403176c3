"""Figures of probes, geometry and sweeps."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from probes import PhaseInvariance
from workbench.experiments.geometry import PHASE_FREQUENCIES, Embeddings
from workbench.experiments.probing import CONTROLS, MODEL, ProbeResult
from workbench.figures import theme
from workbench.figures.theme import (
    COLOURS,
    GREY,
    axis,
    dots,
    error_bars,
    figure,
    heatmap,
    line,
    log_axis,
)
from workbench.support.arrays import Array

_R2 = axis("test R²", range=[-0.15, 1.05])


def _with_unit(target: str) -> str:
    is_hertz = target in ("frequency", "bandwidth", "f1", "f2", "f3")
    return theme.text(target) + " (Hz)" * is_hertz


def scatter_figure(result: ProbeResult) -> go.Figure:
    score = result.score
    ends = [score.truth.min(), score.truth.max()]
    traces = [line(ends, ends, "perfect", GREY, "dash", width=1)]
    for i, target in enumerate(result.targets):
        name = f"{_with_unit(target)}: R² {score.per_target[i, 0]:.3f}"
        traces.append(
            dots(score.truth[:, i], score.predicted[:, i], name, COLOURS[i % len(COLOURS)])
        )
    return figure(traces, "true value", "the probe's prediction")


def target_figure(result: ProbeResult, index: int) -> go.Figure:
    """`scatter_figure` for one of the targets, with its own axes."""
    truth, name = result.score.truth[:, index], _with_unit(result.targets[index])
    ends = [truth.min(), truth.max()]
    traces = [
        dots(truth, result.score.predicted[:, index], "held-out tasks", theme.BLUE, 3),
        line(ends, ends, "perfect", GREY, "dash", width=1),
    ]
    return figure(traces, f"true {name}", f"probe: {name}")


def _score_lines(table: pd.DataFrame, along: str, x_axis: object) -> go.Figure:
    """R² along one column of a probe table, a line for each source."""
    traces, sources = [], list(dict.fromkeys([MODEL, *CONTROLS, *table["source"]]))
    for source, own in table.groupby("source", sort=False):
        colour = COLOURS[sources.index(source)]
        bars = error_bars(own.r2, own.r2_low, own.r2_high)
        style = {"mode": "lines+markers", "error_y": bars, "width": 3 if source == MODEL else 1.5}
        traces.append(
            line(own[along], own.r2, source, colour, "solid" if source == MODEL else "dot", **style)
        )
    return figure(traces, x_axis, _R2)


def layers_figure(table: pd.DataFrame) -> go.Figure:
    return _score_lines(table, "layer", axis("layer", dtick=1))


def efficiency_figure(table: pd.DataFrame) -> go.Figure:
    ticks = log_axis("training tasks", tickvals=table["n_train"].unique())
    return _score_lines(table, "n_train", ticks)


def score_bars_figure(table: pd.DataFrame, along: str, by: str) -> go.Figure:
    """Bars of R² at each value of `along`, one for each value of `by`."""
    traces = []
    for name, own in table.groupby(by, sort=False):
        bars = error_bars(own.r2, own.r2_low, own.r2_high)
        data = {"x": [theme.text(v) for v in own[along]], "y": own.r2.to_numpy(), "error_y": bars}
        traces.append({"type": "bar", "name": theme.text(name), **data})
    return figure(traces, axis(along, type="category"), _R2, showlegend=True)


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
    bar = {"title": {"text": _with_unit(label), "side": "right"}, "thickness": 12}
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
