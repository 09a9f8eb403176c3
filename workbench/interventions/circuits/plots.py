"""Figures of circuits: the graph, its faithfulness, and what its parts carry."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core.plotting.data import with_note, with_table
from workbench.core.plotting.theme import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PINK,
    RED,
    SKY,
    Trace,
    axis,
    band,
    bars,
    dots,
    figure,
    line,
    log_axis,
    padded_range,
    panels,
    text,
)
from workbench.core.statistics import SMALLEST_SCALE
from workbench.interventions.circuits.names import (
    FREQUENCY_STREAM,
    INPUT,
    OUTPUT,
    Edge,
    Node,
    node_of,
)
from workbench.interventions.plots import effect_axis

_MAX_EDGES_DRAWN = 400
_MAX_TICKS = 8
MAX_READABLE_EDGES = 24
"""Up to so many, every head is named and every edge has a dot that is easy to hit."""


class _Stroke(NamedTuple):
    least: float
    """It serves from this share of the strongest edge's effect upwards."""
    width: float
    opacity: float


_STROKES = (
    _Stroke(0.3, 4.0, 0.9),
    _Stroke(0.1, 2.2, 0.7),
    _Stroke(0.03, 1.2, 0.5),
    _Stroke(0, 0.6, 0.3),
)
_NODE_LOOKS = {
    "head": (BLUE, "circle"),
    "MLP": (GREEN, "square"),
    FREQUENCY_STREAM: (PINK, "diamond"),
    "self-attention": (ORANGE, "pentagon"),
    "attention between series": (SKY, "hexagon"),
    "encoder's output": (INK, "diamond"),
    INPUT: (INK, "triangle-right"),
    OUTPUT: (INK, "triangle-right"),
}
_OTHER_LOOK = (ORANGE, "hexagon")
_NAMED_ABOVE = ("head", "MLP")
_BOW = 0.12
"""How far an edge bends from the straight line, so that edges along one row do not coincide."""
_ALONG_AN_EDGE = np.linspace(0, 1, 11)
_DOT = 4
"""The point of an edge that is clicked: not its middle, where two that cross often meet."""
_NEGLIGIBLE = 1e-5
_RUN_LOOKS = {"base": (GREY, "solid"), "donor": (BLUE, "solid")}


def _place(node: Node, n_layers: int, n_heads: int) -> tuple[float, float]:
    """Layers run from left to right. Heads stand in a column, with the MLP above."""
    middle, gap = (n_heads - 1) / 2, max(n_heads / 6, 1)
    if node.layer is None:
        return (-0.8 if node.name == INPUT else n_layers + 0.1), middle
    if node.head is not None:
        return node.layer, node.head
    offsets = {
        "MLP": (0.55, n_heads - 1 + gap),
        FREQUENCY_STREAM: (0.0, -gap),
        "attention": (0.35, middle),
        "layer": (0.7, middle),
        "attention between series": (0.45, -gap),
        "self-attention": (-0.15, -gap),
        "encoder's output": (0.65, -gap),
        INPUT: (-0.5, middle),
    }
    shift, height = offsets.get(node.kind, (0.0, middle))
    return node.layer + shift, height


def _arc(
    start: tuple[float, float], end: tuple[float, float], via: str, slope: float
) -> np.ndarray:
    """[point, (x, y)]. A head's inputs bend by different amounts, so each can be clicked.

    `slope` is that of the figure's diagonal, so that a bend looks the same for any number of heads.
    """
    bow = _BOW * slope * (end[0] - start[0]) * {"q": 2, "k": -1}.get(via, 1)
    t = _ALONG_AN_EDGE[:, None]
    bend = (0.2, 0) if start[0] == end[0] else (0, bow)
    return (1 - t) * start + t * np.array(end) + 4 * t * (1 - t) * np.array(bend)


def _joined(arcs: list[np.ndarray], name: str, colour: str, **options: object) -> Trace:
    gap = np.full((1, 2), np.nan)
    x, y = np.concatenate([part for arc in arcs for part in (arc, gap)]).T
    return line(x, y, name, colour, hoverinfo="skip", legendgroup=name, **options)  # type: ignore[arg-type]


def _marked(table: pd.DataFrame, labels: list[str]) -> list[str]:
    rows = zip(labels, table["is_exact"], strict=True)
    return [label if is_exact else f"{label} (estimate)" for label, is_exact in rows]


