"""Figures of one signal inside a model."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from workbench.core.arrays import Array
from workbench.core.plotting import theme
from workbench.core.plotting.data import grid_table, stacked
from workbench.core.plotting.theme import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    axis,
    bars,
    dots,
    heatmap,
    line,
    sketch,
)
from workbench.dashboard.page import Drawing
from workbench.dashboard.pages.signals import MIN_POINTS

_WHITE_TO_BLUE = [[0, "#ffffff"], [1, theme.SKY]]
_N_COLUMNS = 120
"""Of a map over frequency. Plotly draws columns of equal width much faster."""
_HEADS_IN_A_ROW = 8
"""As many as a phone has room for."""
_SITE_LABELS = {"h": "H", "z": "out", "pattern": "attn", "v": "V", "k": "K", "q": "Q"} | {
    "gain": "gain",
    "spectrum": "freq",
}


def density_figure(
    x: Array,
    y: Array,
    grid: Array,
    levels: Array,
    density: Array,
    means: dict[str, Array],
    left: float,
) -> Drawing:
    """`density` is [levels, grid], and each column's peak is 1. Its own mean comes first.

    The x axis starts at `left`, since a forecaster's grid starts after its context.
    """
    look: theme.Trace = {"colorscale": _WHITE_TO_BLUE, "showscale": False, "zsmooth": "fast"}
    look |= {"zmin": 0, "zmax": 1}
    hover = "x %{x:.2f}, y %{y:.2f}: click to add<extra></extra>"
    offer = "click to remove" if len(x) > MIN_POINTS else f"the last {MIN_POINTS} points stay"
    (own, mean), *others = means.items()
    traces = [
        heatmap(density, "relative density", x=grid, y=levels, hovertemplate=hover, **look),
        line(grid, mean, own, BLUE, hoverinfo="skip"),
        *(line(grid, other, name, ORANGE, "dot", hoverinfo="skip") for name, other in others),
        dots(x, y, "context", INK, 7, hovertemplate=f"{offer}<extra></extra>"),
    ]
    ranges = axis("x", range=[left, grid[-1]]), axis("y", range=[levels[0], levels[-1]])

    def table() -> pd.DataFrame:
        parts = {
            "context": pd.DataFrame({"x": x, "y": y}),
            **{name: pd.DataFrame({"x": grid, "y": curve}) for name, curve in means.items()},
            "density": grid_table(density.T, "relative_density", x=grid, y=levels),
        }
        return stacked(parts, "series")

    return Drawing(sketch(traces, *ranges, 280, hoverdistance=6), table)


def four_sites_figure(x: Array, sites: dict[str, Array]) -> Drawing:
    """Each site is [points, width]; its channels are drawn standardised."""
    traces, layout = [], {}
    standardised = {
        name: (values - values.mean(0)) / values.std(0).clip(1e-9) for name, values in sites.items()
    }
    for column, (name, scaled) in enumerate(standardised.items()):
        suffix = str(column + 1) if column else ""
        on = {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}", "zmin": -3, "zmax": 3}
        traces.append(
            heatmap(scaled.T, "standard deviations", True, x=x, showscale=not column, **on)
            | {"name": name}
        )
        domain = [column / len(sites), (column + 0.82) / len(sites)]
        layout[f"xaxis{suffix}"] = axis(f"x: {name}", domain=domain, anchor=f"y{suffix}")
        layout[f"yaxis{suffix}"] = axis("" if column else "channel", anchor=f"x{suffix}")
    drawn = sketch(traces, layout.pop("xaxis"), layout.pop("yaxis"), 260, **layout)

    def table() -> pd.DataFrame:
        parts = {
            name: grid_table(scaled, "standardised", x=x, channel=range(scaled.shape[1])).assign(
                activation=sites[name].ravel()
            )
            for name, scaled in standardised.items()
        }
        return stacked(parts, "site")

    return Drawing(drawn, table)


def _column(title: str) -> str:
    """The name in a CSV of the axis with this title."""
    return title.removesuffix(" (Hz)").replace(" ", "_")


def pattern_figure(keys: Array, queries: Array, weights: Array, titles: tuple[str, str]) -> Drawing:
    drawn = sketch([heatmap(weights, "attention weight", x=keys, y=queries)], *titles, 300)
    axes = {_column(titles[1]): queries, _column(titles[0]): keys}
    return Drawing(drawn, lambda: grid_table(weights, "weight", **axes))


def activation_figure(places: Array, values: Array, x_title: str, y_title: str) -> Drawing:
    drawn = sketch([heatmap(values.T, "activation", True, x=places)], x_title, y_title, 300)
    axes = {_column(x_title): places, y_title: range(values.shape[1])}
    return Drawing(drawn, lambda: grid_table(values, "activation", **axes))


def weights_figure(
    x: Array, weights: dict[str, Array], title: str, grid: Array, mean: Array, query: float
) -> Drawing:
    """Bars for the first set of weights and markers for the rest, under the prediction."""
    (name, own), *references = weights.items()
    at_query = np.interp(query, grid, mean)
    traces = [bars(x, own, name, ORANGE, width=0.018, hoverinfo="skip")]
    for (label, values), symbol in zip(references, ("circle-open", "x-thin-open"), strict=False):
        traces.append(dots(x, values, label, INK, 6, marker={"symbol": symbol}, hoverinfo="skip"))
    traces += [
        line(grid, mean, "prediction", BLUE, yaxis="y2", width=1.5),
        dots([query], [at_query], "query", BLUE, 11, yaxis="y2"),
    ]
    right = axis("y", overlaying="y", side="right", showgrid=False, tickmode="auto")
    drawn = sketch(traces, "x", title, 280, yaxis2=right, hovermode="x", hoverdistance=-1)

    def table() -> pd.DataFrame:
        parts = {label: pd.DataFrame({"x": x, "weight": w}) for label, w in weights.items()}
        parts["prediction"] = pd.DataFrame({"x": grid, "y": mean})
        parts["query"] = pd.DataFrame({"x": [query], "y": [at_query]})
        return stacked(parts, "series")

    return Drawing(drawn, table)


def layers_figure(
    frequencies: Array, values: Array, title: str, spectrum: Array, spectrum_name: str
) -> Drawing:
    """A map of [layer, frequency], from 0 to 1, under a spectrum. Its scales never move."""
    ends = [float(frequencies[0]), float(frequencies[-1])]
    columns = np.linspace(ends[0], ends[1], max(_N_COLUMNS, 2 * len(frequencies)) - 1)
    nearest = np.abs(columns[:, None] - frequencies).argmin(1)
    cells = heatmap(values[:, nearest], title, x=columns, zmin=0, zmax=1)
    cells["colorbar"] |= {"y": 0.37, "len": 0.8}
    heights = spectrum / (spectrum.max() or 1)
    look: theme.Trace = {"yaxis": "y2", "width": 1.5, "fill": "tozeroy", "showlegend": True}
    traces = [cells, line(frequencies, heights, spectrum_name, INK, **look)]
    above = axis("", domain=[0.78, 1], showticklabels=False, ticks="", range=[0, 1.05])
    layers = axis("layer", domain=[0, 0.75], dtick=1, range=[-0.5, len(values) - 0.5])
    drawn = sketch(traces, axis("frequency (Hz)", range=ends), layers, 290, yaxis2=above)

    def table() -> pd.DataFrame:
        parts = {
            title: grid_table(values, "value", layer=range(len(values)), frequency=frequencies),
            spectrum_name: pd.DataFrame({"frequency": frequencies, "value": heights}),
        }
        return stacked(parts, "quantity")

    return Drawing(drawn, table)


def architecture_figure(
    n_layers: int,
    n_heads: int,
    site: str,
    layer: int | None,
    head: int,
    held: Collection[str],
    encoded: Collection[str],
) -> Drawing:
    """Each node's customdata is [site, layer]; the heads' is ["head", head].

    `held` are the sites that the model's layers have, and `encoded` those that its encoders have.
    """
    rows = [own for own in _SITE_LABELS if own in held]
    places = [(s, None) for s in encoded] + [(s, i) for i in range(n_layers) for s in rows]
    chosen = (site, n_layers - 1 if layer is None and site not in encoded else layer)
    look: theme.Trace = {"mode": "markers+text", "hovertemplate": "click to show<extra></extra>"}
    nodes = dots(
        [-1 if i is None else i for _, i in places],
        [rows.index(s) for s, _ in places],
        "sites",
        [ORANGE if place == chosen else "#dbeafe" for place in places],
        26,
        marker={"symbol": "square"},
        textfont={"size": 10},
        text=[_SITE_LABELS[s] for s, _ in places],
        customdata=[[s, "paper" if i is None else str(i)] for s, i in places],
        **look,
    )
    head_rows, head_columns = np.divmod(np.arange(n_heads), _HEADS_IN_A_ROW)
    heads = dots(
        np.linspace(-1, max(n_layers - 1, 1), head_columns.max() + 1)[head_columns],
        -1.3 - head_rows,
        "heads",
        [ORANGE if h == head else "#e9ecef" for h in range(n_heads)],
        22,
        text=[str(h) for h in range(n_heads)],
        customdata=[["head", str(h)] for h in range(n_heads)],
        **look,
    )
    wire: theme.Trace = {"width": 1, "hoverinfo": "skip"}
    across = [rows.index(own) for own in ("h", "spectrum", *encoded) if own in rows]
    wires = [line([-1, n_layers - 1], [row, row], "wire", GREY, **wire) for row in across]
    wires += [line([i, i], [0, len(rows) - 1], "wire", GREY, **wire) for i in range(n_layers)]
    ticks = {
        "tickvals": list(range(-1, n_layers)),
        "ticktext": ["enc.", *map(str, range(n_layers))],
        "tickangle": 0,
    }
    bare = {"showgrid": False, "fixedrange": True, "ticks": ""}
    x = axis("layer", side="top", range=[-1.6, n_layers - 0.5], **ticks, **bare)
    heights = [-2 - int(head_rows[-1]), len(rows) - 0.4]
    y = axis("", tickvals=[-1.3, 0], ticktext=["head", "stream"], range=heights, **bare)
    height = 110 + 32 * (len(rows) + int(head_rows[-1]))
    drawn = sketch([*wires, nodes, heads], x, y, height, showlegend=False, margin={"b": 4})
    table = pd.DataFrame(places, columns=["site", "layer"]).astype({"layer": "Int64"})
    return Drawing(drawn, table.copy)


def reading_figure(frequencies: Array, power: Array, marks: dict[str, float]) -> Drawing:
    """An upright line at each of `marks`, which are the "probe" and the "true mean", in Hz."""
    styles = {"probe": (ORANGE, "solid"), "true mean": (INK, "dash")}
    traces = [line(frequencies, power, "periodogram of y", GREY, showlegend=True)]
    traces += [line([at, at], [0, power.max()], name, *styles[name]) for name, at in marks.items()]
    columns = {_column(name): at for name, at in marks.items()}
    table = pd.DataFrame({"frequency": frequencies, "power": power, **columns})
    return Drawing(sketch(traces, "frequency (Hz)", "power", 280), table.copy)