def _edge_traces(table: pd.DataFrame, arcs: list[np.ndarray]) -> list[Trace]:
    """An edge whose effect is an estimate is dashed."""
    size = table["effect"].abs().to_numpy()
    strength = size / max(size.max(), SMALLEST_SCALE)
    stroke = np.argmax(strength[:, None] >= [own.least for own in _STROKES], axis=1)
    is_readable = len(table) <= MAX_READABLE_EDGES
    if is_readable:  # the faintest stroke only serves to thin out a crowd
        stroke = stroke.clip(max=len(_STROKES) - 2)
    kinds = [table["effect"] < 0, ~table["is_exact"]]
    traces = []
    for (opposes, is_estimate), own in table.assign(stroke=stroke).groupby(kinds):
        name, colour = ("opposes", RED) if opposes else ("carries", BLUE)
        name, dash = (f"{name} (estimated)", "dash") if is_estimate else (name, "solid")
        for index in sorted(set(own["stroke"]), reverse=True):
            _, width, opacity = _STROKES[index]
            look = {"width": width, "opacity": opacity, "dash": dash}
            look["showlegend"] = bool(index == own["stroke"].min())
            drawn = [arcs[at] for at in own.index[own["stroke"] == index]]
            traces.append(_joined(drawn, name, colour, **look))
    x, y = np.array([arc[_DOT] for arc in arcs]).T
    names = [edge.name for edge in _edges_in(table)]
    effects = _marked(table, [f"{effect:+.3f}" for effect in table["effect"]])
    handles: Trace = {
        "customdata": [[name] for name in names],
        "hovertext": [f"{text(n)}: {e}" for n, e in zip(names, effects, strict=True)],
        "hoverinfo": "text",
        "showlegend": False,
    }
    size, opacity = (7, 0.8) if is_readable else (4, 0.35)
    return [*traces, dots(x, y, "edges", GREY, size, marker={"opacity": opacity}, **handles)]


def _node_traces(places: dict[Node, tuple[float, float]], names_heads: bool) -> list[Trace]:
    traces = []
    for kind in dict.fromkeys(node.kind for node in places):
        nodes = [node for node in places if node.kind == kind]
        colour, symbol = _NODE_LOOKS.get(kind, _OTHER_LOOK)
        x, y = np.array([places[node] for node in nodes]).T
        options: Trace = {
            "marker": {"symbol": symbol, "line": {"color": "white", "width": 1}},
            "customdata": [[node.name] for node in nodes],
            "text": [text(node.name) for node in nodes],
            "hoverinfo": "text",
            "showlegend": kind not in (INPUT, OUTPUT),
        }
        traces.append(dots(x, y, text(kind), colour, 11, **options))
        if kind != "head" or names_heads:  # the axes name a head too
            place = "top center" if kind in _NAMED_ABOVE else "bottom center"
            traces[-1] |= {"mode": "markers+text", "textposition": place, "cliponaxis": False}
    return traces


def _edges_in(table: pd.DataFrame) -> list[Edge]:
    return [Edge(*row) for row in table[list(Edge._fields)].to_numpy()]


def graph_figure(
    table: pd.DataFrame,
    whole_graph: Sequence[Edge],
    fixed_links: Sequence[Edge],
    marked: str | None,
    note: str,
) -> go.Figure:
    """The table's edges, with each node where it lies in the whole graph."""
    every = [node_of(name) for name in {name for edge in whole_graph for name in edge[:2]}]
    n_layers = 1 + max(node.layer or 0 for node in every)
    n_heads = 1 + max(node.head or 0 for node in every)
    is_marked = [marked in (edge.name, *edge[:2]) for edge in _edges_in(table)]
    is_drawn = table.index < _MAX_EDGES_DRAWN
    is_drawn[np.argmax(is_marked)] = True  # however late in the ranking it comes
    shown = table[is_drawn].reset_index(drop=True)
    edges = _edges_in(shown)
    names = {INPUT, OUTPUT, *(name for edge in edges for name in edge[:2])}
    places = {node: _place(node, n_layers, n_heads) for node in map(node_of, sorted(names))}

    def arc(edge: Edge) -> np.ndarray:
        start, end = (_place(node_of(name), n_layers, n_heads) for name in edge[:2])
        return _arc(start, end, edge.via, (n_heads + 2) / (n_layers + 2))

    traces = []
    if any(node.kind == FREQUENCY_STREAM for node in places):
        chain = [link for link in fixed_links if node_of(link.source).head is None]
        if chain:
            traces.append(_joined([*map(arc, chain)], "always on", PINK, dash="dot"))
    traces += _edge_traces(shown, [*map(arc, edges)])
    x = axis("layer", tickvals=list(range(n_layers)), range=[-1.2, n_layers + 0.5], showgrid=False)
    heads = list(range(0, n_heads, -(-n_heads // _MAX_TICKS))) if n_heads > 1 else []
    y = axis("head" if heads else "", tickvals=heads, showgrid=False)
    traces += _node_traces(places, len(edges) <= MAX_READABLE_EDGES)
    spots = {node.name: place for node, place in places.items()}
    spots |= {edge.name: tuple(arc(edge)[_DOT]) for edge in edges if edge.name == marked}
    if marked in spots:
        ring: Trace = {"marker": {"symbol": "circle-open", "line": {"width": 2}}}
        ring |= {"hoverinfo": "skip", "showlegend": False}
        traces.append(dots([spots[marked][0]], [spots[marked][1]], "chosen", INK, 20, **ring))
    drawn = figure(traces, x, y, 460, hovermode="closest")
    omitted = f" Only {len(edges)} are drawn." if len(edges) < len(table) else ""
    return with_note(with_table(drawn, table), note + omitted)


def curve_figure(table: pd.DataFrame, size: int, n_edges: int, note: str) -> go.Figure:
    traces = []
    for source, own in table.groupby("source", sort=False):
        colour = {"circuit": BLUE, "random edges": GREY}.get(source, ORANGE)
        traces += band(own["size"], own["low"], own["high"], text(source), colour)
        traces.append(line(own["size"], own["faithfulness"], text(source), colour))
        if source == "circuit":
            traces.append(line(own["size"], own["gap_closed"], "its gap closed", SKY, "dot"))
    found = table[(table["source"] == "circuit") & (table["size"] == size)]
    traces.append(dots(found["size"], found["faithfulness"], "this circuit", INK, 9))
    y = effect_axis(table["faithfulness"].clip(-0.5, 2), "faithfulness")
    x = log_axis(f"edges kept, of {n_edges:,}", range=padded_range(0, np.log10(n_edges)))
    drawn = figure(traces, x, y)
    return with_note(with_table(drawn, table), note)


def edges_figure(table: pd.DataFrame) -> go.Figure:
    names = _marked(table, [text(edge.name) for edge in _edges_in(table)])
    colours = np.where(table["is_exact"], BLUE, SKY).tolist()
    traces = [bars(names, table["effect"], "model", colours)]
    if "twin" in table:
        traces.append(bars(names, table["twin"], "untrained twin (estimate)", ORANGE))
    every_edge = axis("edge", dtick=1)  # or a narrow figure names only some of its bars
    return with_table(figure(traces, every_edge, "effect lost without it"), table)


def direct_figure(table: pd.DataFrame) -> go.Figure:
    """Each layer's heads are summed in a bar, and stand beside it as dots."""
    layers = table["layer"].astype(float).fillna(-1)
    sums = table.groupby([layers, "kind"], sort=False)["effect"].sum()
    traces = []
    for kind in table["kind"].unique():
        own, (colour, _) = sums[:, kind], _NODE_LOOKS.get(kind, _OTHER_LOOK)
        if own.abs().max() > _NEGLIGIBLE:
            traces.append(bars(own.index, own, "heads" if kind == "head" else text(kind), colour))
    heads = table[table["kind"] == "head"]
    if len(heads):
        names = {"hovertext": list(heads["node"])}
        traces.append(dots(layers[heads.index], heads["effect"], "one head", INK, 4, **names))
    if "twin" in table:
        twin = table.groupby(layers)["twin"].sum()
        traces.append(line(twin.index, twin, "untrained twin", ORANGE, "dash"))
    x = axis("layer", tickvals=sorted(set(layers) - {-1}))
    return with_table(figure(traces, x, "direct normalised effect", barmode="relative"), table)


def carried_figure(table: pd.DataFrame, name: str, metric: str, note: str) -> go.Figure:
    titles = {"message": f"What {text(name)} carries", "output": "The output"}
    cells: dict[str, list[Trace]] = {title: [] for title in titles.values()}
    for (panel, run), own in table.groupby(["panel", "run"], sort=False):
        colour, dash = _RUN_LOOKS.get(run, (ORANGE, "dash"))
        look: Trace = {"legendgroup": run, "showlegend": panel == "output"}
        # Context and query rows alternate along x, and a line through both would zigzag.
        is_by_point = panel == "message" and own["axis"].iloc[0] == "x"
        look["mode"] = "markers" if is_by_point or len(own) == 1 else "lines"
        cells[titles[panel]].append(line(own["position"], own["value"], run, colour, dash, **look))
    drawn = panels(cells, 2, "", "", 320).update_layout(legend_y=1.12)
    y_titles = {"message": "along its main direction", "output": text(metric)}
    for column, (panel, y_title) in enumerate(y_titles.items(), 1):
        drawn.update_xaxes(title_text=table["axis"][table["panel"] == panel].iloc[0], col=column)
        drawn.update_yaxes(title_text=y_title, col=column)
    return with_note(with_table(drawn, table), note)
